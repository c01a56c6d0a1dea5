"""A true rate or mean, from a few labels corrected by the votes on all rows."""

import math
from collections.abc import Hashable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, stats
from sklearn.utils import column_or_1d

from skcombine._checks import check_open_share, listing, show, warn
from skcombine._core.diagnostics import refuse_unaligned
from skcombine._data.outputs import OutputTable
from skcombine._data.sampling import is_unlike_the_rest
from skcombine._data.vote_table import VoteTable
from skcombine._labels import (
    are_labelled,
    check_labels,
    distinct,
    kind_of,
    meaning_of,
    refuse_placeholders,
)
from skcombine._sklearn import as_array, as_frame, index_of
from skcombine._types import Array, Data, Floats, Indices
from skcombine.exceptions import QualityWarning
from skcombine.inspection._diversity import (
    as_number,
    as_vote_table,
    read_votes,
)
from skcombine.inspection._predictions import check_aligned
from skcombine.inspection._scores import wilson_interval

_MOST_COLUMNS = 200  # of each kind; the rarer ones have too few labels to learn from
_PENALTIES = 0.5, 50.0, 30.0  # on the classes' shares, on single votes and on scores
_STEEPEST_SLOPE = 2.0
_ENOUGH_RARE = 5  # labels that differ from the commonest, to trust a slope in full
_MOST_STRAYS = 0.25  # of a member's votes may be classes that the labelled rows missed


class _Rate(NamedTuple):
    """An estimated share, and the ends of its confidence interval."""

    rate: float
    low: float
    high: float


class _Mean(NamedTuple):
    """An estimated mean, and the ends of its confidence interval."""

    mean: float
    low: float
    high: float


def estimate_rate(
    votes: Data, y: ArrayLike, *, label: Any, confidence: float = 0.95
) -> _Rate:
    """Estimate the true share of one label, from many votes and a few true labels.

    Counting the votes gives a biased share whenever the members lean one way, and the
    true labels alone give a wide interval. This uses both, by prediction-powered
    inference: a ridge regression predicts the label from the votes, and the share in
    the labelled rows is corrected by how their predictions differ from all rows'.
    Members that are biased or useless cost precision, but do not bias the result.
    The votes count in full once five labelled rows have `label` and five do not, and
    are left unused if fewer than two do.

    Parameters
    ----------
    votes : VoteTable, data frame or array-like of shape (n_rows, n_members)
        The members' labels or scores, with None, NaN or a blank where there is no
        vote. A member's numbers are scores if some are fractions, or if over a quarter
        of them are not labels of `y`. Only the order of its scores matters.
    y : array-like of shape (n_rows,)
        The true label of some rows, and None or NaN on the others, as
        `VoteTable.align` gives. The labelled rows must have been drawn at random. If
        they were picked for being doubtful or easy, or to balance the classes, the
        result is wrong. There is a warning if their votes plainly differ from the
        other rows', but a mild difference goes unnoticed.
    label : str or number
        The label whose share is wanted.
    confidence : float, default=0.95
        The confidence level of the interval.

    Returns
    -------
    named tuple
        `rate` is the estimate, and `low` and `high` are the ends of its interval. The
        interval is approximate, and is meant for 30 labels or more.

    Examples
    --------
    The true rate is 30%. The judge passes too much, and 100 rows have a true label:

    >>> import numpy as np
    >>> from skcombine.inspection import estimate_rate
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.random(5000) < 0.3
    >>> judge = truth | (rng.random(5000) < 0.15)
    >>> y = np.where(np.arange(5000) < 100, truth, np.nan)
    >>> float(judge.mean().round(2))
    0.4
    >>> [round(x, 2) for x in estimate_rate(judge[:, None], y, label=1)]
    [0.29, 0.23, 0.36]
    """
    level = check_open_share("confidence", confidence)
    outputs, rows, given = _read(votes, y)
    truth = check_labels(given)
    meanings = [*map(meaning_of, truth.tolist())]
    known = set(meanings)
    voted = set(outputs.classes)
    wanted = meaning_of(label) if kind_of(label) else None
    # A label that y lacks is more likely misspelt than too rare to have been drawn.
    is_plausible = known | {wanted} == {0, 1} or (wanted in voted and known & voted)
    if wanted not in known and not is_plausible:
        raise ValueError(
            f"label={show(label)} is not in y, which has {listing(distinct(truth))}. "
            "Name the label as y does. If it is so rare that no labelled row has it, "
            "give y as 1 for that label and 0 for the others, and pass label=1."
        )
    if -1 in known - voted - {wanted}:
        _warn_of_minus_one()
    is_label = np.array([meaning == wanted for meaning in meanings], float)
    rate, worth = _corrected_mean(outputs, rows, is_label, known | {wanted}, unit=1)
    rate = min(max(rate, 0.0), 1.0)
    low, high = wilson_interval(rate, worth, _quantile(level, rows)).tolist()
    # Wilson's interval stops short of a rate near 0 or 1, so the exact end is used.
    hits = int(is_label.sum())
    exact = stats.binomtest(hits, len(rows)).proportion_ci(level)
    if 0 < hits < _ENOUGH_RARE:
        low = min(low, float(exact.low))
    if 0 < len(rows) - hits < _ENOUGH_RARE:
        high = max(high, float(exact.high))
    return _Rate(rate, low, high)


def estimate_mean(scores: Data, y: ArrayLike, *, confidence: float = 0.95) -> _Mean:
    """Estimate a true mean, such as of grades, from many scores and a few true values.

    The method is that of `estimate_rate`: judges that are biased or useless cost
    precision, but do not bias the result. To compare two systems on the same rows,
    give the differences between their scores, and between their true values.

    Parameters
    ----------
    scores : array-like of shape (n_rows,) or (n_rows, n_judges), frame or VoteTable
        The judges' scores, with None, NaN or a blank where there is none. Only the
        order of a judge's numbers matters. Other text is read as a vote for a class.
    y : array-like of shape (n_rows,)
        The true value of some rows, drawn at random, and None or NaN on the others.
        There is a warning if those rows' scores plainly differ from the other rows',
        or if fewer than five values differ from the commonest.
    confidence : float, default=0.95
        The confidence level of the interval.

    Returns
    -------
    named tuple
        `mean` is the estimate, and `low` and `high` are the ends of its interval. The
        interval is approximate, and is meant for 30 labels or more. It is too narrow
        if the truth is strongly skewed, and is unbounded if all labels are equal.

    Examples
    --------
    The true mean is 3. The judge is a point too kind, and 100 rows have a true grade:

    >>> import numpy as np
    >>> from skcombine.inspection import estimate_mean
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.integers(1, 6, 5000)
    >>> y = np.where(np.arange(5000) < 100, truth, np.nan)
    >>> [round(x, 1) for x in estimate_mean(truth + rng.normal(1, 0.7, 5000), y)]
    [3.1, 3.0, 3.3]
    """
    level = check_open_share("confidence", confidence)
    outputs, rows, given = _read(_as_table(scores), y)
    truth = np.array([as_number(meaning_of(x)) for x in given.tolist()])
    if given.dtype.kind in "mM" or not np.isfinite(truth).all():
        first = np.isfinite(truth).argmin()
        raise ValueError(
            "y must hold finite numbers, and None or NaN where a row has no label; got "
            f"{show(given[first])} at position {rows[first]}. Map named grades to "
            "numbers, or use estimate_rate for the share of one label."
        )
    if len(rows) == len(outputs) and truth.min() == -1 and -1 not in outputs.classes:
        _warn_of_minus_one()
    variance = float(truth.var(ddof=1))
    mean, worth = _corrected_mean(outputs, rows, truth, set(), unit=variance)
    n_rare = _count_rare(truth)
    if n_rare < _ENOUGH_RARE:
        warn(
            f"Only {n_rare} of the {len(rows):,} labels differ from the commonest, "
            "so their spread is unknown and the interval cannot be trusted. Label more "
            "rows, drawn at random. For the share of one value, use estimate_rate.",
            QualityWarning,
        )
    error = math.sqrt(variance / worth) if n_rare else math.inf
    margin = _quantile(level, rows) * error
    return _Mean(mean, mean - margin, mean + margin)


def _as_table(scores: Data) -> Data:
    if isinstance(scores, VoteTable) or as_frame(scores) is not None:
        return scores
    if index_of(scores) is not None:  # y is checked against its index
        return scores.to_frame()
    array = as_array(scores)
    if array.ndim not in (1, 2) or any(isinstance(x, list | tuple) for x in array):
        raise ValueError(
            "scores must be a vector, or a table with a column for each judge and None "
            f"in its gaps; got {show(scores)}."
        )
    return array[:, None] if array.ndim == 1 else array


def _read(votes: Data, y: Any) -> tuple[OutputTable, Indices, Array]:
    """Give the votes, the rows that have a true label, and those labels."""
    table = as_vote_table(votes)
    check_aligned(table, y)
    given = column_or_1d(as_array(y))
    refuse_unaligned(votes, y)
    rows = np.flatnonzero(are_labelled(given))
    rows = rows[[meaning_of(x) is not None for x in given[rows].tolist()]]
    refuse_placeholders("y", set(given[rows].tolist()), "give it another name")
    if len(rows) < 2:
        raise ValueError(
            f"y has a true label on {len(rows)} of its rows, which is too few for an "
            "interval. Label 30 or more rows, drawn at random."
        )
    return read_votes(table), rows, given[rows]


def _warn_of_minus_one() -> None:
    warn(
        "y has -1, which no member votes, and it counts as a true label. If it means "
        "that a row has no label, put None or NaN in its place."
    )


def _quantile(level: float, rows: Indices) -> float:
    return float(stats.t.isf((1 - level) / 2, len(rows) - 1))


def _count_rare(target: Floats) -> int:
    """Count the labels that differ from the commonest."""
    return int(len(target) - stats.mode(target).count)


def _corrected_mean(
    outputs: OutputTable,
    rows: Indices,
    target: Floats,
    labels: set[Hashable],
    unit: float,
) -> tuple[float, float]:
    """Estimate the mean over all rows of a ``target`` that is known on ``rows``.

    Also give the number of labels that would be as precise without the votes. Numbers
    that are not among ``labels`` may be read as scores. The votes get no credit for
    explaining the first ``2 * unit / n`` of the target's variance.
    """
    votes, scores = _split_off_scores(outputs, labels)
    shares = votes.vote_shares()[:, np.flatnonzero(votes.votes_per_class())]
    _warn_if_chosen(shares, scores, rows)
    n = len(rows)
    mean = float(target.mean())
    n_rare = _count_rare(target)
    if n_rare < 2:
        return mean, n
    parts = [_commonest_columns(x, rows) for x in (shares, _one_hot(votes), scores)]
    penalties = np.repeat(_PENALTIES, [part.shape[1] for part in parts])
    predicted = _ridge(sparse.hstack(parts, format="csr"), penalties, rows, target)
    (variance, covariance), (_, spread) = np.cov(target, predicted[rows])
    if covariance <= 0:
        return mean, n
    # A slope that rests on a few rows can be anything, so it is bounded and shrunk.
    trust = min(1, (n_rare - 1) / (_ENOUGH_RARE - 1))
    slope = min(covariance / spread, _STEEPEST_SLOPE) * trust
    mean += slope * (predicted.mean() - predicted[rows].mean())
    # Votes that match a few labels by luck would make the interval too narrow.
    gain = 2 * slope * covariance - slope**2 * spread
    explained = max(0, gain - 2 * unit / n) / variance
    return float(mean), float(n / (1 - explained * (1 - n / len(outputs))))


def _split_off_scores(
    outputs: OutputTable, labels: set[Hashable]
) -> tuple[OutputTable, Any]:
    """Give the votes for classes, and a sparse column of ranks for each scorer."""
    rows, members, codes = outputs.triples()
    numbers = np.array([*map(as_number, outputs.classes)])[codes]
    is_number = ~np.isnan(numbers)
    is_stray = np.array([x not in labels for x in outputs.classes], bool)[codes]
    is_stray &= is_number
    has_fractions = np.bincount(members, is_stray & (numbers != numbers.round())) > 0
    has_many_strays = np.bincount(members, is_stray - _MOST_STRAYS * is_number) > 0
    is_score = is_number & (has_fractions | has_many_strays)[members]
    scores = _columns(
        numbers[is_score], rows[is_score], members[is_score], len(outputs)
    )
    for start, end in pairwise(scores.indptr):
        ranks = stats.rankdata(scores.data[start:end])
        # A missing score is then 0, which is the member's average.
        scores.data[start:end] = (ranks - ranks.mean()) / (ranks.std() or 1)
    return OutputTable(outputs.cells.keeping(~is_score), outputs.panel), scores


def _one_hot(votes: OutputTable) -> Any:
    """Give a column for each class that each member votes for."""
    rows, members, codes = votes.triples()
    keys = members.astype(np.intp) * votes.n_classes + codes
    return _columns(np.ones(len(rows)), rows, keys, len(votes))


def _columns(values: Floats, rows: Indices, keys: Indices, n_rows: int) -> Any:
    """Put values in a sparse matrix that has a column for each distinct key."""
    kinds, columns = np.unique(keys, return_inverse=True)
    return sparse.csc_array((values, (rows, columns)), shape=(n_rows, len(kinds)))


def _warn_if_chosen(shares: Any, scores: Any, rows: Indices) -> None:
    summaries = _commonest_columns(shares, slice(None))
    if scores.shape[1]:
        # As shares of "high" and "low", so that middling scores count as doubtful.
        high = stats.rankdata(scores.sum(axis=1)) / (scores.shape[0] + 1)
        sides = sparse.csr_array(np.column_stack([high, 1 - high]))
        summaries = sparse.hstack([summaries, sides])
    if is_unlike_the_rest(summaries, np.isin(np.arange(shares.shape[0]), rows)):
        warn(
            f"The {len(rows):,} labelled rows are not a random sample: their votes "
            "plainly differ from the other rows'. The estimate and its interval can "
            "be far off if the rows were chosen, as for being doubtful or to balance "
            "the classes. Draw rows at random from all rows, and give only their "
            "labels in y.",
            QualityWarning,
        )


def _commonest_columns(table: Any, rows: Indices | slice) -> Any:
    """Keep the columns that are most filled on ``rows``."""
    filled = abs(table[rows, :]).sum(axis=0)
    return table[:, np.argsort(-filled, kind="stable")[:_MOST_COLUMNS]]


def _ridge(features: Any, penalties: Floats, rows: Indices, target: Floats) -> Floats:
    """Predict every row by ridge regression, leaving a labelled row out of its fit."""
    known = features[rows].toarray()
    means = known.mean(axis=0)
    known -= means
    gram = known.T @ known + np.diag(penalties)
    inverse = linalg.solve(gram, known.T, assume_a="pos")
    slopes = inverse @ target
    # The intercept is left out: it would set each prediction against its own label.
    predicted = features @ slopes - means @ slopes
    leverage = np.einsum("rf,fr->r", known, inverse)
    residuals = target - target.mean() - predicted[rows]
    predicted[rows] -= residuals * leverage / (1 - leverage - 1 / len(rows))
    return predicted
