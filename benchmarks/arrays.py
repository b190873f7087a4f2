"""Times the library beside the peers that are installed, checking each result against the float64 reference.

python -m benchmarks.arrays                            every section that this machine can run
python -m benchmarks.arrays drawn --seed 7 --peers     new drawn cases, against the floor alone
python -m benchmarks.arrays headline --only p010       one row, as for a profiler
python -m benchmarks.arrays --report build/arrays.json --chart build/arrays.png
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.scaling import cpu, gpu, report
from cudascale.devices import cuda_problem


def parse() -> argparse.Namespace:
    sections, peers = [*gpu.SECTIONS, *cpu.SECTIONS], [*gpu.PEERS, *cpu.PEERS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=[*sections, "gpu"], help="gpu means all the GPU's sections")
    parser.add_argument("--seed", type=int, default=0, help="of the drawn cases")
    parser.add_argument("--count", type=int, default=27, help="of the drawn cases")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="give no names to time no peers")
    parser.add_argument("--json", type=Path, default=Path("build/arrays.json"), help="rewritten after each row")
    parser.add_argument("--report", type=Path, nargs="+", help="time nothing: tabulate these JSON files")
    parser.add_argument("--chart", type=Path, help="draw the headline rows into this picture")
    settings = parser.parse_args()
    asked = settings.sections or (list(cpu.SECTIONS) if cuda_problem() else sections)
    settings.sections = [name for name in sections if name in asked or ("gpu" in asked and name in gpu.SECTIONS)]
    if set(settings.sections) & set(gpu.SECTIONS) and cuda_problem():
        parser.error(cuda_problem())
    return settings


def measure(settings: argparse.Namespace) -> dict:
    run = {"machine": cpu.machine(), "seed": settings.seed, "rows": []}
    if set(settings.sections) & set(gpu.SECTIONS):
        run["machine"] |= gpu.machine()
    settings.json.parent.mkdir(parents=True, exist_ok=True)
    for section in settings.sections:
        for row in (gpu.SECTIONS | cpu.SECTIONS)[section](settings):
            run["rows"].append({"section": section} | asdict(row))
            settings.json.write_text(json.dumps(run, indent=1))
            print(f"{section}: {row}", file=sys.stderr, flush=True)
    return run


def main() -> None:
    settings = parse()
    runs = [json.loads(path.read_text()) for path in settings.report] if settings.report else [measure(settings)]
    print("\n\n".join(report.tables(run) for run in runs))
    if settings.chart:
        report.draw_chart(next(run for run in runs if report.rows_of(run, "headline")), settings.chart)
    if wrong := [row["name"] for run in runs for row in run["rows"] if not row["right"]]:
        sys.exit(f"wrong results: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
