"""How decoders are lent and give way, mostly with a software decoder standing in for NVDEC."""

import random
import weakref
from contextlib import closing
from types import SimpleNamespace

import av
import numpy as np
import pytest

import cudascale
from cudascale.video.decode import decoder
from cudascale.video.demux.source import Source
from cudascale.video.runtime.machine import Machine
from cudascale.video.runtime.tasks import TaskGroup
from tests.video.media import add_video, clip, frames, inspect, write

ON_A_GPU = SimpleNamespace(device="cuda:0", machine=Machine(), use_device=lambda: None, decoder_threads=lambda _: 1)


class StandIn:
    crop_left = 0
    width, height = 64, 48
    sizes_from = None
    """A pts, and the size that frames claim from there on."""

    def __init__(self, software):
        self.options, self.open, self.flush_buffers = {}, software.open, software.flush_buffers
        self._software = software

    def decode(self, packet):
        return [self._on_gpu(frame) for frame in self._software.decode(packet)]

    def _on_gpu(self, frame):
        is_resized = self.sizes_from and frame.pts >= self.sizes_from[0]
        width, height = self.sizes_from[1] if is_resized else (frame.width, frame.height)
        same = {"pts": frame.pts, "key_frame": frame.key_frame, "crop_top": 0, "to_ndarray": frame.to_ndarray}
        same["interlaced_frame"] = False
        cuda = SimpleNamespace(name="cuda")
        return SimpleNamespace(format=cuda, width=width, height=height, crop_left=self.crop_left, **same)


@pytest.fixture
def stand_in(monkeypatch):
    new_decoder = decoder.new_decoder
    monkeypatch.setattr(decoder, "cuda_hwaccel", lambda *_, **__: StandIn)
    monkeypatch.setattr(decoder, "new_decoder", lambda name, header, wrap=lambda x: x: wrap(new_decoder(name, header)))


@pytest.fixture
def lender(tmp_path, stand_in):
    """Some decoders, and a function that has one decode a segment and returns it."""
    with closing(Source(str(clip(tmp_path / "in.mp4", frames(8))), TaskGroup())) as source:
        decoders, packets = decoder.DecoderPool(source.videos[0], ON_A_GPU, source), [*source.packets(), None]

        def work(is_last=False):
            with decoders.lend(1, is_last) as lent:
                assert sum(len(list(lent.decode(packet))) for packet in packets) == 8
            return lent

        yield decoders, work


def test_a_decoder_serves_each_segment_and_is_freed_after_the_last(lender):
    _, work = lender
    first = weakref.ref(work())
    assert work() is first() is work(is_last=True)
    assert first() is None


def test_closing_frees_the_spare_ones(lender):
    decoders, work = lender
    spare = weakref.ref(work())
    assert spare().name == "nvdec"
    decoders.close()
    assert spare() is None


def test_a_used_decoder_still_gives_way_where_nvdec_no_longer_suits(lender, monkeypatch):
    _, work = lender
    assert work().name == "nvdec"
    monkeypatch.setattr(StandIn, "crop_left", 32)
    assert work().name == "h264"


@pytest.mark.parametrize("size", [(63, 48), (64, 47), (32, 24)])
@pytest.mark.parametrize(("codec", "first"), [("libvpx-vp9", 3), ("libvpx-vp9", 133), ("libx264", 147)])
def test_software_takes_over_between_keyframes_with_no_frame_lost(tmp_path, stand_in, monkeypatch, size, codec, first):
    path = clip(tmp_path / "in.mkv", frames(150), codec=codec, options={"g": "20"})
    expected = inspect(path).frames
    monkeypatch.setattr(StandIn, "sizes_from", (expected[first].pts, size))
    with closing(Source(str(path), TaskGroup())) as source:
        used = decoder.Decoder(source.videos[0], ON_A_GPU, 2)
        found = [frame for packet in [*source.packets(), None] for frame in used.decode(packet)]
    assert [frame.pts for frame in found] == [frame.pts for frame in expected] and not used.errors
    assert found[0].format.name == "cuda" and all(frame.format.name == "yuv420p" for frame in found[first:])
    assert all(np.array_equal(ours.to_ndarray(), plain.to_ndarray()) for ours, plain in zip(found, expected))


def textured(width, height, format, count=4):
    """Colour that differs from each pixel to the next, so that chroma in the wrong place shows."""
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    for index in range(count):
        yield av.VideoFrame.from_ndarray(np.roll(image, 2 * index, axis=1), "rgb24").reformat(format=format)


def assert_same_as_software(source, target):
    """Returns the decoder's name. At the source's own size and format, FFV1 keeps what it decoded."""
    report = cudascale.scale_file(source, target, codec="ffv1", device="cuda", jobs=1, overwrite=True)
    expected, found = inspect(source).frames, inspect(target).frames
    assert len(found) == len(expected)
    for ours, plain in zip(found, expected):
        assert (ours.width, ours.height) == (plain.width, plain.height)
        assert np.array_equal(ours.to_ndarray(format="yuv444p16le"), plain.to_ndarray(format="yuv444p16le"))
    return report.decoder


# The encoder, the format, whether the two allow odd sizes, and whether every card's NVDEC takes them.
NVDEC_STREAMS = [
    ("libx264", "yuv420p", False, True),
    ("libx264", "yuv420p10le", False, False),
    ("libx264", "yuv422p", False, False),
    ("libx265", "yuv420p", False, True),
    ("libx265", "yuv420p10le", False, True),
    ("libx265", "yuv420p12le", False, True),
    ("libx265", "yuv422p10le", False, False),
    ("libx265", "yuv444p", True, False),
    ("libx265", "yuv444p10le", True, False),
    ("libx265", "yuv444p12le", True, False),
    ("libvpx-vp9", "yuv420p", True, True),
    ("libvpx-vp9", "yuv420p10le", True, False),
    ("libsvtav1", "yuv420p", True, False),
    ("libsvtav1", "yuv420p10le", True, False),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("codec", "format", "may_be_odd", "every_card"), NVDEC_STREAMS)
def test_nvdec_gives_the_frames_that_software_does(tmp_path, codec, format, may_be_odd, every_card):
    if format not in [each.name for each in av.Codec(codec, "w").video_formats]:
        pytest.skip(f"this build of {codec} cannot make {format}")
    dice = random.Random(codec + format)
    for odd_width, odd_height in [(0, 0), (0, 0), (1, 0), (0, 1), (1, 1)] if may_be_odd else [(0, 0)] * 3:
        width, height = 2 * dice.randint(80, 220) + odd_width, 2 * dice.randint(80, 150) + odd_height
        source = clip(tmp_path / f"{width}x{height}.mkv", textured(width, height, format), codec=codec)
        name = assert_same_as_software(source, tmp_path / "out.mkv")
        if odd_width or odd_height:
            assert name != "nvdec", source.name
        elif every_card:
            assert name == "nvdec", source.name


@pytest.mark.gpu
def test_a_stream_that_changes_to_an_odd_size_leaves_nvdec(tmp_path):
    def two_sizes(output):
        packets = add_video(output, textured(320, 240, "yuv420p"), "libvpx-vp9")
        odd = clip(tmp_path / "odd.webm", textured(323, 241, "yuv420p"), codec="libvpx-vp9", times=range(160, 320, 40))
        for packet in (later := inspect(odd).packets):
            packet.stream = output.streams[0]
        return packets + later

    source = write(tmp_path / "in.webm", two_sizes)
    on_gpu, on_cpu = (
        [batch.data for batch in cudascale.read(source, width=320, height=240, dtype="uint8", device=device, jobs=1)]
        for device in ("cuda", "cpu")
    )
    found, expected = np.concatenate([data.get() for data in on_gpu]), np.concatenate(on_cpu)
    assert len(found) == 8 and np.abs(found.astype(int) - expected).max() <= 3
