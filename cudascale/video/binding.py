"""Decoded frames as the scaler takes them."""

from operator import add

import av

from cudascale import pyav
from cudascale.frame import Frame
from cudascale.video.probe import Video


class Binder:
    """Puts one decoder's frames on `device`, with the stream's tags wherever they have none of their own.

    Wrapping planes as arrays costs more than scaling them, so a frame that is laid out like the last gives only its
    addresses. Such a result has no `planes` and does not own its memory: the decoded frame must outlive the scaler's
    call. It need not outlive the kernel, because FFmpeg refills a GPU's frames on the null stream, behind our work.
    """

    def __init__(self, video: Video, device: str) -> None:
        self._color, self._device = video.color, device
        self._last: tuple[object, Frame, list[int]] | None = None

    def __call__(self, decoded: av.VideoFrame) -> Frame:
        planes = decoded.planes
        starts, signature = [plane.buffer_ptr for plane in planes], pyav.signature(decoded, planes)
        if self._last and self._last[0] == signature:
            _, model, offsets = self._last
            return model.over((), tuple(map(add, starts, offsets)))
        frame = Frame.from_av(decoded)
        frame.color = self._color.tagged(**frame.color._replace(peak=self._color.peak)._asdict())
        if frame.device != self._device:
            return frame.to(self._device)
        if pyav.is_shared(decoded):
            offsets = [address - start for address, start in zip(frame.addresses, starts)]
            self._last = signature, frame.over((), ()), offsets
        return frame
