"""The libraries that knn.py times beside brute force."""

import numpy as np

from knn_check import as_searched


def pytorch(bench, case, points):
    """Like the other peers, it returns a function of the queries that gives the search's time."""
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

    def seconds(queries, resident):
        part = torch.from_numpy(queries[: (1 << 30) // case.n])
        if resident:
            part = part.to(rows)
            taken = bench.wall(lambda: (search(part), torch.cuda.synchronize()))
        else:
            # Like our queries in shared memory, these need no staging on their way to the device.
            part = part.pin_memory()
            taken = bench.wall(lambda: [result.cpu() for result in search(part)])
        # It is as fast on part of a large batch.
        return taken * len(queries) / len(part)

    return seconds


def faiss_flat(bench, case, points):
    import faiss

    metric = faiss.METRIC_L2 if case.metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
    rows = as_searched(points.astype(np.float32, copy=False), case.metric)
    return lambda queries, resident: bench.wall(
        lambda: faiss.knn(queries.astype(np.float32), rows, case.k, metric)
    )


def scikit_learn(bench, case, points):
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=case.k, algorithm="brute", metric=case.metric).fit(points)

    def seconds(queries, resident):
        part = queries[:256]
        return bench.wall(lambda: model.kneighbors(part)) * len(queries) / len(part)

    return seconds


def peers_for(bench, case):
    if bench.gpu:
        return {"PyTorch": pytorch}
    if case.dtype == "float64":
        return {"scikit-learn": scikit_learn}
    # scikit-learn is the slower, so it runs only where there is a target.
    return {"Faiss": faiss_flat} | ({"scikit-learn": scikit_learn} if case.speedup else {})
