"""clserve.local()."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import clserve
import programs
from launcher import BIN, ROOT

PROGRAM = str(BIN / "clserved")


def is_served(target):
    try:
        clserve.Client(target, retries=0, timeout=10).server_info()
    except clserve.UnauthenticatedError:
        return True
    except clserve.UnavailableError:
        return False
    raise AssertionError("a private server answered a caller without its token")


def test_a_private_server_ends_with_its_client(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    # These are meant for another server.
    monkeypatch.setenv("CLSERVE_TLS", "1")
    monkeypatch.setenv("CLSERVE_PRELOAD", "absent")
    with clserve.local("--host-memory", "1GiB", program=PROGRAM) as client:
        assert np.asarray(client.upload([4, 5])).tolist() == [4, 5]
        assert client.server_info().host_budget_bytes < 2**30
        monkeypatch.delenv("CLSERVE_TLS")
        assert is_served(client.target)
        assert clserve.Client(client.target, token=client.token).list_indexes() == []
    assert not is_served(client.target)
    assert not list(tmp_path.iterdir())


def test_a_data_directory_that_is_given_stays(tmp_path):
    with clserve.local("--data-dir", tmp_path, program=PROGRAM) as client:
        client.create_index(np.float32([[1], [2]]), "kept")
    with clserve.local(f"--data-dir={tmp_path}", program=PROGRAM) as client:
        assert client.get_index("kept").rows == 2


def test_so_does_one_that_a_config_file_gives(tmp_path):
    config = tmp_path / "clserved.toml"
    config.write_text(f'data-dir = "{tmp_path}/indexes"')
    with clserve.local("--config", config, program=PROGRAM) as client:
        client.create_index(np.float32([[1], [2]]), "kept")
    with clserve.local("--data-dir", tmp_path / "indexes", program=PROGRAM) as client:
        assert client.get_index("kept").rows == 2


def test_its_log_can_be_read():
    with clserve.local("--log-level=debug", program=PROGRAM) as client:
        client.list_indexes()
        programs.eventually(lambda: 'operation="ListIndexes"' in client.server_log())


@pytest.mark.parametrize("flag", ["--token-file", "--tls-cert=tls.crt"])
def test_credentials_that_would_lock_out_its_client_are_refused(flag):
    with pytest.raises(ValueError, match="makes its own token"):
        clserve.local(flag, program=PROGRAM)


def test_it_ends_when_the_process_is_killed_though_a_fork_lives(tmp_path):
    script = """
import os, sys, clserve
client = clserve.local()
if os.fork():
    print(client.target, flush=True)
sys.stdin.read()
os._exit(0)
"""
    env = programs.environment({"TMPDIR": str(tmp_path), "PYTHONPATH": f"{ROOT}/client/python"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=env, **pipes) as process:
        target = process.stdout.readline().strip()
        assert is_served(target)
        os.kill(process.pid, signal.SIGKILL)
        programs.eventually(lambda: not is_served(target) and not list(tmp_path.iterdir()))


def test_a_failure_to_start_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(clserve.UnavailableError, match="--no-such-flag"):
        clserve.local("--no-such-flag", program=PROGRAM)
    with pytest.raises(FileNotFoundError, match="install the server"):
        clserve.local(program="absent-clserved")
    assert not list(tmp_path.iterdir())
