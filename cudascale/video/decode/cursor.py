"""Decodes chosen frames of a video stream, and as few others as it can."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import av

from cudascale.video.decode.decoder import Decoder
from cudascale.video.decode.display_order import DisplayOrder
from cudascale.video.decode.frames import Decoded, shown_aspect
from cudascale.video.demux.index.frame_index import FrameIndex, Location
from cudascale.video.demux.index.gop import Gop
from cudascale.video.demux.index.seeker import Seeker
from cudascale.video.formats.packets import plain_copy, usual_duration
from cudascale.video.formats.pictures import References, has_parameter_sets
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.report import FileError
from cudascale.video.runtime.runtime import Runtime


class _Run:
    """A decoder's way through the stream from one entry point, and the frames that it has given beyond those wanted."""

    def __init__(self, decoder: Decoder, video: VideoInfo, entry: Gop, is_ordered_by_decoder: bool) -> None:
        self.decoder = decoder
        self.entry = entry
        self.gop: Gop | None = entry
        """The group of the next packet. None once the decoder has been flushed."""
        self.references = References(video.codec, entry.extradata)
        self.order = DisplayOrder[tuple[av.VideoFrame, Fraction]]() if is_ordered_by_decoder else None
        self.ready: dict[int, tuple[av.VideoFrame, Fraction]] = {}
        """Frames with their pixel shapes, by time."""
        self.passed = float("-inf")
        """Frames up to this time may have been skipped or let go."""
        self.newest = float("-inf")
        """The time of the frame that came out last."""
        self.aspect = video.sample_aspect
        self.has_met_parameters = False
        self.is_damaged = False
        self.next_packet = entry.first_packet
        self.last_needed = 0
        """The number of the last packet, in decoding order, that holds a wanted frame."""


class Cursor:
    """A demuxer and a decoder. It carries on from where it stands if that is nearer than a frame's entry point."""

    def __init__(self, video: VideoInfo, seeker: Seeker) -> None:
        self.seeker = seeker
        self.decoder_name: str | None = None
        self.video = video
        self._run: _Run | None = None

    def close(self) -> None:
        self._run = None
        self.seeker.close()

    def frames(
        self,
        wanted: Sequence[Location],
        index: FrameIndex,
        runtime: Runtime,
        may_go_on: bool,
        on_damage: Callable[[Location], None],
    ) -> Iterator[Decoded]:
        """`wanted` are in order, and have one entry point. A frame that is missing is passed over.

        `may_go_on` says that the frames just after these may be wanted next. `on_damage` hears of each wanted frame
        that is missing, or that comes from damaged data.
        """
        run = self._run
        if run is None or not _leads_to(run, wanted):
            run = self._start(wanted, runtime)
        times = {location.time for location in wanted}
        usual = usual_duration(self.video)
        last = wanted[-1]
        places = (place for place, time in enumerate(last.gop.times) if time in times)
        run.last_needed = last.gop.first_packet + max(places)
        for location in wanted:
            while location.time not in run.ready and run.newest < location.time and run.gop:
                runtime.tasks.check()
                self._advance(run, index, times, last, may_go_on)
            found = run.ready.pop(location.time, None)
            run.passed = max(run.passed, location.time)
            self.decoder_name = run.decoder.name
            if found is None or run.is_damaged:
                on_damage(location)
            if found:
                pixels, aspect = found
                yield TimedFrame(pixels, location.time, usual, aspect, index=location.number)

    def _start(self, wanted: Sequence[Location], runtime: Runtime) -> _Run:
        entry, old = wanted[0].entry, self._run
        self._run = None
        if old and self._can_reuse(old, entry):
            decoder = old.decoder
            decoder.rewind()
        else:
            video = self.video
            if entry.extradata != video.header.extradata:
                video = replace(video, header=replace(video.header, extradata=entry.extradata))
            runtime.use_device()
            decoder = Decoder(video, runtime, threads=1)
        has_true_times = entry.has_true_times and all(location.gop.has_true_times for location in wanted)
        self._run = _Run(decoder, self.video, entry, is_ordered_by_decoder=not has_true_times)
        return self._run

    def _can_reuse(self, old: _Run, entry: Gop) -> bool:
        """NVDEC is slow to start, so it is kept, unless parameters from elsewhere in the stream could linger in it."""
        if not old.decoder.is_on_nvdec or old.is_damaged or old.entry.extradata != entry.extradata:
            return False
        if not old.has_met_parameters:
            return True
        self.seeker.go_to(entry)
        key = self.seeker.peek()
        return key is not None and has_parameter_sets(self.video.codec, entry.extradata, key)

    def _advance(self, run: _Run, index: FrameIndex, times: set[int], last: Location, may_go_on: bool) -> None:
        """Takes one more packet, or flushes the decoder when no more is needed."""
        assert run.gop is not None
        is_all_fed = run.order is None and not may_go_on and run.next_packet > run.last_needed
        if not is_all_fed and run.next_packet == run.gop.next_packet:
            run.gop = index.gop_of_packet(run.next_packet)
            # A demuxer that has been seeking may not send a new header again, so that takes a new decoder.
            is_all_fed = bool(run.gop and run.gop.is_entry and run.gop.extradata != run.entry.extradata)
        if is_all_fed or run.gop is None:
            self._decode(run, None, times, last.time)
            run.gop = None
            return
        packet = self._next_packet(run, run.gop)
        assert packet.pts is not None
        # Leading pictures of the entry point cannot be decoded from there, and nothing after them refers to them.
        is_leading = run.entry.first_packet > 0 and packet.pts < run.entry.times[0]
        is_disposable = self.video.is_intra_only or run.references.is_disposable(packet)
        is_unwanted = packet.pts not in times and (packet.pts < last.time or not may_go_on)
        if run.order is None and (is_leading or (is_disposable and is_unwanted)):
            run.passed = max(run.passed, packet.pts)
            return
        if run.order and not packet.is_discard:
            run.order.expect(packet.pts)
        self._decode(run, packet, times, last.time)

    def _next_packet(self, run: _Run, gop: Gop) -> av.Packet:
        """With the time that the timeline gave it."""
        number = run.next_packet
        place = number - gop.first_packet
        if self.seeker.next_packet != number:  # This is the start, or the index has used the demuxer meanwhile.
            self.seeker.go_to(gop)
            for _ in range(place):
                self.seeker.read()
        packet = self.seeker.read()
        if packet is None or packet.size != gop.sizes[place]:
            self.seeker.count_to(number)
            packet = self.seeker.read()
        if packet is None or packet.size != gop.sizes[place]:
            raise FileError("the input no longer holds the frames that it did")
        time = gop.times[place]
        # After a seek the demuxer's idea of a new header may be stale, and the decoder has been given the right one.
        has_stale_header = number == run.entry.first_packet and packet.has_sidedata("new_extradata")
        if has_stale_header or (packet.is_discard and time in gop.frame_times):
            packet = plain_copy(packet, without="new_extradata" if has_stale_header else None)
        if packet.is_keyframe and run.decoder.name == "nvdec":
            has_own = has_parameter_sets(self.video.codec, gop.extradata, packet)
            run.has_met_parameters |= has_own or gop.extradata != run.entry.extradata
        packet.pts, packet.dts = time, None
        run.next_packet += 1
        return packet

    def _decode(self, run: _Run, packet: av.Packet | None, times: set[int], until: int) -> None:
        for frame in run.decoder.decode(packet):
            if frame.key_frame or run.newest == float("-inf"):
                run.aspect = shown_aspect(self.video, run.decoder)
            run.is_damaged |= frame.is_corrupt
            if frame.pts is None:
                continue
            item = frame, run.aspect
            for ordered, time in run.order.add(item, frame.pts) if run.order else [(item, frame.pts)]:
                _keep(run, ordered, time, times, until)
        if run.order and packet is None:
            for ordered, time in run.order.finish():
                _keep(run, ordered, time, times, until)
        # Errors before the first frame of a stream come from pictures that lead up to its first keyframe.
        if run.entry.first_packet == 0 and run.newest == float("-inf"):
            run.decoder.errors = 0
        run.is_damaged |= run.decoder.errors > 0


def _keep(run: _Run, item: tuple[av.VideoFrame, Fraction], time: int, times: set[int], until: int) -> None:
    run.newest = max(run.newest, time)
    if time in times or time > until:
        run.ready[time] = item
    else:
        run.passed = max(run.passed, time)


def _leads_to(run: _Run, wanted: Sequence[Location]) -> bool:
    """Whether going on reaches these frames, and with less decoding than starting at their entry point."""
    first = wanted[0]
    if run.is_damaged or first.time <= run.passed or first.entry.first_packet < run.entry.first_packet:
        return False
    if first.entry.extradata != run.entry.extradata:
        return False
    if run.order is None and not all(location.gop.has_true_times for location in wanted):
        return False
    for time in [time for time in run.ready if time < first.time]:
        del run.ready[time]
        run.passed = max(run.passed, time)
    if run.gop is None:
        return all(location.time in run.ready for location in wanted)
    return run.next_packet >= first.entry.first_packet
