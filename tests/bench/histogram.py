"""Histograms of resident data, beside CUB, CuPy and PyTorch, or OpenCV and NumPy on a CPU.

Our figure is the time in the kernels, and the peers are compared with our whole call. On a GPU each
time is the mean of calls in a row, for the peers too.
"""

import ctypes
import math
import subprocess
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

import clserve
from launcher import BIN
from multiply import GPU_REPEATS, RepeatedStep, cuda_seconds, report

SERVER_FLAGS = ["--profile"]
FRAME = (2160, 3840)
MAX_BINS_IN_REQUEST = 2**24


@dataclass
class Case:
    """`shape` may have one -1, which brings the input to `size`. `target` is in GB/s on a GPU."""

    dtype: str
    bins: int
    # "uniform", "constant", "skewed", or the name of one of scikit-image's photographs.
    data: str = "uniform"
    shape: tuple = (-1,)
    per_axis: tuple = ()
    # "even" bins between known bounds, even bins between "found" bounds, or "uneven" edges.
    edges: str = "even"
    target: float | None = None
    # In bytes on a GPU; a CPU gets at most an eighth of the default.
    size: int = 2**28

    @property
    def name(self):
        layout = f" {list(self.shape)}".replace("-1", "n") if self.shape != (-1,) else ""
        axes = f" per_axis {list(self.per_axis)}" if self.per_axis else ""
        edges = {"even": "", "found": ", bounds from the data", "uneven": ", uneven"}[self.edges]
        size = "" if self.size == Case.size else f", {self.size:,} bytes"
        return f"histogram {self.dtype}{layout}{axes}, {self.bins:,} bins{edges}, {self.data}{size}"

    @property
    def has_integer_bins(self):
        return np.dtype(self.dtype).kind != "f" and np.dtype(self.dtype).itemsize <= 4

    @property
    def high(self):
        """Values are from 0 up to this."""
        return 1 if np.dtype(self.dtype).kind == "f" else min(np.iinfo(self.dtype).max + 1, 2**32)

    @property
    def channels(self):
        """How many histograms there are, if they are those of one image."""
        return {(): 1, (-1,): self.shape[-1] if self.shape[-1] <= 4 else None}.get(self.per_axis)

    def edge_values(self):
        return np.linspace(0, 1, self.bins + 1) ** (2 if self.edges == "uneven" else 1) * self.high

    def arguments(self):
        if self.edges == "uneven":
            return {"bins": self.edge_values()}
        if self.edges == "found":
            return {"bins": self.bins}
        if self.has_integer_bins:
            return {"bins": clserve.IntegerBins(self.bins, 0, self.high)}
        return {"bins": self.bins, "range": (0, self.high)}

    def make_input(self, size):
        fixed = math.prod(axis for axis in self.shape if axis > 0)
        free = math.ceil(size / np.dtype(self.dtype).itemsize / fixed)
        shape = [free if axis < 0 else axis for axis in self.shape]
        period = min(1_000_003 if self.bins <= 2**16 else 20_000_003, math.prod(shape))
        return np.resize((fractions(self.data, period) * self.high).astype(self.dtype), shape)


@lru_cache(4)
def fractions(data, count):
    """Numbers from 0 up to 1, which an input repeats."""
    if data == "constant":
        return np.full(count, 0.5)
    if data in ("uniform", "skewed"):
        return np.random.default_rng(0).random(count) ** (16 if data == "skewed" else 1)
    import skimage.data

    return getattr(skimage.data, data)().ravel() / 256


CASES = [
    *(Case("uint8", 256, data, target=2900) for data in ("uniform", "constant")),
    Case("uint16", 4096, target=1500),
    Case("uint16", 65536, target=400),
    Case("float32", 256, target=2900),
    Case("float32", 4096, target=2000),
    Case("float32", 4096, "skewed", target=2000),
    Case("float64", 1000),
    Case("float32", 256, edges="found"),
    Case("float32", 256, edges="uneven"),
    Case("float32", 2**20),
    Case("uint8", 256, shape=(-1, 3), per_axis=(-1,)),
    Case("uint16", 65536, shape=(-1, 3), per_axis=(-1,)),
    Case("float32", 64, shape=(-1, 64, 56, 56), per_axis=(1,)),
    Case("uint8", 16, shape=(-1, 65536), per_axis=(-1,)),
    Case("float32", 16, shape=(-1, 999), per_axis=(0,)),
]


class CubCall(ctypes.Structure):
    _fields_ = (
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
        ("values", ctypes.c_void_p),
        ("pixels", ctypes.c_int64),
        ("counts", ctypes.c_void_p),
        ("bins", ctypes.c_int),
        ("high", ctypes.c_double),
        ("edges", ctypes.c_void_p),
    )


@cache
def cub_library():
    """CuPy's own calls of CUB keep 64-bit counts, which makes them several times slower."""
    source = Path(__file__).with_name("histogram_cub.cu")
    library = BIN.parent / "histogram_cub.so"
    if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
        flags = ["-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def cub_function(case):
    return getattr(cub_library(), f"{case.edges}_{case.dtype}_{case.channels}", None)


def cub_seconds(bench, case, values):
    import cupy

    resident, edges = cupy.asarray(values), cupy.asarray(case.edge_values(), cupy.float32)
    counts = cupy.zeros((case.channels, case.bins), cupy.int32)
    call = CubCall(values=resident.data.ptr, counts=counts.data.ptr, edges=edges.data.ptr)
    call.pixels, call.bins, call.high = values.size // case.channels, case.bins, case.high
    count = partial(cub_function(case), ctypes.byref(call))
    assert count() == 0
    scratch = cupy.empty(call.scratch_bytes, cupy.uint8)
    call.scratch = scratch.data.ptr
    seconds = cuda_seconds(bench, count)
    # CUB's last bin leaves out its right edge.
    assert counts.get().sum() >= 0.9999 * values.size
    return seconds


def cupy_seconds(bench, case, values):
    import cupy

    resident, edges = cupy.asarray(values), cupy.asarray(case.edge_values(), case.dtype)
    return cuda_seconds(bench, lambda: cupy.histogram(resident, edges))


def torch_seconds(bench, case, values):
    import torch

    resident = torch.from_numpy(values).cuda()
    high = case.high if case.edges == "even" else 0
    return cuda_seconds(bench, lambda: torch.histc(resident, case.bins, 0, high))


def opencv_seconds(bench, case, values):
    import cv2

    width = min(FRAME[1], values.size // case.channels)
    whole_rows = values.size - values.size % (width * case.channels)
    image = values.ravel()[:whole_rows].reshape(-1, width, case.channels)
    return bench.wall(
        lambda: [
            cv2.calcHist([image], [channel], None, [case.bins], [0, case.high])
            for channel in range(case.channels)
        ]
    )


def numpy_seconds(bench, case, values):
    bins = case.edge_values() if case.edges == "uneven" else case.bins
    bounds = (0, case.high) if case.edges == "even" else None
    return bench.wall(lambda: np.histogram(values, bins, bounds))


def peers_of(bench, case):
    """Those that have a call for the case."""
    whole, uneven = not case.per_axis, case.edges == "uneven"
    if bench.gpu:
        # CUB gives each block counters of its own, and indexes them all with an int.
        cub = case.bins <= 2**20 and case.size < 2**31 and cub_function(case)
        able = {
            "CUB": (cub_seconds, cub),
            "CuPy": (cupy_seconds, whole and uneven),
            "PyTorch": (
                torch_seconds,
                whole and not uneven and case.dtype in ("float32", "float64", "int32", "int64"),
            ),
        }
    else:
        plain = case.dtype in ("uint8", "uint16", "float32") and case.edges == "even"
        able = {
            "OpenCV": (opencv_seconds, plain and case.channels),
            "NumPy": (numpy_seconds, whole and not plain and case.dtype != "float16"),
        }
    return {name: seconds for name, (seconds, can) in able.items() if can}


def repeated_step(bench, case, values):
    """Also checks that each value is counted once."""
    resident, arguments = bench.client.upload(values), case.arguments()
    result = bench.client.histogram(resident, per_axis=case.per_axis, **arguments)
    assert result.counts.sum() == values.size, case.name
    return RepeatedStep(
        bench,
        lambda pipeline: pipeline.histogram(resident, per_axis=case.per_axis, **arguments),
        repeats=min(GPU_REPEATS, MAX_BINS_IN_REQUEST // result.counts.size),
        warm_up=1,
    )


def time_throughput(bench, case):
    values = case.make_input(
        min(case.size, 2**20 if bench.quick else 2**40 if bench.gpu else 2**25)
    )
    peers = peers_of(bench, case) if bench.peers else {}
    timers = {name: partial(seconds, bench, case, values) for name, seconds in peers.items()}
    step, note = repeated_step(bench, case, values), f"{values.nbytes / 2**20:,.4g} MiB"
    report(bench, case.name, values.nbytes / 1e9, step, timers, case.target, note)


def time_frame(bench, case):
    values = case.make_input(0)
    step = repeated_step(bench, case, values)
    bench.report(
        case.name,
        "ms",
        step.in_kernels() * 1e3,
        peers={"OpenCV": lambda: opencv_seconds(bench, case, values) * 1e3},
        whole_call=lambda: step.whole_call() * 1e3,
        speedup=1,
    )


def run(bench):
    # Most cases compile a program, which is too slow for a quick look.
    for case in CASES[::4] if bench.quick else CASES:
        if bench.wants(case.name):
            time_throughput(bench, case)
    for data in ("uniform", "constant"):
        if bench.wants((case := Case("uint8", 256, data, FRAME)).name):
            time_frame(bench, case)
