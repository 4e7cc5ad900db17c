"""The Compose files, as Docker Compose reads them. No container is started."""

import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import yaml

import clserve
from launcher import ROOT
from programs import eventually, free_address, needs, run

pytestmark = [pytest.mark.long, needs("docker-compose")]

DEPLOY = ROOT / "deploy"


def services(*flags):
    command = ["docker-compose", "-f", "compose.yaml", *flags, "config", "--format", "json"]
    return json.loads(run(*command, cwd=DEPLOY))["services"]


def test_no_port_is_published_and_every_listener_is_on_loopback():
    every = services("--profile", "load")
    assert all(s["network_mode"] == "host" and "ports" not in s for s in every.values())
    flags = dict(
        flag.split("=") for name in ("server", "prometheus") for flag in every[name]["command"]
    )
    for listener in "--listen", "--metrics-listen", "--web.listen-address":
        assert flags[listener].startswith("127.0.0.1:")
    assert every["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    scraping = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert scraping[0]["static_configs"] == [{"targets": [flags["--metrics-listen"]]}]
    sources = yaml.safe_load((DEPLOY / "grafana/datasource.yaml").read_text())["datasources"]
    assert sources[0]["url"] == f"http://{flags['--web.listen-address']}"


def test_the_files_of_the_default_services_exist():
    default = services()
    assert set(default) == {"server", "prometheus", "grafana"}
    for service in default.values():
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")
    build = default["server"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()


def test_the_nvidia_file_asks_for_gpus_and_never_falls_back():
    server = services("-f", "compose.nvidia.yaml")["server"]
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert server["environment"]["CLSERVE_DEVICES"] == "gpu"


def test_the_group_file_has_three_servers_that_share_an_index(start_server, tmp_path):
    group = [s for name, s in services("-f", "compose.group.yaml").items() if "server" in name]
    assert all(s["network_mode"] == "host" and s["volumes"] == group[0]["volumes"] for s in group)
    free = defaultdict(free_address)
    for service in group:
        flags = [re.sub(r"127\.0\.0\.1:\d+", lambda m: free[m[0]], f) for f in service["command"]]
        server = start_server(*flags, "--data-dir", tmp_path)
    with clserve.Client(server.address) as client:
        client.create_index(np.eye(50), "spread", options=clserve.IndexOptions(spread=True))
        eventually(lambda: client.knn("spread", np.eye(50), 1).parts == 3)


def test_the_load_profile_runs_against_the_server_command(start_server):
    profile = services("--profile", "load")
    server = start_server(*(re.sub(r":\d+$", ":0", flag) for flag in profile["server"]["command"]))
    command = profile["load"]["entrypoint"] + profile["load"]["command"]
    command[command.index("--duration") + 1] = "2s"
    report = json.loads(run(*command, "--json", env={"CLSERVE_SERVER": server.address}))
    assert report["requests"] > 0
    assert (report["errors"], report["wrong"]) == (0, 0)
