"""The alert rules and the dashboard, against promtool and a real Prometheus."""

import json
import math
import re
from urllib.parse import urlencode

import pytest
import yaml

from launcher import ROOT
from programs import attempt, background, eventually, fetch, free_address, run, steady_load

PROMETHEUS = ROOT / "deploy/prometheus"
RULE_TESTS = ROOT / "tests/deploy/alerts_test.yml"
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())


def test_configuration_and_rules_pass_promtool():
    run("promtool", "check", "config", PROMETHEUS / "prometheus.yml")
    run("promtool", "test", "rules", RULE_TESTS)


def test_every_alert_fires_in_a_rule_test():
    cases = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}


def test_live_metrics_are_clean_and_have_what_rules_and_dashboard_name(start_server):
    metrics, own = free_address(), free_address()
    # Only a server in a group has the series of its peers.
    peers = f"--peers=ipv4:{own},{start_server().address}"
    server = start_server("--metrics-listen", metrics, "--listen", own, peers)
    run("clserve", "--server", server.address, "histogram", ROOT / "examples/vignette.png")
    text = fetch(metrics, "/metrics")
    run("promtool", "check", "metrics", input=text)

    queries = json.dumps([[rule["expr"] for rule in RULES], DASHBOARD]).replace('\\"', '"')
    for name in set(re.findall(r"\b(?:clserve|process)_\w+", queries)):
        assert re.search(rf"^{name}[ {{]", text, re.MULTILINE), name
    for label, values in re.findall(r'(code|operation|phase)[=!~]+"([^"]+)"', queries):
        for value in values.split("|"):
            assert f'{label}="{value}"' in text


@pytest.mark.long
def test_every_dashboard_query_has_data_under_load(start_server, tmp_path):
    metrics, prometheus = free_address(), free_address()
    server = start_server("--metrics-listen", metrics)
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [metrics]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    def ask(path, **parameters):
        return json.loads(fetch(prometheus, f"/api/v1/{path}?{urlencode(parameters)}"))["data"]

    def values(query):
        query = query.replace("$instance", metrics).replace("$__rate_interval", "1m")
        return [float(series["value"][1]) for series in ask("query", query=query)["result"]]

    def has_seen_a_failure():
        attempt("clserve", "--server", server.address, "index", "delete", "missing")
        return values('rate(clserve_requests_total{code="NOT_FOUND"}[1m]) > 0')

    with (
        background(
            "prometheus",
            f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address={prometheus}",
        ),
        steady_load(server.address),
    ):
        eventually(lambda: len(values("rate(clserve_batch_size_count[1m]) > 0")) >= 4)
        eventually(has_seen_a_failure)
        for panel in DASHBOARD["panels"]:
            for target in panel["targets"]:
                found = values(target["expr"])
                assert found and all(map(math.isfinite, found)), (panel["title"], target["expr"])

        variable = DASHBOARD["templating"]["list"][1]["query"]
        series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
        assert ask(f"label/{label}/values", **{"match[]": series}) == [metrics]
        rules = ask("rules")["groups"][0]["rules"]
        assert [(rule["health"], rule["state"]) for rule in rules] == [("ok", "inactive")] * len(
            RULES
        )
