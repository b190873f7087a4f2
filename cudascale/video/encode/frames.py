"""Makes the scalers and the memory that bring frames to a planned encoder."""

from dataclasses import replace

from cudascale.core.device import Device
from cudascale.video.plan.video_plan import VideoPlan
from cudascale.video.transform.frame_pool import FramePool
from cudascale.video.transform.framing import Framer


def encoder_framer(plan: VideoPlan) -> Framer:
    asked = plan.picture.scale
    geometry = plan.geometry
    spec = replace(
        asked,
        width=geometry.width,
        height=geometry.height,
        fit=geometry.fit,
        filter=geometry.filter,
        format=plan.settings.format,
        color=plan.settings.color._replace(peak=None),  # The scaler takes the peak from each source frame.
    )
    return Framer(plan.source, spec, "pad" if asked.fit == "inside" else asked.fit, geometry.sample_aspect)


def encoder_pool(plan: VideoPlan, device: Device, batch_size: int) -> FramePool:
    settings = plan.settings
    size = settings.width, settings.height
    return FramePool(settings.format, size, settings.color, device, batch_size, settings.encoder.copies_frames)
