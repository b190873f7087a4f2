"""Small videos made with PyAV, and a plain reading of them to compare against."""

import os
import threading
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

os.environ.setdefault("SVT_LOG", "0")

RATE = 25
QUIET = {"libx265": {"x265-params": "log-level=none"}, "libvpx-vp9": {"cpu-used": "8"}, "libsvtav1": {"preset": "12"}}
ASS_HEADER = b"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize
Style: Default,Arial,16

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""


def picture(index=0, width=64, height=48):
    """Red, green, blue and white quarters, with a dark bar that moves."""
    image = np.full((height, width, 3), 230, np.uint8)
    image[: height // 2, : width // 2] = 200, 40, 40
    image[: height // 2, width // 2 :] = 40, 200, 40
    image[height // 2 :, : width // 2] = 40, 40, 200
    image[height // 2 - 2 : height // 2 + 2, index % width :][:, :6] = index * 7 % 100
    return image


def frames(count=6, width=64, height=48, format="yuv420p"):
    for index in range(count):
        yield av.VideoFrame.from_ndarray(picture(index, width, height), "rgb24").reformat(format=format)


def filtered(source, *filters):
    """Frames through FFmpeg's filters, which is the only way to set their field order."""
    source, graph = list(source), av.filter.Graph()
    buffer = graph.add_buffer(source[0], time_base=Fraction(1, RATE))
    graph.link_nodes(buffer, *(graph.add(*each.split("=", 1)) for each in filters), graph.add("buffersink")).configure()
    for index, frame in enumerate(source):
        frame.pts = index
        graph.vpush(frame)
        yield graph.vpull()


def add_video(output, source, codec="libx264", options=None, times=None, last=None, edit=None, **fields):
    """Returns the packets. `times` and the `last` frame's duration are in milliseconds."""
    source = list(source)
    first, options = source[0], QUIET.get(codec, {}) | (options or {})
    tick = Fraction(1, RATE if output.format.name == "avi" or codec == "mpeg2video" else 1000)
    stream = output.add_stream(codec, RATE, options, width=first.width, height=first.height, time_base=tick)
    stream.cctx.pix_fmt, stream.cctx.thread_count = first.format.name, 1
    for name, value in fields.items():
        setattr(stream.cctx, name, value)
    if edit:
        edit(stream)
    packets = []
    for index, frame in enumerate(source):
        frame.pts, frame.time_base = times[index] if times else int(index / tick / RATE), tick
        packets += stream.encode(frame)
    packets += stream.encode(None)
    for packet in packets:
        packet.duration = last if last and packet.pts == source[-1].pts else int(1 / tick / RATE)
    return packets


def add_sound(output, seconds=0.24, codec="aac", start=0, beep=None, layout="mono", **tags):
    """Silence, with a tone from `beep` seconds on."""
    stream = output.add_stream(codec, 48000, layout=layout)
    stream.metadata.update(tags)
    time = start + np.arange(round(seconds * 48000)) / 48000
    tone = (np.sin(time * 6000) * 20000 * (time >= (beep or 0))).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
    frame.sample_rate, frame.pts, frame.time_base = 48000, round(start * 48000), Fraction(1, 48000)
    return stream.encode(frame) + stream.encode(None) if seconds else []


def add_text(output, cues=((40, 80, "héllo"),), forced=False, **tags):
    """An ASS track of (start, duration, text) in milliseconds."""
    stream = output.add_stream("ass", time_base=Fraction(1, 1000))
    stream.cctx.subtitle_header = ASS_HEADER
    stream.metadata.update(tags)
    stream.disposition = av.stream.Disposition.forced if forced else 0
    packets = []
    for number, (start, duration, text) in enumerate(cues):
        packets.append(packet := av.Packet(f"{number},0,Default,,0,0,0,,{text}".encode()))
        packet.pts = packet.dts = start
        packet.duration, packet.time_base, packet.stream = duration, Fraction(1, 1000), stream
    return packets


def write(path, *parts, muxing=None, format=None):
    """Each part takes the container, adds to it, and returns any packets."""
    with av.open(path, "w", format, container_options=muxing) as output:
        packets = [packet for part in parts for packet in part(output) or ()]
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path


def clip(path, source=None, *parts, muxing=None, **video):
    return write(path, lambda output: add_video(output, source or frames(), **video), *parts, muxing=muxing)


def remux(source, target, change, **muxing):
    """`change` takes each packet and returns those to write."""
    with av.open(source) as old, av.open(target, "w", container_options=muxing) as new:
        streams = [new.add_stream_from_template(stream, opaque=True) for stream in old.streams]
        for read in old.demux():
            for packet in change(read) if read.size else ():
                packet.stream = streams[read.stream_index]
                new.mux(packet)
    return target


def inspect(path, video=0):
    """What a player would find."""
    with av.open(path) as container:
        stream = container.streams.video[video]
        decoder = av.CodecContext.create("libvpx-vp9", "r") if "1" in stream.metadata.values() else stream.cctx
        found = SimpleNamespace(
            frames=[],
            packets=[],
            sound=[],
            cues=[],
            header=stream.cctx,
            codec=stream.cctx.codec.canonical_name,
            sample_aspect=stream.sample_aspect_ratio or 1,
            tags={key.lower(): value for key, value in container.metadata.items()},
            chapters=container.chapters(),
            seconds=(container.duration or 0) / av.time_base,
            streams=[
                SimpleNamespace(type=each.type, name=each.name, tags=dict(each.metadata), flags=each.disposition)
                for each in container.streams
            ],
        )
        for packet in container.demux():
            if packet.stream is stream:
                found.packets += [packet] * bool(packet.size)
                found.frames += decoder.decode(packet)
            elif packet.stream.type == "audio" and packet.stream is container.streams.audio[0]:
                found.sound += packet.decode()
            elif packet.stream.type == "subtitle" and packet.size and packet.stream.cctx:
                times = (round(1000 * ticks * packet.time_base) for ticks in (packet.pts, packet.duration))
                found.cues += [(*times, line.dialogue.decode()) for line in packet.decode()]
        found.times = [None if frame.pts is None else float(frame.pts * stream.time_base) for frame in found.frames]
    found.size = found.frames[0].width, found.frames[0].height
    found.format = found.frames[0].format.name
    return found


def threads_end():
    """A busy GPU can hold a thread for seconds while its decoder is made or freed."""
    ours = [thread for thread in threading.enumerate() if thread.name == "cudascale"]
    return not any(thread.join(30) or thread.is_alive() for thread in ours)


def rgb(frame):
    return frame.to_ndarray(format="rgb24").astype(int)


def corners(image):
    """The initial of the colour in each quarter, left to right and then down."""
    height, width = image.shape[:2]
    pixels = [image[height * y // 8, width * x // 8] for y in (1, 7) for x in (1, 7)]
    return "".join("w" if min(pixel) > 150 else "k" if max(pixel) < 30 else "rgb"[np.argmax(pixel)] for pixel in pixels)


def beep_time(found):
    for frame in found.sound:
        samples = np.abs(frame.to_ndarray()[0].astype(float))
        loud = np.flatnonzero(samples > (0.2 if "fl" in frame.format.name else 0.2 * 2 ** (frame.format.bits - 1)))
        if len(loud):
            return frame.time + loud[0] / frame.sample_rate / (
                1 if frame.format.is_planar else frame.layout.nb_channels
            )
    return None


def captions(frame):
    return bytes(frame.side_data.get("A53_CC") or b"")


def with_captions(source, target):
    """An H.264 transport stream with a caption in each frame that tells which frame it is."""

    def change(packet):
        number = packet.pts // 3600 % 100
        message = b"\xb5\x00\x31GA94\x03\x42\xff" + bytes([0xFC, 0x80 + number, 0x80, 0xFA, 0, 0]) + b"\xff"
        data = bytes(packet)
        after_delimiter = data.index(b"\0\0\1", 4)
        changed = av.Packet(data[:after_delimiter] + b"\0\0\1\6\4\x11" + message + b"\x80" + data[after_delimiter:])
        for name in "pts", "dts", "duration", "time_base", "is_keyframe":
            setattr(changed, name, getattr(packet, name))
        return [changed]

    return remux(source, target, change)
