"""A few frames of a file as 224x224 tensors, on one core, beside torchcodec with torchvision's resize.

python -m benchmarks.reading [SECTION...] [--input VIDEO] [--seed N] [--peers NAME...] [--folder DIR]

The ten-second clips are made from VIDEO, or from a drifting texture with grain. The programs take turns at the same
seeded requests in one process. A request's time is the best of three, and a row is the mean of its requests. Opening
the file is part of a request, except in the section `hour`.
"""

import gc
import os
import random
import statistics
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import cudascale
from benchmarks.harness.clips import RATE, encoded_clip, loop
from benchmarks.harness.row import Row, geometric_mean_row
from benchmarks.harness.run import Sections, folders, make_parser, run
from benchmarks.harness.timing import Call, elapsed, fresh_process

PEERS = ("torchcodec-exact", "torchcodec-approximate")
SECTIONS = ("clips", "spread", "hour", "opening", "idle")
SIDE = 224
OPTIONS = {"width": SIDE, "height": SIDE, "fit": "stretch", "filter": "bilinear", "dtype": "float16", "device": "cpu"}
SECONDS = 10
FRAMES = SECONDS * RATE
HOUR_FRAMES = 3600 * RATE
REQUESTS = 6
ROUNDS = 3
LEAD = 1.5

type Fetch = Callable[[list[int]], np.ndarray]


@dataclass(frozen=True)
class Clip:
    """How one input is encoded."""

    size: str
    codec: str
    container: str
    keyframe_interval: int
    crf: int = 23

    def __str__(self) -> str:
        return f"{self.size} {self.codec} {self.container}, keyframe every {self.keyframe_interval}"

    def path(self, folder: Path, footage: Path | None) -> Path:
        name = f"{self.size}-{self.codec}-{self.keyframe_interval}-{self.crf}.{self.container}"
        # The footage loops, and a keyframe at each of those cuts would shorten the interval.
        parameters = "x264-params" if self.codec == "h264" else "x265-params"
        interval = {"g": self.keyframe_interval, parameters: "scenecut=0"}
        encoding = {"codec": self.codec, "crf": self.crf, "preset": "veryfast", "encoder_options": interval}
        return encoded_clip(folder / name, footage, SECONDS, size=self.size, **encoding)


CLIPS = [
    Clip("456x256", "h264", "mp4", 150),
    Clip("456x256", "h264", "mkv", 30),
    Clip("456x256", "hevc", "mp4", 60),
    Clip("720p", "h264", "mp4", 150),
    Clip("720p", "h264", "mkv", 250),
    Clip("720p", "hevc", "mkv", 120),
    Clip("1080p", "h264", "mp4", 150),
    Clip("1080p", "h264", "mp4", 30),
]
HOUR = Clip("1080p", "h264", "mp4", 150, crf=35)  # A low bit rate keeps an hour of it under a gigabyte.


def opened(program: str, path: Path) -> Fetch:
    """The same work from each program: float16 from 0 to 1, with channels first."""
    if program == "cudascale":
        video = cudascale.open(path, **OPTIONS)
        return lambda indices: video[indices].data
    from torchvision.transforms.v2.functional import resize

    decoder = torchcodec_decoder(program, path)
    return lambda indices: resize(decoder.get_frames_at(indices).data, [SIDE, SIDE]).half().div_(255).numpy()


def torchcodec_decoder(program: str, path: Path):
    import torch
    from torchcodec.decoders import VideoDecoder

    torch.set_num_threads(1)
    return VideoDecoder(path, seek_mode=program.removeprefix("torchcodec-"), num_ffmpeg_threads=1)


def open_and_fetch(program: str, path: Path, indices: list[int]) -> np.ndarray:
    return opened(program, path)(indices)


def timed_row(name: str, work: dict[str, Sequence[Call]]) -> Row:
    """`work` has each program's requests."""
    best = {program: [float("inf")] * len(calls) for program, calls in work.items()}
    for _ in range(ROUNDS):
        for program, calls in work.items():
            best[program] = [min(before, elapsed(call)) for before, call in zip(best[program], calls)]
    milliseconds = {program: statistics.mean(times) / 1000 for program, times in best.items()}
    return Row(name, milliseconds.pop("cudascale"), "ms", peers=milliseconds)


def requests_row(name: str, path: Path, requests: list[list[int]], programs: list[str]) -> Row:
    row = timed_row(name, {each: [partial(open_and_fetch, each, path, ask) for ask in requests] for each in programs})
    plain = np.concatenate([batch.data for batch in cudascale.read(path, **OPTIONS)])
    row.right = all(np.array_equal(open_and_fetch("cudascale", path, ask), plain[ask]) for ask in requests)
    return row.leading_by(LEAD)


def hour_rows(path: Path, places: list[int], programs: list[str]) -> list[Row]:
    """The hour is one clip over and over, so each part is asked for the same pictures."""
    fetches = {program: opened(program, path) for program in programs}
    rows = []
    for name, first in {"start": 0, "middle": HOUR_FRAMES // 2, "end": HOUR_FRAMES - 2 * FRAMES * REQUESTS}.items():
        indices = [first + 2 * FRAMES * number + place for number, place in enumerate(places)]
        work = {program: [partial(fetch, [index]) for index in indices] for program, fetch in fetches.items()}
        row = timed_row(f"One frame near the {name}", work)
        row.right = np.array_equal(fetches["cudascale"](indices), fetches["cudascale"](places))
        rows.append(row.leading_by(1))
    return rows


def opening_rows(name: str, path: Path, programs: list[str]) -> list[Row]:
    peers = {each: [lambda each=each: len(torchcodec_decoder(each, path))] * 20 for each in programs[1:]}
    ours = {"probe": lambda: cudascale.probe(path), "open and len": lambda: len(cudascale.open(path, **OPTIONS))}
    return [timed_row(f"{job}, {name}", {"cudascale": [call] * 20} | peers).leading_by(1) for job, call in ours.items()]


def usage() -> np.ndarray:
    """This process's threads, descriptors and resident megabytes."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    threads = max(len(os.listdir("/proc/self/task")), threading.active_count())
    return np.array([threads, len(os.listdir("/proc/self/fd")), pages * os.sysconf("SC_PAGESIZE") / 1e6])


def idle_rows(path: Path) -> list[Row]:
    def growth_row(name: str, before: np.ndarray) -> Row:
        threads, descriptors, megabytes = (usage() - before).tolist()
        row = Row(name, megabytes, "MB", figures={"More threads": threads, "More descriptors": descriptors})
        return row.judged("no threads", threads <= 0)

    def open_and_close(count: int) -> None:
        for _ in range(count):
            with cudascale.open(path, **OPTIONS) as video:
                video[0]

    open_and_close(200)
    before = usage()
    open_and_close(10_000)
    rows = [growth_row("10,000 readers opened, read and closed", before)]
    before = usage()
    readers = [cudascale.open(path, **OPTIONS) for _ in range(1000)]
    for reader in readers:
        reader[0]
    return [*rows, growth_row("1,000 idle readers that have each read a frame", before)]


class Bench:
    """The rows of one run. Each section has a fresh process on one core."""

    def __init__(self, settings: Namespace, folder: Path) -> None:
        self._settings = settings
        self._folder = folder
        self._programs = ["cudascale", *(settings.peers if find_spec("torchcodec") else ())]
        self._one_core = partial(fresh_process, os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})

    def sections(self) -> Sections:
        draw = random.Random(self._settings.seed)
        starts = [draw.randrange(FRAMES - 64) for _ in range(REQUESTS)]
        shifts = [draw.randrange(FRAMES // 8) for _ in range(REQUESTS // 2)]
        every = {
            "clips": self._requests([list(range(start, start + 64, 4)) for start in starts]),
            "spread": self._requests([list(range(shift, FRAMES, FRAMES // 8))[:8] for shift in shifts]),
            "hour": self._hour([draw.randrange(FRAMES) for _ in range(REQUESTS)]),
            "opening": self._opening(),
            "idle": self._idle(),
        }
        return {name: every[name] for name in self._settings.sections or SECTIONS}

    def _path(self, clip: Clip) -> Path:
        return clip.path(self._folder, self._settings.input)

    def _requests(self, requests: list[list[int]]) -> Iterator[Row]:
        leads = []
        with self._one_core() as process:
            for clip in CLIPS:
                row = process.submit(requests_row, str(clip), self._path(clip), requests, self._programs).result()
                leads.append(row.lead)
                yield row
        yield from geometric_mean_row("Lead", leads, LEAD)

    def _hour(self, places: list[int]) -> Iterator[Row]:
        if not (path := self._folder / "hour.mp4").exists():
            loop(self._path(HOUR), path, HOUR_FRAMES)
        with self._one_core() as process:
            yield from process.submit(hour_rows, path, places, self._programs).result()

    def _opening(self) -> Iterator[Row]:
        with self._one_core() as process:
            for clip in (clip for clip in CLIPS if clip.container == "mp4" and clip.keyframe_interval > RATE):
                yield from process.submit(opening_rows, str(clip), self._path(clip), self._programs).result()

    def _idle(self) -> Iterator[Row]:
        with self._one_core() as process:
            yield from process.submit(idle_rows, self._path(CLIPS[0])).result()


def main() -> None:
    parser = make_parser("reading", __doc__, PEERS, makes_clips=True)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--input", type=Path, help="an H.264 clip to loop")
    parser.add_argument("--seed", type=int, default=0, help="draws the requests")
    settings = parser.parse_args()
    with folders(settings) as (clips, _):
        run(settings, Bench(settings, clips).sections)


if __name__ == "__main__":
    main()
