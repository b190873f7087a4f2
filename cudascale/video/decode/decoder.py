"""Turns packets into frames, on NVDEC where it can, and carries on past damage."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import av
from av.codec.context import ThreadType

from cudascale.core.device import Device
from cudascale.memory.pyav import cuda_hwaccel
from cudascale.video.demux.source import Source
from cudascale.video.formats.bitstream import EntryPoints
from cudascale.video.formats.headers import new_decoder
from cudascale.video.formats.packets import weight
from cudascale.video.model.info import VideoInfo
from cudascale.video.runtime import logs
from cudascale.video.runtime.runtime import Runtime

MOST_PACKETS_ON_TRIAL = 256
_LONGEST_DELAY = 64  # in packets, between one that goes in and its frame: threads and reordering together
_MOST_HISTORY_BYTES = 128 << 20
# These skip what they cannot decode without a word, unless they are told to stop at it.
_HIDE_ERRORS = ("hevc",)
# Packets that change nothing: H.264's and HEVC's hold no unit, and VP9's shows a reference picture again.
_IDLE_PACKETS = {"h264": b"\0", "hevc": b"\0", "vp9": b"\x88"}
# In these, the final call stops at the first error among the frame threads, drops the rest, and often raises nothing.
_LOSE_LAST_FRAMES = ("hevc", "vp9")
# What turns frame threads off in decoders that have threads of their own.
_ONE_FRAME_AT_A_TIME = {"libdav1d": {"max_frame_delay": "1"}}
_IDLE_PTS = 2**62


class _History:
    """The latest packets, from an entry point on, so that another decoder can take over with no frame lost."""

    def __init__(self, video: VideoInfo) -> None:
        self._entry_points = EntryPoints(video)
        self._groups: deque[list[av.Packet]] = deque([[]])  # Each but the first begins at an entry point.
        self._delivered: Counter[int | None] = Counter()  # by pts
        self._bytes = 0
        self._count = 0
        self.added = 0
        self.is_complete = True
        """False while the last entry point is too far back to have been kept."""

    @property
    def packets(self) -> list[av.Packet]:
        return [packet for group in self._groups for packet in group]

    def add(self, packet: av.Packet) -> None:
        if not packet.is_keyframe:
            self._entry_points.see_time(packet)
        elif self._entry_points.is_entry(packet):
            self._groups.append([])
        self._groups[-1].append(packet)
        self._count += 1
        self.added += 1
        self._bytes += weight(packet)
        if self.added <= MOST_PACKETS_ON_TRIAL + 1 and not self._delivered:  # No frame may have come out yet.
            return
        while len(self._groups) > 1 and self._count - len(self._groups[0]) > _LONGEST_DELAY:
            self._forget(self._groups.popleft())
            self.is_complete = True
        if self._bytes > _MOST_HISTORY_BYTES and len(self._groups) == 1:
            self._forget(self._groups[0])
            self._groups[0].clear()
            self.is_complete = False

    def _forget(self, packets: list[av.Packet]) -> None:
        self._count -= len(packets)
        for packet in packets:
            self._bytes -= weight(packet)
            if self._delivered[packet.pts] > 1:
                self._delivered[packet.pts] -= 1
            else:
                del self._delivered[packet.pts]

    def note_delivered(self, frame: av.VideoFrame) -> None:
        self._delivered[frame.pts] += 1

    def is_repeat(self, frame: av.VideoFrame) -> bool:
        """Whether the decoder that took over has made a frame that was delivered before. Ask once for each."""
        if not self._delivered[frame.pts]:
            return False
        self._delivered[frame.pts] -= 1
        return True


class Decoder:
    """A decoder for one video stream. `errors` rises wherever it meets damage.

    It begins on NVDEC, or else in software that stops at any error. Either gives way to lenient software when it
    proves not to suit, and the latest packets are then decoded again.
    """

    def __init__(self, video: VideoInfo, runtime: Runtime, threads: int, may_be_live: bool = False) -> None:
        self._video = video
        self._may_be_live = may_be_live
        self._has_fields = video.is_interlaced
        self._nvdec_start = runtime.machine.nvdec_start
        self._threads = threads
        self._silence: AbstractContextManager[object] = nullcontext()
        self._is_new_on_nvdec = False
        self._is_strict = False
        self._history: _History | None = None
        self._size = video.width, video.height
        self._has_delivered = False
        self._has_unreported_error = False
        self.errors = 0
        self.name = "nvdec"
        self.context = self._open_nvdec(runtime.device) or self._open_software(video.codec in _HIDE_ERRORS)
        self._start_history()

    @property
    def is_on_nvdec(self) -> bool:
        """Only NVDEC's first frame tells whether it takes a stream."""
        return self.name == "nvdec" and self._has_delivered

    @property
    def _may_give_way(self) -> bool:
        return self._is_strict or self.name == "nvdec"

    def decode(self, packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        """None takes out the frames that are still inside."""
        errors = self.errors
        with self._nvdec_start if self._is_new_on_nvdec else nullcontext():
            decoded = self._decode(packet)
            self._is_new_on_nvdec = False
        frames: Iterable[av.VideoFrame] = decoded
        if (history := self._history) and self._may_give_way:
            if packet is not None:
                history.add(packet)
            if self._is_strict:
                has_failed = self.errors > errors and history.is_complete
            else:
                has_failed = self._is_beyond_nvdec(decoded, packet, history)
            if has_failed:
                frames = self._give_way(history, is_at_end=packet is None)
        yield from self._deliver(frames)

    def catch_up(self) -> Iterator[av.VideoFrame]:
        """The frames that are inside only because each frame thread waits for a packet. Decoding can go on after it."""
        if self._has_fields:  # An idle packet between the two fields of an H.264 frame would upset its references.
            return
        errors = self.errors
        frames = self._push_through()
        if self._is_strict and self._history and self._history.is_complete and self.errors > errors:
            yield from self._deliver(self._give_way(self._history, is_at_end=False))
            frames = self._push_through()
        yield from self._deliver(frames)

    def _deliver(self, frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        history = self._history
        for frame in frames:
            self._has_fields |= frame.interlaced_frame
            if history and self._may_give_way:
                history.note_delivered(frame)
            elif history and history.is_repeat(frame):
                continue
            self._has_delivered = True
            yield frame
            if self._has_unreported_error:
                self._has_unreported_error = False
                self.errors += 1

    def rewind(self) -> None:
        """Forgets every picture, as for a seek. The stream may have changed, so NVDEC is on trial again."""
        with self._silence:
            self.context.flush_buffers()
        if self.name != "nvdec" and self._video.codec in _HIDE_ERRORS:
            self.context = self._open_software(is_strict=True)
        self._has_delivered = False
        self._has_unreported_error = False
        self.errors = 0
        self._start_history()

    def _start_history(self) -> None:
        self._history = _History(self._video) if self._may_give_way else None

    def _is_beyond_nvdec(self, frames: list[av.VideoFrame], packet: av.Packet | None, history: _History) -> bool:
        for frame in frames:
            # NVDEC pads a picture of odd size, and FFmpeg then gives it the padded size or misplaces its chroma.
            if any(side % 2 for side in (frame.width, frame.height, self.context.width, self.context.height)):
                return True
            # It also starts a new NVDEC decoder for a new size, which lacks the pictures that this one refers to.
            if self._has_delivered and (frame.width, frame.height) != self._size and not frame.key_frame:
                return True
            self._size = frame.width, frame.height
        if self._has_delivered:
            return False
        if frames:
            return frames[0].format.name != "cuda" or bool(frames[0].crop_left or frames[0].crop_top)
        return packet is None or history.added > MOST_PACKETS_ON_TRIAL

    def _give_way(self, history: _History, is_at_end: bool) -> Iterator[av.VideoFrame]:
        packets = history.packets
        if not self._has_delivered:
            # Errors before the first frame are taken for a capture that began between keyframes. This one was not.
            self._has_unreported_error = self._is_strict and bool(packets) and packets[0].is_keyframe
            self.errors = 0
        self.context = self._open_software(is_strict=False)
        for packet in packets:
            yield from self._decode(packet)
        if is_at_end:
            yield from self._decode(None)

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        if packet is not None:
            return self._send(packet)
        frames = self._push_through() if self.name in _LOSE_LAST_FRAMES else []
        return frames + self._send(None)

    def _send(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            with self._silence:
                return [frame for frame in self.context.decode(packet) if frame.pts != _IDLE_PTS]
        except MemoryError:
            if self.name != "nvdec" or self._has_delivered:
                raise
        except BlockingIOError:  # An error left a frame inside, and PyAV has no call that only fetches.
            self.context.flush_buffers()
        except av.FFmpegError:
            pass
        self.errors += 1
        return []

    def _push_through(self) -> list[av.VideoFrame]:
        """Sends enough idle packets to push the real ones through the frame threads, one call for each."""
        if self.name not in _IDLE_PACKETS or self.context.active_thread_type != ThreadType.FRAME:
            return []
        idle = av.Packet(_IDLE_PACKETS[self.name])
        idle.pts = _IDLE_PTS
        context = self.context
        skipped = context.skip_frame
        context.skip_frame = "NONREF"  # Or else H.264 takes a packet without a picture for an error.
        frames = [frame for _ in range(context.thread_count) for frame in self._send(idle)]
        context.skip_frame = skipped
        return frames

    def _open_nvdec(self, device: Device) -> av.VideoCodecContext | None:
        video = self._video
        if device == "cpu" or not video.suits_nvdec:
            return None
        self._silence = logs.silence_for(self)
        try:
            hardware = cuda_hwaccel(device)
            context = self._open(new_decoder(video.codec, video.header, hardware), 1)
        except av.FFmpegError:
            return None
        self._is_new_on_nvdec = True
        return context

    def _open_software(self, is_strict: bool) -> av.VideoCodecContext:
        self.name = self._video.software_decoder
        self._is_strict = is_strict
        context = new_decoder(self.name, self._video.header)
        if is_strict:
            context.options |= {"err_detect": "explode"}
        return self._open(context, self._threads)

    def _open(self, context: av.VideoCodecContext, threads: int) -> av.VideoCodecContext:
        # Slice threads would hide H.264's concealed frames, so they serve only where there are no frame threads.
        context.thread_type = "AUTO"
        if self._may_be_live and self._video.software_decoder not in _IDLE_PACKETS:
            # Each frame thread would hold a frame back, and `catch_up` could not get it out.
            context.thread_type = "SLICE"
            context.options |= _ONE_FRAME_AT_A_TIME.get(self.name, {})
        context.thread_count = threads
        context.options |= self._video.decoder_options
        context.open()
        return context


class DecoderPool:
    """Lends decoders to the segments of one stream.

    The driver takes 80 ms to start and stop an NVDEC decoder, one at a time, so a segment leaves its own for the next.
    None passes to another file, where damage could uncover the pictures that it still holds.
    """

    def __init__(self, video: VideoInfo, runtime: Runtime, source: Source) -> None:
        self.is_for_pipe = not source.seekable
        self._may_be_live = source.may_be_live
        self._video = video
        self._runtime = runtime
        self._spare: list[Decoder] = []
        self._expects_more = True

    @contextmanager
    def lend(self, jobs: int, is_last: bool) -> Iterator[Decoder]:
        """`jobs` is how many decoders share the cores."""
        self._runtime.use_device()
        try:
            decoder = self._spare.pop()
        except IndexError:
            decoder = Decoder(self._video, self._runtime, self._runtime.decoder_threads(jobs), self._may_be_live)
        if is_last:  # The others now stop while there is still work to overlap that with.
            self.close()
        try:
            yield decoder
        finally:
            if self._expects_more and decoder.is_on_nvdec:
                decoder.rewind()
                self._spare.append(decoder)

    def close(self) -> None:
        """Frees the spare decoders now, and the others as they come back."""
        self._expects_more = False
        self._spare.clear()
