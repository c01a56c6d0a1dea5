"""Making each member's table from its record on validation votes."""

import numpy as np

from skcombine._types import Array, Codes, Floats

#: How many imagined votes at chance level steady an accuracy, unless the user says.
DEFAULT_SMOOTHING = 2.0


def right_and_wrong(
    votes: Codes, truth: Codes, weight: Floats, n_classes: int
) -> tuple[float, float]:
    """Weigh one member's right and wrong votes; a missing vote is neither."""
    is_right = votes == truth
    return weight[is_right].sum(), weight[~is_right & (votes < n_classes)].sum()


def confusion_matrix(
    votes: Codes, truth: Codes, weight: Floats, n_classes: int
) -> Floats:
    """Weigh one member's votes by (true class, voted class)."""
    cells = truth.astype(np.intp) * (n_classes + 1) + votes
    counts: Array = np.bincount(cells, weight, n_classes * (n_classes + 1))
    return counts.reshape(n_classes, -1)[:, :-1]


def vote_weights(
    right: Floats, wrong: Floats, n_classes: int, smoothing: float, correct: bool
) -> Floats:
    """Give each member the log odds of its smoothed accuracy."""
    if n_classes == 1:
        return np.zeros_like(right)
    cast = right + wrong
    has_voted = cast > 0
    if smoothing:
        right = right + smoothing / n_classes
        wrong = wrong + smoothing * (n_classes - 1) / n_classes
    else:  # half a vote keeps the log odds of a spotless record finite
        moved = np.minimum(0.5, cast / 2) * ((wrong == 0) * 1.0 - (right == 0))
        right, wrong = right - moved, wrong + moved
    weights = np.zeros_like(cast)
    chance = n_classes - 1 if correct else 1
    weights[has_voted] = np.log(chance * right[has_voted] / wrong[has_voted])
    return weights


def likelihood_table(confusion: Floats, smoothing: float | str) -> Floats:
    """Give one member's log P(vote | class) as (votes + 1, classes).

    A row is shifted to start from 0, which changes no posterior and narrows the range
    that an early exit must allow for. A row with a veto stays as it is: should every
    class be vetoed, its other entries compete with classes that skip it.
    """
    n_classes = len(confusion)
    table = np.zeros((n_classes + 1, n_classes))
    every_vote, nothing = np.arange(n_classes), np.zeros((1, n_classes))
    table[:-1] = _log_likelihoods(confusion, smoothing, every_vote, nothing).T
    return table - np.nan_to_num(table.min(axis=1, keepdims=True), neginf=0)


def left_out_likelihoods(
    confusion: Floats,
    smoothing: float | str,
    votes: Codes,
    truth: Codes,
    weight: Floats,
) -> Floats:
    """Give the (classes, rows) evidence of counted votes, each as if it were new.

    A table has so many cells that it flatters the very votes it was counted from.
    """
    is_true = np.arange(len(confusion))[:, None] == truth
    # With no smoothing, leaving a vote out could veto its own true class.
    left_out = is_true * np.minimum(weight, 1 if smoothing else 0)
    return _log_likelihoods(confusion, smoothing, votes, left_out)


def _log_likelihoods(
    confusion: Floats, smoothing: float | str, votes: Array, left_out: Floats
) -> Floats:
    """Give (classes, votes) log P(vote | class), after taking some counts away."""
    n_classes = len(confusion)
    counts = confusion[:, votes] - left_out
    totals = confusion.sum(axis=1, keepdims=True) - left_out
    if isinstance(smoothing, str):  # lean on the weighted vote's model of the member
        is_voted = np.arange(n_classes)[:, None] == votes
        right = confusion.trace() - (left_out * is_voted).sum(axis=0)
        cast = confusion.sum() - left_out.sum(axis=0)
        accuracy = (right + DEFAULT_SMOOTHING / n_classes) / (cast + DEFAULT_SMOOTHING)
        model = np.where(is_voted, accuracy, (1 - accuracy) / max(n_classes - 1, 1))
        counts, totals = counts + 2 * n_classes * model, totals + 2 * n_classes
    else:
        counts, totals = counts + smoothing, totals + n_classes * smoothing
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.where(totals > 0, counts / totals, 1 / n_classes))
