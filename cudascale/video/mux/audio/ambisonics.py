"""Finds the audio that an MP4 or MOV file marks as ambisonic in an SA3D box, which no muxer here writes."""

from contextlib import closing

from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.demux.source import Source

_FEWEST_CHANNELS = 4


def marked_ambisonic(source: Source) -> set[int]:
    """The tracks whose packets do not say so themselves, as those of Opus can."""
    unsure = [
        stream.index
        for stream in source.container.streams.audio
        if stream.cctx
        and stream.cctx.channels >= _FEWEST_CHANNELS
        and not (stream.cctx.codec.canonical_name == "opus" and stream.cctx.layout.name.startswith("ambisonic"))
    ]
    if not (unsure and source.seekable and "mov" in source.container.format.name):
        return set()
    # A decoder replaces the box's layout with its own, so the file is opened once more with none allowed.
    with closing(Demuxer(source.demuxer.input, {"codec_whitelist": "none", "probesize": "32"})) as plain:
        layouts = {stream.index: stream.cctx.layout.name for stream in plain.container.streams.audio if stream.cctx}
    return {index for index in unsure if layouts[index].startswith("ambisonic")}
