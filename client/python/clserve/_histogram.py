"""The steps of histograms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Converted, convert
from ._binning import Binning, Bins, Range, ask_for_bins
from ._operand_types import check_labels
from ._options import IntegerBins
from ._records import Execution
from ._results import HistogramddResult, HistogramResult
from ._steps import Axes, Step, as_predicted, axis_numbers
from ._values import DeviceArray, FixedPoint, Input, Operand, StepOutput, operand, tensor_of
from ._wire import HostTensor, Message, Spec, pb

_INT64, _FLOAT64 = map(np.dtype, ("<i8", "<f8"))
_WIDE_INTEGERS = frozenset(np.dtype(f"<{kind}{size}") for kind in "iu" for size in (2, 4, 8))
_COORDINATES = "xyz"


def _binned(
    message: Message, values: Input, name: str, bins: Bins, bounds: Range
) -> tuple[Binning, Operand]:
    """Fills in the binning of `message`, and gives the array to count."""
    if isinstance(values, (DeviceArray, FixedPoint, StepOutput)):
        source = operand(values, name)
        empty = np.empty(0, source.spec.dtype if source.spec else _FLOAT64)
        return ask_for_bins(message, Converted(empty), bins, bounds)[0], source
    converted = convert(values, name, times=True)
    binning, array = ask_for_bins(message, converted, bins, bounds)
    return binning, tensor_of(Converted(array, converted.columns))


def _check_pairing(given: dict[str, Input], inputs: dict[str, Operand]) -> None:
    """Refuses inputs whose labels disagree with those of the first."""
    first, *others = inputs
    for other in others:
        left, right = inputs[first].spec, inputs[other].spec
        if left and right:
            check_labels(given[first], given[other], left, right, (first, other))


def _weighting(mask: Input | None, weights: Input | None) -> dict[str, Operand]:
    inputs = {}
    if mask is not None:
        inputs["mask"] = source = operand(mask, "mask")
        if isinstance(source, HostTensor) and source.spec.dtype in _WIDE_INTEGERS:
            inputs["mask"] = tensor_of(Converted(source.array != 0, source.spec.columns))
    if weights is not None:
        inputs["weights"] = operand(weights, "weights")
    return inputs


def _counts_type(inputs: dict[str, Operand]) -> np.dtype[Any]:
    weights = inputs["weights"].spec if "weights" in inputs else None
    return _FLOAT64 if weights and weights.dtype.kind == "f" else _INT64


def histogram(
    values: Input,
    mask: Input | None,
    weights: Input | None,
    bins: Bins,
    bounds: Range,
    per_axis: Axes,
) -> Step:
    request = pb.HistogramRequest()
    if axes := axis_numbers(per_axis, "per_axis"):
        request.per_axis.extend(axes)
    binning, source = _binned(request, values, "values", bins, bounds)
    inputs, counts_type = {"input": source}, _INT64
    if mask is not None or weights is not None:
        inputs |= _weighting(mask, weights)
        _check_pairing({"input": values, "mask": mask, "weights": weights}, inputs)
        counts_type = _counts_type(inputs)
    counts = _counts_spec(source.spec, axes, binning.bins, counts_type)

    def finish(outputs: list[Any], response: Message, execution: Execution) -> Any:
        found = as_predicted(outputs[0], counts or Spec(counts_type, ()))
        return HistogramResult(found, response, binning.edges, execution)

    return Step("Histogram", request, inputs, {"counts": counts}, finish)


def _counts_spec(
    values: Spec | None, axes: list[int], bins: int, dtype: np.dtype[Any]
) -> Spec | None:
    """None if the values' shape is unknown, or the server is going to refuse the step."""
    if values is None or bins <= 0:
        return None
    try:
        return Spec(dtype, (*map(values.shape.__getitem__, axes), bins))
    except IndexError:
        return None


def _check_coordinates(shape: Sequence[int]) -> None:
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise ValueError(
            f"sample has shape {tuple(shape)}; it must be [points, 2 or 3], or a list of 2 or 3 "
            "arrays with one coordinate each"
        )


def coordinates_of(sample: Input) -> list[Input]:
    """The 2 or 3 arrays of a sample. A table on the host stays whole, to be read by the step."""
    if isinstance(sample, (DeviceArray, StepOutput)):
        shape = sample.spec.shape if sample.spec else ()
        _check_coordinates(shape)
        return [sample[:, column] for column in range(shape[1])]
    if not isinstance(sample, (list, tuple)):
        return [sample]
    if len(sample) not in (2, 3):
        raise ValueError(
            f"sample has {len(sample)} arrays; give one for each of 2 or 3 coordinates"
        )
    return list(sample)


def _one_for_each(setting: Any, name: str, count: int) -> list[Any]:
    if isinstance(setting, (IntegerBins, str)) or not np.iterable(setting):
        return [setting] * count
    entries = list(setting)
    if len(entries) != count:
        raise ValueError(f"{name} has {len(entries)} entries; give one for each of {count} inputs")
    return entries


def histogramdd(*arguments: Any) -> Step:
    """Takes what `coordinates_of` gave, and then the mask, the weights, the bins and the range."""
    *coordinates, mask, weights, bins, bounds = arguments
    given: dict[str, Input] = dict(zip(_COORDINATES, coordinates, strict=False))
    if len(coordinates) == 1:
        table = convert(coordinates[0], "sample", times=True)
        _check_coordinates(table.array.shape)
        # A frame's index must still be compared with those of the mask and the weights.
        by_place = getattr(coordinates[0], "iloc", table.array)
        given = {_COORDINATES[i]: by_place[:, i] for i in range(table.array.shape[1])}

    request, binnings, inputs = pb.HistogramddRequest(), [], {}
    all_bins = _one_for_each(bins, "bins", len(given))
    all_bounds = _one_for_each(bounds, "range", len(given))
    for name, own_bins, own_bounds in zip(given, all_bins, all_bounds, strict=True):
        binning, inputs[name] = _binned(request.bins.add(), given[name], name, own_bins, own_bounds)
        binnings.append(binning)
    inputs |= _weighting(mask, weights)
    _check_pairing(given | {"mask": mask, "weights": weights}, inputs)
    shape = tuple(binning.bins for binning in binnings)
    counts = Spec(_counts_type(inputs), shape) if min(shape) > 0 else None

    def finish(outputs: list[Any], response: Message, execution: Execution) -> Any:
        edges = [
            binning.edges(sent.values, sent.remainders)
            for binning, sent in zip(binnings, response.edges, strict=True)
        ]
        return HistogramddResult(
            as_predicted(outputs[0], counts), edges, response.outside, execution
        )

    return Step("Histogramdd", request, inputs, {"counts": counts}, finish)
