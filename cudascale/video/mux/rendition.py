"""One video stream of an output, as its muxer sees it: the stream's header, and the checks that it can be written."""

from typing import NamedTuple

from av.container import OutputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from cudascale.memory.pyav import CODEC_TAGS
from cudascale.video.demux.source import Source
from cudascale.video.encode.setup import FEWEST_THREADS, FIELD_ORDERS, open_encoder
from cudascale.video.formats.pyav_gaps import detached_video_stream, edited_template
from cudascale.video.model.diagnostics import Notes
from cudascale.video.mux.readback import Readback, read_back
from cudascale.video.mux.track import set_stream_tags
from cudascale.video.mux.trials import muxer_refusal
from cudascale.video.plan.video_plan import LASTING_SIDE_DATA, VideoPlan
from cudascale.video.report import FileError

_HEADER_FIELDS = (
    *("width", "height", "pix_fmt", "extradata", "profile", "level", "framerate", "sample_aspect_ratio"),
    *("reorder_depth", "bits_per_raw_sample", *CODEC_TAGS.values()),
)
_UPRIGHT = (1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
# FFmpeg's AVStereo3D begins with the layout and the flag that swaps the eyes.
_STEREO_LAYOUT = slice(8)


class StreamHeader(NamedTuple):
    """What the encoder says of its stream."""

    template: VideoStream
    extradata: bytes | None
    codec_tag: str | None
    """None leaves it to the muxer."""


class Rendition:
    """A planned video stream with its header. Making one tries the encoder and the muxer, and refuses what fails."""

    def __init__(self, plan: VideoPlan, source: Source | None) -> None:
        """`source` is needed only if the plan passes its side data on."""
        self.plan = plan
        self.notes = Notes(plan.notes)
        """The work adds to them."""
        self.header = self._make_header(source)
        readback = self._check_readable()
        if plan.passes_side_data:
            self._note_lost(readback)

    def add(self, muxer: OutputContainer) -> VideoStream:
        plan = self.plan
        stream = muxer.add_stream_from_template(self.header.template, opaque=True)
        stream.time_base = plan.settings.time_base
        set_stream_tags(stream, plan.tags)
        stream.disposition = Disposition(plan.disposition)
        stream.cctx.framerate = plan.settings.rate
        if self.header.codec_tag:
            stream.cctx.codec_tag = self.header.codec_tag
        if plan.source.tilt or "display_matrix" in self.header.template.cctx.coded_side_data:
            stream.set_display_matrix(plan.source.tilt or _UPRIGHT)
        return stream

    def _make_header(self, source: Source | None) -> StreamHeader:
        """Tries the encoder, and keeps what it says of its stream without keeping it open."""
        settings, container = self.plan.settings, self.plan.container
        encoder = settings.encoder
        if container.other_video is not None and not container.lists_video(encoder.codec):
            raise self._cannot_hold("no player would find it")
        model = detached_video_stream(encoder.name, settings.rate, settings.time_base)
        # Until it is closed, only the garbage collector frees the encoder, and that hangs in a forked child.
        with model.container:
            context = open_encoder(settings, FEWEST_THREADS, model.cctx)
            if context.reorder_depth > 0 and not container.can_reorder:
                raise self._cannot_hold("it may have B-frames, which would be shown late")
            parameters = {name: getattr(context, name) for name in _HEADER_FIELDS}
            parameters |= {"field_order": FIELD_ORDERS[settings.field_order], "bit_rate": context.bit_rate or 0}
            if self.plan.passes_side_data:
                assert source is not None
                template = edited_template(source.stream_of(self.plan.source), parameters)
            else:
                template = edited_template(model, parameters)
            own_tag = context.codec_tag if encoder.sets_codec_tag else None
            return StreamHeader(template, context.extradata, container.codec_tags.get(encoder.codec, own_tag))

    def _check_readable(self) -> Readback:
        """Refuses a stream that players could not use. Returns what they would find, if it has lasting side data."""
        plan = self.plan
        if refusal := muxer_refusal(plan.container, self.add):
            raise self._cannot_hold(refusal)
        is_usual = plan.container.lists_video(plan.settings.encoder.codec)
        if is_usual and not (plan.passes_side_data and plan.lasting_side_data):
            return Readback(None)
        found = read_back(plan.settings, plan.container, self.add)
        if found.fault and not is_usual:
            raise self._cannot_hold(found.fault)
        return found

    def _note_lost(self, readback: Readback) -> None:
        found = readback.side_data
        given, label = self.plan.source.side_data, self.plan.container.label
        for kind in self.plan.lasting_side_data:
            name = LASTING_SIDE_DATA[kind]
            if kind not in found:
                self.notes.add(f"left out the {name}")
            elif kind == "stereo_3d" and found[kind][_STEREO_LAYOUT] != given[kind][_STEREO_LAYOUT]:
                self.notes.add(f"FFmpeg cannot read the {name} back from this {label} file; a .mkv file would keep it")
            elif kind == "stereo_3d" and any(given[kind][_STEREO_LAYOUT]) and readback.has_vexu_box:
                self.notes.add(f"FFmpeg 9.0 cannot read the {name} from this {label} file; a .mkv file would keep it")

    def _cannot_hold(self, reason: str) -> FileError:
        container, codec = self.plan.container, self.plan.settings.encoder.codec
        usual = container.video[0]
        if usual == codec:
            advice = "write an .mp4 or .mkv file"
        elif container.alternative:
            advice = f"use --codec {usual}, or a {container.alternative} file"
        else:
            advice = f"use --codec {usual}"
        return FileError(f"{container.label} cannot hold {codec} video ({reason}); {advice}")
