"""The steps of whole pipelines on resident inputs, in GB/s of distinct bytes read and written.

On a GPU the inputs are thirty 4K frames, or ten for a histogram, and on a CPU four. Each peer gets
its usual call for the job. PyTorch's, CuPy's and NumPy's integers wrap where ours saturate. The
GPU's peers add float32 in float32, and no peer's weighted sums are exact.

Our figure is the time in the kernels. The peers are compared with our whole call.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from multiply import RepeatedStep, cuda_seconds

SERVER_FLAGS = ["--profile"]

# 90% of the 3,000 GB/s that a copy reaches on an H100.
BANDWIDTH_TARGET = 2700
HISTOGRAM_SPEEDUP = 2
UNIT_RANGE = (0.0, 1.0)
QUANTISED = {"scale": float(np.float32(0.0123)), "a_zero": 3, "b_zero": -7, "output_zero": 11}


@dataclass
class Case:
    """`ours(pipeline, *inputs)` adds the step. A peer is called with its module and the inputs.

    An input is a type, or a function that makes an array of the given shape.
    """

    name: str
    inputs: list
    ours: Callable
    cpu_peers: dict
    gpu_peers: dict
    is_histogram: bool = False


def uniform(dtype, shape, seed):
    """Floats from 0 to 1, or any integers. The block is too long for a cache to notice it recur."""
    random, count = np.random.default_rng(seed), min(math.prod(shape), 10_000_019)
    if np.dtype(dtype).kind == "f":
        return np.resize(random.random(count, dtype), shape)
    limits = np.iinfo(dtype)
    return np.resize(random.integers(limits.min, limits.max + 1, count, dtype), shape)


def disc(shape):
    """A mask of one region, as in imaging, which holds about half of the elements."""
    rows, columns = (np.linspace(-1, 1, size, dtype=np.float32) for size in shape)
    return rows[:, None] ** 2 + columns**2 < 0.64


def speckles(shape):
    """A mask of scattered elements, as a cut on a catalogue gives."""
    return uniform("uint8", shape, 9) < 128


def lookup_table(_shape):
    return uniform("uint8", (256,), 9)


def arithmetic(operation, dtype):
    def call(module, a, b):
        return getattr(module, operation)(a, b)

    def pytorch(torch, a, b):
        # PyTorch cannot add uint16; int16 moves as many bytes.
        return call(torch, *(v.view(torch.int16) if dtype == "uint16" else v for v in (a, b)))

    cpu, gpu = {"cv2": call, "numpy": call}, {"torch": pytorch, "cupy": call}
    return Case(f"{operation} {dtype}", [dtype, dtype], call, cpu, gpu)


def quantised_in_floats(xp, a, b):
    x, y = (xp.asarray(v, dtype=xp.float32) for v in (a, b))
    product = (x - QUANTISED["a_zero"]) * (y - QUANTISED["b_zero"]) * QUANTISED["scale"]
    rounded = xp.round(product) + QUANTISED["output_zero"]
    return xp.asarray(xp.clip(rounded, -128, 127), dtype=xp.int8)


def quantised_in_one_kernel(cupy, a, b):
    code = (
        "z = min(max(__float2int_rn((x - {a_zero}) * (y - ({b_zero})) * {scale}f)"
        " + {output_zero}, -128), 127)"
    )
    return cupy.ElementwiseKernel("int8 x, int8 y", "int8 z", code.format(**QUANTISED), "q")(a, b)


def reduction(name, dtype, axis):
    wide = {"dtype": "float64"} if name == "sum" and dtype == "float32" else {}

    def opencv(cv2, values):
        if name == "max":
            return cv2.reduce(values, axis % 2, cv2.REDUCE_MAX)
        return cv2.reduce(
            values, axis % 2, cv2.REDUCE_SUM, dtype=cv2.CV_64F if wide else cv2.CV_32S
        )

    def on_gpu(module, values):
        return getattr(module, "amax" if name == "max" else name)(values, axis)

    return Case(
        f"{name} of {dtype} along the {'first' if axis == 0 else 'last'} axis",
        [dtype],
        lambda pipeline, values: pipeline.reduce(values, name, axis),
        {"cv2": opencv, "numpy": lambda _, values: getattr(values, name)(axis, **wide)},
        {"torch": on_gpu, "cupy": on_gpu},
    )


def masked_histogram(make_mask):
    def of_selection(module, values, mask):
        return module.bincount(values[mask], minlength=256)

    def opencv(cv2, values, mask):
        return cv2.calcHist([values], [0], mask.view(np.uint8), [256], [0, 256])

    return Case(
        f"histogram of uint8 under a mask, {make_mask.__name__}",
        ["uint8", make_mask],
        lambda pipeline, values, mask: pipeline.histogram(values, mask=mask),
        {"cv2": opencv, "numpy": of_selection},
        {"torch": of_selection, "cupy": of_selection},
        is_histogram=True,
    )


def weighted_histogram(dtype, bins=256):
    def call(module, values, weights):
        return module.histogram(values, bins, UNIT_RANGE, weights=weights)

    def pytorch(torch, values, weights):
        return torch.bincount((values * bins).int().ravel(), weights.ravel(), bins)

    def fast(module, values, weights):
        return module.histogram1d(values, bins, UNIT_RANGE, weights)

    cpu, gpu = {"fast_histogram": fast, "numpy": call}, {"torch": pytorch, "cupy": call}
    return Case(f"weighted histogram of {dtype}", [dtype] * 2, call, cpu, gpu, is_histogram=True)


def histogram_2d(dtype, bins, weighted):
    ranges = [UNIT_RANGE] * 2

    def ours(pipeline, x, y, weights=None):
        return pipeline.histogramdd([x, y], bins, ranges, weights=weights)

    def like_numpy(module, x, y, weights=None):
        flat = None if weights is None else weights.ravel()
        return module.histogram2d(x.ravel(), y.ravel(), bins, ranges, weights=flat)

    def pytorch(torch, x, y, weights=None):
        cells = ((x * bins).int() * bins + (y * bins).int()).ravel()
        return torch.bincount(cells, None if weights is None else weights.ravel(), bins * bins)

    cpu = {"fast_histogram": like_numpy, "numpy": like_numpy}
    if dtype == "float32" and not weighted:
        cpu["cv2"] = lambda cv2, x, y: cv2.calcHist([x, y], [0, 1], None, [bins] * 2, [0, 1, 0, 1])
    name = f"{'weighted ' if weighted else ''}2-D histogram of {dtype}, {bins} x {bins} bins"
    gpu = {"torch": pytorch, "cupy": like_numpy}
    return Case(name, [dtype] * (3 if weighted else 2), ours, cpu, gpu, is_histogram=True)


CASES = [
    *(arithmetic("add", dtype) for dtype in ("uint8", "float32")),
    *(arithmetic("subtract", dtype) for dtype in ("uint16", "float32")),
    Case(
        "quantised product of int8",
        ["int8", "int8"],
        lambda pipeline, a, b: pipeline.multiply(a, b, **QUANTISED),
        {"numpy": quantised_in_floats},
        {"torch": quantised_in_floats, "cupy": quantised_in_one_kernel},
    ),
    Case(
        "lookup of uint8 in 256 entries",
        [lookup_table, "uint8"],
        lambda pipeline, table, values: pipeline.take(table, values),
        {
            "cv2": lambda cv2, table, values: cv2.LUT(values, table),
            "numpy": lambda _, table, values: table.take(values),
        },
        {
            "torch": lambda _, table, values: table[values.int()],
            "cupy": lambda _, table, values: table.take(values),
        },
    ),
    *(
        reduction(name, dtype, axis)
        for name in ("sum", "max")
        for dtype in ("uint8", "float32")
        for axis in (0, -1)
    ),
    masked_histogram(disc),
    masked_histogram(speckles),
    weighted_histogram("float32"),
    weighted_histogram("float64"),
    *(
        histogram_2d(dtype, bins, weighted)
        for dtype, bins in (("float32", 32), ("float64", 256))
        for weighted in (False, True)
    ),
]
PEER_NAMES = {
    "cv2": "OpenCV",
    "numpy": "NumPy",
    "fast_histogram": "fast-histogram",
    "torch": "PyTorch",
    "cupy": "CuPy",
}


def shape_for(bench, case):
    if bench.quick:
        return (105, 110)
    frames = 4 if not bench.gpu else 10 if case.is_histogram else 30
    return (frames * 2160, 3840)


def peer_seconds(bench, module_name, call, arrays):
    module = __import__(module_name)
    if not bench.gpu:
        return bench.wall(lambda: call(module, *arrays))
    if module_name == "torch":
        resident = [module.from_numpy(array).cuda() for array in arrays]
    else:
        resident = [module.asarray(array) for array in arrays]
    return cuda_seconds(bench, lambda: call(module, *resident))


def measure(bench, case):
    shape = shape_for(bench, case)
    arrays = [
        make(shape) if callable(make) else uniform(make, shape, seed)
        for seed, make in enumerate(case.inputs)
    ]
    resident = [bench.client.upload(array) for array in arrays]
    output = case.ours(bench.client, *resident)
    gigabytes = sum(a.nbytes for a in [*arrays, getattr(output, "counts", output)]) / 1e9
    del output
    step = RepeatedStep(bench, lambda pipeline: case.ours(pipeline, *resident))
    peers = {
        PEER_NAMES[name]: lambda name=name, call=call: (
            gigabytes / peer_seconds(bench, name, call, arrays)
        )
        for name, call in (case.gpu_peers if bench.gpu else case.cpu_peers).items()
    }
    bench.report(
        case.name,
        "GB/s",
        gigabytes / step.in_kernels(),
        peers=peers,
        whole_call=lambda: gigabytes / step.whole_call(),
        target=BANDWIDTH_TARGET if bench.gpu and not case.is_histogram else None,
        speedup=HISTOGRAM_SPEEDUP if bench.gpu and case.is_histogram else 1,
    )
    for array in resident:
        array.release()


def run(bench):
    for case in CASES:
        if bench.wants(case.name):
            measure(bench, case)
