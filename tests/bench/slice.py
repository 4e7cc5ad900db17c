"""Slices of resident inputs, in GB/s of bytes out, beside a copy of the peer's strided view.

On a CPU, OpenCV is a peer too where it has a function for the slice.
"""

from functools import partial

import numpy as np

from multiply import RepeatedStep, cuda_seconds, random_array, report, sizes_for

SERVER_FLAGS = ["--profile"]
# Type, shape (see multiply.py), index, and the target on an H100.
CASES = [
    ("uint8", "n h w 3", np.s_[:, 100:2001, 101:3002], 1200),
    ("uint8", "n h w 3", np.s_[..., 1], 700),
    ("uint8", "n h w 3", np.s_[:, ::2, ::2], 800),
    ("uint8", "n h w 3", np.s_[..., ::-1], 1200),
    ("uint8", "n h w 3", np.s_[:, :, ::-1], None),
    ("uint8", "n h w 3", np.s_[:, ::-1], None),
    ("uint8", "n h w 4", np.s_[..., :3], None),
    ("uint8", "3 p q r", np.s_[:, 1:, 1:, 1:], None),
    ("uint8", "3 p r q", np.s_[..., 3:-3], None),
    ("uint8", "3 p q r", np.s_[..., ::-1], None),
    ("uint8", "3 p q r", np.s_[..., 5], None),
    ("uint8", "3 p q r", np.s_[..., 5:36], None),
    ("uint8", "3 p q r", np.s_[..., ::-50], None),
    ("uint8", "p r 15 17", np.s_[..., ::-1, :], None),
    ("uint8", "p r 3 7 5 3", np.s_[1:, ::-1, 1:, ::2, 1:, ::-1], None),
    ("uint16", "n h w 3", np.s_[:, 100:2001, 101:3002], None),
    ("float16", "n h w 3", np.s_[..., ::-1], None),
    ("float32", "n h w 3", np.s_[..., 1], None),
    ("float32", "p q r", np.s_[::2, :, ::-3], None),
    ("float32", "p q r", np.s_[..., ::33], None),
    ("float64", "p q r", np.s_[1:, 1:, 1:], None),
]
# For images of three channels. Each takes cv2, the image and the result.
OPENCV = [
    (np.s_[..., 1], lambda cv2, image, result: cv2.extractChannel(image, 1, result)),
    (np.s_[..., ::-1], lambda cv2, image, result: cv2.cvtColor(image, cv2.COLOR_RGB2BGR, result)),
    (np.s_[:, :, ::-1], lambda cv2, image, result: cv2.flip(image, 1, result)),
]


def spell(entry):
    if not isinstance(entry, slice):
        return "..." if entry is Ellipsis else str(entry)
    bounds = (
        "" if bound is None else str(bound) for bound in (entry.start, entry.stop, entry.step)
    )
    return ":".join(bounds).removesuffix(":")


def name_of(source, index):
    return f"slice {source} [{', '.join(map(spell, index))}]"


def gpu_peers(bench, values, index):
    def pytorch():
        import torch

        # PyTorch has no negative strides: it flips those axes, which also makes the copy.
        view = values[index]
        flips = [axis for axis, stride in enumerate(view.strides) if stride < 0]
        forwards = np.flip(view, flips)
        offset = forwards.ctypes.data - values.ctypes.data
        bits = torch.from_numpy(values.view(f"i{values.itemsize}")).cuda()
        strides = [stride // values.itemsize for stride in forwards.strides]
        source = bits.as_strided(view.shape, strides, offset // values.itemsize)
        return cuda_seconds(bench, lambda: source.flip(flips) if flips else source.clone())

    def cupy():
        import cupy

        return cuda_seconds(bench, cupy.asarray(values)[index].copy)

    return {"PyTorch": pytorch, "CuPy": cupy}


def cpu_peers(bench, values, index):
    def numpy():
        result = values[index].copy()
        return bench.wall(lambda: np.copyto(result, values[index]))

    def opencv(function):
        import cv2

        image = values.reshape(-1, *values.shape[2:])
        result = function(cv2, image, None)
        return bench.wall(lambda: function(cv2, image, result))

    peers = {"NumPy": numpy}
    for same, function in OPENCV:
        if same == index and values.shape[3:] == (3,) and values.dtype != "float16":
            peers["OpenCV"] = partial(opencv, function)
    return peers


def measure(bench, name, values, index, target=None):
    resident = bench.client.upload(values)
    step = RepeatedStep(bench, lambda pipeline: pipeline.slice(resident, index))
    timers = (gpu_peers if bench.gpu else cpu_peers)(bench, values, index)
    report(bench, name, values[index].nbytes / 1e9, step, timers, target)
    resident.release()


def run(bench):
    for dtype, shape, index, target in CASES:
        if bench.wants(name := name_of(f"{dtype} [{shape}]", index)):
            measure(bench, name, random_array(dtype, shape, sizes_for(bench)), index, target)
