"""An input's container, opened so that it can reach nothing else, and its packets as they are stored."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import pairwise

import av
from av.container import InputContainer
from av.stream import Stream

from cudascale.core.geometry import MAX_PIXELS
from cudascale.video.demux.look_ahead import is_fragmented
from cudascale.video.formats.packets import exact
from cudascale.video.io.feed import LONGEST_READ, Feed
from cudascale.video.io.handles import Handle, PipeHandle
from cudascale.video.io.input import Input
from cudascale.video.io.input_bytes import PipeBytes
from cudascale.video.report import FileError
from cudascale.video.runtime import logs

_FIRST_BOXES = b"ftyp", b"moov", b"mdat", b"free", b"wide"
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would draw these as a video of a terminal.
# A pipe may be live, so FFmpeg must not read on to measure the frame rate or to find decoding times.
_PIPE_OPTIONS = {"fpsprobesize": "0", "max_ts_probe": "1"}
# Where nothing states a rate, FFmpeg then takes the clock's, which is higher than any rate of fields.
_FASTEST_FIELD_RATE = 480
_FLV_HEAD_BYTES = 512


class Demuxer:
    """An open container, for one thread. Given another's `options`, it opens once and gives the same packets.

    FFmpeg decodes a picture of H.264 while it opens a file, which takes longer than all the rest. In MP4 and MOV it is
    kept from that, so such a stream lacks its pixel format and the tags in its bitstream. `as_template` lets it decode,
    for a muxer that is to copy the stream.
    """

    def __init__(self, input: Input, options: Mapping[str, str] | None = None, *, as_template: bool = False) -> None:
        self.input = input
        self.handle = input.open()
        self.seekable = self.handle.seekable()
        self.pipe = None if self.seekable else PipeBytes()
        self.options = dict(options or {})
        self._feed = Feed(self.handle, self.pipe.receive if self.pipe else None)
        self.errors: set[str] = set()
        """Findings of damage, one for each reason why `read` has ended before the input did."""
        try:
            if options is None and self.seekable and not as_template and _is_mp4(self.handle):
                self.options = {"codec_whitelist": _decoders_but_h264()}
            self.container = self._open() if self.seekable else self._open_pipe()
            if options is None and self.seekable and (better := _options_for_reopening(self.container)):
                self.options |= better
                self.container.close()
                self.container = self._open()
        except BaseException:
            self.handle.close()
            raise
        self._packets: Iterator[av.Packet] = self.container.demux()

    @property
    def options_for_seeking(self) -> dict[str, str]:
        """For another demuxer whose packets get their times from the frame index, and so need no picture decoded."""
        if "matroska" in self.container.format.name:
            return self.options | {"codec_whitelist": _decoders_but_h264()}
        return self.options

    def read(self) -> av.Packet | None:
        """The next packet of any stream, or None at the end. Raises FileError if the bytes cannot be fetched."""
        try:
            packet = self._feed.run(next, self._packets, None)
        except (av.FFmpegError, OSError) as error:
            self.errors.add(f"it cannot be read to its end ({logs.reason(error)})")
            self._packets = iter(())
            return None
        # PyAV ends with blank packets, which are meant for flushing decoders.
        return packet if packet and (packet.size or packet.dts is not None or packet.pos is not None) else None

    def seek(self, stream_index: int, ticks: int) -> bool:
        """Moves to the stream's last keyframe at or before `ticks`, as FFmpeg judges it. False if FFmpeg refuses."""
        try:
            self._feed.run(self.container.seek, ticks, stream=self.container.streams[stream_index])
        except (av.FFmpegError, OSError):
            return False
        self._packets = self.container.demux()
        return True

    def seek_byte(self, position: int) -> bool:
        """Moves to a position in the file, in containers such as MPEG-TS that allow it. False if FFmpeg refuses."""
        try:
            self._feed.run(self.container.seek, position, unsupported_byte_offset=True)
        except (av.FFmpegError, OSError):
            return False
        self._packets = self.container.demux()
        return True

    def rewind(self) -> None:
        """Goes back to the first packet. `container` is a new object afterwards."""
        self.container.close()
        self.container = self._open()
        self._packets = self.container.demux()

    def close(self) -> None:
        with suppress(RuntimeError):  # Its reader is stuck on a pipe, and keeps the file until it comes back.
            self.container.close()
            self.handle.close()

    def opening_log(self) -> logs.Log:
        """Opens a file that is no use once more, to hear why."""
        if not self.seekable:
            return []
        self._feed.seek(0)
        with logs.capture() as log, suppress(av.FFmpegError):
            _open_container(self._feed, {}).close()
        return log

    def _open(self) -> InputContainer:
        self._feed.seek(0)
        try:
            container = self._feed.run(_open_container, self._feed, self.options)
        except av.FFmpegError as error:
            raise FileError(self._why_unreadable(error)) from None
        except OSError as error:
            raise FileError(f"the input cannot be read: {logs.reason(error)}") from None
        if container.format.name in _TEXT_FORMATS:
            container.close()
            raise FileError("the input is text, not a video")
        return container

    def _open_pipe(self) -> InputContainer:
        """Reads as little as it can. Only a stream that states no frame rate is opened again, to be measured."""
        head = b""
        while len(head) < _FLV_HEAD_BYTES and (more := self._feed.run(self._feed.read, _FLV_HEAD_BYTES)):
            head += more
        self._replay_pipe()
        # FFmpeg would wait five seconds for audio, even if the header and the metadata both say that there is none.
        is_silent_flv = head.startswith(b"FLV\x01\x01") and b"onMetaData" in head and b"audio" not in head
        self.options = _PIPE_OPTIONS | ({"analyzeduration": "1"} if is_silent_flv else {})
        container = self._open()
        if all(0 < exact(stream.base_rate) <= _FASTEST_FIELD_RATE for stream in container.streams.video):
            return container
        container.close()
        self._replay_pipe()
        self.options = {}
        return self._open()

    def _replay_pipe(self) -> None:
        """Starts again with the bytes that have come so far."""
        assert self.pipe is not None
        kept, rest = io.BytesIO(self.pipe.read(0, self.pipe.length)), self.handle
        self.handle = PipeHandle(rest.name, lambda count: kept.read(count) or rest.read(count), rest.close)
        self.pipe = PipeBytes()
        self._feed = Feed(self.handle, self.pipe.receive)

    def _why_unreadable(self, error: av.FFmpegError) -> str:
        start = self.handle.read_at(0, 16) if self.seekable else b""
        if re.search(b"#EXTM3U|ffconcat", start):
            return "the input is a playlist or script that names other files; give the video itself"
        if "moov atom" not in (reason := logs.reason(error, self.opening_log())):
            return f"the input is not a video that can be read ({reason})"
        if start[4:8] in _FIRST_BOXES:
            return "this MP4 or MOV file has no index, so it was cut off or never finished, and nothing can be read"
        return "the input is not a video, whatever its name says"


def _is_mp4(handle: Handle) -> bool:
    """MP4 and MOV store every time. In Matroska, FFmpeg needs a decoder to find the start and the rate."""
    with suppress(OSError):
        return handle.read_at(4, 4) in _FIRST_BOXES
    return False


@cache
def _decoders_but_h264() -> str:
    return ",".join(av.codecs_available - {"h264"})


def _options_for_reopening(container: InputContainer) -> dict[str, str]:
    """The demuxer's options for a second opening, if the first shows a reason for one."""
    streams = container.streams
    if container.format.name == "mpeg" and any(stream.name == "dvd_nav_packet" for stream in streams.data):
        # A DVD announces no track, and its first subtitle may come at any time. This demuxer goes back to the start
        # after looking, so it need not keep what it has read.
        return {"probesize": str(2**62), "analyzeduration": str(2**62), "fflags": "-genpts+nobuffer"}
    if is_fragmented(container) and len(streams) > 1 and _index_steps_back(streams.video):
        # Joined recordings must be read in file order. By time, one's audio would come among the next one's video.
        return {"interleaved_read": "0"}
    if any(audio.cctx and not audio.cctx.sample_rate for audio in streams.audio):
        return {"probesize": str(256 << 20), "analyzeduration": str(3600 * av.time_base)}
    return {}


def _index_steps_back(streams: Iterable[Stream]) -> bool:
    times = ((entry.timestamp for entry in stream.index_entries) for stream in streams)
    return any(after < before for stream in times for before, after in pairwise(stream))


def _open_container(file: Feed, options: Mapping[str, str]) -> InputContainer:
    # With no protocol allowed, a playlist or a concat script can open nothing. Generated times scramble AVI.
    options = {"protocol_whitelist": "none", "fflags": "-genpts", **options}
    return av.open(
        file, "r", None, {"max_pixels": str(MAX_PIXELS), "export_xmp": "1"}, options, buffer_size=LONGEST_READ
    )
