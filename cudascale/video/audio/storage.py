"""How each container stores audio, which decides what a copy needs in order to play right."""

from dataclasses import dataclass, replace

from cudascale.video.containers import Container


@dataclass(frozen=True)
class AudioStorage:
    """The quirks of one muxer that concern audio."""

    untimed: tuple[str, ...] = ()
    """Beginnings of the names of codecs that it stores end to end, without timestamps, so that a gap would close up."""
    starts_at_zero: bool = False
    """It cannot say that the audio starts before or after the file does."""
    hides_lead_in: bool = False
    """It can hold packets before time zero, which prime the decoder and are not heard."""
    ends_by_duration: bool = False
    """Lossless audio ends where its last packet's duration says, whatever samples that packet is marked to skip."""
    has_track_header: bool = True
    """One header states the sample rate for the whole track. In a broadcast, each packet states its own."""
    needs_named_channels: bool = False
    """It refuses PCM whose channels are only counted, as they are in AVI and Matroska."""
    holds_avi_codecs: bool = False
    """It wraps any audio that AVI holds, such as WMA and ADPCM, though PyAV's templates refuse those."""

    def keeps_gaps(self, codec: str) -> bool:
        return not codec.startswith(self.untimed)


_EVERY_CODEC = ("",)
_QUICKTIME = AudioStorage(untimed=("pcm_", "adpcm_"), hides_lead_in=True, ends_by_duration=True)
_STORAGE = {
    "mp4": replace(_QUICKTIME, needs_named_channels=True),
    **dict.fromkeys(("mov", "3gp", "3g2", "ipod", "psp", "f4v"), _QUICKTIME),
    "matroska": AudioStorage(hides_lead_in=True, holds_avi_codecs=True),
    "webm": AudioStorage(hides_lead_in=True),
    **dict.fromkeys(("avi", "ismv"), AudioStorage(untimed=_EVERY_CODEC, starts_at_zero=True)),
    **dict.fromkeys(("mpegts", "mpeg", "vob", "dvd", "vcd", "svcd"), AudioStorage(has_track_header=False)),
}


def audio_storage(container: Container) -> AudioStorage:
    return _STORAGE.get(container.muxer, AudioStorage())
