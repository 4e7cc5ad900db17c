"""Client for clserve: exact k-NN, histograms and arithmetic on arrays on an OpenCL server."""

import pkgutil

from ._async_client import AsyncClient
from ._client import Client
from ._errors import (
    AbortedError,
    AlreadyExistsError,
    ConversionError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._kd_tree import KDTree, cKDTree
from ._local import local
from ._neighbors import NearestNeighbors
from ._options import IndexOptions, IntegerBins
from ._pipeline import Pipeline
from ._records import Device, Execution, Residence, ServerInfo
from ._results import HistogramddResult, HistogramResult, KnnResult, RadiusResult, Rows
from ._values import DeviceArray, FixedPoint, Index, StepOutput

# protoc puts a program's own stubs in clserve/v1/, which this package would otherwise hide.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "AsyncClient",
    "Client",
    "ConversionError",
    "DataLossError",
    "DeadlineExceededError",
    "Device",
    "DeviceArray",
    "Error",
    "Execution",
    "FailedPreconditionError",
    "FixedPoint",
    "HistogramResult",
    "HistogramddResult",
    "Index",
    "IndexOptions",
    "IntegerBins",
    "InvalidArgumentError",
    "KDTree",
    "KnnResult",
    "NearestNeighbors",
    "NotFoundError",
    "PermissionDeniedError",
    "Pipeline",
    "RadiusResult",
    "Residence",
    "ResourceExhaustedError",
    "Rows",
    "ServerInfo",
    "StepOutput",
    "UnauthenticatedError",
    "UnavailableError",
    "cKDTree",
    "local",
]
