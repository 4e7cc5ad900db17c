"""The commands for rows, joins and scientific files, from start to exit, on cached files.

A peer does the same job in a warm process, from the files to a result on the disk. Both sides'
results are then read back and compared.
"""

import contextlib
import functools
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from files import Lazy
from growth import Job, run_jobs
from launcher import BIN

pl, h5py, fits, spatial = map(Lazy, ["polars", "h5py", "astropy.io.fits", "scipy.spatial"])
OUT = "out.csv"


@functools.cache
def catalogue(n, suffix):
    """The name of a file of `n` stars, which crowd towards the equator."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "id": [f"Gaia DR3 {i}" for i in rng.integers(10**17, 10**18, n).tolist()],
            "ra": rng.random(n) * 360,
            "dec": np.clip(rng.laplace(0, 5, n), -90, 90),
            "mag": rng.normal(15, 2, n).round(3),
        }
    )
    name, records = f"stars{n}{suffix}", table.to_numpy(structured=True)
    records = records.astype([("id", "S27"), *records.dtype.descr[1:]])
    if suffix == ".fits":
        fits.writeto(name, records)
    elif suffix == ".h5":
        with h5py.File(name, "w") as file:
            file.create_dataset("stars", data=records, compression="gzip")
    else:
        table.write_csv(name)
    return name


def read_catalogue(name):
    if name.endswith(".csv"):
        return pl.read_csv(name)
    records = fits.getdata(name).view(np.ndarray) if name.endswith(".fits") else read_dataset(name)
    numbers = {column: records[column].astype(float) for column in ("ra", "dec", "mag")}
    return pl.DataFrame({"id": pl.Series(records["id"]).cast(pl.String)} | numbers)


def read_dataset(name):
    with h5py.File(name) as file:
        return next(iter(file.values()))[:]


def save(table, name="theirs.csv"):
    with open(name, "wb") as file:
        table.write_csv(file)
        os.fsync(file)
    return name


def command(bench, line):
    """A function that runs the command, and returns its last word, which names the result."""
    words = [BIN / "clserve", "--server", bench.server.address, *line.split()]

    def call():
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return words[-1]

    return call


def count_lines(name):
    return Path(name).read_bytes().count(b"\n")


def cross_match(bench, n, suffix, holds=None):
    """Each star's nearest other star, or all within a radius that `holds` about so many."""
    name, degrees = catalogue(n, suffix), np.sqrt(2300 * (holds or 1) / n)

    def theirs():
        table = read_catalogue(name)
        ra, dec = (np.radians(table[column].to_numpy()) for column in ("ra", "dec"))
        points = np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
        tree = spatial.KDTree(points, balanced_tree=False)
        chord = 2 * np.sin(np.radians(degrees) / 2)
        if holds:
            pairs = tree.query_pairs(chord, output_type="ndarray")
            left, right = np.concatenate([pairs, pairs[:, ::-1]]).T
        else:
            nearest = tree.query(points, [2], distance_upper_bound=chord, workers=-1)[1][:, 0]
            left, right = np.flatnonzero(nearest < n), nearest[nearest < n]
        angles = 2 * np.arcsin(np.linalg.norm(points[left] - points[right], axis=1) / 2)
        return save(
            pl.DataFrame({"a": table["id"][left], "b": table["id"][right], "angle": angles})
        )

    line = f"cross-match {name} -r {degrees}deg {'--all' * bool(holds)} -o {OUT}"
    return Job(command(bench, line), {"SciPy and Polars": theirs}, count_lines)


def creation(n):
    flags = "--columns ra,dec --ids-column id --attributes mag --replace"
    return f"index create --points {catalogue(n, '.csv')} {flags} stars"


def create(bench, n):
    """The peer only converts the table to a file of columns."""

    def theirs():
        with open("stars.arrow", "wb") as file:
            (table := read_catalogue(catalogue(n, ".csv"))).write_ipc(file)
            os.fsync(file)
        return len(table)

    ours = command(bench, creation(n))
    return Job(lambda: bench.client.get_index(ours()).rows, {"Polars": theirs})


def of_index(bench, n, line, work):
    """`work(table)` gives the peer's result from the table in its memory."""
    command(bench, creation(n))()
    table = read_catalogue(catalogue(n, ".csv"))
    table[::10, ["ra", "dec"]].write_csv("queries.csv")
    peers = {"Polars": lambda: save(work(table))}
    return Job(command(bench, f"{line} -o {OUT}"), peers, count_lines)


def neighbours(table):
    tree = spatial.KDTree(table["ra", "dec"].to_numpy(), balanced_tree=False)
    distances, rows = tree.query(pl.read_csv("queries.csv").to_numpy(), 10, workers=-1)
    return table["id", "mag"][rows.ravel()].with_columns(distance=distances.ravel())


def image(bench, n, suffix):
    """The sum of each column of an image, or of vectors."""
    values = np.random.default_rng(0).poisson(100, (n // 20, 1001)).astype(np.float32)
    name = f"image{n}{suffix}"
    if suffix == ".fbin":
        Path(name).write_bytes(np.int32(values.shape).tobytes() + values.tobytes())
        peer, read = "NumPy", lambda: np.memmap(name, np.float32, "r", 8, values.shape)
    elif suffix.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("image", data=values, compression=1 if "gzip" in suffix else None)
        peer, read = "h5py", partial(read_dataset, name)
    else:
        fits.writeto(name, values.astype(np.uint16) if "uint16" in suffix else values)
        peer, read = "Astropy", partial(fits.getdata, name)
    ours = command(bench, f"reduce sum {name} --axis 0 -o out.npy")
    return Job(lambda: np.load(ours()), {peer: lambda: read().sum(axis=0, dtype=float)})


JOBS = {
    **{f"cross-match {to}": partial(cross_match, suffix=to) for to in (".csv", ".fits", ".h5")},
    "cross-match .csv, all of about 5": partial(cross_match, suffix=".csv", holds=5),
    "index create": create,
    "index export": partial(of_index, line="index export stars", work=lambda table: table),
    "knn and fetch": partial(
        of_index, line="knn --index stars --queries queries.csv -k 10 --fetch mag", work=neighbours
    ),
    **{
        f"reduce {suffix}": partial(image, suffix=suffix)
        for suffix in (".fbin", ".fits", ".uint16.fits", ".h5", ".gzip.h5")
    },
}


def run(bench):
    jobs = [(f"Command {name}", 100_000, partial(job, bench)) for name, job in JOBS.items()]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run_jobs(bench, jobs)
