"""Histograms of resident data, beside CUB, CuPy and PyTorch, or OpenCV and NumPy on a CPU."""

import ctypes
import math
import subprocess
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

import clserve
from launcher import BIN

SERVER_FLAGS = ["--profile"]
FRAME = (2160, 3840)
# Inputs repeat a random block of this many elements, a prime.
BLOCK = 1_000_003


@dataclass
class Case:
    """`shape` may have one -1, which makes the input large. `target` is in GB/s on a GPU."""

    dtype: str
    bins: int
    data: str = "uniform"
    shape: tuple = (-1,)
    per_axis: tuple = ()
    # "even" bins between known bounds, even bins between "found" bounds, or "uneven" edges.
    edges: str = "even"
    target: float | None = None
    # Times the usual size, at which starting a kernel takes a tenth of the time on a GPU.
    scale: int = 1

    @property
    def name(self):
        layout = f" {list(self.shape)}".replace("-1", "n") if self.shape != (-1,) else ""
        axes = f" per_axis {list(self.per_axis)}" if self.per_axis else ""
        edges = {"even": "", "found": ", bounds from the data", "uneven": ", uneven"}[self.edges]
        data = self.data if self.scale == 1 else f"{self.data}, {self.scale}x the size"
        return f"histogram {self.dtype}{layout}{axes}, {self.bins:,} bins{edges}, {data}"

    @property
    def is_integer(self):
        return np.dtype(self.dtype).kind == "u"

    @property
    def high(self):
        return 2 ** np.iinfo(self.dtype).bits if self.is_integer else 1

    def edge_values(self):
        return np.linspace(0, 1, self.bins + 1) ** (2 if self.edges == "uneven" else 1) * self.high

    def arguments(self):
        if self.edges == "uneven":
            return {"bins": self.edge_values()}
        if self.edges == "found":
            return {"bins": self.bins}
        if self.is_integer:
            return {"bins": clserve.IntegerBins(self.bins, 0, self.high)}
        return {"bins": self.bins, "range": (0, 1)}

    def make_input(self, size):
        random = np.random.default_rng(0)
        block = {
            "uniform": lambda: random.random(BLOCK),
            "constant": lambda: np.full(BLOCK, 0.5),
            "skewed": lambda: random.random(BLOCK) ** 16,
        }[self.data]()
        fixed = math.prod(axis for axis in self.shape if axis > 0)
        free = math.ceil(size / np.dtype(self.dtype).itemsize / fixed)
        shape = [free if axis < 0 else axis for axis in self.shape]
        return np.resize((block * self.high).astype(self.dtype), shape)


CASES = [
    *(Case("uint8", 256, data, target=2900) for data in ("uniform", "constant", "skewed")),
    *(Case("uint16", 4096, data, target=1500) for data in ("uniform", "skewed")),
    *(Case("uint16", 65536, data, target=400) for data in ("uniform", "skewed")),
    *(Case("float32", 256, data, target=2900) for data in ("uniform", "constant")),
    *(Case("float32", 4096, data, target=2000) for data in ("uniform", "skewed")),
    *(Case(dtype, 256, target=2900, scale=4) for dtype in ("uint8", "float32")),
    Case("uint8", 10),
    Case("float16", 256),
    Case("float64", 256),
    Case("float32", 256, edges="found"),
    Case("float32", 256, edges="uneven"),
    *(Case("uint32", 2**20, data) for data in ("uniform", "skewed")),
    Case("uint8", 256, shape=(-1, 3), per_axis=(1,)),
    Case("uint16", 65536, shape=(-1, 3), per_axis=(1,)),
    Case("uint8", 256, shape=(-1, 1081, 1921), per_axis=(0,)),
    Case("float32", 64, shape=(-1, 64, 56, 56), per_axis=(1,)),
    Case("float32", 256, shape=(-1, 1000), per_axis=(1,)),
    Case("uint8", 16, shape=(-1, 65536), per_axis=(1,)),
    Case("float32", 16, shape=(-1, 999), per_axis=(0,)),
]


@cache
def cub_library():
    """CuPy's own calls of CUB keep 64-bit counts, which makes them several times slower."""
    source = Path(__file__).with_name("histogram_cub.cu")
    library = BIN.parent / "histogram_cub.so"
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        flags = ["-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def cub_seconds(bench, case, values):
    import cupy

    function = getattr(cub_library(), f"histogram_{case.dtype}")
    resident = cupy.asarray(values)
    counts = cupy.zeros(case.bins, cupy.int32)
    source, target = (ctypes.c_void_p(array.data.ptr) for array in (resident, counts))
    scratch_bytes = ctypes.c_size_t()

    def call(scratch):
        room = ctypes.c_void_p(scratch), ctypes.byref(scratch_bytes)
        assert function(*room, source, values.size, target, case.bins, case.high) == 0

    call(None)
    scratch = cupy.empty(scratch_bytes.value, cupy.uint8)
    seconds = bench.cuda(lambda: call(scratch.data.ptr))
    assert counts.sum() == np.count_nonzero(values < case.high)
    return seconds


def cupy_seconds(bench, case, values):
    import cupy

    resident, edges = cupy.asarray(values), cupy.asarray(case.edge_values(), case.dtype)
    return bench.cuda(lambda: cupy.histogram(resident, edges))


def torch_seconds(bench, case, values):
    import torch

    resident = torch.from_numpy(values).cuda()
    high = case.high if case.edges == "even" else 0
    return bench.cuda(lambda: torch.histc(resident, case.bins, 0, high))


def opencv_seconds(bench, case, values):
    import cv2

    channels = values.shape[-1] if case.per_axis else 1
    whole_rows = values.size - values.size % (FRAME[1] * channels)
    image = values.ravel()[:whole_rows].reshape(-1, FRAME[1], channels)
    return bench.wall(
        lambda: [
            cv2.calcHist([image], [channel], None, [case.bins], [0, case.high])
            for channel in range(channels)
        ]
    )


def numpy_seconds(bench, case, values):
    bins = case.edge_values() if case.edges == "uneven" else case.bins
    bounds = (0, case.high) if case.edges == "even" else None
    return bench.wall(lambda: np.histogram(values, bins, bounds), warm_up=0, runs=1)


def peers_of(bench, case):
    """Those that have a call for the case."""
    whole = not case.per_axis
    plain = case.dtype in ("uint8", "uint16", "float32") and case.edges == "even"
    if bench.gpu:
        able = {
            "CUB": (cub_seconds, whole and plain),
            "CuPy": (cupy_seconds, case.edges == "uneven"),
            "PyTorch": (
                torch_seconds,
                whole and case.dtype == "float32" and case.edges != "uneven",
            ),
        }
    else:
        able = {
            "OpenCV": (opencv_seconds, plain and (whole or case.shape == (-1, 3))),
            "NumPy": (numpy_seconds, whole and case.dtype != "float16"),
        }
    return {name: seconds for name, (seconds, can) in able.items() if can}


def checked_call(bench, case, values):
    """Uploads the values, checks that each is counted once, and returns the call to time."""
    resident = bench.client.upload(values)
    call = partial(bench.client.histogram, resident, per_axis=case.per_axis, **case.arguments())
    assert call().counts.sum() == values.size, case.name
    return call


def time_throughput(bench, case):
    values = case.make_input(case.scale * 2 ** (20 if bench.quick else 28 if bench.gpu else 25))

    def rate(seconds):
        return values.nbytes / seconds(bench, case, values) / 1e9

    call = checked_call(bench, case, values)
    ours = values.nbytes / bench.compute(partial(call, keep=True)) / 1e9
    peers = {name: partial(rate, seconds) for name, seconds in peers_of(bench, case).items()}
    target = case.target if bench.gpu else None
    size = f"{values.nbytes / 2**20:,.0f} MiB"
    bench.report(case.name, "GB/s", ours, peers=peers, target=target, note=size)


def time_frame(bench, case):
    values = case.make_input(0)
    ours = bench.compute(checked_call(bench, case, values)) * 1e3
    peers = {"OpenCV": lambda: opencv_seconds(bench, case, values) * 1e3}
    bench.report(case.name, "ms", ours, peers=peers, speedup=1)


def run(bench):
    for case in CASES:
        if bench.wants(case.name):
            time_throughput(bench, case)
    for data in ("uniform", "constant"):
        if bench.wants((case := Case("uint8", 256, data, FRAME)).name):
            time_frame(bench, case)
