"""Every form of ``cv``, as one list of splits that all members share."""

import copy
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import (
    GroupShuffleSplit,
    StratifiedGroupKFold,
    StratifiedShuffleSplit,
)

from skcombine._checks import is_number, is_whole, is_word, listing, show
from skcombine._core.diagnostics import warn_of_rare_classes
from skcombine._labels import distinct, is_missing
from skcombine._sklearn import as_array
from skcombine._types import Array, Data, Indices

Split: TypeAlias = tuple[Indices, Indices]


def is_splitter(cv: Any) -> bool:
    """Tell a scikit-learn splitter from the other forms (a string can split, too)."""
    return hasattr(cv, "split") and not isinstance(cv, str)


def shuffles_unseeded(cv: Any) -> bool:
    """Tell a splitter that gives other splits each time."""
    return getattr(cv, "random_state", 0) is None and getattr(cv, "shuffle", True)


def check_cv(cv: Any) -> None:
    """Refuse what is no form of ``cv``."""
    if is_number(cv):
        is_valid = cv >= 2 if is_whole(cv) else 0 < cv < 1
    else:
        is_list = isinstance(cv, Iterable) and not isinstance(cv, str)
        is_valid = is_list or is_splitter(cv) or is_word(cv, "train") or cv is None
    if not is_valid:
        raise ValueError(
            "cv must be a fold count of 2 or more, a hold-out share between 0 and 1, "
            f"a splitter, a list of (train, test) splits, or 'train'; got {show(cv)}."
        )


def make_splits(
    cv: Any, X: Data, y: Array, params: dict[str, Any], seed: int | None
) -> list[Split]:
    """List the (train, test) positions; ``params`` are for the splitter."""
    if is_word(cv, "train"):
        return [(np.arange(len(y)), np.arange(len(y)))]
    if cv is None or is_number(cv):
        return _own_splits(cv or 5, y, params.get("groups"), seed)
    if seed is not None and shuffles_unseeded(cv):
        cv = copy.copy(cv)
        cv.random_state = seed
    splits = [
        _check_split(split, len(y))
        for split in (cv.split(X, y, **params) if is_splitter(cv) else cv)
    ]
    if not splits:
        raise ValueError(
            f"cv={show(cv)} gave no splits. A generator is used up by one fit: pass "
            "a list of its splits."
        )
    return splits


def _own_splits(cv: Any, y: Array, groups: Any, seed: int | None) -> list[Split]:
    """Split by class and by group, keeping every class in training."""
    classes = distinct(y)
    codes = np.searchsorted(classes, y)
    counts = np.bincount(codes)
    if counts.max() < 2:
        raise ValueError(
            f"cv={cv} needs a class with two rows, but each has one (n_samples="
            f"{len(y)}). Give more rows, or cv='train'."
        )
    units = np.arange(len(y)) if groups is None else _group_codes(groups, len(y))
    n_units = np.bincount(np.unique(units * len(classes) + codes) % len(classes))
    n_needed = cv if is_whole(cv) else 2
    warn_of_rare_classes(classes[(n_units < 2) | (counts < n_needed)])
    if groups is None:
        # A stratified hold-out refuses a class of one row, so those stay in training.
        rows = np.flatnonzero(counts[codes] > 1)
        tests = [rows[test] for test in _tests_by_class(cv, codes[rows], seed)]
    else:
        tests = _tests_by_group(cv, codes, units, seed)
    spared = [_sparing_each_class(test, codes, units) for test in tests]
    return [
        (np.delete(np.arange(len(y)), test), np.sort(test))
        for test in (spared if any(map(len, spared)) else tests)
        if 0 < len(test) < len(y)
    ]


def _sparing_each_class(test: Indices, codes: Indices, units: Indices) -> Indices:
    """Hand a row, or its group, back to training for each class that it would lack."""
    tested, first = np.unique(codes[test], return_index=True)
    is_lacking = ~np.isin(tested, np.delete(codes, test))
    return test[~np.isin(units[test], units[test[first[is_lacking]]])]


def _tests_by_class(cv: Any, codes: Indices, seed: int | None) -> list[Indices]:
    """Give the test rows of a stratified hold-out, or of each stratified fold."""
    _, first, classes, counts = np.unique_all(codes)
    if not is_whole(cv):
        n_test = np.clip(
            math.ceil(cv * len(codes)), len(first), len(codes) - len(first)
        )
        splitter = StratifiedShuffleSplit(1, test_size=int(n_test), random_state=seed)
        return [test for _, test in splitter.split(codes, codes)]
    # These are StratifiedKFold's folds. It would repeat our warning of a rare class,
    # and filtering warnings is not safe in threads.
    n_folds = min(cv, counts.max())
    arrival = first[classes]
    order = arrival.argsort(kind="stable")
    dealt = np.arange(len(codes)) % n_folds
    folds = dealt[np.lexsort([dealt, arrival[order]])]
    return [order[folds == fold] for fold in range(n_folds)]


def _tests_by_group(
    cv: Any, codes: Indices, groups: Indices, seed: int | None
) -> list[Indices]:
    """Give the test rows of a hold-out of groups, or of each fold of them."""
    counts = np.bincount(codes)
    n_groups = groups.max() + 1
    if not is_whole(cv):
        n_test = min(math.ceil(cv * n_groups), n_groups - 1)
        splitter = GroupShuffleSplit(1, test_size=int(n_test), random_state=seed)
        return [test for _, test in splitter.split(codes, codes, groups)]
    n_folds = min(cv, counts.max(), n_groups)
    # Copies of all rows keep the splitter from warning of a rare class again. Their
    # number is a power of two, which leaves its shares exactly as they are.
    n_copies = 2 ** int(n_folds // counts.min()).bit_length()
    copies = np.tile(codes, n_copies)
    splits = StratifiedGroupKFold(n_folds).split(
        copies, copies, np.tile(groups, n_copies)
    )
    return [test[test < len(codes)] for _, test in splits]


def _group_codes(groups: Any, n_rows: int) -> Indices:
    values = as_array(groups)
    if values.shape != (n_rows,):
        raise ValueError(
            f"groups must name a group for each of the {n_rows} rows; got shape "
            f"{values.shape}."
        )
    if any(map(is_missing, set(values.tolist()))):
        raise ValueError("groups has missing values; give each row a group.")
    names = distinct(values)
    if len(names) < 2:
        raise ValueError(
            f"groups has only the group {listing(names)}; validation needs two. Give "
            "more groups, or leave groups out."
        )
    return np.searchsorted(names, values)


def _check_split(split: Any, n_rows: int) -> Split:
    try:
        train, test = (np.arange(n_rows)[np.asarray(side)] for side in split)
        is_valid = len(train) and len(test) and train.ndim == test.ndim == 1
    except (IndexError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            "Each split of cv must be a (train, test) pair of non-empty positions "
            f"among the {n_rows} rows; got {show(split)}."
        )
    return train, test
