"""Ten measures of how differently the members err."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from skcombine._arguments import check_option
from skcombine._labels import as_array, kind_of
from skcombine._messages import listing, show, warn
from skcombine._types import Array, Floats, Mask

_ROWS_AT_ONCE = 1 << 13  # bounds the memory, and keeps float32 counts exact

#: Each measure, and which of its values mean more diversity.
MORE_DIVERSE = {
    "q": "lower",
    "correlation": "lower",
    "disagreement": "higher",
    "double_fault": "lower",
    "entropy": "higher",
    "kohavi_wolpert": "higher",
    "kappa": "lower",
    "difficulty": "lower",
    "generalized": "higher",
    "coincident_failure": "higher",
}


def diversity(oracle: ArrayLike) -> dict[str, float]:
    """Measure in ten ways how differently the members err.

    For a pair of members, a, b, c and d are the shares of rows on which both are
    right, only the first, only the second, and neither; the first four measures are
    means over the pairs. Of L members, x are right on a row, and m is their mean
    accuracy.

    | key | formula | more diverse |
    |---|---|---|
    | `q` | (ad - bc) / (ad + bc) | lower |
    | `correlation` | (ad - bc) / sqrt((a + b)(c + d)(a + c)(b + d)) | lower |
    | `disagreement` | b + c | higher |
    | `double_fault` | d | lower |
    | `entropy` | mean of min(x, L - x) / floor(L / 2) | higher |
    | `kohavi_wolpert` | mean of x(L - x) / L^2 | higher |
    | `kappa` | 1 - disagreement / (2m(1 - m)) | lower |
    | `difficulty` | variance of x / L | lower |
    | `generalized` | 1 - double_fault / (1 - m) | higher |
    | `coincident_failure` | mean of x / (L - 1) where x < L; 0 if nowhere | higher |

    Diversity describes an ensemble, and does not predict its accuracy.

    Parameters
    ----------
    oracle : array-like of shape (n_rows, n_members)
        1 where a member is right and 0 where it is not, for two or more members, as
        `member_outputs` gives with `level="oracle"`.

    Returns
    -------
    dict
        The ten measures. One that comes to 0/0 is NaN, with a warning: `q` and
        `correlation` do if any member is always right or never right.

    See Also
    --------
    pairwise_diversity : One measure for each pair of members.

    Examples
    --------
    Three members that never err on the same row:

    >>> from skcombine.inspection import diversity
    >>> measures = diversity([[0, 1, 1], [1, 0, 1], [1, 1, 0], [1, 1, 1]])
    >>> measures["q"], measures["disagreement"], measures["double_fault"]
    (-1.0, 0.5, 0.0)
    """
    is_right = _check_oracle(oracle)
    pairs = np.triu_indices(len(is_right), 1)
    tables = [cell[pairs] for cell in _pair_tables(is_right)]
    tally = np.bincount(is_right.sum(axis=0), minlength=len(is_right) + 1)
    found = _associations(*tables) | _tally_measures(tally)
    measures = {name: float(np.mean(value)) for name, value in found.items()}
    if undefined := [name for name, value in measures.items() if np.isnan(value)]:
        _warn_of_nan(undefined, is_right)
    return measures


def pairwise_diversity(oracle: ArrayLike, *, measure: str = "disagreement") -> Floats:
    """Measure how differently each two members err.

    Parameters
    ----------
    oracle : array-like of shape (n_rows, n_members)
        1 where a member is right and 0 where it is not, for two or more members, as
        `member_outputs` gives with `level="oracle"`.
    measure : str, default="disagreement"
        Any key of `diversity`. For "q", "correlation", "disagreement" and
        "double_fault", the mean over the pairs is the whole ensemble's value.

    Returns
    -------
    ndarray of shape (n_members, n_members)
        Entry (i, j) is the measure for an ensemble of members i and j alone; the
        diagonal pairs a member with a copy of itself. 0/0 is NaN, with a warning.

    See Also
    --------
    DiversityDisplay : This matrix as a heat map.

    Examples
    --------
    The first two members are copies:

    >>> from skcombine.inspection import pairwise_diversity
    >>> pairwise_diversity([[1, 1, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0]])
    array([[0. , 0. , 0.5],
           [0. , 0. , 0.5],
           [0.5, 0.5, 0. ]])
    """
    check_measure(measure)
    is_right = _check_oracle(oracle)
    a, b, c, d = _pair_tables(is_right)
    if measure in ("q", "correlation"):
        matrix = _associations(a, b, c, d)[measure]
    else:
        matrix = _tally_measures(np.stack([d, b + c, a], axis=-1))[measure]
    if np.isnan(matrix).any():
        _warn_of_nan([measure], is_right)
    return matrix


def check_measure(measure: object) -> None:
    """Refuse a name that is none of the ten."""
    check_option("measure", measure, list(MORE_DIVERSE))


def count_both(flags: Mask) -> Floats:
    """Count, for each pair in (members, rows) flags, the rows where both are set."""
    counts = np.zeros((len(flags), len(flags)))
    for start in range(0, flags.shape[1], _ROWS_AT_ONCE):
        block = flags[:, start : start + _ROWS_AT_ONCE].astype(np.float32)
        counts += block @ block.T
    return counts


def _pair_tables(is_right: Mask) -> tuple[Floats, Floats, Floats, Floats]:
    """Count for each pair the rows with both right, the first, the second, neither."""
    both = count_both(is_right)
    first = both.diagonal()[:, None] - both
    return both, first, first.T, is_right.shape[1] - both - first - first.T


@np.errstate(invalid="ignore")
def _associations(a: Floats, b: Floats, c: Floats, d: Floats) -> dict[str, Floats]:
    excess = a * d - b * c
    return {
        "q": excess / (a * d + b * c),
        "correlation": excess / np.sqrt(((a + b) * (c + d)) * ((a + c) * (b + d))),
    }


@np.errstate(invalid="ignore")
def _tally_measures(tally: Array) -> dict[str, Floats]:
    """Compute the measures that need only `tally[..., x]`: the rows with x right."""
    size = tally.shape[-1] - 1
    right = np.arange(size + 1.0)
    wrong, n_pairs = size - right, size * (size - 1) / 2

    def mean(by_count: Array) -> Floats:
        return tally @ by_count / tally.sum(axis=-1)

    accuracy, error = mean(right) / size, mean(wrong) / size
    disagreement = mean(right * wrong) / n_pairs
    double_fault = mean(wrong * (wrong - 1) / 2) / n_pairs
    right_amid_errors = mean(right * (wrong > 0)) / mean(wrong > 0)
    return {
        "disagreement": disagreement,
        "double_fault": double_fault,
        "entropy": mean(np.minimum(right, wrong)) / (size // 2),
        "kohavi_wolpert": mean(right * wrong) / size**2,
        "kappa": 1 - disagreement / (2 * accuracy * error),
        "difficulty": np.maximum(mean(right**2) - mean(right) ** 2, 0) / size**2,
        "generalized": 1 - double_fault / error,
        "coincident_failure": np.nan_to_num(right_amid_errors) / (size - 1),
    }


def _check_oracle(oracle: Any) -> Mask:
    """Give the oracle as (members, rows) flags."""
    table = as_array(oracle)
    if table.ndim != 2 or not table.shape[0] or table.shape[1] < 2:
        raise ValueError(
            "oracle must be a dense table with one or more rows, and a column for each "
            f"of two or more members; got shape {table.shape}. Diversity lies between "
            "members: pass member_outputs(estimator, X, y, level='oracle')."
        )
    if table.dtype.kind in "biuf":
        is_flag = (table == 0) | (table == 1)
    else:
        is_flag = np.vectorize(_is_flag, otypes=[bool])(table)
    if not is_flag.all():
        row, column = np.argwhere(~is_flag)[0]
        raise ValueError(
            "oracle must hold 1 where a member is right and 0 elsewhere; got "
            f"{show(table[row, column])} in row {row}, column {column}. To turn votes "
            "into that, use member_outputs(estimator, X, y, level='oracle')."
        )
    return table.T.astype(bool)


def _is_flag(cell: object) -> bool:
    return kind_of(cell) == "number" and cell in (0, 1)


def _warn_of_nan(measures: list[str], is_right: Mask) -> None:
    constant = np.flatnonzero(is_right.all(axis=1) | ~is_right.any(axis=1))
    warn(
        f"Diversity is 0/0, and so NaN, for {listing(measures)}: a member is always "
        f"right or never right (column {listing(constant)} of oracle). Use more rows, "
        "or a measure such as 'disagreement', which is always defined.",
        UndefinedMetricWarning,
    )
