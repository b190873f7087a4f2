"""The settings of one output stream's encoder, as plain data."""

import re
from dataclasses import dataclass
from fractions import Fraction

from cudascale.core.formats import PixelFormat
from cudascale.core.hdr import Hdr10
from cudascale.core.tags import Color
from cudascale.video.formats.codecs import Encoder
from cudascale.video.model.spec import PRESETS, EncodeSpec

# Settings that describe the stream as a whole, which a fresh encoder at a join would break.
_WHOLE_STREAM = re.compile(r"\b(g|keyint|maxrate|bufsize|pass|stats|intra-refresh|zones|qpfile)\b|vbv-|pass[12]")
_MEMORY_BY_PRESET = dict.fromkeys(PRESETS[:3], 0.7) | dict.fromkeys(PRESETS[3:5], 1.0)


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """All that an encoder is set up from. Every segment uses the same, so they all write the same stream header."""

    encoder: Encoder
    format: PixelFormat
    width: int
    height: int
    color: Color
    hdr10: Hdr10
    sample_aspect: Fraction
    time_base: Fraction
    rate: Fraction
    source_tag: str
    has_global_header: bool
    aligns_keyframes: bool
    may_reorder: bool
    field_order: str | None
    """Either "tff" or "bff" if the result stays interlaced."""
    asked: EncodeSpec

    @property
    def codes_fields(self) -> bool:
        """Whether the bitstream says that it is interlaced."""
        if self.field_order is None or self.encoder.field_flags is None:
            return False
        return self.format.subsampling[1] == 1 or self.height % self.encoder.field_rows == 0

    @property
    def can_join(self) -> bool:
        return self.encoder.can_join and not _WHOLE_STREAM.search(str(self.asked.options))

    @property
    def bytes_per_pixel(self) -> float:
        """Slower presets look further ahead, and hold every frame that they look at."""
        preset = (self.asked.preset or "fast").lower()
        return self.encoder.bytes_per_pixel * (_MEMORY_BY_PRESET.get(preset, 1.5) if self.encoder.speed else 1)

    def describe(self) -> str:
        """The encoder, and whatever is asked of it beyond its defaults."""
        asked = {"crf": self.asked.crf, "bitrate": self.asked.bitrate, "preset": self.asked.preset}
        parts = [self.encoder.name, *(f"{name} {value}" for name, value in asked.items() if value is not None)]
        parts += [f"{name}={value}" for name, value in self.asked.options.items()]
        if self.aligns_keyframes:
            parts.append("aligned keyframes")
        if self.field_order:
            parts.append(f"interlaced ({self.field_order})")
        return ", ".join(parts)
