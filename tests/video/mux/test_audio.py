"""Audio stays what it was, when it was."""

import struct
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest

import cudascale
from tests.video.media import clip, frames, inspect, remux

BEEP_SECONDS = 0.1
IN_STEP = 0.035


def add_beeps(output, beeps, seconds, codec, rate=48000, layout="mono", start=0):
    stream = output.add_stream(codec, rate, layout=layout)
    time = start + np.arange(round(seconds * rate)) / rate
    is_loud = np.any([(time >= beep) & (time < beep + BEEP_SECONDS) for beep in beeps], axis=0)
    tone = (np.sin(time * 6000) * 25000 * is_loud).astype(np.int16)
    packets = []
    for at in range(0, len(tone), 480):
        frame = av.AudioFrame.from_ndarray(tone[None, at : at + 480], "s16", "mono")
        frame.sample_rate, frame.pts, frame.time_base = rate, round(start * rate) + at, Fraction(1, rate)
        packets += stream.encode(frame)
    return packets + stream.encode(None)


def beeping(path, beeps, seconds, codec, muxing=None, **audio):
    times = [round(1000 * audio.get("start", 0)) + 40 * index for index in range(round(25 * seconds))]
    part = partial(add_beeps, beeps=beeps, seconds=seconds, codec=codec, **audio)
    return clip(path, frames(len(times)), part, muxing=muxing, times=times, options={"g": "25", "bf": "0"})


def channels_of(frame):
    """A row for each channel, from -1 to 1."""
    samples = frame.to_ndarray().astype(float)
    samples = samples if frame.format.is_planar else samples.reshape(-1, frame.layout.nb_channels).T
    if frame.format.name.startswith("u8"):
        return samples / 128 - 1
    return samples / 2 ** (frame.format.bits - 1) if frame.format.name.startswith("s") else samples


def beeps_in(path):
    """When each is heard, in seconds from the first picture. AVI has no timestamps, and plays both from zero."""
    found, loud, time = inspect(path), [], 0
    for frame in found.sound:
        time = time if path.suffix == ".avi" else frame.time - found.times[0]
        loud += list(time + np.flatnonzero(abs(channels_of(frame)).max(0) > 0.2) / frame.sample_rate)
        time += frame.samples / frame.sample_rate
    return [now for before, now in zip([-1, *loud], loud) if now - before > BEEP_SECONDS]


def audio_packets(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(audio=0) if packet.size]


def retimed(source, target, change):
    """`change` takes the milliseconds of an audio packet in Matroska, and returns new ones, or None to drop it."""

    def apply(packet):
        if packet.stream.type == "audio":
            packet.pts = packet.dts = change(packet.pts)
        return [] if packet.pts is None else [packet]

    return remux(source, target, apply)


@pytest.mark.parametrize(
    ("codec", "suffix", "is_copied"),
    [
        ("pcm_s16le", ".mp4", True),
        ("pcm_s24le", ".mov", True),
        ("pcm_u8", ".mov", True),
        ("pcm_s16le", ".avi", True),
        ("aac", ".avi", True),
        ("libmp3lame", ".avi", True),
        ("ac3", ".avi", True),
        ("alac", ".avi", False),
        ("pcm_s16le", ".webm", False),
        ("flac", ".mov", False),
    ],
)
def test_a_gap_and_a_late_start_are_not_closed_up(tmp_path, halve, codec, suffix, is_copied):
    whole = beeping(tmp_path / "whole.mkv", [0.5, 1.6], 2, codec)
    source = retimed(whole, tmp_path / "in.mkv", lambda time: None if time < 250 or 800 < time < 1400 else time)
    found = halve(source, suffix)
    assert beeps_in(found.path) == pytest.approx([0.5, 1.6], abs=IN_STEP)
    assert "gaps in audio track 1" in found.notes and ("converted" not in found.notes) == is_copied


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_container_with_timestamps_gets_an_exact_copy_across_a_gap(tmp_path, halve, suffix):
    whole = beeping(tmp_path / "whole.mkv", [0.5, 1.6], 2, "ac3")
    source = retimed(whole, tmp_path / "in.mkv", lambda time: None if 800 < time < 1400 else time)
    found = halve(source, suffix)
    assert beeps_in(found.path) == pytest.approx([0.5, 1.6], abs=0.01)
    assert audio_packets(found.path) == audio_packets(source) and not found.notes


@pytest.mark.parametrize(("codec", "suffix"), [("pcm_s16le", ".mov"), ("mp2", ".avi"), ("pcm_s16le", ".webm")])
def test_an_overlap_does_not_delay_what_follows(tmp_path, halve, codec, suffix):
    whole = beeping(tmp_path / "whole.mkv", [0.2, 1.6], 2, codec)
    source = retimed(whole, tmp_path / "in.mkv", lambda time: time - int(np.clip(time - 500, 0, 600)) // 3)
    found = halve(source, suffix)
    assert beeps_in(found.path) == pytest.approx([0.2, 1.4], abs=IN_STEP)
    assert "overlaps from audio track 1" in found.notes


def test_uneven_timestamps_on_unbroken_audio_change_no_sample(tmp_path, halve):
    whole = beeping(tmp_path / "whole.mkv", [0.5, 1.5], 2, "pcm_s16le")
    source = retimed(whole, tmp_path / "in.mkv", lambda time: time - time % 50)
    found = halve(source, ".mov")
    assert b"".join(audio_packets(found.path)) == b"".join(audio_packets(whole)) and not found.notes


def test_a_long_pause_in_converted_audio_is_not_all_encoded(tmp_path, halve):
    def pause(packet):
        packet.pts = packet.dts = packet.pts + (30_000 if packet.pts >= 1000 else 0)
        return [packet]

    source = remux(beeping(tmp_path / "whole.mkv", [0.5, 1.5], 2, "pcm_s16le"), tmp_path / "in.mkv", pause)
    found = halve(source, ".webm")
    assert beeps_in(found.path) == pytest.approx([0.5, 31.5], abs=0.005)
    assert sum(frame.samples for frame in found.sound) < 5 * 48000


def with_edits(boxes, edits, timescale=None):
    """A MOV whose tracks all play these (start, length) in seconds. A start of None is an empty edit."""
    result = b""
    while boxes:
        size, kind = struct.unpack_from(">I4s", boxes)
        body, boxes = boxes[8:size], boxes[size:]
        if kind == b"trak":
            body = with_edits(body, edits, struct.unpack_from(">I", body, body.index(b"mdhd") + 16)[0])
        elif kind in (b"moov", b"edts"):
            body = with_edits(body, edits, timescale)
        elif kind == b"elst":
            lead_in = struct.unpack_from(">i", body, 12)[0]
            body = struct.pack(">2I", 0, len(edits))
            for start, length in edits:
                first = -1 if start is None else lead_in + round(start * timescale)
                body += struct.pack(">IiI", round(1000 * length), first, 1 << 16)
        result += struct.pack(">I4s", len(body) + 8, kind) + body
    return result


@pytest.mark.parametrize(
    ("codec", "suffix"), [("pcm_s16le", ".mov"), ("aac", ".mp4"), ("aac", ".mkv"), ("aac", ".webm")]
)
@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([(0, 0.4), (2, 1)], [0.2, 0.9]),
        ([(0, 0.4), (None, 1), (2, 1)], [0.2, 1.9]),
        ([(2, 1), (0, 0.4)], [0.5, 1.2]),
    ],
)
def test_only_what_an_edit_list_plays_is_heard(tmp_path, halve, codec, suffix, edits, expected):
    whole = beeping(tmp_path / "whole.mov", [0.2, 0.7, 1.3, 1.8, 2.5], 3, codec, {"movie_timescale": "1000"})
    (source := tmp_path / "in.mov").write_bytes(with_edits(whole.read_bytes(), edits))
    assert beeps_in(halve(source, suffix).path) == pytest.approx(expected, abs=IN_STEP)


@pytest.mark.parametrize("codec", ["aac", "alac"])
def test_a_cut_within_the_last_packet_is_kept(tmp_path, halve, codec):
    whole = beeping(tmp_path / "whole.mov", [0.2], 1, codec, {"movie_timescale": "1000"})
    (source := tmp_path / "in.mov").write_bytes(with_edits(whole.read_bytes(), [(0, 0.52)]))
    with av.open(halve(source).path) as result:
        assert result.streams.audio[0].duration == 0.52 * 48000


def joined(tmp_path, suffix, codec, shapes):
    """A recording whose encoder was restarted each second with another (rate, layout). It beeps at each half second."""
    data = b""
    for number, (rate, layout) in enumerate(shapes, 1):
        path = tmp_path / f"part{suffix}"
        part = beeping(path, [number + 0.5], 1, codec, rate=rate, layout=layout, start=number).read_bytes()
        # Only the first part of an FLV file has the file's header and its tag of metadata.
        data += part[28 + int.from_bytes(part[14:17]) :] if data and suffix == ".flv" else part
    (source := tmp_path / f"in{suffix}").write_bytes(data)
    return source


@pytest.mark.parametrize(
    ("container", "codec", "suffix"),
    [
        (".ts", "aac", ".mp4"),
        (".ts", "mp2", ".mkv"),
        (".ts", "libmp3lame", ".avi"),
        (".ts", "ac3", ".mp4"),
        (".ts", "mp2", ".webm"),
        (".flv", "aac", ".mp4"),
        (".flv", "aac", ".mkv"),
        (".flv", "aac", ".ts"),
        (".flv", "pcm_s16le", ".mov"),
        (".flv", "pcm_s16le", ".webm"),
    ],
)
def test_a_change_of_sample_rate_plays_at_the_right_speed(tmp_path, halve, container, codec, suffix):
    other = 22050 if container == ".flv" else 32000
    found = halve(joined(tmp_path, container, codec, [(44100, "stereo"), (other, "stereo"), (44100, "stereo")]), suffix)
    assert len({frame.sample_rate for frame in found.sound}) == 1
    assert beeps_in(found.path) == pytest.approx([0.5, 1.5, 2.5], abs=0.08)
    assert "converted part of audio" in found.notes or f"from {other} Hz" in found.notes
    samples = np.concatenate([channels_of(frame)[0] for frame in found.sound])
    spectrum, rate = abs(np.fft.rfft(samples)) ** 2, found.sound[0].sample_rate
    is_the_tone = abs(np.fft.rfftfreq(len(samples), 1 / rate) - 6000 / (2 * np.pi)) < 50
    assert spectrum[is_the_tone].sum() > 0.9 * spectrum.sum()


def test_a_new_header_with_other_channels_does_not_replace_the_first(tmp_path, halve):
    found = halve(joined(tmp_path, ".flv", "aac", [(44100, "stereo"), (44100, "mono")]), ".mkv")
    assert {frame.layout.name for frame in found.sound} == {"stereo"}
    assert beeps_in(found.path) == pytest.approx([0.5, 1.5], abs=0.05)


def changing_codec(tmp_path, codecs, muxing=None):
    """A broadcast whose audio PID has another codec every three seconds, and beeps one second into each."""
    parts = [beeping(tmp_path / "part.ts", [1], 3, codec, muxing).read_bytes() for codec in codecs]
    (source := tmp_path / "in.ts").write_bytes(b"".join(parts))
    return source


@pytest.mark.parametrize(
    ("first", "second", "suffix"),
    [
        ("aac", "mp2", ".mp4"),
        ("aac", "ac3", ".ts"),
        ("mp2", "aac", ".mkv"),
        ("mp2", "ac3", ".webm"),
        ("ac3", "eac3", ".mp4"),
        ("eac3", "libmp3lame", ".ts"),
    ],
)
def test_a_change_of_codec_keeps_the_sound(tmp_path, halve, first, second, suffix):
    found = halve(changing_codec(tmp_path, [first, second, first]), suffix)
    assert beeps_in(found.path) == pytest.approx([1, 4, 7], abs=0.08)
    assert "converted" in found.notes


@pytest.mark.parametrize(("first", "second"), [("aac", "libopus"), ("libopus", "mp2"), ("ac3", "libopus")])
def test_a_change_of_codec_that_cannot_be_followed_is_damage(tmp_path, halve, first, second):
    with pytest.raises(cudascale.DamagedFileError, match="changes its codec"):
        halve(changing_codec(tmp_path, [first, second]), ".mkv")


@pytest.mark.parametrize("first", ["ac3", "eac3"])
def test_aac_in_an_ac3_track_keeps_the_timeline(tmp_path, first):
    several_frames_in_each_pes_packet = {"max_delay": "700000"}
    source = changing_codec(tmp_path, [first, "aac", first], several_frames_in_each_pes_packet)
    with pytest.raises(cudascale.DamagedFileError):
        cudascale.scale_file(source, tmp_path / "out.webm", preset="ultrafast")
    assert inspect(tmp_path / "out.webm").times[-1] == pytest.approx(9, abs=0.1)
    assert beeps_in(tmp_path / "out.webm") == pytest.approx([1, 7], abs=0.08)


def add_tones(output, layout, codec, options=None):
    """Half a second, with 40 Hz in the first channel and 10 Hz more in each after it, which a bass channel passes."""
    stream = output.add_stream(codec, 48000, options, layout=layout)
    pitches = 40 + 10 * np.arange(stream.cctx.channels)
    tones = (8000 * np.sin(2 * np.pi * np.outer(np.arange(24000) / 48000, pitches))).astype(np.int16)
    if codec == "pcm_s16le":
        packet = av.Packet(tones.tobytes())
        packet.pts, packet.time_base, packet.stream = 0, Fraction(1, 48000), stream
        return [packet]
    frame = av.AudioFrame.from_ndarray(tones.reshape(1, -1), "s16", layout)
    frame.sample_rate, frame.pts = 48000, 0
    return stream.encode(frame) + stream.encode(None)


def tones_heard(found):
    samples = np.concatenate([channels_of(frame) for frame in found.sound], axis=1)
    spectrum = abs(np.fft.rfft(samples, 48000)).max(0)
    return [pitch for pitch in range(40, 200, 10) if spectrum[pitch] > spectrum.max() / 4]


@pytest.mark.parametrize("suffix", [".webm", ".ts"])
@pytest.mark.parametrize("layout", ["unused", "FR+FL+TC+LFE", "FL+FC", "FC+LFE", "FL+FR+FC+TFL+TFR"])
def test_converted_audio_keeps_every_channel_of_an_odd_layout(tmp_path, halve, layout, suffix):
    is_unused = layout == "unused"
    layout = "FR+FL+TC+LFE" if is_unused else layout
    source = clip(tmp_path / "in.mov", frames(12), partial(add_tones, layout=layout, codec="pcm_s16le"))
    if is_unused:  # No muxer writes these labels, but field recorders do.
        data = source.read_bytes()
        labels = data.rindex(b"chan") + 20
        source.write_bytes(data[:labels] + bytes(80) + data[labels + 80 :])
    found = halve(source, suffix)
    assert tones_heard(found) == [40 + 10 * each for each in range(av.AudioLayout(layout).nb_channels)]
    assert found.report.status == "done" and "relabelled the channels" in found.notes


@pytest.mark.parametrize(("suffix", "layout"), [(".mp4", "ambisonic 1"), (".mov", "quad"), (".ts", "quad")])
def test_ambisonic_audio_is_kept_or_named(tmp_path, halve, suffix, layout):
    part = partial(add_tones, layout="ambisonic 1", codec="libopus", options={"mapping_family": "2"})
    found = halve(clip(tmp_path / "in.mkv", frames(12), part), suffix)
    assert tones_heard(found) == [40, 50, 60, 70] and found.sound[0].layout.name == layout
    assert ("ambisonic 1, as quad" in found.notes) == (layout == "quad")


def with_sa3d_box(data):
    """Marks the last track of a file whose index is at its end as first-order ambisonics."""
    box = struct.pack(">I4s2BI2B5I", 36, b"SA3D", 0, 0, 1, 0, 0, 4, 0, 1, 2, 3)
    data, table = bytearray(data), data.rindex(b"stsd")
    parents = [data.rindex(name, 0, table + 4) - 4 for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")]
    entry = table + 12
    end = entry + int.from_bytes(data[entry : entry + 4])
    for at in *parents, entry:
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + len(box)).to_bytes(4)
    return data[:end] + box + data[end:]


@pytest.mark.parametrize(
    ("codec", "container", "suffix"), [("aac", ".mp4", ".mp4"), ("aac", ".mp4", ".webm"), ("pcm_s16le", ".mov", ".mov")]
)
def test_the_box_that_marks_ambisonic_audio_is_named(tmp_path, halve, codec, container, suffix):
    source = clip(tmp_path / f"in{container}", frames(12), partial(add_tones, layout="4.0", codec=codec))
    assert "ambisonic" not in halve(source, suffix).notes
    source.write_bytes(with_sa3d_box(source.read_bytes()))
    assert "left out the mark that audio track 1" in halve(source, suffix).notes


def timed(stream, rate, payloads, samples):
    packets = list(map(av.Packet, payloads))
    for number, packet in enumerate(packets):
        packet.pts = packet.dts = number * samples
        packet.duration, packet.time_base, packet.stream = samples, Fraction(1, rate), stream
    return packets


@pytest.mark.parametrize("suffix", [".3gp", ".mov"])
def test_amr_with_several_frames_in_a_packet_is_split(tmp_path, halve, suffix):
    amr_frames = [b"\x3c" + bytes([number]) + bytes(30) for number in range(20)]
    (raw := tmp_path / "audio.amr").write_bytes(b"#!AMR-WB\n" + bytes(18) * 10)

    def add_amr(output):
        with av.open(raw) as audio:
            stream = output.add_stream_from_template(audio.streams[0], opaque=True)
        return timed(stream, 16000, [b"".join(amr_frames[at : at + 5]) for at in range(0, 20, 5)], 1600)

    # The muxer only writes such packets for wideband AMR, so the track is renamed afterwards.
    source = clip(tmp_path / "in.3gp", frames(10), add_amr)
    source.write_bytes(source.read_bytes().replace(b"sawb", b"samr"))
    assert len(audio_packets(source)) == 4
    found = halve(source, suffix)
    assert audio_packets(found.path) == amr_frames and found.report.status == "done"
    assert np.diff([frame.time for frame in found.sound]) == pytest.approx([0.02] * 19)


def test_a_track_of_which_nothing_can_be_converted_fails_the_file(tmp_path, halve):
    def add_rubbish(output):
        return timed(output.add_stream("ac3", 48000), 48000, [bytes(100)] * 8, 1536)

    source = clip(tmp_path / "in.mkv", None, add_rubbish)
    with pytest.raises(cudascale.Error, match=r"audio track 1.*--drop audio"):
        halve(source, ".webm")
    assert list(tmp_path.iterdir()) == [source]
