"""Multiply on resident inputs, in GB/s of distinct bytes read and written.

On a GPU the inputs are ten 4K frames or more, and on a CPU one. PyTorch and NumPy have no scale or
saturation, so they get the bare product. CuPy gets one fused kernel, which like OpenCV rounds to
nearest through a float, whatever the case asks for.

Our figure is the time in the kernels. The peers are compared with our whole call.
"""

import math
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
QUICK = {"n": 2, "h": 105, "w": 110, "p": 7, "q": 11, "r": 37}

_values = {}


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
    overflow: str = "saturate"

    def __str__(self):
        b = " ".join(filter(None, [self.b_type, self.b_shape and f"[{self.b_shape}]"]))
        parts = [f"multiply {self.a_type} [{self.a_shape}]", b and f"x {b}"]
        parts.append(self.output and f"to {self.output}")
        parts.append(self.scale != 1 and f"/{1 / self.scale:g}")
        parts.append(self.rounding != "to_nearest_even" and self.rounding)
        parts.append(self.overflow != "saturate" and self.overflow)
        return " ".join(filter(None, parts))

    def inputs(self, sizes):
        a = random_array(self.a_type, self.a_shape, sizes)
        return a, random_array(self.b_type or self.a_type, self.b_shape or self.a_shape, sizes)

    def run(self, caller, a, b):
        rule = {"scale": self.scale, "rounding": self.rounding, "overflow": self.overflow}
        return caller.multiply(a, b, dtype=self.output, **rule)


CASES = [
    Case("float32", "n h w 3"),
    Case("float32", "n h w"),
    Case("uint8", "n h w 3", scale=1 / 255),
    Case("uint8", "n h w", scale=1 / 255),
    Case("uint8", "n h w 3"),
    Case("int8", "p q r 3", scale=1 / 64, rounding="to_zero"),
    Case("uint16", "n h w 3", scale=1 / 65535),
    Case("int16", "p q r 3", scale=1 / 77, rounding="to_nearest_up"),
    Case("int32", "n h w"),
    Case("int32", "n h w", scale=2**-31),
    Case("float16", "n h w 3", scale=1 / 10),
    Case("float64", "p q r"),
    *(Case("uint8", "n h w 3", shape, "float32", "uint8") for shape in ["h w 1", "n h w 1", "3"]),
    Case("uint16", "n h w 3", "n h w 1", scale=1 / 65535),
    *(
        Case("uint8", a, b, scale=1 / 255)
        for a, b in [
            *(("n h w 3", b) for b in ["1", "3", "n 1 w 3", "n h 1 3", "n h w 1", "n 1 1 3"]),
            ("3 p q r", "r"),
            ("3 p q r", "p q 1"),
            ("p r 15 17", "p r 1 17"),
            ("p r 3 7 5 3", "p 1 3 1 5 1"),
            ("3 p q 1", "r"),
            ("n h 1 3", "n 1 w 1"),
            ("p 1 3 1 5 1", "r 1 7 1 3"),
        ]
    ),
    Case("float32", "n h w 3", "n h w 1"),
    Case("float32", "p q r", "r"),
    Case("float32", "p q 1", "r"),
]


def sizes_for(bench):
    if bench.quick:
        return QUICK
    return FULL if bench.gpu else ONE_FRAME


def random_array(dtype, shape, sizes):
    """`shape` is numbers and keys of `sizes`, between spaces. Arrays of a type share memory."""
    shape = [sizes.get(size) or int(size) for size in shape.split()]
    count = math.prod(shape)
    if len(_values.get(dtype, ())) < count:
        block = np.random.default_rng(0).uniform(0, 127, 100_003).astype(dtype)
        _values[dtype] = np.tile(block, count // len(block) + 1)
    return _values[dtype][:count].reshape(shape)


class RepeatedStep:
    """Times the step that `add_step(pipeline)` adds, as the mean of `repeats` in one pipeline."""

    def __init__(self, bench, add_step, repeats=GPU_REPEATS, warm_up=3):
        self._bench, self._warm_up = bench, warm_up
        self._repeats = repeats if bench.gpu else 1
        pipeline = clserve.Pipeline()
        for _ in range(self._repeats):
            add_step(pipeline)
        self._run = lambda: bench.client.run(pipeline, keep=True)

    def in_kernels(self):
        return self._bench.compute(self._run, warm_up=self._warm_up) / self._repeats

    def whole_call(self):
        return self._bench.wall(self._run) / self._repeats


def cuda_seconds(bench, work):
    def repeat():
        for _ in range(GPU_REPEATS):
            work()

    return bench.cuda(repeat) / GPU_REPEATS


def gpu_peers(bench, case, a, b, output):
    def pytorch():
        import torch

        # PyTorch cannot multiply uint16; int16 moves as many bytes.
        def load(v):
            return torch.from_numpy(v.view("int16") if v.dtype == "uint16" else v).cuda()

        x, y = load(a), load(b)
        result = (x * y).to(load(np.empty(0, np.result_type(a, b, output))).dtype)
        return cuda_seconds(bench, lambda: torch.mul(x, y, out=result))

    def fused_cupy():
        import cupy

        real = "double" if output in ("int32", "float64") else "float"
        value = f"({real})x * ({real})y * scale"
        if output.kind != "f":
            limits = np.iinfo(output)
            value = f"min(max(rint({value}), ({real}){limits.min}), ({real}){limits.max})"
        x, y, scale = cupy.asarray(a), cupy.asarray(b), np.dtype(real[0]).type(case.scale)
        inputs = f"A x, B y, {scale.dtype} scale"
        kernel = cupy.ElementwiseKernel(inputs, f"{output} z", f"z = {value}", "product")
        return cuda_seconds(bench, lambda: kernel(x, y, scale))

    return {"PyTorch": pytorch, "CuPy": fused_cupy}


def cpu_peers(bench, case, a, b, output):
    def opencv():
        import cv2

        x, y = a.reshape(1, -1), b.copy().reshape(1, -1)
        result = cv2.multiply(x, y, scale=case.scale)
        return bench.wall(lambda: cv2.multiply(x, y, result, scale=case.scale))

    def numpy():
        y = b.copy()
        result = np.multiply(a, y, dtype=np.result_type(a, b, output))
        return bench.wall(lambda: np.multiply(a, y, out=result, dtype=result.dtype))

    fits_opencv = a.shape == b.shape and a.dtype == b.dtype == output != "float16"
    return {"OpenCV": opencv} if fits_opencv else {"NumPy": numpy}


def report(bench, name, gigabytes, step, timers, target=None, note=""):
    """`step` is a RepeatedStep, and `timers` has for each peer a function giving its seconds."""
    peers = {peer: lambda timer=timer: gigabytes / timer() for peer, timer in timers.items()}
    target = target if bench.gpu else None
    bench.report(
        name,
        "GB/s",
        gigabytes / step.in_kernels(),
        peers=peers,
        whole_call=lambda: gigabytes / step.whole_call(),
        target=target,
        note=note,
    )


def measure(bench, name, case, a, b, target=None):
    x, y = bench.client.upload(a), bench.client.upload(b)
    product = case.run(bench.client, x, y)
    output = product.dtype
    gigabytes = (a.nbytes + b.nbytes + math.prod(product.shape) * output.itemsize) / 1e9
    product.release()
    step = RepeatedStep(bench, lambda pipeline: case.run(pipeline, x, y))
    timers = (gpu_peers if bench.gpu else cpu_peers)(bench, case, a, b, output)
    report(bench, name, gigabytes, step, timers, target)
    x.release()
    y.release()


def run(bench):
    for case in CASES:
        if bench.wants(str(case)):
            target = 3000 if case == Case("float32", case.a_shape) else 2700
            measure(bench, str(case), case, *case.inputs(sizes_for(bench)), target)
