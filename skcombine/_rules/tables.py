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
    if isinstance(smoothing, str):
        counts = confusion + 2 * n_classes * _even_errors(confusion)
    else:
        counts = confusion + smoothing
    counts[~counts.any(axis=1)] = 1
    table = np.zeros((n_classes + 1, n_classes))
    with np.errstate(divide="ignore"):
        table[:-1] = np.log(counts / counts.sum(axis=1, keepdims=True)).T
    return table - np.nan_to_num(table.min(axis=1, keepdims=True), neginf=0)


def _even_errors(confusion: Floats) -> Floats:
    """Give the weighted vote's model of a member: one accuracy, even errors."""
    n_classes = len(confusion)
    accuracy = (confusion.trace() + DEFAULT_SMOOTHING / n_classes) / (
        confusion.sum() + DEFAULT_SMOOTHING
    )
    model = np.full_like(confusion, (1 - accuracy) / max(n_classes - 1, 1))
    np.fill_diagonal(model, accuracy)
    return model
