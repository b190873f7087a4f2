"""The headline rows as a picture."""

from pathlib import Path

from benchmarks.harness.report import figure_text


def draw_chart(runs: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    run = next(run for run in runs if any(row["section"] == "headline" for row in run["rows"]))
    rows = [row for row in run["rows"] if row["section"] == "headline"]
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
        axes.bar_label(bars, [figure_text(value) for value in best.values()], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows], fontsize=9)
    axes.set_xlabel(f"Microseconds a frame on an {run['machine']['GPU']} (shorter is faster)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100, bbox_inches="tight")
