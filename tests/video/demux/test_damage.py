"""Damage is called damage, and health is not."""

import os
import pickle
import random
import threading
from contextlib import closing, suppress
from fractions import Fraction

import av
import numpy as np
import pytest

import cudascale
from cudascale.video.demux.source import Source
from cudascale.video.report import DamagedFileError
from cudascale.video.runtime.runtime import Runtime
from cudascale.video.runtime.tasks import TaskGroup
from tests.video.media import add_sound, add_video, clip, frames, inspect, remux, write

NULL_PACKET = b"\x47\x1f\xff\x10".ljust(188, b"\xff")
COUNT = 40
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}
# For each name: the codecs of picture and sound, and the muxer's options.
KINDS = {
    "faststart.mp4": ("libx264", "aac", {"movflags": "faststart"}),
    "fragmented.mp4": ("libx264", "aac", FRAGMENTED),
    "a.mkv": ("libx264", "aac", {"cluster_time_limit": "300"}),
    "live.webm": ("libvpx", "libopus", {"live": "1"}),
    "a.ogv": ("libvpx", "libopus", {"page_duration": "100000"}),
    "a.wmv": ("wmv2", "mp2", {}),
    "a.mxf": ("mpeg2video", "pcm_s16le", {}),
    "a.y4m": ("rawvideo", None, {}),
    "a.flv": ("libx264", "aac", {}),
    "a.avi": ("mpeg4", "mp2", {}),
    "a.nut": ("mpeg4", "mp2", {}),
    "a.ivf": ("libvpx", None, {}),
    "a.vob": ("mpeg2video", "mp2", {}),
    "a.ts": ("libx264", "aac", {}),
    "a.m2ts": ("libx264", "ac3", {}),
    "a.h264": ("libx264", None, {}),
    "a.apng": ("apng", None, {}),
    "a.gif": ("gif", None, {}),
    "a.wtv": ("mpeg2video", "mp2", {}),
    "a.swf": ("flv", None, {}),
    "a.mjpeg": ("mjpeg", None, {}),
}
SPOILINGS = {
    "cut": lambda data, at, dice: data[:at],
    "zeroed tail": lambda data, at, dice: data[:at].ljust(len(data), b"\0"),
    "garbage tail": lambda data, at, dice: data[:at] + dice.randbytes(len(data) - at),
    "hole": lambda data, at, dice: data[:at] + bytes(8192) + data[at + 8192 :],
    "garbage": lambda data, at, dice: data[:at] + dice.randbytes(8192) + data[at + 8192 :],
}


def scale(source, target, **options):
    return cudascale.scale_file(source, target, **{"size": "50%", "device": "cpu"} | options)


def noise(count=COUNT, format="yuv420p"):
    dice = np.random.default_rng(0)
    for _ in range(count):
        yield av.VideoFrame.from_ndarray(dice.integers(0, 256, (48, 64, 3), np.uint8), "rgb24").reformat(format=format)


def tick_in_frames(stream):
    """SWF's muxer takes the time base for the frame rate."""
    stream.time_base = Fraction(1, 25)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")

    def make(name):
        codec, sound, muxing = KINDS[name]
        if not (path := folder / name).exists():
            parts = [lambda output: add_sound(output, COUNT / 25, sound)] if sound else []
            pictures = noise(format={"apng": "rgb24", "gif": "rgb8", "mjpeg": "yuvj420p"}.get(codec, "yuv420p"))
            options = {"g": "10", "bf": "0"} if codec in ("libx264", "libvpx") else {}
            edit = tick_in_frames if name == "a.swf" else None
            clip(path, pictures, *parts, muxing=muxing, codec=codec, options=options, edit=edit)
        return path

    return make


def audit(path, data=None, meanwhile=None):
    """What is found without decoding. A FIFO is fed with `data`, and any other file is given it."""

    def feed():
        with suppress(BrokenPipeError):
            path.write_bytes(data)

    feeder = threading.Thread(target=feed)
    if data is not None:
        feeder.start()
        feeder.join(0 if path.is_fifo() else None)
    with closing(Source(str(path), TaskGroup())) as source:
        if meanwhile:
            meanwhile()
        list(source.packets())
    if data is not None:
        feeder.join()
    return "; ".join(source.damage)


def is_reported(path, data):
    path.write_bytes(data)
    try:
        list(cudascale.read(path, width=8, height=8, device="cpu", jobs=1))
    except DamagedFileError:
        return True
    return False


@pytest.mark.parametrize("name", KINDS)
def test_each_spoiling_is_reported_and_health_is_not(tmp_path, healthy, name):
    data, dice = healthy(name).read_bytes(), random.Random(name)
    assert not is_reported(tmp_path / name, data)
    missed = []
    for spoiling, spoil in SPOILINGS.items():
        if name == "a.h264" and spoiling not in ("zeroed tail", "hole"):  # A raw stream has no lengths to go by.
            continue
        # The second half of a short WTV file is tables and padding.
        span = inspect(healthy(name)).packets[-1].pos if name == "a.wtv" else len(data)
        at = dice.randrange(span * 3 // 10, span * 6 // 10)
        if name == "a.wtv" and spoiling not in ("hole", "garbage"):  # Without its last sectors it cannot be opened.
            continue
        if not is_reported(tmp_path / name, spoil(data, at, dice)):
            missed.append((spoiling, at))
    assert not missed


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.ogv", "a.wmv", "a.flv", "a.nut", "a.y4m", "a.ts", "a.swf"])
def test_a_pipe_is_checked_like_a_file(tmp_path, healthy, name):
    data = healthy(name).read_bytes()
    os.mkfifo(pipe := tmp_path / name)
    assert not audit(pipe, data)
    for spoiling in "cut", "hole":
        assert audit(pipe, SPOILINGS[spoiling](data, len(data) // 2 + 1, None))


def test_a_gap_in_a_whole_wtv_recording_is_no_damage(tmp_path):
    assert not audit(clip(tmp_path / "in.wtv", frames(20), codec="mpeg2video", times=[*range(10), *range(50, 60)]))


def test_flat_pictures_and_padding_in_raw_mjpeg_are_no_damage(tmp_path):
    grey = av.VideoFrame.from_ndarray(np.full((480, 640, 3), 128, np.uint8), "rgb24").reformat(format="yuvj444p")
    picture = clip(tmp_path / "one.mjpeg", [grey], codec="mjpeg").read_bytes()
    assert bytes(2000) in picture
    assert not audit(tmp_path / "in.mjpeg", (picture + bytes(9000)) * 5)


def test_a_cut_file_whose_last_bytes_point_nowhere_still_opens(tmp_path, healthy):
    data = healthy("a.nut").read_bytes()
    assert audit(tmp_path / "in.nut", data[: len(data) // 2] + b"\x01" * 12)


@pytest.mark.parametrize("suffix", [".wmv", ".flv"])
def test_a_held_last_frame_is_no_damage_after_a_seek(tmp_path, suffix):
    source = clip(tmp_path / f"in{suffix}", frames(75), codec={".wmv": "wmv2", ".flv": "libx264"}[suffix], last=3000)
    assert sum(len(batch.times) for batch in cudascale.read(source, width=8, height=8, device="cpu", start=2)) == 25


@pytest.mark.parametrize("name", ["faststart.mp4", "fragmented.mp4", "a.mkv", "a.ogv", "a.wmv", "a.mxf", "a.avi"])
def test_a_trailer_after_a_finished_file_is_no_damage(tmp_path, healthy, name):
    for trailer in bytes(9000), b"SEFH" + random.Random(0).randbytes(9000), b"TAG".ljust(128, b"x"):
        assert not audit(tmp_path / name, healthy(name).read_bytes() + trailer)


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts", "a.vob", "a.flv", "live.webm"])
def test_padding_to_a_whole_block_is_no_damage(tmp_path, healthy, name):
    assert not audit(tmp_path / name, healthy(name).read_bytes() + bytes(1500))


@pytest.mark.parametrize("name", ["faststart.mp4", "a.mkv", "a.ogv", "a.wmv", "a.mxf", "a.avi", "a.flv", "a.y4m"])
def test_a_second_file_that_is_joined_on_is_read_or_reported(tmp_path, healthy, name):
    (source := tmp_path / name).write_bytes(healthy(name).read_bytes() * 2)
    try:
        assert scale(source, tmp_path / "out.mkv", codec="ffv1").frames == 2 * COUNT
    except DamagedFileError as error:
        assert error.report.frames >= COUNT


def test_a_download_that_stopped_between_fragments(tmp_path, healthy):
    data = healthy("fragmented.mp4").read_bytes()
    at = data.index(b"moof", len(data) // 3) - 4
    assert f"garbled at byte {at:,}" in audit(tmp_path / "in.mp4", data[:at].ljust(len(data), b"\0"))


@pytest.mark.parametrize(("name", "header"), [("a.ogv", 0), ("a.flv", 0), ("a.ivf", 0), ("a.avi", 8), ("a.wmv", 0)])
def test_a_cut_between_two_chunks(tmp_path, healthy, name, header):
    at = inspect(healthy(name)).packets[15].pos - header
    assert audit(tmp_path / name, healthy(name).read_bytes()[:at])


@pytest.mark.parametrize(("suffix", "codec"), [(".wmv", "wmv2"), (".flv", "flv"), (".mkv", "mpeg4"), (".mp4", "mpeg4")])
def test_a_held_last_frame_is_no_damage(tmp_path, suffix, codec):
    assert not audit(clip(tmp_path / f"in{suffix}", frames(25), codec=codec, last=3000))


@pytest.mark.parametrize(
    ("change", "word"),
    [(lambda data: data + NULL_PACKET, "grew"), (lambda data: data[:-1880], "shrank"), (bytes, "was rewritten")],
)
def test_an_input_that_changes_while_it_is_read(tmp_path, healthy, change, word):
    (source := tmp_path / "in.ts").write_bytes(data := healthy("a.ts").read_bytes())
    os.utime(source, (0, 0))
    assert f"it {word} while" in audit(source, meanwhile=lambda: source.write_bytes(change(data)))


def test_an_unsupported_matroska_track_is_no_damage(tmp_path, healthy):
    data = healthy("a.mkv").read_bytes()
    audio, buttons = b"\x83\x81\x02", b"\x83\x81\x12"  # the element that gives a track's type
    assert not audit(tmp_path / "in.mkv", data.replace(audio, buttons, 1))
    assert len(inspect(tmp_path / "in.mkv").streams) == 1


def test_laced_sound_is_no_damage_and_hides_none(tmp_path):
    source = clip(tmp_path / "in.mkv", frames(10), lambda output: add_sound(output, 0.4, "pcm_s16le"), codec="ffv1")
    data = bytearray(source.read_bytes())
    with av.open(source) as container:
        at, size = next((packet.pos, packet.size) for packet in container.demux(audio=0))
    # One byte gives the number of laces, and the rest is shared equally among them.
    laces = next(count for count in range(3, 256) if (size - 1) % count == 0)
    data[at + 3 : at + 5] = data[at + 3] | 0b100, laces - 1
    assert not audit(source, data)
    data[inspect(source).packets[-1].pos] = 0x89
    assert "packets cannot be read" in audit(source, data)


def decode_plainly(path, threads, **options):
    """Whether FFmpeg's decoder complains, and how many frames it gives."""
    complains, count = False, 0
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_type = "AUTO"
        stream.cctx.thread_count = threads
        stream.cctx.options = options
        for packet in container.demux():
            try:
                count += len(packet.decode())
            except av.FFmpegError:
                complains = True
    return complains, count


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("codec", ["libx265", "libvpx-vp9"])
def test_what_a_strict_decoder_sees_is_reported_and_costs_no_frame(tmp_path, monkeypatch, codec, threads):
    monkeypatch.setattr(Runtime, "decoder_threads", lambda *_: threads)
    source = clip(tmp_path / "in.mp4", frames(12, 160, 144), codec=codec)
    data, packets, seen = source.read_bytes(), inspect(source).packets, 0
    for seed in range(20):
        dice, spoiled = random.Random(seed), bytearray(data)
        packet = dice.choice(packets[1:])
        at = packet.pos + dice.randrange(6, min(packet.size, 24) - 2)
        spoiled[at : at + 2] = dice.randbytes(2)
        source.write_bytes(spoiled)
        count, is_damaged = 0, False
        try:
            for batch in cudascale.read(source, width=8, height=8, device="cpu", jobs=1):
                count += len(batch.times)
        except DamagedFileError:
            is_damaged = True
        complains, _ = decode_plainly(source, 1, err_detect="explode")
        seen += complains
        assert is_damaged or not complains, seed
        assert decode_plainly(source, threads)[1] <= count <= 12, seed
    assert seen


def test_a_garbled_message_before_an_hevc_picture_does_not_cost_the_picture(tmp_path):
    def with_message(packet):
        if packet.pts:
            return [packet]
        changed = av.Packet(b"\0\0\0\5\x4e\1\5\x7f\x80" + bytes(packet))  # It claims more bytes than it has.
        for name in "pts", "dts", "duration", "time_base", "is_keyframe":
            setattr(changed, name, getattr(packet, name))
        return [changed]

    whole = write(tmp_path / "whole.mp4", lambda output: add_video(output, frames(12, 160, 144), "libx265"))
    source = remux(whole, tmp_path / "in.mp4", with_message)
    assert decode_plainly(source, 1, err_detect="explode")[0]
    with pytest.raises(DamagedFileError) as raised:
        scale(source, tmp_path / "out.mkv")
    assert raised.value.report.frames == 12


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi", ".flv"])
def test_a_cut_off_input_gives_what_it_holds(tmp_path, suffix, device):
    muxing = {"movflags": "faststart"} if suffix == ".mp4" else None
    whole = clip(tmp_path / f"in{suffix}", frames(60), muxing=muxing)
    whole.write_bytes(whole.read_bytes()[: inspect(whole).packets[40].pos + 9])
    with pytest.raises(DamagedFileError, match=r"ends at 1\.\d+ s of 2\.4\d s|end is cut off") as raised:
        scale(whole, tmp_path / "out.mkv", device=device)
    report = pickle.loads(pickle.dumps(raised.value)).report
    assert (report.status, report.frames, len(inspect(tmp_path / "out.mkv").frames)) == ("damaged", 40, 40)


@pytest.mark.parametrize("live", ["0", "1"])
def test_matroska_damage_that_the_demuxer_passes_over(tmp_path, live):
    whole = clip(tmp_path / "whole.mkv", frames(30), codec="ffv1", muxing={"live": live, "cluster_time_limit": "200"})
    data, packets, source = whole.read_bytes(), inspect(whole).packets, tmp_path / "in.mkv"
    assert scale(whole, tmp_path / "a.mkv").status == "done"
    for spoiled, message in [
        (data[: packets[29].pos + 9], "cut off"),
        (data[: packets[14].pos - 3] + bytes(8) + data[packets[14].pos + 5 :], "garbled at byte"),
        (data[: packets[14].pos] + b"\x89" + data[packets[14].pos + 1 :], "packets cannot be read"),
    ]:
        source.write_bytes(spoiled)
        with pytest.raises(DamagedFileError, match=message):
            scale(source, tmp_path / "out.mkv", overwrite=True)


@pytest.mark.parametrize("suffix", [".ts", ".m2ts"])
@pytest.mark.parametrize("frame", [0, 12, 29])
def test_broadcast_damage_that_the_demuxer_passes_over(tmp_path, suffix, frame):
    whole = clip(tmp_path / f"whole{suffix}", frames(30), options={"g": "1"})
    data, source, size = whole.read_bytes(), tmp_path / f"in{suffix}", 188 if suffix == ".ts" else 192
    at = data.index(b"G", inspect(whole).packets[frame].pos // size * size + size - 188)
    start_code = data.index(b"\0\0\1\xe0", at)
    spoiled = [data[:at] + b"\0" + data[at + 1 :], data[:start_code] + b"\xff" + data[start_code + 1 :]]
    for each in spoiled + [data[:at] + data[at + size :]] * bool(frame):
        source.write_bytes(each)
        with pytest.raises(DamagedFileError):
            scale(source, tmp_path / "out.mkv", overwrite=True)


def test_a_frame_that_an_avi_index_lists_is_missed(tmp_path):
    source = clip(tmp_path / "in.avi", frames(30), codec="mjpeg", pix_fmt="yuvj420p")
    data, at = source.read_bytes(), inspect(source).packets[20].pos
    source.write_bytes(data[: at - 8] + b"JUNK" + data[at - 4 :])
    with pytest.raises(DamagedFileError, match="index lists"):
        scale(source, tmp_path / "out.mkv")


def test_a_frame_that_the_decoder_drops_in_silence_is_reported(tmp_path, device):
    source = clip(tmp_path / "in.mp4", frames(12, 160, 144), codec="libx265")
    packet, data = inspect(source).packets[-1], bytearray(source.read_bytes())
    data[packet.pos + 4] = 48 << 1  # a kind of unit that decoders must ignore
    source.write_bytes(data)
    with pytest.raises(DamagedFileError, match=f"missing near {float(packet.pts * packet.time_base):.2f} s"):
        scale(source, tmp_path / "out.mp4", device=device)


def test_a_garbled_picture_is_reported_with_its_time(tmp_path):
    source = clip(tmp_path / "in.mp4", frames(30), options={"g": "10", "bf": "0", "sc_threshold": "0"})
    packet, data = inspect(source).packets[20], bytearray(source.read_bytes())
    data[packet.pos + 12 : packet.pos + packet.size] = b"\xff" * (packet.size - 12)
    source.write_bytes(data)
    with pytest.raises(DamagedFileError, match=r"broken.* 0\.80 s"):
        scale(source, tmp_path / "out.mp4")


def test_a_track_that_begins_unannounced_is_reported(tmp_path):
    silent = clip(tmp_path / "a.ts", frames(250), options={"preset": "ultrafast"})
    later = clip(tmp_path / "b.ts", frames(25), add_sound)
    (source := tmp_path / "in.ts").write_bytes(
        silent.read_bytes() + later.read_bytes() + NULL_PACKET * 3000 + silent.read_bytes()
    )
    with pytest.raises(DamagedFileError, match="audio track 1 begins unannounced"):
        scale(source, tmp_path / "out.ts", preset="ultrafast")
