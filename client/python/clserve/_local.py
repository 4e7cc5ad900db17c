"""A private server that lives as long as its client."""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ._client import Client
from ._credentials import Credentials
from ._errors import UnavailableError
from ._options import CallOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

_READY = "listening on "
_STOP_SECONDS = 60
# Where the wheel with programs has them. A notebook's PATH often lacks its own environment.
_PACKAGED = Path(__file__).parent.with_name("clserve_programs") / "bin"
# Becomes the server, and leaves a watcher behind in the same process group. The watcher waits for
# standard input to close, which it does however this process ends, and then cleans up.
_LAUNCHER = """
folder=$1; shift; exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -TERM 0; rm -rf "$folder") >/dev/null 2>&1 &
exec "$@" 3<&-
"""


class _PrivateServer:
    def __init__(self, program: str, flags: list[str]) -> None:
        self.token = secrets.token_urlsafe()
        self._owner = os.getpid()
        self._folder = Path(tempfile.mkdtemp(prefix="clserve-local-"))
        (self._folder / "token").write_text(self.token)
        defaults = {
            "--listen": "127.0.0.1:0",
            "--metrics-listen": "",
            "--token-file": str(self._folder / "token"),
            "--drain-timeout": "0",
        }
        given = {flag.partition("=")[0] for flag in flags}
        own = [word for item in defaults.items() if item[0] not in given for word in item]
        # The variables are those of the machine's shared server, such as its data directory.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CLSERVE_")}
        # As variables, these yield to a flag and to the file of `--config`.
        fallbacks = {"CLSERVE_DATA_DIR": str(self._folder / "data"), "CLSERVE_WARM_UP": "false"}
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCHER, "sh", self._folder, program, *own, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=inherited | fallbacks,
                text=True,
                # A Ctrl-C that this program survives must not stop its server.
                start_new_session=True,
            )
        _running.add(self)

    def await_address(self) -> str:
        assert self._process.stdout is not None
        line: str = self._process.stdout.readline()
        if not line.startswith(_READY):
            said = (line + self.log()).strip()[-2000:]
            raise UnavailableError(f"clserved did not start: {said}")
        return line.removeprefix(_READY).strip()

    def log(self) -> str:
        return (self._folder / "log").read_text(errors="replace")

    def close_pipes(self) -> None:
        for pipe in self._process.stdin, self._process.stdout:
            assert pipe is not None
            pipe.close()

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self._process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)
        self.close_pipes()


_running: weakref.WeakSet[_PrivateServer] = weakref.WeakSet()


def _disown_servers() -> None:
    """A forked child may use its parent's servers, but must not keep them alive."""
    for server in _running:
        server.close_pipes()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_servers)


class LocalClient(Client):
    """What `local` returns. Another process can reach its server with `target` and `token`."""

    def __init__(self, server: _PrivateServer, defaults: CallOptions) -> None:
        self.token = server.token
        self._server = server
        self._stop_server = weakref.finalize(self, server.stop)
        try:
            super().__init__(server.await_address(), **defaults)
        except BaseException:
            self._stop_server()
            raise

    def _load_credentials(self, *_: object) -> Credentials:
        return Credentials(self.token, None)

    def server_log(self) -> str:
        """What the server has logged so far, even if it has died. `close` removes it."""
        return self._server.log()

    def close(self) -> None:
        """Stops the server, and removes its temporary directory."""
        super().close()
        self._stop_server()


def local(
    *flags: object, program: str = "clserved", **defaults: Unpack[CallOptions]
) -> LocalClient:
    """A Client of a private server, which ends when the client closes or this process dies.

    Args:
        flags: those of clserved, but for tokens and TLS. Unless they give a data directory, named
            indexes end with the server.
        program: the path of clserved, unless it came with this package or is on the PATH.
        defaults: as for Client.
    """
    words = [str(flag) for flag in flags]
    for word in words:
        if word.startswith(("--token-file", "--tls-")):
            raise ValueError(
                f"a private server makes its own token and has no TLS, so it takes no {word}; "
                "start clserved yourself, and connect a Client"
            )
    found = shutil.which(program, path=_PACKAGED) or shutil.which(program)
    if found is None:
        raise FileNotFoundError(
            f"there is no program {program!r}; install the server, or give its path as `program`"
        )
    return LocalClient(_PrivateServer(found, words), defaults)
