"""A library with the name of NVIDIA's OpenCL driver."""

from programs import run


def make_stand_in(folder, has_device=True):
    """It has no code. With a device it depends on PoCL, whose functions the loader then finds."""
    pocl = ["-Wl,--no-as-needed", "-l:libpocl.so.2"] if has_device else []
    run("gcc", "-shared", "-xc", "/dev/null", "-o", folder / "libnvidia-opencl.so.1", *pocl)
