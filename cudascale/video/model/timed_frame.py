"""The item of the frame stream that runs from a decoder, through the transforms, to a sink."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol


class Event(Protocol):
    """A point in a GPU's work, as CuPy records it."""

    def synchronize(self) -> None: ...


class Lease[Buffer]:
    """The use of a buffer from a pool. The buffer goes back when the last frame that holds the lease is dropped."""

    def __init__(self, buffer: Buffer, give_back: Callable[[Buffer], object]) -> None:
        self.buffer = buffer
        self._give_back = give_back

    def __del__(self) -> None:
        self._give_back(self.buffer)


@dataclass(slots=True)
class TimedFrame[Pixels]:
    """A picture and when it is shown. Its pixels are PyAV's frame, our `Frame` or a tensor, depending on the stage."""

    pixels: Pixels
    pts: int
    """In the stream's `time_base`, like `duration`."""
    duration: int
    """Up to the next frame."""
    sample_aspect: Fraction
    captions: bytes = b""
    index: int = 0
    """Its number among the frames that the input shows. Only the reader counts them."""
    is_last: bool = False
    """Whether the stream ends with it."""
    is_neighbour: bool = False
    """Whether it belongs to another segment, and is here only for the deinterlacer to look at."""
    ready: Event | None = None
    """The pixels are complete once this has happened. None if they already are."""
    lease: object = None
    """Keeps the pixels' memory from being used again."""

    def with_pixels[Other](
        self, pixels: Other, lease: object = None, ready: Event | None = None
    ) -> "TimedFrame[Other]":
        return TimedFrame(
            pixels,
            self.pts,
            self.duration,
            self.sample_aspect,
            self.captions,
            self.index,
            self.is_last,
            self.is_neighbour,
            ready,
            lease,
        )
