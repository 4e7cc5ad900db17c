import json
import select
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from policy_support import Failure

from launcher import BIN, ROOT
from programs import environment

_COMMANDS = {
    "cpp": [BIN / "clserve-policy-driver"],
    "python": [sys.executable, Path(__file__).with_name("driver.py")],
}
# A call that takes this long has hung.
_PATIENCE_SECONDS = 120


class Library:
    """A process with one client. Its methods are those of driver.py, and raise Failure."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, command):
        def run(**arguments):
            print(
                json.dumps({"command": command, **arguments}), file=self._process.stdin, flush=True
            )
            assert select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0], "it hangs"
            reply = json.loads(self._process.stdout.readline())
            if reply["code"] != "OK":
                raise Failure(f"{reply['code']}: {reply['message']}")
            return reply["value"]

        return run


@pytest.fixture(params=_COMMANDS)
def connect(request):
    """`connect(target, env=None, **options)` gives a Library. A test runs once with each kind."""
    with ExitStack() as stack:

        def start(target, env=None, **options):
            process = subprocess.Popen(
                _COMMANDS[request.param],
                env=environment({"PYTHONPATH": str(ROOT / "client/python")} | (env or {})),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            library = Library(process)
            library.connect(target=target, **options)
            return library

        yield start


@pytest.fixture
def proxy(server, start_proxy):
    return start_proxy(server)


@pytest.fixture
def name(client):
    """Of an index that goes with the test."""
    prefix = f"policy-{uuid.uuid4().hex}"
    yield prefix
    for index in client.list_indexes(prefix=prefix):
        client.delete_index(index)
