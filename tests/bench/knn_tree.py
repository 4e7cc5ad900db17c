"""The k-d tree: its search and build beside other trees, and the server's choice of algorithm."""

import numpy as np

import clserve

K = 10
TREE = clserve.IndexOptions(algorithm="kd_tree")

# n, d, queries, type, and the targets for queries a second and for the build in milliseconds.
GPU_CASES = [
    (1_000_000, 3, 1_000_000, np.float32, 630e6, 7),
    (2_000_000, 5, 1_000_000, np.float32, 110e6, None),
    (2_000_000, 10, 1_000_000, np.float32, 3e6, None),
    (50_000_000, 3, 10_000_000, np.float64, 150e6, 1000),
]
CPU_CASES = [
    (1_000_000, 3, 200_000, np.float32, None, None),
    (1_000_000, 10, 2_000, np.float32, None, None),
]


def normal(count, d, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal((count, d), dtype)


def peer_trees(bench):
    """For each peer, a function from points to a function that searches for queries."""

    def cupy_tree(points):
        import cupy
        from cupyx.scipy.spatial import KDTree

        tree = KDTree(points)
        cupy.cuda.runtime.deviceSynchronize()
        return lambda queries: (tree.query(queries, K), cupy.cuda.runtime.deviceSynchronize())

    def pykdtree_tree(points):
        from pykdtree.kdtree import KDTree

        tree = KDTree(points)
        return lambda queries: tree.query(queries, K)

    def sklearn_tree(points):
        from sklearn.neighbors import NearestNeighbors

        return (
            NearestNeighbors(n_neighbors=K, algorithm="kd_tree", n_jobs=-1).fit(points).kneighbors
        )

    if bench.gpu:
        return {"CuPy": cupy_tree}
    return {"pykdtree": pykdtree_tree, "scikit-learn": sklearn_tree}


def search_and_build(bench, case, points, queries, rate_target, build_target):
    """Inputs and results stay on the device, for clserve and for the peers."""
    client = bench.client
    our_points, our_queries = client.upload(points), client.upload(queries)
    peer_build_ms = {}

    def place(array):
        if not bench.gpu:
            return array
        import cupy

        return cupy.asarray(array)

    def peer_rate(name, build):
        their_points, their_queries = (
            place(points),
            place(queries[: 1_000_000 if points.shape[1] < 10 else 100_000]),
        )
        built = [build(their_points[:1000])]
        built[0](their_queries[:10])
        once = {"warm_up": 0, "runs": 1}
        peer_build_ms[name] = 1e3 * bench.wall(lambda: built.insert(0, build(their_points)), **once)
        return len(their_queries) / bench.wall(lambda: built[0](their_queries), **once)

    index = client.create_index(our_points)
    seconds = bench.wall(lambda: client.knn(index, our_queries, K, keep=True))
    bench.report(
        f"{case} search",
        "queries/s",
        len(queries) / seconds,
        peers={
            name: lambda name=name, build=build: peer_rate(name, build)
            for name, build in peer_trees(bench).items()
        },
        target=rate_target,
        speedup=None if bench.gpu else 2,
        note=f"{client.last_execution.compute_seconds * 1e3:.2f} ms on the device",
    )
    bench.report(
        f"{case} build",
        "ms",
        1e3 * bench.wall(lambda: client.create_index(our_points, options=TREE)),
        peers={name: lambda ms=ms: ms for name, ms in peer_build_ms.items()},
        target=build_target,
    )


def awkward_data(bench, n):
    rows = np.arange(n)
    makers = {
        "two points": lambda: np.repeat(rows[:, None] % 2, 3, axis=1),
        "sorted grid": lambda: np.stack([rows // 10_000, rows // 100 % 100, rows % 100], axis=1),
        "line": lambda: rows[:, None] * np.array([1, 2, 3]),
        "far clusters": lambda: normal(n, 3) + 1e4 * normal(100, 3, seed=2)[rows % 100],
    }
    for kind, make in makers.items():
        case = f"tree {n:,} x 3 {kind}"
        if bench.wants(case):
            points = make().astype(np.float32)
            queries = points[:: 1 if bench.gpu else 10] + normal(1, 3)
            time_alone(bench, case, bench.client.upload(points), bench.client.upload(queries))


def time_alone(bench, case, points, queries):
    client = bench.client
    index = client.create_index(points, options=TREE)
    seconds = bench.wall(lambda: client.knn(index, queries, K, keep=True))
    bench.report(f"{case} search", "queries/s", queries.shape[0] / seconds)
    seconds = bench.wall(lambda: client.create_index(points, options=TREE))
    bench.report(f"{case} build", "ms", 1e3 * seconds)


def choice(bench, case, n, d, filled, batches):
    """Points that fill `filled` of `d` dimensions. The target is 1.2 times the better algorithm."""
    client = bench.client
    basis = np.linalg.qr(normal(d, filled, seed=2))[0].T
    points = client.upload(normal(n, filled) @ basis)
    options = {
        "chosen": clserve.IndexOptions(),
        "tree": TREE,
        "brute force": clserve.IndexOptions(algorithm="brute_force"),
    }
    indexes = {name: client.create_index(points, options=options[name]) for name in options}
    for m in batches:
        queries = client.upload(normal(m, filled, seed=1) @ basis)
        for source in ("index", "points"):

            def search(name, source=source, queries=queries):
                if source == "index":
                    return client.knn(indexes[name], queries, K, keep=True)
                return client.knn(points, queries, K, options=options[name], keep=True)

            def milliseconds(name, search=search):
                return 1e3 * bench.wall(lambda: search(name), warm_up=2)

            bench.report(
                f"{case}, {m:,} queries of {source}",
                "ms",
                milliseconds("chosen"),
                peers={name: lambda name=name: milliseconds(name) for name in list(options)[1:]},
                speedup=1 / 1.2,
                note=search("chosen").algorithm,
            )


def run(bench):
    shrink = 500 if bench.quick else 1
    for n, d, m, dtype, *targets in GPU_CASES if bench.gpu else CPU_CASES:
        case = f"tree {n // shrink:,} x {d} {dtype.__name__}"
        if bench.wants(case):
            points, queries = normal(n // shrink, d, dtype), normal(m // shrink, d, dtype, seed=1)
            search_and_build(bench, case, points, queries, *targets)
    awkward_data(bench, 1_000_000 // shrink)

    batches = (1, 300, 30_000) if bench.gpu else (1, 100, 2_000)
    shapes = [(1, 1), (3, 3), (6, 6), (8, 8), (10, 10), (12, 12), (16, 16), (64, 4), (1024, 3)]
    for d, filled in shapes[1:2] if bench.quick else shapes:
        n = (1_000_000 if bench.gpu else 200_000) // (10 if d > 64 else 1) // shrink
        case = f"choice {n:,} x {d} filling {filled}"
        if bench.wants(case):
            choice(bench, case, n, d, filled, batches)
