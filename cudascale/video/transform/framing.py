"""From a spec for the picture as it is shown to scalers for the frames as they are stored."""

from dataclasses import replace
from fractions import Fraction

from cudascale.core.geometry import ROUNDING_PIXELS, Crop
from cudascale.memory.frame import FrameView
from cudascale.plan.keywords import Fit, Flip
from cudascale.plan.options import ScaleSpec, TensorSpec
from cudascale.scaling.scaler import Scaler
from cudascale.scaling.tensor import TensorScaler
from cudascale.video.model.info import VideoInfo
from cudascale.video.model.timed_frame import TimedFrame


class Framer:
    """A stream's scalers: one for each frame size and pixel shape that it turns out to have.

    `spec` gives both sides of the result, and its crop, rotation and flip apply to the picture as shown. The first
    size follows its `fit`. A later one that has another shape is fitted into the same result by `later_fit`.
    `result_aspect` is the result's pixel shape.
    """

    def __init__(
        self, video: VideoInfo, spec: ScaleSpec, later_fit: Fit, result_aspect: Fraction = Fraction(1)
    ) -> None:
        assert spec.width and spec.height
        self.width = spec.width
        self.height = spec.height
        self._video = video
        rotate, flip = _orientation(video, spec)
        self._spec = replace(spec, rotate=rotate, flip=flip)
        self._later_fit = later_fit
        self._result_aspect = result_aspect
        self._window = _window(video, spec.crop)
        self._scalers: dict[tuple[int, int, Fraction], Scaler] = {}

    def scaler_for(self, frame: TimedFrame[FrameView]) -> Scaler:
        key = frame.pixels.width, frame.pixels.height, frame.sample_aspect
        if (scaler := self._scalers.get(key)) is None:
            scaler = self._scalers[key] = self._make(*key)
        return scaler

    def _make(self, width: int, height: int, sample_aspect: Fraction) -> Scaler:
        video = self._video
        whole_frame = 0, 0, width, height
        # The container's crop holds only for frames of the size that it was written for.
        left, top, full_width, full_height = (
            video.crop if (width, height) == (video.width, video.height) else whole_frame
        )
        x, y, x_share, y_share = self._window
        crop = (
            float(left + x * full_width),
            float(top + y * full_height),
            float(x_share * full_width),
            float(y_share * full_height),
        )
        _, _, first_width, first_height = video.crop
        shape_change = (full_width * sample_aspect / full_height) / (first_width * video.sample_aspect / first_height)
        has_other_shape = abs(shape_change - 1) * max(self.width, self.height) >= ROUNDING_PIXELS
        sample_aspect *= self._result_aspect if video.rotate % 180 else 1 / self._result_aspect
        spec = replace(
            self._spec,
            fit=self._later_fit if has_other_shape else self._spec.fit,
            crop=None if crop == whole_frame else crop,
            sample_aspect=float(sample_aspect),
        )
        return TensorScaler.from_spec(spec) if isinstance(spec, TensorSpec) else Scaler.from_spec(spec)


def tensor_framer(video: VideoInfo, spec: TensorSpec) -> Framer:
    """The first frame settles the size, so that all tensors have one shape even if the picture changes."""
    shown_width, shown_height = video.shown_size(spec.crop)
    width, height = spec.framing.place(float(shown_width), float(shown_height), None, (1, 1)).size
    if spec.width and spec.height and spec.fit != "inside":
        return Framer(video, spec, later_fit=spec.fit)
    return Framer(video, replace(spec, width=width, height=height, fit="stretch"), later_fit="pad")


def _orientation(video: VideoInfo, spec: ScaleSpec) -> tuple[int, Flip | None]:
    """The one rotation and flip that turn a stored frame upright and then do what `spec` asks."""
    # A vertical flip is a half turn and a horizontal flip, and a turn after a flip runs the other way.
    turn = spec.rotate + 180 if spec.flip == "vertical" else spec.rotate
    rotate = (video.rotate - turn if video.flip else video.rotate + turn) % 360
    return rotate, "horizontal" if bool(video.flip) != bool(spec.flip) else None


def _window(video: VideoInfo, crop: Crop | None) -> tuple[Fraction, Fraction, Fraction, Fraction]:
    """A crop on the picture as shown, as left, top, width and height in shares of the stored picture's sides."""
    full_width, full_height = video.shown_size()
    crop_width, crop_height = video.shown_size(crop)
    left, top, _, _ = crop or (0, 0, 0, 0)
    x, y = Fraction(left) / full_width, Fraction(top) / full_height
    width, height = crop_width / full_width, crop_height / full_height
    if video.flip:
        x = 1 - x - width
    for _ in range(video.rotate // 90):
        x, y, width, height = y, 1 - x - width, height, width
    return x, y, width, height
