"""Finds a video stream's groups of pictures by reading its packets, for a container whose index will not do."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cudascale.video.demux.index.gop import INTRA_ONLY_GOP, Gop, PacketRecord
from cudascale.video.demux.index.numbering import ShownPackets
from cudascale.video.demux.source import Source
from cudascale.video.formats.bitstream import EntryPoints
from cudascale.video.formats.packets import usual_duration
from cudascale.video.model.info import VideoInfo

# A keyframe begins a group only if none of this many packets after it is shown before a frame of the last group.
_LONGEST_REORDERING = 34


class _Keyframe(NamedTuple):
    """A keyframe that the scan has passed, whose packets have not been put into a group yet."""

    place: int
    """Among the packets that are not yet in a group."""
    is_entry: bool
    extradata: bytes | None


class Scan:
    """A scan that is under way."""

    def __init__(self, source: Source, video: VideoInfo) -> None:
        self.source = source
        self.gops = _gops(source, video)

    def close(self) -> None:
        self.source.close()


def _gops(source: Source, video: VideoInfo) -> Iterator[Gop]:
    """Reads no further than the groups that are taken, and a few packets more."""
    shown = ShownPackets(video, source.origin)
    entries = EntryPoints(video)
    usual = usual_duration(video)
    pending: list[PacketRecord] = []
    keys = [_Keyframe(0, True, video.header.extradata)]
    last: Gop | None = None

    def take(count: int) -> Gop:
        key = keys.pop(0)
        gop = Gop.of(
            pending[:count],
            first_packet=last.next_packet if last else 0,
            first_frame=last.next_frame if last else 0,
            seek_time=round((pending[0].time * video.time_base + source.origin) / video.tick),
            is_entry=key.is_entry,
            has_true_times=entries.has_true_times,
            extradata=key.extradata,
        )
        del pending[:count]
        keys[:] = [each._replace(place=each.place - count) for each in keys]
        return gop

    def complete_groups(margin: int) -> Iterator[Gop]:
        nonlocal last
        while len(keys) > 1 and len(pending) - keys[1].place > margin:
            if _divides(pending, keys[1].place):
                last = take(keys[1].place)
                yield last
            else:
                del keys[1]

    for packet in source.packets():
        if packet.stream_index != video.index or packet.pts is None:
            continue
        is_entry = entries.is_entry(packet)
        since_key = len(pending) - keys[-1].place
        if packet.is_keyframe and since_key >= (INTRA_ONLY_GOP if video.is_intra_only else 1):
            # Packets of one Ogg page or ASF packet have one position, which then tells them apart no more.
            position = None if packet.pos == pending[-1].position else packet.pos
            keys.append(_Keyframe(len(pending), is_entry, entries.extradata))
        else:
            position = packet.pos
        duration = packet.duration or usual
        pending.append(PacketRecord(position, packet.size, packet.pts, duration, shown.is_shown(packet)))
        yield from complete_groups(_LONGEST_REORDERING)
    yield from complete_groups(0)
    if pending:
        final = take(len(pending))
        yield replace(final, end=max(final.end, source.held_until.get(video.index, 0)))


def _divides(packets: list[PacketRecord], place: int) -> bool:
    before = (packet.time for packet in packets[max(place - _LONGEST_REORDERING, 0) : place] if packet.is_shown)
    after = (packet.time for packet in packets[place : place + _LONGEST_REORDERING] if packet.is_shown)
    latest, earliest = max(before, default=None), min(after, default=None)
    return latest is None or earliest is None or latest < earliest
