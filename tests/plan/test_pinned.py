"""Plans and bits that must not change unseen, as they could within the reference's bounds.

After a change that is meant, `python -m tests.plan.test_pinned` rewrites pinned.txt. Read its diff.
A case must give the same bits with NUMBA_CPU_NAME=generic, which has no fused multiply-add to round ties otherwise.
"""

import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

from cudascale import Frame, Scaler, TensorScaler
from tests.arrays import frame_of, noise, noise_picture

PINNED = Path(__file__).with_name("pinned.txt")
SIZE = {"width": 40, "height": 30}
HDR10 = {"matrix": "bt2020", "primaries": "bt2020", "transfer": "pq"}


def frame(format, **tags):
    return frame_of(noise_picture(format, 96, 54, **tags))


CASES = {
    "copy": (Scaler(), frame("yuv420p")),
    "repack": (Scaler(format="nv12"), frame("yuv420p")),
    "bicubic": (Scaler(width=48), frame("nv12")),
    "lanczos": (Scaler(width=150, filter="lanczos"), frame("yuv420p")),
    "nearest, cropped and turned": (Scaler(filter="nearest", crop=(7, 3, 60, 40), rotate=90, **SIZE), frame("rgb24")),
    "dither": (Scaler(format="yuv420p", width=48, filter="area"), frame("p010")),
    "yuv to rgb with bars": (Scaler(format="rgb24", fit="pad", background="#3060c0", **SIZE), frame("nv12")),
    "rgb to yuv": (Scaler(format="nv12", matrix="bt709", **SIZE), frame("bgr24")),
    "another matrix and site": (Scaler(matrix="bt709", chroma_location="center", **SIZE), frame("yuv422p")),
    "alpha": (Scaler(**SIZE), frame("yuva420p")),
    "flattened alpha": (Scaler(format="rgb24", background="white", **SIZE), frame("rgba")),
    "linear light": (Scaler(linear=True, **SIZE), frame("nv12")),
    "tone mapping": (Scaler(format="nv12", transfer="bt709", **SIZE), frame("p010", **HDR10)),
    "array": (Scaler(filter="spline36", edge="mirror", flip="horizontal", **SIZE), noise((54, 96, 3))),
    "tensor": (TensorScaler(fit="crop", dtype="uint8", filter="mitchell", **SIZE), frame("nv12")),
}


def digest(name):
    scaler, source = CASES[name]
    result = scaler(source)
    planes = result.planes if isinstance(result, Frame) else [result]
    return hashlib.sha256(b"".join(np.ascontiguousarray(plane).tobytes() for plane in planes)).hexdigest()[:16]


def description(name):
    scaler, source = CASES[name]
    return scaler.describe(source)


def pinned(name):
    """The digest and the description of a case."""
    return re.search(rf"^# {name}: (\w+)\n(.*?)\n\n", PINNED.read_text(), re.MULTILINE | re.DOTALL).groups()


@pytest.mark.parametrize("name", CASES)
def test_the_plan_is_as_pinned(name):
    assert description(name) == pinned(name)[1]


@pytest.mark.parametrize("name", CASES)
def test_the_cpus_bits_are_as_pinned(name):
    assert digest(name) == pinned(name)[0]


if __name__ == "__main__":
    PINNED.write_text("".join(f"# {name}: {digest(name)}\n{description(name)}\n\n" for name in CASES))
