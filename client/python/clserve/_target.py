"""What a gRPC target says of where its servers are."""

from __future__ import annotations

import ipaddress
from urllib.parse import unquote

_ADDRESS_SCHEMES = ("ipv4:", "ipv6:")
_SOCKET_SCHEMES = ("unix:", "unix-abstract:")


def _endpoints(target: str) -> list[str]:
    """Each HOST:PORT in a target that is not a Unix socket."""
    scheme = next((s for s in (*_ADDRESS_SCHEMES, "dns:") if target.startswith(s)), "")
    path = target.removeprefix(scheme)
    if scheme and path.startswith("//"):
        path = path[2:].partition("/")[2]
    path = unquote(path.removeprefix("/"))
    return path.split(",") if scheme in _ADDRESS_SCHEMES else [path]


def _host(endpoint: str) -> str:
    if endpoint.startswith("["):
        return endpoint[1:].partition("]")[0]
    return endpoint.partition(":")[0] if endpoint.count(":") == 1 else endpoint


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    # Connecting to the unspecified address, which a server may print as its own, stays on the host.
    return address.is_loopback or address.is_unspecified


def is_on_this_host(target: str) -> bool:
    """Whether calls to `target` are sure never to reach a network. It looks up no name."""
    if target.startswith(_SOCKET_SCHEMES):
        return True
    # A name server that the target chooses could give any address, even for "localhost".
    if target.startswith("dns://") and not target.startswith("dns:///"):
        return False
    return all(_is_loopback(_host(endpoint)) for endpoint in _endpoints(target))
