"""Runs group_program.py in namespaces of its own, where it builds a network for its servers."""

import sys
from pathlib import Path

import pytest

import programs
from launcher import BIN, ROOT


@pytest.mark.long
def test_a_group_answers_rightly_through_restarts_a_kill_a_freeze_and_growth(tmp_path):
    env = {"PYTHONPATH": f"{ROOT}/client/python:{ROOT}/tests/support", "CLSERVE_BIN_DIR": str(BIN)}
    apart = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    program = Path(__file__).with_name("group_program.py")
    output = programs.run(*apart, sys.executable, program, tmp_path, env=env, timeout=1800)
    print(output)
    assert "all answers were right" in output
