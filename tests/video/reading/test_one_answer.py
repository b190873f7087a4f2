"""However a frame is asked for, it has the bits and the time that a plain read gives under its index."""

import itertools
import os
import random
from contextlib import suppress
from functools import partial

import av
import numpy as np
import pytest

import cudascale
from tests.video.decode import test_segments as segments
from tests.video.demux import test_timeline as timeline
from tests.video.media import add_sound, clip, filtered, frames, inspect, remux

COUNT = 70
OPTIONS = {"width": 24, "height": 16, "dtype": "uint8"}
CLOSED, OPEN = timeline.GOPS["closed"], timeline.GOPS["open"]
HEVC = {"codec": "libx265", "options": {"x265-params": "log-level=none:keyint=12:b-adapt=0"}}
LAYERED_HEVC = {"codec": "libx265", "options": {"x265-params": "log-level=none:keyint=24:bframes=7:temporal-layers=3"}}
MPEG2 = {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}}
SHORT = {"g": "12"}


def simple(name, count=COUNT, format="yuv420p", sound=None, **video):
    def make(folder):
        parts = [partial(add_sound, seconds=count / 25, codec=sound)] if sound else []
        return clip(folder / name, frames(count, format=format), *parts, **video)

    return make


def joined(name, *makers):
    def make(folder):
        parts = [each(folder).read_bytes() for each in makers]
        (path := folder / name).write_bytes(timeline.joined(path.suffix, *parts))
        return path

    return make


def remuxed(name, make, change=lambda packet: [packet]):
    return lambda folder: remux(make(folder), folder / name, change)


def in_decoding_order(name, options):
    def make(folder):
        count = itertools.count()

        def renumber(packet):
            packet.pts = packet.dts = 40 * next(count)
            return [packet]

        return remux(clip(folder / "a.mkv", frames(COUNT), options=options), folder / name, renumber)

    return make


def with_strays(name):
    make = simple(name, 150, sound="aac", options=CLOSED)
    return lambda folder: timeline.with_strays(make(folder), folder / f"stray-{name}", random.Random(4))


def begun_between_keyframes(folder):
    whole = clip(folder / "a.ts", frames(COUNT), options=OPEN)
    (path := folder / "in.ts").write_bytes(whole.read_bytes()[inspect(whole).packets[5].pos :])
    return path


def cut_at_an_open_gop(name):
    def make(folder):
        whole = clip(
            folder / "a.mkv", frames(COUNT), options={"x264-params": "keyint=14:open-gop=1:b-adapt=0:scenecut=0"}
        )
        keys = itertools.accumulate(packet.is_keyframe for packet in inspect(whole).packets)
        return remux(whole, folder / name, lambda packet: [packet] if next(keys) > 1 else [])

    return make


def with_new_header(name, size):
    """An FLV recording whose encoder was restarted with other settings."""

    def make(folder):
        first = clip(folder / "a.flv", frames(30), options={"g": "10", "bf": "0", "qp": "20"})
        later = {"options": {"g": "10", "bf": "0", "qp": "33"}, "times": range(1200, 4000, 40)}
        second = clip(folder / "b.flv", frames(40, *size), **later)
        (path := folder / "in.flv").write_bytes(timeline.joined(".flv", first.read_bytes(), second.read_bytes()))
        return path if name == "in.flv" else remux(path, folder / name, lambda packet: [packet])

    return make


def with_sparse_stamps(folder):
    (path := folder / "in.ts").write_bytes(timeline.without_stamps(simple("a.ts", options=OPEN)(folder), 5))
    return path


def with_parameters_sent_once(name):
    def make(folder):
        source = segments.parameters_sent_once(folder)
        return remux(source, folder / name, lambda packet: [packet])

    return make


def cut_off(make):
    def cut(folder):
        path = make(folder)
        path.write_bytes(path.read_bytes()[: inspect(path).packets[50].pos + 9])
        return path

    return cut


def interlaced(folder):
    mixed = [*filtered(frames(40), "setfield=tff"), *frames(5), *filtered(frames(20), "setfield=tff")]
    return clip(folder / "in.ts", mixed, codec="mpeg2video", options={"flags": "+ildct+ilme", "g": "12", "bf": "2"})


UNEVEN = np.cumsum(np.random.default_rng(0).choice([7, 33, 40, 90, 1500], COUNT)).tolist()
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}
KINDS = {
    "closed mp4": simple("in.mp4", sound="aac", options=CLOSED),
    "open mp4": simple("in.mp4", options=OPEN),
    "no b-frames mp4": simple("in.mp4", options=timeline.GOPS["plain"]),
    "one gop mp4": simple("in.mp4"),
    "uneven mp4": simple("in.mp4", options=OPEN, times=UNEVEN),
    "edit list mp4": simple("in.mp4", options=CLOSED, times=range(-680, 4000, 40)),
    "late start mp4": simple("in.mp4", sound="aac", options=CLOSED, times=range(520, 4000, 40)),
    "fragmented mp4": simple("in.mp4", sound="aac", options=OPEN, muxing=FRAGMENTS),
    "hevc mp4": simple("in.mp4", **HEVC),
    "layered hevc mkv": simple("in.mkv", **LAYERED_HEVC),
    "hevc ts": simple("in.ts", **HEVC),
    "av1 mp4": simple("in.mp4", codec="libsvtav1", options=SHORT),
    "vp9 webm": simple("in.webm", codec="libvpx-vp9", options=SHORT),
    "vp8 with hidden frames": simple("in.webm", codec="libvpx", options={"g": "30", "auto-alt-ref": "1"}),
    "vp8 ogg": simple("in.ogv", codec="libvpx", options=SHORT),
    "open mkv": simple("in.mkv", sound="aac", options=OPEN),
    "live mkv": simple("in.mkv", options=OPEN, muxing={"live": "1"}),
    "open ts": simple("in.ts", sound="aac", options=OPEN),
    "flv": simple("in.flv", sound="aac", options=CLOSED),
    "mpeg2 ts": simple("in.ts", **MPEG2),
    "mpeg2 ps": simple("in.mpg", sound="mp2", **MPEG2),
    "mpeg2 mxf": simple("in.mxf", **MPEG2),
    "h264 avi": simple("in.avi", options=CLOSED),
    "open h264 avi": simple("in.avi", options=OPEN),
    "mpeg4 avi": simple("in.avi", codec="mpeg4", options={"g": "12", "bf": "2"}),
    "plain mpeg4 avi": simple("in.avi", sound="mp2", codec="mpeg4", options=SHORT),
    "wmv": simple("in.wmv", codec="wmv2", options=SHORT),
    "raw h264": simple("in.h264", options=CLOSED),
    "raw hevc": simple("in.hevc", **HEVC),
    "prores": simple("in.mov", format="yuv422p10le", codec="prores_ks"),
    "mjpeg": simple("in.avi", codec="mjpeg", pix_fmt="yuvj420p"),
    "ffv1": simple("in.mkv", codec="ffv1"),
    "y4m": simple("in.y4m", codec="rawvideo"),
    "gif": simple("in.gif", format="rgb8", codec="gif"),
    "intra refresh": segments.intra_refresh,
    "all flagged as keyframes": segments.all_flagged_as_keyframes,
    "parameters sent once nut": segments.parameters_sent_once,
    "parameters sent once mp4": with_parameters_sent_once("in.mp4"),
    "new header flv": with_new_header("in.flv", (64, 48)),
    "new header mp4": with_new_header("in.mp4", (64, 48)),
    "new size mp4": with_new_header("in.mp4", (96, 64)),
    "joined mkv": joined("in.mkv", simple("a.mkv", 31, options=OPEN), simple("b.mkv", options=CLOSED)),
    "joined ts": joined("in.ts", simple("a.ts", 31, sound="aac", options=OPEN), simple("b.ts", sound="aac")),
    "joined flv": joined("in.flv", *[simple("a.flv", 40, sound="aac", options=CLOSED)] * 2),
    "joined fragments": joined("in.mp4", *[simple("a.mp4", 40, sound="aac", options=CLOSED, muxing=FRAGMENTS)] * 2),
    "closed in decoding order": in_decoding_order("in.mkv", CLOSED),
    "open in decoding order": in_decoding_order("in.mkv", OPEN),
    "mp4 in decoding order": in_decoding_order("in.mp4", OPEN),
    "strays mkv": with_strays("in.mkv"),
    "strays ts": with_strays("in.ts"),
    "sparse stamps": with_sparse_stamps,
    "begun between keyframes": begun_between_keyframes,
    "cut at an open gop mkv": cut_at_an_open_gop("in.mkv"),
    "cut at an open gop mp4": cut_at_an_open_gop("in.mp4"),
    "cut off mp4": cut_off(simple("in.mp4", options=CLOSED, muxing={"movflags": "faststart"})),
    "cut off mkv": cut_off(simple("in.mkv", options=CLOSED)),
    "interlaced": interlaced,
}


def on_host(batch):
    return batch.data if isinstance(batch.data, np.ndarray) else batch.data.get()


def plain_read(source, **options):
    """Each frame's time and pixels, by index."""
    found = {}
    with suppress(cudascale.DamagedFileError):
        for batch in cudascale.read(source, **OPTIONS | options):
            found.update(zip(batch.indices.tolist(), zip(batch.times.tolist(), on_host(batch))))
    return found


def assert_as_read(batch, plain, indices=None):
    assert indices is None or batch.indices.tolist() == list(indices)
    for index, time, pixels in zip(batch.indices.tolist(), batch.times, on_host(batch), strict=True):
        assert time == plain[index][0], index
        assert np.array_equal(pixels, plain[index][1]), index


def ask_in_every_way(source, seed, **options):
    dice, plain = random.Random(seed), plain_read(source, **options)
    count = len(plain)
    assert sorted(plain) == list(range(count))
    times = [plain[index][0] for index in range(count)]
    with cudascale.open(source, **OPTIONS | options, jobs=dice.choice([1, 3])) as video:
        for index in (dice.randrange(count) for _ in range(4)):  # These come before anything makes it scan to the end.
            assert_as_read(video[index], plain, [index])
        assert len(video) == count
        for index in range(first := dice.randrange(count), min(first + 16, count)):
            assert_as_read(video[index], plain, [index])
        picks = [dice.randrange(count) for _ in range(9)]
        assert_as_read(video[picks], plain, picks)
        assert_as_read(video[-1], plain, [count - 1])
        assert_as_read(video[::-1], plain, reversed(range(count)))
        part = slice(dice.randrange(count), dice.randrange(count) + 20, dice.randint(1, 5))
        assert_as_read(video[part], plain, range(count)[part])
        assert_as_read(video.at([times[index] for index in picks]), plain, picks)
        start = dice.randrange(count)
        found = []
        with suppress(cudascale.DamagedFileError):
            for batch in video.batches(7, start=times[start] + 1e-9):
                assert_as_read(batch, plain)
                found += batch.indices.tolist()
        assert found == list(range(start, count))
        with suppress(cudascale.DamagedFileError):
            for batch in video.batches(7, fps=dice.choice([0.7, 3, 11])):
                assert_as_read(batch, plain)


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_of_asking_gives_the_plain_reads_frame(tmp_path, kind):
    source = KINDS[kind](tmp_path)
    for seed in range(int(os.environ.get("CUDASCALE_FUZZ_READS", "1"))):
        ask_in_every_way(source, f"{kind} {seed}", device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["open mp4", "hevc mp4", "vp9 webm", "open ts", "new header mp4", "mpeg2 ps"])
def test_the_same_on_a_gpu(tmp_path, monkeypatch, kind):
    # NVDEC takes no pictures as small as the others here.
    monkeypatch.setitem(
        globals(), "frames", lambda count, *size, frames=frames, **rest: frames(count, 160, 144, **rest)
    )
    source = KINDS[kind](tmp_path)
    ask_in_every_way(source, kind, device="cuda")
    with cudascale.open(source, device="cuda") as video:
        video[20]
        assert (video.decoder == "nvdec") == (kind != "mpeg2 ps")


@pytest.mark.parametrize("mode", ["frame", "field"])
def test_deinterlaced_frames_too(tmp_path, device, mode):
    source = interlaced(tmp_path)
    ask_in_every_way(source, mode, device=device, deinterlace=mode)
    assert len(cudascale.open(source, deinterlace=mode)) == (130 if mode == "field" else 65)


@pytest.mark.parametrize("kind", ["closed mp4", "open mkv", "hevc mp4", "vp9 webm"])
@pytest.mark.parametrize("place", [17, 24, 30])
def test_a_damaged_frame_raises_and_the_others_keep_their_numbers(tmp_path, kind, place):
    source, count = KINDS[kind](tmp_path), itertools.count()
    healthy = plain_read(source, device="cpu")

    def spoil(packet):
        if packet.stream.type == "video" and next(count) == place:
            packet.update(bytes(packet)[:3].ljust(packet.size, b"\xff"))
        return [packet]

    spoiled = remux(source, source.with_stem("spoiled"), spoil)
    plain, refused = plain_read(spoiled, device="cpu"), []
    assert all(plain[index][0] == pytest.approx(healthy[index][0], abs=0.025) for index in plain)
    with cudascale.open(spoiled, **OPTIONS, device="cpu") as video:
        assert len(video) == COUNT
        for index in random.Random(place).sample(range(COUNT), COUNT):
            try:
                assert_as_read(video[index], plain)
            except cudascale.DamagedFileError:
                refused.append(index)
    assert 1 <= len(refused) <= 24


def test_the_cases_are_what_they_claim(tmp_path):
    with av.open(KINDS["cut at an open gop mkv"](tmp_path)) as container:
        first, second = itertools.islice(container.demux(), 2)
        assert first.is_keyframe and second.pts < first.pts
