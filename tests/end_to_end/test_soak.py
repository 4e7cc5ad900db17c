"""Minutes of every operation and transport at once, with indexes coming and going."""

import json
import os
import statistics
import subprocess
import time

import numpy as np
import pytest

import clserve
from launcher import BIN
from programs import eventually, fetch, free_address

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
EVERYTHING = "histogram,multiply,slice,pipeline,knn,upload,download"
LOADS = [
    f"--op {EVERYTHING} --data inline --shape 61,67 --points 3000,5 --queries 3",
    f"--op {EVERYTHING} --data shared --shape 1080,1920 --points 20000,96 --metric cosine",
    f"--op {EVERYTHING} --data stream --shape 900,1000 --dtype float32 --points 50000,3",
    "--op pipeline,knn --data resident --shape 480,640 --dtype uint16 --queries 1",
]


def replace_and_search(client, rng):
    points = rng.standard_normal((rng.integers(1000, 20_000), 32), np.float32)
    client.create_index(points, name="soak", replace=True)
    assert client.knn("soak", points[-2:], k=1).indices[:, 0].tolist() == [
        len(points) - 2,
        len(points) - 1,
    ]


@pytest.mark.long
def test_no_error_no_wrong_answer_and_flat_memory(start_server):
    metrics = free_address()
    server = start_server("--metrics-listen", metrics)

    def resident_bytes():
        lines = fetch(metrics, "/metrics").splitlines()
        return next(float(x.split()[1]) for x in lines if x.startswith("process_resident_memory"))

    pace = f"--concurrency 3 --retries 0 --check 0.05 --timeout 120s --duration {SECONDS}s --json"
    command = [BIN / "clserve-load", "--server", server.address, *pace.split()]
    loads = [subprocess.Popen([*command, *load.split()], stdout=subprocess.PIPE) for load in LOADS]
    samples = []
    try:
        with clserve.Client(server.address) as client:
            rng = np.random.default_rng(0)
            while any(load.poll() is None for load in loads):
                replace_and_search(client, rng)
                samples.append(resident_bytes())
                time.sleep(1)
            client.delete_index("soak")
            reports = [json.load(load.stdout) for load in loads]
            eventually(
                lambda: client.server_info().host_used_bytes == client.devices()[0].used_bytes == 0
            )
    finally:
        for load in loads:
            load.kill()

    # The first quarter is for compiling and for filling the pools.
    quarter = len(samples) // 4
    early, late = (
        statistics.median(samples[quarter : 2 * quarter]),
        statistics.median(samples[-quarter:]),
    )
    totals = {
        key: sum(report[key] for report in reports)
        for key in ("requests", "checked", "errors", "wrong")
    }
    print("MB over time:", [round(sample / 1e6) for sample in samples[:: quarter // 5 + 1]])
    print(f"{totals}; resident {early / 1e6:.0f} MB, then {late / 1e6:.0f} MB")
    assert all(report["checked"] > 0 for report in reports)
    assert (totals["errors"], totals["wrong"]) == (0, 0), reports
    assert late < 1.05 * early
    assert "level=error" not in server.log()
