import grpc
import numpy as np
import pytest

from clserve._wire import _FILES
from programs import make_certificate
from raw_stub import RawStub, Region, inline, refused

POINTS = inline(np.eye(2, dtype=np.float32))
TOKENS = (
    "\ufeff# From Windows\r\nsecret-all\r\n\r\nsecret-read\tread\r\nsecret-team write team.\r\n"
)
METHODS = [m.name for file in _FILES for service in file.service for m in service.method]


@pytest.fixture
def guarded(start_server, tmp_path):
    (tmp_path / "tokens").write_text(TOKENS, newline="")
    server = start_server(
        "--warm-up=false", "--token-file", tmp_path / "tokens", "--log-level=debug"
    )
    yield lambda token: RawStub(
        server.address, metadata=[("authorization", f"Bearer {token}")] if token else ()
    )
    assert "secret" not in server.log()


@pytest.mark.parametrize("token", [None, "secret-al"])
def test_every_method_but_health_needs_a_token(guarded, token):
    stub = guarded(token)
    assert stub.health() == 1
    paths = [f"/clserve.v1.Compute/{method}" for method in METHODS]
    paths += [
        f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1", "v1alpha")
    ]
    for path in paths:
        with refused("UNAUTHENTICATED"):
            stub.channel.unary_unary(path)(b"", metadata=stub.metadata)


def test_roles_and_prefixes(guarded):
    admin, reader, team = (guarded(f"secret-{name}") for name in ("all", "read", "team"))
    admin.CreateIndex(name="other", points=POINTS)
    team.CreateIndex(name="team.own", points=POINTS)
    assert [index.name for index in team.ListIndexes().indexes] == ["team.own"]
    assert len(reader.ListIndexes().indexes) == 2
    assert reader.Knn(index="other", queries=POINTS, k=1).generation > 0
    assert reader.CreateIndex(points=POINTS).index.name.startswith("@")

    search = {"index": "other", "queries": POINTS, "k": 1}
    for forbidden in [
        lambda: team.Knn(**search),
        lambda: team.Knn(**search | {"index": "absent"}),
        lambda: team.Run(steps=[{"knn": search}]),
        lambda: team.DeleteIndex(name="other"),
        lambda: team.CreateIndex(name="other", points=POINTS, replace=True),
        lambda: reader.DeleteIndex(name="other"),
        lambda: reader.CreateIndex(name="new", points=POINTS),
        lambda: reader.upload(np.eye(2), create_index={"name": "new"}),
    ]:
        with refused("PERMISSION_DENIED"):
            forbidden()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# none\n", "no token"),
        ("secret raed\n", "line 1"),
        ("a\nb read ../x\n", "line 2"),
        ("a\na read", "same"),
    ],
)
def test_a_doubtful_token_file_stops_the_server(start_server, tmp_path, text, message):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(RuntimeError, match=message) as raised:
        start_server("--token-file", tmp_path / "tokens")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "flags", [[], ["--token-file=tokens"], ["--tls-cert=cert", "--tls-key=key"]], ids=str
)
@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_it_refuses_to_listen_openly(start_server, address, flags):
    with pytest.raises(RuntimeError, match="--insecure"):
        start_server("--listen", address, *flags)


def test_mutual_tls_turns_away_callers_without_a_certificate(start_server, tmp_path):
    cert, key = make_certificate(tmp_path, "both")
    flags = "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert
    address = start_server("--warm-up=false", *flags).address
    trusted = cert.read_bytes()
    known = grpc.ssl_channel_credentials(trusted, key.read_bytes(), trusted)
    assert RawStub(address, known).ListDevices().devices
    for credentials in (None, grpc.ssl_channel_credentials(trusted)):
        with refused("UNAVAILABLE"):
            RawStub(address, credentials).ListDevices()


@pytest.mark.parametrize("name", ["token-file", "tls-cert", "tls-key", "tls-client-ca"])
def test_an_empty_credential_setting_stops_the_server(start_server, tmp_path, name):
    variable = "CLSERVE_" + name.upper().replace("-", "_")
    (tmp_path / "clserved.toml").write_text(f'{name} = ""\n')
    with pytest.raises(RuntimeError, match=f"--{name} is empty"):
        start_server(f"--{name}", "")
    with pytest.raises(RuntimeError, match=f"--{name} is empty"):
        start_server("--config", tmp_path / "clserved.toml")
    with pytest.raises(RuntimeError, match=f"{variable} is empty"):
        start_server(env={variable: ""})


def test_an_empty_config_setting_stops_the_server(start_server):
    with pytest.raises(RuntimeError, match="--config is empty"):
        start_server("--config", "")


def test_a_key_of_another_certificate_stops_the_server(start_server, tmp_path):
    cert, _ = make_certificate(tmp_path, "one")
    _, key = make_certificate(tmp_path, "other")
    with pytest.raises(RuntimeError, match="matching PEM pair"):
        start_server("--tls-cert", cert, "--tls-key", key)


def test_the_log_never_has_the_secret_of_a_handle_or_a_region(start_server):
    server = start_server("--log-level=debug")
    stub = RawStub(server.address)
    handle = stub.upload(np.eye(2, dtype=np.float32))
    region = Region(stub.GetServerInfo().shm_socket, 4096)
    mistakes = [
        lambda: stub.Knn(index=handle, queries=POINTS, k=1),
        lambda: stub.Knn(index=handle[1:], queries=POINTS, k=1),
        lambda: stub.Describe(handles=[handle[:-1]]),
        lambda: stub.Describe(handles=[region.id]),
        lambda: stub.download(handle, shared={"region": handle, "size": 16}),
        lambda: stub.Histogram(input=POINTS, device=handle),
    ]
    for mistake in mistakes:
        with pytest.raises(grpc.RpcError):
            mistake()
    assert server.log().count("event=call_failed") == len(mistakes)
    for secret in (handle, region.id):
        assert secret.partition(":")[2][:8] not in server.log()
