"""Moves planes and tags to and from PyAV's frames, on the host and on the GPU."""

from collections.abc import Sequence
from functools import cache
from operator import add, attrgetter
from typing import Any, NamedTuple

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.frame import CudaContext

from cudascale.core import formats
from cudascale.core.device import Device
from cudascale.core.errors import InvalidTypeError, InvalidValueError
from cudascale.core.formats import FORMATS, PixelFormat, plane_strides, row_bytes
from cudascale.core.geometry import check_size
from cudascale.core.hdr import Hdr10, unpack_hdr10
from cudascale.core.tags import JPEG, UNSPECIFIED, UNTAGGED, Color
from cudascale.memory import arrays
from cudascale.memory.arrays import Array, Shape
from cudascale.memory.devices import load_cupy
from cudascale.memory.frame import Frame, FrameView

# Each of our tags, and its name on a PyAV frame and on a codec context.
FRAME_TAGS = {
    "matrix": "colorspace",
    "range": "color_range",
    "transfer": "color_trc",
    "primaries": "color_primaries",
    "chroma_location": "chroma_location",
}
CODEC_TAGS = FRAME_TAGS | {"chroma_location": "chroma_sample_location"}
_size_and_tags = attrgetter("width", "height", *FRAME_TAGS.values())
_CUDA_FORMATS = ("nv12", "p010", "p016")  # all that PyAV can wrap on the GPU
# FFmpeg refuses the primary context once CuPy has started it, but accepts the same one as the current context.
_CONTEXT_SHARING: dict[str, Any] = {"primary_ctx": False, "current_ctx": True}


def unpack(frame: av.VideoFrame) -> tuple[list[Array], PixelFormat, Color]:
    if not isinstance(frame, av.VideoFrame):
        raise InvalidTypeError(f"expected an av.VideoFrame, not {type(frame).__name__}")
    check_size(frame.width, frame.height)
    on_gpu = frame.format.name == "cuda"
    name = (frame.sw_format if on_gpu and frame.sw_format else frame.format).name
    color = _read_tags(frame, name)
    if not on_gpu and not is_shared(frame):
        name = nearest_format(name).av_name
        frame = frame.reformat(format=name)
    pixel_format = formats.lookup(name)
    if pixel_format.family == "rgb":  # FFmpeg's RGB is full range whatever its tags say.
        color = color.tagged(matrix="rgb", range="full")
    view = _device_view if on_gpu else _host_view
    shapes = pixel_format.plane_shapes(frame.width, frame.height)
    planes = [view(plane, shape, pixel_format.sample) for plane, shape in zip(frame.planes, shapes, strict=False)]
    if on_gpu:  # FFmpeg fills its frames on the null stream, which non-blocking streams do not wait for.
        cuda = load_cupy().cuda
        with planes[0].device:
            if (current := cuda.get_current_stream()).ptr:
                current.wait_event(cuda.Stream.null.record())
    return planes, pixel_format, color


def _signature(frame: av.VideoFrame, planes: Sequence[Any]) -> object:
    """Equal for frames that `unpack` would treat alike, their addresses and HDR peak aside."""
    name = frame.format.name
    stored = frame.sw_format.name if name == "cuda" and frame.sw_format else None
    return name, stored, _size_and_tags(frame), [plane.line_size for plane in planes]


def is_shared(frame: av.VideoFrame) -> bool:
    """Whether `unpack` gives this frame's own memory, rather than a converted copy."""
    name = frame.format.name
    if not formats.is_known(name):
        return name == "cuda"
    return not any(frame.width % component.every for component in formats.lookup(name).components)


@cache
def nearest_format(name: str) -> PixelFormat:
    """The smallest planar format of ours that holds all that the FFmpeg format `name` does."""
    source = av.VideoFormat(name)
    if not source.components:
        raise InvalidValueError(f"the frame is in {name} hardware memory; download it to the host first")
    alpha = source.has_palette or any(component.is_alpha for component in source.components)
    depth = min(max(component.bits for component in source.components), 32)
    if source.is_rgb or source.has_palette or name.startswith(("xyz", "ya")):
        family = "rgb"
    else:
        family = "gray" if len(source.components) == 1 else "yuv"
    if family == "rgb" and depth < 8:  # swscale stretches such samples to full scale only when it makes rgb24.
        return FORMATS["rgb24"]
    across, down = 256 // source.chroma_width(256), 256 // source.chroma_height(256)
    fitting = [
        ours
        for ours in FORMATS.values()
        if (ours.family, ours.has_alpha, ours.shift) == (family, alpha, 0)
        and len({component.plane for component in ours.components}) == len(ours.components)
        and ours.subsampling[0] <= across
        and ours.subsampling[1] <= down
        and ours.depth >= (depth if family == "rgb" else min(depth, 16))
    ]
    return min(fitting, key=lambda ours: (ours.is_float, ours.depth, -ours.subsampling[0] * ours.subsampling[1]))


def pack(planes: Sequence[Array], pixel_format: PixelFormat, width: int, height: int, color: Color) -> av.VideoFrame:
    metas = [arrays.meta_of(plane) for plane in planes]
    whole_blocks = not (width % pixel_format.subsampling[0] or height % pixel_format.subsampling[1])
    dense = all(map(_has_dense_rows, metas))
    device = metas[0].device
    planar = len(planes) == len(pixel_format.components)
    try:
        av.VideoFormat(pixel_format.av_name)
    except ValueError:
        raise InvalidValueError(f"FFmpeg has no {pixel_format.name}; scale it to 16 bits first") from None
    if device.gpu is not None:
        if not (pixel_format.name in _CUDA_FORMATS and whole_blocks and dense):
            raise InvalidValueError(
                f"PyAV's CUDA frames are {', '.join(_CUDA_FORMATS)} of even size with dense rows, not this"
                f" {width}x{height} {pixel_format.name}; keep it as a Frame, or move it with to('cpu')"
            )
        with arrays.working_on(metas[0].library, device):
            views = tuple(meta.library.native(plane) for meta, plane in zip(metas, planes, strict=True))
            load_cupy().cuda.get_current_stream().synchronize()  # FFmpeg never waits for our streams.
            frame = av.VideoFrame.from_dlpack(views, pixel_format.av_name, cuda_context=cuda_context(device.gpu))
    elif whole_blocks and dense and planar and pixel_format.family == "yuv" and not pixel_format.shift:
        views = tuple(meta.library.native(plane) for meta, plane in zip(metas, planes, strict=True))
        frame = av.VideoFrame.from_dlpack(views, pixel_format.av_name)
    else:
        frame = av.VideoFrame(width, height, pixel_format.av_name)
        for target, source, meta in zip(frame.planes, planes, metas, strict=False):
            arrays.copy(_host_view(target, meta.shape, meta.sample), source)
    write_tags(frame, color)
    return frame


def _has_dense_rows(meta: arrays.Meta) -> bool:
    pitch = max(meta.strides[0], row_bytes(meta.shape, meta.sample))
    return meta.writable and meta.strides == plane_strides(meta.shape, pitch, meta.sample)


def write_tags(frame: av.VideoFrame, color: Color) -> None:
    for tag, attribute in FRAME_TAGS.items():
        code = getattr(color, tag)
        setattr(frame, attribute, UNSPECIFIED[tag] if code is None else code)


def copy_timing(target: av.VideoFrame, source: av.VideoFrame) -> None:
    target.pts, target.dts, target.duration = source.pts, source.dts, source.duration
    if source.time_base:
        target.time_base = source.time_base


def _read_tags(frame: av.VideoFrame, name: str) -> Color:
    color = _color(
        formats.implies_full_range(name), *(int(getattr(frame, attribute)) for attribute in FRAME_TAGS.values())
    )
    return color.tagged(peak=read_hdr10(frame).peak) if color.is_hdr else color


@cache
def _color(full_range: bool, *codes: int) -> Color:
    color = Color().tagged(None, **dict(zip(FRAME_TAGS, codes, strict=True)))
    return (
        color._replace(range=JPEG.range, chroma_location=color.chroma_location or JPEG.chroma_location)
        if full_range
        else color
    )


def read_hdr10(frame: av.VideoFrame) -> Hdr10:
    mastering, light = (frame.side_data.get(name) for name in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"))
    return unpack_hdr10(bytes(mastering or b""), bytes(light or b""))


def _host_view(plane: Any, shape: Shape, sample: str) -> Array:
    pitch = plane.line_size
    first_row = (shape[0] - 1) * -pitch if pitch < 0 else 0  # A bottom-up plane's buffer starts at its last row.
    return np.ndarray(shape, sample, plane, first_row, plane_strides(shape, pitch, sample))


def _device_view(plane: Any, shape: Shape, sample: str) -> Array:
    cupy = load_cupy()
    memory = cupy.cuda.UnownedMemory(plane.buffer_ptr, plane.line_size * shape[0], plane)
    return cupy.ndarray(
        shape, sample, cupy.cuda.MemoryPointer(memory, 0), plane_strides(shape, plane.line_size, sample)
    )


@cache
def cuda_context(gpu: int) -> CudaContext:
    """FFmpeg's handle on the context that CuPy uses, which must be current."""
    return CudaContext(gpu, **_CONTEXT_SHARING)


def cuda_hwaccel(device: Device) -> HWAccel:
    """Makes a decoder use NVDEC, and leave its frames on the GPU in the context that CuPy uses."""
    options: dict[str, object] = {name: str(int(value)) for name, value in _CONTEXT_SHARING.items()}
    return HWAccel("cuda", str(device.gpu), is_hw_owned=True, options=options)


class FrameImporter:
    """Turns one decoder's frames into ours, on `device`, with the stream's tags wherever they have none of their own.

    Wrapping planes as arrays costs more than scaling them, so a frame that is laid out like the last comes back as a
    bare `FrameView`. A view owns no memory, so the caller holds the decoded frame, as a lease, until the kernel that
    reads it has ended.
    """

    def __init__(self, stream_color: Color, device: Device, overrides: Color = UNTAGGED) -> None:
        """`overrides` take the place of the frames' own tags."""
        self._overrides = overrides
        self._stream_color = stream_color
        self._device = device
        self._last: _LastFrame | None = None

    def __call__(self, decoded: av.VideoFrame) -> FrameView:
        planes = decoded.planes
        starts = [plane.buffer_ptr for plane in planes]
        layout = _signature(decoded, planes)
        last = self._last
        if last and last.signature == layout:
            return last.view.at(tuple(map(add, starts, last.offsets)))
        frame = Frame.from_av(decoded)
        # The peak is the stream's, so that tone mapping does not change from frame to frame.
        own = frame.color._replace(peak=None).filled_from(self._stream_color)
        frame.color = self._overrides.filled_from(own)
        if frame.device != self._device:
            return frame.to(self._device)
        if is_shared(decoded):
            offsets = [address - start for address, start in zip(frame.addresses, starts)]
            self._last = _LastFrame(layout, frame.at(()), offsets)
        return frame


class _LastFrame(NamedTuple):
    """The frame that was imported last, whose view serves the next one with the same signature."""

    signature: object
    view: FrameView
    offsets: list[int]  # from the start of each of PyAV's buffers to the plane's first row
