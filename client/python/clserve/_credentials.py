"""A client's token and TLS settings, from its arguments and the environment."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import grpc

from ._arrays import truth
from ._target import is_on_this_host

PemFile: TypeAlias = str | os.PathLike[str] | None


class Credentials(NamedTuple):
    token: str | None
    # A grpc.ChannelCredentials, or None for a connection in the clear.
    tls: Any


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def _load_tls(tls: bool, ca: PemFile, cert: PemFile, key: PemFile) -> Any:
    ca = ca or os.environ.get("CLSERVE_TLS_CA") or None
    cert = cert or os.environ.get("CLSERVE_CLIENT_CERT") or None
    key = key or os.environ.get("CLSERVE_CLIENT_KEY") or None
    if (cert is None) != (key is None):
        raise ValueError("tls_cert and tls_key must be given together")
    if not tls and not _is_set("CLSERVE_TLS") and ca is None and cert is None:
        return None
    files = [None if path is None else Path(path).read_bytes() for path in (ca, key, cert)]
    return grpc.ssl_channel_credentials(*files)


def load_credentials(
    target: str,
    token: str | None,
    tls: bool,
    ca: PemFile,
    cert: PemFile,
    key: PemFile,
    insecure: bool,
) -> Credentials:
    """Takes the arguments of Client. Refuses a token that would cross a network in the clear."""
    token = os.environ.get("CLSERVE_TOKEN") if token is None else token
    if token and not (token.isascii() and token.isprintable() and " " not in token):
        raise ValueError("token must be one line of printable ASCII, with no space or line ending")
    insecure = truth(insecure, "insecure")
    credentials = Credentials(token, _load_tls(truth(tls, "tls"), ca, cert, key))
    exposed = token and credentials.tls is None and not is_on_this_host(target)
    if exposed and not insecure and not _is_set("CLSERVE_CLIENT_INSECURE"):
        raise ValueError(
            f"the token would travel to {target} unencrypted; use TLS, or on a network that you "
            "trust pass insecure=True or set CLSERVE_CLIENT_INSECURE=1"
        )
    return credentials
