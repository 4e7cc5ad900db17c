"""The script that clserved.service runs first, with a stand-in for nvidia-modprobe."""

import os

from launcher import ROOT
from programs import run


def test_asks_for_the_control_file_every_gpu_and_unified_memory(tmp_path):
    modprobe = tmp_path / "nvidia-modprobe"
    modprobe.write_text('#!/bin/sh\necho "$@"\n')
    modprobe.chmod(0o755)
    for address, minor in ("0000:17:00.0", 3), ("0000:65:00.0", 12):
        (tmp_path / address).mkdir()
        text = f"Model: \t\t NVIDIA H100\nIRQ:   \t\t 16\nDevice Minor: \t {minor}\n"
        (tmp_path / address / "information").write_text(text)
    script = ROOT / "deploy/debian/make-nvidia-devices"
    calls = run(script, tmp_path, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert calls.splitlines() == ["-c 255", "-c 3", "-c 12", "-u -c 0"]
