"""Reads chosen frames by way of the frame index, decoding only what they need."""

from collections.abc import Iterable, Iterator
from itertools import batched, groupby

from cudascale.core.device import CPU
from cudascale.video.decode.cursor import Cursor
from cudascale.video.decode.frames import Decoded
from cudascale.video.demux.index.frame_index import Location
from cudascale.video.model.diagnostics import Diagnostics
from cudascale.video.reading.streaming import READ_AHEAD_BYTES, SHORTEST_SEGMENT
from cudascale.video.reading.tensors import Tensor, TensorSink
from cudascale.video.reading.track import VideoTrack
from cudascale.video.runtime.ordered import in_parallel
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.transform.deinterlace import Deinterlacer
from cudascale.video.transform.scaling import batch_size


class SeekingRead:
    """Frames of a track by their indices, as tensors. `diagnostics` has those that were missing or damaged."""

    def __init__(self, track: VideoTrack, sink: TensorSink, jobs: int, runtime: Runtime, may_go_on: bool) -> None:
        """`may_go_on` keeps the last decoder ready for the frames that come next."""
        self.diagnostics = Diagnostics()
        self._track = track
        self._sink = sink
        self._jobs = jobs
        self._runtime = runtime
        self._may_go_on = may_go_on
        self._idle_cursors: list[Cursor] = []
        runtime.resources.callback(self._put_cursors_away)

    def tensors(self, indices: Iterable[int]) -> Iterator[Tensor]:
        """`indices` must exist and rise."""
        ahead = max(READ_AHEAD_BYTES // self._sink.tensor_bytes, 1)
        return in_parallel(self._shares(indices), self._process, self._jobs, ahead, self._runtime.tasks)

    def _shares(self, indices: Iterable[int]) -> Iterator[tuple[list[int], bool]]:
        """Divides the frames between workers at entry points, and says which share is the last."""
        share: list[int] = []
        work = 0
        for entry, group in groupby(indices, lambda index: self._locate(index // self._track.fields).entry):
            if work >= SHORTEST_SEGMENT:
                yield share, False
                share = []
                work = 0
            share += group
            work += share[-1] // self._track.fields - entry.first_frame + 1
        if share:
            yield share, True

    def _process(self, item: tuple[list[int], bool]) -> Iterator[Tensor]:
        indices, is_last = item
        track = self._track
        deinterlace = Deinterlacer(track.deinterlace, 1, self.diagnostics.notes, doubles_all=track.fields == 2)
        frames = deinterlace(self._decode({index // track.fields for index in indices}, is_last and self._may_go_on))
        if track.fields == 2:
            frames = _wanted_fields(frames, set(indices))
        # On the CPU a frame is scaled while it is still in the cache, and its buffer then serves for the next.
        at_once = 1 if self._runtime.device == CPU else batch_size(track.video.frame_bytes)
        return self._sink.convert(map(list, batched(frames, at_once)))

    def _decode(self, own: set[int], may_go_on: bool) -> Iterator[Decoded]:
        """The file's frames with these numbers, and their neighbours if the deinterlacer may need them."""
        index, has_neighbours = self._track.index, self._track.deinterlace != "off"
        numbers = {each + step for each in own for step in (-1, 0, 1) if each + step >= 0} if has_neighbours else own
        locations = filter(None, map(index.locate, sorted(numbers)))
        runs = [list(run) for _, run in groupby(locations, lambda location: location.entry.first_packet)]
        try:
            cursor = self._idle_cursors.pop()
        except IndexError:
            cursor = self._track.files.take_cursor()
        try:
            for run in runs:
                # A decoder that is flushed would have to start again for frames that follow on directly.
                goes_on = may_go_on if run is runs[-1] else run[-1].number + 1 in numbers
                for frame in cursor.frames(run, index, self._runtime, goes_on, self._note_damage):
                    frame.is_neighbour = frame.index not in own
                    if self._track.fields == 2 and not frame.is_neighbour:
                        start, end = index.span(frame.index)
                        frame.duration = end - start
                    yield frame
        except BaseException:
            cursor.close()
            raise
        self.diagnostics.decoders.update(filter(None, [cursor.decoder_name]))
        self._idle_cursors.append(cursor)

    def _locate(self, number: int) -> Location:
        location = self._track.index.locate(number)
        assert location is not None
        return location

    def _note_damage(self, location: Location) -> None:
        video = self._track.video
        self.diagnostics.broken_frames[video.index, location.time] = float(location.time * video.time_base)

    def _put_cursors_away(self) -> None:
        """Each takes the place of the one before, so the one that finished last stays."""
        for cursor in self._idle_cursors:
            self._track.files.park_cursor(cursor)


def _wanted_fields(fields: Iterable[Decoded], wanted: set[int]) -> Iterator[Decoded]:
    """The two fields of the file's frame n become frames 2n and 2n + 1."""
    for number, pair in groupby(fields, lambda field: field.index):
        for parity, field in enumerate(list(pair)):
            field.index = 2 * number + parity
            if field.index in wanted:
                yield field
