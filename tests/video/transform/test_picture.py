"""The picture comes out upright, with square pixels and the same colours."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import cudascale
from tests.video.media import add_video, clip, corners, filtered, frames, inspect, picture, rgb, write

HDR10 = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(40000000,50):max-cll=1500,400"


def hdr_clip(path):
    options = {"x265-params": f"log-level=none:{HDR10}"}
    tags = {"color_trc": 16, "color_primaries": 9, "colorspace": 9}
    return clip(path, frames(3, format="yuv420p10le"), codec="libx265", options=options, **tags)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring_are_applied_once(tmp_path, halve, degrees, mirror):
    source = clip(tmp_path / "in.mp4", edit=lambda stream: stream.set_display_rotation(degrees, hflip=mirror))
    shown = np.rot90(picture(), degrees // 90)[:, :: -1 if mirror else 1]
    found = halve(source)
    assert found.size == (shown.shape[1] // 2, shown.shape[0] // 2)
    assert corners(rgb(found.frames[0])) == corners(shown)
    assert "display_matrix" not in found.header.coded_side_data

    top_right = halve(source, size=None, crop=(shown.shape[1] - 16, 0, 16, 12))
    assert (top_right.size, corners(rgb(top_right.frames[0]))) == ((16, 12), corners(shown)[1] * 4)


def test_a_tilt_is_left_to_the_player(tmp_path, halve):
    found = halve(clip(tmp_path / "in.mp4", edit=lambda stream: stream.set_display_rotation(30)))
    assert (found.size, found.frames[0].rotation) == ((32, 24), pytest.approx(30, abs=1))


def test_a_container_crop_is_applied(tmp_path, halve):
    source = clip(tmp_path / "in.mov", codec="prores_ks", source=frames(format="yuv422p10le"), field_order=1)
    # The pixel-shape and field boxes make room for a clean aperture: the top left quarter.
    data = source.read_bytes()
    box = struct.pack(">I4s8i", 40, b"clap", 32, 1, 24, 1, -16, 1, -12, 1)
    at = data.rindex(b"fiel") - 4
    for name in b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"apch", b"apcn":
        if (start := data.rfind(name, data.rindex(b"moov"), at) - 4) > 0:
            data = data[:start] + (int.from_bytes(data[start : start + 4]) + 40).to_bytes(4) + data[start + 4 :]
    source.write_bytes(data[:at] + box + data[at:])
    found = halve(source)
    assert (found.size, corners(rgb(found.frames[0]))[:2]) == ((16, 12), "rr")
    assert "frame_cropping" not in found.header.coded_side_data


def test_pixels_become_square(tmp_path, halve):
    found = halve(clip(tmp_path / "in.mp4", sample_aspect_ratio=Fraction(3, 2)))
    assert (found.size, found.sample_aspect) == ((48, 24), 1)


@pytest.mark.parametrize(
    ("fit", "size", "top_corners"), [("pad", (96, 24), "kk"), ("crop", (96, 24), "rg"), ("inside", (32, 24), "rg")]
)
def test_another_shape_is_never_distorted_unasked(tmp_path, halve, fit, size, top_corners):
    found = halve(clip(tmp_path / "in.mp4"), size="96x24", **({} if fit == "pad" else {"fit": fit}))
    assert (found.size, corners(rgb(found.frames[0]))[:2]) == (size, top_corners)
    assert ("bars" in found.notes) == (fit == "pad")


def test_odd_and_tiny_sizes(tmp_path, halve):
    odd = clip(tmp_path / "in.webm", frames(width=33, height=21), codec="libvpx-vp9")
    assert halve(odd, size=None).size == halve(odd, size="33x21").size == (33, 21)
    assert halve(odd, ".mp4", size=None, codec="h264").size == (34, 22)
    with pytest.raises(cudascale.Error, match="34x22"):
        halve(odd, ".mp4", size="33x21", codec="h264")
    tiny = halve(clip(tmp_path / "in.mp4", codec="libx265"), size="2x2")
    assert (tiny.size, tiny.codec) == ((2, 2), "h264")


def test_full_range_stays_full(tmp_path, halve, device):
    levels = np.repeat(np.array([0, 255, 128], np.uint8), 24 * 64).reshape(72, 64)
    source = clip(tmp_path / "in.mp4", [av.VideoFrame.from_ndarray(levels, "yuvj420p")])
    (frame,) = halve(source, device=device).frames
    luma = cudascale.Frame.from_av(frame).planes[0].astype(int)
    assert (frame.color_range, luma[2, 2], luma[-2, 2]) == (2, pytest.approx(0, abs=2), pytest.approx(255, abs=2))


def test_untagged_hd_says_bt709_once_it_is_small(tmp_path, halve):
    source = clip(tmp_path / "in.mp4", frames(1, 1280, 16), colorspace=2)
    assert halve(source).header.colorspace == 1


@pytest.mark.parametrize(
    ("codec", "given", "suffix", "expected"),
    [
        ("png", "rgb24", ".mp4", ("h264", "yuv420p")),
        ("png", "gray", ".mp4", ("h264", "yuvj420p")),
        ("png", "rgb48be", ".mkv", ("ffv1", "gbrp16le")),
        ("png", "rgba", ".mov", ("prores", "yuva444p12le")),
        ("png", "rgba", ".webm", ("vp9", "yuva420p")),
        ("mjpeg", "yuvj422p", ".mp4", ("h264", "yuvj422p")),
        ("libx264", "yuv444p10le", ".mp4", ("h264", "yuv444p10le")),
        ("libx264", "yuv420p10le", ".webm", ("av1", "yuv420p10le")),
        ("libx265", "yuv422p12le", ".mov", ("hevc", "yuv422p12le")),
        ("prores_ks", "yuv422p10le", ".mov", ("prores", "yuv422p10le")),
        ("prores_ks", "yuv422p10le", ".mp4", ("hevc", "yuv422p10le")),
        ("rawvideo", "uyvy422", ".mp4", ("h264", "yuv422p")),
    ],
)
def test_the_default_codec_keeps_depth_subsampling_and_alpha(tmp_path, halve, codec, given, suffix, expected):
    found = halve(clip(tmp_path / "in.mov", frames(3, format=given), codec=codec), suffix)
    assert (found.codec, found.format, found.notes) == (*expected, "")
    assert given == "gray" or np.abs(rgb(found.frames[0])[2, 2] - picture()[4, 4]).max() < 12


@pytest.mark.parametrize("format", ["yuvj420p", "yuvj422p"])
def test_jpeg_chroma_stays_where_the_file_says_it_is(tmp_path, halve, format):
    ramp = np.dstack([np.tile(np.arange(0, 256, 8, np.uint8)[:, None], (16, 1, 1)).reshape(16, 32)] * 3) * np.uint8(
        [1, 0, 0]
    )
    frame = av.VideoFrame.from_ndarray(ramp, "rgb24").reformat(format=format)
    source = clip(tmp_path / "in.mov", [frame], codec="mjpeg", options={"qmax": "1", "qmin": "1"})
    pair = inspect(source).frames[0], halve(source, size="25%", crf=1).frames[0]
    before, after = (cudascale.to_tensor(each, width=8, height=4)[0, :, 2:6] * 255 for each in pair)
    assert abs(np.mean(after - before)) < 2


def test_a_palette_without_transparency_is_plain_colour(tmp_path, halve):
    palette = np.full((256, 4), (255, 200, 40, 40), np.uint8)
    frame = av.VideoFrame.from_ndarray((np.zeros((48, 64), np.uint8), palette), "pal8")
    found = halve(clip(tmp_path / "in.mov", [frame], codec="png"))
    assert (found.format, corners(rgb(found.frames[0]))) == ("yuv420p", "rrrr")


def test_vp9_transparency_is_kept_or_flattened(tmp_path, halve):
    pixels = np.dstack([picture(), np.repeat([255, 0], 24 * 64).reshape(48, 64).astype(np.uint8)])
    frame = av.VideoFrame.from_ndarray(pixels, "rgba").reformat(format="yuva420p")
    source = clip(tmp_path / "in.webm", [frame], codec="libvpx-vp9")
    alpha = halve(source).frames[0].to_ndarray(format="rgba")[..., 3]
    assert alpha[:8].min() > 245 and alpha[-8:].max() < 10
    flat = halve(source, ".mp4", background=255)
    assert corners(rgb(flat.frames[0])) == "rgww" and "flattened" in flat.notes


@pytest.mark.parametrize("codec", ["hevc", "h264", "av1"])
def test_hdr10_is_kept(tmp_path, halve, codec):
    (frame, *_) = halve(hdr_clip(tmp_path / "in.mp4"), codec=codec).frames
    display = struct.unpack_from("=20i", frame.side_data["MASTERING_DISPLAY_METADATA"])
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 4000]
    assert np.divide(display[::2], display[1::2]) == pytest.approx(expected, abs=1e-4)
    assert struct.unpack_from("=2I", frame.side_data["CONTENT_LIGHT_LEVEL"]) == (1500, 400)
    assert (frame.color_trc, frame.color_primaries, frame.colorspace) == (16, 9, 9)


def test_sdr_is_tone_mapped_from_the_files_peak(tmp_path, halve, device):
    source = hdr_clip(tmp_path / "in.mp4")
    found = halve(source, ".mkv", device=device, sdr=True, codec="ffv1")
    expected = cudascale.scale(inspect(source).frames[0], width=32, height=24, transfer="bt709", chroma_location="left")
    for ours, theirs in zip(*(cudascale.Frame.from_av(each).planes for each in (found.frames[0], expected))):
        assert np.abs(ours.astype(int) - theirs).max() <= 4
    assert (found.header.color_trc, found.header.color_primaries, found.header.colorspace) == (1, 1, 1)
    assert not found.header.coded_side_data and "tone-mapped" in found.notes


def test_dolby_vision_5_is_refused(tmp_path, halve):
    source = hdr_clip(tmp_path / "in.mp4")
    data = source.read_bytes()
    at = data.rindex(b"btrt")
    source.write_bytes(data[:at] + b"dvcC\1\0" + bytes([5 << 1, 0x35]) + data[at + 8 :])
    with pytest.raises(cudascale.Error, match="Dolby Vision profile 5"):
        halve(source)


@pytest.mark.parametrize(("order", "first"), [("tff", 40), ("bff", 200)])
def test_each_field_becomes_a_frame(tmp_path, halve, order, first):
    lines = np.tile(np.array([[40], [200]], np.uint8), (24, 64))
    woven = [av.VideoFrame.from_ndarray(lines + 8 * index, "gray").reformat(format="yuvj420p") for index in range(4)]
    source = clip(tmp_path / "in.mp4", filtered(woven, f"setfield={order}"), options={"flags": "+ildct+ilme"})
    found = halve(source)
    assert found.times == pytest.approx(np.arange(8) / 50) and "deinterlaced" in found.notes
    assert [rgb(frame).mean() for frame in found.frames[2:4]] == pytest.approx([first + 8, 248 - first], abs=10)
    assert not found.frames[0].interlaced_frame
    assert len(halve(source, deinterlace="frame").frames) == 4
    assert rgb(halve(source, deinterlace="off").frames[0]).mean() == pytest.approx(120, abs=6)


def test_a_change_of_size_or_format_loses_no_frame(tmp_path, halve, device):
    shapes = (64, 48, "yuv420p"), (128, 96, "yuv444p10le"), (48, 96, "yuv420p")
    parts = [clip(tmp_path / f"{index}.ts", frames(5, *shape)).read_bytes() for index, shape in enumerate(shapes)]
    (source := tmp_path / "in.h264").write_bytes(
        b"".join(bytes(packet) for index in range(len(parts)) for packet in inspect(tmp_path / f"{index}.ts").packets)
    )
    found = halve(source, ".mp4", device=device)
    assert [corners(rgb(frame)) for frame in found.frames] == ["rgbw"] * 10 + ["kkkk"] * 5
    assert "changes size" in found.notes and "changes pixel format" in found.notes


def test_a_change_of_pixel_shape_is_fitted(tmp_path, halve):
    parts = [clip(tmp_path / f"{shape}.h264", sample_aspect_ratio=shape).read_bytes() for shape in (2, 1)]
    (source := tmp_path / "in.h264").write_bytes(b"".join(parts))
    assert [corners(rgb(frame)) for frame in halve(source, ".mp4").frames] == ["rgbw"] * 6 + ["kkkk"] * 6


def test_every_video_stream_is_scaled(tmp_path, halve):
    source = write(
        tmp_path / "in.mkv",
        lambda output: add_video(output, frames(6)),
        lambda output: add_video(output, frames(4, 128, 64), "ffv1"),
    )
    second = inspect(halve(source).path, video=1)
    assert (second.size, second.codec, len(second.frames)) == ((64, 32), "ffv1", 4)


def test_scale_cuda_gives_that_filters_size_and_pixel_shape(tmp_path, halve):
    source = clip(tmp_path / "in.mp4")
    found = halve(source, size=None, scale_cuda="w=iw/2:h=ih:format=yuv444p")
    assert (found.size, found.sample_aspect, found.format) == ((32, 48), 2, "yuv444p")
    with pytest.raises(cudascale.Error, match="would lose the pixel shape"):
        halve(source, ".webm", size=None, scale_cuda="32:48")
    with pytest.raises(cudascale.InvalidValueError, match="not both"):
        halve(source, scale_cuda="32:48")
