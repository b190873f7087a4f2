"""Takes a video stream's groups of pictures from an MP4 or MOV file's own index, reading only those that are needed."""

from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate, chain, islice, pairwise

import av
from av.container import InputContainer
from av.index import IndexEntry

from cudascale.video.demux.index.gop import INTRA_ONLY_GOP, Gop, PacketRecord
from cudascale.video.demux.index.seeker import Seeker
from cudascale.video.demux.timeline import Timeline, is_regular
from cudascale.video.formats.bitstream import EntryPoints
from cudascale.video.formats.packets import usual_duration
from cudascale.video.formats.pictures import has_parameter_sets
from cudascale.video.model.info import VideoInfo

# FFmpeg's AVINDEX_KEYFRAME and AVINDEX_DISCARD_FRAME.
_KEYFRAME, _DISCARDED = 1, 2
_LONGEST_HELD_GOP = 600  # in packets; a longer one is not kept in memory whole


class Untrustworthy(Exception):
    """The index does not tell what a plain read would find, so the packets must be scanned."""


class SampleTable:
    """The keyframes and frame counts of an MP4 track. It lists decoding times only, so a group's own come later."""

    def __init__(self, seeker: Seeker, video: VideoInfo, origin: Fraction) -> None:
        container = seeker.demuxer.container
        stream = container.streams[video.index]
        samples = stream.index_entries
        # More samples than frames come from fragments or from edits that repeat, and fields may be samples apiece.
        may_have_fields = video.is_interlaced and video.codec in ("h264", "hevc")
        if "mov" not in container.format.name or not 1 < len(samples) <= stream.frames or may_have_fields:
            raise Untrustworthy
        flags = [sample.flags for sample in samples]
        keys = [number for number, flag in enumerate(flags) if flag & _KEYFRAME]
        if video.is_intra_only:
            keys = keys[::INTRA_ONLY_GOP]
        last = samples[len(samples) - 1]
        listed_seconds = (last.timestamp - samples[0].timestamp) * video.tick
        goes_on = listed_seconds + 1 + 1 / video.rate < (stream.duration or 0) * video.tick
        is_cut_off = last.pos + last.size > (seeker.demuxer.handle.size or 0)
        # Without a sync table, every sample is called a keyframe.
        if not keys or keys[0] != 0 or len(keys) == len(flags) or goes_on or is_cut_off:
            raise Untrustworthy

        self._video = video
        self._origin = origin
        self.first_packets = [*keys, len(flags)]
        shown = (sum(not flag & _DISCARDED for flag in flags[start:end]) for start, end in pairwise(self.first_packets))
        self.first_frames = list(accumulate(shown, initial=0))
        """The index of each group's first frame, and then the number of frames."""
        self._decoding_times = [samples[key].timestamp for key in keys]
        first, second = self.prepare(seeker)
        # Pictures that are shown before the first keyframe may or may not be decodable.
        if first.pts is None or second.pts is None or (second.pts < first.pts and not second.is_discard):
            raise Untrustworthy
        self._starts_with_parameters = has_parameter_sets(video.codec, video.header.extradata, first)

    @property
    def gop_count(self) -> int:
        return len(self._decoding_times)

    def prepare(self, seeker: Seeker) -> tuple[av.Packet, av.Packet]:
        """Reads the first two packets. The demuxer sends a header only when it changes, so it must start from there."""
        sample = seeker.demuxer.container.streams[self._video.index].index_entries[0]
        if not seeker.seek(sample.pos, sample.size, sample.timestamp):
            raise Untrustworthy
        first, second = seeker.read(), seeker.read()
        if first is None or second is None:
            raise Untrustworthy
        seeker.is_prepared = True
        return first, second

    def near_time(self, time: float) -> int:
        """The number of the group that is decoded at this settled time."""
        ticks = (time * self._video.time_base + self._origin) / self._video.tick
        return max(bisect_right(self._decoding_times, ticks) - 1, 0)

    def load(self, number: int, seeker: Seeker) -> Gop:
        if not seeker.is_prepared:
            self.prepare(seeker)
        video, container = self._video, seeker.demuxer.container
        start, end = self.first_packets[number : number + 2]
        key = container.streams[video.index].index_entries[start]
        seek_time = self._find_key(seeker, key)
        extradata = seeker.extradata
        packets = islice(iter(seeker.read, None), end - start)
        entries = EntryPoints(video, extradata)
        usual = usual_duration(video)
        records: list[PacketRecord] = []
        opening: av.Packet | None = None
        for packet in self._settled(packets, container):
            assert packet.pts is not None
            opening = opening or packet
            entries.see_time(packet)
            duration = packet.duration or usual
            records.append(PacketRecord(packet.pos, packet.size, packet.pts, duration, not packet.is_discard))
        if opening is None or len(records) != end - start:
            raise Untrustworthy
        # A stream that sends its parameters among the pictures may have changed them since the header, and only once.
        if self._starts_with_parameters and not has_parameter_sets(video.codec, extradata, opening):
            raise Untrustworthy
        gop = Gop.of(
            records,
            first_packet=start,
            first_frame=self.first_frames[number],
            seek_time=seek_time,
            is_entry=entries.judge(opening),
            has_true_times=entries.has_true_times,
            extradata=extradata,
        )
        if gop.next_frame != self.first_frames[number + 1]:
            raise Untrustworthy
        return gop

    def _settled(self, packets: Iterator[av.Packet], container: InputContainer) -> Iterator[av.Packet]:
        """One group's packets at their settled times. A group that needs a repair is not to be trusted."""
        video = self._video
        head = list(islice(packets, _LONGEST_HELD_GOP + 1))
        if len(head) <= _LONGEST_HELD_GOP and is_regular(head, video):
            shift = round(-self._origin / video.time_base)
            for packet in head:
                assert packet.pts is not None
                packet.pts = packet.pts * video.subdivision + shift
                packet.duration = max(packet.duration or 0, 0) * video.subdivision
            yield from head
            return
        timeline = Timeline(container, [video], chain(head, packets), is_live=False, origin=self._origin)
        yield from timeline.packets()
        if timeline.repairs():
            raise Untrustworthy

    def _find_key(self, seeker: Seeker, key: IndexEntry) -> int:
        """The demuxer seeks by presentation time, which is a little later than the decoding time that we know."""
        delay = self._video.header.reorder_depth * round(1 / (self._video.rate * self._video.tick))
        for seek_time in key.timestamp + delay, key.timestamp:
            if seeker.seek(key.pos, key.size, seek_time):
                return seek_time
        raise Untrustworthy
