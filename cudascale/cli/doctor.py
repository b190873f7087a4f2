"""--doctor: what works on this machine. Each part is tried rather than looked up."""

import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import av
import click
import numpy as np

import cudascale
from cudascale.batch.workers import GET_DASK
from cudascale.cli.display import Exit
from cudascale.core.device import CPU, CURRENT_GPU, Device, gpu_device
from cudascale.core.errors import DeviceError, Error
from cudascale.memory import devices
from cudascale.video.formats.headers import NVDEC_CODECS
from cudascale.video.model.spec import CODEC_FAMILIES

_NVENC_ENCODERS = ("h264_nvenc", "hevc_nvenc", "av1_nvenc")
# Above the smallest size of every hardware codec.
_SIDE = 256


def examine() -> Exit:
    """Prints a line for each part. Fails if something is broken, which a machine with no NVIDIA driver is not."""
    broken = []

    def check(part: str, probe: Callable[..., str], *arguments: object) -> None:
        try:
            finding = probe(*arguments)
        except Exception as error:  # A broken installation fails in any way, and this is where one is examined.
            finding = f"BROKEN: {error}"
            broken.append(part)
        click.echo(f"{part:<10} {finding}")

    check("cudascale", lambda: f"{cudascale.__version__} on Python {platform.python_version()}")
    check("PyAV", lambda: f"{av.__version__} with FFmpeg {av.ffmpeg_version_info}")
    check("Driver", _driver)
    check("GPU", _gpus)
    check("CuPy", _cupy)
    check("NVRTC", _nvrtc)
    check("Dask", _dask)
    for device in CPU, *map(gpu_device, range(devices.gpu_count())):
        check(device, _scale_a_frame, device)
    with tempfile.TemporaryDirectory() as scratch:
        check("Encoders", _encoders, Path(scratch))
        for part, probe in ("NVDEC", _nvdec), ("NVENC", _nvenc):
            check(part, probe if devices.gpu_count() else lambda _: "needs a GPU", Path(scratch))
    return Exit.FAILED if broken else Exit.DONE


def _driver() -> str:
    version = devices.driver_version()
    return f"supports CUDA {version // 1000}.{version % 1000 // 10}" if version else "none"


def _gpus() -> str:
    if not devices.driver_version():
        return "none, so the CPU does the work; to use an NVIDIA GPU, install its driver and run --doctor again"
    if problem := devices.cuda_problem():
        raise DeviceError(problem)
    return ", ".join(devices.gpu_name(gpu_device(number)) for number in range(devices.gpu_count()))


def _cupy() -> str:
    """Names the distribution, since CuPy has one for each CUDA, and two of them break each other."""
    names = sorted(set(metadata.packages_distributions().get("cupy", ())))
    if len(names) > 1:
        fix = f"{sys.executable} -m pip uninstall {' '.join(names)}"
        raise Error(f"{' and '.join(names)} overwrite each other; run: {fix}, then --doctor again")
    return f"{names[0]} {metadata.version(names[0])}" if names else "not installed"


def _dask() -> str:
    return metadata.version("distributed") if find_spec("distributed") else f"not installed; for --dask, {GET_DASK}"


def _nvrtc() -> str:
    if devices.cuda_problem():
        return "not in use; see the GPU line"
    return "{}.{}".format(*devices.load_cupy().cuda.nvrtc.getVersion())


def _scale_a_frame(device: Device) -> str:
    """Halving a ramp gives the means of neighbouring pairs, away from the edges."""
    ramp = np.tile(np.arange(128, dtype=np.uint8) * 2, (128, 1))
    halved = cudascale.scale(ramp, width=64, height=64, device=device)
    error = np.abs(halved.astype(int) - (4 * np.arange(64) + 1))[:, 2:-2].max()
    if error > 1:
        raise Error(f"a scaled frame is wrong by {error} codes")
    return "scaled a frame correctly"


def _transcode(folder: Path, source: str, codec: str, device: Device) -> cudascale.Report:
    return cudascale.scale_file(
        folder / f"{source}.mkv", folder / f"{codec}.mkv", size="100%", codec=codec, device=device, overwrite=True
    )


def _encoders(folder: Path) -> str:
    with av.open(folder / "source.mkv", "w") as output:
        stream = output.add_stream("ffv1", 25, width=_SIDE, height=_SIDE)
        gray = av.VideoFrame.from_ndarray(np.full((_SIDE * 3 // 2, _SIDE), 128, np.uint8), "yuv420p")
        output.mux([*stream.encode(gray), *stream.encode(None)])
    return ", ".join(str(_transcode(folder, "source", family, CPU).encoder) for family in CODEC_FAMILIES)


def _nvdec(folder: Path) -> str:
    decoders = {family: str(_transcode(folder, family, "ffv1", CURRENT_GPU).decoder) for family in NVDEC_CODECS}
    if working := [family for family, decoder in decoders.items() if "nvdec" in decoder.lower()]:
        return f"decodes {', '.join(working)}"
    return "unavailable, so the CPU decodes; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"


def _nvenc(folder: Path) -> str:
    working = []
    for encoder in _NVENC_ENCODERS:
        with suppress(Error):
            _transcode(folder, "source", encoder, CURRENT_GPU)
            working.append(encoder)
    return ", ".join(working) or "unavailable, as on every A100 and H100; the default encoders do not need it"
