"""From the picture as it is shown to scaler options for the frames as they are stored."""

from fractions import Fraction
from typing import Any

from cudascale.core.geometry import Crop
from cudascale.memory.frame import Frame
from cudascale.scaling.scaler import Scaler
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.timed_frame import TimedFrame
from cudascale.video.report import FileError

_ROUNDING = 2


def shown_size(video: VideoInfo, crop: Crop | None = None) -> tuple[Fraction, Fraction]:
    """After container crop, pixel shape and rotation, and then `crop`."""
    width, height = video.crop[2] * video.sample_aspect, Fraction(video.crop[3])
    width, height = (height, width) if video.rotate % 180 else (width, height)
    if crop is None:
        return width, height
    # The shown size need not be whole, so a crop may reach to where it rounds to.
    if crop[0] + crop[2] >= width + 1 or crop[1] + crop[3] >= height + 1 or crop[0] >= width or crop[1] >= height:
        numbers = ",".join(f"{number:g}" for number in crop)
        raise FileError(f"crop {numbers} reaches outside the {float(width):g}x{float(height):g} picture")
    return min(Fraction(crop[2]), width - Fraction(crop[0])), min(Fraction(crop[3]), height - Fraction(crop[1]))


class Framer:
    """Keeps a scaler for each frame size and pixel shape that a stream turns out to have.

    The first size follows `options["fit"]`. A later one that has another shape is fitted into the same result by
    `later_fit`. `result_aspect` is the result's pixel shape, and `then` a rotation and a flip of the upright picture.
    """

    def __init__(
        self,
        video: VideoInfo,
        crop: Crop | None,
        options: dict[str, Any],
        later_fit: str,
        result_aspect: Fraction = Fraction(1),
        kind: type[Scaler] = Scaler,
        then: tuple[int, str | None] = (0, None),
    ) -> None:
        self._video, self._options, self._later_fit, self._kind = video, options, later_fit, kind
        self._result_aspect = result_aspect
        # A vertical flip is a half turn and a horizontal one, and a turn after a flip runs the other way.
        turn = then[0] + 180 * (then[1] == "vertical")
        self._rotate = (video.rotate + (-turn if video.flip else turn)) % 360
        self._flip = "horizontal" if bool(video.flip) != bool(then[1]) else None
        self._window = _window(video, crop)
        self._scalers: dict[tuple[int, int, Fraction], Scaler] = {}

    def scaler_for(self, frame: TimedFrame[Frame]) -> Scaler:
        key = frame.pixels.width, frame.pixels.height, frame.sample_aspect
        if (scaler := self._scalers.get(key)) is None:
            scaler = self._scalers[key] = self._make(*key)
        return scaler

    def _make(self, width: int, height: int, sample_aspect: Fraction) -> Scaler:
        video, options = self._video, self._options
        left, top, full_width, full_height = (
            video.crop if (width, height) == (video.width, video.height) else (0, 0, width, height)
        )
        x, y, across, down = self._window
        crop = left + x * full_width, top + y * full_height, across * full_width, down * full_height
        change = (full_width * sample_aspect / full_height) / (video.crop[2] * video.sample_aspect / video.crop[3])
        if abs(change - 1) * max(options["width"], options["height"]) >= _ROUNDING:
            options = options | {"fit": self._later_fit}
        sample_aspect *= self._result_aspect if video.rotate % 180 else 1 / self._result_aspect
        return self._kind(
            **options,
            crop=None if crop == (0, 0, width, height) else tuple(map(float, crop)),
            rotate=self._rotate,
            flip=self._flip,
            sample_aspect=float(sample_aspect),
        )


def _window(video: VideoInfo, crop: Crop | None) -> tuple[Fraction, ...]:
    """A crop on the picture as shown, as shares of the stored picture's sides."""
    (full_width, full_height), (width, height) = shown_size(video), shown_size(video, crop)
    left, top = map(Fraction, crop[:2] if crop else (0, 0))
    x, y, across, down = left / full_width, top / full_height, width / full_width, height / full_height
    if video.flip:
        x = 1 - x - across
    for _ in range(video.rotate // 90):
        x, y, across, down = y, 1 - x - across, down, across
    return x, y, across, down
