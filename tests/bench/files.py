"""The `clserve` command from start to exit, on files of each format in the page cache.

A peer does the same job in a warm process: it reads the files, computes locally and writes the
result. Like clserve, it waits until that is on the disk. The note has clserve's peak memory.
"""

import contextlib
import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from launcher import BIN

# A child's peak counts the memory of the process that started it, so a small one starts it.
PEAK = """import resource as r, subprocess as s, sys
s.run(sys.argv[1:], stdout=s.DEVNULL, check=True)
print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"""


class Lazy:
    """A module that is imported at its first use, as it may be absent."""

    def __init__(self, name):
        self.name = name

    def __getattr__(self, attribute):
        return getattr(importlib.import_module(self.name), attribute)


cv2, faiss, pa, csv, images = map(Lazy, ["cv2", "faiss", "pyarrow", "pyarrow.csv", "skimage.data"])


def read_table(name):
    table = csv.read_csv(
        name,
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(delimiter="\t" if name.endswith(".tsv") else ","),
    )
    return np.stack([column.to_numpy() for column in table.columns], axis=1)


def write_table(name, array):
    table = pa.table({str(i): column for i, column in enumerate(np.ascontiguousarray(array.T))})
    delimiter = "\t" if name.endswith(".tsv") else ","
    csv.write_csv(table, name, csv.WriteOptions(include_header=False, delimiter=delimiter))


def read_vecs(name):
    words = np.fromfile(name, np.int32)
    return np.ascontiguousarray(words.reshape(-1, words[0] + 1)[:, 1:]).view(np.float32)


def write_vecs(name, array):
    np.insert(array.view(np.int32), 0, array.shape[1], axis=1).tofile(name)


def read_image(name):
    return cv2.imread(name, cv2.IMREAD_UNCHANGED)


def write_image(name, array):
    """As clserve does: JPEG with no subsampling, and TIFF uncompressed unless the name says LZW."""
    options = {
        ".jpg": [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444],
        ".tiff": [cv2.IMWRITE_TIFF_COMPRESSION, 5 if "lzw" in name else 1],
    }
    cv2.imwrite(name, array, options.get(Path(name).suffix, []))


# For each extension: the peer's name, its reader and its writer.
PEERS = {
    ".npy": ("NumPy", np.load, np.save),
    ".fvecs": ("NumPy", read_vecs, write_vecs),
    ".json": ("json", None, lambda name, array: Path(name).write_text(json.dumps(array.tolist()))),
    **dict.fromkeys([".csv", ".tsv"], ("pyarrow", read_table, write_table)),
    **dict.fromkeys([".png", ".jpg", ".tiff"], ("OpenCV", read_image, write_image)),
}


def read(name):
    return PEERS[Path(name).suffix][1](name)


def write(name, array):
    PEERS[Path(name).suffix][2](name, array)


def save(name, array):
    write(name, array)
    with open(name) as file:
        os.fsync(file)


def histogram(array):
    """The fastest local one: OpenCV's, which takes uint8, uint16 and float32."""
    if array.dtype.kind == "u":
        bins = 1 << 8 * array.itemsize
        channels = range(array.shape[2] if array.ndim == 3 else 1)
        return [cv2.calcHist([array], [channel], None, [bins], [0, bins]) for channel in channels]
    values = array.ravel("K").astype(np.float32, copy=False)
    values = values.reshape(-1, np.gcd(values.size, 1000))
    return cv2.calcHist([values], [0], None, [256], [float(values.min()), float(values.max())])


def search(points, queries, k):
    return faiss.knn(queries, points, k)[1]


def arrays(bench):
    """For the stem of each file's name, a function that makes its content."""
    shrink = 1000 if bench.quick else 1 if bench.gpu else 4

    def normal(rows, columns, dtype=np.float32):
        rows = max(rows // shrink, 20)
        block = np.random.default_rng(0).standard_normal((min(rows, 50_021), columns), dtype)
        return np.resize(block, (rows, columns))

    def photo(tiles):
        """A retina by Mikael Häggström, 1411 x 1411, in the public domain."""
        return np.tile(images.retina(), (1, 1, 1) if bench.quick else (tiles, tiles, 1))

    return {
        "tiny": lambda: np.arange(1024, dtype=np.uint8),
        "medium": lambda: normal(100_000, 127),
        "large": lambda: normal(1_000_000, 127),
        "fortran": lambda: np.asfortranarray(normal(200_000, 127)),
        "big-endian": lambda: normal(200_000, 127).astype(">f4"),
        "vectors": lambda: normal(200_000, 127),
        "queries": lambda: normal(1_000, 127),
        "tall": lambda: normal(2_000_000, 3, np.float64),
        "short": lambda: normal(200_000, 3, np.float64),
        "wide": lambda: normal(2_000, 1536),
        "integers": lambda: (normal(10_000, 784) * 40).astype(np.int8),
        "photo": lambda: photo(1),
        "mosaic": lambda: photo(2),
        "mosaic-lzw": lambda: photo(2),
        "deep": lambda: photo(2)[..., 0] * np.uint16(251),
    }


def cases():
    """Each command, with its peer's name and the peer's work."""
    for name in (
        *("tiny.npy", "medium.npy", "large.npy", "fortran.npy", "big-endian.npy", "vectors.fvecs"),
        *("short.csv", "tall.csv", "wide.csv", "integers.tsv"),
        *("photo.png", "mosaic.png", "deep.png", "photo.jpg", "mosaic.jpg"),
        *("mosaic.tiff", "mosaic-lzw.tiff"),
    ):
        yield f"histogram {name}", name, lambda name=name: histogram(read(name))
    for name, out in (
        *(("medium.npy", "out.npy"), ("large.npy", "out.npy")),
        *(("tall.npy", "out.csv"), ("wide.npy", "out.csv"), ("short.npy", "out.json")),
        *(("mosaic.npy", out) for out in ("out.png", "out.jpg", "out.tiff")),
    ):
        flip = lambda name=name, out=out: save(out, read(name)[::-1].copy())  # noqa: E731
        yield f"slice {name} ::-1 " + ("--json" if "json" in out else f"-o {out}"), out, flip
    yield "slice large.npy 7:9", "large.npy", lambda: str(np.load("large.npy", "r")[7:9])
    yield (
        "multiply photo.png photo.jpg --scale 1/255 -o out.png",
        "out.png",
        lambda: save("out.png", cv2.multiply(read("photo.png"), read("photo.jpg"), scale=1 / 255)),
    )
    yield (
        "knn --points medium.npy --queries queries.fvecs -k 10 -o out.npy",
        "Faiss",
        lambda: save("out.npy", search(read("medium.npy"), read("queries.fvecs"), 10)),
    )
    yield (
        "index create bench vectors.fvecs --replace",
        "out.npy",
        lambda: save("out.npy", read("vectors.fvecs")),
    )


def make_inputs(words, contents):
    for name in words:
        if Path(name).stem in contents and not Path(name).exists():
            write(name, contents[Path(name).stem]())


def peer_milliseconds(bench, work):
    return 1e3 * bench.wall(work)


def run(bench):
    contents = {stem: functools.cache(make) for stem, make in arrays(bench).items()}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for case, peer, work in [("--version", None, None), ("health", None, None), *cases()]:
            if not bench.wants(case):
                continue
            try:
                make_inputs(case.split(), contents)
            except ModuleNotFoundError as missing:
                print(f"{case}: skipped, with no {missing.name}", file=sys.stderr)
                continue
            command = [BIN / "clserve", "--server", bench.server.address, *case.split()]
            peak = int(subprocess.check_output([sys.executable, "-Sc", PEAK, *command]))
            ours = functools.partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)
            name = peer and PEERS.get(Path(peer).suffix, [peer])[0]
            size = sum(Path(w).stat().st_size for w in case.split() if Path(w).stem in contents)
            bench.report(
                case,
                "ms",
                1e3 * bench.wall(ours, warm_up=0),
                peers=work and {name: functools.partial(peer_milliseconds, bench, work)},
                note=f"{size / 1e6:.3g} MB in, peak {peak / 1e3:.0f} MB",
            )
