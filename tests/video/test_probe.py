"""`probe` says what decoding would, without decoding."""

import dataclasses
import pickle
import weakref
from contextlib import closing
from fractions import Fraction

import av
import pytest

import cudascale
from cudascale.video.demux import first_frame
from cudascale.video.demux.demuxer import Demuxer
from cudascale.video.demux.source import Source
from cudascale.video.io.input import Input
from cudascale.video.runtime.tasks import TaskGroup
from tests.video.media import add_sound, add_text, clip, filtered, frames, remux, with_captions

HDR = "log-level=none:master-display=G(1,2)B(3,4)R(5,6)WP(7,8)L(10000000,50):max-cll=900,300"
TAGS = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 2}


def cut(path, codec, options):
    """Begins with the second keyframe of an open GOP."""
    keys = []

    def change(packet):
        if packet.is_keyframe:
            keys.append(packet)
        return [packet] if len(keys) > 1 else []

    return remux(clip(path.with_stem("whole"), frames(30), codec=codec, options=options), path, change)


def retagged(path):
    """The container contradicts the bitstream."""
    with av.open(clip(path.with_stem("plain"), **TAGS)) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams[0], opaque=True)
        stream.cctx.colorspace = stream.cctx.color_primaries = stream.cctx.color_trc = stream.cctx.color_range = 1
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)
    return path


HEADERS_SUFFICE = {
    "sound": lambda path: clip(path, frames(40), add_sound),
    "one frame": lambda path: clip(path, frames(1)),
    "no B-frames": lambda path: clip(path, options={"bf": "0", "slices": "3", "coder": "cavlc"}),
    "tags": lambda path: clip(path, frames(6, 70, 50, "yuv422p10le"), sample_aspect_ratio=Fraction(4, 3), **TAGS),
    "retagged": retagged,
    "captions": lambda path: with_captions(clip(path.with_name("plain.ts")), path),
    "HDR": lambda path: clip(path, frames(6, 128, 96, "yuv420p10le"), codec="libx265", options={"x265-params": HDR}),
}
MUST_DECODE = {
    "fields": lambda path: clip(path, filtered(frames(), "setfield=bff"), options={"flags": "+ildct+ilme"}),
    "open H.264": lambda path: cut(path, "libx264", {"x264-params": "open-gop=1:keyint=10:b-adapt=0:scenecut=0"}),
    "open HEVC": lambda path: cut(path, "libx265", {"x265-params": "log-level=none:keyint=10:b-adapt=0:bframes=3"}),
}


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("kind", HEADERS_SUFFICE | MUST_DECODE)
def test_the_headers_say_what_decoding_does(tmp_path, monkeypatch, kind, suffix):
    path = (HEADERS_SUFFICE | MUST_DECODE)[kind](tmp_path / f"in.{suffix}")
    with monkeypatch.context() as patch:
        patch.setattr(first_frame, "_KEY_SLICES", {})
        with closing(Source(str(path), TaskGroup(), as_template=True)) as decoded:
            expected = decoded.info
    if kind in HEADERS_SUFFICE:
        monkeypatch.delattr(first_frame.FirstFrame, "_decode")
    found = cudascale.probe(path)
    assert vars(found.videos[0]) == vars(expected.videos[0]) and found == expected


def test_opening_an_mp4_decodes_nothing_and_gives_the_same_packets(tmp_path):
    input = Input.of(clip(tmp_path / "in.mp4", frames(40), add_sound))

    def packets(demuxer):
        with closing(demuxer):
            return [(each.pts, each.dts, each.duration, bytes(each)) for each in iter(demuxer.read, None)]

    first = Demuxer(input)
    assert first.container.streams.video[0].cctx.pix_fmt is None
    assert packets(first) == packets(Demuxer(input, first.options)) == packets(Demuxer(input, as_template=True))


def test_what_probe_tells(tmp_path):
    sound = lambda output: add_sound(output, 2, language="fra")  # noqa: E731
    info = cudascale.probe(clip(tmp_path / "in.mkv", frames(50, format="yuv420p10le"), sound, add_text, **TAGS))
    (video,) = info.videos
    assert isinstance(info, cudascale.MediaInfo) and info.duration == pytest.approx(2, abs=0.05)
    assert (video.width, video.height, video.fps, video.codec) == (64, 48, 25, "h264")
    assert (video.matrix, video.range, video.transfer, video.primaries) == ("bt2020", "full", "pq", "bt2020")
    assert [(track.type, track.codec) for track in info.tracks] == [("audio", "aac"), ("subtitle", "ass")]
    assert repr(video).startswith("VideoInfo(track 0: h264 64x48 yuv420p10, 25 fps, matrix=bt2020")
    assert repr(info.tracks[0]) == "TrackInfo(audio track 1 (aac), 48000 Hz, channels=1, language='fra')"
    assert len(repr(info)) < 400 and pickle.loads(pickle.dumps(info)) == info
    with pytest.raises(dataclasses.FrozenInstanceError):
        video.width = 1


def test_a_source_is_freed_without_the_garbage_collector(tmp_path):
    """It holds packets, and perhaps a whole file's bytes."""
    with closing(Source(str(clip(tmp_path / "in.mp4")), TaskGroup())) as source:
        input = weakref.ref(source.demuxer.input)
    del source
    assert input() is None


def test_an_error_names_the_input(tmp_path):
    with pytest.raises(cudascale.FileError, match=r"gone\.mp4: .*No such file"):
        cudascale.probe(tmp_path / "gone.mp4")
