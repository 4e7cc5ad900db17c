"""A gRPC proxy that stands for a load balancer, a distant host or a busy server."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from clserve._wire import pb

UNLIMITED = [("grpc.max_receive_message_length", -1)]


@dataclass
class SeenCall:
    method: str
    peer: str
    metadata: dict
    requests: list

    @property
    def sizes(self):
        return [len(request) for request in self.requests]


class Proxy(grpc.GenericRpcHandler):
    """Forwards each call to the next of `backends`, and records it in `calls`.

    It reports `shm_socket` as the server's. `intercept(call, context)` may abort or delay a call,
    and `intercept_reply` may do so once the server has answered it. `intercept_message(call,
    context)` may do so before each message of that answer.
    """

    def __init__(self, backends, shm_socket):
        self.calls = []
        self.intercept = lambda call, context: None
        self.intercept_reply = lambda call, context: None
        self.intercept_message = lambda call, context: None
        self._shm_socket = shm_socket
        self._channels = [grpc.insecure_channel(address, UNLIMITED) for address in backends]
        self._turns = itertools.cycle(self._channels)
        self._server = grpc.server(ThreadPoolExecutor(16), [self], options=UNLIMITED)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._server.stop(0).wait()
        for channel in self._channels:
            channel.close()

    def seen(self, method):
        return [call for call in self.calls if call.method == method]

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._forward(details.method, requests, context)
        )

    def _forward(self, path, requests, context):
        metadata = {k: v for k, v in context.invocation_metadata() if k != "user-agent"}
        requests = list(requests)
        call = SeenCall(path.rpartition("/")[2], context.peer(), metadata, requests)
        self.calls.append(call)
        self.intercept(call, context)
        forward = next(self._turns).stream_stream(path)
        try:
            responses = list(forward(iter(requests), metadata=tuple(metadata.items())))
        except grpc.RpcError as error:
            context.set_trailing_metadata(error.trailing_metadata() or ())
            context.abort(error.code(), error.details())
        self.intercept_reply(call, context)
        for response in responses:
            self.intercept_message(call, context)
            yield self._relocate(response) if call.method == "GetServerInfo" else response

    def _relocate(self, encoded):
        info = pb.GetServerInfoResponse.FromString(encoded)
        info.shm_socket = self._shm_socket
        return info.SerializeToString()
