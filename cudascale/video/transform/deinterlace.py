"""The deinterlacing transform: FFmpeg's bwdif, driven one frame at a time so that a segment can start anywhere."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import av
from av.filter import Graph

from cudascale.video.model.diagnostics import Notes
from cudascale.video.model.timed_frame import TimedFrame

type Decoded = TimedFrame[av.VideoFrame]

_SMALLEST_SIDE = 16


class Deinterlacer:
    """A transform that turns each interlaced frame into one progressive frame, or into one for each field."""

    def __init__(self, mode: str, threads: int, notes: Notes, doubles_all: bool = False) -> None:
        """`doubles_all` gives a progressive frame twice, so that every frame has two."""
        self._doubles_all = doubles_all
        self._mode = mode
        self._threads = threads
        self._notes = notes
        self._graph: Graph | None = None
        self._newest: av.VideoFrame | None = None

    def wants(self, frame: av.VideoFrame) -> bool:
        return self._mode != "off" and frame.interlaced_frame and min(frame.width, frame.height) >= _SMALLEST_SIDE

    def __call__(self, frames: Iterable[Decoded]) -> Iterator[Decoded]:
        """A result depends on its frame and the two beside it alone. Neighbours from other segments are dropped."""
        before: av.VideoFrame | None = None
        waiting: Decoded | None = None
        for frame in frames:
            if waiting:
                yield from self._split(before, waiting, frame.pixels)
                before = waiting.pixels
                waiting = None
            if self.wants(frame.pixels) and not frame.is_neighbour:
                waiting = frame
                continue
            before = None if self._mode == "off" else frame.pixels
            if frame.is_neighbour:
                continue
            if frame.pixels.interlaced_frame:
                self._notes.add("interlaced frames were scaled as they are, which blends their fields")
            if self._doubles_all:
                yield from _halves(frame, frame.pixels, frame.pixels)
            else:
                yield frame
        if waiting:
            yield from self._split(before, waiting, None)

    def _split(self, before: av.VideoFrame | None, frame: Decoded, after: av.VideoFrame | None) -> Iterator[Decoded]:
        self._notes.add(f"deinterlaced to one frame for each {self._mode}")
        shape = _shape(frame.pixels)
        if self._newest is not frame.pixels:
            self._graph = self._new_graph(frame.pixels)
            if before and _shape(before) == shape:
                self._push(before)
            self._push(frame.pixels)
        results = self._push(after if after and _shape(after) == shape else None)
        if len(results) == 1:
            yield frame.with_pixels(results[0])
        else:
            yield from _halves(frame, *results)

    def _new_graph(self, frame: av.VideoFrame) -> Graph:
        graph = Graph()
        graph.threads = self._threads
        width, height, name = _shape(frame)
        description = f"video_size={width}x{height}:pix_fmt={name}:time_base=1/1"
        graph.link_nodes(
            graph.add("buffer", f"{description}:colorspace={frame.colorspace}:range={frame.color_range}"),
            graph.add("setpts", "N"),
            graph.add("bwdif", f"mode=send_{self._mode}:deint=all"),
            graph.add("buffersink"),
        ).configure()
        return graph

    def _push(self, frame: av.VideoFrame | None) -> list[av.VideoFrame]:
        """The filter answers with the results for the frame before."""
        assert self._graph is not None
        self._newest = frame
        self._graph.vpush(frame.reformat(format=frame.sw_format) if frame and frame.format.name == "cuda" else frame)
        results = []
        with suppress(BlockingIOError, EOFError):
            while True:
                results.append(self._graph.vpull())
        return results


def _halves(frame: Decoded, first_pixels: av.VideoFrame, second_pixels: av.VideoFrame) -> list[Decoded]:
    """Two frames that share the time of one. A frame of a single tick cannot be divided."""
    first, second = frame.with_pixels(first_pixels), frame.with_pixels(second_pixels)
    second.duration = frame.duration // 2
    if not second.duration:
        return [first]
    first.duration -= second.duration
    first.is_last = False
    second.pts += first.duration
    second.captions = b""
    return [first, second]


def _shape(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, (frame.sw_format or frame.format).name
