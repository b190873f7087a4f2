"""Describes an open input as plain data, from its headers and the first frame of each video stream."""

import math
import re
import statistics
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import Literal

import av
from av.container import InputContainer
from av.filter import Graph
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from cudascale.core.geometry import check_size
from cudascale.core.hdr import unpack_hdr10
from cudascale.core.tags import Color
from cudascale.memory.pyav import CODEC_TAGS, unpack
from cudascale.video.formats.headers import NVDEC_CODECS, read_header
from cudascale.video.formats.packets import exact
from cudascale.video.formats.recording_date import recording_date
from cudascale.video.model.info import Chapter, CodecHeader, MediaInfo, TrackInfo, VideoInfo
from cudascale.video.report import FileError

_FINEST_NEEDED_TICK = Fraction(1, 1000)
_FASTEST_USUAL_RATE = 240
STAMPS_TO_MEASURE = 64
_UNSPECIFIED = {"colorspace": 2, "color_primaries": 2, "color_trc": 2, "color_range": 0, "chroma_sample_location": 0}


def describe_media(
    container: InputContainer, videos: Sequence[VideoInfo], first_packets: Mapping[int, av.Packet], origin: Fraction
) -> MediaInfo:
    is_quicktime = "mov" in container.format.name
    tags = dict(container.metadata)
    xmp = tags.pop("xmp", "") if is_quicktime else ""
    chapters = tuple(
        Chapter(
            id=each["id"],
            start=each["start"],
            end=each["end"],
            time_base=exact(each["time_base"]),
            tags=dict(each.get("metadata", {})),
        )
        for each in container.chapters()
    )
    scaled = {video.index for video in videos}
    return MediaInfo(
        videos=tuple(videos),
        tracks=tuple(
            _describe_track(stream, stream.index in first_packets, is_quicktime and bool(chapters))
            for stream in container.streams
            if stream.index not in scaled
        ),
        chapters=chapters,
        tags=tags,
        xmp=xmp,
        recorded=recording_date(videos[0], bytes(first_packets.get(videos[0].index) or b"")),
        # A capture of one channel still lists its neighbours, but without tracks.
        programmes=tuple(dict(each.metadata) for each in container.programs if each.streams),
        container=container.format.name,
        duration=container.duration / av.time_base if container.duration else None,
        origin=origin,
    )


def _describe_track(stream: Stream, has_packet: bool, file_has_chapter_track: bool) -> TrackInfo:
    context = stream.cctx
    audio = context if isinstance(context, av.AudioCodecContext) else None
    codec = context.codec.canonical_name if context else stream.name
    is_binary = stream.name == "bin_data"
    is_telemetry = is_binary and "GoPro" in stream.metadata.get("handler_name", "")
    return TrackInfo(
        index=stream.index,
        type=stream.type,
        codec=None if stream.type == "attachment" else codec,
        name=stream.name,
        tags=dict(stream.metadata),
        disposition=int(stream.disposition),
        has_decoder=bool(context),
        has_packet=has_packet,
        sample_rate=audio.sample_rate if audio else None,
        channels=audio.channels if audio else None,
        is_lossless=bool(context and context.codec.lossless),
        is_text=bool(context and context.codec.text_sub),
        is_cover=bool(stream.disposition & Disposition.attached_pic),
        is_telemetry=is_telemetry,
        lists_chapters=file_has_chapter_track and is_binary and not is_telemetry,
    )


def describe_video(
    stream: VideoStream, first: av.VideoFrame, decoder: av.VideoCodecContext, stamps: list[int], is_pipe: bool
) -> VideoInfo:
    """`decoder` has made the `first` frame. `stamps` are the times of the first packets, as far as they have any."""
    check_size(first.width, first.height)
    context = stream.cctx
    codec = context.codec.canonical_name
    header = _complete_header(context, decoder)
    side_data = {str(kind): data for kind, data in context.coded_side_data.items()}
    _refuse_dolby_vision_without_base(side_data.get("dovi_conf"))
    in_frame = {kind.name: bytes(data) for kind, data in first.side_data.items()}
    matrix = in_frame.get("DISPLAYMATRIX") or side_data.get("display_matrix")
    rotate, flip, tilt = _orientation(struct.unpack_from("=9i", matrix) if matrix else None)
    hdr10 = unpack_hdr10(
        in_frame.get("MASTERING_DISPLAY_METADATA") or side_data.get("mastering_display_metadata", b""),
        in_frame.get("CONTENT_LIGHT_LEVEL") or side_data.get("content_light_level", b""),
    )

    _, pixel_format, frame_color = unpack(first)
    has_alpha = pixel_format.has_alpha and not _has_opaque_palette(first)
    declared = Color().tagged(**{tag: getattr(header, name) for tag, name in CODEC_TAGS.items()})
    if codec == "mjpeg":
        declared = declared.tagged(chroma_location="center")
    # FFmpeg misplaces the chroma of an odd-sized picture when it takes it from NVDEC.
    is_odd = first.width % 2 == 1 or first.height % 2 == 1
    is_plain_yuv = pixel_format.family == "yuv" and not (has_alpha or first.interlaced_frame)
    tick = exact(stream.time_base)
    subdivision = math.ceil(tick / _FINEST_NEEDED_TICK)

    return VideoInfo(
        index=stream.index,
        codec=codec,
        tags=dict(stream.metadata),
        disposition=int(stream.disposition),
        width=first.width,
        height=first.height,
        crop=_container_crop(side_data.get("frame_cropping"), first.width, first.height),
        sample_aspect=exact(stream.sample_aspect_ratio or decoder.sample_aspect_ratio or 1),
        coded_aspect=exact(decoder.sample_aspect_ratio),
        rotate=rotate,
        flip=flip,
        tilt=tilt,
        field_order=_field_order(first),
        pixel_format=pixel_format,
        has_alpha=has_alpha,
        # Only a stream's first frame may carry the peak.
        color=declared.tagged(**frame_color._asdict()).tagged(peak=hdr10.peak),
        hdr10=hdr10,
        has_captions="A53_CC" in in_frame,
        side_data=side_data,
        unregistered_sei=tuple(bytes(data) for data in first.side_data[:] if data.type.name == "SEI_UNREGISTERED"),
        rate=_frame_rate(stream, stamps, first.interlaced_frame, is_pipe),
        tick=tick,
        subdivision=subdivision,
        time_base=tick / subdivision,
        start=None if first.pts is None else first.pts * tick,
        header=header,
        is_intra_only=context.codec.intra_only,
        can_reorder=context.codec.reorder or header.reorder_depth > 0,
        software_decoder=decoder.name,
        decoder_options=_decoder_options(first) if codec == "h264" else {},
        suits_nvdec=codec in NVDEC_CODECS and is_plain_yuv and not is_odd,
    )


def _complete_header(context: av.VideoCodecContext, decoder: av.VideoCodecContext) -> CodecHeader:
    """If the demuxer has decoded nothing, our decoder says what the demuxer's would have. The container's tags win."""
    if context.pix_fmt:
        return read_header(context)
    stated = {name: tag for name, unspecified in _UNSPECIFIED.items() if (tag := getattr(context, name)) != unspecified}
    return replace(read_header(decoder), **stated)


def _container_crop(margins: bytes | None, width: int, height: int) -> tuple[int, int, int, int]:
    top, bottom, left, right = struct.unpack_from("<4I", margins or bytes(16))
    if left + right >= width or top + bottom >= height:
        return 0, 0, width, height
    return left, top, width - left - right, height - top - bottom


def stated_rate(stream: VideoStream) -> Fraction | None:
    """Without an average, FFmpeg's guess is only the finest grid that the first stamps fit."""
    if not stream.average_rate:
        return None
    rates = stream.guessed_rate, stream.average_rate
    return next((exact(rate) for rate in rates if 0 < rate <= _FASTEST_USUAL_RATE), None)


def _header_rate(stream: VideoStream) -> Fraction | None:
    """The bitstream's or the container's, for a pipe that FFmpeg has not measured."""
    rates = map(exact, (stream.cctx.framerate, stream.base_rate))
    return next((rate for rate in rates if 0 < rate <= _FASTEST_USUAL_RATE), None)


def confirms_header_rate(stream: VideoStream, stamps: list[tuple[int | None, int | None]]) -> bool:
    """Whether the last two of these pairs of pts and dts are decoded one frame apart, at the header's rate."""
    rate = _header_rate(stream)
    times = [pts if dts is None else dts for pts, dts in stamps[-2:]]
    if rate is None or len(times) < 2 or times[0] is None or times[1] is None:
        return False
    return abs(times[1] - times[0] - 1 / (rate * exact(stream.time_base))) < 1


def _frame_rate(stream: VideoStream, stamps: list[int], is_interlaced: bool, is_pipe: bool) -> Fraction:
    """What the file states, unless it states nothing or its timestamps show it to be wrong."""
    stated = stated_rate(stream) or (_header_rate(stream) if is_pipe else None)
    # An index counts every frame of the file, and fields may come as packets of their own.
    if stated and (stream.frames or is_interlaced or len(stamps) < STAMPS_TO_MEASURE // 2):
        return stated
    claims = [exact(rate) for rate in (stream.guessed_rate, stream.average_rate, stated or 0) if exact(rate) > 0]
    times = sorted(set(stamps))
    if len(stamps) >= STAMPS_TO_MEASURE:  # The last ones still lack the B-frames between them.
        del times[-STAMPS_TO_MEASURE // 4 :]
    steps = [after - before for before, after in pairwise(times)]
    if not steps:  # A raw stream with no timing, or a single frame, leaves nothing to measure.
        return stated or next((rate for rate in claims if rate <= _FASTEST_USUAL_RATE), Fraction(25))
    longest = 4 * statistics.median_low(steps)
    steps = [step for step in steps if step <= longest]  # The others are gaps, restarts and strays.
    measured = len(steps) / (sum(steps) * exact(stream.time_base))
    tolerance = 0.15 if stated else 0.02
    for rate in *claims, Fraction(round(measured)):
        if abs(rate / measured - 1) <= tolerance:
            return rate
    return measured.limit_denominator(1000)


def _refuse_dolby_vision_without_base(record: bytes | None) -> None:
    """Profiles 5 and 10.0 store IPT colour, which only a Dolby Vision player can turn into a picture."""
    if not record:
        return
    profile, compatibility = struct.unpack_from("=2xB4xB", record)
    if profile == 5 or (profile == 10 and compatibility == 0):
        name = "5" if profile == 5 else "10.0"
        raise FileError(f"Dolby Vision profile {name} has no ordinary picture, and would come out green and purple")


def _field_order(frame: av.VideoFrame) -> Literal["tff", "bff"] | None:
    """PyAV does not show a frame's field order, but FFmpeg's `select` filter can test it."""
    if not frame.interlaced_frame:
        return None
    graph = Graph()
    source = graph.add("buffer", f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1")
    graph.link_nodes(source, graph.add("select", "eq(interlace_type,TOPFIRST)"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    try:
        graph.vpull()
    except BlockingIOError:
        return "bff"
    return "tff"


def _decoder_options(first: av.VideoFrame) -> dict[str, str]:
    """The decoder works around faults of old x264 builds, which name themselves in the first frame only."""
    build = re.search(rb"x264 - core (\d{1,4})", b"".join(map(bytes, first.side_data[:])))
    return {"x264_build": build[1].decode()} if build else {}


def _has_opaque_palette(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette and min(bytes(frame.planes[1])[3::4]) == 255


def _orientation(matrix: tuple[int, ...] | None) -> tuple[int, str | None, tuple[int, ...] | None]:
    """A display matrix as clockwise degrees and then a flip. One that is no right angle is left to the player."""
    if not matrix:
        return 0, None, None
    a, b, _, c, d, *_ = matrix
    is_mirrored = a * d < b * c
    degrees = round(math.degrees(math.atan2(b, -a if is_mirrored else a))) % 360
    return (0, None, matrix) if degrees % 90 else (degrees, "horizontal" if is_mirrored else None, None)
