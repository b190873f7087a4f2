"""Colour tags: their names, FFmpeg's codes for them, and what an untagged picture means."""

import sys
from functools import lru_cache
from numbers import Integral, Real
from typing import NamedTuple

from cudascale.core.errors import InvalidValueError, quote, refuse_unknown_options

Tag = str | int | None

# For each of FFmpeg's codes, our name and then FFmpeg's spellings. A name that two codes share means the first.
NAMES = {
    "matrix": {
        0: "rgb gbr",
        1: "bt709",
        6: "bt601 smpte170m",
        5: "bt601 bt470bg bt470",
        9: "bt2020 bt2020nc bt2020_ncl",
        4: "fcc",
        7: "smpte240m",
        8: "ycgco ycocg",
        10: "bt2020c bt2020_cl",
        11: "smpte2085",
        12: "chroma-derived-nc",
        13: "chroma-derived-c",
        14: "ictcp",
        15: "ipt-c2",
        16: "ycgco-re",
        17: "ycgco-ro",
    },
    "range": {1: "limited tv mpeg", 2: "full pc jpeg"},
    "transfer": {
        1: "bt709",
        13: "srgb iec61966-2-1 iec61966_2_1",
        16: "pq smpte2084",
        18: "hlg arib-std-b67",
        4: "gamma22 bt470m",
        5: "gamma28 bt470bg",
        6: "smpte170m bt601",
        7: "smpte240m",
        8: "linear",
        9: "log100 log",
        10: "log316 log_sqrt",
        11: "iec61966-2-4 iec61966_2_4",
        12: "bt1361e bt1361",
        14: "bt2020-10 bt2020_10bit bt2020",
        15: "bt2020-12 bt2020_12bit",
        17: "smpte428 smpte428_1",
        256: "vlog",
    },
    "primaries": {
        1: "bt709 srgb",
        9: "bt2020",
        4: "bt470m",
        5: "bt470bg",
        6: "smpte170m bt601",
        7: "smpte240m",
        8: "film",
        10: "smpte428 smpte428_1",
        11: "smpte431",
        12: "smpte432",
        22: "ebu3213 jedec-p22",
        256: "vgamut",
    },
    "chroma_location": {1: "left", 2: "center centre", 3: "topleft", 4: "top", 5: "bottomleft", 6: "bottom"},
}
UNSPECIFIED = {"matrix": 2, "range": 0, "transfer": 2, "primaries": 2, "chroma_location": 0}

_LAST_CODE = 300  # FFmpeg numbers its own additions from 256
_OUR_NAMES = {kind: {code: names.split()[0] for code, names in table.items()} for kind, table in NAMES.items()}
_CODES = {
    kind: {name: code for code, names in reversed(table.items()) for name in names.split()}
    for kind, table in NAMES.items()
}


def code_of(kind: str, tag: Tag) -> int | None:
    """FFmpeg's code for a tag. Codes that FFmpeg reserves or leaves unspecified mean untagged."""
    if isinstance(tag, Integral) and not isinstance(tag, bool):
        if int(tag) <= _LAST_CODE:
            return int(tag) if tag in NAMES[kind] else None
        tag = f"bt{quote(int(tag))}"  # as in matrix=709
    name = tag.lower() if isinstance(tag, str) else tag
    if name is None or (isinstance(name, str) and name in ("unknown", "unspecified", "reserved")):
        return None
    if not isinstance(name, str) or name not in _CODES[kind]:
        known = dict.fromkeys(_OUR_NAMES[kind].values())
        raise InvalidValueError(f"unknown {kind} {quote(tag)}; use one of {', '.join(known)}")
    return _CODES[kind][name]


class Color(NamedTuple):
    """A picture's tags as FFmpeg's codes, which tell apart the twins that share a name. None is untagged."""

    matrix: int | None = None
    range: int | None = None
    transfer: int | None = None
    primaries: int | None = None
    chroma_location: int | None = None
    peak: float | None = None  # the brightest light in the picture, in nits

    def tagged(self, peak: float | None = None, **tags: Tag) -> "Color":
        """These tags, with those that are given and not None replaced."""
        refuse_unknown_options(tags, self._fields)
        if peak is not None and not (isinstance(peak, Real) and 0 < peak <= sys.float_info.max):
            raise InvalidValueError(f"peak must be a positive number of nits, not {quote(peak)}")
        given = {kind: code_of(kind, tag) for kind, tag in tags.items() if tag is not None}
        return self._replace(peak=float(peak) if peak else self.peak, **given)

    def filled_from(self, fallback: "Color") -> "Color":
        """These tags, with `fallback`'s wherever there is none."""
        return fallback._replace(**{name: value for name, value in self._asdict().items() if value is not None})

    def name(self, kind: str) -> str | None:
        code = getattr(self, kind)
        return None if code is None else _OUR_NAMES[kind][code]

    @property
    def is_hdr(self) -> bool:
        return self.name("transfer") in ("pq", "hlg")

    def assumed(self, family: str, width: int, height: int) -> "Color":
        """These tags with the matrix and range that players assume where they are missing."""
        return _assumed(self, family, width >= 1280 or height > 576)

    def light(self, family: str) -> tuple[str, str]:
        """The names of the transfer curve and the primaries, assumed where they are missing."""
        wide = self.is_hdr or self.name("matrix") in ("bt2020", "bt2020c")
        transfer = self.name("transfer") or ("bt709" if family in ("yuv", "gray") else "srgb")
        return transfer, self.name("primaries") or ("bt2020" if wide else "bt709")

    def __str__(self) -> str:
        return ", ".join(f"{kind}={name}" for kind in NAMES if (name := self.name(kind)))


@lru_cache(256)
def _assumed(color: Color, family: str, is_hd: bool) -> Color:
    return color.tagged(
        matrix="rgb" if family == "rgb" else color.matrix or ("bt709" if is_hd else "bt601"),
        range=color.range or ("limited" if family == "yuv" else "full"),
    )


UNTAGGED = Color()
JPEG = UNTAGGED.tagged(range="full", chroma_location="center")  # what a yuvj format implies
