"""The choice of an encoder and a pixel format that keep the most of a picture."""

from typing import NamedTuple

from cudascale.core.formats import PixelFormat
from cudascale.video.formats.codecs import Encoder, find_encoder
from cudascale.video.formats.containers import Container
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.spec import PictureSpec
from cudascale.video.report import FileError


class Loss(NamedTuple):
    """What a choice would lose, the gravest first, so that the smaller of two is the better."""

    alpha: bool
    bits: int
    chroma: bool
    hdr10: bool
    captions: bool


class EncoderChoice(NamedTuple):
    """An encoder and a pixel format for a stream, with what they would lose of it."""

    encoder: Encoder
    format: PixelFormat
    loss: Loss

    @property
    def size_multiple(self) -> tuple[int, int]:
        """What the width and the height must divide by."""
        return (1, 1) if self.encoder.takes_odd_sizes else self.format.subsampling


def rank_choices(
    video: VideoInfo, container: Container, codec: str | None, picture: PictureSpec, keeps_hdr10: bool
) -> list[EncoderChoice]:
    """The ways to encode a stream, best first: by what they lose, then the source's codec, then the most playable."""
    asked = picture.scale.format
    is_deep = (asked or video.pixel_format).depth > 8
    encoders = sorted(
        map(find_encoder, [codec] if codec else container.video),
        key=lambda each: (each.codec != video.codec, is_deep and not each.plays_deep),
    )
    choices = []
    for encoder in encoders:
        usable = _usable_formats(encoder, container)
        if chosen := _stored_like(asked, usable) if asked else _nearest_format(video, encoder, usable):
            loses_hdr10 = keeps_hdr10 and not (encoder.hdr10 or encoder.codec == video.codec)
            loses_captions = video.has_captions and not encoder.keeps_captions
            choices.append(
                EncoderChoice(encoder, chosen, Loss(*_picture_loss(video, chosen), loses_hdr10, loses_captions))
            )
    if not choices:
        subject = f"{codec} in {container.label} cannot" if codec else f"no codec for {container.label} can"
        colours = picture.format_name or "this video's colours"
        raise FileError(f"{subject} take {colours}; try --codec ffv1 in a .mkv file")

    def cost(choice: EncoderChoice) -> Loss:
        loses_no_bits = choice.encoder.decodes_deeper and choice.encoder.codec == video.codec
        return choice.loss._replace(bits=0) if loses_no_bits else choice.loss

    return sorted(choices, key=cost)


def _usable_formats(encoder: Encoder, container: Container) -> list[PixelFormat]:
    usable = encoder.formats()
    if encoder.has_side_alpha and not container.holds_side_alpha:
        usable = [each for each in usable if not each.has_alpha]
    if container.pixel_formats and encoder.codec in container.video:
        usable = [each for each in usable if each.name in container.pixel_formats]
    return usable


def _picture_loss(video: VideoInfo, target: PixelFormat) -> tuple[bool, int, bool]:
    source = video.pixel_format
    is_coarser = source.family == "yuv" and any(new > old for old, new in zip(source.subsampling, target.subsampling))
    return video.has_alpha and not target.has_alpha, max(source.depth - target.depth, 0), is_coarser


def _stored_like(asked: PixelFormat, usable: list[PixelFormat]) -> PixelFormat | None:
    """A file does not record whether it was made from nv12 or yuv420p, so either serves for the other."""

    def essence(each: PixelFormat) -> tuple[object, ...]:
        return each.family, each.depth, each.subsampling, each.has_alpha

    return asked if asked in usable else next((each for each in usable if essence(each) == essence(asked)), None)


def _nearest_format(video: VideoInfo, encoder: Encoder, usable: list[PixelFormat]) -> PixelFormat | None:
    """RGB and gray become 4:2:0, which plays anywhere, except in codecs for editing and archives."""
    family = video.pixel_format.family
    subsampling = video.pixel_format.subsampling
    if family != "yuv" and encoder.is_for_delivery:
        family = "yuv"
        subsampling = (2, 2)

    def distance(each: PixelFormat) -> tuple[object, ...]:
        chroma = sum(abs(new - old) for old, new in zip(subsampling, each.subsampling))
        unlike = each.family != family, each.has_alpha != video.has_alpha
        return _picture_loss(video, each), unlike, chroma, each.depth

    # Colour becomes gray only when that is asked for.
    keep_color = [each for each in usable if each.family != "gray" or video.pixel_format.family == "gray"]
    return min(keep_color, key=distance, default=None)
