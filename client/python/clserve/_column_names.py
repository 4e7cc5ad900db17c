"""Column names, and the checks that arrays which are combined by position agree about them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ._errors import ConversionError


def column_names(labels: Iterable[object]) -> tuple[str, ...]:
    """The labels as text. 0, 1, 2 and so on, which a frame gets by default, are no names."""
    given = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    return () if given == list(range(len(given))) else tuple(map(str, given))


def default_labels(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def are_shuffled_defaults(names: Sequence[str]) -> bool:
    """Whether these are a frame's default labels in another order.

    The frame that has them in order has no names, so nothing could be matched to it by them.
    """
    if "0" not in names:
        return False
    defaults = default_labels(len(names))
    return names != defaults and set(names) == set(defaults)


def _have_moved(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether a name is in one place on one side and in another on the other, in any case."""
    if len(ours) != len(theirs):
        return False
    if ours != theirs and set(ours) == set(theirs):
        return True
    ours, theirs = ([name.casefold() for name in names] for names in (ours, theirs))
    known = set(ours)
    return any(their != our and their in known for our, their in zip(ours, theirs, strict=True))


def have_labels_moved(ours: Any, theirs: Any) -> bool:
    """Whether two pandas axes of one length have a label in different places."""
    if len(ours) != len(theirs) or ours.equals(theirs):
        return False
    ours, theirs = ours.to_flat_index(), theirs.to_flat_index()
    return bool((theirs.isin(ours) & (ours.astype(object) != theirs.astype(object))).any())


def common_columns(names: Iterable[tuple[str, ...]], owners: str) -> tuple[str, ...]:
    """The column names that arrays agree on, or none if they differ.

    The arrays are combined by position, so a name that is in different places is an error.
    """
    first, *others = list(dict.fromkeys(filter(None, names))) or [()]
    for other in others:
        if _have_moved(first, other):
            raise ConversionError(
                f"{owners} have the columns {list(first)} and {list(other)}; "
                "give them one order, or pass their to_numpy() to go by position"
            )
    return () if others else first


def check_not_shuffled(names: tuple[str, ...], owner: str) -> None:
    """Refuses shuffled default labels, in a table to be combined with one that has no names."""
    if are_shuffled_defaults(names):
        raise ConversionError(
            f"{owner} has default column labels in another order, {list(names)}; sort its "
            "columns, name them, or pass its to_numpy() to go by position"
        )


def check_no_row_labels(names: tuple[str, ...], owner: str) -> None:
    """Refuses as a coordinate the column that a frame's row labels become in a CSV file."""
    for place, name in enumerate(names):
        if name.startswith("Unnamed: 0") or (place == 0 and not name):
            raise ConversionError(
                f"column {name!r} of {owner} holds a file's row labels, which are no coordinate; "
                "drop it, or read the file with index_col=0. To keep it, rename it"
            )
