"""The true share of one label, from votes on all rows and true labels on a few."""

import math
from collections.abc import Hashable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, stats

from skcombine._arguments import check_open_share
from skcombine._guards.sampling import is_unlike_the_rest
from skcombine._inputs import check_same_length
from skcombine._labels import are_labelled, as_array, check_labels, distinct, kind_of
from skcombine._messages import listing, show, warn
from skcombine._outputs.table import OutputTable, SparseTable
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine._vote_table.table import warn_of_unaligned
from skcombine.exceptions import QualityWarning
from skcombine.inspection._shares import wilson_interval
from skcombine.inspection._votes import meaning_of, read_votes, tally

_MOST_COLUMNS = 200  # of each kind; the rarer ones have too few labels to learn from
_SHARE_PENALTY, _VOTE_PENALTY, _SCORE_PENALTY = 0.5, 50.0, 30.0
_STEEPEST_SLOPE = 2.0
_ENOUGH_RARE = 5  # labels that differ from the commonest, to trust a slope in full
_MOST_STRAYS = 0.25  # of a member's votes may be classes that the labelled rows missed


class _Rate(NamedTuple):
    """An estimated share, and the ends of its confidence interval."""

    rate: float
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
    outputs = read_votes(votes)
    warn_of_unaligned(votes, y)
    rows, is_label, labels = _read_truth(y, label, outputs)
    rate, worth = _corrected_mean(outputs, rows, is_label, labels)
    rate, n, tail = min(max(rate, 0.0), 1.0), len(rows), (1 - level) / 2
    low, high = wilson_interval(rate, worth, stats.t.isf(tail, n - 1))
    # Wilson's interval stops short of a rate near 0 or 1, so the exact end is used.
    if 0 < (hits := is_label.sum()) < _ENOUGH_RARE:
        low = min(low, float(stats.beta.ppf(tail, hits, n - hits + 1)))
    if 0 < n - hits < _ENOUGH_RARE:
        high = max(high, float(stats.beta.isf(tail, hits + 1, n - hits)))
    return _Rate(rate, low, high)


def _read_truth(
    y: Any, label: Any, votes: OutputTable
) -> tuple[Indices, Floats, set[Hashable]]:
    """Give the labelled rows, 1 for each that has ``label``, and all of y's labels."""
    given = as_array(y)
    if given.ndim != 1:
        raise ValueError(
            "y must hold a true label or None for each row of votes; got "
            f"{show(y)}. For a dict of labels by item, pass votes.align(y)."
        )
    check_same_length(len(votes), len(given))
    (rows,) = np.nonzero(are_labelled(given))
    rows = rows[[meaning_of(x) is not None for x in given[rows].tolist()]]
    if len(rows) < 2:
        raise ValueError(
            f"y has a true label on {len(rows)} of its rows, which is too few for an "
            "interval. Label 30 or more rows, drawn at random."
        )
    truth = check_labels(given[rows])
    known, voted = {*map(meaning_of, distinct(truth).tolist())}, {*votes.classes}
    _check_label(label, truth, known, voted)
    if -1 in known - voted and meaning_of(label) != -1:
        warn(
            "y has -1, which no member votes, and it counts as a true label. If it "
            "means that a row has no label, put None or NaN in its place."
        )
    wanted = meaning_of(label)
    is_label = np.array([meaning_of(x) == wanted for x in truth.tolist()], float)
    return rows, is_label, known | {wanted}


def _check_label(
    label: Any, truth: Array, known: set[Hashable], voted: set[Hashable]
) -> None:
    """Refuse a label that is more likely misspelt than too rare to have been drawn."""
    wanted = meaning_of(label) if kind_of(label) else None
    if wanted in known or known | {wanted} == {0, 1}:
        return
    if wanted not in voted:
        raise ValueError(
            f"label={show(label)} is neither in y, which has "
            f"{listing(distinct(truth))}, nor among the votes. Name one of the labels. "
            "If it is so rare that no labelled row has it, give y as 1 for that label "
            "and 0 for the others, and pass label=1."
        )
    if not known & voted:
        raise ValueError(
            f"label={show(label)} is among the votes, but y has only other labels: "
            f"{listing(distinct(truth))}. Name the label as y does."
        )


def _corrected_mean(
    outputs: SparseTable, rows: Indices, target: Floats, labels: set[Hashable]
) -> tuple[float, float]:
    """Estimate the mean over all rows of a ``target`` that is known on ``rows``.

    Also give the number of labels that would be as precise without the votes. Numbers
    that are not among ``labels`` may be read as scores.
    """
    votes, scores = _split_off_scores(outputs, labels)
    shares = _vote_shares(votes)
    _warn_if_chosen(shares, scores, rows)
    n, mean = len(rows), float(target.mean())
    n_rare = n - np.unique(target, return_counts=True)[1].max()
    if n_rare < 2:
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
    trust = min(1, (n_rare - 1) / (_ENOUGH_RARE - 1))
    slope = min(covariance / spread, _STEEPEST_SLOPE) * trust
    mean += slope * (predicted.mean() - predicted[rows].mean())
    # Votes that match a few labels by luck would make the interval too narrow.
    explained = max(0, 2 * slope * covariance - slope**2 * spread - 2 / n) / variance
    return float(mean), float(n / (1 - explained * (1 - n / len(outputs))))


def _split_off_scores(
    outputs: SparseTable, labels: set[Hashable]
) -> tuple[OutputTable, Any]:
    """Give the votes for classes, and a sparse column of ranks for each scorer."""
    rows, members, codes = outputs.triples()
    classes = outputs.classes.tolist()
    numbers = np.fromiter(map(_as_number, classes), float, len(classes))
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


def _as_number(meaning: Any) -> float:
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
