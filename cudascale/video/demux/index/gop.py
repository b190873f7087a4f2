"""What the frame index knows of the packets from one keyframe to the next."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

# Where every picture is a keyframe, a group for each would only cost memory, so this many share one.
INTRA_ONLY_GOP = 32


class PacketRecord(NamedTuple):
    """One video packet, without its data."""

    position: int | None
    size: int
    time: int
    duration: int
    is_shown: bool


@dataclass(frozen=True, kw_only=True)
class Gop:
    """A group of pictures. All of its frames are shown after those of the group before, so their indices are a run."""

    first_packet: int
    """How many of the stream's packets come before it."""
    first_frame: int
    """The index of the frame that is shown first."""
    position: int | None
    """Of its keyframe in the file, by which a demuxer's place is recognised after a seek."""
    seek_time: int
    """Its keyframe's time on the container's clock."""
    sizes: Sequence[int]
    """Of its packets in decoding order, like `times`."""
    times: Sequence[int]
    frame_times: Sequence[int]
    """Of the frames that it shows, in display order."""
    end: int
    """When its last frame ends, if no other follows."""
    is_entry: bool
    """Whether a new decoder can begin here, and give the same frames from the keyframe on."""
    has_true_times: bool
    """Whether each packet has its own frame's time. If not, the order of the decoder's output tells which is which."""
    extradata: bytes | None
    """The codec's header, as it stands at the keyframe."""

    @classmethod
    def of(
        cls,
        packets: Sequence[PacketRecord],
        *,
        first_packet: int,
        first_frame: int,
        seek_time: int,
        is_entry: bool,
        has_true_times: bool,
        extradata: bytes | None,
    ) -> Self:
        shown = sorted((packet.time, packet.duration) for packet in packets if packet.is_shown)
        return cls(
            first_packet=first_packet,
            first_frame=first_frame,
            position=packets[0].position,
            seek_time=seek_time,
            sizes=array("q", [packet.size for packet in packets]),
            times=array("q", [packet.time for packet in packets]),
            frame_times=array("q", [time for time, _ in shown]),
            end=sum(shown[-1]) if shown else packets[0].time,
            is_entry=is_entry or first_packet == 0,
            has_true_times=has_true_times,
            extradata=extradata,
        )

    @property
    def next_packet(self) -> int:
        return self.first_packet + len(self.sizes)

    @property
    def next_frame(self) -> int:
        """The index of the first frame after it."""
        return self.first_frame + len(self.frame_times)
