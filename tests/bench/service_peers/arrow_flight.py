"""Arrow Flight moving a column of bytes: a client to import, and its server to run as a script."""

import functools

import numpy as np
import pyarrow as pa
from pyarrow import flight

BATCH_BYTES = 2 << 20


@functools.cache
def table_of(size):
    whole = pa.table({"data": np.ones(size, np.uint8)})
    return pa.Table.from_batches(whole.to_batches(BATCH_BYTES))


class Server(flight.FlightServerBase):
    def do_put(self, context, descriptor, reader, writer):
        reader.read_all()

    def do_get(self, context, ticket):
        return flight.RecordBatchStream(table_of(int(ticket.ticket)))


class Client:
    """One connection, which moves `size` bytes in each call."""

    def __init__(self, address, size):
        self._client = flight.connect(f"grpc://{address}")
        self._table = table_of(size)

    def upload(self):
        path = flight.FlightDescriptor.for_path("data")
        writer, _ = self._client.do_put(path, self._table.schema)
        with writer:
            writer.write_table(self._table)

    def download(self):
        self._client.do_get(flight.Ticket(str(self._table.num_rows))).read_all()


if __name__ == "__main__":
    server = Server("grpc://127.0.0.1:0")
    print(f"listening on 127.0.0.1:{server.port}", flush=True)
    server.serve()
