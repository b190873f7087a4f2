"""The colour of an output: the source's, changed only where the file could not say what it is."""

from cudascale.core.tags import Color
from cudascale.plan import recipe
from cudascale.video.formats.containers import Container
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.spec import PictureSpec
from cudascale.video.plan.choice import EncoderChoice
from cudascale.video.report import FileError

# Players show untagged video as one of these, which are close to each other.
_USUAL_PRIMARIES = ("bt709", "smpte170m", "bt470bg")


def needs_tone_mapping(video: VideoInfo, choice: EncoderChoice, sdr: bool) -> bool:
    """HDR that is cut down to 8 bits bands, and most players then show it as washed-out SDR."""
    return video.color.is_hdr and (sdr or choice.format.depth <= 8 < video.pixel_format.depth)


def output_color(
    video: VideoInfo,
    choice: EncoderChoice,
    container: Container,
    size: tuple[int, int],
    picture: PictureSpec,
) -> Color:
    target = choice.format
    source = video.color.assumed(video.pixel_format.family, video.width, video.height)
    asked = Color().tagged(transfer="bt709" if needs_tone_mapping(video, choice, picture.sdr) else None)
    is_tagged = _is_tagged(choice, container)
    if not is_tagged and source.light(video.pixel_format.family)[1] not in _USUAL_PRIMARIES:
        asked = asked.tagged(primaries="bt709")
    if target.family == "yuv":
        assumed_matrix = None if is_tagged else Color().assumed("yuv", *size).name("matrix")
        asked = asked.tagged(
            matrix=choice.encoder.matrix or assumed_matrix,
            range=_forced_range(choice, container, picture),
            chroma_location=_forced_siting(video, choice, container),
        )
    result = recipe.result_color(recipe.TaggedFormat(video.pixel_format, source), target, asked, False)
    if result.is_hdr and not is_tagged:
        raise FileError(
            f"{choice.encoder.codec} in {container.label} cannot be marked as HDR; add --sdr, or use --codec hevc"
        )
    return result.assumed(target.family, *size)


def differs_from_untagged(color: Color, family: str, size: tuple[int, int]) -> bool:
    """Whether a player that finds no tags would show other colours."""
    untagged = Color().assumed(family, *size)
    has_other_tag = any(color.name(tag) != untagged.name(tag) for tag in ("matrix", "range"))
    return has_other_tag or color.is_hdr or color.light(family)[1] not in _USUAL_PRIMARIES


def _is_tagged(choice: EncoderChoice, container: Container) -> bool:
    """Raw pictures are for another encoder, so they keep their samples, and the report gives their tags."""
    return choice.encoder.states_color or container.states_color or container.is_raw


def _forced_range(choice: EncoderChoice, container: Container, picture: PictureSpec) -> str | None:
    only = choice.encoder.range
    if only == "container's":
        only = None if container.states_range or container.is_raw else "limited"
    if picture.scale.color.name("range") != "full":
        return only
    if only == "limited":
        raise FileError(
            f"{choice.encoder.codec} in {container.label} cannot be marked as full range, "
            f"as {picture.format_name} is; use --format {choice.format.name}"
        )
    return "full"


def _forced_siting(video: VideoInfo, choice: EncoderChoice, container: Container) -> str | None:
    """Where the file cannot record the source's siting, chroma is moved to where players will assume it is."""
    encoder = choice.encoder
    subsampling = choice.format.subsampling
    siting = video.color.name("chroma_location") or "left"
    in_bitstream = subsampling == (2, 2) and siting in encoder.sitings
    in_container = encoder.range == "container's" and container.states_siting
    return None if subsampling == (1, 1) or in_bitstream or in_container else encoder.usual_siting
