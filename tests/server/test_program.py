"""clserved as a process: flags, start-up errors, signals and idleness."""

import queue
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from programs import eventually
from raw_stub import RawStub, array_of, inline, refused, spec

QUICK = "--warm-up=false"


def budget(server):
    return RawStub(server.address).ListDevices().devices[0].budget_bytes


def test_a_flag_beats_the_config_file_and_the_environment(start_server, tmp_path):
    config = tmp_path / "clserved.toml"
    config.write_text('device-memory = "32MiB"\nwarm-up = false\n')
    variable = {"CLSERVE_DEVICE_MEMORY": "48MiB", "CLSERVE_WARM_UP": "false"}
    assert budget(start_server("--config", config)) == 32 << 20
    assert budget(start_server(env=variable)) == 48 << 20
    assert budget(start_server("--config", config, "--device-memory=0.5GB", env=variable)) == 5e8


def test_a_misspelt_setting_stops_it(start_server, tmp_path):
    (tmp_path / "clserved.toml").write_text('token-fiel = "tokens"\n')
    with pytest.raises(RuntimeError, match="token-fiel"):
        start_server("--config", tmp_path / "clserved.toml")


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
def test_a_busy_port_stops_it(server, start_server, flag):
    with pytest.raises(RuntimeError, match=f"{server.address} is already in use.*{flag}"):
        start_server(flag, server.address)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--devices=gpu:99", r"no device matches 'opencl:gpu:99'. Devices found:\n  \w+:\w+:0"),
        ("--devices=fpga", "malformed.*Devices found"),
        ("--device-memory=1000TB", "--device-memory is"),
        ("--device-memory=lots", "not a size"),
        ("--listen=50051", "HOST:PORT"),
        ("--preload=absent", "absent"),
        ("--tls-key=key", "both"),
        ("--drain-timeout=soon", "30s"),
        ("--device-timeout=0", "from 1ms to 168h"),
    ],
)
def test_a_bad_flag_stops_it(start_server, flag, message):
    with pytest.raises(RuntimeError, match=message):
        start_server(QUICK, flag)


def test_sigterm_lets_an_upload_finish_and_tells_watchers(start_server):
    server = start_server(QUICK)
    stub = RawStub(server.address)
    watch = stub.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    assert next(watch) == b"\x08\x01"
    points = np.eye(4, dtype=np.float32)
    messages = queue.Queue()
    messages.put({"header": spec(points) | {"create_index": {"name": "last"}}})
    upload = stub.method("Upload").future(iter(messages.get, None))
    eventually(lambda: any(Path(server.data_dir, ".partial").iterdir()))

    server.process.send_signal(signal.SIGTERM)
    assert next(watch) == b"\x08\x02"
    with refused("UNAVAILABLE", "shutting down", retry="elsewhere"):
        stub.ListDevices()
    messages.put({"data": points.tobytes()})
    messages.put(None)
    generation = upload.result().index.generation
    assert server.process.wait(60) == 0

    again = RawStub(start_server(QUICK, "--data-dir", server.data_dir, "--preload=last").address)
    assert again.usage()[1] > 0
    found = again.Knn(index="last", queries=inline(points[2:3]), k=1)
    assert (array_of(found.indices).item(), found.generation) == (2, generation)


def test_a_device_that_outlasts_its_timeout_ends_the_process(start_server):
    server = start_server(QUICK, "--device-timeout=1ms")
    stub = RawStub(server.address)
    rows = np.random.default_rng(0).standard_normal((100_000, 64), np.float32)
    # The server looks twice a second, and sooner or later finds one of these on the device.
    with refused("UNAVAILABLE"):
        value = {"handle": stub.upload(rows)}
        for _ in range(1000):
            stub.Knn(points=value, queries=value, k=1, keep=True)
    assert server.process.wait(60) == 1
    assert "is hung" in server.log()


def test_an_idle_server_uses_no_cpu(start_server):
    server = start_server(QUICK)
    RawStub(server.address).Histogram(input=inline(np.zeros(9, np.uint8)))

    def ticks():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
        return int(fields[13]) + int(fields[14])

    def rested():
        before = ticks()
        time.sleep(1)
        return ticks() == before

    eventually(rested)
