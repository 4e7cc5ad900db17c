"""The server when the system withholds something: descriptors, threads, a reader for its log."""

import re
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import numpy as np
import pytest

from launcher import BIN, Process
from programs import environment, eventually, make_certificate, skip_if_sanitized
from raw_http2 import RawConnection
from raw_stub import RawStub, inline, refused

POINTS = inline(np.eye(3, dtype=np.float32))


def command(folder, *flags):
    quiet = ["--listen=127.0.0.1:0", "--metrics-listen", "", "--warm-up=false"]
    return [BIN / "clserved", *quiet, "--data-dir", folder / "data", *flags]


def test_idle_connections_leave_descriptors_for_callers_and_files(start_server):
    server = start_server()
    RawStub(server.address).CreateIndex(name="before", points=POINTS)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    with ExitStack() as stack:
        for _ in range(306):
            stack.enter_context(RawConnection(server.address, reads=False))
        assert RawStub(server.address).CreateIndex(name="during", points=POINTS).index.rows == 3
    assert len(RawStub(server.address).ListIndexes().indexes) == 2
    assert "event=descriptors_low" in server.log()


def test_loaded_indexes_take_at_most_a_quarter_of_the_descriptors(tmp_path):
    with Process(["prlimit", "--nofile=128", *command(tmp_path)]) as server:
        stub, names = RawStub(server.address), [f"index{i}" for i in range(40)]
        for name in names:
            stub.CreateIndex(name=name, points=POINTS)
        eventually(lambda: sum(bool(stub.GetIndex(name=n).index.residences) for n in names) == 32)
        assert stub.Knn(index=names[0], queries=POINTS, k=1).generation


def test_it_accepts_again_after_having_no_descriptor_at_all(start_server):
    skip_if_sanitized(
        "UBSan opens a pipe to check an object's type, and reports a fault without one"
    )
    server = start_server()
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with RawConnection(server.address, reads=False):
        eventually(lambda: "event=descriptors_low" in server.log())
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
    assert RawStub(server.address).ListDevices().devices


@contextmanager
def server_that_can_start_no_thread(folder, *flags):
    # Each thread's stack takes 1 GiB of address space, so a limit on that stops only new threads.
    with Process(["prlimit", f"--stack={1 << 30}", *command(folder, *flags)]) as server:
        RawStub(server.address).CreateIndex(name="kept", points=POINTS)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        limit = (int(re.search(r"VmSize:\s*(\d+)", status)[1]) << 10) + (900 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
        yield server


def test_calls_wait_when_no_thread_can_be_started(tmp_path):
    with server_that_can_start_no_thread(tmp_path, "--log-level=debug") as server:
        stub = RawStub(server.address)

        def list_in_a_crowd():
            calls = [stub.method("ListIndexes").future({}, timeout=120) for _ in range(32)]
            assert {call.result().indexes[0].name for call in calls} == {"kept"}
            return "event=thread_not_started" in server.log()

        eventually(list_in_a_crowd)
        assert server.stop() == 0


@pytest.mark.long
def test_it_serves_or_exits_when_grpc_can_start_no_thread(tmp_path):
    with server_that_can_start_no_thread(tmp_path, "--message-timeout=2s") as server:
        stub = RawStub(server.address)
        data = np.arange(4 << 20, dtype=np.uint8)
        handle = stub.upload(data)
        try:
            with ThreadPoolExecutor(16) as callers:
                for received in callers.map(stub.download, [handle] * 400):
                    assert received == data.tobytes()
        except grpc.RpcError:
            assert server.process.wait(120) == 1
            assert "limit of threads" in server.log()
        else:
            assert server.stop() == 0


def test_it_serves_while_nobody_reads_its_log(tmp_path):
    cert, key = make_certificate(tmp_path, "server")
    flags = command(tmp_path, "--log-level=debug", "--tls-cert", cert, "--tls-key", key)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(flags, env=environment(), **pipes) as server:
        try:
            address = server.stdout.readline().split()[-1]
            stub = RawStub(address, grpc.ssl_channel_credentials(cert.read_bytes()))
            stub.CreateIndex(name="first", points=POINTS)
            for _ in range(600):
                with refused("NOT_FOUND"):
                    stub.Describe(handles=["x" * 100])
            # gRPC logs a failed handshake.
            with refused("UNAVAILABLE"):
                RawStub(address).ListDevices()
            assert stub.CreateIndex(name="second", points=POINTS).index.rows == 3
            for _ in range(100):
                server.stderr.readline()
        finally:
            server.terminate()
        assert "event=log_lines_dropped" in server.stderr.read()
        assert server.wait(60) == 0


def test_scrapes_pass_idle_connections(start_with_metrics):
    server = start_with_metrics()
    with ExitStack() as stack:
        address = ("127.0.0.1", server.metrics_port)
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(40)]
        assert server.metric("serving") == 1
        # The scrape did not have to outwait all of them.
        idle[-1].setblocking(False)
        with pytest.raises(BlockingIOError):
            idle[-1].recv(1)
