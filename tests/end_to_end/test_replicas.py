"""Three replicas on one data directory, reached directly and through HAProxy."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import clserve
from launcher import ROOT
from programs import attempt, background, environment, eventually, fetch, free_address, steady_load

pytestmark = pytest.mark.long

HAPROXY = ROOT / "deploy/haproxy"


class Replica:
    """A server that keeps its addresses when it is started again."""

    def __init__(self, start_server, folder):
        self.address, self.metrics = free_address(), free_address()
        flags = ["--listen", self.address, "--metrics-listen", self.metrics, "--data-dir", folder]
        flags += ["--shm-socket", folder.parent / self.address, "--max-connection-age=2s"]
        self._start = lambda env: start_server(*flags, env=env)
        self.start()

    def start(self, env=None):
        self.server = self._start(env)

    def searches(self):
        series = r'clserve_requests_total{code="OK",operation="Knn"} (\S+)'
        return float(re.search(series, fetch(self.metrics, "/metrics"))[1])


@pytest.fixture
def replicas(start_server, tmp_path):
    return [Replica(start_server, tmp_path / "data") for _ in range(3)]


@pytest.fixture(params=["direct", "haproxy"])
def target(request, replicas):
    if request.param == "direct":
        yield "ipv4:" + ",".join(replica.address for replica in replicas)
        return
    front = free_address()
    env = {f"REPLICA{n}": replica.address for n, replica in enumerate(replicas, 1)}
    env |= {"FRONT": front, "PATH": f"{HAPROXY}:{environment()['PATH']}"}
    with background("haproxy", "-f", HAPROXY / "haproxy.cfg", env=env):
        eventually(lambda: attempt("clserve", "health", "--server", front).returncode == 0)
        yield front


def wait_until_all_search(replicas):
    for replica in replicas:
        goal = replica.searches() + 50
        eventually(lambda replica=replica, goal=goal: replica.searches() >= goal)


def test_no_call_fails_through_a_rolling_restart_and_a_kill(replicas, target, tmp_path):
    with steady_load(target, "--index", "shared", "--concurrency", "32") as report:
        wait_until_all_search(replicas)
        for replica in replicas:
            assert replica.server.stop() == 0
            replica.start()
            wait_until_all_search(replicas)
        replicas[0].server.process.kill()
        wait_until_all_search(replicas[1:])
        # With no compiled kernels it listens, and refuses calls, for a long time before it serves.
        replicas[0].start({"POCL_CACHE_DIR": str(tmp_path / "empty")})
        wait_until_all_search(replicas)
    print({key: report[key] for key in ("requests", "checked", "seconds", "latency_ms")})
    assert (report["errors_by_code"], report["wrong"]) == ({}, 0)
    assert all(operation["checked"] > 0 for operation in report["operations"].values())


def test_no_replica_answers_from_an_old_index_after_a_second(replicas, target):
    point = np.zeros((1, 8), np.float32)

    def version(client):
        try:
            return client.knn("changing", point, 1).indices.item()
        except clserve.NotFoundError:
            return None

    def last_stale_search(client, wanted, changed):
        """Searches without a pause; returns how long after the change a stale search began."""
        began = stale = 0
        while began < 1.3:
            began = time.monotonic() - changed
            if version(client) != wanted:
                stale = began
        return stale

    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        addresses = [target, *(replica.address for replica in replicas)]
        clients = [stack.enter_context(clserve.Client(a, timeout=120)) for a in addresses]
        stack.enter_context(steady_load(target, "--index", "shared", "--rate", "100"))
        exists, longest = False, 0
        for step, wanted in enumerate([1, 2, 3, None, 4, 5, 6, None]):
            writer = clients[step % len(clients)]
            if wanted is None:
                writer.delete_index("changing")
            else:
                writer.create_index(point, "changing", ids=[wanted], replace=exists)
            changed = time.monotonic()
            if not exists:
                assert [version(client) for client in clients] == [wanted] * len(clients)
            waits = [pool.submit(last_stale_search, c, wanted, changed) for c in clients]
            longest = max(longest, *(wait.result() for wait in waits))
            assert longest < 1
            exists = wanted is not None
    print(f"the last stale search began {longest:.2f} s after its change")
