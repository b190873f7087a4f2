"""A run's JSON as Markdown tables and as a chart."""

import itertools
from pathlib import Path

TITLES = {
    "headline": "Batches on the GPU",
    "calls": "One frame a call",
    "host": "From host memory",
    "scratch": "Scratch memory",
    "crops": "Random crops",
    "drawn": "Drawn cases",
    "new-sizes": "New sizes",
    "one-thread": "One CPU thread",
    "two-threads": "Two CPU threads",
    "import": "Importing",
}
PEER_NAMES = {
    "hq_resize": "CV-CUDA hq_resize",
    "pillowresize": "CV-CUDA pillowresize",
    "cvcuda": "CV-CUDA",
    "opencv": "OpenCV",
    "pillow": "Pillow",
}


def rows_of(run: dict, section: str) -> list[dict]:
    return [row for row in run["rows"] if row["section"] == section]


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(row: dict, peers: list[str]) -> dict[str, str]:
    verdict = {True: ": met", False: ": **missed**", None: ""}[row["met"]]
    return {
        "Work": row["name"],
        "cudascale": f"{_figure(row['value'])} {row['unit']}" + ("" if row["right"] else ", **wrong result**"),
        "Of the floor": f"{row['floor'] / row['value']:.0%}" if row["floor"] else "",
        "Kernel": row["kernel"],
        **{
            PEER_NAMES.get(peer, peer): "fails" if peer in row["failures"] else _figure(row["peers"].get(peer))
            for peer in peers
        },
        "Target": row["target"] + verdict,
    }


def _table(rows: list[dict]) -> str:
    peers = list(dict.fromkeys(peer for row in rows for peer in [*row["peers"], *row["failures"]]))
    cells = [_cells(row, peers) for row in rows]
    columns = [column for column in cells[0] if any(each[column] for each in cells)]
    lines = [columns, ["---"] * len(columns), *([each[column] for column in columns] for each in cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(run: dict) -> str:
    parts = ["; ".join(f"{name}: {value}" for name, value in (run["machine"] | {"seed": run["seed"]}).items())]
    for section, rows in itertools.groupby(run["rows"], lambda row: row["section"]):
        parts += [f"### {TITLES[section]}", _table(list(rows))]
    return "\n\n".join(parts)


def draw_chart(run: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = rows_of(run, "headline")
    series = {
        "cudascale": ("#1a7f37", lambda row: [row["value"]]),
        "CV-CUDA, its fastest": ("#57606a", lambda row: map(row["peers"].get, ("hq_resize", "pillowresize", "cvcuda"))),
        "FFmpeg scale_cuda": ("#b6bec7", lambda row: [row["peers"].get("scale_cuda")]),
    }
    figure = Figure(figsize=(9, 0.5 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    for place, (label, (colour, times)) in enumerate(series.items()):
        best = {index: min(known) for index, row in enumerate(rows) if (known := list(filter(None, times(row))))}
        bars = axes.barh([index + 0.28 * (place - 1) for index in best], best.values(), 0.26, color=colour, label=label)
        axes.bar_label(bars, [_figure(value) for value in best.values()], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows], fontsize=9)
    axes.set_xlabel(f"Microseconds a frame on an {run['machine']['GPU']} (shorter is faster)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100, bbox_inches="tight")
