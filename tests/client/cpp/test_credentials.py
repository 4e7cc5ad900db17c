"""The C++ library's TLS and tokens, through clserve-load."""

import os
import subprocess

from launcher import BIN
from programs import make_certificate


def test_striped_transfers_carry_mutual_tls_and_the_token(start_server, tmp_path):
    # The certificate has no address, so each direct connection must ask for the host's name.
    server_cert, server_key = make_certificate(tmp_path, "server", names="DNS:localhost")
    cert, key = make_certificate(tmp_path, "client")
    (tmp_path / "tokens").write_text("token-of-a-writer\n")
    server = start_server(
        *("--tls-cert", server_cert, "--tls-key", server_key, "--tls-client-ca", cert),
        *("--token-file", tmp_path / "tokens"),
    )
    good = {
        "CLSERVE_SERVER": server.address.replace("127.0.0.1", "localhost"),
        "CLSERVE_TLS_CA": server_cert,
        "CLSERVE_CLIENT_CERT": cert,
        "CLSERVE_CLIENT_KEY": key,
        "CLSERVE_TOKEN": "token-of-a-writer",
        "CLSERVE_RETRIES": "0",
    }

    def upload(**changes):
        flags = "--op upload --data stream --shape 9000000 --rate 1 --warm-up 0s --duration 10ms"
        command = [BIN / "clserve-load", *flags.split()]
        env = os.environ | good | changes
        return subprocess.run(command, env=env, capture_output=True, text=True)

    done = upload()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "UNAUTHENTICATED" in upload(CLSERVE_TOKEN="wrong").stderr
    assert "UNAVAILABLE" in upload(CLSERVE_CLIENT_CERT="", CLSERVE_CLIENT_KEY="").stderr
    assert "cannot reach" in upload(CLSERVE_TLS_CA=cert).stderr
    assert "cannot reach" in upload(CLSERVE_SERVER=server.address).stderr
    by_address = good | {"CLSERVE_SERVER": server.address}
    health = subprocess.run([BIN / "clserve", "health"], env=by_address, capture_output=True)
    assert b"check that its name" in health.stderr
