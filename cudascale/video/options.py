"""The command's options as one checked value that can travel to another process."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, Self

from cudascale.core.errors import InvalidTypeError, InvalidValueError, choose
from cudascale.video.model.sizes import Size
from cudascale.video.model.spec import CODEC_FAMILIES as CODEC_FAMILIES
from cudascale.video.model.spec import PRESETS, EncodeSpec, OutputSpec, PictureSpec, TrackSpec

DEINTERLACE_MODES = ("field", "frame", "off")
DROPPABLE = ("audio", "subtitles", "attachments", "metadata")
MAX_JOBS = 256
_BITRATE = re.compile(r"\s*(\d{1,12}\.?\d{0,9}|\.\d{1,9})\s*([kmg]?)(?:b|bps|bit/s|b/s)?\s*", re.I)


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """Everything but the input, the outputs and their sizes. docs/files.md describes each."""

    fit: str = "pad"
    filter: Any = "bicubic"
    crop: tuple[float, float, float, float] | None = None
    """Left, top, width and height on the picture as shown."""
    background: Any = 0
    format: str | None = None
    linear: bool = False
    sdr: bool = False
    device: str = "auto"
    scale_cuda: str | None = None
    """FFmpeg's option string. It takes the place of a size, `fit` and `filter`."""
    codec: str | None = None
    crf: float | None = None
    bitrate: int | str | None = None
    """Bits a second, or text such as "2.5M". Always a number once checked."""
    preset: str | None = None
    encoder_options: Mapping[str, object] = field(default_factory=dict)
    container: str | None = None
    jobs: int | None = None
    """Segments at once. None takes a share of the machine, which calls on other threads reduce."""
    deinterlace: str = "field"
    drop: Sequence[str] = ()
    overwrite: bool = False
    skip_existing: bool = False
    dry_run: bool = False

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Like the constructor, but a mistyped name gets a list of the right ones."""
        names = [option.name for option in fields(cls)]
        if unknown := keywords.keys() - names:
            raise InvalidTypeError(f"unknown option {min(unknown)!r}; use one of {', '.join(names)}")
        return cls(**keywords)

    def output_spec(self, target: str, size: Size | None, *, is_rung: bool, is_pipe: bool) -> OutputSpec:
        """The container goes by the target's extension unless one is asked for, and standard output gets Matroska."""
        assert not isinstance(self.bitrate, str)
        return OutputSpec(
            container=self.container or ("matroska" if target == "-" else Path(target).suffix),
            size=size,
            picture=PictureSpec(**{each.name: getattr(self, each.name) for each in fields(PictureSpec)}),
            encode=EncodeSpec(
                codec=self.codec,
                crf=self.crf,
                bitrate=self.bitrate,
                preset=self.preset,
                options={name: str(value) for name, value in self.encoder_options.items()},
            ),
            tracks=TrackSpec(drop=frozenset(self.drop)),
            deinterlace=self.deinterlace,
            is_rung=is_rung,
            is_pipe=is_pipe,
        )

    def __post_init__(self) -> None:
        for name in "format", "device", "scale_cuda", "codec", "container":
            if not isinstance(value := getattr(self, name), str | None):
                raise InvalidTypeError(f"{name} is {value!r}; expected text")
        if not isinstance(self.encoder_options, Mapping):
            raise InvalidTypeError(f"encoder_options is {self.encoder_options!r}; expected a dict")
        drop = self.drop.split(",") if isinstance(self.drop, str) else self.drop
        if not isinstance(drop, Iterable):
            raise InvalidTypeError(f"drop is {drop!r}; expected some of {', '.join(DROPPABLE)}")
        checked = {
            "deinterlace": choose("deinterlace mode", self.deinterlace, DEINTERLACE_MODES),
            "drop": tuple(choose("thing to drop", name, DROPPABLE) for name in drop),
            "bitrate": None if self.bitrate is None else _parse_bitrate(self.bitrate),
            "preset": None if self.preset is None else str(self.preset),
            "encoder_options": {str(k): str(v) for k, v in self.encoder_options.items()},
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self._check_names()
        if self.crf is not None and not (isinstance(self.crf, Real) and 0 <= self.crf <= 63):
            raise InvalidValueError(f"crf is {self.crf!r}; expected a number from 0 to 63")
        if self.codec in (None, "h264", "hevc") and (self.preset or "fast").lower() not in PRESETS:
            raise InvalidValueError(f"unknown preset {self.preset!r}; use one of {', '.join(PRESETS)}")
        if self.crf is not None and self.bitrate is not None:
            raise InvalidValueError("crf and bitrate both set the quality; give only one")
        if self.jobs is not None and not (isinstance(self.jobs, int) and 0 < self.jobs <= MAX_JOBS):
            raise InvalidValueError(f"jobs is {self.jobs!r}; expected 1 to {MAX_JOBS}")
        if self.overwrite and self.skip_existing:
            raise InvalidValueError("overwrite and skip-existing contradict; give only one")

    def _check_names(self) -> None:
        """Each import waits until it is needed: NumPy is too slow for --help, and PyAV loads while CUDA starts."""
        from cudascale.plan.options import parse_options

        names = "fit", "filter", "crop", "background", "format", "linear", "device"
        parsed = parse_options(**{name: getattr(self, name) for name in names})
        object.__setattr__(self, "fit", parsed.framing.fit)
        object.__setattr__(self, "crop", parsed.crop)
        if self.scale_cuda is not None:
            from cudascale.video.plan.scale_cuda import parse_scale_cuda

            parse_scale_cuda(self.scale_cuda)
        if self.codec is not None and self.codec not in CODEC_FAMILIES:
            from cudascale.video.formats.codecs import find_encoder

            find_encoder(self.codec)
        if self.container is not None:
            from cudascale.video.formats.containers import find_container

            find_container(self.container)


def _parse_bitrate(value: object) -> int:
    if match := _BITRATE.fullmatch(str(value)):
        bits = round(float(match[1]) * 1000 ** " kmg".index(match[2].lower() or " "))
        if 1000 <= bits <= 2 * 10**9:
            return bits
    raise InvalidValueError(f"bitrate is {value!r}; expected 1k to 2G, such as 800k or 2.5M")
