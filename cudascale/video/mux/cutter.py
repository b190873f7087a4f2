"""Cuts the tracks that are not scaled to a window of the timeline, and moves its start to zero."""

import re
import struct
from collections import deque
from collections.abc import Iterator
from fractions import Fraction

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from cudascale.video.demux.look_ahead import move
from cudascale.video.encode.sinks import Encoded
from cudascale.video.formats.packets import PACKET_OVERHEAD, exact, weight
from cudascale.video.plan.output_plan import OutputPlan
from cudascale.video.plan.track_plan import TrackPlan

# Seconds of audio before a cut that bring a decoder up to speed. Opus needs the most, 80 ms.
_LEAD_IN = Fraction(1, 8)
_MOST_BYTES_HELD = 64 << 20
_PLAIN_PCM = re.compile(r"pcm_(?:[suf](\d+)(?:[lb]e)?|alaw|mulaw)")
_SKIP_SAMPLES = struct.Struct("<2I2x")  # FFmpeg's side data: how many to skip at the start, and at the end

type Item = av.Packet | Encoded


class TrackCutter:
    """A filter of one output's stream of packets. Encoded video is on the result's clock already, and only queues.

    The window's end need not be known. An item leaves once the window is known to reach past it, and what comes after
    waits with it, so that a long subtitle can still be shortened and yet is stored beside its pictures.
    """

    def __init__(self, plan: OutputPlan, start: Fraction) -> None:
        """`start` is in seconds on the timeline."""
        self._tracks = {track.source.index: track for track in plan.tracks if track.is_kept or track.is_presumed_empty}
        self._has_edit_list = plan.container.audio_storage.has_edit_list
        self._start = start
        self._begun: set[int] = set()
        self._held: deque[Item] = deque()
        self._held_bytes = 0

    def add(self, item: Item) -> None:
        kept = item if isinstance(item, Encoded) else self._cut_start(item)
        if kept is not None:
            self._held.append(kept)
            self._held_bytes += _weight(kept)

    def release(self, length: Fraction) -> Iterator[Item]:
        """What is ready to be muxed, given that the window lasts at least `length` seconds."""
        while self._held:
            item = self._held[0]
            is_inside = isinstance(item, Encoded) or _seconds(item, item.duration or 0) < length
            has_begun = isinstance(item, Encoded) or _seconds(item) < length
            if not (is_inside or (has_begun and self._held_bytes > _MOST_BYTES_HELD)):
                return
            self._held_bytes -= _weight(item)
            yield self._held.popleft()

    def finish(self, length: Fraction) -> Iterator[Item]:
        """The rest, for a window of exactly `length` seconds."""
        while self._held:
            item = self._held.popleft()
            if isinstance(item, Encoded):
                yield item
            elif _seconds(item) < length:
                yield self._cut_end(item, length)

    def _cut_start(self, packet: av.Packet) -> av.Packet | None:
        track = self._tracks.get(packet.stream_index)
        if track is None:
            return None
        if not self._start:  # The file's own lead-in is right as it is.
            return packet
        move(packet, -round(self._start / exact(packet.time_base)))
        if packet.pts is None:
            return packet if track.source.index in self._begun else None
        if packet.pts < 0:
            return self._lead_in(packet, track) if track.source.type == "audio" else _from_zero(packet)
        self._begun.add(track.source.index)
        return packet

    def _lead_in(self, packet: av.Packet, track: TrackPlan) -> av.Packet | None:
        """What is kept of audio that starts before zero."""
        early = round(-_seconds(packet) * (track.source.sample_rate or 0))
        if sample_bytes := _pcm_sample_bytes(track):
            return _with_data(packet, bytes(packet)[early * sample_bytes :], 0, track)
        # Without an edit list, a muxer would delay the picture by as much as the audio starts early.
        can_hide = track.encoder is not None or self._has_edit_list
        if not can_hide or packet.is_discard or _seconds(packet, packet.duration or 0) <= -_LEAD_IN:
            return None
        if track.encoder and track.source.index not in self._begun:
            _skip_samples(packet, at_start=early)
        self._begun.add(track.source.index)
        return packet

    def _cut_end(self, packet: av.Packet, length: Fraction) -> av.Packet:
        excess = _seconds(packet, packet.duration or 0) - length
        track = self._tracks[packet.stream_index]
        rate = track.source.sample_rate
        if excess <= 0:
            return packet
        if not rate:
            packet.duration = round((length - _seconds(packet)) / exact(packet.time_base))
        elif sample_bytes := _pcm_sample_bytes(track):
            samples = max(round((length - _seconds(packet)) * rate), 1)
            return _with_data(packet, bytes(packet)[: samples * sample_bytes], packet.pts, track) or packet
        else:
            _skip_samples(packet, at_end=round(excess * rate))
        return packet


def _weight(item: Item) -> int:
    return item.size + PACKET_OVERHEAD if isinstance(item, Encoded) else weight(item)


def _seconds(packet: av.Packet, later: int = 0) -> Fraction:
    """The time of the packet's start, or of so many ticks `later`."""
    return ((packet.pts or 0) + later) * exact(packet.time_base)


def _from_zero(packet: av.Packet) -> av.Packet | None:
    """A subtitle that is already on screen stays there for the rest of its time."""
    rest = (packet.pts or 0) + (packet.duration or 0)
    if rest <= 0:
        return None
    packet.pts = packet.dts = 0
    packet.duration = rest
    return packet


def _pcm_sample_bytes(track: TrackPlan) -> int | None:
    """Of all channels together, if the audio can be cut between any two samples."""
    match = _PLAIN_PCM.fullmatch(track.source.codec or "")
    return int(match[1] or 8) // 8 * (track.source.channels or 0) if match else None


def _with_data(model: av.Packet, data: bytes, pts: int | None, track: TrackPlan) -> av.Packet | None:
    """A packet of plain PCM, or None if there is no data."""
    sample_bytes, rate = _pcm_sample_bytes(track), track.source.sample_rate
    if not (data and sample_bytes and rate) or model.is_discard:
        return None
    packet = av.Packet(data)
    packet.stream = model.stream
    packet.time_base = model.time_base
    packet.pts = packet.dts = pts
    packet.duration = round(Fraction(len(data) // sample_bytes, rate) / exact(model.time_base))
    packet.is_keyframe = True
    return packet


def _skip_samples(packet: av.Packet, at_start: int = 0, at_end: int = 0) -> None:
    """Decoders drop these, and so do players of the containers that can record it."""
    if packet.has_sidedata("skip_samples"):
        own_start, own_end = _SKIP_SAMPLES.unpack_from(bytes(packet.get_sidedata("skip_samples")))
        at_start, at_end = max(at_start, own_start), max(at_end, own_end)
    # PyAV's stubs lack this constructor.
    side_data = PacketSideData(packet_sidedata_type_from_literal("skip_samples"), _SKIP_SAMPLES.size)  # type: ignore[call-arg]
    side_data.update(_SKIP_SAMPLES.pack(at_start, at_end))
    packet.set_sidedata(side_data)
