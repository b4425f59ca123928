"""Runs the benchmarks and prints their table. docs/performance.md has the method."""

import argparse
import importlib
import os
from pathlib import Path

import startup
from measuring import Row

SUITES = (
    "startup",
    "eight_workers",
    "calls",
    "serving",
    "scaling",
    "large_values",
    "restarts",
    "exchanges",
    "groups",
    "sweeps",
    "watching",
)


def draw(rows: list[Row], path: Path) -> None:
    """The rows of warm starts, a panel for each script and each way to launch it."""
    from matplotlib import pyplot

    panels: dict[str, dict[str, float]] = {}
    for row in rows:
        if row.work.endswith((startup.LATER_SPAWN, startup.KEPT_WARM)):
            bars = panels.setdefault(row.work.replace("`", ""), {"pjrt-bridge": row.ours})
            bars[row.peer_name.strip("`")] = row.peer
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    heights = [len(bars) for bars in panels.values()]
    figure, axes = pyplot.subplots(
        len(panels), sharex=True, figsize=(7, 8.5), height_ratios=heights, layout="constrained"
    )
    for axis, (work, bars) in zip(axes, panels.items(), strict=True):
        drawn = axis.barh([*bars], [*bars.values()], color=["#1f6feb", "#aab", "#aab"])
        axis.bar_label(drawn, fmt="%.2f s", padding=3)
        axis.set_title(work, loc="left", fontsize=10)
        axis.invert_yaxis()
        axis.margins(x=0.12)
        axis.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("seconds")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUITES, help="run one suite")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="also draw the start-up times to this SVG file")
    options = parser.parse_args()
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    print("| Work | pjrt-bridge | Peer | Peer ÷ ours | Goal |\n|---|---|---|---|---|")
    rows: list[Row] = []
    for suite in [options.only] if options.only else SUITES:
        for row in importlib.import_module(suite).measure(options.rounds):
            print(row.markdown(), flush=True)
            rows.append(row)
    if options.chart:
        draw(rows, options.chart)


if __name__ == "__main__":
    main()
