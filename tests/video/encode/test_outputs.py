"""A result is what its name and options say, or it is refused before the work."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import cudascale
from cudascale.video import transcode
from cudascale.video.files import rescale
from cudascale.video.formats.codecs import find_encoder
from cudascale.video.formats.containers import CONTAINERS
from cudascale.video.model.sizes import parse_size
from cudascale.video.options import parse_file_options
from cudascale.video.plan.grid import choose_grid
from tests.video.media import add_sound, beep_time, clip, corners, filtered, frames, inspect, rgb
from tests.video.transform.test_picture import hdr_clip

UNEVEN = [0, 40, 50, 300, 340, 900, 940, 980]
ONE_NAME_EACH = {container.label + container.muxer: word for word, container in CONTAINERS.items()}


def scale(source, target, **options):
    return cudascale.scale_file(source, target, device="cpu", overwrite=True, **options)


def numbered(count):
    """Flat frames whose brightness gives their number."""
    for index in range(count):
        planes = np.full((72, 64), 128, np.uint8)
        planes[:48] = 20 + 4 * index
        yield av.VideoFrame.from_ndarray(planes, "yuv420p")


def shown(path):
    """The time and number of each frame. Where a file has no times for them, they follow its frame rate."""
    found = []
    with av.open(path, container_options={"fflags": "-genpts"}) as file:
        stream = file.streams.video[0]
        for frame in file.decode(stream):
            stamp = frame.best_effort_timestamp
            following = found[-1][0] + 1 / float(stream.cctx.framerate or stream.guessed_rate) if found else 0
            number = round((int(frame.to_ndarray(format="yuv420p")[4, 4]) - 20) / 4)
            found.append((following if stamp is None else float(stamp * stream.time_base), number))
    return found


def samples(found):
    return b"".join(plane.tobytes() for frame in found.frames for plane in cudascale.Frame.from_av(frame).planes)


def first_showings(found):
    return [next(time for time, each in found if each == number) for number in sorted({each for _, each in found})]


@pytest.mark.parametrize("word", [word for word in ONE_NAME_EACH.values() if CONTAINERS[word].muxer != "rawvideo"])
def test_every_container_can_be_read_back(tmp_path, word):
    source, target = clip(tmp_path / "in.mkv", frames(12)), tmp_path / f"out.{word}"
    if word == "gif":
        for codec in None, "gif":
            with pytest.raises(cudascale.Error, match="cannot"):
                scale(source, target, codec=codec)
        return
    scale(source, target)
    with av.open(target, format="mjpeg" if CONTAINERS[word].muxer == "mjpeg" else None) as file:
        assert [corners(rgb(frame)) for frame in file.decode(video=0)] == ["rgbw"] * 12


@pytest.mark.parametrize("name", ["out.webp", "out.jpg", "out.dv", "out.crc", "out.h263"])
def test_other_names_are_refused(tmp_path, name):
    with pytest.raises(cudascale.Error, match="not a container"):
        scale(clip(tmp_path / "in.mkv"), tmp_path / name)


@pytest.mark.parametrize("format", ["yuv420p", "yuv422p10le", "yuv444p12le", "gray"])
def test_raw_pictures_keep_their_format_and_samples(tmp_path, format):
    source = clip(tmp_path / "in.mkv", frames(3, format=format), codec="ffv1", chroma_sample_location=1)
    expected = samples(inspect(source))
    scale(source, tmp_path / "out.yuv")
    assert (tmp_path / "out.yuv").read_bytes() == expected
    for name, codec in ("out.y4m", None), ("out.nut", "rawvideo"):
        scale(source, tmp_path / name, codec=codec)
        found = inspect(tmp_path / name)
        assert (found.format, samples(found)) == (format, expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.yuv", {"codec": "h264"}, "raw YUV cannot hold h264"),
        ("out.h264", {"codec": "hevc"}, "raw H.264 cannot hold hevc"),
        ("out.y4m", {"format": "rgb24"}, "can take rgb24"),
        ("out.y4m", {"bitrate": "1M"}, "no bitrate"),
        ("out.mov", {"codec": "png", "bitrate": "1M"}, "no bitrate"),
        ("out.mov", {"codec": "gif"}, "colours"),
        ("out.avi", {"codec": "rawvideo", "format": "gbrp10"}, "AVI cannot hold rawvideo"),
        ("out.avi", {"encoder_options": {"x264-params": "bframes=2"}}, "B-frames"),
        ("out.mov", {"codec": "prores", "format": "yuvj422p"}, "take yuvj422p"),
        ("out.mp4", {"codec": "mpeg4", "format": "yuvj420p"}, "full range"),
    ],
)
def test_what_a_file_cannot_say_is_refused(tmp_path, name, options, message):
    with pytest.raises(cudascale.Error, match=message):
        scale(clip(tmp_path / "in.mkv"), tmp_path / name, dry_run=True, **options)


@pytest.mark.parametrize("suffix", [".yuv", ".y4m", ".h264", ".ivf"])
def test_a_bare_stream_does_not_lose_the_sound_unasked(tmp_path, suffix):
    source = clip(tmp_path / "in.mkv", None, add_sound)
    with pytest.raises(cudascale.Error, match="--drop audio"):
        scale(source, tmp_path / f"out{suffix}")
    assert scale(source, tmp_path / f"out{suffix}", drop=["audio"]).frames == 6


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(".avi", "ffv1"), (".mp4", "mpeg4"), (".mkv", "mjpeg"), (".mkv", "vp8"), (".ts", "mpeg2video"), (".y4m", None)],
)
def test_colours_survive_a_file_that_cannot_tag_them(tmp_path, halve, suffix, codec):
    source = clip(tmp_path / "in.mkv", colorspace=1, color_range=2)
    found = halve(source, suffix, size=None, codec=codec)
    if suffix == ".y4m":
        assert "matrix=bt709, range=full" in found.notes
    else:
        points = [8, 8, 40, 40], [12, 52, 12, 52]
        assert np.abs(rgb(found.frames[0]) - rgb(inspect(source).frames[0]))[points].max() <= 5


def test_crf_0_is_the_best_quality(tmp_path, halve):
    source = clip(tmp_path / "in.mkv")
    sizes = {crf: sum(each.size for each in halve(source, codec="av1", crf=crf).packets) for crf in (0, 1, 10)}
    assert sizes[0] == sizes[1] > sizes[10]
    assert "crf 10.4 became 10," in halve(source, codec="vp9", crf=10.4).notes
    assert halve(source, crf=10.4).notes == ""
    for name in "h264_nvenc", "hevc_nvenc", "av1_nvenc":
        assert [find_encoder(name).quality.nearest(crf) for crf in (0, 0.5, 20.5)] == [1, 1, 20.5]


@pytest.mark.parametrize(("suffix", "options"), [(".mp4", {"format": "yuv420p"}), (".webm", {"codec": "vp9"})])
def test_hdr_in_8_bits_is_tone_mapped(tmp_path, halve, suffix, options):
    source = hdr_clip(tmp_path / "in.mp4")
    asked = halve(source, suffix, sdr=True, **options)
    found = halve(source, suffix, **options)
    assert np.array_equal(rgb(found.frames[0]), rgb(asked.frames[0]))
    assert (found.header.color_trc, found.header.color_primaries) == (1, 1) and "tone-mapped" in found.notes
    assert "MASTERING_DISPLAY_METADATA" not in found.frames[0].side_data


def test_hdr_is_not_written_untagged(tmp_path, halve):
    with pytest.raises(cudascale.Error, match="cannot be marked as HDR"):
        halve(hdr_clip(tmp_path / "in.mp4"), ".avi", codec="ffv1")


def interlaced_clip(path, order, **video):
    return clip(path, filtered(frames(4), f"setfield={order}"), options={"flags": "+ildct+ilme"}, **video)


def field_order(frame):
    if not frame.interlaced_frame:
        return None
    graph = av.filter.Graph()
    source = graph.add_buffer(frame, time_base=Fraction(1, 25))
    graph.link_nodes(source, graph.add("select", "eq(interlace_type,TOPFIRST)"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    try:
        graph.vpull()
    except BlockingIOError:
        return "bff"
    return "tff"


@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(".mp4", "h264"), (".mkv", "mpeg2video"), (".mov", "prores"), (".mkv", "ffv1"), (".avi", "mpeg4"), (".y4m", None)],
)
def test_video_that_is_not_deinterlaced_stays_flagged(tmp_path, halve, order, suffix, codec):
    found = halve(interlaced_clip(tmp_path / "in.mp4", order), suffix, codec=codec, deinterlace="off")
    assert [field_order(frame) for frame in found.frames] == [order] * 4
    assert "flag" not in found.notes


def test_an_interlaced_flag_that_cannot_be_kept_is_named(tmp_path, halve):
    source = interlaced_clip(tmp_path / "in.mp4", "bff")
    found = halve(source, ".mkv", codec="vp9", deinterlace="off")
    assert found.header.field_order == 3 and "only the container" in found.notes
    assert "left out the interlaced flag" in halve(source, codec="hevc", deinterlace="off").notes
    assert "divides by 4" in halve(source, size="40x30", deinterlace="off").notes


@pytest.mark.parametrize(("degrees", "expected"), [(180, "bff"), (90, None)])
def test_rotation_changes_the_fields(tmp_path, halve, degrees, expected):
    source = interlaced_clip(tmp_path / "in.mp4", "tff", edit=lambda stream: stream.set_display_rotation(degrees))
    found = halve(source, deinterlace="off")
    assert (field_order(found.frames[0]), "flag" in found.notes) == (expected, expected is None)


@pytest.mark.parametrize("suffix", [".avi", ".wmv", ".flv", ".nut", ".wtv", ".ismv"])
@pytest.mark.parametrize("times", [range(0, 480, 40), UNEVEN, range(400, 880, 40)], ids=["even", "uneven", "late"])
def test_pictures_stay_in_step_in_older_containers(tmp_path, halve, suffix, times):
    source = clip(
        tmp_path / "in.mkv",
        numbered(len(times)),
        lambda output: add_sound(output, 1, "pcm_s16le", beep=times[5] / 1000),
        times=times,
    )
    found = halve(source, suffix)
    ours = np.subtract(first_showings(shown(found.path)), beep_time(found))
    # A late first frame is shown from the start where the picture cannot start late.
    start = 1 if "repeated the first frame" in found.notes else 0
    error = 0.011 if "moved uneven frames" in found.notes else 0.002
    assert ours[start:] == pytest.approx((np.subtract(times, times[5]) / 1000)[start:], abs=error)
    assert suffix == ".ismv" or "moved" not in found.notes


@pytest.mark.parametrize("suffix", [".avi", ".wmv"])
@pytest.mark.parametrize("codec", ["h264", "mpeg4", "mpeg2video"])
def test_a_container_without_showing_times_is_not_late(tmp_path, halve, suffix, codec):
    found = halve(clip(tmp_path / "in.mkv", numbered(8)), suffix, codec=codec)
    assert first_showings(shown(found.path)) == pytest.approx(np.arange(8) / 25)


def test_even_frames_keep_their_rate_in_avi(tmp_path, halve):
    times = [round(23 + index * 1001 / 30) for index in range(30)]
    source = clip(tmp_path / "in.mkv", frames(30), times=times, framerate=Fraction(30000, 1001), last=33)
    found = halve(source, ".avi")
    assert (len(found.frames), found.notes) == (30, "")
    assert found.seconds == pytest.approx(1.001, abs=0.002)


@pytest.mark.parametrize(("suffix", "codec"), [(".y4m", None), (".h264", None), (".mkv", "mpeg2video"), (".mpg", None)])
def test_a_steady_clock_repeats_frames_and_says_so(tmp_path, halve, suffix, codec):
    found = halve(clip(tmp_path / "in.mkv", numbered(8), times=UNEVEN, last=220), suffix, codec=codec)
    pictures = shown(found.path)
    assert np.subtract(first_showings(pictures), pictures[0][0]) == pytest.approx(np.divide(UNEVEN, 1000), abs=0.0101)
    assert len(pictures) == 60 and "steady 50 a second" in found.notes and "moved uneven frames" in found.notes


def test_a_rate_that_counts_fields_does_not_double_the_frames():
    grid = choose_grid(Fraction(60), find_encoder("rawvideo"), CONTAINERS["y4m"], [0, 0.033, 0.067, 0.1])
    assert grid.rate == 30


def test_avi_holds_a_long_pause(tmp_path, halve):
    times = [0, 7, 41, 130_003, 130_043]
    found = halve(clip(tmp_path / "in.mkv", numbered(5), times=times), ".avi")
    assert first_showings(shown(found.path)) == pytest.approx(np.divide(times, 1000), abs=0.001)


def test_frames_that_a_clock_cannot_tell_apart_are_refused(tmp_path, halve):
    with pytest.raises(cudascale.Error, match="no frame rate that is high enough"):
        halve(clip(tmp_path / "in.mkv", times=[0, 40, 42, 44, 80, 120]), codec="mpeg2video", dry_run=True)


@pytest.mark.parametrize("suffix", [".avi", ".h264"])
def test_a_counted_clock_does_not_depend_on_jobs(tmp_path, halve, monkeypatch, suffix):
    monkeypatch.setattr(transcode, "_is_cheap_join", lambda *_: True)
    times = np.cumsum(np.random.default_rng(1).integers(15, 90, 50)).tolist()
    source = clip(tmp_path / "in.mkv", numbered(50), times=times, options={"g": "7"})
    alone, together = (shown(halve(source, suffix, jobs=jobs).path) for jobs in (1, 3))
    assert alone == together and len(first_showings(alone)) == 50


def keyframe_times(path):
    return [packet.pts * packet.time_base for packet in inspect(path).packets if packet.is_keyframe]


@pytest.mark.parametrize(
    ("codec", "settings"), [("h264", {}), ("h264", {"g": 20}), ("vp9", {"g": 20}), ("mpeg4", {"g": 20})]
)
def test_a_rung_that_is_made_again_has_the_same_keyframes(tmp_path, monkeypatch, codec, settings):
    monkeypatch.setattr(transcode, "_is_cheap_join", lambda times: len(times) > 25)
    noise = np.random.default_rng(0).integers(0, 256, (72, 64), np.uint8)
    scenes = [*frames(33), *(av.VideoFrame.from_ndarray(noise, "yuv420p") for _ in range(100))]
    source = clip(tmp_path / "in.mkv", scenes, options={"g": "15", "sc_threshold": "0"})
    rungs = [(tmp_path / "large.mp4", parse_size("100%")), (tmp_path / "small.mp4", parse_size("50%"))]
    for jobs in 3, 1:
        options = parse_file_options(device="cpu", codec=codec, encoder_options=settings, jobs=jobs, skip_existing=True)
        rungs[1][0].unlink(missing_ok=True)
        assert rescale(source, rungs, options)[1].status == "done"
    assert keyframe_times(rungs[0][0]) == keyframe_times(rungs[1][0])
    assert len(keyframe_times(rungs[0][0])) == (7 if settings else 3)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts"])
def test_a_stereo_layout_reads_back_or_is_named(tmp_path, halve, suffix):
    source = clip(tmp_path / "in.mkv", edit=lambda stream: stream.metadata.update(stereo_mode="left_right"))
    found = halve(source, suffix)
    is_side_by_side = found.header.coded_side_data.get("stereo_3d", b"")[:4] == struct.pack("=i", 1)
    # FFmpeg 9.0 reads the layout as unspecified from a file that has this box.
    is_read_everywhere = is_side_by_side and b"vexu" not in found.path.read_bytes()
    assert is_read_everywhere != ("stereo layout" in found.notes)


def test_a_stereo_layout_in_the_bitstream_is_named(tmp_path, halve):
    source = clip(tmp_path / "in.mp4", options={"x264-params": "frame-packing=3"})
    assert "left out the stereo layout" in halve(source).notes


def add_pgs(output):
    """One display set that shows nothing."""
    stream = output.add_mux_stream("hdmv_pgs_subtitle")
    composition = struct.pack(">BHHHBHBBBB", 0x16, 11, 64, 48, 0x10, 0, 0x80, 0, 0, 0)
    packet = av.Packet(composition + b"\x80\0\0")
    packet.pts = packet.dts = 3600
    packet.time_base, packet.stream = Fraction(1, 90000), stream
    return [packet]


@pytest.mark.parametrize(("suffix", "sound"), [(".mts", "ac3"), (".m2ts", "pcm_bluray")])
def test_a_camcorders_file_keeps_its_tracks(tmp_path, halve, suffix, sound):
    source = clip(tmp_path / "in.m2ts", frames(12), lambda output: add_sound(output, 0.48, sound), add_pgs)
    found = halve(source, suffix)
    assert [each.name for each in found.streams] == ["h264", sound, "pgssub"] and found.notes == ""
    data = found.path.read_bytes()
    assert len(data) % 192 == 0 and set(data[4::192]) == {0x47}


def test_sound_that_m2ts_cannot_declare_is_converted(tmp_path, halve):
    found = halve(clip(tmp_path / "in.mp4", None, add_sound), ".m2ts")
    assert found.streams[1].name == "ac3" and "converted audio" in found.notes
