"""Slices of resident inputs, in GB/s of bytes out, beside a copy of the peer's strided view."""

import numpy as np

from multiply import cuda_seconds, kernel_seconds, random_array, sizes_for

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
    ("uint8", "n h w 4", np.s_[:, ::2, ::2], None),
    ("uint8", "3 p q r", np.s_[:, 1:, 1:, 1:], None),
    ("uint8", "3 p r q", np.s_[..., 3:-3], None),
    ("uint8", "3 p q r", np.s_[..., ::-1], None),
    ("uint8", "3 p q r", np.s_[..., 5], None),
    ("uint8", "p r 3 7 5 3", np.s_[1:, ::-1, 1:, ::2, 1:, ::-1], None),
    ("uint16", "n h w 3", np.s_[:, 100:2001, 101:3002], None),
    ("float16", "n h w 3", np.s_[..., ::-1], None),
    ("float32", "n h w 3", np.s_[:, 100:2001, 101:3002], None),
    ("float32", "n h w 3", np.s_[..., 1], None),
    ("float32", "p q r", np.s_[::2, :, ::-3], None),
    ("float64", "p q r", np.s_[1:, 1:, 1:], None),
]


def spell(entry):
    if not isinstance(entry, slice):
        return "..." if entry is Ellipsis else str(entry)
    bounds = (
        "" if bound is None else str(bound) for bound in (entry.start, entry.stop, entry.step)
    )
    return ":".join(bounds).removesuffix(":")


def name_of(dtype, shape, index):
    return f"slice {dtype} [{shape}] [{', '.join(map(spell, index))}]"


def measure(bench, dtype, shape, index, target):
    values = random_array(dtype, shape, sizes_for(bench))
    resident = bench.client.upload(values)
    gigabytes = values[index].nbytes / 1e9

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
        return gigabytes / cuda_seconds(
            bench, lambda: source.flip(flips) if flips else source.contiguous()
        )

    def cupy():
        import cupy

        return gigabytes / cuda_seconds(bench, cupy.asarray(values)[index].copy)

    def numpy():
        result = values[index].copy()
        return gigabytes / bench.wall(lambda: np.copyto(result, values[index]))

    seconds = kernel_seconds(bench, lambda pipeline: pipeline.slice(resident, index))
    bench.report(
        name_of(dtype, shape, index),
        "GB/s",
        gigabytes / seconds,
        peers={"PyTorch": pytorch, "CuPy": cupy} if bench.gpu else {"NumPy": numpy},
        target=target if bench.gpu else None,
        speedup=1 if bench.gpu else None,
    )


def run(bench):
    for dtype, shape, index, target in CASES:
        if bench.wants(name_of(dtype, shape, index)):
            measure(bench, dtype, shape, index, target)
