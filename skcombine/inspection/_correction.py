"""Prediction-powered inference: a few labels' mean, corrected by all rows' votes."""

import math
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse, stats

from skcombine._guards.sampling import is_unlike_the_rest
from skcombine._inputs import check_same_length
from skcombine._labels import are_labelled, as_array, kind_of
from skcombine._messages import show, warn
from skcombine._outputs.table import OutputTable, SparseTable
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.inspection._votes import meaning_of, tally

_MOST_COLUMNS = 200  # of each kind; the rarer ones have too few labels to learn from
_SHARE_PENALTY, _VOTE_PENALTY, _SCORE_PENALTY = 0.5, 50.0, 30.0
_STEEPEST_SLOPE = 2.0
ENOUGH_RARE = 5  # labels that differ from the commonest, to trust a slope in full
_MOST_STRAYS = 0.25  # of a member's votes may be classes that the labelled rows missed


def labelled_rows(y: Any, n_rows: int) -> tuple[Indices, Array]:
    """Give the rows that have a true label, and their labels."""
    given = as_array(y)
    if given.ndim != 1:
        raise ValueError(
            "y must hold a true label or None for each row of votes; got "
            f"{show(y)}. For a dict of labels by item, pass votes.align(y)."
        )
    check_same_length(n_rows, len(given))
    (rows,) = np.nonzero(are_labelled(given))
    rows = rows[[meaning_of(x) is not None for x in given[rows].tolist()]]
    if len(rows) < 2:
        raise ValueError(
            f"y has a true label on {len(rows)} of its rows, which is too few for an "
            "interval. Label 30 or more rows, drawn at random."
        )
    return rows, given[rows]


def corrected_mean(
    outputs: SparseTable,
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
    shares = _vote_shares(votes)
    _warn_if_chosen(shares, scores, rows)
    n, mean = len(rows), float(target.mean())
    if (n_rare := count_rare(target)) < 2:
        return mean, n
    parts = [_commonest_columns(x, rows) for x in (shares, _one_hot(votes), scores)]
    penalties = np.repeat(
        [_SHARE_PENALTY, _VOTE_PENALTY, _SCORE_PENALTY], [x.shape[1] for x in parts]
    )
    predicted = _ridge(sparse.csr_array(sparse.hstack(parts)), penalties, rows, target)
    (variance, covariance), (_, spread) = np.cov(target, predicted[rows])
    if covariance <= 0:
        return mean, n
    # A slope that rests on a few rows can be anything, so it is bounded and shrunk.
    trust = min(1, (n_rare - 1) / (ENOUGH_RARE - 1))
    slope = min(covariance / spread, _STEEPEST_SLOPE) * trust
    mean += slope * (predicted.mean() - predicted[rows].mean())
    # Votes that match a few labels by luck would make the interval too narrow.
    gain = 2 * slope * covariance - slope**2 * spread
    explained = max(0, gain - 2 * unit / n) / variance
    return float(mean), float(n / (1 - explained * (1 - n / len(outputs))))


def count_rare(target: Floats) -> int:
    """Count the labels that differ from the commonest."""
    return int(len(target) - np.unique(target, return_counts=True)[1].max())


def _split_off_scores(
    outputs: SparseTable, labels: set[Hashable]
) -> tuple[OutputTable, Any]:
    """Give the votes for classes, and a sparse column of ranks for each scorer."""
    rows, members, codes = outputs.triples()
    classes = outputs.classes.tolist()
    numbers = np.fromiter(map(as_number, classes), float, len(classes))
    is_known = np.array([x in labels for x in classes], bool)
    is_score = _are_scores(numbers[codes], is_known[codes], members)
    values = numbers[codes[is_score]]
    scorers, columns = np.unique(members[is_score], return_inverse=True)
    scores = sparse.csc_array(
        (values, (rows[is_score], columns)), shape=(len(outputs), len(scorers))
    )
    for start, end in pairwise(scores.indptr):
        ranks = stats.rankdata(scores.data[start:end])
        # A missing score is then 0, which is the member's average.
        scores.data[start:end] = (ranks - ranks.mean()) / (ranks.std() or 1)
    return SparseTable(outputs.cells.keeping(~is_score), outputs.panel), scores


def as_number(meaning: Any) -> float:
    """Give a label's meaning as a float, or NaN if it is no number."""
    if type(meaning) is float:
        return meaning
    try:
        return math.nan if kind_of(meaning) != "number" else float(meaning)
    except OverflowError:  # a code such as "12e4567"
        return math.nan


def _are_scores(numbers: Floats, is_known: Mask, members: Indices) -> Mask:
    """Mark the numbers of each member whose numbers are not the labels of y."""
    is_number = ~np.isnan(numbers)
    is_stray = is_number & ~is_known
    has_fractions = np.bincount(members, is_stray & (numbers != np.round(numbers))) > 0
    n_strays, n_numbers = (np.bincount(members, x) for x in (is_stray, is_number))
    has_many_strays = n_strays > _MOST_STRAYS * n_numbers
    return is_number & (has_fractions | has_many_strays)[members]


def _vote_shares(votes: OutputTable) -> Any:
    """Give each class's share of a row's votes, for the classes that have any."""
    counts = tally(votes)
    counts = counts[:, np.unique(counts.indices)]
    per_vote = 1 / np.maximum(votes.votes_per_row(), 1)
    return sparse.csr_array(counts.multiply(per_vote[:, None]))


def _one_hot(votes: OutputTable) -> Any:
    """Give a column for each class that each member votes for."""
    rows, members, codes = votes.triples()
    cells = members.astype(np.intp) * votes.n_classes + codes
    kinds, columns = np.unique(cells, return_inverse=True)
    return sparse.csr_array(
        (np.ones(len(rows)), (rows, columns)), shape=(len(votes), len(kinds))
    )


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
