"""Runs joins_program.py with Ray, cut off from every network."""

import tempfile
from pathlib import Path

import pytest

import programs
from launcher import ROOT

PYTHON = ROOT / "build/ray-venv/bin/python3"


@pytest.mark.long
def test_three_nodes_finish_joins_though_one_is_killed():
    # Ray's sockets lie below this folder, so its path must be short.
    with tempfile.TemporaryDirectory(prefix="ray-") as home:
        # Without this file Ray asks the clouds' metadata addresses, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Its workers would otherwise starve beside any other work.
            "RAY_worker_niceness": "0",
            "POCL_CACHE_DIR": f"{home}/pocl",
            "PYTHONPATH": f"{ROOT}/client/python",
        }
        # The namespace of processes ends all that Ray has started when the program ends.
        apart = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with_loopback = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
        program = Path(__file__).with_name("joins_program.py")
        output = programs.run(*apart, *with_loopback, PYTHON, program, env=env, timeout=1200)
    assert "all joins are right" in output
