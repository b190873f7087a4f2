"""Channel layouts: which one converted audio gets, and how channels without a known speaker reach it."""

import av

_USUAL = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
MOST_CHANNELS = len(_USUAL)
# FFmpeg's resampler mixes these speakers, in whole pairs only. It drops or refuses any others.
_PAIRS = ({"FL", "FR"}, {"BL", "BR"}, {"SL", "SR"}, {"FLC", "FRC"})
_MIXABLE = {"FC", "LFE", "BC"}.union(*_PAIRS)


def usual_layout(layout: av.AudioLayout) -> av.AudioLayout:
    """The usual one for so many channels. Where there is none, they keep their speakers, or are only counted."""
    count = layout.nb_channels
    if 0 < count <= MOST_CHANNELS:
        return av.AudioLayout(_USUAL[count - 1])
    return av.AudioLayout(f"{count} channels") if layout.name.startswith("ambisonic") else layout


def is_only_counted(layout: av.AudioLayout) -> bool:
    return layout.name == f"{layout.nb_channels} channels"


def is_mixable(layout: av.AudioLayout) -> bool:
    speakers = {channel.name for channel in layout.channels}
    if len(speakers) < layout.nb_channels or not speakers <= _MIXABLE:
        return False
    has_whole_pairs = all(pair <= speakers or not pair & speakers for pair in _PAIRS)
    return speakers == {"FC"} or ("FL" in speakers and has_whole_pairs)


def layout_for(source: av.AudioLayout, is_lossless: bool) -> av.AudioLayout:
    """Lossless audio keeps a rare layout. Other audio moves to a common one that has a place for its bass."""
    usual = usual_layout(source)
    if not is_mixable(source) or source.nb_channels > MOST_CHANNELS or _speakers(usual) == _speakers(source):
        return usual
    return source if is_lossless else av.AudioLayout(_USUAL[max(source.nb_channels, 6) - 1])


def mixable(frame: av.AudioFrame) -> av.AudioFrame:
    """The frame, with its channels given the usual speakers in order if the resampler would lose any."""
    if is_mixable(frame.layout):
        return frame
    relabelled = av.AudioFrame.from_ndarray(frame.to_ndarray(), frame.format.name, usual_layout(frame.layout))
    relabelled.sample_rate = frame.sample_rate
    return relabelled


def _speakers(layout: av.AudioLayout) -> list[str]:
    return sorted({"SL": "BL", "SR": "BR"}.get(channel.name, channel.name) for channel in layout.channels)
