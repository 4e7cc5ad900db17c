"""Each operation through each interface, from the caller's data to the caller's results.

A case is named by the size of one input. Its peers do the same work in the caller's process. Its
note compares it with the limit of its transport: a bare gRPC call from C++, and then its bytes at
the speed of the bus, of loopback sockets or of the page cache. For large inputs the note also has
the first call, and how much memory that added to the client and to the server, in inputs. Where
Python sends one message, a further peer is bare grpcio, with no encoding or decoding.

Cases that end in "slow" run only if the pattern asks for that word, as -k 'multiply.*slow'.
"""

import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

import clserve
from clserve._wire import pb
from interface_operations import Histogram, Knn, Multiply, Slice
from launcher import BIN, Process
from raw_stub import RawStub, array_of, inline, spec
from service import STRIPES

MIB = 1 << 20
# Over TCP the libraries send larger inputs in streams, and so do the stubs here.
INLINE_BYTES = 2 * MIB
LARGE_BYTES = 10**8
SIZES = {"1 KB": 10**3, "1 MB": 10**6, "100 MB": 10**8, "1 GB": 10**9, "10 GB": 10**10}
# The rest are slow at the largest size.
LARGEST_BY_DEFAULT = {
    "histogram": ["C++", "Python", "Python, shared"],
    "slice": ["Python"],
}
# Prints the seconds from the import to the first answer, and those of a later call.
NEW_PROCESS = """
import statistics, sys, time, timeit, numpy
start = time.perf_counter()
import clserve
client, values = clserve.Client(sys.argv[1]), numpy.zeros(1000, numpy.uint8)
client.histogram(values)
print(time.perf_counter() - start)
print(statistics.median(timeit.repeat(lambda: client.histogram(values), number=1, repeat=200)))
"""


def resident_bytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def watch_memory(pid):
    """Returns a function that says how far the process has grown, at its peak, since now."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before = resident_bytes(pid, "VmRSS")
    return lambda: max(resident_bytes(pid, "VmHWM") - before, 0)


class Case:
    """One operation through one interface. Each interface is a method that returns seconds."""

    def __init__(self, bench, operation, folder):
        self.bench, self.operation, self.folder = bench, operation, folder
        self.size = next(iter(operation.inputs.values())).nbytes
        self.tcp = "inline" if self.size < INLINE_BYTES else "stream"
        self.first_seconds = self.client_bytes = None

    def stubs(self):
        operation, stub = self.operation, RawStub(self.bench.server.address)
        call = getattr(stub, operation.name.title())

        def in_messages():
            inputs = {name: inline(array) for name, array in operation.inputs.items()}
            response = call(**inputs, **operation.fields)
            return [array_of(getattr(response, name)) for name in operation.outputs]

        def chunks(array):
            yield {"header": spec(array)}
            raw = array.reshape(-1).view(np.uint8)
            yield from ({"data": raw[at : at + MIB].tobytes()} for at in range(0, raw.size, MIB))

        def in_streams():
            sent = {name: stub.Upload(chunks(x)).handle for name, x in operation.inputs.items()}
            inputs = {name: {"handle": handle} for name, handle in sent.items()}
            response = call(**inputs, **operation.fields, keep=True)
            kept = [getattr(response, name).handle for name in operation.outputs]
            results = [stub.download(handle) for handle in kept]
            stub.Release(handles=[*sent.values(), *kept])
            return results

        with stub.channel:
            return self._time(in_messages if self.tcp == "inline" else in_streams)

    def bare_grpcio(self):
        operation, method = self.operation, self.operation.name.title()
        inputs = {name: inline(array) for name, array in operation.inputs.items()}
        request = getattr(pb, f"{method}Request")(**inputs, **operation.fields).SerializeToString()
        metadata = [("clserve-message-bytes", str(len(request)))]
        with RawStub(self.bench.server.address).channel as channel:
            call = channel.unary_unary(f"/clserve.v1.Compute/{method}")
            return self.bench.wall(lambda: call(request, metadata=metadata))

    def python(self, transport="auto", shared=False):
        with clserve.Client(self.bench.server.address, transport=transport) as client:
            arrays = list(self.operation.inputs.values())
            for place, array in enumerate(arrays if shared else ()):
                arrays[place] = client.shared_array(array.shape, array.dtype)
                arrays[place][...] = array
            return self._time(lambda: self.operation.python(client, *arrays))

    def nearest_neighbors(self):
        with clserve.Client(self.bench.server.address) as client:
            search = clserve.NearestNeighbors(Knn.k, target=client).fit(self.operation.points)
            return self._time(lambda: search.kneighbors(self.operation.inputs["queries"]))

    def cpp(self, data):
        flags = self.operation.load_flags | {"op": self.operation.name, "data": data}
        output = self._run_watched(
            self.bench.load_command(**flags, warm_up="10ms", max_error_rate=0)
        )
        # The program holds inputs of its own.
        self.client_bytes -= self.size * len(self.operation.inputs) * (2 if data == "shared" else 1)
        return json.loads(output)["latency_ms"]["p50"] / 1e3

    def command_line(self):
        command = [BIN / "clserve", "--server", self.bench.server.address, self.operation.name]
        command += self.operation.command
        for name, array in self.operation.inputs.items():
            np.save(self.folder / name, array)
        self._run_watched(command)
        run = functools.partial(subprocess.run, stdout=subprocess.PIPE, check=True, cwd=self.folder)
        return self.bench.wall(lambda: run(command), warm_up=0, runs=runs_for(self.size))

    def _time(self, work):
        growth = watch_memory(os.getpid())
        start = time.perf_counter()
        work()
        self.first_seconds, self.client_bytes = time.perf_counter() - start, growth()
        return self.bench.wall(work, warm_up=0, runs=runs_for(self.size))

    def _run_watched(self, command):
        """The peak is polled, since the one that `wait` gives includes the parent's."""
        self.client_bytes = 0
        with self.bench.alone(), tempfile.TemporaryFile() as output:
            process = subprocess.Popen(command, stdout=output, cwd=self.folder)
            while process.poll() is None:
                self.client_bytes = max(self.client_bytes, resident_bytes(process.pid, "VmHWM"))
                time.sleep(0.005)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            output.seek(0)
            return output.read()


# For each interface, how to time it and the link that limits it.
INTERFACES = {
    "stubs": (Case.stubs, "one socket"),
    "C++": (lambda case: case.cpp("auto"), "bus"),
    "C++, shared": (lambda case: case.cpp("shared"), "bus"),
    "C++, TCP": (lambda case: case.cpp(case.tcp), "sockets"),
    "Python": (Case.python, "bus"),
    "Python, shared": (lambda case: case.python(shared=True), "bus"),
    "Python, TCP": (lambda case: case.python(case.tcp), "sockets"),
    "NearestNeighbors": (Case.nearest_neighbors, "bus"),
    "command line": (Case.command_line, "page cache"),
}


def runs_for(size):
    return 3 if size <= LARGE_BYTES * 2 else 1


class Limits:
    """The machine's own speeds, measured without clserve."""

    def __init__(self, bench, folder):
        self._bench = bench
        data = np.ones(LARGE_BYTES, np.uint8)
        data.tofile(folder / "limit")
        with Process([BIN / "bare_grpc"]) as bare:
            self._call = bench.load(server=bare.address, shape=1)["latency_ms"]["p50"] / 1e3
        with open(folder / "limit", "rb", buffering=0) as file:
            seconds = {
                "bus": self._bus(data),
                "one socket": self._sockets(data, 1),
                "sockets": self._sockets(data, STRIPES),
                "page cache": bench.wall(lambda: os.preadv(file.fileno(), [data], 0)),
            }
        self._rates = {link: data.nbytes / time for link, time in seconds.items()}
        rates = ", ".join(f"{link} {rate / 1e9:.3g}" for link, rate in self._rates.items())
        print(f"A bare call takes {self._call * 1e6:.0f} us. In GB/s: {rates}", flush=True)

    def seconds(self, operation, link):
        size = sum(x.nbytes for x in operation.inputs.values()) + sum(operation.outputs.values())
        return self._call + size / self._rates[link]

    def _bus(self, data):
        """Pinned memory to the GPU, or else one copy in memory."""
        if self._bench.gpu:
            with suppress(ModuleNotFoundError):
                import torch

                return self._bench.wall(torch.from_numpy(data).pin_memory().cuda)
        return self._bench.wall(functools.partial(np.copyto, np.empty_like(data), data))

    def _sockets(self, data, count):
        with ExitStack() as stack:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            threads = stack.enter_context(ThreadPoolExecutor(2 * count))
            moves = []
            for part in np.array_split(data, count):
                sender = stack.enter_context(socket.create_connection(listener.getsockname()))
                receiver = stack.enter_context(listener.accept()[0])
                moves += [
                    functools.partial(sender.sendall, part),
                    functools.partial(receiver.recv_into, part.copy(), 0, socket.MSG_WAITALL),
                ]
            return self._bench.wall(lambda: list(threads.map(lambda move: move(), moves)))


def peers_of(bench, operation):
    """Each is measured once, for all interfaces."""

    def peer(prepare):
        def milliseconds():
            inputs = list(operation.inputs.values())
            return bench.wall(prepare(*inputs), runs=runs_for(inputs[0].nbytes)) * 1e3

        return functools.cache(milliseconds)

    local = {"slice": "NumPy", "knn": "scikit-learn"}.get(operation.name, "OpenCV")
    peers = {local: peer(operation.on_cpu)}
    if bench.gpu:
        peers["PyTorch"] = peer(operation.on_gpu)
    return peers


def report(bench, name, case, interface, peers, limits):
    measure, link = INTERFACES[interface]
    server_growth = watch_memory(bench.server.process.pid)
    seconds = measure(case)
    notes = [f"{seconds / limits().seconds(case.operation, link):.1f}x limit"] if limits else []
    if case.size > INLINE_BYTES:
        if case.first_seconds:
            notes.append(f"first {case.first_seconds * 1e3:,.0f} ms")
        client, server = case.client_bytes / case.size, server_growth() / case.size
        notes.append(f"client +{client:.1f}, server +{server:.1f}")
    if interface == "Python, TCP" and case.tcp == "inline":
        peers = peers | {"bare grpcio": lambda: case.bare_grpcio() * 1e3}
    bench.report(name, "ms", seconds * 1e3, peers=peers, note="; ".join(notes))


def wanted_cases(bench, operation, label, largest):
    """The names of those that were asked for, by interface."""
    names = {}
    for interface in INTERFACES:
        name = f"{operation} of {label}, {interface}"
        if interface == "NearestNeighbors" and operation != "knn":
            continue
        if not largest or interface in LARGEST_BY_DEFAULT.get(operation, ()):
            names |= {interface: name} if bench.wants(name) else {}
        elif bench.wants_slow(name):
            names[interface] = f"{name}, slow"
    return names


def new_python_process(bench):
    def report(case, line, **env):
        def measure():
            command = [sys.executable, "-c", NEW_PROCESS, bench.server.address]
            folder = Path(clserve.__file__).parents[1]
            lines = subprocess.check_output(command, cwd=folder, env=os.environ | env).split()
            return float(lines[line]) * 1e3

        if bench.wants(case):
            bench.report(case, "ms", bench.median(measure, runs=1))

    report("import clserve after NumPy, and make a first call", 0)
    polling = "-event_engine_client"
    report(f"histogram of 1 KB, Python, GRPC_EXPERIMENTS={polling}", 1, GRPC_EXPERIMENTS=polling)


def run(bench):
    largest = "10 GB" if bench.gpu else "1 GB"
    labels = ["1 KB"] if bench.quick else ["1 KB", "1 MB", "100 MB", largest]
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        limits = bench.peers and functools.cache(lambda: Limits(bench, folder))
        for label in labels:
            for kind in Histogram, Multiply, Slice, Knn:
                if names := wanted_cases(bench, kind.name, label, label == largest):
                    operation = kind(bench, SIZES[label])
                    peers = peers_of(bench, operation)
                    for interface, name in names.items():
                        report(
                            bench, name, Case(bench, operation, folder), interface, peers, limits
                        )
    new_python_process(bench)
