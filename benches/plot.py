#!/usr/bin/env python3
"""Draws a table of docs/performance.md for each picture that stands under one. `make plots` runs it."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import FuncFormatter

PAGE = Path(__file__).parent.parent / "docs/performance.md"
TABLE_AND_PICTURE = re.compile(r"((?:^\|.*\n)+)\n!\[(.*)\]\((.*\.svg)\)", re.MULTILINE)
AHEAD, BEHIND = "#0072b2", "#d55e00"


def speedup(ours: str, peer: str) -> float:
    """Both are times, or both are rates, in one unit."""
    ratio = float(ours.split()[0]) / float(peer.split()[0])
    return ratio if ours.endswith("/s") else 1 / ratio


def draw(table: str, title: str, file: Path) -> None:
    rows = [[cell.strip() for cell in line.split("|")[1:4]] for line in table.splitlines()[2:]]
    speedups = {work: speedup(ours, peer) for work, ours, peer in rows if peer}
    figure, axes = plt.subplots(figsize=(8, 0.8 + 0.24 * len(speedups)), layout="constrained")
    bars = axes.barh(
        [it.replace("`", "") for it in speedups],
        [it - 1 for it in speedups.values()],
        left=1,
        color=[AHEAD if it >= 1 else BEHIND for it in speedups.values()],
    )
    axes.bar_label(bars, [f"{it:.{2 if it < 10 else 0}f}" for it in speedups.values()], padding=2)
    axes.set(xscale="log", xlim=(0.3, 3 * max(speedups.values())), xlabel=title)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axes.invert_yaxis()
    figure.savefig(file, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "oxshmem", "font.size": 9})
    for table, title, file in TABLE_AND_PICTURE.findall(PAGE.read_text(encoding="utf-8")):
        draw(table, title, PAGE.parent / file)
