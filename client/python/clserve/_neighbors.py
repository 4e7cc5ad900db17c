"""A stand-in for scikit-learn's NearestNeighbors that searches on a clserve server."""

from __future__ import annotations

import inspect
from typing import Any, Literal

import numpy as np

from ._arrays import exact_reals, whole_number
from ._client import Client
from ._fitted import FittedPoints, order_by_index, split
from ._options import IndexOptions, Splitting
from ._results import RadiusResult
from ._sklearn_rules import (
    ALGORITHMS,
    choose,
    metric_options,
    not_fitted_error,
    packed_bits,
    read_samples,
)
from ._steps import coordinate_names
from ._values import Input
from ._wire import HostArray

Mode = Literal["connectivity", "distance"]

_SPLITTINGS: dict[str | None, Splitting | None] = {
    None: None,
    "cyclic": "cyclic",
    "longest": "longest_box",
    "longest_box": "longest_box",
}


def _points_of(X: Any) -> Input:
    """As in scikit-learn, a fitted estimator or a tree stands for its points."""
    if isinstance(X, NearestNeighbors):
        return X._fitted_samples()
    is_tree = type(X).__name__ in ("KDTree", "cKDTree", "BallTree")
    return np.asarray(X.data) if is_tree else X


class NearestNeighbors:
    """Exact nearest neighbours, with the interface of `sklearn.neighbors.NearestNeighbors`.

    It is also a transformer like `KNeighborsTransformer`, so it can feed an estimator that has
    `metric="precomputed"`. It keeps a copy of the fitted points, and builds its index again from
    that after its server has restarted or gone away, a fork or unpickling.

    Args:
        n_neighbors, radius: the defaults for searches.
        algorithm: "auto", "brute", "ball_tree" or "kd_tree" (also "buffer_kd_tree").
        metric: "minkowski" with `p`, "euclidean", "manhattan", "chebyshev", "sqeuclidean",
            "cosine", "haversine", "hamming" for booleans, or "inner_product".
        leaf_size, tree_depth, splitting_type: the tree's shape, by default the server's choice.
        float_type: "float" or "double" converts the points first; by default their type decides.
        target: the server's address, or a Client, for credentials and timeouts.
        device: a device selector.
        metric_params: may have `p`.
        n_jobs, verbose: accepted, and without effect.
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
        options = IndexOptions(
            **metric_options(self.metric, self.p, self.metric_params),
            algorithm=choose("algorithm", self.algorithm, ALGORITHMS),
            splitting=choose("splitting_type", self.splitting_type, _SPLITTINGS),
            leaf_size=self.leaf_size,
            tree_depth=self.tree_depth,
        )
        if options.algorithm == "kd_tree" and options.metric in ("haversine", "hamming"):
            raise ValueError(f"as in scikit-learn, kd_tree is not for {options.metric}; use 'auto'")
        dtype = choose("float_type", self.float_type, {None: None, "float": "f4", "double": "f8"})
        matrix = read_samples(_points_of(X))
        given, columns = matrix.array, coordinate_names(matrix, "X")
        if not len(given):
            raise ValueError(f"X has shape {given.shape}; it must have at least 1 sample")
        if options.metric == "hamming":
            fitted = FittedPoints(packed_bits(given), (), self.target, self.device)
        else:
            # scikit-learn gives float64 distances between booleans.
            points = np.array(given, dtype or ("f8" if given.dtype == bool else None), order="C")
            fitted = FittedPoints(points, columns, self.target, self.device)
        fitted.build(options)
        self._fitted, self._options, self._columns = fitted, options, columns
        self.__dict__.pop("feature_names_in_", None)
        if columns:
            self.feature_names_in_ = np.array(columns, object)
        self.n_samples_fit_, self.n_features_in_ = given.shape
        self.effective_metric_ = options.metric
        self.effective_metric_params_ = {} if options.p is None else {"p": options.p}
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
        queries, columns = self._queries(X)
        follows_brute_force = X is None and self.algorithm == "brute"
        indices, distances = self._ask(
            Client.knn, queries, k + follows_brute_force, query_columns=columns
        )
        if follows_brute_force:
            # scikit-learn's brute force finds k + 1 neighbours and removes the point itself. If
            # more than k equal points precede it, it is not among them, and the first is removed.
            ties = (distances[:, 0] == 0) & (distances[:, k] == 0)
            skips = ties & (indices[:, k] < np.arange(len(indices)))
            indices = np.where(skips[:, None], indices[:, 1:], indices[:, :k])
            distances = distances[:, :k].copy()
        return (self._reported(distances), indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Input | None = None, n_neighbors: int | None = None, mode: Mode = "connectivity"
    ) -> Any:
        """The neighbours as a `scipy.sparse.csr_matrix` of ones or distances. Needs SciPy."""
        is_weighted = self._has_distances(mode)
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(offsets, indices.ravel(), distances.ravel() if is_weighted else None)

    def radius_neighbors(
        self,
        X: Input | None = None,
        radius: Input | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Returns `distances, indices` or only the indices, with an array in each for each query.

        They are in the order of the indices, or with `sort_results` nearest first. `radius` may
        have one for each query. Without `X`, each fitted point's neighbours other than itself.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        offsets, indices, distances = self._within(X, radius, return_distance, sort_results)
        lists = split(indices, offsets)
        return (split(distances, offsets), lists) if return_distance else lists

    def radius_neighbors_graph(
        self,
        X: Input | None = None,
        radius: Input | None = None,
        mode: Mode = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Those neighbours as `kneighbors_graph` gives them. `sort_results` is for distances."""
        is_weighted = self._has_distances(mode)
        return self._graph(*self._within(X, radius, is_weighted, sort_results and is_weighted))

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
            choose("the parameter", name, self.get_params())
            setattr(self, name, value)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
        )

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = {k: v for k, v in self.get_params().items() if v != defaults[k].default}
        return f"NearestNeighbors({', '.join(f'{k}={v!r}' for k, v in changed.items())})"

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise not_fitted_error()

    def _checked_count(self, n_neighbors: int | None, without_self: bool) -> int:
        """The server would pad a longer list with -1, which scikit-learn takes for the last row."""
        self._check_fitted()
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

    def _fitted_samples(self) -> HostArray:
        self._check_fitted()
        if self._options.metric != "hamming":
            return self._fitted.points
        return np.unpackbits(self._fitted.points, axis=1, count=self.n_features_in_).view(bool)

    def _queries(self, X: Input | None) -> tuple[HostArray | None, tuple[str, ...] | None]:
        """As the index takes them, with the names of their columns."""
        if X is None:
            return None, None
        matrix = read_samples(X)
        rows, columns = matrix.array, coordinate_names(matrix, "X", bool(self._columns))
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if self._options.metric != "hamming":
            return rows, columns
        # Packed bits have no names, so they are matched here.
        if columns and self._columns:
            if set(columns) != set(self._columns):
                raise ValueError(f"X has the columns {columns}; those fitted are {self._columns}")
            rows = rows[:, [columns.index(name) for name in self._columns]]
        return packed_bits(rows), ()

    def _ask(self, search: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._fitted.ask(search, self._options, *arguments, **keywords)

    def _reported(self, distances: HostArray) -> HostArray:
        """scikit-learn's Hamming distance is the share of the coordinates that differ."""
        if self._options.metric != "hamming":
            return distances
        return distances.astype(np.float64) / int(self.n_features_in_)

    def _within(
        self, X: Input | None, radius: Input | None, distances: bool, sort: bool
    ) -> RadiusResult[HostArray]:
        self._check_fitted()
        queries, columns = self._queries(X)
        r = exact_reals(self.radius if radius is None else radius, "radius")
        if self._options.metric == "hamming":
            # scikit-learn's radius is a fraction of the coordinates, and the server's a number of
            # bits. A negative or NaN radius is passed on as it is, for the server to refuse.
            shares = self._reported(np.arange(self.n_features_in_ + 1))
            r = np.where(r >= 0, shares.searchsorted(r, "right") - 1, r)
        found: RadiusResult[HostArray] = self._ask(
            Client.radius, queries, r, sort=sort, distances=distances, query_columns=columns
        )
        if not sort:
            order_by_index(found, self.n_samples_fit_)
        if found.distances is not None:
            found.distances = self._reported(found.distances)
        return found

    def _has_distances(self, mode: Mode) -> bool:
        self._check_fitted()
        if mode not in ("connectivity", "distance"):
            raise ValueError(
                'Unsupported mode, must be one of "connectivity", or "distance" '
                f'but got "{mode}" instead'
            )
        if mode == "distance" and self._options.metric == "inner_product":
            raise ValueError(
                "metric is 'inner_product', for which larger means nearer, so a graph of distances "
                "would rank neighbours backwards; use metric='cosine' or mode='connectivity'"
            )
        return mode == "distance"

    def _graph(self, offsets: HostArray, indices: HostArray, distances: HostArray | None) -> Any:
        from scipy.sparse import csr_matrix

        weights = np.ones(len(indices)) if distances is None else distances
        return csr_matrix((weights, indices, offsets), (len(offsets) - 1, self.n_samples_fit_))
