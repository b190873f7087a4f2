"""Times the library beside the peers that are installed, checking each result against the float64 reference.

python -m benchmarks.arrays                            every section that this machine can run
python -m benchmarks.arrays drawn --seed 7 --peers     new drawn cases, against the floor alone
python -m benchmarks.arrays headline --only p010       one row, as for a profiler
python -m benchmarks.arrays --report build/arrays.json --chart build/arrays.png
"""

from argparse import Namespace
from pathlib import Path

from benchmarks.harness import machine
from benchmarks.harness.run import make_parser, run
from benchmarks.scaling import cpu, gpu
from benchmarks.scaling.chart import draw_chart

SECTIONS = gpu.SECTIONS | cpu.SECTIONS


def parse() -> Namespace:
    parser = make_parser("arrays", __doc__, [*gpu.PEERS, *cpu.PEERS])
    parser.add_argument("sections", nargs="*", choices=[*SECTIONS, "gpu"], help="gpu means all the GPU's sections")
    parser.add_argument("--seed", type=int, default=0, help="of the drawn cases")
    parser.add_argument("--count", type=int, default=27, help="of the drawn cases")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--chart", type=Path, help="draw the headline rows into this picture")
    settings = parser.parse_args()
    asked = settings.sections or (SECTIONS if machine.has_gpu() else cpu.SECTIONS)
    settings.sections = [name for name in SECTIONS if name in asked or ("gpu" in asked and name in gpu.SECTIONS)]
    if uses_gpu(settings) and not machine.has_gpu():
        parser.error(machine.gpu_problem())
    return settings


def uses_gpu(settings: Namespace) -> bool:
    return any(name in gpu.SECTIONS for name in settings.sections)


def main() -> None:
    settings = parse()
    describe = gpu.describe_machine if uses_gpu(settings) else machine.describe
    runs = run(settings, lambda: {name: SECTIONS[name](settings) for name in settings.sections}, describe)
    if settings.chart:
        draw_chart(runs, settings.chart)


if __name__ == "__main__":
    main()
