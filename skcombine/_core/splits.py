"""Every form of ``cv``, as one list of splits that all members share."""

import copy
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from scipy.special import chdtrc
from sklearn.model_selection import (
    GroupShuffleSplit,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedShuffleSplit,
)

from skcombine._checks import is_number, is_whole, is_word, listing, show
from skcombine._core.diagnostics import warn_of_rare_classes
from skcombine._data.ids import group_codes
from skcombine._labels import distinct
from skcombine._sklearn import as_array, final_estimator, row_hashes
from skcombine._types import Array, Data, Floats, Indices

Split: TypeAlias = tuple[Indices, Indices]

_N_FOLDS = 5
_LONGEST_RUN = 20  # of neighbouring rows of one class, in one fold
_FEWEST_RUNS = 5  # of each class, in each fold
_ENOUGH_ROWS, _ENOUGH_OF_A_CLASS = 4000, 200
_SMALL_CLASS = 20  # rows, which a member's own sampler or folds may all need
_FEW_ROWS, _BY_LUCK = 5, 0.001  # for a chi-square test of the classes in a fold


def is_splitter(cv: Any) -> bool:
    """Tell a scikit-learn splitter from the other forms (a string can split, too)."""
    return hasattr(cv, "split") and not isinstance(cv, str)


def lists_rows(cv: Any) -> bool:
    """Tell a ``cv`` that names positions, and so suits only one table."""
    is_list = isinstance(cv, Iterable) and not isinstance(cv, str)
    return is_list or isinstance(cv, PredefinedSplit)


def inherited_cv(cv: Any, estimator: Any) -> Any:
    """Give the ``cv`` that judges an estimator; None follows its combiner's."""
    if cv is not None:
        return cv
    own = getattr(final_estimator(estimator), "cv", "auto")
    if own is None:
        return _N_FOLDS
    return own if is_whole(own) or is_splitter(own) or lists_rows(own) else "auto"


def shuffles_unseeded(cv: Any) -> bool:
    """Tell a splitter that gives other splits each time."""
    return getattr(cv, "random_state", 0) is None and getattr(cv, "shuffle", True)


def check_cv(cv: Any) -> None:
    """Refuse what is no form of ``cv``."""
    if is_number(cv):
        is_valid = cv >= 2 if is_whole(cv) else 0 < cv < 1
    else:
        is_named = is_word(cv, "auto") or is_word(cv, "train") or cv is None
        is_valid = is_named or is_splitter(cv) or lists_rows(cv)
    if not is_valid:
        raise ValueError(
            "cv must be 'auto', a fold count of 2 or more, a hold-out share between 0 "
            "and 1, a splitter, a list of (train, test) splits, or 'train'; got "
            f"{show(cv)}."
        )


def make_splits(
    cv: Any,
    X: Data,
    y: Array,
    params: dict[str, Any],
    seed: int | None,
    *,
    fits_on_X: bool = False,
    stop_by: Floats | None = None,
) -> list[Split]:
    """List the (train, test) positions; ``params`` are for the splitter.

    Only "auto" reads the last two. If something ``fits_on_X``, an oversampler's copies
    share a fold. Given the rows' weights to ``stop_by``, only as many folds are listed
    as give a rule with few coefficients rows enough.
    """
    every_row = np.arange(len(y))
    if is_word(cv, "train"):
        return [(every_row, every_row)]
    codes = distinct(y).searchsorted(y)
    if is_splitter(cv) or lists_rows(cv):
        splits = _given_splits(cv, X, y, params, seed)
    else:
        groups = params.get("groups")
        in_runs = is_word(cv, "auto") and groups is None
        originals = find_originals(X, y) if in_runs and fits_on_X else every_row
        size = cv if is_number(cv) else _N_FOLDS
        splits = _own_splits(size, codes, groups, originals, in_runs, seed)
        is_tested = np.isin(np.unique(codes), codes[tested_rows(splits)])
        is_rare = np.bincount(codes) < (size if is_whole(size) else 2)
        warn_of_rare_classes(distinct(y)[is_rare | ~is_tested])
        if in_runs and stop_by is not None:  # a copy says nothing new
            splits = _first_few(splits, codes, stop_by * (originals == every_row))
    _refuse_hidden_classes(cv, splits, codes)
    if any(len(train) + len(test) != len(y) for train, test in splits):
        return splits  # as in a time series, where holding rows out skews nothing
    return [(_in_usual_shares(train, test, codes), test) for train, test in splits]


def _in_usual_shares(train: Indices, test: Indices, codes: Indices) -> Indices:
    """Thin out training rows to the classes' usual shares, if the test rows skew them.

    Else a fit leans against the class that its fold holds out, as with a few groups of
    one class each, and a rule learns that the members are worse than chance. About
    half of the rows stay in any case, and all those of a small class.
    """
    counts = np.bincount(codes)
    expected = counts * len(test) / len(codes)
    gaps = np.bincount(codes[test], minlength=len(counts)) - expected
    chi_square = np.sum(gaps**2 / expected.clip(_FEW_ROWS)) * len(codes) / len(train)
    if not chdtrc(len(counts) - 1, chi_square) < _BY_LUCK:
        return train
    shares = np.bincount(codes[train], minlength=len(counts)) / counts
    share = max(shares[shares > 0].min(), len(train) / len(codes) / 2)
    return train[
        sample_by_class(codes[train], np.maximum(counts * share, _SMALL_CLASS))
    ]


def sample_by_class(codes: Indices, sizes: Floats) -> Indices:
    """Pick, in order, a fixed random sample of up to so many places of each class."""
    places = np.random.default_rng(0).permutation(len(codes))
    shuffled = codes[places]
    kept = [
        places[shuffled == code][: math.ceil(size - 1e-9)]
        for code, size in enumerate(sizes)
    ]
    return np.sort(np.concatenate(kept))


def tested_rows(splits: list[Split]) -> Indices:
    """Give the test rows of each split in turn."""
    return np.concatenate([np.empty(0, np.intp), *(test for _, test in splits)])


def find_originals(X: Data, y: Array) -> Indices:
    """Give each row's position or, in an oversampled class, that of its first copy.

    Rows that repeat by nature do so in the largest class too. They must not share a
    fold, or no member would ever be fitted on the pattern that it is asked about.
    """
    codes = distinct(y).searchsorted(y)
    _, first, inverse, n_copies = np.unique_all(row_hashes(X) + codes)
    n_rows = np.bincount(codes)
    n_distinct = np.bincount(codes[first])
    repeated = np.bincount(codes[first], n_copies > 1) / n_distinct
    largest = np.lexsort([n_distinct, n_rows])[-1]
    natural = repeated[largest]
    # Among a few patterns, the share that repeats differs much by chance.
    variance = natural * (1 - natural) * (1 / n_distinct + 1 / n_distinct[largest])
    # A sampler copies all rows about equally often, and nature has its favourites.
    is_favourite = n_copies > 5 + 4 * (n_rows / n_distinct)[codes[first]]
    is_oversampled = (
        (repeated - natural > np.maximum(0.2, 3 * np.sqrt(variance)))
        & (n_rows >= n_rows[largest] / 10)
        & (n_distinct >= 3)
        & (np.bincount(codes[first], is_favourite) == 0)
    )
    return np.where(is_oversampled[codes], first[inverse], np.arange(len(y)))


def _first_few(splits: list[Split], codes: Indices, weight: Floats) -> list[Split]:
    """Keep the first splits that test rows enough, by Kish's effective size."""
    tested = np.zeros(len(codes))
    for n_splits, (_, test) in enumerate(splits, start=1):
        tested[test] = weight[test]
        squares = np.maximum(np.bincount(codes, tested**2), 1e-300)
        sizes = np.round(np.bincount(codes, tested) ** 2 / squares)
        if sizes.sum() >= _ENOUGH_ROWS and sizes.min() >= _ENOUGH_OF_A_CLASS:
            return splits[:n_splits]
    return splits


def _refuse_hidden_classes(cv: Any, splits: list[Split], codes: Indices) -> None:
    """Refuse splits that mostly test classes which their training rows lack."""
    is_hidden = np.concatenate(
        [~np.isin(codes[test], codes[train]) for train, test in splits]
    )
    if is_hidden.mean() > 0.5:
        raise ValueError(
            f"With cv={show(cv)}, {is_hidden.mean():.0%} of the validation rows have a "
            "class that their training rows lack, so no member can be right on them. "
            "If the rows are sorted by class, use cv='auto'. If a class is all in one "
            "group, give more groups, or leave groups out."
        )


def _given_splits(
    cv: Any, X: Data, y: Array, params: dict[str, Any], seed: int | None
) -> list[Split]:
    """Check the splits of a splitter or a list."""
    if seed is not None and shuffles_unseeded(cv):
        cv = copy.copy(cv)
        cv.random_state = seed
    groups = None
    if is_splitter(cv) and params.get("groups") is not None:
        groups = _checked_groups(params["groups"], len(y))
        # A splitter may read the names, but would part two spellings of one.
        if len(set(as_array(params["groups"]).tolist())) > groups.max() + 1:
            params = params | {"groups": groups}
    splits = [
        _check_split(split, len(y))
        for split in (cv.split(X, y, **params) if is_splitter(cv) else cv)
    ]
    if not splits:
        raise ValueError(
            f"cv={show(cv)} gave no splits. A generator is used up by one fit: pass "
            "a list of its splits."
        )
    if groups is not None and any(
        np.isin(groups[test], groups[train]).any() for train, test in splits
    ):
        raise ValueError(
            f"cv={show(cv)} ignores groups: it puts one on both sides of a split. "
            "Give cv='auto' or a splitter such as GroupKFold, or leave groups out."
        )
    return splits


def _own_splits(
    size: float,
    codes: Indices,
    groups: Any,
    originals: Indices,
    in_runs: bool,
    seed: int | None,
) -> list[Split]:
    """Split by class and by group, keeping every class in training.

    ``size`` is a count of folds or a share to hold out. Each row follows its original.
    """
    counts = np.bincount(codes)
    if counts.max() < 2:
        raise ValueError(
            "Validation needs a class with two rows, but each has one (n_samples="
            f"{len(codes)}). Give more rows, or cv='train'."
        )
    units = every_row = np.arange(len(codes))
    if groups is None:
        # A stratified hold-out refuses a class of one row, so those stay in training.
        rows = np.flatnonzero((counts[codes] > 1) & (originals == every_row))
        tests = [
            np.flatnonzero(np.isin(originals, rows[test]))
            for test in _tests_by_class(size, codes[rows], in_runs, seed)
        ]
    else:
        units = _checked_groups(groups, len(codes))
        tests = _tests_by_group(size, codes, units, seed)
    spared = [_sparing_each_class(test, codes, units) for test in tests]
    return [
        (np.delete(every_row, test), test)
        for test in (spared if any(map(len, spared)) else tests)
        if 0 < len(test) < len(codes)
    ]


def _sparing_each_class(test: Indices, codes: Indices, units: Indices) -> Indices:
    """Hand a row, or its group, back to training for each class that it would lack."""
    tested, first = np.unique(codes[test], return_index=True)
    is_lacking = ~np.isin(tested, np.delete(codes, test))
    return test[~np.isin(units[test], units[test[first[is_lacking]]])]


def _tests_by_class(
    cv: Any, codes: Indices, in_runs: bool, seed: int | None
) -> list[Indices]:
    """Give the test rows of a stratified hold-out, or of each stratified fold."""
    if is_whole(cv):
        return _folds_by_class(cv, codes, in_runs)
    n_classes = len(np.unique(codes))
    n_test = np.clip(math.ceil(cv * len(codes)), n_classes, len(codes) - n_classes)
    splitter = StratifiedShuffleSplit(1, test_size=int(n_test), random_state=seed)
    return [test for _, test in splitter.split(codes, codes)]


def _folds_by_class(n_folds: int, codes: Indices, in_runs: bool) -> list[Indices]:
    """Cut each class's rows into one run of neighbours for each fold, or into many.

    One run gives StratifiedKFold's folds. It would repeat our warning of a rare class,
    and filtering warnings is not safe in threads. Many short runs put every part of a
    sorted file in every fold, and still keep most near-copies with their neighbours.
    """
    _, first, classes, counts = np.unique_all(codes)
    n_folds = min(n_folds, counts.max())
    order = first[classes].argsort(kind="stable")
    arrival = first[classes][order]
    place = np.arange(len(codes))
    rounds = np.zeros_like(place)  # in each, every fold is dealt one run
    if in_runs:
        size = counts[classes][order]
        n_rounds = np.maximum(_FEWEST_RUNS, np.ceil(size / (n_folds * _LONGEST_RUN)))
        rounds = (place - arrival.searchsorted(arrival)) * n_rounds // size
    dealt = place % n_folds
    folds = dealt[np.lexsort([dealt, rounds, arrival])]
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


def _checked_groups(groups: Any, n_rows: int) -> Indices:
    values = as_array(groups)
    if values.shape != (n_rows,):
        raise ValueError(
            f"groups must name a group for each of the {n_rows} rows; got shape "
            f"{values.shape}. If a sampler before the combiner has changed the rows, "
            "put it inside each member."
        )
    codes = group_codes(values)
    if (codes < 0).any():
        raise ValueError("groups has missing values; give each row a group.")
    if not codes.any():
        raise ValueError(
            f"groups has only the group {listing(values[:1])}; validation needs two. "
            "Give more groups, or leave groups out."
        )
    return codes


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
