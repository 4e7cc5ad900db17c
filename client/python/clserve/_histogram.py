"""The steps of histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arrays import Converted, convert
from ._binning import Bins, Range, ask_for_bins
from ._records import Execution
from ._results import HistogramResult
from ._steps import Axes, Step, as_foreseen, axis_numbers
from ._values import DeviceArray, FixedPoint, Input, StepOutput, operand, tensor_of
from ._wire import Message, Spec, pb

_INT64, _FLOAT64 = map(np.dtype, ("<i8", "<f8"))


def histogram(values: Input, bins: Bins, bounds: Range, per_axis: Axes) -> Step:
    axes = axis_numbers(per_axis, "per_axis")
    request = pb.HistogramRequest(per_axis=axes)
    if isinstance(values, (DeviceArray, FixedPoint, StepOutput)):
        source = operand(values, "values")
        empty = np.empty(0, source.spec.dtype if source.spec else _FLOAT64)
        binning, _ = ask_for_bins(request, Converted(empty), bins, bounds)
    else:
        binning, array = ask_for_bins(request, convert(values, "values", times=True), bins, bounds)
        source = tensor_of(Converted(array))

    spec, counts = source.spec, None
    if spec and binning.bins > 0 and all(-len(spec.shape) <= a < len(spec.shape) for a in axes):
        counts = Spec(_INT64, (*[spec.shape[axis] for axis in axes], binning.bins))

    def finish(outputs: list[Any], response: Message, execution: Execution) -> Any:
        return HistogramResult(as_foreseen(outputs[0], counts), response, binning.edges, execution)

    return Step("Histogram", request, {"input": source}, {"counts": counts}, finish)
