"""Uses a server through stubs from protoc and the documented handshake, with no client library."""

import mmap
import socket
import struct
import sys

import grpc
from clserve.v1 import compute_pb2, compute_pb2_grpc, transfer_pb2
from clserve.v1.histogram_pb2 import HistogramRequest
from clserve.v1.knn_pb2 import KnnRequest
from clserve.v1.radius_pb2 import PairCountsRequest, RadiusRequest

stub = compute_pb2_grpc.ComputeStub(grpc.insecure_channel(sys.argv[1]))


def tensor(dtype, code, shape, *elements):
    data = struct.pack(f"<{len(elements)}{code}", *elements)
    return {"tensor": {"dtype": dtype, "shape": shape, "data": data}}


def unpack(code, value):
    return [element for (element,) in struct.iter_unpack(f"<{code}", value.tensor.data)]


found = stub.Knn(
    KnnRequest(
        points=tensor("DATA_TYPE_FLOAT32", "f", [3, 1], 30, 20, 10),
        queries=tensor("DATA_TYPE_FLOAT32", "f", [1, 1], 0),
        k=2,
    )
)
assert (unpack("q", found.indices), unpack("f", found.distances)) == ([2, 1], [10, 20])

line = tensor("DATA_TYPE_FLOAT32", "f", [3, 1], 1, 3, 6)
lists = stub.Radius(RadiusRequest(points=line, own_rows={}, radius=3))
assert (unpack("q", lists.offsets), unpack("q", lists.indices)) == ([0, 1, 3, 4], [1, 0, 2, 1])
pairs = stub.PairCounts(PairCountsRequest(points=line, own_rows={}, edges=[0, 2, 5]))
assert unpack("q", pairs.counts) == [2, 4]

header = {"dtype": "DATA_TYPE_UINT8", "shape": [4]}
chunks = [{"header": header, "data": b"\1\2"}, {"data": b"\3\4"}]
handle = stub.Upload(transfer_pb2.UploadRequest(**chunk) for chunk in chunks).handle
steps = [
    {"slice": {"input": {"handle": handle}, "begin": [1], "end": [3]}},
    {"multiply": {"a": {"step": {"index": 0}}, "b": tensor("DATA_TYPE_UINT8", "B", [], 10)}},
]
[result] = stub.Run(compute_pb2.RunRequest(steps=steps)).results
assert unpack("B", result.multiply.product) == [20, 30]
download = stub.Download(transfer_pb2.DownloadRequest(handle=handle))
assert b"".join(chunk.data for chunk in download) == b"\1\2\3\4"
stub.Release(transfer_pb2.ReleaseRequest(handles=[handle]))

info = stub.GetServerInfo(compute_pb2.GetServerInfoRequest())
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(info.shm_socket)
    assert connection.recv(1024).decode() == f"clserve {info.server_id}\n"
    connection.sendall(b"4\n")
    answer, [memfd], _, _ = socket.recv_fds(connection, 1024, 1)
    mmap.mmap(memfd, 4)[:] = b"\0\2\2\2"
    shared = header | {"region": answer.decode().split()[1]}
    counts = stub.Histogram(HistogramRequest(input={"shared": shared})).counts
    assert unpack("Q", counts)[:4] == [1, 0, 3, 0]
