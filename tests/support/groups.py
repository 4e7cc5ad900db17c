"""Groups of servers on loopback, for tests and benchmarks."""

from contextlib import ExitStack

from launcher import Server
from programs import free_address


class Group(ExitStack):
    """`size` servers with these flags that share `data_dir`. Use it in a `with`."""

    def __init__(self, size, data_dir, *flags, env=None):
        super().__init__()
        self.addresses = []
        while len(self.addresses) < size:
            self.addresses = list({*self.addresses, free_address()})
        self.target = "ipv4:" + ",".join(self.addresses)
        self._flags = ["--peers", self.target, "--data-dir", data_dir, *flags]
        self._env = {"CLSERVE_WARM_UP": "false"} | (env or {})
        self.servers = [None] * size

    def __enter__(self):
        try:
            for number in range(len(self.servers)):
                self.start(number)
        except BaseException:
            self.close()
            raise
        return self

    def start(self, number):
        server = Server("--listen", self.addresses[number], *self._flags, env=self._env)
        self.servers[number] = self.enter_context(server)
