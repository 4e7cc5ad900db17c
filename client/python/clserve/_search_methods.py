"""The searches, declared once for a Client, which runs them, and a Pipeline."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from . import _searches
from ._options import CallOptions, IndexOptions
from ._searches import Layout, Points, Weights
from ._selection import Fetch, Selection
from ._steps import Columns, Step
from ._values import Input
from ._where import Where

if TYPE_CHECKING:
    from typing_extensions import Unpack

# What `knn` gives, what `radius` gives, and what the two searches for counts give.
KnnT = TypeVar("KnnT")
RadiusT = TypeVar("RadiusT")
CountsT = TypeVar("CountsT")


class SearchMethods(abc.ABC, Generic[KnnT, RadiusT, CountsT]):
    """A Client takes a search that is too large for one call in batches, unless it is kept."""

    @abc.abstractmethod
    def _search(
        self,
        name: str,
        make: Callable[..., Step],
        inputs: list[Input],
        settings: list[Any],
        keep: bool,
        call: CallOptions,
    ) -> Any:
        """Runs or adds the step `make(*inputs, *settings)`, for the method `name`."""

    def knn(
        self,
        points: Points,
        queries: Input | None,
        k: int,
        *,
        max_distance: float | None = None,
        options: IndexOptions | None = None,
        query_columns: Columns = None,
        point_columns: Columns = None,
        where: Where | None = None,
        allow_ids: Input | None = None,
        deny_ids: Input | None = None,
        fetch: Fetch = None,
        min_generation: int | None = None,
        at_generation: int | None = None,
        return_sums: bool = False,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> KnnT:
        """The exact `k` nearest of `points`: an Index, its name, or an array with `options`.

        Places with no neighbour, or none within `max_distance`, have index -1 at infinite distance.
        Coordinates are matched by name if both sides have names, and otherwise by position.
        `query_columns` and `point_columns` give names to an array, or replace a frame's.

        Args:
            queries: None makes each row that is searched a query, left out of its own result.
            where: only rows whose attributes meet this condition, in MongoDB's language.
            allow_ids, deny_ids: only rows with these ids; no rows with these.
            fetch: the attributes that the result has for each neighbour, or True for all.
            min_generation, at_generation: at least this generation answers; exactly this one.
            return_sums: fill the result's `sums`, by which results can be merged exactly.
        """
        selection = Selection(where, allow_ids, deny_ids, fetch, min_generation, at_generation)
        layout = Layout(options, query_columns, point_columns)
        settings = [k, max_distance, return_sums, layout, selection]
        found = self._search("knn", _searches.knn, [points, queries], settings, keep, call)
        return cast(KnnT, found)

    def radius(
        self,
        points: Points,
        queries: Input | None,
        r: Input,
        *,
        sort: bool = True,
        distances: bool = True,
        options: IndexOptions | None = None,
        query_columns: Columns = None,
        point_columns: Columns = None,
        where: Where | None = None,
        allow_ids: Input | None = None,
        deny_ids: Input | None = None,
        fetch: Fetch = None,
        min_generation: int | None = None,
        at_generation: int | None = None,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> RadiusT:
        """For each query, every point at a distance of at most `r`. Other arguments are `knn`'s.

        Args:
            r: one number, or one for each query. An inner product must be at least this.
            sort: False leaves each list in any order, and not nearest first.
            distances: False leaves those out.
        """
        selection = Selection(where, allow_ids, deny_ids, fetch, min_generation, at_generation)
        settings = [sort, distances, Layout(options, query_columns, point_columns), selection]
        found = self._search("radius", _searches.radius, [points, queries, r], settings, keep, call)
        return cast(RadiusT, found)

    def radius_counts(
        self,
        points: Points,
        queries: Input | None,
        r: Input,
        *,
        options: IndexOptions | None = None,
        query_columns: Columns = None,
        point_columns: Columns = None,
        where: Where | None = None,
        allow_ids: Input | None = None,
        deny_ids: Input | None = None,
        min_generation: int | None = None,
        at_generation: int | None = None,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> CountsT:
        """The length of each list that `radius` would give, as int64.

        If `queries` is None, the array also has `query_ids` and `query_indices`.
        """
        selection = Selection(where, allow_ids, deny_ids, None, min_generation, at_generation)
        inputs = [points, queries, r]
        settings = [Layout(options, query_columns, point_columns), selection]
        found = self._search("radius_counts", _searches.radius_counts, inputs, settings, keep, call)
        return cast(CountsT, found)

    def pair_counts(
        self,
        points: Points,
        queries: Input | None,
        edges: Input,
        *,
        weights: tuple[Weights, Weights] | Weights = None,
        options: IndexOptions | None = None,
        query_columns: Columns = None,
        point_columns: Columns = None,
        where: Where | None = None,
        allow_ids: Input | None = None,
        deny_ids: Input | None = None,
        min_generation: int | None = None,
        at_generation: int | None = None,
        keep: bool = False,
        **call: Unpack[CallOptions],
    ) -> CountsT:
        """How many ordered pairs of a query and a point have `edges[i] < distance <= edges[i + 1]`.

        Args:
            weights: a tuple of the points' and the queries'. Each is an array, the name of an
                attribute of the index, or None for ones. If `queries` is None, one array or name
                serves both sides. A pair then counts as the product of its weights, in float64.
        """
        selection = Selection(where, allow_ids, deny_ids, None, min_generation, at_generation)
        inputs = [points, queries, edges, *_searches.weights_by_side(weights, queries is not None)]
        settings = [Layout(options, query_columns, point_columns), selection]
        found = self._search("pair_counts", _searches.pair_counts, inputs, settings, keep, call)
        return cast(CountsT, found)
