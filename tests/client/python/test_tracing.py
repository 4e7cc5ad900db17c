"""The client under OpenTelemetry's instrumentation of gRPC."""

import asyncio

import numpy as np
import pytest

import clserve
import programs
from launcher import BIN

instrumentation = pytest.importorskip("opentelemetry.instrumentation.grpc")
tracing = pytest.importorskip("opentelemetry.sdk.trace")


@pytest.fixture
def tracer():
    provider, instrumentor = tracing.TracerProvider(), instrumentation.GrpcInstrumentorClient()
    instrumentor.instrument(tracer_provider=provider)
    yield provider.get_tracer(__name__)
    instrumentor.uninstrument()


def test_calls_of_every_kind_work_and_their_trace_reaches_the_log(tracer):
    points, values = np.eye(3), np.arange(500_000, dtype=np.float32)
    with (
        clserve.local("--log-level=debug", program=str(BIN / "clserved")) as client,
        tracer.start_as_current_span("job") as span,
    ):
        uploaded = client.upload(values, transport="stream")
        np.testing.assert_array_equal(client.download(uploaded, transport="stream"), values)
        (rows,) = client.scan_rows(client.create_index(points))
        np.testing.assert_array_equal(rows.points, points)
        found = asyncio.run(clserve.AsyncClient.of(client).knn(points, points, 1))
        assert found.indices.ravel().tolist() == [0, 1, 2]

        def is_logged():
            trace = f"00-{span.get_span_context().trace_id:032x}-"
            lines = client.server_log().splitlines()
            return any('operation="Knn"' in line and trace in line for line in lines)

        programs.eventually(is_logged)
