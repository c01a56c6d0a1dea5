"""The warning that a learned rule is clearly behind one of its own members."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import special

from skcombine._messages import warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Codes, Floats, Indices
from skcombine.exceptions import QualityWarning

_MOST_ROWS = 10_000
_FALSE_ALARMS = 0.005  # for a rule that is as good as each of its members
_LEAST_GAP = 0.02


def warn_of_better_member(
    outputs: OutputTable,
    truth: Indices,
    weight: Floats,
    answer: Callable[[OutputTable], Codes],
    remedy: str,
) -> None:
    """Warn if a member beats the rule on the very rows that the rule learned from.

    A missing vote counts as wrong, so that the member could stand in for the rule.
    """
    rows = np.flatnonzero(outputs.shared_rows() & (weight > 0))
    if not len(rows):
        return
    if len(rows) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))
    block, truth = outputs.block(rows), truth[rows]
    share, votes = weight[rows] / weight[rows].sum(), block.as_votes()
    accuracies = votes.right_and_wrong(truth, share)[0]
    best = int(accuracies.argmax())
    voted, labels = next(itertools.islice(votes.member_votes(), best, None))
    if len(np.unique(labels)) < 2:  # a keyword rule cannot stand in for the rule
        return
    gains = -share * (answer(block) == truth)
    gains[voted] += share[voted] * (labels == truth[voted])
    # A sign test on the rows where just one is right, allowing for the pick of member.
    noise = -special.ndtri(_FALSE_ALARMS / len(accuracies)) * np.linalg.norm(gains)
    if (gap := gains.sum()) > max(noise, _LEAST_GAP):
        warn(
            f"The rule is behind its best member: it is right on "
            f"{accuracies[best] - gap:.1%} of the validation rows, and "
            f"{outputs.member_names[best]!r} alone on {accuracies[best]:.1%}. {remedy}",
            QualityWarning,
        )
