"""Wrong timestamps cost only the packets that carry them, and joined recordings play one after the other."""

import fcntl
import itertools
import os
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import av
import numpy as np
import pytest

import cudascale
from cudascale.video import transcode
from cudascale.video.demux.look_ahead import _programme_shifts
from cudascale.video.demux.source import Source
from cudascale.video.demux.timeline import Timeline, is_regular
from cudascale.video.runtime.tasks import TaskGroup
from tests.video.media import add_sound, add_text, add_video, clip, frames, inspect, remux

COUNT = 150
GOPS = {
    "plain": {"g": "12", "bf": "0", "sc_threshold": "0"},
    "closed": {"x264-params": "keyint=12:scenecut=0:b-adapt=0"},
    "open": {"x264-params": "keyint=12:open-gop=1:scenecut=0:b-adapt=0:bframes=5"},
}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder, sound = tmp_path_factory.mktemp("healthy"), partial(add_sound, seconds=COUNT / 25)
    return {
        (suffix, gop): clip(folder / f"{gop}{suffix}", frames(COUNT), sound, options=GOPS[gop])
        for suffix in (".mkv", ".ts", ".flv")
        for gop in GOPS
    }


def move_stamp(data, suffix, packet, milliseconds):
    """Changes the presentation time that the container stores for a packet, and nothing else."""
    if suffix == ".mkv":
        at = packet.pos + 1
        data[at : at + 2] = (int.from_bytes(data[at : at + 2], signed=True) + milliseconds).to_bytes(2, signed=True)
    elif suffix == ".flv":
        at = packet.pos + 4
        data[at : at + 3] = max(int.from_bytes(data[at : at + 3]) + milliseconds, 0).to_bytes(3)
    else:
        at = data.index(b"\0\0\1", packet.pos + 4) + 9
        time = (packet.pts + 90 * milliseconds) % 2**33
        fields = (time >> 30) << 33 | (time >> 15 & 0x7FFF) << 17 | (time & 0x7FFF) << 1
        data[at : at + 5] = ((data[at] & 0xF0) << 32 | fields | 0x100010001).to_bytes(5)


def stored_packets(path, kind):
    with av.open(path) as container:
        return [packet for packet in container.demux(**{kind: 0}) if packet.size and packet.pos is not None]


def settled(path):
    """Each stream's times in seconds, the video's in display order."""
    with closing(Source(str(path), TaskGroup())) as source:
        times = {stream.type: [] for stream in source.container.streams}
        for packet in source.packets():
            times[packet.stream.type].append(float(packet.pts * packet.time_base))
        found = SimpleNamespace(**{kind: np.array(each) for kind, each in times.items()}, repairs=source.repairs())
    found.video.sort()
    return found


def with_strays(original, target, dice):
    """One to three stamps that are wrong by a few frames, by seconds or, where they fit, by hours."""
    data, suffix = bytearray(original.read_bytes()), original.suffix
    for third in dice.sample(range(3), dice.randint(1, 3)):
        packets = stored_packets(original, dice.choice(["video", "audio"]))
        packet = packets[int(len(packets) * (third * 0.3 + dice.uniform(0.05, 0.2)))]
        size = dice.choice([dice.uniform(150, 600), dice.uniform(600, 20_000), 400, 10_000])
        if suffix != ".mkv" and dice.random() < 0.3:
            size *= 300
        move_stamp(data, suffix, packet, round(size * dice.choice([-1, 1])))
    target.write_bytes(data)
    return target


@pytest.mark.parametrize("seed", range(int(os.environ.get("CUDASCALE_FUZZ_TIMES", "90"))))
def test_stray_stamps_are_put_back_and_nothing_else_moves(tmp_path, healthy, seed):
    original = list(healthy.values())[seed % len(healthy)]
    before = settled(original)
    after = settled(with_strays(original, tmp_path / original.name, random.Random(seed)))
    assert after.video == pytest.approx(before.video, abs=0.0011)
    assert after.audio == pytest.approx(before.audio, abs=0.012)
    assert not before.repairs and all("stray" in note for note in after.repairs)
    assert after.repairs or original.suffix == ".mkv"  # Its demuxer drops a time before zero.


@pytest.mark.parametrize("seed", range(9))
def test_sync_survives_and_jobs_change_nothing(tmp_path, halve, healthy, monkeypatch, seed):
    monkeypatch.setattr(transcode, "_is_cheap_join", lambda *_: True)
    original, dice = list(healthy.values())[seed], random.Random(seed)
    parts = [with_strays(original, tmp_path / original.name, dice).read_bytes() for _ in range(2)]
    (source := tmp_path / f"in{original.suffix}").write_bytes(joined(original.suffix, *parts))
    results = []
    for jobs in 1, 3:
        found = halve(source, ".mkv", size=None, codec="ffv1", jobs=jobs)
        pictures = [frame.to_ndarray().tobytes() for frame in found.frames]
        results.append((found.times, pictures, [frame.time for frame in found.sound], found.report.notes))
    assert results[0] == results[1]
    times, pictures, _, notes = results[0]
    plain = inspect(original)
    assert pictures == [frame.to_ndarray().tobytes() for frame in plain.frames] * 2
    second_start = times[COUNT] - times[0]
    assert np.subtract(times, times[0]) == pytest.approx(
        [start + index / 25 for start in (0, second_start) for index in range(COUNT)], abs=0.002
    )
    sound = [packet.pts / 1000 for packet in stored_packets(found.path, "audio")]
    half = len(sound) // 2
    assert np.subtract(sound[half:], sound[:half]) == pytest.approx([second_start] * half, abs=0.012)
    assert 6 <= second_start < 6.1 and any("restarts at 6." in note for note in notes)


def joined(suffix, *parts):
    """A reconnected FLV recording has one file header."""
    return parts[0] + b"".join(part[13:] if suffix == ".flv" else part for part in parts[1:])


@pytest.mark.parametrize("kind", ["video", "audio"])
@pytest.mark.parametrize(
    ("suffix", "place"),
    # MPEG-TS does not say how long it is, so there a late last packet is a gap.
    [*itertools.product([".mkv", ".ts", ".flv"], [0, 1, -2]), (".mkv", -1), (".flv", -1)],
)
def test_a_stray_at_either_end(tmp_path, healthy, suffix, kind, place):
    original = healthy[suffix, "plain"]
    data = bytearray(original.read_bytes())
    move_stamp(data, suffix, stored_packets(original, kind)[place], 20_000)
    (source := tmp_path / original.name).write_bytes(data)
    before, after = settled(original), settled(source)
    assert after.video - after.audio[0] == pytest.approx(before.video - before.audio[0], abs=0.002)
    assert np.diff(after.audio) == pytest.approx(np.diff(before.audio), abs=0.002)
    assert min(after.video[0], after.audio[0]) == pytest.approx(0, abs=0.03)


RECORDINGS = {
    "live.webm": ({"codec": "libvpx-vp9", "muxing": {"live": "1"}}, "libopus"),
    "live.mkv": ({"muxing": {"live": "1"}}, "aac"),
    "in.flv": ({}, "aac"),
    "in.ts": ({}, "aac"),
    "in.mpg": ({"codec": "mpeg2video", "options": {"bf": "2"}}, "mp2"),
    "fragments.mp4": ({"muxing": {"movflags": "frag_keyframe+empty_moov+default_base_moof"}}, "aac"),
}


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("lengths", [(50, 50), (10, 75, 30)])
def test_joined_recordings_continue_in_step(tmp_path, name, lengths):
    video, codec = RECORDINGS[name]
    alone, parts = [], []
    for length in lengths:
        path = clip(tmp_path / name, frames(length), partial(add_sound, seconds=length / 25, codec=codec), **video)
        alone.append(settled(path))
        parts.append(path.read_bytes())
    path.write_bytes(joined(path.suffix, *parts))
    found = settled(path)
    ends = [list(itertools.accumulate(len(getattr(each, kind)) for each in alone)) for kind in ("video", "audio")]
    for own, video, audio in zip(alone, np.split(found.video, ends[0]), np.split(found.audio, ends[1])):
        start = video[0] - own.video[0]
        assert video - start == pytest.approx(own.video, abs=0.002)
        assert audio - start == pytest.approx(own.audio, abs=0.002)
    assert np.diff(found.video).min() > 0.039 and np.diff(found.video).max() < 0.2
    assert len(found.repairs) == 1 and "restarts" in found.repairs[0]


def test_audio_that_restarts_alone_carries_on(tmp_path, healthy):
    original = healthy[".flv", "closed"]
    data = bytearray(original.read_bytes())
    for packet in stored_packets(original, "audio")[150:]:
        move_stamp(data, ".flv", packet, -3000)
    (source := tmp_path / "in.flv").write_bytes(data)
    before, after = settled(original), settled(source)
    assert (after.video, after.audio) == (pytest.approx(before.video), pytest.approx(before.audio, abs=0.002))


@pytest.mark.parametrize("gop", GOPS)
@pytest.mark.parametrize("seed", range(6))
def test_uneven_times_and_gaps_are_left_alone(tmp_path, gop, seed):
    dice = random.Random(seed)
    steps = [
        [40] * 30 + [80],
        [40] * 40 + [9000],
        range(2, 90),
        [16, 17, 33, 1000],
        [1, 2, 2],
        [40] * 20 + [4, 20, 76, 80],
    ][seed]
    times = list(itertools.accumulate((dice.choice(steps) for _ in range(COUNT - 1)), initial=0))
    found = settled(clip(tmp_path / "in.mkv", frames(COUNT), options=GOPS[gop], times=times))
    assert (found.video * 1000, found.repairs) == (pytest.approx(times), [])


def test_a_stray_subtitle_does_not_delay_the_rest(tmp_path, halve):
    cues = [(1000 * second, 500, str(second)) for second in range(5)]
    source = clip(tmp_path / "in.mkv", frames(COUNT), partial(add_text, cues=cues))
    data = bytearray(source.read_bytes())
    move_stamp(data, ".mkv", stored_packets(source, "subtitles")[2], 20_000)
    source.write_bytes(data)
    assert [cue[0] for cue in halve(source).cues] == pytest.approx([0, 1000, 2000, 3000, 4000], abs=250)


@pytest.mark.parametrize("gop", ["closed", "open"])
@pytest.mark.parametrize("jobs", [1, 3])
def test_times_in_decoding_order_go_to_the_frames_in_display_order(tmp_path, halve, monkeypatch, gop, jobs):
    monkeypatch.setattr(transcode, "_is_cheap_join", lambda *_: True)
    original, count = clip(tmp_path / "a.mkv", frames(COUNT), options=GOPS[gop]), itertools.count()

    def renumber(packet):
        packet.pts = packet.dts = 40 * next(count)
        return [packet]

    found = halve(remux(original, tmp_path / "in.mkv", renumber), size=None, codec="ffv1", jobs=jobs)
    assert found.times == pytest.approx(np.arange(COUNT) / 25) and "out of order" in found.notes
    assert all(np.array_equal(a.to_ndarray(), b.to_ndarray()) for a, b in zip(found.frames, inspect(original).frames))


@pytest.mark.parametrize(("name", "codec"), [("in.avi", "libx264"), ("in.avi", "mpeg4"), ("in.mpg", "mpeg2video")])
def test_b_frames_without_presentation_times_start_at_zero(tmp_path, halve, name, codec):
    found = halve(clip(tmp_path / name, frames(60), codec=codec, options={"bf": "2"}), ".mkv")
    assert (found.times, found.notes) == (pytest.approx(np.arange(60) / 25), "")


def test_a_frame_rate_that_is_not_stated_is_measured(tmp_path):
    dice = random.Random(0)
    times = [round(index * 1000 / 60 + dice.uniform(0, 8)) for index in range(COUNT)]
    source = clip(tmp_path / "in.webm", frames(COUNT), codec="libvpx", times=times, muxing={"live": "1"})
    for stated in "25 frames a second", "nothing":
        with closing(Source(str(source), TaskGroup())) as opened:
            assert opened.videos[0].rate == 60, stated
        # DefaultDuration becomes a Void element.
        source.write_bytes(source.read_bytes().replace(b"\x23\xe3\x83\x84\x02\x62\x5a\x00", b"\xec\x86" + bytes(6)))


def without_stamps(source, keep):
    """An MPEG-TS file in which only keyframes and every `keep`th picture have a time, as the standard allows."""
    data = bytearray(source.read_bytes())
    for number, packet in enumerate(stored_packets(source, "video")):
        if not packet.is_keyframe and number % keep:
            at = data.index(b"\0\0\1\xe0", packet.pos)
            data[at + 7] &= 0x3F
            data[at + 9 : at + 9 + data[at + 8]] = b"\xff" * data[at + 8]
    return data


@pytest.mark.parametrize("gop", GOPS)
@pytest.mark.parametrize("keep", [5, 12])
@pytest.mark.parametrize("jobs", [1, 3])
def test_pictures_without_stamps_keep_their_places(tmp_path, halve, healthy, monkeypatch, gop, keep, jobs):
    monkeypatch.setattr(transcode, "_is_cheap_join", lambda *_: True)
    (source := tmp_path / "in.ts").write_bytes(without_stamps(healthy[".ts", gop], keep))
    found, plain = halve(source, ".mkv", size=None, codec="ffv1", jobs=jobs), inspect(healthy[".ts", gop])
    assert (np.diff(found.times), found.notes) == (pytest.approx([0.04] * (COUNT - 1), abs=0.0011), "")
    assert all(np.array_equal(a.to_ndarray(), b.to_ndarray()) for a, b in zip(found.frames, plain.frames))


@pytest.mark.parametrize("error", [10_000, -3000])
def test_a_stray_stamp_on_a_whole_cluster_costs_only_that_cluster(tmp_path, error):
    sound, long_clusters = partial(add_sound, seconds=20), {"cluster_time_limit": "9000"}
    gops = {"x264-params": "keyint=125:scenecut=0"}
    original = clip(tmp_path / "a.mkv", frames(500), sound, options=gops, muxing=long_clusters)
    data = bytearray(original.read_bytes())
    at = data.rindex(b"\xe7\x82", 0, stored_packets(original, "video")[250].pos) + 2
    data[at : at + 2] = (int.from_bytes(data[at : at + 2]) + error).to_bytes(2)
    (source := tmp_path / "in.mkv").write_bytes(data)
    before, after = settled(original), settled(source)
    assert after.video == pytest.approx(before.video, abs=0.002)
    assert after.audio == pytest.approx(before.audio, abs=0.002)
    assert len(after.repairs) == 2 and all("a stray" in note for note in after.repairs)


@pytest.mark.parametrize(("place", "error"), [(0, -1000), (1, -1000), (-2, 20_000)])
def test_a_stray_among_the_first_or_last_b_frames(tmp_path, halve, place, error):
    sound, late = partial(add_sound, seconds=2, codec="mp2", start=2), {"times": range(50, 100)}
    original = clip(tmp_path / "a.ts", frames(50), sound, codec="mpeg2video", options={"bf": "2"}, **late)
    data = bytearray(original.read_bytes())
    move_stamp(data, ".ts", stored_packets(original, "video")[place], error)
    (source := tmp_path / "in.ts").write_bytes(data)
    assert halve(source, ".mkv").times == pytest.approx(np.arange(50) / 25, abs=0.012)


def test_a_restart_from_a_late_clock_is_no_gap(tmp_path):
    late = clip(tmp_path / "a.flv", frames(50), times=range(500_000, 502_000, 40)).read_bytes()
    (source := tmp_path / "in.flv").write_bytes(joined(".flv", late, clip(tmp_path / "b.flv", frames(50)).read_bytes()))
    assert settled(source).video == pytest.approx(np.arange(100) / 25)


@pytest.mark.parametrize("suffix", [".ts", ".mkv"])
@pytest.mark.parametrize("start", [3, 3.3])
def test_audio_that_never_steps_back_follows_a_restart(tmp_path, suffix, start):
    first = clip(tmp_path / f"a{suffix}", frames(75), partial(add_sound, seconds=3, codec="mp2"))
    second = clip(tmp_path / f"b{suffix}", frames(125), partial(add_sound, seconds=1, codec="mp2", start=start))
    (source := tmp_path / f"in{suffix}").write_bytes(first.read_bytes() + second.read_bytes())
    found, alone = settled(source), settled(second)
    assert found.audio[-1] - found.video[-1] == pytest.approx(alone.audio[-1] - alone.video[-1], abs=0.002)


def test_programmes_with_clocks_of_their_own_run_side_by_side():
    def stream(index, start):
        return SimpleNamespace(index=index, start_time=90_000 * start, time_base=av.AVRational(1, 90_000))

    streams = [stream(0, 100), stream(1, 101), stream(2, 3000), stream(3, 3001), stream(4, 102)]
    programmes = [SimpleNamespace(streams=each) for each in (streams[:2], streams[2:4], streams[4:], [])]
    shifts = _programme_shifts(SimpleNamespace(streams=streams, programs=programmes), 0)
    assert shifts == {2: -2900 * 90_000, 3: -2900 * 90_000}


@pytest.mark.parametrize(("name", "codec"), [("avi", "mpeg4"), ("ivf", "libvpx")])
def test_a_placeholder_for_the_length_holds_no_frame(tmp_path, halve, name, codec):
    parts = []
    with av.open(SimpleNamespace(write=lambda data: parts.append(bytes(data)), name="pipe"), "w", name) as output:
        output.mux(add_video(output, frames(25), codec))
    (source := tmp_path / f"in.{name}").write_bytes(b"".join(parts))
    assert halve(source, ".mkv").seconds == pytest.approx(1)


@pytest.mark.parametrize(("suffix", "codec"), [(".flv", "flv"), (".wmv", "wmv2")])
def test_a_held_last_frame_lasts_as_long_as_the_file_says(tmp_path, halve, suffix, codec):
    found = halve(clip(tmp_path / f"in{suffix}", frames(25), codec=codec, last=3000), ".mp4")
    assert (found.report.status, found.seconds) == ("done", pytest.approx(3.96, abs=0.002))


def test_a_pipe_is_settled_as_a_file_is(tmp_path, healthy):
    source = with_strays(healthy[".mkv", "closed"], tmp_path / "in.mkv", random.Random(5))
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb") as feed:
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 1 << 20)
        feed.write(source.read_bytes())
        feed.close()
        (batch,) = cudascale.read(f"/dev/fd/{reading}", batch=COUNT, width=8, device="cpu")
    assert np.diff(batch.times) == pytest.approx([0.04] * (COUNT - 1))


@pytest.mark.parametrize("rate", [25, Fraction(30000, 1001)])
def test_the_timeline_moves_nothing_in_a_regular_group(tmp_path, rate):
    """The frame index relies on this to pass such a group by."""
    draw = random.Random(0)
    verdicts = Counter()
    with closing(Source(str(clip(tmp_path / "in.mp4", frames(40))), TaskGroup())) as source:
        video = replace(source.videos[0], rate=Fraction(rate))
        step = 1 / (video.rate * video.tick)
        for _ in range(400):
            places = list(range(24))
            for _ in range(draw.randrange(8)):
                first = draw.randrange(24)
                places.insert(max(first - draw.randrange(11), 0), places.pop(first))
            if draw.random() < 0.2:
                places[draw.randrange(24)] += draw.choice([-1, 1, 30])
            packets = [av.Packet(b"picture") for _ in places]
            times = [round(place * step) for place in places]
            for packet, time in zip(packets, times):
                packet.stream, packet.pts, packet.duration = source.stream_of(video), time, round(step)
            packets[0].is_keyframe = True
            verdicts[regular := is_regular(packets, video)] += 1
            if regular:
                timeline = Timeline(source.container, [video], iter(packets), is_live=False, origin=Fraction(0))
                settled = [packet.pts for packet in timeline.packets()]
                assert settled == [time * video.subdivision for time in times] and not timeline.repairs()
    assert min(verdicts[True], verdicts[False]) > 50
