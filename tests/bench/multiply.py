"""Multiply on resident inputs, in GB/s of distinct bytes read and written.

On a GPU the inputs are ten 4K frames or more. PyTorch has no scale or saturation, so it gets the
bare product; CuPy gets one fused kernel that rounds through a float. On a CPU the inputs are one
4K frame, and NumPy too gets the bare product.
"""

from dataclasses import dataclass

import numpy as np

import clserve

SERVER_FLAGS = ["--profile"]

# On a GPU each timing covers this many kernels in a row, for clserve and the peers alike. An idle
# device would also count the host's time to launch one.
GPU_REPEATS = 8

# Sizes: n frames of h by w pixels, and p, q and r for odd sizes whose product is about n * h * w.
FULL = {"n": 10, "h": 2160, "w": 3840, "p": 1009, "q": 101, "r": 821}
ONE_FRAME = {"n": 1, "h": 2160, "w": 3840, "p": 101, "q": 101, "r": 821}
QUICK = {"n": 2, "h": 20, "w": 50, "p": 7, "q": 11, "r": 37}


@dataclass
class Case:
    """`b_shape` and `b_type` default to those of a."""

    a_type: str
    a_shape: str
    b_shape: str | None = None
    b_type: str | None = None
    output: str | None = None
    scale: float = 1
    rounding: str = "to_nearest_even"

    def __str__(self):
        b = " ".join(filter(None, [self.b_type, self.b_shape and f"[{self.b_shape}]"]))
        parts = [f"multiply {self.a_type} [{self.a_shape}]", b and f"x {b}"]
        parts.append(self.output and f"to {self.output}")
        parts.append(self.scale != 1 and f"/{1 / self.scale:g}")
        parts.append(self.rounding != "to_nearest_even" and self.rounding)
        return " ".join(filter(None, parts))

    def inputs(self, sizes):
        a = random_array(self.a_type, self.a_shape, sizes)
        return a, random_array(self.b_type or self.a_type, self.b_shape or self.a_shape, sizes)

    def run(self, caller, a, b):
        return caller.multiply(a, b, scale=self.scale, dtype=self.output, rounding=self.rounding)


CASES = [
    Case("float32", "n h w 3"),
    Case("float32", "n h w"),
    Case("uint8", "n h w 3", scale=1 / 255),
    Case("uint8", "n h w", scale=1 / 255),
    Case("uint8", "n h w 3", scale=1 / 255, rounding="to_nearest_up"),
    Case("int8", "p q r 3", scale=1 / 64, rounding="to_zero"),
    Case("uint8", "n h w 3"),
    Case("uint8", "n h w 3", output="int16"),
    Case("int16", "n h w 3"),
    Case("int32", "n h w"),
    Case("int32", "n h w", scale=2**-31),
    Case("uint16", "n h w 3", scale=1 / 65535),
    Case("int16", "n h w 3", b_type="uint8", scale=1 / 255, rounding="to_zero"),
    Case("int32", "n h w", scale=1 / 1000),
    Case("float16", "n h w 3", scale=1 / 10),
    Case("float64", "n h w"),
    Case("uint8", "n h w 3", b_type="float32"),
    Case("uint8", "n h w 3", "h w 1", "float32", "uint8"),
    Case("uint8", "n h w 3", "n h w 1", "float32", "uint8"),
    Case("uint8", "n h w 3", "3", "float32", "uint8"),
    Case("uint16", "n h w 3", "n h w 1", scale=1 / 65535),
    Case("uint16", "n h w 3", "3", "float32", "uint16"),
    *(
        Case("uint8", "n h w 3", shape, scale=1 / 255)
        for shape in ["1", "3", "h w 3", "n 1 w 3", "n h 1 3", "n h w 1", "n 1 1 3"]
    ),
    Case("uint8", "3 p q r", "r", scale=1 / 255),
    Case("uint8", "3 p q r", "p q 1", scale=1 / 255),
    Case("uint8", "3 p q 1", "r", scale=1 / 255),
    Case("uint8", "p r 3 7 5 3", "p 1 3 1 5 1", scale=1 / 255),
    Case("float16", "n h w 3", "3"),
    Case("float32", "n h w 3", "3"),
    Case("float32", "n h w 3", "n h w 1"),
    Case("float32", "n h w", "h w"),
    Case("float32", "p q r", "r"),
    Case("float32", "p r 3 7 5 3", "p 1 3 1 5 1"),
]


def sizes_for(bench):
    if bench.quick:
        return QUICK
    return FULL if bench.gpu else ONE_FRAME


def random_array(dtype, shape, sizes):
    """`shape` is numbers and keys of `sizes`, between spaces. A block of values repeats."""
    block = np.random.default_rng(0).uniform(0, 127, 100_003).astype(dtype)
    return np.resize(block, [sizes.get(size) or int(size) for size in shape.split()])


def kernel_seconds(bench, add_step):
    """The time of the step that `add_step(pipeline)` adds."""
    repeats = GPU_REPEATS if bench.gpu else 1
    pipeline = clserve.Pipeline()
    for _ in range(repeats):
        add_step(pipeline)
    return bench.compute(lambda: bench.client.run(pipeline, keep=True), warm_up=3) / repeats


def cuda_seconds(bench, work):
    def repeat():
        for _ in range(GPU_REPEATS):
            work()

    return bench.cuda(repeat) / GPU_REPEATS


def gpu_peers(bench, case, a, b, output):
    def pytorch():
        import torch

        # PyTorch cannot multiply uint16; int16 moves as many bytes.
        x, y = (torch.from_numpy(v.view("int16") if v.dtype == "uint16" else v) for v in (a, b))
        x, y = x.cuda(), y.cuda()
        return cuda_seconds(bench, lambda: x * y)

    def fused_cupy():
        import cupy

        real = "double" if output in ("int32", "float64") else "float"
        value = f"({real})x * ({real})y * ({real}){case.scale}"
        if output.kind != "f":
            limits = np.iinfo(output)
            value = f"min(max(rint({value}), ({real}){limits.min}), ({real}){limits.max})"
        kernel = cupy.ElementwiseKernel("A x, B y", f"{output} z", f"z = {value}", "product")
        x, y = cupy.asarray(a), cupy.asarray(b)
        return cuda_seconds(bench, lambda: kernel(x, y))

    return {"PyTorch": pytorch, "CuPy": fused_cupy}


def cpu_peers(bench, case, a, b, output):
    def opencv():
        import cv2

        x, y = (v.reshape(-1, v.shape[-2] * v.shape[-1]) for v in (a, b))
        result = cv2.multiply(x, y, scale=case.scale)
        return bench.wall(lambda: cv2.multiply(x, y, result, scale=case.scale))

    def numpy():
        result = a * b
        return bench.wall(lambda: np.multiply(a, b, out=result))

    fits_opencv = a.shape == b.shape and a.dtype == b.dtype == output != "float16"
    return {"OpenCV": opencv} if fits_opencv else {"NumPy": numpy}


def measure(bench, case):
    a, b = case.inputs(sizes_for(bench))
    x, y = bench.client.upload(a), bench.client.upload(b)
    product = case.run(bench.client, x, y)
    output = product.dtype
    gigabytes = (a.nbytes + b.nbytes + np.prod(product.shape) * output.itemsize) / 1e9
    product.release()
    seconds = kernel_seconds(bench, lambda pipeline: case.run(pipeline, x, y))
    timers = (gpu_peers if bench.gpu else cpu_peers)(bench, case, a, b, output)
    peers = {name: lambda timer=timer: gigabytes / timer() for name, timer in timers.items()}
    target = 3000 if case == Case("float32", case.a_shape) else 2700
    goal = {"target": target} if bench.gpu else {"speedup": 1 if "OpenCV" in peers else None}
    bench.report(str(case), "GB/s", gigabytes / seconds, peers=peers, **goal)


def run(bench):
    for case in CASES:
        if bench.wants(str(case)):
            measure(bench, case)
