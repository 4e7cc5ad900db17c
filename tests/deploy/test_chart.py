"""The Helm chart against a real kube-apiserver. There are no nodes, so no pod runs there."""

import base64
import json
import re
import secrets

import numpy as np
import pytest
import yaml

import clserve
from launcher import ROOT
from programs import attempt, background, eventually, free_address, make_certificate, needs, run

pytestmark = [pytest.mark.long, needs("etcd", "helm", "kube-apiserver", "kubectl")]

CHART = ROOT / "deploy/helm/clserve"
IMAGE = "--set=image.repository=registry.example/clserve"
CREDENTIALS_MOUNT = "/etc/clserve/credentials"

# Stands in for the Prometheus operator's type, whose schema is not checked.
SERVICE_MONITOR_TYPE = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """`cluster(*command)` runs kubectl or helm against an API server of this module's own."""
    folder = tmp_path_factory.mktemp("cluster")
    etcd, peer, api = free_address(), free_address(), free_address()
    cert, key = make_certificate(folder, "api")
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    config = {
        "clusters": [
            {
                "name": "c",
                "cluster": {"server": f"https://{api}", "certificate-authority": str(cert)},
            }
        ],
        "users": [{"name": "u", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(yaml.safe_dump(config))
    env = {"KUBECONFIG": f"{folder}/config", "HOME": str(folder)}

    with (
        background(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls=http://{etcd}",
            f"--advertise-client-urls=http://{etcd}",
            f"--listen-peer-urls=http://{peer}",
            f"--initial-advertise-peer-urls=http://{peer}",
            f"--initial-cluster=default=http://{peer}",
        ),
        background(
            "kube-apiserver",
            f"--etcd-servers=http://{etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={api.split(':')[1]}",
            f"--tls-cert-file={cert}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=test",
            f"--service-account-key-file={cert}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount",
        ),
    ):
        eventually(lambda: attempt("kubectl", "get", "--raw=/readyz", env=env).returncode == 0)
        run("kubectl", "apply", "-f-", input=SERVICE_MONITOR_TYPE, env=env)
        run("kubectl", "wait", "--for=condition=established", "crd", "--all", env=env)
        yield lambda *command, **options: run(*command, env=env, **options)


def install(cluster, namespace, *flags):
    """Installs the chart under the strictest Pod Security level; returns its objects by kind."""
    cluster("kubectl", "create", "namespace", namespace)
    cluster("kubectl", "label", "ns", namespace, "pod-security.kubernetes.io/enforce=restricted")
    cluster("helm", "install", "clserve", CHART, "-n", namespace, IMAGE, *flags)
    kubectl = ["kubectl", "-n", namespace]
    manifest = cluster("helm", "get", "manifest", "clserve", "-n", namespace)
    cluster(*kubectl, "apply", "--dry-run=server", "--validate=strict", "-f-", input=manifest)
    stored = json.loads(cluster(*kubectl, "get", "-ojson", "-f-", input=manifest))["items"]
    objects = {item["kind"]: item for item in stored}

    pod = objects["StatefulSet"]["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
    pod["metadata"]["name"] = "replica"
    cluster(*kubectl, "create", "--dry-run=server", "-f-", input=json.dumps(pod))
    return objects | {"Pod": pod}


@pytest.fixture
def credential_flags(tmp_path):
    cert, key = make_certificate(tmp_path, "server")
    (tmp_path / "tokens").write_text("a-token-for-the-chart-test\n")
    files = {"cert": cert, "key": key, "ca": cert, "tokens": tmp_path / "tokens"}
    return [f"--set-file=credentials.{name}={path}" for name, path in files.items()]


def test_the_objects_fit_together_and_indexes_outlive_the_release(cluster, credential_flags):
    objects = install(cluster, "whole", *credential_flags, "--set=autoscaling.enabled=true")
    spec = {kind: item.get("spec") for kind, item in objects.items()}
    pod_labels = objects["Pod"]["metadata"]["labels"]
    service_labels = objects["Service"]["metadata"]["labels"]
    (container,) = spec["Pod"]["containers"]

    assert "--devices=gpu" in container["args"]
    assert "--insecure" not in container["args"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert container["readinessProbe"]["exec"] != container["livenessProbe"]["exec"]
    assert spec["Pod"]["hostAliases"][0]["hostnames"] == ["clserve.whole.svc"]
    assert spec["Service"]["clusterIP"] == "None"
    assert spec["Service"]["selector"] == pod_labels
    assert spec["PodDisruptionBudget"]["selector"]["matchLabels"] == pod_labels
    scaled = spec["HorizontalPodAutoscaler"]["scaleTargetRef"]
    assert objects[scaled["kind"]]["metadata"]["name"] == scaled["name"]
    assert spec["StatefulSet"]["serviceName"] == objects["Service"]["metadata"]["name"]
    assert "--peers=dns:///clserve.whole.svc.cluster.local.:50051" in container["args"]
    assert spec["PersistentVolumeClaim"]["accessModes"] == ["ReadWriteMany"]
    assert spec["ServiceMonitor"]["selector"]["matchLabels"].items() <= service_labels.items()
    assert service_labels[spec["ServiceMonitor"]["jobLabel"]] == "clserve"

    cluster("helm", "uninstall", "clserve", "-n", "whole")
    claim = json.loads(cluster("kubectl", "get", "pvc", "clserve", "-n", "whole", "-ojson"))
    assert "deletionTimestamp" not in claim["metadata"]


def test_existing_secrets_and_claims_are_used(cluster):
    objects = install(
        cluster,
        "existing",
        "--set=credentials.existingSecrets={certificate,tokens},indexes.existingClaim=mine",
        "--set=image.pullSecrets={pull},nodeSelector.pool=gpu,serviceMonitor.labels.release=p",
    )
    assert not {"Secret", "PersistentVolumeClaim"} & set(objects)
    volumes = {volume["name"]: volume for volume in objects["Pod"]["spec"]["volumes"]}
    assert volumes["indexes"]["persistentVolumeClaim"]["claimName"] == "mine"
    sources = volumes["credentials"]["projected"]["sources"]
    assert [source["secret"]["name"] for source in sources] == ["certificate", "tokens"]
    assert objects["ServiceMonitor"]["metadata"]["labels"]["release"] == "p"


@pytest.mark.parametrize(
    ("namespace", "name", "path"),
    [("added", "OTHER", "/usr/local/nvidia/lib64"), ("replaced", "LD_LIBRARY_PATH", "/a: b")],
)
def test_extra_variables_and_the_drivers_path(cluster, namespace, name, path):
    secret = {"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    extra = [{"name": name, "value": "/a: b"}, secret]
    flags = ["--set=credentials.mode=insecure", f"--set-json=extraEnv={json.dumps(extra)}"]
    env = install(cluster, namespace, *flags)["Pod"]["spec"]["containers"][0]["env"]
    assert env[:2] == extra
    assert [entry["value"] for entry in env if entry["name"] == "LD_LIBRARY_PATH"] == [path]


@pytest.mark.parametrize("mode", ["token", "mutual", "insecure"])
def test_the_pods_flags_and_probes_work(mode, cluster, credential_flags, start_server, tmp_path):
    settings = f"--set=credentials.mode={mode},credentials.serverName=localhost,devices=*"
    objects = install(cluster, mode, *credential_flags, settings)
    mount = tmp_path / "mount"
    mount.mkdir()
    for name, encoded in objects.get("Secret", {}).get("data", {}).items():
        (mount / name).write_bytes(base64.b64decode(encoded))
    text = json.dumps(objects["Pod"]["spec"]["containers"][0])
    container = json.loads(text.replace(CREDENTIALS_MOUNT, str(mount)))

    env = {entry["name"]: entry.get("value", "") for entry in container["env"]}
    # Two such pods, where a list of their addresses stands in for the Service's name.
    addresses = [free_address(), free_address()]
    for address in addresses:
        port = address.split(":")[1]
        args = [arg.replace("$(POD_IP)]:50051", f"127.0.0.1]:{port}") for arg in container["args"]]
        args = [re.sub("^--peers=.*", f"--peers=ipv4:{','.join(addresses)}", arg) for arg in args]
        server = start_server(*args, "--listen", address, "--data-dir", tmp_path / "data", env=env)
    env["CLSERVE_SERVER"] = env.get("CLSERVE_SERVER", "127.0.0.1:50051").replace("50051", port)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        run(*container[probe]["exec"]["command"], env=env)
    stranger = {k: v for k, v in env.items() if not k.startswith("CLSERVE_CLIENT")}
    let_in = attempt("clserve", "devices", "--retries=0", env=stranger).returncode == 0
    assert let_in == (mode == "insecure")

    secure = {"token": "a-token-for-the-chart-test", "tls_ca": env.get("CLSERVE_TLS_CA")}
    if mode == "mutual":
        secure |= {"tls_cert": env["CLSERVE_CLIENT_CERT"], "tls_key": env["CLSERVE_CLIENT_KEY"]}
    with clserve.Client(server.address, **secure) as client:
        client.create_index(np.eye(50), "spread", options=clserve.IndexOptions(spread=True))
        eventually(lambda: client.knn("spread", np.eye(50), 1).parts == 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([IMAGE], "credentials.cert is empty"),
        ([IMAGE, "--set=credentials.mode=none"], "it may be token, mutual or insecure"),
        ([IMAGE, "--set=credentials.mode=insecure,devices="], "devices is empty"),
        (["--set=credentials.mode=insecure"], "image.repository is empty"),
    ],
)
def test_missing_settings_are_named(flags, message):
    refused = attempt("helm", "template", CHART, *flags)
    assert refused.returncode != 0
    assert message in refused.stderr
