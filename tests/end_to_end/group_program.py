"""A group whose servers each have a network namespace, with dnsmasq as their headless Service.

Only test_group_in_namespaces.py may start it. It reaches no network but the one that it makes.
"""

import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import clserve
from launcher import BIN, Process
from programs import background, eventually, make_certificate, run

NAME = "clserve.search.svc"
TARGET = f"dns:///{NAME}:50051"
GATEWAY = "10.77.0.1"
DEVICE_BYTES = 32 << 20
D = 128
ROWS = 3 * DEVICE_BYTES // (4 * D)
FOLDER = Path(sys.argv[1])


def ip(*commands):
    for command in commands:
        run("ip", *command.split())


def host(number):
    return f"10.77.0.{10 + number}"


def build_network():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "it needs namespaces of its own"
    (FOLDER / "resolv.conf").write_text(f"nameserver {GATEWAY}\n")
    run("mount", "--bind", FOLDER / "resolv.conf", "/etc/resolv.conf")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    ip(
        "link set lo up",
        "link add lan type bridge",
        f"addr add {GATEWAY}/24 dev lan",
        "link set lan up",
    )
    for n in range(5):
        ip(
            f"netns add pod{n}",
            f"link add to{n} type veth peer name eth0 netns pod{n}",
            f"link set to{n} master lan up",
            f"-n pod{n} addr add {host(n)}/24 dev eth0",
            f"-n pod{n} link set eth0 up",
            f"-n pod{n} link set lo up",
        )


class Pods:
    """Starts and stops servers, and lists them in DNS as Kubernetes would."""

    def __init__(self, dnsmasq):
        self.dnsmasq = dnsmasq
        self.servers = {}
        self.cert, self.key = make_certificate(
            FOLDER, "group", f"DNS:{NAME}," + ",".join(f"IP:{host(n)}" for n in range(5))
        )
        (FOLDER / "tokens").write_text("a-token-for-the-group\n")

    def client(self, target):
        settings = {"keepalive": 4, "retries": 20, "timeout": 300}
        return clserve.Client(target, token="a-token-for-the-group", tls_ca=self.cert, **settings)

    def publish(self):
        (FOLDER / "hosts").write_text("".join(f"{host(n)} {NAME}\n" for n in self.servers))
        self.dnsmasq.send_signal(signal.SIGHUP)

    def start(self, n):
        flags = {
            "listen": "0.0.0.0:50051",
            "peers": TARGET,
            "advertise": f"{host(n)}:50051",
            "data-dir": FOLDER / "data",
            "device-memory": DEVICE_BYTES,
            "tls-cert": self.cert,
            "tls-key": self.key,
            "token-file": FOLDER / "tokens",
            "max-connection-age": 10,
            "warm-up": "false",
        }
        command = ["nsenter", f"--net=/run/netns/pod{n}", BIN / "clserved"]
        self.servers[n] = Process(command + [f"--{name}={value}" for name, value in flags.items()])
        self.publish()

    def stop(self, n):
        server = self.servers.pop(n)
        self.publish()
        return server.stop()

    def rows_held(self):
        """By each server's device."""
        held = {}
        for n in self.servers:
            with self.client(f"{host(n)}:50051") as client:
                held[n] = sum(r.searchable_rows for r in client.get_index("big").residences)
        return held


class CheckedLoad:
    """Writes and searches in turn, and compares each answer with a scan of its own copy."""

    def __init__(self, client):
        self.client = client
        self.random = np.random.default_rng(0)
        # Whole numbers, whose sums are exact in any order. The rows are in the order of writing.
        self.points = self.new_points(ROWS)
        self.ids = np.arange(ROWS)
        self.live = np.ones(ROWS, bool)
        self.rounds = self.parts = 0
        self.stopping = threading.Event()
        client.create_index(self.points, "big", ids=self.ids, attributes={"tenant": self.ids % 3})

    def new_points(self, count):
        return self.random.integers(0, 8, (count, D)).astype(np.float32)

    def change(self):
        ids, points = self.random.choice(ROWS + 1000, 8, replace=False), self.new_points(4)
        self.client.upsert("big", points, ids[:4], {"tenant": ids[:4] % 3})
        self.client.delete_rows("big", ids[4:])
        self.live = np.append(self.live & ~np.isin(self.ids, ids), [True] * 4)
        self.ids, self.points = np.append(self.ids, ids[:4]), np.vstack([self.points, points])

    def search(self):
        queries = np.vstack([self.points[-2:], self.new_points(3)])
        squares = np.einsum("ij,ij->i", self.points, self.points)
        sums = squares - 2 * queries @ self.points.T + (queries**2).sum(1)[:, None]
        for where, matching in (None, True), ({"tenant": 1}, self.ids % 3 == 1):
            found = self.client.knn("big", queries, 10, where=where)
            rows = np.argsort(np.where(self.live & matching, sums, np.inf), kind="stable")[:, :10]
            np.testing.assert_array_equal(found.indices, self.ids[rows])
            np.testing.assert_array_equal(
                found.distances, np.sqrt(np.take_along_axis(sums, rows, 1))
            )
        self.parts = found.parts

    def run(self):
        while not self.stopping.is_set():
            self.change()
            self.search()
            self.rounds += 1


def main(pods):
    for n in range(4):
        pods.start(n)
    load = CheckedLoad(pods.client(TARGET))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(load.run)

        def settle(event, parts):
            """Waits for some rounds, of which the last had one part on each server that is up."""
            enough = load.rounds + 4
            eventually(
                lambda: running.done() or (load.rounds >= enough and load.parts == parts), 300
            )
            if running.done():
                running.result()
            print(f"{event}: {parts} parts after {load.rounds} rounds", flush=True)

        try:
            settle("start", 4)
            held = pods.rows_held()
            print("rows on each device:", held)
            assert max(held.values()) < ROWS / 2 < sum(held.values())
            for n in range(4):
                assert pods.stop(n) == 0
                pods.start(n)
                settle(f"restart of {n}", 4)
            # DNS goes on listing these two, as it does until their probes fail.
            pods.servers[1].process.kill()
            settle("kill", 3)
            pods.start(1)
            settle("return", 4)
            pods.servers[2].process.send_signal(signal.SIGSTOP)
            settle("freeze", 3)
            pods.servers[2].process.send_signal(signal.SIGCONT)
            settle("thaw", 4)
            pods.start(4)
            settle("growth", 5)
            assert 0 < pods.rows_held()[4] < ROWS / 2
        finally:
            load.stopping.set()
    running.result()
    print("all answers were right")


build_network()
(FOLDER / "hosts").touch()
dns_flags = (
    "--keep-in-foreground --no-resolv --no-hosts --conf-file=/dev/null --user=root --pid-file"
)
with background(
    "dnsmasq", *dns_flags.split(), "--local=/#/", f"--addn-hosts={FOLDER}/hosts"
) as dns:
    main(Pods(dns))
