"""An input file: opened so that it can reach nothing else, probed, and read once on a single timeline."""

import os
import re
import stat
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from cudascale.geometry import MAX_PIXELS, check_size
from cudascale.video import logs
from cudascale.video.bitstream import EntryPoints
from cudascale.video.clock import Clock, exact
from cudascale.video.decoder import new_context
from cudascale.video.probe import Video, software_decoder_name
from cudascale.video.report import FileError
from cudascale.video.threads import Crew

_HEAD_BYTES = 64 << 20
PACKET_OVERHEAD = 512
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would draw these as a video of a terminal.
_TRANSPORT_PACKET_SIZES = 188, 192, 204
_SPLICE_REACH = 32  # One broadcast packet may be split into this many frames of sound.
_LONGEST_SHORTFALL = 0.5


def is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def is_adts(stream: Stream) -> bool:
    """AAC as it is broadcast, with a header in each packet rather than one for the stream."""
    header = stream.cctx
    return (
        isinstance(header, av.AudioCodecContext)
        and header.name == "aac"
        and header.sample_rate > 0
        and not header.extradata
    )


class Source:
    """`videos` are the streams that have a picture. `damage` is complete once `packets` has run to its end."""

    def __init__(self, name: str, crew: Crew) -> None:
        self._crew = crew
        self._file = _open_file(name)
        self._head: deque[av.Packet] = deque()
        self._counts: Counter[int] = Counter()
        self._ends: dict[int, int] = {}
        self._complaints: dict[str, None] = {}
        self._corrupt: list[tuple[int, int]] = []
        self._splices: set[tuple[int, int]] = set()
        self.first_packets: dict[int, av.Packet] = {}
        """Of cover art, and of sound whose settings are in its packets."""
        self.seekable = self._file.seekable()
        try:
            self._open()
            if self.seekable and any(
                audio.cctx and not audio.cctx.sample_rate for audio in self.container.streams.audio
            ):
                self._open(patient=True)
            self.videos = self._probe()
        except BaseException:
            self.close()
            raise
        starts = [video.start for video in self.videos if video.start is not None]
        if self.container.start_time is not None:
            starts.append(Fraction(self.container.start_time, av.time_base))
        self.origin = min(starts, default=Fraction(0))
        self.may_jump = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        self.seconds = self.container.duration / av.time_base if self.container.duration else None

    def close(self) -> None:
        with suppress(AttributeError, RuntimeError):  # It never opened, or its reader is stuck on a pipe.
            self.container.close()
        self._file.close()

    def packets(self) -> Iterator[av.Packet]:
        clock, numbers = Clock(self.origin, self.may_jump), Counter[int]()
        continuous = {stream.index for stream in self.container.streams if stream.type in ("video", "audio")}
        covers = {stream.index for stream in self.container.streams if is_cover(stream)}
        while packet := self._head.popleft() if self._head else self._read():
            index = packet.stream_index
            numbers[index] += 1
            if packet.is_corrupt:
                self._corrupt.append((index, numbers[index]))
                # Outside broadcasts this is the stump of a cut, and would cost the frames still in the decoder.
                if not self.may_jump:
                    continue
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                self._ends[index] = max(stamp + (packet.duration or 0), self._ends.get(index, stamp))
            if clock.adjust(packet, index in continuous):
                self._splices.update((index, numbers[index] + step) for step in range(-_SPLICE_REACH, 2))
            if packet.size and index not in covers:
                yield packet
        self._check_ending()

    def seek(self, video: Video, seconds: float) -> None:
        """Moves to a keyframe that is shown no later than `seconds`, if the file has an index to find one by."""
        if not self.seekable or self.may_jump or not len(video.stream.index_entries):
            return
        self._counts[video.index] += len(video.stream.index_entries)
        goal, margin = (Fraction(seconds) + self.origin) / video.tick, 0.0
        while margin < seconds:
            with suppress(av.FFmpegError):
                self.container.seek(int(goal - Fraction(margin) / video.tick), stream=video.stream)
                self._demuxer = self.container.demux()
                key = next((packet for packet in iter(self._read, None) if packet.stream_index == video.index), None)
                is_entry = key is not None and EntryPoints(video.codec, video.header.extradata).is_entry(key)
                if key and is_entry and key.pts is not None and key.pts <= goal:
                    self._head = deque([key])
                    return
            margin = 2 * margin + 1
        self._rewind()

    @property
    def damage(self) -> list[str]:
        """Where two recordings were joined, the demuxer takes the last packets of the first for corrupt."""
        count = sum(packet not in self._splices for packet in self._corrupt)
        return [*self._complaints, *[f"data is missing from {count} of its packets"] * bool(count)]

    def _open(self, patient: bool = False) -> None:
        """`patient` reads much further in search of a track that starts late."""
        # With no protocol allowed, a playlist or a concat script can open nothing. Generated times scramble AVI.
        options = {"protocol_whitelist": "none", "fflags": "-genpts"}
        self._patient = patient
        if patient:
            options |= {"probesize": str(256 << 20), "analyzeduration": str(3600 * av.time_base)}
        if hasattr(self, "container"):
            self.container.close()
            self._file.seek(0)
        with av.logging.Capture() as log:
            try:
                limits = {"max_pixels": str(MAX_PIXELS)}
                self.container: InputContainer = av.open(self._file, "r", None, limits, options, buffer_size=1 << 18)
            except av.FFmpegError as error:
                raise FileError(self._why_unreadable(error, log)) from None
        self._format = self.container.format.name
        if self._format in _TEXT_FORMATS:
            raise FileError("the input is text, not a video")
        if "matroska" in self._format:  # It may have read to the break already. Other formats also log trifles here.
            self._complain(log)
        self._opening_log = log
        self._demuxer = self.container.demux()

    def _why_unreadable(self, error: av.FFmpegError, log: logs.Log) -> str:
        text = " ".join(logs.messages(log))
        if "moov atom not found" in text:
            if self.seekable and os.pread(self._file.fileno(), 4, 4) not in (b"ftyp", b"mdat", b"free", b"wide"):
                return "the input is not a video, whatever its name says"
            return "this MP4 or MOV file has no index, so it was cut off or never finished, and nothing can be read"
        if re.search("whitelist|Unsafe file name|when loading first segment|m3u8", text):
            return "the input is a playlist or script that names other files; give the video itself"
        return f"the input is not a video that can be read ({logs.reason(error, log)})"

    def _rewind(self) -> None:
        self._head.clear()
        self._counts.clear()
        self._open(self._patient)

    def _read(self) -> av.Packet | None:
        self._crew.check()
        with av.logging.Capture() as log:
            try:
                packet = next(self._demuxer, None)
            except av.FFmpegError as error:
                packet = None
                self._complaints[f"it cannot be read to its end ({logs.reason(error, log)})"] = None
        if log:
            self._complain(log)
        if packet is None or (not packet.size and packet.dts is None and packet.pos is None):
            return None  # PyAV ends with blank packets, which are meant for flushing decoders.
        self._counts[packet.stream_index] += 1
        return packet

    def _complain(self, log: logs.Log) -> None:
        if not self._complaints and (found := logs.messages(log, name=self._format)):
            self._complaints[f"part of it cannot be read ({found[0]})"] = None

    def _probe(self) -> list[Video]:
        """Decodes the first frame of each video stream, keeping the packets to be read again."""
        waiting: dict[int, av.VideoCodecContext] = {}
        for stream in self.container.streams.video:
            if stream.cctx and not is_cover(stream):
                check_size(stream.cctx.width or 1, stream.cctx.height or 1)
                waiting[stream.index] = new_context(software_decoder_name(stream), stream.cctx)
        firsts = {stream.index for stream in self.container.streams if is_cover(stream) or is_adts(stream)}
        found, held = {}, 0

        def decode(index: int, packet: av.Packet | None) -> None:
            with suppress(av.FFmpegError):
                if frames := waiting[index].decode(packet):
                    found[index] = frames[0], waiting.pop(index)

        while (waiting or firsts) and (self.seekable or held <= _HEAD_BYTES) and (packet := self._read()) is not None:
            index = packet.stream_index
            held += packet.size + PACKET_OVERHEAD
            if held <= _HEAD_BYTES or not self.seekable:
                self._head.append(packet)
            if index in firsts and packet.size:
                self.first_packets[index] = packet
                firsts.remove(index)
            if index in waiting and packet.size:
                decode(index, packet)
        for index in list(waiting):
            decode(index, None)
        if not found:
            raise FileError(self._why_no_video())
        if self.seekable and held > _HEAD_BYTES:
            self._rewind()
        streams = self.container.streams.video
        return [Video(stream, *found[stream.index]) for stream in streams if stream.index in found]

    def _why_no_video(self) -> str:
        streams = [stream for stream in self.container.streams.video if not is_cover(stream)]
        if not streams:
            return "the input has no video" + ", only cover art" * bool(self.container.streams.video)
        if not streams[0].cctx:
            return f"there is no decoder for the input's video ({streams[0].name or 'an unknown codec'})"
        if not self.seekable and "mov" in self._format:
            return "this MP4 or MOV file has its index at the end, so it cannot come through a pipe; give its name"
        causes = [*logs.messages(self._opening_log), "the track is empty or damaged"]
        return f"no frame of the input can be decoded ({causes[0]})"

    def _check_ending(self) -> None:
        """Demuxers end quietly at a cut, so what was read is compared with what the header promised."""
        streams = self.container.streams
        end = float(max((end * exact(streams[index].time_base) for index, end in self._ends.items()), default=0))
        promised = self.seconds if self.container.duration_estimation_method == "stream" else None
        is_short = (
            promised is not None
            and promised - end + min(float(self.origin), 0) > _LONGEST_SHORTFALL + 1 / self.videos[0].rate
        )
        if "mov" in self._format:
            tracks = [stream for stream in (*streams.video, *streams.audio) if not is_cover(stream)]
            is_short = any(self._counts[stream.index] < len(stream.index_entries) for stream in tracks)
        if self._format == "avi":
            promised = max(float(streams[video.index].frames * video.tick) for video in self.videos)
            is_short = self.seekable and end < promised - 2 / self.videos[0].rate and promised < 1e6
        if self._format == "mpegts" and (length := self.container.size):
            is_short = all(length % size for size in _TRANSPORT_PACKET_SIZES) and not self._ends_on_a_packet(length)
        if promised and end < promised - 0.1 and (is_short or self._complaints):
            self._complaints = {f"it ends at {end:.2f} s of {promised:.2f} s": None, **self._complaints}
        elif is_short:
            self._complaints["its end is cut off"] = None
        # PyAV passes on no packets of a track that the demuxer meets only after opening. Its summary lists them.
        for number, kind in re.findall(
            r"(?m)^ +Stream #0:(\d+)\S*: (Video|Audio|Subtitle)", self.container.dumps_format()
        ):
            if int(number) >= len(streams):
                self._complaints[
                    f"{kind.lower()} track {number} begins unannounced partway through, and is missing"
                ] = None

    def _ends_on_a_packet(self, length: int) -> bool:
        """A capture may begin in the middle of a packet, and that loses nothing."""
        tail = os.pread(self._file.fileno(), 1024, max(length - 1024, 0))
        return any(set(tail[-188::-size]) == {0x47} for size in _TRANSPORT_PACKET_SIZES)


def _open_file(name: str) -> BinaryIO:
    try:
        file = open(0 if name == "-" else name, "rb", buffering=0, closefd=name != "-")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise FileError(f"the input cannot be opened: {logs.reason(error)}") from None
    status = os.fstat(file.fileno())
    if file.isatty() or (stat.S_ISREG(status.st_mode) and not status.st_size):
        file.close()
        raise FileError("the input is empty" if stat.S_ISREG(status.st_mode) else "a terminal is no video; pipe one in")
    return file
