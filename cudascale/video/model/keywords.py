"""The keywords that the file calls take: their types, for editors and checkers, and one line of help for each.

The command prints this help, so this module imports without NumPy or PyAV. video/options.py has the parsers.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, TypedDict

from cudascale.plan.keywords import Box, ColorOptions, FilteringOptions, Fit, FormatOptions, TorchDevice

Deinterlace = Literal["field", "frame", "off"]
Droppable = Literal["audio", "subtitles", "attachments", "metadata"]
# A codec may also be any of FFmpeg's encoders, which have presets of their own. These names only serve completion.
CodecFamily = Literal["h264", "hevc", "av1", "vp9", "prores", "ffv1"]
Preset = Literal[
    "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow", "placebo"
]


class PictureOptions(FilteringOptions, FormatOptions, total=False):
    """The options that say how a video's picture is scaled, apart from its size."""

    fit: Annotated[Fit, "When the shapes differ: pad (default), crop, inside or stretch."]
    crop: Annotated[Box | str | None, "Keep this region of the picture as shown."]
    sdr: Annotated[bool, "Tone-map HDR to SDR."]
    scale_cuda: Annotated[str | None, "FFmpeg's scale_cuda options, in place of -s and --filter."]


class EncodeOptions(TypedDict, total=False):
    """The options that say how video is encoded."""

    codec: Annotated[
        CodecFamily | str | None, "h264, hevc, av1, vp9, prores, ffv1 or an FFmpeg encoder. Default: the source's."
    ]
    crf: Annotated[float | None, "Quality; lower is better. Default: 20 for x264, or its like."]
    bitrate: Annotated[float | str | None, "Such as 800k or 2.5M, in place of --crf."]
    preset: Annotated[Preset | str | int | None, "The encoder's speed preset. Default: fast for x264."]
    encoder_options: Annotated[Mapping[str, object], "Such as tune=film."]


class OutputOptions(PictureOptions, EncodeOptions, total=False):
    """The options of one output file, wherever its frames come from."""

    container: Annotated[str | None, "Where the output's name does not say. Default on a pipe: matroska."]
    drop: Annotated[Iterable[Droppable] | str, "Leave out audio, subtitles, attachments or metadata."]
    overwrite: Annotated[bool, "Replace outputs that exist."]


class DecodeOptions(TypedDict, total=False):
    """The options that say how an input becomes frames, wherever those go."""

    deinterlace: Annotated[Deinterlace, "For interlaced frames: field (default), frame or off."]
    source_tags: Annotated[ColorOptions, "Override a colour tag of the input, such as matrix=bt601."]
    device: Annotated[str | TorchDevice, "auto, cpu, cuda or cuda:N. Default: auto, every GPU that works."]
    jobs: Annotated[int | None, "Files, or parts of one file, at once. Default: by the machine."]


class FileOptions(OutputOptions, DecodeOptions, total=False):
    """The options of `scale_file` and `scale_files`."""

    skip_existing: Annotated[bool, "Pass over outputs that exist, to resume a run."]
    dry_run: Annotated[bool, "Say what would be written, and write nothing."]
