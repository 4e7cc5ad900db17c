"""Several operations in one call."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _steps
from ._array_methods import ArrayMethods
from ._options import CallOptions, IndexOptions
from ._selection import Fetch, Selection
from ._steps import Columns, Step
from ._values import DeviceArray, FixedPoint, Index, Input, StepOutput
from ._where import Where
from ._wire import DTYPES, HostTensor

_READ_ONCE = (DeviceArray, Index, StepOutput, list, tuple, type(None))


class Pipeline(ArrayMethods[StepOutput, StepOutput, StepOutput]):
    """Steps that feed each other on one device, for `Client.run`.

    Each method adds a step, and takes the arguments of the Client's method of the same name,
    except for `keep` and the options of a call, which go to `Client.run`.
    Arrays, tensors and frames are read at each run, so they can be refilled between runs.
    """

    def __init__(self) -> None:
        # What makes each step, with the values that its inputs have at that moment.
        self._makers: list[Callable[[], Step]] = []

    def current_steps(self) -> list[Step]:
        return [make() for make in self._makers]

    def knn(
        self,
        points: Index | str | Input,
        queries: Input,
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
    ) -> tuple[StepOutput, StepOutput]:
        """Returns the indices and the distances."""
        selection = Selection(where, allow_ids, deny_ids, fetch, min_generation, at_generation)
        settings = k, max_distance, options, query_columns, point_columns, selection
        indices, distances = self._add(_steps.knn, [points, queries], *settings)
        return indices, distances

    def _apply(
        self,
        make: Callable[..., Step],
        inputs: list[Input],
        settings: list[Any],
        keep: bool | None,
        call: CallOptions,
    ) -> StepOutput:
        if keep or call:
            keyword = "keep" if keep else next(iter(call))
            raise TypeError(f"a step takes no {keyword!r}; a call's options go to Client.run")
        return self._add(make, inputs, *settings)[0]

    def _add(
        self, make: Callable[..., Step], inputs: list[Input], *settings: Any
    ) -> list[StepOutput]:
        id_arrays = [a for s in settings if isinstance(s, Selection) for a in s.id_arrays.values()]
        check_outputs_belong(self, inputs + id_arrays)
        step = make(*inputs, *settings)
        if id_arrays or any(_needs_reading_again(value, step) for value in inputs):
            # Lists and settings keep the values that they have now.
            inputs = [copy.deepcopy(v) if isinstance(v, list) else v for v in inputs]
            again = functools.partial(make, *inputs, *copy.deepcopy(settings))
            self._makers.append(functools.partial(_make_again, again, step.outputs))
        else:
            self._makers.append(lambda: step)
        specs = enumerate(step.outputs.values())
        return [StepOutput(self, len(self._makers) - 1, output, spec) for output, spec in specs]


def _make_again(make: Callable[[], Step], outputs: object) -> Step:
    step = make()
    # Later steps were made for these outputs, column names included.
    if step.outputs != outputs:
        raise ValueError(
            f"an input of a {step.method} step has changed its type, shape or columns since the "
            "step was added; make a new Pipeline"
        )
    return step


def _needs_reading_again(value: Input, step: Step) -> bool:
    """Whether `step` may hold only a copy of `value`, or a check of it, that a refill outdates."""
    if isinstance(value, FixedPoint):
        return _needs_reading_again(value.array, step)
    if type(value) is np.ndarray:
        held = (source.array for source in step.inputs.values() if isinstance(source, HostTensor))
        is_held = any(np.may_share_memory(value, array) for array in held)
        return not is_held or value.dtype not in DTYPES.values()
    return not (np.isscalar(value) or isinstance(value, _READ_ONCE))


def check_outputs_belong(pipeline: Pipeline, values: Iterable[object]) -> None:
    if any(isinstance(value, StepOutput) and value.pipeline is not pipeline for value in values):
        raise ValueError("a step's output can only be used with the pipeline that has the step")
