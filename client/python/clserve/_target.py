"""What a gRPC target says of where its servers are."""

from __future__ import annotations

import ipaddress
import socket
from urllib.parse import unquote

_ADDRESS_SCHEMES = ("ipv4:", "ipv6:")
_SOCKET_SCHEMES = ("unix:", "unix-abstract:")
# gRPC's, for a target that gives none.
_DEFAULT_PORT = "443"
_DNS_PORT = 53


def _endpoints(target: str) -> list[str]:
    """Each HOST:PORT in a target that is not a Unix socket."""
    scheme = next((s for s in (*_ADDRESS_SCHEMES, "dns:") if target.startswith(s)), "")
    path = target.removeprefix(scheme)
    if scheme and path.startswith("//"):
        path = path[2:].partition("/")[2]
    path = unquote(path.removeprefix("/"))
    return path.split(",") if scheme in _ADDRESS_SCHEMES else [path]


def _split(endpoint: str) -> tuple[str, str]:
    """The host and the port, which may be empty."""
    if endpoint.startswith("["):
        host, _, port = endpoint[1:].partition("]")
        return host, port.removeprefix(":")
    host, _, port = endpoint.partition(":")
    return (endpoint, "") if ":" in port else (host, port)


def _name_server(target: str) -> str:
    """That of dns://SERVER/HOST:PORT, and empty for any other target."""
    return target.split("/")[2] if target.startswith("dns://") else ""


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
    if _name_server(target):
        return False
    return all(_is_loopback(_split(endpoint)[0]) for endpoint in _endpoints(target))


def authority_of(target: str) -> str:
    """The HOST:PORT in a target, whose host a server's certificate must have.

    Empty if the target lists addresses or names a Unix socket.
    """
    return "" if target.startswith(_SOCKET_SCHEMES + _ADDRESS_SCHEMES) else _endpoints(target)[0]


def _ask_name_server(name_server: str, host: str, seconds: float) -> list[str]:
    # Importing this takes longer than a hundred calls, and few targets need it.
    import dns.exception
    import dns.resolver

    address, port = _split(name_server)
    resolver = dns.resolver.make_resolver_at(address, int(port or _DNS_PORT))
    try:
        return list(resolver.resolve_name(host, lifetime=seconds).addresses())
    except dns.exception.DNSException:
        return []


def _look_up(host: str) -> list[str]:
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


def addresses_of(target: str, seconds: float) -> list[str]:
    """A target for each address that `target` stands for now. Empty if it cannot be looked up.

    grpcio does not say which address answered a call, so names are looked up here as well.
    """
    if target.startswith(_SOCKET_SCHEMES):
        return [target]
    endpoints = _endpoints(target)
    if target.startswith(_ADDRESS_SCHEMES):
        return [f"{target.partition(':')[0]}:{endpoint}" for endpoint in endpoints]
    host, port = _split(endpoints[0])
    name_server = _name_server(target)
    found = _ask_name_server(name_server, host, seconds) if name_server else _look_up(host)
    port = port or _DEFAULT_PORT
    return [f"ipv6:[{ip}]:{port}" if ":" in ip else f"ipv4:{ip}:{port}" for ip in found]
