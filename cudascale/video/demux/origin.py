"""Finds the source's time that becomes zero. The demuxer takes it from the first stamps, which may be wrong."""

from fractions import Fraction
from itertools import islice, pairwise

import av
from av.container import InputContainer

from cudascale.video.demux.clock import LOOK_AHEAD, StreamClock, VideoClock
from cudascale.video.demux.look_ahead import LookAhead, is_fragmented
from cudascale.video.demux.restarts import LONGEST_OVERLAP, first_shown, is_broadcast, longest_gap
from cudascale.video.formats.packets import exact

_LIVE_STAMPS = 3
# Streams that begin within this many seconds of each other begin together.
_TOGETHER = 0.2


def find_origin(container: InputContainer, ahead: LookAhead, is_live: bool) -> tuple[Fraction, dict[str, Fraction]]:
    """The origin, and the name and start of each stream whose first stamps were strays and have been moved."""
    starts = {
        stream.index: (stream.start_time + ahead.programme_shifts.get(stream.index, 0)) * exact(stream.time_base)
        for stream in container.streams
        if stream.index in ahead.clocks and stream.start_time is not None
    }
    mended = []
    for index in starts:
        clock = ahead.clocks[index]
        starts[index] += _supply_first_stamps(clock, ahead)
        others = min((start for other, start in starts.items() if other != index), default=None)
        if _starts_in_line(clock, ahead, container, index):
            continue
        if move := _mend_first_stamps(clock, ahead, _LIVE_STAMPS if is_live else LOOK_AHEAD, others, container):
            starts[index] += move
            mended.append(index)
    if mended or ahead.programme_shifts:
        origin = min(starts.values())
        return origin, {ahead.clocks[index].name: starts[index] - origin for index in mended}
    firsts = [video.start for video in ahead.videos.values() if video.start is not None]
    firsts += [start for index, start in starts.items() if index in ahead.videos]
    if container.start_time is not None:
        firsts.append(Fraction(container.start_time, av.time_base))
    return min(firsts, default=Fraction(0)), {}


def _starts_in_line(clock: StreamClock, ahead: LookAhead, container: InputContainer, index: int) -> bool:
    """Whether it is plain, without reading far ahead, that a stream's first stamps are no strays."""
    if isinstance(clock, VideoClock):
        times = [stamp.ticks for stamp in ahead.stamps(clock, 2) if stamp.ticks is not None]
        return len(times) == 2 and _is_usual_first_step(clock, times[1] - times[0])
    if "mov" not in container.format.name or is_fragmented(container):
        return False
    shown = (entry.timestamp for entry in container.streams[index].index_entries if not entry.is_discard)
    times = list(islice(shown, LOOK_AHEAD))
    return len(times) >= _LIVE_STAMPS and not _count_first_strays(clock, times)


def _is_usual_first_step(clock: VideoClock, ticks: int) -> bool:
    return -4 * clock.step <= ticks <= 5 * clock.step


def _supply_first_stamps(clock: StreamClock, ahead: LookAhead) -> Fraction:
    """Matroska's demuxer drops times before zero. Returns by how many seconds this moves the stream's start."""
    if not isinstance(clock, VideoClock) or [stamp.ticks for stamp in ahead.stamps(clock, 1)] != [None]:
        return Fraction(0)
    stamps = ahead.stamps(clock, LOOK_AHEAD)
    known = [stamp.ticks for stamp in stamps if stamp.ticks is not None]
    if len(known) < len(stamps) / 2 or stamps[0].decoding_ticks is not None:
        return Fraction(0)
    missing = [place for place, stamp in enumerate(stamps) if stamp.ticks is None]
    for before, place in enumerate(reversed(missing), 1):
        clock.waiting[place] = stamps[place]._replace(ticks=min(known) - round(before * clock.step))
    return -round(len(missing) * clock.step) * clock.time_base


def _mend_first_stamps(
    clock: StreamClock, ahead: LookAhead, count: int, others: Fraction | None, container: InputContainer
) -> Fraction:
    """Moves stray first stamps to just before the rest, and returns by how many seconds.

    `others` is when the earliest of the other streams starts.
    """
    stamps = ahead.stamps(clock, count)
    times = [stamp.ticks for stamp in stamps if stamp.ticks is not None]
    if len(times) < max(len(stamps), _LIVE_STAMPS) or not (strays := _count_first_strays(clock, times)):
        return Fraction(0)
    rest = first_shown(clock, times[strays:])
    leap = (rest - times[strays - 1]) * clock.time_base
    if others is not None and abs(rest * clock.time_base - others) >= abs(times[0] * clock.time_base - others):
        return Fraction(0)
    if isinstance(clock, VideoClock):
        # A first picture may well be held for long, as a title is, but not in a broadcast whose sound starts after it.
        starts_with_others = others is not None and abs(rest * clock.time_base - others) < _TOGETHER
        is_impossible = times[0] < 0 or leap > longest_gap(container)
        if leap > 0 and not is_impossible and not (is_broadcast(container) and starts_with_others):
            return Fraction(0)
        step = round(clock.step)
    else:
        step = stamps[strays - 1].duration or times[strays + 1] - times[strays]
    move = rest - step - times[strays - 1]
    for place in range(strays):
        clock.waiting[place] = stamps[place]._replace(ticks=times[place] + move)
    return move * clock.time_base


def _count_first_strays(clock: StreamClock, times: list[int]) -> int:
    """How many stamps come before the first leap. In MPEG-TS one stamp times several audio frames, but one picture."""
    steps = [after - before for before, after in pairwise(times)]
    if isinstance(clock, VideoClock):
        # The second packet may be far ahead for the sake of B-frames, so the earliest of the next few is what counts.
        leaps = [] if _is_usual_first_step(clock, steps[0]) else [0]
        if abs(min(times[1:9]) - times[0]) <= 5 * clock.step:
            return 0
    else:
        longest = LONGEST_OVERLAP / float(clock.time_base)
        leaps = [place for place, step in enumerate(steps[:-1]) if not 0 <= step <= longest]
    if not leaps:
        return 0
    leap = steps[leaps[0]]
    comes_back = any(abs(step + leap) < abs(leap) / 2 for step in steps)
    return 0 if comes_back else leaps[0] + 1
