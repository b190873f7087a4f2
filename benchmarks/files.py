"""Files and `read`, as whole processes, beside FFmpeg and PyNvVideoCodec where those are installed.

python -m benchmarks.files [ROW...] [--input VIDEO] [--seconds N] [--peers NAME...] [--folder DIR]

The 2160p input is VIDEO's picture stream, looped at 30 frames a second without re-encoding; without --input, it is a
drifting texture with grain. The HEVC and 1080p inputs are made from it. Every command has the same x264 settings and
runs once, after a short run that fills the kernel caches.
"""

import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np

import cudascale
from benchmarks.harness import machine, processes
from benchmarks.harness.clips import RATE, check_frames, looped_clip
from benchmarks.harness.processes import Command, Usage
from benchmarks.harness.row import Row
from benchmarks.harness.run import Sections, folders, make_parser, run

PEERS = (*processes.FFMPEG_PEERS, "pynvvideocodec")
WARM_UP_SECONDS = 0.1
READ = """import sys, cudascale
assert sum(map(len, cudascale.read(sys.argv[1], width=224, height=224))) == int(sys.argv[2])"""
# It only decodes, which is less than `read` does.
THREADED_DECODER = """import sys, PyNvVideoCodec as nvc
decoder, count = nvc.ThreadedDecoder(sys.argv[1], 64, use_device_memory=True), 0
while count < int(sys.argv[2]) and (frames := decoder.get_batch_frames(32)):
    count += len(frames)
assert count == int(sys.argv[2])"""


@dataclass(frozen=True)
class Case:
    """An input, the sizes to make from it (none for `read`), and the lead over the peers to reach on an H100."""

    input: str
    sizes: tuple[str, ...]
    lead: float | None = None
    preset: str = "veryfast"
    seconds: int | None = None
    cores: int | None = None
    """Run on this many, and without a GPU."""
    seconds_behind: float | None = None
    """The target in place of a lead, where start-up is most of the time."""


CASES = {
    "720p": Case("2160p", ("720p",), 2.5),
    "360p": Case("2160p", ("360p",), 3.5),
    "1080p": Case("2160p", ("1080p",), 1.3),
    "ladder": Case("2160p", ("1080p", "720p", "360p"), 1.3),
    "default": Case("2160p", ("720p",), 1, preset="fast"),
    "hevc10-720p": Case("hevc10", ("720p",)),
    "1080p-360p": Case("1080p", ("360p",)),
    "five-seconds": Case("2160p", ("720p",), seconds=5, seconds_behind=1),
    "two-cores": Case("2160p", ("720p",), 1, seconds=30, cores=2),
    "two-cores-1080p": Case("1080p", ("360p",), 1, seconds=30, cores=2),
    "read-2160p": Case("2160p", (), 2.5),
    "read-hevc10": Case("hevc10", (), 2.5),
    "read-1080p": Case("1080p", (), 2),
}
ROWS = [*CASES, "joins"]


class Bench:
    """The rows of one run, which share their inputs and their warm kernel caches."""

    def __init__(self, settings: Namespace, clips: Path, scratch: Path) -> None:
        self._settings = settings
        self._clips = clips
        self._template = scratch / "out-{size}.mp4"
        self._warmed: set[tuple] = set()

    def sections(self) -> Sections:
        names = [name for name in self._settings.rows if name in CASES]
        return {
            "files": (self._row(name) for name in names if CASES[name].sizes),
            "read": (self._row(name) for name in names if not CASES[name].sizes),
            "joins": self._joins() if "joins" in self._settings.rows else (),
        }

    def _row(self, name: str) -> Row:
        case = CASES[name]
        has_gpu = machine.has_gpu() and not case.cores
        if (kernels := (case.input, case.sizes, has_gpu)) not in self._warmed:
            self._warmed.add(kernels)
            self._time(case, WARM_UP_SECONDS, has_gpu)
        seconds = min(case.seconds or self._settings.seconds, self._settings.seconds)
        usages = self._time(case, seconds, has_gpu)
        ours = usages.pop("cudascale")
        row = Row(name, ours.seconds, "s", peers={peer: usage.seconds for peer, usage in usages.items()})
        row.figures = {"Frames": round(seconds * RATE), "Host GB": ours.host_gigabytes}
        if ours.gpu_gigabytes is not None:
            row.figures["GPU GB"] = ours.gpu_gigabytes
        if case.seconds_behind and row.peers:
            row.judged(f"within {case.seconds_behind} s", row.value - min(row.peers.values()) <= case.seconds_behind)
        return row.leading_by(case.lead if has_gpu or case.cores else None)

    def _time(self, case: Case, seconds: float, has_gpu: bool) -> dict[str, Usage]:
        source = looped_clip(self._clips, self._settings.input, case.input, seconds)
        frames = round(seconds * RATE)
        usages = {}
        for program, command in self._commands(case, source, frames, has_gpu).items():
            if program in ("cudascale", *self._settings.peers):
                usages[program] = processes.time_process(command, case.cores, has_gpu and program == "cudascale")
                check_frames(program, map(self._target, case.sizes), frames)
        return usages

    def _target(self, size: str) -> Path:
        return self._template.with_name(self._template.name.format(size=size))

    def _commands(self, case: Case, source: Path, frames: int, has_gpu: bool) -> dict[str, Command]:
        if not case.sizes:
            found = {"cudascale": [sys.executable, "-c", READ, source, frames]}
            if has_gpu and find_spec("PyNvVideoCodec"):
                found["pynvvideocodec"] = [sys.executable, "-c", THREADED_DECODER, source, frames]
            return found
        found = {"cudascale": processes.cudascale_command(source, self._template, list(case.sizes), case.preset)}
        if not has_gpu:
            found["cudascale"] += ["--device", "cpu"]
        targets = {size: self._target(size) for size in case.sizes}
        for peer in processes.ffmpeg_peers(has_gpu):
            found[peer] = processes.ffmpeg_command(peer, source, targets, case.preset)
        return found

    def _joins(self) -> Iterator[Row]:
        source = looped_clip(self._clips, self._settings.input, "1080p", self._settings.seconds)
        size, psnr = size_and_psnr(source, self._target("joins"), jobs=1)
        joined_size, joined_psnr = size_and_psnr(source, self._target("joins"), jobs=8)
        figures = {"Frames": round(self._settings.seconds * RATE)}
        row = Row("Change in size, to 360p", 100 * (joined_size / size - 1), "%", figures=figures)
        yield row.judged("within 3%", abs(row.value) <= 3)
        row = Row("Change in PSNR", joined_psnr - psnr, "dB", figures=figures | {"PSNR without joins": psnr})
        yield row.judged("within 0.2 dB", abs(row.value) <= 0.2)


def size_and_psnr(source: Path, target: Path, jobs: int) -> tuple[int, float]:
    """Luma PSNR is against the scaler's own result, so it measures the encoder alone."""
    cudascale.scale_file(source, target, size="640x360", jobs=jobs, overwrite=True)
    scaler = cudascale.Scaler(width=640, height=360)
    errors = []
    with av.open(source) as before, av.open(target) as after:
        before.streams.video[0].cctx.thread_type = "AUTO"
        for old, new in zip(before.decode(video=0), after.decode(video=0), strict=True):
            exact, coded = scaler(cudascale.Frame.from_av(old)), cudascale.Frame.from_av(new)
            errors.append(np.mean((exact.planes[0].astype(np.float32) - coded.planes[0]) ** 2))
    return target.stat().st_size, float(10 * np.log10(255**2 / np.mean(errors)))


def main() -> None:
    parser = make_parser("files", __doc__, PEERS, makes_clips=True)
    parser.add_argument("rows", nargs="*", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--input", type=Path, help="a 3840x2160 H.264 clip to loop")
    parser.add_argument("--seconds", type=float, help="the input's length: 120 with a GPU, and 10 without")
    settings = parser.parse_args()
    settings.seconds = settings.seconds or (120 if machine.has_gpu() else 10)
    settings.rows = settings.rows or ROWS
    with folders(settings) as (clips, scratch):
        run(settings, Bench(settings, clips, scratch).sections)


if __name__ == "__main__":
    main()
