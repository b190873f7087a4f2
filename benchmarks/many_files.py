"""A folder of five-second 1080p clips to 360p: one cudascale process beside `xargs -P8 ffmpeg`. Needs FFmpeg on PATH.

python -m benchmarks.many_files [--footage VIDEO]

Every command is timed as a whole process, start-up included, with the same x264 settings and the sound copied.
"""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import machine, processes
from benchmarks.harness.clips import RATE, UPLOAD_SECONDS, check_frames, upload_clip
from benchmarks.harness.processes import Command, as_text
from benchmarks.harness.row import Row
from benchmarks.harness.run import folders, make_parser, run

SIZE = "360p"
LEAD_ON_AN_H100 = 3


def commands(inputs: Path, outputs: Path, preset: str, peers: list[str]) -> dict[str, Command]:
    found = {"cudascale": processes.cudascale_command(inputs, outputs, [SIZE], preset)}
    for peer in processes.ffmpeg_peers(machine.has_gpu()):
        if peer in peers:
            each = processes.ffmpeg_command(peer, inputs / "NAME", {SIZE: outputs / "NAME"}, preset)
            found[peer] = ["sh", "-c", f"{as_text(['ls', inputs])} | xargs -P8 -I NAME {as_text(each)}"]
    return found


def time_folder(clip: Path, count: int, preset: str, peers: list[str], scratch: Path) -> dict[str, float]:
    """Each program's seconds for a folder of copies of the clip."""
    inputs, outputs = scratch / "in", scratch / "out"
    names = [f"{index}.mp4" for index in range(count)]
    inputs.mkdir()
    for name in names:
        shutil.copy(clip, inputs / name)
    seconds = {}
    for program, command in commands(inputs, outputs, preset, peers).items():
        outputs.mkdir()
        seconds[program] = processes.time_process(command).seconds
        check_frames(program, (outputs / name for name in names), UPLOAD_SECONDS * RATE)
        shutil.rmtree(outputs)
    shutil.rmtree(inputs)
    return seconds


def rows(settings: Namespace) -> Iterator[Row]:
    with folders(settings) as (clips, scratch):
        clip = upload_clip(clips, settings.footage)
        time_folder(clip, 1, "veryfast", settings.peers, scratch)  # Each program fills its kernel cache.
        for preset in settings.presets:
            seconds = time_folder(clip, settings.count, preset, settings.peers, scratch)
            ours = seconds.pop("cudascale")
            row = Row(f"{settings.count} clips, x264 {preset}", ours, "s", peers=seconds)
            yield row.leading_by(LEAD_ON_AN_H100 if machine.has_gpu() else None)


def main() -> None:
    parser = make_parser("many_files", __doc__, processes.FFMPEG_PEERS, makes_clips=True)
    parser.add_argument("--footage", type=Path, help="cut the clip from this video rather than from a test pattern")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--presets", nargs="+", default=["veryfast", "fast"])
    settings = parser.parse_args()
    run(settings, lambda: {"folder": rows(settings)})


if __name__ == "__main__":
    main()
