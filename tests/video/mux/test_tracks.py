"""Everything in the file that is not the picture."""

import itertools
from functools import partial

import av
import numpy as np
import pytest
from av.stream import Disposition

import cudascale
from tests.video.media import add_sound, add_text, add_video, captions, clip, frames, inspect, with_captions, write

SUFFIXES = ".mp4", ".mov", ".mkv", ".webm", ".ts"
CREATED = "2020-02-03T04:05:06.000000Z"


def add_tags(output):
    output.metadata.update(title="Ünïcode <b> & 日本", creation_time=CREATED, camera="Box Brownie")
    chapter = {"time_base": av.AVRational(1, 1000)}
    output.set_chapters(
        [
            chapter | {"id": 1, "start": 0, "end": 120, "metadata": {"title": "One"}},
            chapter | {"id": 2, "start": 120, "end": 240, "metadata": {"title": "Two"}},
        ]
    )


def add_font(output):
    output.add_attachment("font.ttf", "font/ttf", b"not really a font")


def add_cover(output):
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, "rgb24"
    packets = encoder.encode(next(frames(format="rgb24"))) + encoder.encode(None)
    output.add_attachment("cover.png", "image/png", bytes(packets[0]))


def cover_of(path):
    with av.open(path) as container:
        return [
            bytes(each)
            for each in container.demux()
            if each.size and each.stream.disposition & Disposition.attached_pic
        ]


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    return clip(
        tmp_path_factory.mktemp("rich") / "in.mkv",
        frames(20),
        lambda output: add_sound(output, language="eng"),
        lambda output: add_sound(output, codec="pcm_s16le", language="deu", title="Commentary"),
        lambda output: add_text(output, forced=True, language="fra"),
        add_tags,
    )


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SUFFIXES, repeat=2)))
def test_every_container_in_every_direction(tmp_path, halve, rich, first, second):
    drop = ["subtitles"] * (".ts" in (first, second))
    cudascale.scale_file(rich, source := tmp_path / f"in{first}", device="cpu", preset="ultrafast", drop=drop)
    found = halve(source, second, preset="ultrafast")
    assert (found.report.status, len(found.frames)) == ("done", 20)
    assert [each.tags["language"] for each in found.streams if each.type == "audio"] in (["eng", "deu"], ["eng", "ger"])
    if not drop:
        assert found.cues == [(40, 80, "héllo")]
        assert [each["metadata"]["title"] for each in found.chapters] == ["One", "Two"]
        assert (found.tags["title"], found.tags["camera"]) == ("Ünïcode <b> & 日本", "Box Brownie")
        assert found.tags["creation_time"] == CREATED
        assert ".mov" in (first, second) or any(each.flags & Disposition.forced for each in found.streams)


def test_sound_is_copied_bit_for_bit(halve, rich):
    def sound(path):
        with av.open(path) as container:
            return [
                [bytes(packet) for packet in container.demux(audio=0)],
                container.streams.audio[1].metadata["title"],
            ]

    assert sound(halve(rich).path) == sound(rich)


def test_lossless_sound_that_must_be_converted_stays_lossless(tmp_path, halve):
    source = clip(tmp_path / "in.mkv", None, lambda output: add_sound(output, codec="flac"))
    found = halve(source, ".mov")
    before, after = (
        b"".join(frame.to_ndarray().tobytes() for frame in each.sound) for each in (inspect(source), found)
    )
    assert before == after and "to alac" in found.notes


def test_sound_that_changes_its_channels_is_converted_whole(tmp_path, halve):
    parts = [
        clip(
            tmp_path / "part.ts", frames(25), lambda out, layout=layout: add_sound(out, 0.96, "ac3", layout=layout)
        ).read_bytes()
        for layout in ("stereo", "5.1(side)")
    ]
    (source := tmp_path / "in.ts").write_bytes(b"".join(parts))
    assert sum(frame.samples for frame in halve(source, ".webm").sound) / 48000 == pytest.approx(1.95, abs=0.06)


def test_overlapping_subtitles_keep_their_times_in_mp4(tmp_path, halve):
    cues = (0, 200, "sign"), (50, 50, "speech"), (150, 100, "more")
    found = halve(clip(tmp_path / "in.mkv", None, lambda output: add_text(output, cues)), ".mp4")
    assert [(start, duration, text.split()) for start, duration, text in found.cues] == [
        (0, 50, ["sign"]),
        (50, 50, ["sign", "speech"]),
        (100, 50, ["sign"]),
        (150, 50, ["sign", "more"]),
        (200, 50, ["more"]),
    ]


@pytest.mark.parametrize(
    ("part", "suffix", "drop"), [(add_font, ".mp4", "attachments"), (add_text, ".ts", "subtitles")]
)
def test_what_would_be_lost_is_refused_before_anything_is_written(tmp_path, halve, part, suffix, drop):
    source = clip(tmp_path / "in.mkv", frames(20), part)
    with pytest.raises(cudascale.Error, match=f"write a .mkv file.*--drop {drop}"):
        halve(source, suffix)
    assert list(tmp_path.iterdir()) == [source]
    assert len(halve(source, suffix, drop=drop).streams) == 1
    assert [each.name for each in halve(source).streams] == [each.name for each in inspect(source).streams]


def test_dropping(halve, rich):
    found = halve(rich, drop=["audio", "metadata"])
    assert [(each.type, each.tags.get("language")) for each in found.streams] == [("video", None), ("subtitle", "fra")]
    assert not found.chapters and found.tags.keys() == {"encoder"}


def test_cover_art_is_copied_and_outranks_custom_tags(tmp_path, halve):
    source = clip(tmp_path / "in.mkv", None, add_cover, add_tags)
    as_mp4 = halve(source, ".mp4")
    assert "CAMERA" in as_mp4.notes and "title" in as_mp4.tags
    assert cover_of(as_mp4.path) == cover_of(halve(as_mp4.path, ".mkv").path) == cover_of(source) != []
    assert "left out cover art" in halve(source, ".webm").notes


@pytest.mark.parametrize("suffix", [".mkv", ".ts"])
def test_an_empty_track_does_no_harm(tmp_path, halve, suffix):
    source = clip(tmp_path / f"in{suffix}", frames(20), add_sound, lambda output: add_sound(output, 0, "mp2"))
    assert [each.type for each in halve(source).streams] == ["video", "audio", "audio"]
    assert len(halve(source, ".mp4").frames) == 20


@pytest.mark.parametrize("suffix", [".mov", ".mp4", ".mkv"])
def test_timecode(tmp_path, halve, suffix):
    source = clip(tmp_path / "in.mov", edit=lambda stream: stream.metadata.update(timecode="01:02:03:04"))
    found = halve(source, suffix)
    assert "01:02:03:04" in found.streams[0].tags.values() and not found.notes


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_captions_stay_with_their_frames(tmp_path, halve, codec, device):
    source = with_captions(clip(tmp_path / "plain.ts", frames(20)), tmp_path / "in.ts")
    expected = list(map(captions, inspect(source).frames))
    assert len(set(expected)) == 20
    assert list(map(captions, halve(source, ".mp4", codec=codec, device=device).frames)) == expected
    assert "left out closed captions" in halve(source, ".webm").notes


def test_a_stereo_layout_is_kept_or_named(tmp_path, halve):
    source = clip(tmp_path / "in.mkv", edit=lambda stream: stream.metadata.update(stereo_mode="top_bottom"))
    assert "stereo_3d" in halve(source, ".mp4").header.coded_side_data
    assert "left out the stereo layout" in halve(source, ".mp4", codec="hevc").notes


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "bin_data"), (".ts", "klv"), (".ts", "dvb_teletext")])
def test_tracks_that_cannot_be_decoded_are_copied_or_named(tmp_path, halve, suffix, codec):
    payload = b"\x10" + bytes(range(138))

    def add_data(output):
        stream = output.add_mux_stream(codec, time_base=av.AVRational(1, 1000))
        stream.metadata["handler_name"] = "GoPro MET"
        packet = av.Packet(payload)
        packet.pts, packet.dts, packet.duration, packet.stream = 0, 0, 800, stream
        packet.time_base = av.AVRational(1, 1000)
        return [packet]

    source = clip(tmp_path / f"in{suffix}", frames(20), add_data, add_tags)
    with av.open(halve(source).path) as result:
        assert result.streams[1].name == codec
        assert [bytes(packet) for packet in result.demux(result.streams[1]) if packet.size] == [payload]
    if codec == "dvb_teletext":
        with pytest.raises(cudascale.Error, match=r"write a \.ts file"):
            halve(source, ".mkv")
    else:
        assert halve(source, ".mkv").notes == f"left out data track 1 ({codec})"


def test_mp4_starts_fast_and_names_hevc_as_apple_wants(tmp_path, halve):
    found = halve(clip(tmp_path / "in.mp4", codec="libx265"))
    data = found.path.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat") and found.header.codec_tag == "hvc1"


def samples(path):
    return b"".join(
        packed.to_ndarray().tobytes()
        for frame in inspect(path).sound
        for packed in av.AudioResampler("s32", frame.layout).resample(frame)
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("in.avi", "pcm_s16le", "stereo"),
        ("in.mkv", "pcm_s24le", "5.1"),
        ("in.mkv", "wavpack", "7.1"),
        ("in.mkv", "flac", "quad"),
    ],
)
def test_lossless_sound_keeps_every_sample_of_every_channel(tmp_path, halve, name, codec, layout, suffix):
    def add_noise(output):
        stream = output.add_stream(codec, 48000, layout=layout)
        noise = np.random.default_rng(0).integers(-9999, 9999, (1, 9600 * stream.cctx.channels), np.int16)
        frame = av.AudioFrame.from_ndarray(noise, "s16", layout)
        frame.sample_rate, frame.pts = 48000, 0
        return stream.encode(frame) + stream.encode(None)

    source = clip(tmp_path / name, None, add_noise)
    assert samples(halve(source, suffix).path) == samples(source)


def test_sound_that_mp4_cannot_describe_is_refused_before_the_work(tmp_path, halve):
    def add_channels(output):
        stream = output.add_stream("pcm_s16le", 48000, layout="16 channels")
        packet = av.Packet(bytes(3200))
        packet.pts, packet.time_base, packet.stream = 0, av.AVRational(1, 48000), stream
        return [packet]

    source = clip(tmp_path / "in.mkv", None, add_channels)
    with pytest.raises(cudascale.Error, match=r"MP4 cannot hold audio.* in 16 channels"):
        halve(source, ".mp4", dry_run=True)


def test_converted_sound_keeps_its_bass_channel(tmp_path, halve):
    source = clip(tmp_path / "in.mkv", None, lambda output: add_sound(output, codec="ac3", layout="2.1"))
    assert halve(source, ".webm").sound[0].layout.name == "5.1"


@pytest.mark.parametrize("codec", ["pcm_mulaw", "adpcm_ima_wav"])
def test_matroska_holds_the_sound_of_an_old_avi_as_it_is(tmp_path, halve, codec):
    source = clip(tmp_path / "in.avi", None, lambda output: add_sound(output, codec=codec))
    found = halve(source, ".mkv")
    assert not found.notes and samples(found.path) == samples(source)


@pytest.mark.parametrize("suffix", [".ts", ".mkv", ".mp4"])
def test_a_broadcast_keeps_the_name_of_its_channel(tmp_path, halve, suffix):
    source = clip(tmp_path / "in.ts", None, lambda output: output.metadata.update(service_name="Channel One"))
    found = halve(source, suffix)
    with av.open(found.path) as result:
        tags = result.programs[0].metadata if suffix == ".ts" else found.tags
        assert (tags["service_name"], found.notes) == ("Channel One", "")


def test_an_old_container_is_not_given_an_archival_codec(tmp_path, halve):
    source = clip(tmp_path / "in.mov", frames(format="rgba"), codec="png")
    assert halve(source, ".flv").codec == "h264"
    with pytest.raises(cudascale.Error, match=r"write an \.mp4"):
        halve(source, ".gif")


def test_a_container_that_holds_no_such_video_does_not_blame_the_sound(tmp_path, halve):
    with pytest.raises(cudascale.Error, match="gif cannot hold h264 video"):
        halve(clip(tmp_path / "in.mp4", None, add_sound), ".gif")


def test_an_mxf_master_is_read_but_not_written(tmp_path, halve):
    source = clip(tmp_path / "in.mxf", None, partial(add_sound, codec="pcm_s24le"), codec="mpeg2video")
    assert len(halve(source, ".mov").frames) == 6
    with pytest.raises(cudascale.Error, match=r"'mxf' is not a container.*\.mov"):
        halve(source, drop=["audio"])


def test_a_dvd_subtitle_that_first_comes_late_is_kept(tmp_path, halve):
    picture = b"\0\x0c\0\6\0\0\0\0\0\6\1\xff"

    def add_subtitle(output):
        packet = av.Packet(picture)
        packet.stream = output.add_mux_stream("dvd_subtitle", time_base=av.AVRational(1, 1000))
        packet.pts, packet.dts, packet.time_base = 20_000, 20_000, av.AVRational(1, 1000)
        return [packet]

    video = partial(add_video, source=frames(1000, 320, 240), codec="mpeg2video", options={"g": "1"})
    found = halve(write(tmp_path / "in.vob", video, add_subtitle, format="dvd"), ".mkv", preset="ultrafast")
    with av.open(found.path) as result:
        assert [bytes(packet) for packet in result.demux(subtitles=0) if packet.size] == [picture]
    assert len(found.frames) == 1000


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("layouts", [("stereo", "5.1") * 2, ("5.1", "mono", "5.1")])
def test_broadcast_aac_that_changes_its_channels_is_heard_throughout(tmp_path, halve, layouts, suffix):
    parts = [
        clip(tmp_path / "part.ts", frames(25), partial(add_sound, seconds=0.96, layout=layout)).read_bytes()
        for layout in layouts
    ]
    (source := tmp_path / "in.ts").write_bytes(b"".join(parts))
    found, before = halve(source, suffix), inspect(source).sound
    assert len(found.sound) == len(before) and "converted part of audio track 1" in found.notes
    assert {frame.layout.name for frame in found.sound} == {layouts[0]}
    assert np.mean([np.abs(frame.to_ndarray()).max() > 0.1 for frame in found.sound]) > 0.95
    assert min(np.diff([frame.time for frame in found.sound])) > 0.02
