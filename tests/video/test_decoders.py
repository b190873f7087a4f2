"""How decoders are lent, with a software decoder standing in for NVDEC."""

import weakref
from contextlib import closing
from types import SimpleNamespace

import pytest

from cudascale.video import decoder
from cudascale.video.source import Source
from cudascale.video.threads import Crew
from tests.video.media import clip, frames


class StandIn:
    crop_left = 0

    def __init__(self, software):
        self.options, self.open, self.flush_buffers = {}, software.open, software.flush_buffers
        self._software = software

    def decode(self, packet):
        frame = SimpleNamespace(format=SimpleNamespace(name="cuda"), crop_left=self.crop_left, crop_top=0)
        return [frame for _ in self._software.decode(packet)]


@pytest.fixture
def lender(tmp_path, monkeypatch):
    """Some decoders, and a function that has one decode a segment and returns it."""
    new_context = decoder.new_context
    monkeypatch.setattr(decoder, "use_device", lambda _: None)
    monkeypatch.setattr(decoder, "HWAccel", lambda *_, **__: StandIn)
    monkeypatch.setattr(decoder, "new_context", lambda name, header, wrap=lambda x: x: wrap(new_context(name, header)))
    with closing(Source(str(clip(tmp_path / "in.mp4", frames(8))), Crew())) as source:
        decoders, packets = decoder.Decoders(source.videos[0], "cuda:0"), [*source.packets(), None]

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
