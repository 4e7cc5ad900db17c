"""scikit-learn's names for metrics and algorithms, and what it demands of an estimator's input.

Its own checks look for certain words in errors, so the messages here have those words.
"""

from __future__ import annotations

import importlib.util
import re
from typing import Any

import numpy as np

from ._errors import ConversionError
from ._fitted import minkowski
from ._options import Algorithm
from ._values import Input, host_tensor
from ._wire import HostTensor

# scikit-learn's and bufferkdtree's names.
ALGORITHMS: dict[str, Algorithm | None] = {
    "auto": None,
    "ball_tree": None,
    "brute": "brute_force",
    "brute_force": "brute_force",
    "kd_tree": "kd_tree",
    "buffer_kd_tree": "kd_tree",
}
_METRICS = {
    "minkowski": "minkowski",
    "p": "minkowski",
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "squared_euclidean",
    "squared_euclidean": "squared_euclidean",
    "manhattan": "manhattan",
    "cityblock": "manhattan",
    "l1": "manhattan",
    "chebyshev": "chebyshev",
    "infinity": "chebyshev",
    "haversine": "haversine",
    "hamming": "hamming",
    "cosine": "cosine",
    "inner_product": "inner_product",
}
# The classes of those DistanceMetric objects that have no parameters.
_METRIC_CLASS = re.compile(r"(Euclidean|Manhattan|Chebyshev|Haversine|Hamming)Distance(32|64)")


class NotFittedError(ValueError, AttributeError):
    """Has the bases of scikit-learn's exception of the same name, for when that is absent."""


def not_fitted_error() -> Exception:
    message = "this NearestNeighbors is not fitted yet; call fit first"
    if importlib.util.find_spec("sklearn") is None:
        return NotFittedError(message)
    from sklearn import exceptions

    error: Exception = exceptions.NotFittedError(message)
    return error


def choose(field: str, value: object, accepted: dict[Any, Any]) -> Any:
    if value not in accepted:
        raise ValueError(f"{field} is {value!r}; it must be one of {list(accepted)}")
    return accepted[value]


def metric_options(
    metric: object, p: float, metric_params: dict[str, Any] | None
) -> dict[str, Any]:
    """The fields of IndexOptions for an estimator's parameters."""
    if named := _METRIC_CLASS.fullmatch(type(metric).__name__):
        metric = named[1].lower()
    name = choose("metric", metric, _METRICS)
    params = {key: value for key, value in (metric_params or {}).items() if value is not None}
    p = params.pop("p", p)
    if params:
        raise ValueError(f"metric_params has {list(params)}; the only one supported is 'p'")
    return minkowski(p) if name == "minkowski" else {"metric": name}


def read_samples(X: Input) -> HostTensor:
    try:
        matrix = host_tensor(X, "X")
    except ConversionError as error:
        if "dtype complex" in str(error):
            raise ConversionError(f"Complex data not supported: {error}") from None
        if "holds an object" in str(error):
            rule = "the argument must be free of any string or object that is not a number"
            raise ConversionError(f"{rule}: {error}") from None
        raise
    shape = matrix.array.shape
    if len(shape) != 2:
        raise ValueError(f"X has shape {shape}. Reshape your data to [samples, features]")
    if not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return matrix


def packed_bits(samples: Any) -> Any:
    if samples.dtype != bool:
        raise ValueError(
            f"metric is 'hamming', which takes only booleans, and X has dtype {samples.dtype}; "
            "for bits that are packed in bytes, use Client.knn"
        )
    return np.packbits(samples, axis=1)
