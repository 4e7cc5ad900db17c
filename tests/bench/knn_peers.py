"""The libraries that knn.py and knn_real.py time beside the server.

Each peer is made from a case and its points. It is then a function of the queries, which gives the
search's time and the indices that it found, for all the queries or for the first.
"""

import importlib
import math
from functools import partial

import numpy as np

from knn_check import as_searched


def time_on_gpu(bench, search, most_queries, queries, resident):
    """`search` takes a PyTorch tensor of queries, and returns distances and indices."""
    import torch

    part = torch.from_numpy(queries[:most_queries])
    if resident:
        part = part.cuda()
        taken = bench.wall(lambda: (search(part), torch.cuda.synchronize()))
    else:
        # Like our queries in shared memory, these need no staging on their way to the device.
        part = part.pin_memory()
        taken = bench.wall(lambda: [result.cpu() for result in search(part)])
    # It is as fast on part of a large batch.
    return taken * len(queries) / len(part), search(part)[1].cpu().numpy()


def pytorch(bench, case, points):
    import torch

    rows = torch.from_numpy(points).cuda()
    rows = rows if rows.dtype == torch.float64 else rows.float()
    if case.metric == "cosine":
        rows = torch.nn.functional.normalize(rows)

    def offsets():
        return torch.linalg.vector_norm(rows, dim=1).square() * (case.metric != "inner_product")

    kept = offsets()

    def search(queries):
        lengths = kept if case.use == "index" else offsets()
        return torch.addmm(lengths, queries.to(rows), rows.T, beta=-0.5).topk(case.k)

    return partial(time_on_gpu, bench, search, (1 << 30) // case.n)


def flashlib_scan(dtype_name, bench, case, points):
    import torch
    from flashlib import flash_knn

    rows = torch.from_numpy(as_searched(points, case.metric)).cuda().to(getattr(torch, dtype_name))

    # Among rows of unit length, a query's own length does not change the order.
    def search(queries):
        return flash_knn(queries.cuda().to(rows.dtype), rows, case.k)

    return partial(time_on_gpu, bench, search, max(10_240, (1 << 36) // case.n))


FLASHLIB_SCANS = {
    f"FlashLib {name}": partial(flashlib_scan, name) for name in ("float32", "bfloat16")
}


def flashlib_index(build, search, settings):
    """A peer for each of `settings`. They share the index, which may take minutes to build."""
    built = []

    def make(setting, bench, case, points):
        import torch

        if not built:
            built.append(build(torch.from_numpy(points).cuda()))
        return partial(
            time_on_gpu,
            bench,
            lambda queries: search(built[0], queries.cuda(), case.k, setting),
            None,
        )

    return {name: partial(make, setting) for name, setting in settings.items()}


def flashlib():
    return importlib.import_module("flashlib")


def flashlib_graphs():
    """Its graph index at several recalls, for one set of float32 points."""
    return flashlib_index(
        lambda rows: flashlib().flash_cagra_build(rows),
        lambda index, queries, k, size: flashlib().flash_cagra_search(
            index, queries, k, itopk_size=size
        ),
        {f"FlashLib graph, best {size}": size for size in (32, 64, 128, 256)},
    )


def flashlib_lists():
    """Its inverted lists, likewise."""
    return flashlib_index(
        lambda rows: flashlib().flash_ivf_flat_build(rows, 2 * math.isqrt(len(rows))),
        lambda index, queries, k, count: flashlib().flash_ivf_flat_search(
            index, queries, k, nprobe=count
        ),
        {f"FlashLib lists, {count} probed": count for count in (4, 16, 64, 256)},
    )


def faiss_flat(bench, case, points):
    import faiss

    metric = faiss.METRIC_L2 if case.metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
    rows = as_searched(points.astype(np.float32, copy=False), case.metric)

    def seconds(queries, resident):
        search = partial(faiss.knn, queries.astype(np.float32), rows, case.k, metric)
        return bench.wall(search), search()[1]

    return seconds


def scikit_learn(bench, case, points):
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=case.k, algorithm="brute", metric=case.metric).fit(points)

    def seconds(queries, resident):
        part = queries[:256]
        taken = bench.wall(lambda: model.kneighbors(part))
        return taken * len(queries) / len(part), model.kneighbors(part)[1]

    return seconds


def peers_for(bench, case):
    if bench.gpu:
        # FlashLib has distances only, and no float64. It is not asked for long lists.
        usual = case.metric != "inner_product" and case.dtype != "float64" and case.k <= 64
        return {"PyTorch": pytorch} | (FLASHLIB_SCANS if usual else {})
    if case.dtype == "float64":
        return {"scikit-learn": scikit_learn}
    # scikit-learn is the slower, so it runs only where there is a target.
    return {"Faiss": faiss_flat} | ({"scikit-learn": scikit_learn} if case.speedup else {})
