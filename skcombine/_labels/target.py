"""Checking true labels, and settling which classes there are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from skcombine._labels.vectors import as_array, is_missing, kind_of
from skcombine._messages import show
from skcombine._types import Array


def check_labels(labels: Any, name: str = "y") -> Array:
    """Return one label a row, all of them text or all of them whole numbers."""
    if labels is None:
        raise ValueError(f"{name} should be a 1d array of labels; got None.")
    array = as_array(labels)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold class labels.")
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[column_or_1d(np.arange(len(array))[:, None], warn=True), 0]
    if array.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array with one label a row; got shape "
            f"{array.shape}. For multilabel data, fit one combiner for each label."
        )
    if not len(array):
        raise ValueError(f"{name} is empty; give at least one label.")
    if array.dtype.kind not in "biuf":
        array = _one_kind(array, name, is_list=isinstance(labels, list | tuple))
    if array.dtype.kind == "f":
        _check_whole(array, name)
    return array


def distinct(labels: Array) -> Array:
    """Sort the distinct labels."""
    if labels.dtype == object:
        return np.array(sorted(set(labels)), dtype=object)
    return np.unique(labels)


def merge_classes(sources: Mapping[str, Array]) -> Array:
    """Sort the classes that any source names; the keys are for the error."""
    (first_name, classes), *others = sources.items()
    classes = distinct(classes)
    for name, more in others:
        check_same_kind(first_name, classes[0], name, more[0])
        if not set(more.tolist()) <= set(classes.tolist()):
            classes = distinct(np.concatenate([classes, more]))
    return classes


def check_same_kind(name: str, label: object, other_name: str, other: object) -> None:
    """Refuse to compare text with numbers, which would never be equal."""
    if kind_of(label) != kind_of(other):
        raise ValueError(
            f"{name} has labels such as {show(label)}, but {other_name} has "
            f"{show(other)}, which is of another kind. Use text for both or numbers "
            "for both."
        )


def _one_kind(array: Array, name: str, is_list: bool) -> Array:
    """Keep text as text, and give numbers that are held as objects a real dtype."""
    values = array.tolist()
    seen = _distinct_or_all(values)
    if any(map(is_missing, seen)):
        raise _missing_label(name, values, next(filter(is_missing, values)))
    kinds = {kind_of(value): value for value in seen}
    if None in kinds or len(kinds) > 1:
        raise ValueError(
            f"Unknown label type: {name} must be all text or all numbers, one label "
            f"a row; got {' and '.join(map(show, kinds.values()))}."
        )
    if "number" in kinds or is_list:
        return np.array(values)
    return array if array.dtype.kind == "U" else array.astype(object)


def _distinct_or_all(values: list[Any]) -> list[Any]:
    try:
        return list(dict.fromkeys(values))
    except TypeError:
        return values


def _check_whole(array: Array, name: str) -> None:
    if np.isnan(array).any():
        raise _missing_label(name, array.tolist(), np.nan)
    is_continuous = np.isinf(array) | (array != np.floor(array))
    if is_continuous.any():
        raise ValueError(
            f"Unknown label type: {name} is continuous, with values such as "
            f"{show(array[is_continuous.argmax()])}. Give class labels: whole numbers "
            "or text."
        )


def _missing_label(name: str, values: list[Any], example: object) -> ValueError:
    rows = [row for row, value in enumerate(values) if is_missing(value)]
    return ValueError(
        f"{name} has missing labels (NaN, None or blank): {len(rows)} in all, the "
        f"first being {show(example)} at position {rows[0]}. Leave those rows out."
    )
