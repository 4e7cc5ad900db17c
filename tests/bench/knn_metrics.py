"""The metrics beside the fastest peers, and periodic and haversine searches beside Euclidean ones.

Points and queries are resident and results come back, for the peers too. Our distances are checked
against a scan in NumPy.
"""

import numpy as np

from clserve import IndexOptions

K = 10
# The time that a box or the sphere may take, over that of the Euclidean search of the same points.
MOST_OVER_EUCLIDEAN = 1.5


def search_seconds(bench, case, points, queries, options, distances_from):
    """`distances_from(query)` gives its distance to every point."""
    client = bench.client
    index, resident = client.create_index(points, options=options), client.upload(queries)
    found = client.knn(index, resident, K).distances
    for row in (0, len(queries) - 1):
        nearest = np.sort(distances_from(queries[row].astype(np.float64)))[:K]
        np.testing.assert_allclose(found[row], nearest, rtol=1e-5, err_msg=case)
    return bench.wall(lambda: client.knn(index, resident, K))


def rate_on_some(bench, search, queries, count):
    """For a peer that would take too long over them all."""
    some = queries[:count]
    return len(some) / bench.wall(lambda: search(some))


def pytorch_rate(bench, scores, points, queries):
    """`scores(queries, points)` is least for the nearest."""
    import torch

    rows = torch.from_numpy(points).cuda()
    part = torch.from_numpy(queries[: (1 << 30) // len(points)]).cuda()
    return len(part) / bench.wall(
        lambda: [result.cpu() for result in scores(part, rows).topk(K, largest=False)]
    )


def hamming(bench, case, n, m, bits):
    random = np.random.default_rng(0)
    points, queries = (random.integers(0, 256, (count, bits // 8), np.uint8) for count in (n, m))

    def faiss_rate():
        import faiss

        index = faiss.IndexBinaryFlat(bits)
        index.add(points)
        return m / bench.wall(lambda: index.search(queries, K))

    def as_signs(codes):
        """Their product is `bits` less twice the distance, and runs on tensor cores."""
        return np.unpackbits(codes, axis=1).astype(np.float16) * 2 - 1

    def torch_rate():
        return pytorch_rate(bench, lambda a, b: -a @ b.T, as_signs(points), as_signs(queries))

    def distances_from(query):
        return np.bitwise_count(points ^ query.astype(np.uint8)).sum(axis=1)

    seconds = search_seconds(bench, case, points, queries, IndexOptions("hamming"), distances_from)
    peers = {"PyTorch": torch_rate} if bench.gpu else {"Faiss": faiss_rate}
    bench.report(case, "queries/s", m / seconds, peers=peers, speedup=2)


def minkowski(bench, case, n, m, d, p):
    random = np.random.default_rng(0)
    points, queries = (random.standard_normal((count, d), np.float32) for count in (n, m))

    def faiss_rate():
        import faiss

        metric = {1: faiss.METRIC_L1, np.inf: faiss.METRIC_Linf}.get(p, faiss.METRIC_Lp)
        index = faiss.IndexFlat(d, metric)
        index.metric_arg = p
        index.add(points)
        return rate_on_some(bench, lambda some: index.search(some, K), queries, 256)

    def scikit_learn_rate():
        from sklearn.neighbors import NearestNeighbors

        model = NearestNeighbors(n_neighbors=K, p=p, n_jobs=-1).fit(points)
        return rate_on_some(bench, model.kneighbors, queries, m if d < 8 else 64)

    def scipy_rate():
        from scipy.spatial import KDTree

        tree = KDTree(points, balanced_tree=False)
        return m / bench.wall(lambda: tree.query(queries, K, p=p, workers=-1))

    def torch_rate():
        import torch

        return pytorch_rate(bench, lambda a, b: torch.cdist(a, b, p), points, queries)

    def distances_from(query):
        return np.linalg.norm(points - query, p, axis=1)

    options = IndexOptions("minkowski", p=p)
    seconds = search_seconds(bench, case, points, queries, options, distances_from)
    peers = {"SciPy": scipy_rate} if d < 8 else {"Faiss": faiss_rate}
    peers = {"PyTorch": torch_rate} if bench.gpu else peers | {"scikit-learn": scikit_learn_rate}
    bench.report(case, "queries/s", m / seconds, peers=peers, speedup=2 if p == 1 else None)


def beside_euclidean(bench, case, points, queries, options, distances_from):
    seconds = search_seconds(bench, case, points, queries, options, distances_from)
    euclidean = search_seconds(
        bench, case, points, queries, None, lambda query: np.linalg.norm(points - query, axis=1)
    )
    note = f"{seconds / euclidean:.2f} times the Euclidean search's {1e3 * euclidean:.1f} ms"
    bench.report(case, "ms", 1e3 * seconds, target=1e3 * MOST_OVER_EUCLIDEAN * euclidean, note=note)


def periodic(bench, case, n, m, dtype):
    random = np.random.default_rng(0)
    points, queries = (random.random((count, 3), dtype) for count in (n, m))

    def distances_from(query):
        differences = points - query
        return np.linalg.norm(differences - np.round(differences), axis=1)

    beside_euclidean(bench, case, points, queries, IndexOptions(box=1), distances_from)


def haversine(bench, case, n, m, dtype):
    random = np.random.default_rng(0)
    points, queries = (
        np.column_stack([np.arcsin(2 * u - 1), 2 * np.pi * v]).astype(dtype)
        for u, v in (random.random((2, count)) for count in (n, m))
    )

    def distances_from(query):
        north, east = (np.sin((points - query) / 2) ** 2).T
        cosines = np.cos(query[0]) * np.cos(points[:, 0].astype(np.float64))
        return 2 * np.arcsin(np.sqrt(np.minimum(north + cosines * east, 1)))

    beside_euclidean(bench, case, points, queries, IndexOptions("haversine"), distances_from)


def run(bench):
    # Points and queries for a scan, and for a tree.
    scan = (1_000_000, 10_000) if bench.gpu else (100_000, 1_000)
    tree = (10_000_000, 1_000_000) if bench.gpu else (1_000_000, 200_000)
    if bench.quick:
        scan = tree = (2003, 37)
    cases = [(f"Hamming, {bits:,} bits", hamming, scan, bits) for bits in (256, 1024)]
    for name, p in (("Manhattan", 1), ("Chebyshev", np.inf), ("Minkowski 3", 3)):
        few = (scan[0], scan[1] // 16) if p == 3 else scan
        cases += [
            (f"{name}, d=128", minkowski, few, 128, p),
            (f"{name}, d=3", minkowski, tree, 3, p),
        ]
    for measure in (periodic, haversine):
        for dtype in (np.float32, np.float64):
            cases.append((f"{measure.__name__} {dtype.__name__}", measure, tree, dtype))
    for name, measure, (n, m), *rest in cases:
        case = f"{name}, {n:,} points, {m:,} queries"
        if bench.wants(case):
            measure(bench, case, n, m, *rest)
