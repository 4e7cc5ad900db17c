"""What the tests of the clients' policy share."""

import itertools

import grpc
import pytest

from clserve._wire import pb

KIB = 1 << 10
MIB = 1 << 20


class Failure(Exception):
    """A failed call, as "CODE: message"."""


def fails_with(pattern):
    return pytest.raises(Failure, match=f"^{pattern}")


def refusal(method, turns=None, code="UNAVAILABLE", advice=None, message="no luck"):
    """A Proxy's interceptor that fails those calls of `method`, counted from 1, or all of them."""
    count = itertools.count(1)

    def intercept(call, context):
        if call.method == method and (turns is None or next(count) in turns):
            context.set_trailing_metadata([("clserve-retry", advice)] if advice else [])
            context.abort(grpc.StatusCode[code], message)

    return intercept


def both(*servers):
    """The target of several servers or proxies."""
    return "ipv4:" + ",".join(server.address for server in servers)


def server_of(handle):
    return handle[1:].partition(":")[0]


def changes(proxy, method):
    kind = getattr(pb, f"{method}Request")
    return [kind.FromString(call.requests[0]).change for call in proxy.seen(method)]
