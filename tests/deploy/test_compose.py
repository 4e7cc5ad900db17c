"""The Compose files, as Docker Compose reads them. No container is started."""

import json
from pathlib import Path

import pytest

from launcher import ROOT
from programs import needs, run

pytestmark = [pytest.mark.long, needs("docker-compose")]


def services(*flags):
    command = ["docker-compose", "-f", "compose.yaml", *flags, "config", "--format", "json"]
    return json.loads(run(*command, cwd=ROOT / "deploy"))["services"]


def test_the_default_services_are_on_loopback_and_their_files_exist():
    default = services()
    assert set(default) == {"server", "prometheus", "grafana"}
    for service in default.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")
    build = default["server"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


def test_the_nvidia_file_asks_for_gpus_and_never_falls_back():
    server = services("-f", "compose.nvidia.yaml")["server"]
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert server["environment"]["CLSERVE_DEVICES"] == "gpu"


def test_the_load_profile_runs_against_the_server_command(start_server):
    profile = services("--profile", "load")
    server = start_server(*profile["server"]["command"])
    command = profile["load"]["entrypoint"] + profile["load"]["command"]
    command[command.index("--duration") + 1] = "2s"
    report = json.loads(run(*command, "--json", env={"CLSERVE_SERVER": server.address}))
    assert report["requests"] > 0
    assert (report["errors"], report["wrong"]) == (0, 0)
