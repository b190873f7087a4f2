"""Follows an input's chunks, to account for its bytes."""

from collections.abc import Callable

from cudascale.video.demux.damage.chunks.containers import (
    Asf,
    Avi,
    Flv,
    Matroska,
    Mp4,
    Mxf,
    Ogg,
    ProgramStream,
    RealMedia,
    Swf,
)
from cudascale.video.demux.damage.chunks.nut import Nut
from cudascale.video.demux.damage.chunks.streams import AnnexB, Dv, Gif, Ivf, Jpeg, Png, Y4m
from cudascale.video.demux.damage.chunks.walk import ChunkReader

# By FFmpeg's name for the demuxer. Each takes the size of a raw picture, which only Y4M needs.
READERS: dict[str, Callable[[int], ChunkReader]] = {
    "mov": lambda _: Mp4(),
    "matroska": lambda _: Matroska(),
    "avi": lambda _: Avi(),
    "flv": lambda _: Flv(),
    "live_flv": lambda _: Flv(),
    "ogg": lambda _: Ogg(),
    "asf": lambda _: Asf(),
    "mxf": lambda _: Mxf(),
    "mpeg": lambda _: ProgramStream(),
    "ivf": lambda _: Ivf(),
    "yuv4mpegpipe": Y4m,
    "dv": lambda _: Dv(),
    "gif": lambda _: Gif(),
    "apng": lambda _: Png(),
    "h264": lambda _: AnnexB(),
    "hevc": lambda _: AnnexB(),
    "rm": lambda _: RealMedia(),
    "swf": lambda _: Swf(),
    "mjpeg": lambda _: Jpeg(),
    "jpeg_pipe": lambda _: Jpeg(),
    "nut": lambda _: Nut(),
}
