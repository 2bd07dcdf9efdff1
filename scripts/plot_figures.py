"""Draws the bar charts of docs/performance.md from its tables: python3 scripts/plot_figures.py

It needs Matplotlib.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"
AHEAD, BEHIND = "#2a6f97", "#c8553d"


def speed_ups(section: str) -> Iterator[tuple[str, float]]:
    """Those of the first table under that heading. A row in bold begins another group of rows."""
    text = (DOCS / "performance.md").read_text().split(f"\n## {section}\n")[1]
    table = next(part for part in text.split("\n\n") if part.startswith("|"))
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    group = headings[0]
    for name, *cells in rows:
        if name.startswith("**"):
            group = name.strip("*")
            continue
        for place, cell in enumerate(cells):
            if headings[place + 1] == "Speed-up" and cell != "–":
                form = f", {headings[place].lower()}" if headings.count("Speed-up") > 1 else ""
                yield f"{group}: {name}{form}".replace("`", ""), float(cell)


def draw(rows: list[tuple[str, float]], file: Path) -> None:
    names, values = zip(*rows)
    figure, axes = plt.subplots(figsize=(10, 0.2 * len(rows) + 1), layout="constrained")
    colours = [AHEAD if value >= 1 else BEHIND for value in values]
    bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
    axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=3)
    axes.set(xscale="log", xlim=(0.1, 200), ylim=(len(rows), -1))
    axes.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    axes.set_xlabel("Speed-up over the fastest alternative")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None})


def main() -> None:
    plt.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "ferry"})
    on_streams = [row for row in speed_ups("On a stream and in a graph") if "MPS" in row[0]]
    draw([*speed_ups("Concurrent ranks"), *on_streams], DOCS / "concurrent.svg")
    draw(list(speed_ups("Time-sliced ranks")), DOCS / "time-sliced.svg")


if __name__ == "__main__":
    main()
