"""Opens other libraries' containers, with no change to a value, for `_arrays.convert` to judge.

None of these libraries is imported here: a program that holds one of their objects has done that.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._wire import HostArray

_DLPACK_CPU = 1


class Table(NamedTuple):
    """Columns, each of which is a container to be opened in turn."""

    labels: Sequence[object]
    columns: Sequence[object]


class Labelled(NamedTuple):
    """A table whose columns are already side by side in one array."""

    labels: Sequence[object]
    array: HostArray


class Lists(NamedTuple):
    """A column of lists. `lengths` has each length that occurs, and `items` all the elements."""

    rows: int
    lengths: Sequence[int]
    items: object


class Zoned(NamedTuple):
    """Dates that had a time zone, in UTC."""

    array: HostArray


class Missing(NamedTuple):
    """A container with missing values, and the library's ways to be rid of them."""

    cure: str


def _pandas_frame(frame: Any, _pandas: Any) -> object:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind != "O":
        return Labelled(frame.columns, frame.to_numpy())
    return Table(frame.columns, [column for _, column in frame.items()])


def _pandas_column(column: Any, pandas: Any) -> object:
    dtype = column.dtype
    if isinstance(dtype, (np.dtype, pandas.SparseDtype)):
        return np.asarray(column)
    if column.isna().any():
        return Missing("use dropna() or fillna()")
    if hasattr(dtype, "pyarrow_dtype"):
        return getattr(column, "array", column).__arrow_array__()
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return Zoned(column.to_numpy(f"datetime64[{dtype.unit}]"))
    return np.asarray(column.to_numpy(getattr(dtype, "numpy_dtype", None)))


def _arrow_table(table: Any, _arrow: Any) -> object:
    # pandas saves a frame's row labels as further columns.
    row_labels = (table.schema.pandas_metadata or {}).get("index_columns", ())
    kept = [place for place, label in enumerate(table.schema.names) if label not in row_labels]
    return Table([table.schema.names[i] for i in kept], [table.column(i) for i in kept])


def _arrow_chunks(chunks: Any, _arrow: Any) -> object:
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def _arrow_array(array: Any, arrow: Any) -> object:
    if array.null_count:
        return Missing("use drop_null() or fill_null()")
    if isinstance(array, arrow.ExtensionArray):
        if not hasattr(array, "to_numpy_ndarray") or array.storage.flatten().null_count:
            return array.storage
        return array.to_numpy_ndarray()
    if isinstance(array, arrow.DictionaryArray):
        return array.dictionary_decode()
    if str(array.type).startswith("run_end_encoded"):
        return array.to_pylist()
    if isinstance(array, arrow.StructArray):
        return Table([field.name for field in array.type], array.flatten())
    if isinstance(array, arrow.FixedSizeListArray):
        return Lists(len(array), [array.type.list_size], array.flatten())
    if hasattr(array, "value_lengths"):
        return Lists(len(array), array.value_lengths().unique().to_pylist(), array.flatten())
    values = array.to_numpy(zero_copy_only=False)
    return Zoned(values) if getattr(array.type, "tz", None) else values


def _polars_column(column: Any, polars: Any) -> object:
    dtype = column.dtype
    if column.null_count():
        return Missing("use drop_nulls() or fill_null()")
    if dtype == polars.Struct:
        return column.struct.unnest()
    if dtype == polars.Array or dtype == polars.List:
        lengths = [dtype.size] if dtype == polars.Array else column.list.len().unique().to_list()
        # Exploding an empty list may give a null.
        items = column.explode() if len(column) and all(lengths) else column.explode().clear()
        return Lists(len(column), lengths, items)
    if str(dtype).endswith("Int128"):
        return column.to_list()
    return Zoned(column.to_numpy()) if getattr(dtype, "time_zone", None) else column.to_numpy()


def _torch_tensor(tensor: Any, torch: Any) -> object:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        # float32 holds every bfloat16 and float8, which NumPy lacks.
        tensor = tensor.float()
    return tensor.numpy(force=True)


def _by_label(table: Any, labels: Sequence[object]) -> Table:
    return Table(labels, [table[label] for label in labels])


# A module, the names of some of its classes, and what opens those.
_OPENERS: list[tuple[str, list[str], Callable[[Any, Any], object]]] = [
    ("pandas", ["DataFrame"], _pandas_frame),
    ("pandas", ["Series", "Index"], _pandas_column),
    ("pandas.api.extensions", ["ExtensionArray"], lambda a, _: sys.modules["pandas"].Series(a)),
    ("pyarrow", ["Table", "RecordBatch"], _arrow_table),
    ("pyarrow", ["ChunkedArray"], _arrow_chunks),
    ("pyarrow", ["Array"], _arrow_array),
    ("pyarrow", ["Scalar"], lambda scalar, _: np.array(scalar.as_py(), object)),
    ("polars", ["Series"], _polars_column),
    ("polars", ["LazyFrame"], lambda frame, _: frame.collect()),
    ("torch", ["Tensor"], _torch_tensor),
]


def _numpy_array(array: HostArray) -> object:
    # This is where numpy.ma looks. Importing that takes longer than a hundred calls.
    mask = getattr(array, "_mask", None)
    if mask is not None and np.ascontiguousarray(mask).view(np.uint8).any():
        return Missing("they are masked, so use compressed() or filled()")
    plain = np.asarray(array)
    if labels := plain.dtype.names:
        first = plain.dtype[0]
        is_packed = first.kind in "biuf" and plain.dtype == [(label, first) for label in labels]
        # A subclass may decode a field as it is read, as a FITS table does.
        if is_packed and type(array) is np.ndarray:
            return Labelled(labels, plain.view((first, (len(labels),))))
        return _by_label(array, labels)
    names = _column_labels(array)
    return plain if names is None else Labelled(names, plain)


def _column_labels(value: object) -> list[object] | None:
    for attribute in "colnames", "columns":
        # A plain getattr would take a coordinate of an xarray for such an attribute.
        if hasattr(type(value), attribute) or attribute in getattr(value, "__dict__", ()):
            return list(getattr(value, attribute))
    return None


def labels_as_a_row(value: object) -> list[object]:
    """A named tuple's fields, or a pandas Series' labels if they are text, as in a frame's row."""
    if isinstance(value, tuple):
        fields = list(getattr(value, "_fields", ()))
        # A named tuple gets _0, _1 and so on in place of labels that are no identifiers.
        return [] if all(field.startswith("_") for field in fields) else fields
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Series) and value.index.inferred_type == "string":
        return list(value.index)
    return []


def pandas_axes(value: object) -> list[Any]:
    """The labels along each axis of a pandas frame or Series. Anything else has none."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, (pandas.DataFrame, pandas.Series)):
        return list(value.axes)
    return []


def open_container(value: Any, by_column: bool = False) -> object:
    """One layer of `value`: a plain NumPy array, one of the classes above, or another container.

    With `by_column`, a structured array's missing values are left for its columns to report.
    """
    if isinstance(value, np.ndarray):
        if by_column and value.dtype.names:
            return _by_label(value, value.dtype.names)
        return _numpy_array(value)
    if isinstance(value, (int, float, np.generic)):
        return np.asarray(value)
    for module_name, classes, opener in _OPENERS:
        module = sys.modules.get(module_name)
        if module and isinstance(value, tuple(getattr(module, name) for name in classes)):
            return opener(value, module)
    if (labels := _column_labels(value)) is not None:
        dtype = getattr(value, "dtype", None)
        if isinstance(dtype, np.dtype) and not dtype.names:
            return Labelled(labels, np.asarray(value))
        # Any other table is read a column at a time, because its own conversion may round.
        return _by_label(value, labels)
    if hasattr(value, "__dlpack_device__"):
        on_host = value.__dlpack_device__()[0] == _DLPACK_CPU
        if not on_host:
            return np.from_dlpack(value, device="cpu")
        if not hasattr(value, "__array__"):
            return np.from_dlpack(value)
    return np.asanyarray(value)
