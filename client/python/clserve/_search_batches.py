"""Takes a search that is too large for one call in batches of queries, at one generation.

The result is allocated once and each batch is copied into it, so this process holds the result and
one batch. docs/reference/clients.md has the policy, which the C++ library shares.
"""

from __future__ import annotations

import bisect
import dataclasses
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from . import _policy, _searches, _slice
from ._errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
)
from ._generations import restart_if_collected
from ._options import decode_index_options
from ._progress import Progress
from ._records import Execution
from ._results import KnnResult, RadiusResult, own_counts
from ._steps import Step
from ._values import DeviceArray, Index, Operand
from ._wire import HostArray, HostTensor, Message, Spec, copy_of, pb

# Runs a step in one call, and keeps its results on the server or not.
RunStep: TypeAlias = Callable[[Step, bool], Any]
# Takes the points, and the `options` and `columns` of `Client.create_index`.
MakeIndex: TypeAlias = Callable[..., Index]
# The bytes that the queries before a given one take, with their results.
_Cost: TypeAlias = Callable[[int], int]

# The inputs that have a row for each query.
_PER_QUERY = ("queries", "radii")
_PHASES = ("queue_seconds", "copy_in_seconds", "compute_seconds", "copy_out_seconds")
# An index and a distance, at their widest.
_NEIGHBOUR_BYTES = 16


def can_divide(step: Step) -> bool:
    """Whether batches give the result of one call, bit for bit.

    Weighted pair counts do not, since each batch's sums would be rounded. Nor are pair counts
    divided if the rows are their own queries, as their response does not say how many there are.
    """
    if step.method != "PairCounts":
        return True
    counts = step.outputs["counts"]
    return "queries" in step.inputs and counts is not None and counts.dtype.kind == "i"


def search(step: Step, run: RunStep, make_index: MakeIndex | None) -> tuple[Any, Execution]:
    """Runs a search in batches. `make_index` is None if the call may not make handles."""
    # With a temporary index, the points are sent and prepared once and not for each batch. If the
    # server has no room for one, or a proxy hides the server that has it, the search does without.
    if make_index and "points" in step.inputs and (indexed := _with_index(step, make_index)):
        with suppress(FailedPreconditionError):
            result, execution = _Batches(run).search(indexed)
            if hasattr(result, "generation"):
                result.generation = 0
            return result, execution
    return restart_if_collected(step.request, lambda: _Batches(run).search(step))


def _with_index(step: Step, make_index: MakeIndex) -> Step | None:
    """Indexes the step's points, and returns a step that searches the index. None if no room."""
    request, inputs = copy_of(step.request), dict(step.inputs)
    points = inputs.pop("points")
    try:
        index = make_index(
            points.array if isinstance(points, HostTensor) else points,
            options=decode_index_options(request.options),
            columns=request.point_columns,
        )
    except ResourceExhaustedError:
        return None
    request.ClearField("options")
    request.ClearField("point_columns")
    request.index = index.name
    return dataclasses.replace(step, request=request, inputs=inputs, index=index)


def _check_fits_this_host(size: float, finding: str) -> None:
    """Refuses a result of `size` bytes. `finding` starts the message, as in "the results take"."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > memory:
        raise ResourceExhaustedError(
            f"{finding} {size / 2**30:,.1f} GiB, and this host has {memory / 2**30:,.1f} GiB; "
            "ask for fewer queries or neighbours at a time"
        )


class _Joined:
    """Arrays that are filled batch by batch. Each is allocated when its first rows come."""

    def __init__(self) -> None:
        self.arrays: dict[str, HostArray] = {}

    def place(self, batch: dict[str, Any], first: int, total: int) -> None:
        for name, rows in batch.items():
            if rows is not None:
                if name not in self.arrays:
                    self.arrays[name] = np.empty((total, *rows.shape[1:]), rows.dtype)
                self.arrays[name][first : first + len(rows)] = rows


def _fields(result: object, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name, None) for name in names}


class _Batches:
    """One try at a whole search. The first call fixes the generation of all the others."""

    def __init__(self, run: RunStep) -> None:
        self._run = run
        self._generation = 0
        self._total = 0
        self._execution = Execution("", 0.0, 0.0, 0.0, 0.0, 1)

    def search(self, step: Step) -> tuple[Any, Execution]:
        result: Any
        if step.method == "Knn":
            result = self._neighbours(step)
        elif step.method == "PairCounts":
            result = sum(counts for _, counts in self._each(step, self._even_cost(step, 0)))
        else:
            result = self._counts(step) if step.request.counts_only else self._lists(step)
        return result, self._execution

    def _neighbours(self, step: Step) -> KnnResult[HostArray]:
        joined, attributes, rescanned = _Joined(), _Joined(), 0
        names = "indices", "distances", "sums", "_string_ids", "query_indices", "query_ids"
        for first, batch in self._each(step, self._even_cost(step, step.request.k)):
            if not first:
                row_bytes = batch.indices.nbytes + batch.distances.nbytes
                _check_fits_this_host(row_bytes * self._total, "the results take")
            joined.place(_fields(batch, *names), first, self._total)
            attributes.place(batch.attributes, first, self._total)
            rescanned += batch.rescanned_queries
        result: KnnResult[HostArray] = self._whole(batch, joined, attributes)
        result.rescanned_queries = rescanned
        return result

    def _counts(self, step: Step, entry_bytes: int = 0) -> HostArray:
        """Counts each query's neighbours.

        If their lists are to follow, `entry_bytes` is the size of one neighbour. The count then
        stops with an error as soon as it shows that the lists would not fit this host.
        """
        joined, pairs = _Joined(), 0
        for first, batch in self._each(step, self._even_cost(step, 1)):
            own = _fields(batch, "query_indices", "query_ids")
            joined.place({"counts": batch} | own, first, self._total)
            pairs += int(batch.sum())
            finding = f"the lists of the first {first + len(batch):,} queries take"
            _check_fits_this_host(pairs * entry_bytes, finding)
            if entry_bytes and not first and self._total >= _policy.FEWEST_SAMPLED_QUERIES:
                self._check_a_sample(step, entry_bytes)
        counts = joined.arrays.pop("counts")
        return own_counts(counts, **joined.arrays) if joined.arrays else counts

    def _check_a_sample(self, step: Step, entry_bytes: int) -> None:
        """Counts for a few queries first, and gives up early if the lists are far too large."""
        places = np.linspace(0, self._total - 1, _policy.SAMPLED_QUERIES, dtype=np.int64)
        median = np.median([self._call(step, int(place), 1)[0] for place in places])
        least = median * self._total * entry_bytes / _policy.SAMPLE_MARGIN
        _check_fits_this_host(least, "going by a sample of the queries, the lists take over")

    def _lists(self, step: Step) -> RadiusResult[HostArray]:
        least_entry_bytes = 8 if step.request.omit_distances else 12
        counts = self._counts(_searches.counts_of(step), least_entry_bytes)
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        of_queries, pairs = self._even_cost(step, 1), int(offsets[-1])

        def cost(end: int) -> int:
            return of_queries(end) + int(offsets[end]) * _NEIGHBOUR_BYTES

        joined, attributes = _Joined(), _Joined()
        for first, batch in self._each(step, cost):
            lists = _fields(batch, "indices", "distances", "_string_ids")
            joined.place(lists, offsets[first], pairs)
            attributes.place(batch.attributes, offsets[first], pairs)
        joined.arrays |= {"offsets": offsets} | _fields(counts, "query_indices", "query_ids")
        result: RadiusResult[HostArray] = self._whole(batch, joined, attributes)
        return result

    def _whole(self, last_batch: Any, joined: _Joined, attributes: _Joined) -> Any:
        return dataclasses.replace(
            last_batch, execution=self._execution, attributes=attributes.arrays, **joined.arrays
        )

    @staticmethod
    def _even_cost(step: Step, neighbours: int) -> _Cost:
        queries = step.inputs["queries"].spec if "queries" in step.inputs else None
        row_bytes = queries._replace(shape=queries.shape[1:]).nbytes if queries else 0
        return lambda end: end * (row_bytes + neighbours * _NEIGHBOUR_BYTES)

    def _each(self, step: Step, cost: _Cost) -> Iterator[tuple[int, Any]]:
        """Yields the number of each batch's first query, and its result, for one batch or more."""
        # The first query goes alone. If the server refuses even that, smaller batches cannot help.
        yield 0, self._call(step, 0, 1)
        done, limit = 1, min(cost(self._total) // 2, _policy.SEARCH_BATCH_BYTES)
        is_counting = step.method == "PairCounts" or getattr(step.request, "counts_only", False)
        with Progress("counting" if is_counting else "searching") as progress:
            while done < self._total:
                progress.update(done, self._total)
                most = max(done * _policy.SEARCH_BATCH_GROWTH, _policy.FIRST_SEARCH_QUERIES)
                ends = range(done + 1, min(done + most, self._total) + 1)
                count = max(bisect.bisect(ends, cost(done) + limit, key=cost), 1)
                try:
                    batch = self._call(step, done, count)
                except ResourceExhaustedError:
                    if count == 1:
                        raise
                    limit = (cost(done + count) - cost(done)) // 2
                    continue
                except InvalidArgumentError as error:
                    message = f"in the batch that starts at query {done}: {error}"
                    raise InvalidArgumentError(message) from None
                yield done, batch
                done += count

    def _call(self, step: Step, first: int, count: int) -> Any:
        request, inputs = copy_of(step.request), dict(step.inputs)
        if self._generation:
            request.freshness.CopyFrom(pb.Freshness(at_generation=self._generation))
        if request.HasField("own_rows"):
            request.own_rows.first, request.own_rows.count = first, count
        for field in _PER_QUERY:
            if field in inputs:
                inputs[field] = self._rows_of(inputs[field], slice(first, first + count))
        outputs = step.outputs
        if step.method != "PairCounts":
            outputs = {name: _resized(name, spec, count) for name, spec in outputs.items()}

        def finish(arrays: list[Any], response: Message, execution: Execution) -> Any:
            self._note(step, response, execution)
            return step.finish(arrays, response, execution)

        batch = Step(step.method, request, inputs, outputs, finish, step.index)
        return self._run(batch, False)

    def _rows_of(self, source: Operand, rows: slice) -> Operand:
        if isinstance(source, DeviceArray):
            sliced: DeviceArray = self._run(_slice.strided_slice(source, rows), True)
            return sliced
        assert isinstance(source, HostTensor)
        array = source.array[rows]
        return HostTensor(source.spec._replace(shape=array.shape), array)

    def _note(self, step: Step, response: Message, execution: Execution) -> None:
        specs = {field: step.inputs[field].spec for field in _PER_QUERY if field in step.inputs}
        rows = {field: spec.shape[0] for field, spec in specs.items() if spec}
        self._total = (
            response.own_rows.total if step.request.HasField("own_rows") else rows["queries"]
        )
        if rows.get("radii", self._total) != self._total:
            raise InvalidArgumentError(
                f"r has {rows['radii']} values; it must have one for each of {self._total} queries"
            )
        self._generation = response.generation
        self._execution.device = execution.device
        for phase in _PHASES:
            setattr(
                self._execution, phase, getattr(self._execution, phase) + getattr(execution, phase)
            )


def _resized(name: str, spec: Spec | None, queries: int) -> Spec | None:
    """The predicted output `name` of a search, changed to suit a batch of this many queries."""
    rows = queries + 1 if name == "offsets" else queries
    return spec and spec._replace(shape=(rows, *spec.shape[1:]))
