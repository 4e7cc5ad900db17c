"""What a caller sees through the service: small calls, transfers, and a frame in shared memory.

clserve-load times the C++ library, and also drives the two gRPC peers, so all three meet the same
client. The Python client must come within 20% of it on large inputs.
"""

import functools
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import clserve
from launcher import BIN, Process

PEERS = Path(__file__).with_name("service_peers")
SMALL_BYTES = 4096
MANY_CLIENTS = 64
MIB = 1 << 20
# The most connections over which the libraries spread one transfer, by default.
STRIPES = 8
SHARE_OF_BARE_GRPC = 0.9
SHARE_OF_CPP = 0.8


class Service:
    """Starts each peer's server when it is first needed; `servers` stops them."""

    def __init__(self, bench, servers):
        self.bench = bench
        self.large_bytes = 16 * MIB if bench.quick else 512 * MIB if bench.gpu else 256 * MIB
        self.frame_shape = (216, 384) if bench.quick else (2160, 3840)
        self.python_server_name = f"Python gRPC + {'CuPy' if bench.gpu else 'NumPy'}"
        self._start = functools.cache(
            lambda *command: (
                servers.enter_context(Process(command, {"PYTHONPATH": ":".join(sys.path)})).address
            )
        )

    def on_gpu(self, target):
        """The absolute targets are for an H100 in a host of 16 cores."""
        return target if self.bench.gpu and not self.bench.quick else None

    def bare_grpc(self):
        return self._start(BIN / "bare_grpc")

    def python_server(self):
        arrays = importlib.import_module("cupy" if self.bench.gpu else "numpy")
        return self._start(sys.executable, PEERS / "histogram_server.py", arrays.__name__)

    def flight_rate(self, direction, streams):
        """Of `large_bytes` in all, over that many connections at once."""
        from service_peers import arrow_flight

        address = self._start(sys.executable, arrow_flight.__file__)
        clients = [
            arrow_flight.Client(address, self.large_bytes // streams) for _ in range(streams)
        ]
        move = getattr(arrow_flight.Client, direction)
        with ThreadPoolExecutor(streams) as threads:
            return self.rate(self.large_bytes, lambda: list(threads.map(move, clients)))

    def load(self, op, shape, data, clients=1, server=None):
        """The report of clserve-load, on clserved unless `server` is a peer's address."""
        # A peer's answers are not checked, and the reference takes too long on large inputs.
        check = 0.01 if server is None and np.prod(shape) < 16 * MIB else 0
        address = server or self.bench.server.address
        return self.bench.load(
            server=address, op=op, shape=shape, data=data, concurrency=clients, check=check
        )

    def load_rate(self, *arguments, **keywords):
        return self.load(*arguments, **keywords)["gigabytes_per_second"]

    def rate(self, size, work):
        return size / self.bench.wall(work) / 1e9

    def report_python(self, case, work, cpp_rate):
        ours = self.rate(self.large_bytes, work)
        target, note = SHARE_OF_CPP * cpp_rate, f"C++ library {cpp_rate:.3g}"
        self.bench.report(f"{case}, Python", "GB/s", ours, target=target, note=note)


def small_calls(service):
    bench = service.bench

    def report(case, unit, clients, figure, **targets):
        def measure(server=None):
            return figure(service.load("histogram", SMALL_BYTES, "inline", clients, server))

        peers = {
            "bare gRPC": lambda: measure(service.bare_grpc()),
            service.python_server_name: lambda: measure(service.python_server()),
        }
        bench.report(case, unit, measure(), peers=peers, **targets)

    if bench.wants(case := "4 KiB histogram, one client"):
        report(
            case, "us", 1, lambda run: run["latency_ms"]["p50"] * 1e3, target=service.on_gpu(150)
        )
        values = np.random.default_rng(0).integers(0, 256, SMALL_BYTES, np.uint8)
        seconds = bench.wall(lambda: bench.client.histogram(values), warm_up=100)
        bench.report(f"{case}, Python", "us", seconds * 1e6)
    if bench.wants(case := f"4 KiB histogram, {MANY_CLIENTS} clients"):
        targets = {"target": service.on_gpu(32_000), "speedup": service.on_gpu(SHARE_OF_BARE_GRPC)}
        report(case, "calls/s", MANY_CLIENTS, lambda run: run["throughput"], **targets)


def one_transfer(service, direction):
    bench, size = service.bench, service.large_bytes
    if not bench.wants(case := f"one large {direction} over TCP"):
        return
    ours = service.load_rate(direction, size, "stream")

    peers = {f"Arrow Flight in {STRIPES} streams": lambda: service.flight_rate(direction, STRIPES)}
    bench.report(case, "GB/s", ours, peers=peers, target=service.on_gpu(5))
    python_transfer(service, case, direction, "stream", ours)


def python_transfer(service, case, direction, transport, cpp_rate):
    client = service.bench.client
    values = np.ones(service.large_bytes, np.uint8)
    source = values if direction == "upload" else client.upload(values)
    move = getattr(client, direction)
    service.report_python(case, lambda: move(source, transport=transport), cpp_rate)


def eight_clients(service):
    if not service.bench.wants(case := "eight clients over TCP"):
        return
    clients, size = 8, service.large_bytes // 8

    ours = service.load_rate("upload", size, "inline", clients)
    peers = {"Arrow Flight": lambda: service.flight_rate("upload", clients)}
    service.bench.report(case, "GB/s", ours, peers=peers, target=service.on_gpu(10))


def shared_memory(service):
    bench, size = service.bench, service.large_bytes
    if bench.wants(case := "shared memory to the device"):

        def pcie():
            import cupy
            import cupyx

            host, device = cupyx.zeros_pinned(size, np.uint8), cupy.empty(size, np.uint8)
            return size / bench.cuda(lambda: device.set(host)) / 1e9

        ours = service.load_rate("upload", size, "shared")
        peers = {"CuPy from pinned memory": pcie} if bench.gpu else {}
        bench.report(case, "GB/s", ours, peers=peers, target=service.on_gpu(45))
        values = bench.client.shared_array(size, np.uint8)
        values[:] = 1
        service.report_python(case, lambda: bench.client.upload(values), ours)
    for direction in "upload", "download":
        if bench.wants(case := f"{direction} of an ordinary array on this host"):
            cpp_rate = service.load_rate(direction, size, "auto")
            python_transfer(service, case, direction, "auto", cpp_rate)


def opencv_histogram(image):
    import cv2

    return cv2.calcHist([image], [0], None, [256], [0, 256])


def frame_histogram(service):
    bench, shape = service.bench, service.frame_shape
    if not bench.wants(case := f"histogram of a {shape[1]} x {shape[0]} frame in shared memory"):
        return
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    ours = service.load("histogram", shape, "shared")["latency_ms"]["p50"]
    peers = {"local OpenCV": lambda: bench.wall(lambda: opencv_histogram(image)) * 1e3}
    bench.report(case, "ms", ours, peers=peers, target=service.on_gpu(0.32))
    frame = bench.client.shared_array(shape, np.uint8)
    frame[:] = image
    bench.report(f"{case}, Python", "ms", bench.wall(lambda: bench.client.histogram(frame)) * 1e3)


def photograph(service):
    """A retina, 1411 pixels square and in colour: crop, darken towards the edges, count."""
    bench, client = service.bench, service.bench.client
    case = "photograph through slice, multiply and histogram, Python"
    if not bench.wants(case) or not bench.has("skimage", case):
        return
    from skimage import data

    original = data.retina()
    photo = client.shared_array(original.shape, original.dtype)
    photo[:] = original
    key = np.s_[100:-100, 150:-150]
    gain = np.outer(*map(np.hanning, photo[key].shape[:2]))
    gain = np.rint(255 * gain).astype(np.uint8)[..., None]

    pipeline = clserve.Pipeline()
    product = pipeline.multiply(pipeline.slice(photo, key), client.upload(gain), scale=1 / 255)
    histogram = pipeline.histogram(product, per_axis=-1)

    def with_numpy():
        pixels = ((original[key].astype(np.uint16) * gain + 127) // 255).astype(np.uint8)
        return pixels, [np.bincount(pixels[..., c].ravel(), minlength=256) for c in range(3)]

    def opencv():
        import cv2

        gains = np.repeat(gain, 3, axis=2)

        def work():
            pixels = cv2.multiply(original[key], gains, scale=1 / 255)
            return [cv2.calcHist([pixels], [c], None, [256], [0, 256]) for c in range(3)]

        return bench.wall(work) * 1e3

    pixels, result = client.run(pipeline, [product, histogram])
    expected_pixels, expected_counts = with_numpy()
    np.testing.assert_array_equal(pixels, expected_pixels)
    np.testing.assert_array_equal(result.counts, expected_counts)
    peers = {"local OpenCV": opencv, "local NumPy": lambda: bench.wall(with_numpy) * 1e3}
    ours = bench.wall(lambda: client.run(pipeline)) * 1e3
    bench.report(case, "ms", ours, peers=peers, note="equal to NumPy")


def run(bench):
    with ExitStack() as servers:
        service = Service(bench, servers)
        small_calls(service)
        frame_histogram(service)
        photograph(service)
        shared_memory(service)
        one_transfer(service, "upload")
        one_transfer(service, "download")
        eight_clients(service)
