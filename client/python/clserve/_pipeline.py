"""Several operations in one call."""

from __future__ import annotations

from collections.abc import Iterable

from numpy.typing import DTypeLike

from . import _steps
from ._options import IndexOptions, Overflow, Rounding
from ._steps import Axes, Bins, Range, Step
from ._values import Index, Input, Key, StepOutput


class Pipeline:
    """Steps that feed each other on one device, for `Client.run`.

    Each method adds a step, and takes the arguments of the Client's method of the same name. NumPy
    arrays are read at each run, so a pipeline can be run again after they have been refilled.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def histogram(
        self, values: Input, bins: Bins = None, range: Range = None, *, per_axis: Axes = ()
    ) -> StepOutput:
        return self._add(_steps.histogram(values, bins, range, per_axis))[0]

    def multiply(
        self,
        a: Input,
        b: Input,
        *,
        scale: float | None = None,
        dtype: DTypeLike | None = None,
        overflow: Overflow | None = None,
        rounding: Rounding | None = None,
    ) -> StepOutput:
        return self._add(_steps.multiply(a, b, scale, dtype, overflow, rounding))[0]

    def slice(self, values: Input, key: Key) -> StepOutput:
        return self._add(_steps.strided_slice(values, key))[0]

    def knn(
        self,
        points: Index | str | Input,
        queries: Input,
        k: int,
        *,
        max_distance: float | None = None,
        options: IndexOptions | None = None,
    ) -> tuple[StepOutput, StepOutput]:
        """Returns the indices and the distances."""
        indices, distances = self._add(_steps.knn(points, queries, k, max_distance, options))
        return indices, distances

    def _add(self, step: Step) -> list[StepOutput]:
        check_outputs_belong(self, step.inputs.values())
        self.steps.append(step)
        specs = enumerate(step.outputs.values())
        return [StepOutput(self, len(self.steps) - 1, output, spec) for output, spec in specs]


def check_outputs_belong(pipeline: Pipeline, values: Iterable[object]) -> None:
    if any(isinstance(value, StepOutput) and value.pipeline is not pipeline for value in values):
        raise ValueError("a step's output can only be used with the pipeline that has the step")
