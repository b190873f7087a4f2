"""When a camcorder recorded a video. DV and AVCHD say so inside each picture, which encoding it again would lose."""

from datetime import UTC, datetime, timedelta, timezone
from uuid import UUID

from cudascale.video.model.info import VideoInfo

_AVCHD_SEI = UUID("17ee8c60-f84d-11d9-8cd6-0800200c9a66").bytes + b"MDPM"
_AVCHD_DATE, _AVCHD_TIME = 0x18, 0x19
_DV_DATE, _DV_TIME = 0x62, 0x63
_DV_BLOCK_BYTES = 80
# For the subcode and video auxiliary sections of DV, where the packs lie in a block.
_DV_PACK_OFFSETS = {1: range(6, 54, 8), 2: range(3, 78, 5)}
_PACK_BYTES = 5
_NO_INFORMATION = 0xFF
_FIRST_DV_YEAR = 1990  # FFmpeg writes 1970 for want of a date.


def recording_date(video: VideoInfo, first_packet: bytes) -> datetime | None:
    """Of the first picture. Where the camera gives no time zone, its clock is taken for UTC."""
    try:
        if video.codec == "dvvideo":
            return _dv_date(first_packet)
        return next((_avchd_date(sei) for sei in video.unregistered_sei if sei.startswith(_AVCHD_SEI)), None)
    except (KeyError, ValueError):  # The camera's clock was never set, or the data is damaged.
        return None


def _avchd_date(sei: bytes) -> datetime:
    """After its name, the message has a count and then that many packs."""
    first = len(_AVCHD_SEI) + 1
    starts = range(first, len(sei), _PACK_BYTES)
    packs = {sei[start]: sei[start + 1 : start + _PACK_BYTES] for start in starts}
    zone, century, year, month = packs[_AVCHD_DATE]
    day, hour, minute, second = map(_decimal, packs[_AVCHD_TIME])
    offset = timedelta(minutes=30 * (zone & 0x1F))
    clock = UTC if zone == _NO_INFORMATION else timezone(-offset if zone & 0x20 else offset)
    return datetime(100 * _decimal(century) + _decimal(year), _decimal(month), day, hour, minute, second, tzinfo=clock)


def _dv_date(frame: bytes) -> datetime | None:
    packs = {}
    for start in range(0, len(frame) - _DV_BLOCK_BYTES + 1, _DV_BLOCK_BYTES):
        for offset in _DV_PACK_OFFSETS.get(frame[start] >> 5, ()):
            name, *values = frame[start + offset : start + offset + _PACK_BYTES]
            if values[-1] != _NO_INFORMATION:
                packs[name] = values
    # The bits that are masked off hold flags and the day of the week. Cameras leave the time zone unset.
    _, day, month, year = packs[_DV_DATE]
    _, second, minute, hour = packs[_DV_TIME]
    full_year = _decimal(year) + (1900 if _decimal(year) >= 70 else 2000)
    day, month = _decimal(day & 0x3F), _decimal(month & 0x1F)
    hour, minute, second = _decimal(hour & 0x3F), _decimal(minute & 0x7F), _decimal(second & 0x7F)
    return datetime(full_year, month, day, hour, minute, second, tzinfo=UTC) if full_year >= _FIRST_DV_YEAR else None


def _decimal(byte: int) -> int:
    """From binary-coded decimal. Raises ValueError for a byte that is not."""
    return int(f"{byte:x}")
