"""The streams that are not scaled: copied where the container holds them, converted where it does not."""

import io
from collections.abc import Callable, Iterator
from functools import partial

import av
from av.container import OutputContainer
from av.stream import Disposition, Stream

from cudascale.video.audio.convert import LOSSLESS_ENCODERS, ConvertedAudio
from cudascale.video.audio.copy import CopiedAudio
from cudascale.video.audio.layouts import MOST_CHANNELS
from cudascale.video.audio.storage import audio_storage
from cudascale.video.containers import Container
from cudascale.video.options import FileOptions
from cudascale.video.report import FileError
from cudascale.video.source import Source, is_cover
from cudascale.video.track import ConvertedText, Cover, Track, codec_name, describe

_DROPPED_AS = {"audio": "audio", "subtitle": "subtitles", "attachment": "attachments"}
_HOMES = {"dvb_teletext": ".ts", "arib_caption": ".ts", "eia_608": ".mov"}
_BROADCAST_DATA = ("klv", "timed_id3", "smpte_2038")


class Tracks:
    """The plan for all such streams of one output. Making one refuses where audio, subtitles or fonts would be lost."""

    def __init__(self, source: Source, container: Container, options: FileOptions) -> None:
        self._source, self._container, self._options = source, container, options
        self._is_same_container = container.is_like(source.container.format.name)
        self._storage = audio_storage(container)
        self.kept: dict[int, Track] = {}
        self.presumed_empty: set[int] = set()
        self.notes: list[str] = []
        scaled = {video.index for video in source.videos}
        for stream in source.container.streams:
            dropped_as = "attachments" if is_cover(stream) else _DROPPED_AS.get(stream.type)
            if container.muxer == "mov" and stream.disposition & Disposition.forced and dropped_as not in options.drop:
                self._leave_out(f"the forced flag of track {stream.index}, which MOV cannot hold")
            if stream.index not in scaled and dropped_as not in options.drop and (track := self._plan(stream)):
                self.kept[stream.index] = track

    @property
    def has_cover(self) -> bool:
        return any(isinstance(track, Cover) for track in self.kept.values())

    def _plan(self, stream: Stream) -> Track | None:
        container, header, first = self._container, stream.cctx, self._source.first_packets.get(stream.index)
        if is_cover(stream):
            cover = Cover(stream, self._options, bytes(first or b""))
            fits = container.muxer == "matroska" or (
                container.muxer == "mp4" and stream.name in ("mjpeg", "png", "bmp")
            )
            return (
                cover if cover.picture and fits else self._leave_out(f"cover art, which {container.label} cannot hold")
            )
        is_silent = getattr(header, "sample_rate", None) == 0
        if is_silent and container.only and self._can_copy(stream):
            return self._copy(stream)
        if header and (stream.type == "video" or is_silent):
            self.presumed_empty.add(stream.index)
            return self._leave_out(f"{describe(stream)}, which is empty")
        if stream.type not in _DROPPED_AS:
            return self._plan_data(stream)
        if self._can_copy(stream):
            return self._copy(stream)
        for encoder, make in self._conversions(stream):
            if self._is_taken(make):
                self.notes.append(f"converted {describe(stream)} to {av.Codec(encoder, 'w').canonical_name}")
                return make()
        # No container takes a codec that FFmpeg does not know, such as a phone's second, spatial copy of its sound.
        is_spare = stream.type == "audio" and any(each.cctx for each in self._source.container.streams.audio)
        if not header and (is_spare or (stream.type == "subtitle" and not stream.name)):
            return self._leave_out(f"{describe(stream)}, which FFmpeg cannot read")
        raise FileError(self._why_refused(stream))

    def _why_refused(self, stream: Stream) -> str:
        what, advice = describe(stream), f"leave it out with --drop {_DROPPED_AS[stream.type]}"
        if isinstance(stream.cctx, av.AudioCodecContext) and stream.cctx.channels > MOST_CHANNELS:
            what += f" in {stream.cctx.channels} channels"
        if stream.name or stream.type == "attachment":
            advice = f"write a {_HOMES.get(stream.name or '', '.mkv')} file, or {advice}"
        return f"{self._container.label} cannot hold {what}; {advice}"

    def _copy(self, stream: Stream) -> Track:
        if isinstance(stream.cctx, av.AudioCodecContext):
            return CopiedAudio(stream, self._options, self._storage, self._source.first_packets.get(stream.index))
        return Track(stream, self._options)

    def _can_copy(self, stream: Stream) -> bool:
        container, codec = self._container, codec_name(stream)
        if stream.type == "attachment":
            return container.muxer == "matroska"
        is_listed = codec not in container.never and codec in (container.only or (codec,))
        is_native = self._is_same_container and not container.only
        if not (codec and (is_listed or is_native)):
            return False
        # Audio from a container of the same kind has no gaps that this one cannot hold.
        track = self._copy(stream)
        if isinstance(track, CopiedAudio) and not (track.stays_in_step or is_native):
            return False
        return self._is_taken(partial(self._copy, stream))

    def _conversions(self, stream: Stream) -> Iterator[tuple[str, Callable[[], Track]]]:
        """Each encoder that might do, best first, with a way to make its track."""
        if not stream.cctx:
            return
        codec, first = stream.cctx.codec, self._source.first_packets.get(stream.index)
        if stream.type == "audio":
            for encoder in self._container.audio:
                if encoder not in LOSSLESS_ENCODERS or codec.lossless:
                    yield encoder, partial(ConvertedAudio, stream, self._options, encoder, self._storage, first)
        elif codec.text_sub and (text := self._container.text):
            yield text, partial(ConvertedText, stream, self._options, text)

    def _is_taken(self, make: Callable[[], Track]) -> bool:
        """Tries a track on the muxer. Some refuse one only at its first packet, and MP4 only when the file ends."""
        if self._container.is_bare:
            return False
        with self._container.scratch() as trial:
            try:
                track = make()
                stream = track.add(trial)
                trial.start_encoding()
                if packets := list(track.trial_packets()):
                    for packet in packets:
                        packet.stream = stream
                    trial.mux(packets)
                    trial.close()
                    return _has_usable_header(trial)
            except (av.FFmpegError, ValueError):
                return False
        return True

    def _plan_data(self, stream: Stream) -> Track | None:
        """The muxer rebuilds timecode and chapter tracks. Others mean something in their own container only."""
        handler, source = stream.metadata.get("handler_name", ""), self._source.container
        is_telemetry = stream.name == "bin_data" and "GoPro" in handler
        is_chapters = (
            "mov" in source.format.name and stream.name == "bin_data" and source.chapters() and not is_telemetry
        )
        if "timecode" in stream.metadata or is_chapters or stream.disposition & Disposition.timed_thumbnails:
            return None
        if "metadata" in self._options.drop:
            return None
        track = Track(stream, self._options)
        if (
            self._is_same_container
            and (is_telemetry or stream.name in _BROADCAST_DATA)
            and not self._container.refusal(track.add)
        ):
            return track
        return self._leave_out(describe(stream))

    def _leave_out(self, what: str) -> Track | None:
        self.notes.append(f"left out {what}")
        return None


def _has_usable_header(trial: OutputContainer) -> bool:
    """Some muxers take a track and leave out what its decoder needs, such as the channel map of Opus in MPEG-TS."""
    try:
        result = av.open(io.BytesIO(trial.file.file.getvalue()))
    except av.FFmpegError:  # So short a file is not always recognised, which is no fault of the track.
        return True
    with result:
        try:
            for stream in result.streams.audio:
                if stream.cctx:
                    stream.cctx.open()
        except av.FFmpegError:
            return False
    return True
