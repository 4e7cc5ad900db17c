"""Installs the build, and builds the program of docs/reference/cpp.md against the installation."""

import re

import h5py
import numpy as np
from astropy.io import fits

from launcher import BIN, ROOT
from programs import run


def block(language):
    (text,) = re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs/reference/cpp.md").read_text(), re.S
    )
    return text


def test_the_documented_program_builds_against_an_installation(tmp_path, server):
    # Moved after installing, so that no path to the first place can have been recorded.
    run("cmake", "--install", BIN.parent, "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "prefix")
    for program in ("clserved", "clserve", "clserve-load"):
        assert "--help" in run(prefix / "bin" / program, "--help")
    # The modules that read these two are found from where the program now is.
    fits.writeto(tmp_path / "a.fits", np.int16([0, 1, 2]))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = np.int16([0, 1, 2])
    add = ["add", tmp_path / "a.fits", tmp_path / "a.h5", "--server", server.address]
    assert "[0 2 4]" in run(prefix / "bin/clserve", *add)
    protos = prefix / "share/clserve/proto"
    run("protoc", f"-I{protos}", f"-o{tmp_path}/descriptors", "clserve/v1/compute.proto")

    (tmp_path / "CMakeLists.txt").write_text(block("cmake"))
    (tmp_path / "example.cc").write_text(block("cpp"))
    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert str(ROOT) not in (build / "build.ninja").read_text()
    assert run(build / "example", server.address) == block("text")
