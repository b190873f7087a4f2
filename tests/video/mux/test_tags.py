"""Metadata that no muxer carries over by itself."""

from uuid import UUID

import av
import pytest

from tests.video.media import clip, frames, remux

RECORDED = "2004-07-25T13:45:59.000000Z"
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/">Ünïcode 日本</x:xmpmeta>'


def dv_tape(path, **tags):
    """FFmpeg's DV muxer writes the creation time into each frame, as a camera does."""
    return clip(path, frames(2, 720, 576), lambda output: output.metadata.update(tags), codec="dvvideo")


@pytest.mark.parametrize("container", [".dv", ".avi", ".mov"])
def test_the_recording_date_of_dv_becomes_the_creation_time(tmp_path, halve, container):
    source = dv_tape(tmp_path / "tape.dv", creation_time=RECORDED)
    if container != ".dv":
        source = remux(source, tmp_path / f"in{container}", lambda packet: [packet])
    assert halve(source, ".mp4", "64x48").tags["creation_time"] == RECORDED
    assert "creation_time" not in halve(source, ".mp4", "64x48", drop=["metadata"]).tags


def test_dv_without_a_date_gets_none(tmp_path, halve):
    assert "creation_time" not in halve(dv_tape(tmp_path / "tape.dv"), ".mkv", "64x48").tags


def test_a_captured_tape_keeps_both_its_dates(tmp_path, halve):
    captured = "2020-02-03T04:05:06.000000Z"
    with (
        av.open(dv_tape(tmp_path / "tape.dv", creation_time=RECORDED)) as tape,
        av.open(tmp_path / "in.mov", "w") as new,
    ):
        new.metadata["creation_time"] = captured
        stream = new.add_stream_from_template(tape.streams.video[0], opaque=True)
        packet = next(tape.demux())
        packet.stream = stream
        new.mux(packet)
    tags = halve(tmp_path / "in.mov", ".mp4", "64x48").tags
    assert (tags["creation_time"], tags["date_recorded"]) == (captured, RECORDED)


@pytest.mark.parametrize(
    ("packs", "expected"),
    [
        ("18 04 201207 19 25134559", "2012-07-25T11:45:59.000000Z"),
        ("18 2b 201207 19 25234559", "2012-07-26T05:15:59.000000Z"),
        ("18 ff 201207 19 25134559", "2012-07-25T13:45:59.000000Z"),
        ("18 ff ffffff 19 ffffffff", None),
        ("70 01 020304 71 01020304", None),
    ],
)
def test_the_recording_date_of_avchd_becomes_the_creation_time(tmp_path, halve, packs, expected):
    message = UUID("17ee8c60-f84d-11d9-8cd6-0800200c9a66").bytes + b"MDPM\2" + bytes.fromhex(packs)

    def add_message(packet):
        data = bytes(packet)
        at = data.index(b"\0\0\1", 4)
        changed = av.Packet(data[:at] + b"\0\0\1\6\5" + bytes([len(message)]) + message + b"\x80" + data[at:])
        for name in "pts", "dts", "duration", "time_base", "is_keyframe":
            setattr(changed, name, getattr(packet, name))
        return [changed]

    source = remux(clip(tmp_path / "plain.ts"), tmp_path / "in.mts", add_message)
    assert halve(source, ".mp4").tags.get("creation_time") == expected


def xmp_of(path):
    with av.open(path, container_options={"export_xmp": "1"}) as container:
        return container.metadata.get("xmp")


def test_xmp_is_kept_or_named(tmp_path, halve):
    source, box = clip(tmp_path / "in.mp4"), b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + XMP.encode()
    source.write_bytes(source.read_bytes() + (4 + len(box)).to_bytes(4) + box)
    found = halve(source)
    assert (xmp_of(found.path), found.notes) == (XMP, "") and box in found.path.read_bytes()
    assert "left out the XMP" in halve(source, ".mkv").notes
    assert xmp_of(halve(source, drop=["metadata"]).path) is None
