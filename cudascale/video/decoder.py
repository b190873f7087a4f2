"""Turns packets into frames, on NVDEC where it can, and carries on past damage."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import av
from av.codec.hwaccel import HWAccel

from cudascale.geometry import MAX_PIXELS
from cudascale.video import logs
from cudascale.video.probe import CODEC_TAGS, Video
from cudascale.video.startup import use_device

_HEADER_FIELDS = (
    *("extradata", "width", "height", "codec_tag", "bits_per_coded_sample", "bits_per_raw_sample", "pkt_timebase"),
    *("sample_aspect_ratio", "field_order", "reorder_depth", "framerate", *CODEC_TAGS.values()),
)
MOST_PACKETS_ON_TRIAL = 256
# The driver starts one NVDEC decoder at a time, at its first packet. Threads that wait inside it would spin.
_starting = threading.Lock()


def new_context(name: str, header: av.VideoCodecContext, hardware: HWAccel | None = None) -> av.VideoCodecContext:
    """A decoder that knows what the container's `header` knows."""
    context = av.CodecContext.create(name, "r", hardware)
    assert isinstance(context, av.VideoCodecContext)
    for field in _HEADER_FIELDS:
        setattr(context, field, getattr(header, field))
    if header.pix_fmt:
        context.pix_fmt = header.pix_fmt
    context.options = {"max_pixels": str(MAX_PIXELS)}
    return context


class Decoder:
    """Only NVDEC's first frame tells whether it takes a stream, so until then packets are kept."""

    def __init__(self, video: Video, device: str, threads: int) -> None:
        self._video, self._threads = video, threads
        self._on_trial: list[av.Packet | None] | None = None
        self._silence: AbstractContextManager[object] = nullcontext()
        self._is_new_on_nvdec, self.errors = False, 0
        if device == "cpu" or not video.suits_nvdec:
            self._use_software()
            return
        self._silence = logs.silence_for(self)
        # FFmpeg refuses a primary context that CuPy has started, but takes the same one as the current context.
        sharing: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
        try:
            hardware = HWAccel("cuda", device.removeprefix("cuda:"), is_hw_owned=True, options=sharing)
            self._use(new_context(video.codec, video.header, hardware), 1)
            self.name, self._on_trial, self._is_new_on_nvdec = "nvdec", [], True
        except av.FFmpegError:
            self._use_software()

    @property
    def is_on_nvdec(self) -> bool:
        return self.name == "nvdec" and self._on_trial is None

    def decode(self, packet: av.Packet | None) -> Iterator[av.VideoFrame]:
        """None takes out the frames that are still inside."""
        with _starting if self._is_new_on_nvdec else nullcontext():
            frames, self._is_new_on_nvdec = self._decode(packet), False
        if (tried := self._on_trial) is not None:
            tried.append(packet)
            if frames and frames[0].format.name == "cuda" and not (frames[0].crop_left or frames[0].crop_top):
                self._on_trial = None
            elif frames or packet is None or len(tried) > MOST_PACKETS_ON_TRIAL:
                self._use_software()
                for earlier in tried:
                    yield from self._decode(earlier)
                return
        yield from frames

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            with self._silence:
                return self.context.decode(packet)
        except MemoryError:
            if self._on_trial is None:
                raise
        except BlockingIOError:  # An error left a frame inside, and PyAV has no call that only fetches.
            self.context.flush_buffers()
        except av.FFmpegError:
            pass
        self.errors += 1
        return []

    def _use_software(self) -> None:
        self._use(new_context(self._video.software_decoder, self._video.header), self._threads)
        self.name, self._on_trial, self.errors = self._video.software_decoder, None, 0

    def _use(self, context: av.VideoCodecContext, threads: int) -> None:
        # Slice threads would hide H.264's concealed frames, so they serve only where there are no frame threads.
        context.thread_type, context.thread_count = "AUTO", threads
        context.options |= self._video.decoder_options
        context.open()
        self.context = context

    def rewind(self) -> None:
        """Forgets every picture, as for a seek. The stream may have changed, so NVDEC is on trial again."""
        with self._silence:
            self.context.flush_buffers()
        self._on_trial, self.errors = [] if self.name == "nvdec" else None, 0


class Decoders:
    """Lends decoders to the segments of one stream.

    The driver takes 80 ms to start and stop an NVDEC decoder, one at a time, so a segment leaves its own for the next.
    None passes to another file, where damage could uncover the pictures that it still holds.
    """

    def __init__(self, video: Video, device: str) -> None:
        self._video, self._device = video, device
        self._spare: list[Decoder] = []
        self._expects_more = True

    @contextmanager
    def lend(self, threads: int, is_last: bool) -> Iterator[Decoder]:
        use_device(self._device)
        try:
            decoder = self._spare.pop()
        except IndexError:
            decoder = Decoder(self._video, self._device, threads)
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
