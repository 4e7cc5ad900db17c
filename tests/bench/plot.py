"""plot.py OUT.png RESULTS.json...: draws what `./dev bench knn knn_tree --json` measured."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

CASE = re.compile(
    r"brute force (?P<n>[\d,]+) x (?P<d>\d+), m=(?P<m>[\d,]+) k=(?P<k>[\d,]*\d) ?(?P<kind>[\w ]*)"
)
TREE_CASE = re.compile(r"tree (\d+,000,000 x \d+) float\d+, [\d,]+ queries: search")
SWEPT = {"n": "points", "d": "dimensions", "k": "k", "m": "queries in a call", "kind": ""}
COLOURS = {"clserve": "C0", "PyTorch": "C1", "Faiss": "C2", "scikit-learn": "C3"}
COLOURS |= {"CuPy": "C4", "pykdtree": "C5", "SciPy": "C6"}
COLOURS |= {"FlashLib float32": "C7", "FlashLib bfloat16": "C8", "jz-tree": "C9"}


def rates_of(row):
    """Everyone's queries a second."""
    return {
        name: 1e3 / figure if row["unit"] == "ms" else figure
        for name, figure in ({"clserve": row["ours"]} | row["peers"]).items()
        if not isinstance(figure, str)
    }


def read_cases(rows):
    """The parameters and rates of each brute-force case. The base case is first."""
    for row in rows:
        if match := CASE.fullmatch(row["case"]):
            case = {key: int(match[key].replace(",", "")) for key in "ndmk"}
            yield case | {"kind": match["kind"] or "normal"}, rates_of(row)


def sweep_of(cases, swept):
    base = cases[0][0]
    # Slow cases are timed with fewer queries.
    fixed = set(SWEPT) - {swept} - ({"m"} if swept != "n" else set())
    return [
        (case[swept], rates)
        for case, rates in cases
        if all(case[key] == base[key] for key in fixed)
    ]


def draw(axes, results, label):
    """`results` pairs a number, or a name, with everyone's rates there."""
    named = isinstance(results[0][0], str)
    lines = defaultdict(dict)
    for place, rates in results:
        for name, rate in rates.items():
            lines[name].setdefault(place, rate)
    for name, line in lines.items():
        x, y = zip(*(line.items() if named else sorted(line.items())), strict=True)
        axes.plot(x, y, "o" if named else "o-", color=COLOURS[name], label=name, markersize=4)
    axes.set(xlabel=label, yscale="log")
    if named:
        plt.setp(axes.get_xticklabels(), rotation=50, ha="right", fontsize=8)
    else:
        axes.set_xscale("log")
    axes.grid(alpha=0.3)


def draw_device(part, report):
    cases = list(read_cases(report["rows"]))
    *sweeps, tree = part.subplots(1, len(SWEPT) + 1, width_ratios=[2, 2, 2, 2, 3, 2])
    for axes, swept in zip(sweeps, SWEPT, strict=True):
        axes.sharey(sweeps[0])
        draw(axes, sweep_of(cases, swept), SWEPT[swept])
    matches = ((TREE_CASE.fullmatch(row["case"]), row) for row in report["rows"])
    draw(tree, [(match[1], rates_of(row)) for match, row in matches if match], "k-d tree")
    sweeps[0].set_ylabel("queries a second")
    sweeps[0].legend(fontsize=8)
    tree.legend(fontsize=8)
    around = "{n:,} points of {d} dimensions, {m:,} queries, k = {k}".format(**cases[0][0])
    part.suptitle(f"{report['device']}: brute force around {around}; and the tree")


def main(target, *sources):
    figure = plt.figure(figsize=(15, 3.8 * len(sources)), layout="constrained")
    parts = figure.subfigures(len(sources), squeeze=False)[:, 0]
    for part, source in zip(parts, sources, strict=True):
        draw_device(part, json.loads(Path(source).read_text()))
    figure.savefig(target, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
