"""A stand-in for scikit-learn's NearestNeighbors that searches on a clserve server."""

from __future__ import annotations

import inspect
import os
from typing import Any, Literal, NamedTuple

import numpy as np

from ._arrays import whole_number
from ._client import Client
from ._errors import Error, FailedPreconditionError, NotFoundError, UnavailableError
from ._options import Algorithm, CallOptions, IndexOptions, Metric, Splitting
from ._steps import coordinate_names
from ._values import Index, Input, host_tensor
from ._wire import HostArray, HostTensor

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


def _matrix(values: Input) -> HostTensor:
    matrix = host_tensor(values, "X")
    if matrix.array.ndim != 2:
        raise ValueError(f"X has shape {matrix.array.shape}; it must be [samples, features]")
    return matrix


def _means_index_is_lost(failure: Error) -> bool:
    """Whether its server has restarted or gone away, or its lease has run out."""
    # A deadline that passes between tries has the last one's failure as its cause.
    for error in failure, failure.__cause__:
        if isinstance(error, UnavailableError):
            return error.advice != "later"
    return isinstance(failure, (FailedPreconditionError, NotFoundError))


class _Remote(NamedTuple):
    """The fitted points' index, and the process that can use it."""

    client: Client
    points: Index
    process: int


class NearestNeighbors:
    """Exact nearest neighbours, with the interface of `sklearn.neighbors.NearestNeighbors`.

    It is also a transformer like `KNeighborsTransformer`, so it can feed an estimator that has
    `metric="precomputed"`. It keeps a copy of the fitted points, and builds its index again from
    that after its server has restarted or gone away, a fork or unpickling.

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

    def fit(self, X: Input, y: object = None) -> NearestNeighbors:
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
        matrix = _matrix(X)
        given, columns = matrix.array, coordinate_names(matrix, "X")
        if not len(given):
            raise ValueError(f"X has shape {given.shape}; it must have at least 1 sample")
        # scikit-learn gives float64 distances between booleans.
        points = np.array(given, dtype or ("f8" if given.dtype == bool else None), order="C")
        self._remote: _Remote | None = self._build(self._connect(), points, options, columns)
        self._points, self._options, self._columns = points, options, columns
        self.__dict__.pop("feature_names_in_", None)
        if columns:
            self.feature_names_in_ = np.array(columns, object)
        self.n_samples_fit_, self.n_features_in_ = points.shape
        self.effective_metric_ = options.metric
        return self

    def kneighbors(
        self,
        X: Input | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> Any:
        """Returns `distances, indices`, nearest first, or only the indices.

        Without `X`, each fitted point's neighbours other than itself.
        """
        k = self._checked_count(n_neighbors, without_self=X is None)
        if X is None:
            indices, distances = self._search_without_self(k)
        else:
            queries = _matrix(X)
            columns = coordinate_names(queries, "X", meets_names=bool(self._columns))
            indices, distances = self._search(queries.array, columns, k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self,
        X: Input | None = None,
        n_neighbors: int | None = None,
        mode: Literal["connectivity", "distance"] = "connectivity",
    ) -> Any:
        """The neighbours as a `scipy.sparse.csr_matrix` of ones or distances. Needs SciPy."""
        from scipy.sparse import csr_matrix

        weighted = _choose("mode", mode, {"connectivity": False, "distance": True})
        if weighted and getattr(self, "effective_metric_", None) == "inner_product":
            raise ValueError(
                "metric is 'inner_product', for which larger means nearer, so a graph of distances "
                "would rank neighbours backwards; use metric='cosine' or mode='connectivity'"
            )
        distances, indices = self.kneighbors(X, n_neighbors)
        rows, k = indices.shape
        weights = distances.ravel() if weighted else np.ones(indices.size)
        starts = np.arange(0, indices.size + 1, k)
        return csr_matrix((weights, indices.ravel(), starts), shape=(rows, self.n_samples_fit_))

    def transform(self, X: Input) -> Any:
        """The graph of distances, with one more neighbour since a fitted point finds itself."""
        k = min(self._checked_count(None, without_self=False) + 1, self.n_samples_fit_)
        return self.kneighbors_graph(X, k, mode="distance")

    def fit_transform(self, X: Input, y: object = None) -> Any:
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

    def _checked_count(self, n_neighbors: int | None, without_self: bool) -> int:
        """The server would pad a longer list with -1, which scikit-learn takes for the last row."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this NearestNeighbors is not fitted yet; call fit first")
        k = whole_number(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        most = self.n_samples_fit_ - without_self
        if k < 1:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        if k > most:
            raise ValueError(
                f"Expected n_neighbors {'<' if without_self else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}; "
                f"it must be from 1 to {most}"
            )
        return k

    def _connect(self) -> Client:
        target = self.target
        return target._for_this_process() if isinstance(target, Client) else Client(target)

    def _build(
        self, client: Client, points: HostArray, options: IndexOptions, columns: tuple[str, ...]
    ) -> _Remote:
        index = client.create_index(
            points, options=options, columns=columns, **self._call_options()
        )
        return _Remote(client, index, os.getpid())

    def _search(
        self, queries: HostArray, columns: tuple[str, ...], k: int
    ) -> tuple[HostArray, HostArray]:
        def search(remote: _Remote) -> tuple[HostArray, HostArray]:
            call = self._call_options()
            found = remote.client.knn(remote.points, queries, k, query_columns=columns, **call)
            return found.indices, found.distances

        remote = self._remote
        if remote and remote.process == os.getpid():
            try:
                return search(remote)
            except Error as failure:
                if not _means_index_is_lost(failure):
                    raise
            # This client already knows which replicas do not answer.
            client = remote.client
        else:
            client = self._connect()
        self._remote = remote = self._build(client, self._points, self._options, self._columns)
        return search(remote)

    def _search_without_self(self, k: int) -> tuple[HostArray, HostArray]:
        indices, distances = self._search(self._points, self._columns, k + 1)
        is_self = indices == np.arange(len(indices))[:, None]
        # Enough duplicates crowd a point out of its own list; the farthest entry goes instead.
        is_self[~is_self.any(axis=1), -1] = True
        return indices[~is_self].reshape(-1, k), distances[~is_self].reshape(-1, k)
