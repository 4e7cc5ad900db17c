"""plot.py OUT.png RESULTS.json...: draws speed against recall, from `./dev bench knn_real --json`.

Each set that was searched with approximate indexes too gets a panel.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

CASE = re.compile(r"real (?P<set>sift|text) (?P<shape>[\d,]+ x \d+), m=[\d,]+")
TITLES = {"sift": "SIFT descriptors", "text": "Text embeddings"}
# A peer's name is its method, and then perhaps a comma and a setting.
STYLES = {
    "clserve": {"color": "C3", "marker": "*", "markersize": 16, "zorder": 3},
    "FlashLib graph": {"color": "C0", "marker": "o"},
    "FlashLib lists": {"color": "C2", "marker": "s"},
    "FlashLib bfloat16": {"color": "C4", "marker": "^"},
    "FlashLib float32": {"color": "C1", "marker": "v"},
    "PyTorch": {"color": "C7", "marker": "D"},
}


def curves_of(row):
    """The recalls and rates of each method. The benchmark has checked that ours is exact."""
    curves = defaultdict(list, clserve=[(1.0, row["ours"])])
    for peer, recall in row["recalls"].items():
        curves[peer.partition(",")[0]].append((recall, row["peers"][peer]))
    return curves


def draw(axes, match, row):
    for method, points in curves_of(row).items():
        recalls, rates = zip(*sorted(points), strict=True)
        axes.plot(recalls, rates, label=method, **STYLES[method])
    title = f"{TITLES[match['set']]}, {match['shape']}"
    axes.set(title=title, xlabel="Share of the 10 true neighbours found", yscale="log")
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3, which="both")


def main(target, *sources):
    reports = [json.loads(Path(source).read_text()) for source in sources]
    rows = [row for report in reports for row in report["rows"]]
    panels = [(match, row) for row in rows if (match := CASE.fullmatch(row["case"]))]
    figure = plt.figure(figsize=(2 + 5 * len(panels), 4), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (match, row) in zip(all_axes, panels, strict=True):
        draw(axes, match, row)
    all_axes[0].set_ylabel(f"Queries a second, {reports[0]['device']}")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(target, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
