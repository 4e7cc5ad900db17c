"""A stand-in for scikit-learn's NearestNeighbors that searches on a clserve server."""

from __future__ import annotations

import inspect
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ._client import Client
from ._options import Algorithm, CallOptions, IndexOptions, Metric, Splitting
from ._values import Index
from ._wire import HostArray

# scikit-learn's and bufferkdtree's names. Every algorithm gives the same answer.
_ALGORITHMS: dict[str, Algorithm | None] = {
    "auto": None,
    "ball_tree": None,
    "brute": "brute_force",
    "brute_force": "brute_force",
    "kd_tree": "kd_tree",
    "buffer_kd_tree": "kd_tree",
}
_METRICS: dict[str, Metric] = {
    "minkowski": "euclidean",
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "squared_euclidean",
    "squared_euclidean": "squared_euclidean",
    "cosine": "cosine",
    "inner_product": "inner_product",
}
_SPLITTINGS: dict[str | None, Splitting | None] = {
    None: None,
    "cyclic": "cyclic",
    "longest": "longest_box",
    "longest_box": "longest_box",
}


class NotFittedError(ValueError, AttributeError):
    """Has the bases of scikit-learn's exception of the same name."""


def _choose(field: str, value: str | None, accepted: dict[Any, Any]) -> Any:
    if value not in accepted:
        raise ValueError(f"{field} is {value!r}; it must be one of {list(accepted)}")
    return accepted[value]


def _matrix(values: ArrayLike) -> HostArray:
    if hasattr(values, "toarray"):
        raise TypeError("X is sparse; it must be dense, such as X.toarray()")
    array = np.asarray(values)
    if array.dtype.kind in "bO":
        array = array.astype(np.float64)
    if array.ndim != 2:
        raise ValueError(f"X has shape {array.shape}; it must be [samples, features]")
    return array


def _column_names(values: object) -> list[str] | None:
    """Those of a data frame, unless they are only its default numbers."""
    names = list(getattr(values, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


class NearestNeighbors:
    """Exact nearest neighbours, with the interface of `sklearn.neighbors.NearestNeighbors`.

    It is also a transformer like `KNeighborsTransformer`, so it can feed an estimator that has
    `metric="precomputed"`. Like theirs, it keeps a reference to the array given to `fit`.

    Args:
        n_neighbors: the default for searches.
        algorithm: "auto", "brute", or "kd_tree" (also "buffer_kd_tree").
        metric: "euclidean" (also "minkowski" with p=2), "sqeuclidean", "cosine", "inner_product".
        leaf_size, tree_depth, splitting_type: the tree's shape, by default the server's choice.
        float_type: "float" or "double" converts the points first; by default their type decides.
        target: the server's address, or a Client, for credentials and timeouts.
        device: a device selector.
        metric_params: None or empty, since none of these metrics has parameters.
        radius, n_jobs, verbose: accepted, and without effect, as `radius` is on `kneighbors`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        algorithm: str = "auto",
        metric: str = "minkowski",
        p: float = 2,
        leaf_size: int | None = None,
        tree_depth: int | None = None,
        splitting_type: str | None = None,
        float_type: Literal["float", "double"] | None = None,
        target: str | Client | None = None,
        device: str | None = None,
        radius: float | None = 1.0,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.metric = metric
        self.p = p
        self.leaf_size = leaf_size
        self.tree_depth = tree_depth
        self.splitting_type = splitting_type
        self.float_type = float_type
        self.target = target
        self.device = device
        self.radius = radius
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None) -> NearestNeighbors:
        """Builds an index of the rows of `X` on the server. `y` is ignored."""
        if self.metric == "minkowski" and self.p != 2:
            raise ValueError(f"p is {self.p}; the only Minkowski metric supported is p=2")
        if self.metric_params:
            raise ValueError(f"metric_params is {self.metric_params}; it must be None or empty")
        options = IndexOptions(
            _choose("metric", self.metric, _METRICS),
            _choose("algorithm", self.algorithm, _ALGORITHMS),
            _choose("splitting_type", self.splitting_type, _SPLITTINGS),
            self.leaf_size,
            self.tree_depth,
        )
        dtype = _choose("float_type", self.float_type, {None: None, "float": "f4", "double": "f8"})
        points = np.asarray(_matrix(X), dtype)
        self._remote: tuple[Client, Index] | None = self._build(points, options)
        self._points, self._options, self._columns = points, options, _column_names(X)
        self.n_samples_fit_, self.n_features_in_ = points.shape
        self.effective_metric_ = options.metric
        return self

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Returns `distances, indices`, nearest first, or only the indices.

        Without `X`, each fitted point's neighbours other than itself.
        """
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this NearestNeighbors is not fitted yet; call fit first")
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        most = self.n_samples_fit_ - (X is None)
        if not 1 <= k <= most:
            raise ValueError(f"n_neighbors is {k}; it must be from 1 to {most}")
        columns = _column_names(X)
        if columns and self._columns and columns != self._columns:
            raise ValueError(
                f"X has the columns {columns}; they must be {self._columns}, as in fit"
            )
        if X is None:
            indices, distances = self._search_without_self(k)
        else:
            indices, distances = self._search(_matrix(X), k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        mode: Literal["connectivity", "distance"] = "connectivity",
    ) -> Any:
        """The neighbours as a `scipy.sparse.csr_matrix` of ones or distances. Needs SciPy."""
        from scipy.sparse import csr_matrix

        weighted = _choose("mode", mode, {"connectivity": False, "distance": True})
        distances, indices = self.kneighbors(X, n_neighbors)
        rows, k = indices.shape
        weights = distances.ravel() if weighted else np.ones(indices.size)
        starts = np.arange(0, indices.size + 1, k)
        return csr_matrix((weights, indices.ravel(), starts), shape=(rows, self.n_samples_fit_))

    def transform(self, X: ArrayLike) -> Any:
        """The graph of distances, with one more neighbour since a fitted point finds itself."""
        k = min(self.n_neighbors + 1, getattr(self, "n_samples_fit_", 1))
        return self.kneighbors_graph(X, k, mode="distance")

    def fit_transform(self, X: ArrayLike, y: object = None) -> Any:
        return self.fit(X).transform(X)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> NearestNeighbors:
        for name, value in params.items():
            _choose("the parameter", name, self.get_params())
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_points")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own index at its first search."""
        return self.__dict__ | {"_remote": None} if self.__sklearn_is_fitted__() else self.__dict__

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = {k: v for k, v in self.get_params().items() if v != defaults[k].default}
        return f"NearestNeighbors({', '.join(f'{k}={v!r}' for k, v in changed.items())})"

    def _call_options(self) -> CallOptions:
        return {} if self.device is None else {"device": self.device}

    def _build(self, points: HostArray, options: IndexOptions) -> tuple[Client, Index]:
        client = self.target if isinstance(self.target, Client) else Client(self.target)
        return client, client.create_index(points, options=options, **self._call_options())

    def _search(self, queries: HostArray, k: int) -> tuple[HostArray, HostArray]:
        self._remote = self._remote or self._build(self._points, self._options)
        client, index = self._remote
        result = client.knn(index, queries, k, **self._call_options())
        return result.indices, result.distances

    def _search_without_self(self, k: int) -> tuple[HostArray, HostArray]:
        indices, distances = self._search(self._points, k + 1)
        is_self = indices == np.arange(len(indices))[:, None]
        # Enough duplicates crowd a point out of its own list; the farthest entry goes instead.
        is_self[~is_self.any(axis=1), -1] = True
        return indices[~is_self].reshape(-1, k), distances[~is_self].reshape(-1, k)
