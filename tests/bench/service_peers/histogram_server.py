"""The server one would write in Python: gRPC in front of CuPy or NumPy, as the argument says.

It answers clserve's Histogram for inline uint8 tensors, so the same load tester can drive it.
"""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from clserve._wire import Spec, pb

arrays = importlib.import_module(sys.argv[1])


def histogram(request, _context):
    values = arrays.asarray(np.frombuffer(request.input.tensor.data, np.uint8))
    counts = arrays.bincount(values, minlength=256)
    response = pb.HistogramResponse(below=[0], above=[0], nan=[0])
    Spec(np.dtype("<u8"), counts.shape).write(response.counts.tensor)
    response.counts.tensor.data = counts.tobytes()
    return response


def main():
    arrays.bincount(arrays.zeros(4096, np.uint8), minlength=256)
    info = pb.GetServerInfoResponse(server_id="python", max_message_bytes=256 << 20)
    methods = {
        "Histogram": grpc.unary_unary_rpc_method_handler(
            histogram, pb.HistogramRequest.FromString, pb.HistogramResponse.SerializeToString
        ),
        "GetServerInfo": grpc.unary_unary_rpc_method_handler(lambda *_: info.SerializeToString()),
    }
    server = grpc.server(
        ThreadPoolExecutor(8),
        [grpc.method_handlers_generic_handler("clserve.v1.Compute", methods)],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
