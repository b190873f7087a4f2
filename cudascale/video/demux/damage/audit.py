"""Finds out what is missing from an input, which demuxers mostly pass over in silence.

Bytes, packets and time must all be accounted for: the bytes by the container's chunks, the packets by its index, and
the time by its declared duration. A file whose bytes are all there may end early, since its last frame can be held.
"""

import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import av

from cudascale.video.demux.damage.chunks import READERS
from cudascale.video.demux.damage.chunks.walk import ChunkWalk
from cudascale.video.demux.damage.complaints import COMPLAINTS, complains
from cudascale.video.demux.damage.joins import JoinedHeaders
from cudascale.video.demux.damage.transport import TransportPackets
from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.formats.packets import exact
from cudascale.video.io.input_bytes import FileBytes, InputBytes
from cudascale.video.model.info import VideoInfo
from cudascale.video.runtime import logs

_LONGEST_SHORTFALL = 0.5
_SPLICE_REACH = 32  # One broadcast packet may be split into this many frames of sound.
_OPEN_FRAME_COUNT = 2**30  # A writer that cannot go back to its header leaves at least this there.

# FFmpeg's demuxers, by what they tell.
_INDEXES_EVERY_PACKET = ("mov",)
_INDEXES_EVERY_VIDEO_BYTE = ("avi",)
_COUNTS_TICKS = ("avi",)  # `Stream.frames` is the declared duration. FFmpeg's own figure shrinks with the file.
_COUNTS_PACKETS = ("ivf",)
_FINDS_TRACKS_LATE = ("mpegts", "mpeg", "flv")


class Audit:
    """An account of one input. It must see every packet in file order, with its raw timestamps."""

    def __init__(self, demuxer: Demuxer, videos: list[VideoInfo], origin: Fraction) -> None:
        container, pipe = demuxer.container, demuxer.pipe
        self._container = container
        self._videos = videos
        self._handle = demuxer.handle
        self._origin = origin
        self._format = container.format.name.partition(",")[0]
        self._data: InputBytes = pipe or FileBytes(demuxer.handle)
        self._counts: Counter[int] = Counter()
        self._bytes: Counter[int] = Counter()
        self._ends: dict[int, int] = {}
        self._next_dts: dict[int, int] = {}
        self._has_gap = False
        self._corrupt: list[tuple[int, int]] = []
        self._splices: set[tuple[int, int]] = set()
        self._last_position = 0
        self._positions: dict[int, tuple[int, int]] = {}  # where each stream's last two packets begin
        self._chunks: ChunkWalk | None = None
        self._transport: TransportPackets | None = None
        self._joins: JoinedHeaders | None = None
        if self._format in READERS:
            self._joins = JoinedHeaders(container, self._data)
            self._chunks = ChunkWalk(self._data, READERS[self._format](videos[0].frame_bytes), self._joins.compare)
        elif self._format == "mpegts":
            used = *(container.streams[video.index] for video in videos), *container.streams.audio
            self._transport = TransportPackets(self._data, {stream.id for stream in used if stream.cctx})
        if pipe:
            pipe.follow(lambda: self._walk(pipe.length))

    def see(self, packet: av.Packet) -> None:
        index = packet.stream_index
        self._counts[index] += 1
        self._bytes[index] += packet.size
        if packet.is_corrupt:
            self._corrupt.append((index, self._counts[index]))
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            self._ends[index] = max(stamp + (packet.duration or 0), self._ends.get(index, stamp))
        if self._format in COMPLAINTS:
            self._look_for_gap(packet)
        if (position := packet.pos) is None:
            return
        self._last_position = max(position, self._last_position)
        self._walk(position)
        if self._chunks:
            self._chunks.claim(position, index)
        if self._transport:
            self._positions[index] = self._positions.get(index, (0, 0))[1], position

    def _look_for_gap(self, packet: av.Packet) -> None:
        if packet.dts is not None and packet.duration:
            if packet.dts - self._next_dts.get(packet.stream_index, packet.dts) > packet.duration / 2:
                self._has_gap = True
            self._next_dts[packet.stream_index] = packet.dts + packet.duration

    def note_splice(self, index: int) -> None:
        """Where two recordings were joined, the demuxer takes the last packets of the first for corrupt."""
        self._splices.update((index, self._counts[index] + step) for step in range(-_SPLICE_REACH, 2))
        if self._transport and index in self._positions:
            self._transport.excuse(*self._positions[index])

    def findings(self) -> Iterator[str]:
        if change := self._handle.change():
            yield f"it {change} while it was read"
            return
        streams = self._container.streams
        end = float(max((end * exact(streams[index].time_base) for index, end in self._ends.items()), default=0))
        declared = self._declared_seconds()
        ends_early = self._ends_early(declared, end)
        self._walk(self._data.length)
        is_whole = self._chunks is not None and self._chunks.is_whole
        walk = self._chunks or self._transport
        if (ends_early and not is_whole) or (walk and walk.is_cut) or self._lacks_last_packets():
            yield f"it ends at {end:.2f} s of {declared:.2f} s" if end < declared - 0.1 else "its end is cut off"
        elif loss := self._loss_within():
            yield loss
        elif self._skipped_damage(declared - end):
            yield "it is garbled partway through, and packets are missing"
        if self._joins and self._joins.conflict:
            yield self._joins.conflict
        for pid in self._transport.stream_types.changed() if self._transport else ():
            yield f"the track with PID {pid} changes its codec partway, and part of it is lost"
        yield from self._flagged_packets()
        yield from self._late_tracks()

    def _walk(self, position: int) -> int:
        """Returns the first byte that is still needed."""
        walk = self._chunks or self._transport
        return walk.advance(position) if walk else position

    def _declared_seconds(self) -> float:
        """What the header says, or 0."""
        if self._format in _COUNTS_TICKS + _COUNTS_PACKETS:
            counts = ((self._container.streams[video.index].frames, video.tick) for video in self._videos)
            return max((float(count * tick) for count, tick in counts if count < _OPEN_FRAME_COUNT), default=0)
        is_declared = self._container.duration_estimation_method == "stream"
        return (self._container.duration or 0) / av.time_base if is_declared else 0

    def _ends_early(self, declared: float, end: float) -> bool:
        frame = float(1 / self._videos[0].rate)
        allowance = frame if self._format in _COUNTS_TICKS else _LONGEST_SHORTFALL
        return declared - end + min(float(self._origin), 0) > allowance + frame

    def _lacks_last_packets(self) -> bool:
        streams = self._container.streams
        if self._format in _INDEXES_EVERY_PACKET:
            tracks = [stream for stream in (*streams.video, *streams.audio) if len(stream.index_entries)]
            return any(self._counts[track.index] < len(track.index_entries) for track in tracks)
        if self._format in _COUNTS_PACKETS:
            # Some writers put the duration in ticks there.
            declared = streams[0].frames
            is_duration = abs(self._ends.get(0, 0) - declared) <= 1 / (self._videos[0].rate * self._videos[0].tick)
            return self._counts[0] < declared < _OPEN_FRAME_COUNT and not is_duration
        return False

    def _loss_within(self) -> str | None:
        if self._chunks and (position := self._chunks.garbled_at(self._last_position)) is not None:
            return f"it is garbled at byte {position:,}, and what follows is partly or wholly missing"
        if self._chunks and (position := self._chunks.unread_recording(self._last_position)) is not None:
            return f"a second file is joined on at byte {position:,}, and cannot be read"
        if self._chunks and (lost := self._chunks.lost_packets(self._counts)):
            return f"{lost} of its packets cannot be read"
        if self._format in _INDEXES_EVERY_VIDEO_BYTE:
            for video in self._videos:
                entries = self._container.streams[video.index].index_entries
                if self._bytes[video.index] < sum(entry.size for entry in entries):
                    return "frames that its index lists cannot be read"
        return None

    def _skipped_damage(self, shortfall: float) -> bool:
        """Healthy recordings have gaps too, so missing time is only the reason to ask the demuxer."""
        if self._format not in COMPLAINTS or not self._handle.seekable():
            return False
        lacks_time = self._has_gap or shortfall > 1 / self._videos[0].rate
        return lacks_time and complains(self._handle, self._format)

    def _flagged_packets(self) -> Iterator[str]:
        count = sum(packet not in self._splices for packet in self._corrupt)
        if count and not (self._transport and self._transport.is_joined):
            yield f"data is missing from {count} of its packets"
        elif self._transport and (fault := self._transport.first_fault()) is not None:
            yield f"data is garbled or missing, first at byte {fault:,}"

    def _late_tracks(self) -> Iterator[str]:
        """PyAV passes on no packets of a track that the demuxer meets only after opening. Its summary lists them."""
        if self._format not in _FINDS_TRACKS_LATE:
            return
        with logs.capture():
            summary = self._container.dumps_format()
        for number, kind in re.findall(r"(?m)^ +Stream #0:(\d+)\S*: (Video|Audio|Subtitle)", summary):
            if int(number) >= len(self._container.streams):
                yield f"{kind.lower()} track {number} begins unannounced partway through, and is missing"
