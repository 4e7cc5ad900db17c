"""k-NN on real data, with each peer's recall beside its speed.

The server chooses the algorithm. The first rows of each set of knn_data.py are the queries, and
both sides are timed as in knn.py. On a GPU the peers include approximate indexes, for the
sets that people search with those.
"""

from dataclasses import replace

import numpy as np

import knn_data
from knn import Case, time_case
from knn_check import check_some
from knn_peers import flashlib_graphs, flashlib_lists

# The points of each set unless --rows says otherwise, on a CPU and on a GPU.
USUAL_ROWS = {
    "sift": (200_000, 4_700_000),
    "text": (30_000, 4_600_000),
    "patches27": (200_000, 10_000_000),
    "patches75": (200_000, 6_400_000),
}
# Queries a second on an H100 with that many points, for queries and results on the device.
TARGETS = {"sift": 1.6e6, "text": 750e3, "patches27": 8e6, "patches75": 2e6}
# A graph takes minutes to build, so only one set gets one.
APPROXIMATE_PEERS = {"sift": [flashlib_graphs, flashlib_lists], "text": [flashlib_lists]}


def measure(bench, name, set_name):
    n = bench.real_rows or (3000 if bench.quick else USUAL_ROWS[set_name][bench.gpu])
    m = 20 if bench.quick else 2000
    if bench.gpu and not bench.quick:
        m = 200_000 if set_name.startswith("patches") else 10_240
    try:
        rows = knn_data.load(set_name, n + m, bench.data_folder).astype(np.float32)
    except (ImportError, OSError) as error:
        print(f"{name}: skipped; {error}")
        return
    points, queries = rows[m:], rows[:m]
    # A small index looks for short rows only once it has been searched for a while.
    case = Case(*points.shape, m, warm_up=16, algorithm=None, speedup=None if bench.gpu else 4)
    if bench.gpu and case.n == USUAL_ROWS[set_name][True]:
        case = replace(case, resident_target=1e3 * m / TARGETS[set_name])
    uploaded = bench.client.upload(points)
    name += f" {case.n:,} x {case.d}, m={m:,}"
    kinds = APPROXIMATE_PEERS.get(set_name, []) if bench.gpu else []
    more_peers = {peer: make for kind in kinds for peer, make in kind().items()}
    indices = time_case(bench, name, case, points, uploaded, queries, more_peers)
    check_some(name, points, queries, indices)
    uploaded.release()


def run(bench):
    for set_name in knn_data.SETS:
        if bench.wants(name := f"real {set_name}"):
            measure(bench, name, set_name)
