"""What every script does around its measurements: the command line, the JSON file, the tables and the exit status."""

import json
import sys
import tempfile
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from benchmarks.harness import machine, report
from benchmarks.harness.row import Row

type Sections = dict[str, Iterable[Row]]
"""The rows of each table, by the table's name. They are measured as they are iterated."""


def make_parser(name: str, description: str, peers: Sequence[str] = (), makes_clips: bool = False) -> ArgumentParser:
    parser = ArgumentParser(f"python -m benchmarks.{name}", None, description)
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument("--json", type=Path, default=Path(f"build/{name}.json"), help="rewritten after each row")
    parser.add_argument("--report", type=Path, nargs="+", help="measure nothing: tabulate these JSON files")
    if peers:
        parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="give no names to time no peers")
    if makes_clips:
        parser.add_argument("--folder", type=Path, help="keep the input clips here, for another run")
    return parser


def run(
    settings: Namespace,
    measure: Callable[[], Sections],
    describe_machine: Callable[[], dict[str, str]] = machine.describe,
) -> list[dict]:
    """Measures, or loads what --report names, and prints the tables. Exits if a result was wrong."""
    if settings.report:
        runs = [json.loads(path.read_text()) for path in settings.report]
    else:
        sections = measure()
        runs = [_record(settings, sections, describe_machine())]
    print("\n\n".join(map(report.tables, runs)))
    if wrong := [row["name"] for each in runs for row in each["rows"] if not row["right"]]:
        sys.exit(f"wrong results: {'; '.join(wrong)}")
    return runs


def _record(settings: Namespace, sections: Sections, description: dict[str, str]) -> dict:
    rows: list[dict] = []
    record = {"machine": description, "settings": vars(settings), "rows": rows}
    settings.json.parent.mkdir(parents=True, exist_ok=True)
    for section, measured in sections.items():
        for row in measured:
            rows.append({"section": section} | asdict(row))
            settings.json.write_text(json.dumps(record, indent=1, default=str))
            print(f"{section}: {row}", file=sys.stderr, flush=True)
    return record


def skip(reason: str) -> NoReturn:
    """Ends a script that this machine cannot run, without stopping the others of `make bench`."""
    print(f"not measured: {reason}", file=sys.stderr)
    sys.exit(0)


@contextmanager
def folders(settings: Namespace) -> Iterator[tuple[Path, Path]]:
    """One for the input clips, which --folder keeps, and one for everything else."""
    with tempfile.TemporaryDirectory() as scratch:
        clips = settings.folder or Path(scratch)
        clips.mkdir(parents=True, exist_ok=True)
        yield clips, Path(scratch)
