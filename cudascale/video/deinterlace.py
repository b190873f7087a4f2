"""FFmpeg's bwdif, driven one frame at a time so that a segment can start anywhere."""

from contextlib import suppress

import av
from av.filter import Graph

_SMALLEST_SIDE = 16


class Deinterlacer:
    def __init__(self, mode: str, threads: int) -> None:
        self._mode, self._threads = mode, threads
        self._newest: av.VideoFrame | None = None

    def wants(self, frame: av.VideoFrame) -> bool:
        return self._mode != "off" and frame.interlaced_frame and min(frame.width, frame.height) >= _SMALLEST_SIDE

    def split(
        self, before: av.VideoFrame | None, frame: av.VideoFrame, after: av.VideoFrame | None
    ) -> list[av.VideoFrame]:
        """The progressive frames for `frame`, which depend on it and its two neighbours alone."""
        if self._newest is not frame:
            self._start(frame)
            if before and _shape(before) == _shape(frame):
                self._push(before)
            self._push(frame)
        return self._push(after if after and _shape(after) == _shape(frame) else None)

    def _start(self, frame: av.VideoFrame) -> None:
        self._graph = graph = Graph()
        graph.threads = self._threads
        width, height, name = _shape(frame)
        description = f"video_size={width}x{height}:pix_fmt={name}:time_base=1/1"
        graph.link_nodes(
            graph.add("buffer", f"{description}:colorspace={frame.colorspace}:range={frame.color_range}"),
            graph.add("setpts", "N"),
            graph.add("bwdif", f"mode=send_{self._mode}:deint=all"),
            graph.add("buffersink"),
        ).configure()

    def _push(self, frame: av.VideoFrame | None) -> list[av.VideoFrame]:
        """The filter answers with the results for the frame before."""
        self._newest = frame
        self._graph.vpush(frame.reformat(format=frame.sw_format) if frame and frame.format.name == "cuda" else frame)
        results = []
        with suppress(BlockingIOError, EOFError):
            while True:
                results.append(self._graph.vpull())
        return results


def _shape(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, (frame.sw_format or frame.format).name
