"""A run's JSON as Markdown tables."""

import itertools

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
    "files": "Files",
    "read": "Reading to 224x224",
    "clips": "16 frames at stride 4",
    "spread": "8 frames spread over a clip",
    "hour": "One frame of an open hour of 1080p",
    "opening": "Opening a ten-second MP4",
    "idle": "What readers hold",
    "joins": "Joins between segments",
    "folder": "A folder",
    "accuracy": "Worst distance from the unrounded definition",
    "scale-cuda": "Worst distance from scale_cuda's luma",
}
PEER_NAMES = {
    "hq_resize": "CV-CUDA hq_resize",
    "pillowresize": "CV-CUDA pillowresize",
    "cvcuda": "CV-CUDA",
    "opencv": "OpenCV",
    "pillow": "Pillow",
    "ffmpeg-cpu": "FFmpeg, CPU",
    "ffmpeg-gpu": "FFmpeg, GPU",
    "torchcodec-exact": "torchcodec, exact",
    "torchcodec-approximate": "torchcodec, approximate",
    "pynvvideocodec": "PyNvVideoCodec",
}


def figure_text(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(row: dict, peers: list[str], headings: list[str]) -> dict[str, str]:
    verdict = {True: ": met", False: ": **missed**", None: ""}[row["met"]]
    return {
        "Work": row["name"],
        "cudascale": f"{figure_text(row['value'])} {row['unit']}" + ("" if row["right"] else ", **wrong result**"),
        "Of the floor": f"{row['floor'] / row['value']:.0%}" if row["floor"] else "",
        "Kernel": row["kernel"],
        **{
            PEER_NAMES.get(peer, peer): "fails" if peer in row["failures"] else figure_text(row["peers"].get(peer))
            for peer in peers
        },
        **{heading: figure_text(row["figures"].get(heading)) for heading in headings},
        "Target": row["target"] + verdict,
    }


def _table(rows: list[dict]) -> str:
    peers = list(dict.fromkeys(peer for row in rows for peer in [*row["peers"], *row["failures"]]))
    headings = list(dict.fromkeys(heading for row in rows for heading in row["figures"]))
    cells = [_cells(row, peers, headings) for row in rows]
    columns = [column for column in cells[0] if any(each[column] for each in cells)]
    lines = [columns, ["---"] * len(columns), *([each[column] for column in columns] for each in cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(run: dict) -> str:
    facts = run["machine"] | {name: run["settings"][name] for name in ("seed", "device") if name in run["settings"]}
    parts = ["; ".join(f"{name}: {value}" for name, value in facts.items())]
    for section, rows in itertools.groupby(run["rows"], lambda row: row["section"]):
        parts += [f"### {TITLES[section]}", _table(list(rows))]
    return "\n\n".join(parts)
