"""Several operations in one call."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ._array_methods import ArrayMethods
from ._errors import InvalidArgumentError
from ._options import CallOptions
from ._search_methods import SearchMethods
from ._selection import Selection
from ._steps import Step
from ._values import DeviceArray, FixedPoint, Index, Input, StepOutput
from ._wire import NUMBER_TYPES, HostTensor

_READ_ONCE = (DeviceArray, Index, StepOutput, list, tuple, type(None))


class Pipeline(
    ArrayMethods[StepOutput, StepOutput, StepOutput],
    SearchMethods[tuple[StepOutput, StepOutput], StepOutput, StepOutput],
):
    """Steps that feed each other on one device, for `Client.run`.

    Each method adds a step, and takes the arguments of the Client's method of the same name,
    except for `keep` and the options of a call, which go to `Client.run`.
    `knn` gives the indices and the distances, and `radius` the offsets of its lists.
    Arrays, tensors and frames are read at each run, so they can be refilled between runs.
    """

    def __init__(self) -> None:
        # What makes each step, with the values that its inputs have at that moment.
        self._makers: list[Callable[[], Step]] = []

    def current_steps(self) -> list[Step]:
        return [make() for make in self._makers]

    def _search(
        self,
        name: str,
        make: Callable[..., Step],
        inputs: list[Input],
        settings: list[Any],
        keep: bool,
        call: CallOptions,
    ) -> StepOutput | tuple[StepOutput, StepOutput]:
        _refuse_call_options(keep, call)
        outputs = self._add(make, inputs, *settings)
        return (outputs[0], outputs[1]) if name == "knn" else outputs[0]

    def _apply(
        self,
        make: Callable[..., Step],
        inputs: list[Input],
        settings: list[Any],
        keep: bool | None,
        call: CallOptions,
    ) -> StepOutput:
        _refuse_call_options(keep, call)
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


def _refuse_call_options(keep: bool | None, call: CallOptions) -> None:
    if keep or call:
        keyword = "keep" if keep else next(iter(call))
        raise TypeError(f"a step takes no {keyword!r}; a call's options go to Client.run")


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
    """Whether `step` must be made anew for each run, in order to see a refill of `value`.

    It need not be if it refers to the array's own memory. It must if it holds a converted copy, or
    if making it checked the values.
    """
    if isinstance(value, FixedPoint):
        return _needs_reading_again(value.array, step)
    if type(value) is np.ndarray:
        held = (source.array for source in step.inputs.values() if isinstance(source, HostTensor))
        is_held = any(np.may_share_memory(value, array) for array in held)
        return not is_held or value.dtype not in NUMBER_TYPES
    return not (np.isscalar(value) or isinstance(value, _READ_ONCE))


def check_outputs_belong(pipeline: Pipeline | None, values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, StepOutput) and value.pipeline is not pipeline:
            raise InvalidArgumentError(
                "a step's output can only be used with the pipeline that has the step"
            )
