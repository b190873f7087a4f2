"""Cutting a file changes nothing but the time that it takes."""

import itertools
import threading
import time

import av
import numpy as np
import pytest

import cudascale
from cudascale.video import transcode
from cudascale.video.decode.decoder import Decoder
from cudascale.video.decode.frames import _SegmentDecoder
from cudascale.video.encode.encoder import SegmentEncoder
from cudascale.video.files import rescale
from cudascale.video.model.sizes import parse_size
from cudascale.video.options import parse_file_options
from cudascale.video.report import FileError
from cudascale.video.runtime.runtime import Runtime
from tests.video.media import (
    add_sound,
    add_video,
    captions,
    clip,
    filtered,
    frames,
    inspect,
    remux,
    threads_end,
    with_captions,
    write,
)

COUNT = 130
X264_OPEN = {"x264-params": "keyint=12:open-gop=1:scenecut=0:b-adapt=0"}
CUTTABLE = {
    "closed.mp4": {"options": {"g": "12"}},
    "open.mkv": {"options": X264_OPEN},
    "open.ts": {"options": X264_OPEN},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "log-level=none:keyint=12:b-adapt=0"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12"}},
    "av1.mkv": {"codec": "libsvtav1", "options": {"g": "12"}},
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "uneven.mp4": {"options": X264_OPEN, "times": np.cumsum(np.random.default_rng(0).integers(2, 90, COUNT)).tolist()},
}


@pytest.fixture
def segments(monkeypatch):
    """Cuts at every chance, and lists the segments."""
    seen, work = [], transcode.decode
    monkeypatch.setattr(transcode, "_is_cheap_join", lambda *_: True)
    monkeypatch.setattr(transcode, "decode", lambda each, *rest: seen.append(each) or work(each, *rest))
    return seen


def lossless(halve, source, jobs, device="cpu"):
    found = halve(source, ".mkv", size=None, codec="ffv1", jobs=jobs, device=device)
    return found.report.decoder, (found.times, [frame.to_ndarray().tobytes() for frame in found.frames])


@pytest.mark.parametrize("name", CUTTABLE)
def test_segments_decode_exactly_as_one_decoder_does(tmp_path, halve, segments, name, device, monkeypatch):
    monkeypatch.setattr(_SegmentDecoder, "_start_earlier", None)  # Only damage should cost a second decode.
    source = clip(tmp_path / name, frames(COUNT, 160, 144), **CUTTABLE[name])
    decoder, (times, pixels) = lossless(halve, source, 3, device)
    serial = inspect(source)
    assert len(segments) > 3
    assert pixels == [frame.to_ndarray().tobytes() for frame in serial.frames]
    assert times == pytest.approx(np.array(serial.times) - serial.times[0], abs=1e-3)
    assert name.startswith("av1") or (decoder == "nvdec") == (device == "cuda" and name != "mpeg2.ts")


def with_a_spoiled_keyframe(source, number, kept=5):
    keys = itertools.count()

    def spoil(packet):
        if packet.is_keyframe and next(keys) == number:
            packet.update(bytes(packet)[:kept].ljust(packet.size, b"\0"))
        return [packet]

    return remux(source, source.with_stem("spoiled"), spoil)


@pytest.mark.parametrize("kept", [5, 9, 200])
@pytest.mark.parametrize("name", ["closed.mp4", "open.mkv", "hevc.mp4", "vp9.webm", "mpeg2.ts"])
def test_a_damaged_keyframe_at_a_cut_is_decoded_as_by_one_decoder(tmp_path, segments, name, kept, device, monkeypatch):
    monkeypatch.setattr(Runtime, "decoder_threads", lambda *_: 1)  # What hides the damage depends on their number.
    source = with_a_spoiled_keyframe(clip(tmp_path / name, frames(COUNT, 160, 144), **CUTTABLE[name]), 5, kept)
    results = []
    for jobs in 1, 3:
        target = tmp_path / f"{jobs}.mkv"
        (report,) = rescale(source, [(target, None)], parse_file_options(codec="ffv1", jobs=jobs, device=device))
        found = inspect(target)
        results.append(((report.status, found.times), np.array([frame.to_ndarray() for frame in found.frames], int)))
    (serial, expected), (joined, pixels) = results
    assert len(segments) > 4 and joined == serial
    # A decoder's guess can draw on still older pictures, and NVDEC's on whatever its memory held.
    errors = np.abs(pixels - expected).mean(axis=(1, 2))
    if name == "closed.mp4" and kept < 200:  # With no IDR picture at all, so does FFmpeg's H.264 decoder.
        errors = errors[(np.array(found.times) < 60 / 25) | (np.array(found.times) >= 72 / 25)]
    assert device == "cuda" or errors.max() < 0.5


def test_a_damaged_keyframe_after_a_segment_too_long_to_hold(tmp_path, segments, monkeypatch):
    monkeypatch.setattr("cudascale.video.decode.scheduler._MOST_PACKETS_HELD", 20)
    source = with_a_spoiled_keyframe(clip(tmp_path / "a.webm", frames(200), codec="libvpx-vp9", options={"g": "50"}), 2)
    (report,) = rescale(source, [(tmp_path / "out.mkv", None)], parse_file_options(codec="ffv1", jobs=3, device="cpu"))
    assert (report.status, report.frames) == ("damaged", 199) and len(segments) > 2


def test_starting_again_from_an_earlier_keyframe_can_be_stopped(tmp_path, segments, monkeypatch):
    source = with_a_spoiled_keyframe(clip(tmp_path / "a.webm", frames(200), codec="libvpx-vp9", options={"g": "50"}), 2)
    start_earlier, unread = _SegmentDecoder._start_earlier, []

    def stop_first(self, packets):
        self._segment.tasks.cancel()
        unread.append(iter(packets))
        return start_earlier(self, unread[0])

    monkeypatch.setattr(_SegmentDecoder, "_start_earlier", stop_first)
    rescale(source, [(tmp_path / "out.mkv", None)], parse_file_options(codec="ffv1", jobs=3, device="cpu"))
    assert len(list(unread[0])) >= 50


@pytest.mark.parametrize("count", range(49, 55))
def test_a_change_of_size_just_after_an_open_gop_loses_no_frame(tmp_path, halve, segments, count, device):
    parts = [clip(tmp_path / "a.ts", frames(count, 160, 144), options=X264_OPEN), clip(tmp_path / "b.ts", frames(80))]
    (source := tmp_path / "in.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert len(lossless(halve, source, 3, device)[1][0]) == count + 80


@pytest.mark.gpu
def test_nvdec_decoders_pass_between_segments_but_never_between_files(tmp_path, halve, segments, monkeypatch):
    made, start = [], Decoder.__init__
    monkeypatch.setattr(Decoder, "__init__", lambda *arguments: made.append(start(*arguments)))
    source = clip(tmp_path / "in.mp4", frames(COUNT, 160, 144), options={"g": "12"})
    for _ in range(2):
        assert lossless(halve, source, 2, "cuda")[0] == "nvdec"
        assert 1 <= len(made) <= 3 < len(segments)
        made.clear()


@pytest.mark.parametrize("progressive", [0, 1, 29])
def test_deinterlacing_sees_across_the_joins(tmp_path, halve, segments, progressive, device):
    coded = {"options": {"flags": "+ildct+ilme", "g": "12", "bf": "2"}, "codec": "mpeg2video"}
    mixed = [*frames(progressive), *filtered(frames(COUNT), "setfield=tff")]
    source = clip(tmp_path / "in.ts", mixed, **coded)
    assert lossless(halve, source, 3, device)[1] == lossless(halve, source, 1, device)[1]
    assert len(segments) > 4


def intra_refresh(folder):
    return clip(folder / "in.mp4", frames(COUNT), options={"x264-params": "keyint=12:intra-refresh=1:scenecut=0"})


def all_flagged_as_keyframes(folder):
    plain = clip(folder / "a.mkv", frames(COUNT), options={"sc_threshold": "0"})
    return remux(plain, folder / "in.mp4", lambda packet: setattr(packet, "is_keyframe", True) or [packet])


def open_gops_without_timestamps(folder):
    return clip(folder / "in.h264", frames(COUNT), options=X264_OPEN)


def parameters_sent_once(folder):
    """A second quality, whose picture parameters come with its first keyframe only."""
    times = [40 * index for index in range(2 + COUNT)]
    first = clip(folder / "a.ts", frames(2, 160, 120), times=times, options={"bf": "0"}, muxing={"muxrate": "900000"})
    second = clip(
        folder / "b.ts", frames(COUNT, 160, 120), times=times[2:], options={"g": "12", "crf": "35", "bf": "0"}
    )
    later, strip = inspect(second).packets, av.BitStreamFilterContext("filter_units=remove_types=7|8", "h264")
    later[1:] = [each for packet in later[1:] for each in strip.filter(packet)]
    return remux(first, folder / "in.nut", lambda packet: [packet, *later] if packet.pts else [packet])


@pytest.mark.parametrize(
    "make", [intra_refresh, all_flagged_as_keyframes, open_gops_without_timestamps, parameters_sent_once]
)
def test_a_stream_that_cannot_be_cut_is_not(tmp_path, halve, segments, make):
    source = make(tmp_path)
    assert lossless(halve, source, 3)[1][1] == [frame.to_ndarray().tobytes() for frame in inspect(source).frames]
    assert len(segments) <= 1 + (make is parameters_sent_once)


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1", "vp9"])
def test_joined_segments_are_one_ordinary_stream(tmp_path, halve, segments, codec):
    source = clip(tmp_path / "in.mp4", frames(100), lambda output: add_sound(output, 4), **CUTTABLE["uneven.mp4"])
    found = halve(source, codec=codec, jobs=3, preset="veryfast")
    assert len(segments) > 2 and not any(frame.is_corrupt for frame in found.frames)
    assert found.times == pytest.approx(inspect(source).times, abs=1e-3)


def test_captions_survive_the_joins(tmp_path, halve, segments):
    source = with_captions(clip(tmp_path / "a.ts", frames(COUNT), options=X264_OPEN), tmp_path / "in.ts")
    assert list(map(captions, halve(source, jobs=3).frames)) == list(map(captions, inspect(source).frames))
    assert len(segments) > 3


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    noise = np.random.default_rng(0).integers(0, 256, (72 + 800, 64), np.uint8)
    source = (av.VideoFrame.from_ndarray(noise[index : index + 72], "yuv420p") for index in range(800))
    path = tmp_path_factory.mktemp("long") / "in.mp4"
    return clip(path, source, lambda output: add_sound(output, 32, "mp2"), options={"g": "60", "preset": "ultrafast"})


def test_a_bitrate_survives_the_joins(halve, long_clip):
    found = halve(long_clip, size=None, bitrate="40k", jobs=3, preset="veryfast")
    assert sum(packet.size for packet in found.packets) * 8 / 32 == pytest.approx(40_000, rel=0.1)


def test_a_ladder_has_aligned_keyframes_and_interleaved_sound(tmp_path, long_clip, device):
    outputs = [
        (tmp_path / "a.mp4", parse_size("48p")),
        (tmp_path / "b.mkv", parse_size("24p")),
        (tmp_path / "c.mp4", parse_size("25x25")),
    ]
    reports = rescale(long_clip, outputs, parse_file_options(jobs=3, preset="veryfast", device=device))
    assert [report.status for report in reports] == ["done", "done", "failed"]
    for target, _ in outputs[:2]:
        found = inspect(target)
        assert [index for index, frame in enumerate(found.frames) if frame.key_frame] == [0, 240, 480, 720]
        assert len(found.sound) == len(inspect(long_clip).sound)
        with av.open(target) as container:
            stored = sorted((each.pos, float(each.pts * each.time_base)) for each in container.demux() if each.size)
        assert np.abs(np.diff([seconds for _, seconds in stored])).max() < 1


def test_a_fixed_keyframe_interval_is_not_cut_into(halve, long_clip):
    found = halve(long_clip, jobs=3, preset="ultrafast", encoder_options={"g": 100})
    assert [index for index, frame in enumerate(found.frames) if frame.key_frame] == list(range(0, 800, 100))


def test_two_streams_that_are_not_interleaved(tmp_path, halve, segments):
    with av.open(source := tmp_path / "in.mkv", "w", container_options={"max_interleave_delta": "1"}) as output:
        for packets in [add_video(output, frames(COUNT), options={"g": "12"}) for _ in range(2)]:
            output.mux(packets)
    found = halve(source, jobs=2, preset="ultrafast")
    assert len(found.frames) == len(inspect(found.path, video=1).frames) == COUNT


def test_sound_does_not_wait_for_a_video_stream_that_has_ended(tmp_path, halve):
    def add_thumbnail(output):
        return add_video(output, frames(1))

    source = clip(tmp_path / "in.mkv", frames(500), add_thumbnail, lambda output: add_sound(output, seconds=20))
    with av.open(halve(source, preset="ultrafast").path) as result:
        packets = (each for each in result.demux(video=0, audio=0) if each.size)
        stored = sorted((each.pos, float(each.pts * each.time_base)) for each in packets)
    assert np.abs(np.diff([seconds for _, seconds in stored])).max() < 1


def test_a_failure_in_one_segment_stops_them_all(tmp_path, halve, long_clip, monkeypatch):
    def encode(self, frame, time_base):
        if frame.pts * time_base > 19:
            raise FileError("the third segment failed")
        time.sleep(0.05)
        return []

    monkeypatch.setattr(SegmentEncoder, "encode", encode)
    with pytest.raises(FileError, match="third segment") as raised:
        halve(long_clip, jobs=3)
    assert raised.value.report.status == "failed" and not list(tmp_path.iterdir())
    assert threads_end()


def test_concurrent_calls_do_not_see_each_others_damage(tmp_path):
    whole = write(tmp_path / "0.mkv", lambda output: add_video(output, frames(60)))
    (tmp_path / "1.mkv").write_bytes(whole.read_bytes()[:-600])
    statuses = {}

    def run(number):
        outputs = [(tmp_path / f"out{number}.mkv", parse_size("50%"))]
        statuses[number] = rescale(tmp_path / f"{number % 2}.mkv", outputs, parse_file_options(device="cpu"))[0].status

    threads = [threading.Thread(target=run, args=[number]) for number in range(6)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    assert statuses == {number: "damaged" if number % 2 else "done" for number in range(6)}
    assert cudascale.scale_file(whole, tmp_path / "alone.mkv", device="cpu").status == "done"
