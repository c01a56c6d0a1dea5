"""Warnings about a member that is too good: it has seen the rows, or beats the rule."""

import itertools
from collections.abc import Callable, Collection

import numpy as np
from scipy import special

from skcombine._engines.calibration import affordable_rows
from skcombine._messages import listing, warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Codes, Floats, Indices, Mask
from skcombine.exceptions import LeakWarning, QualityWarning
from skcombine.metrics import _roc_auc

_MANY_VOTES = 20
_HIGH_ERROR_RATE = 0.05
_NEARLY_NO_MISRANKING, _SOME_MISRANKING = 0.001, 0.003  # as 1 - AUC
_COST_OF_ANSWER = 1600  # in cells per row; a rule is checked on about 10,000 rows


def warn_of_leaks(
    table: OutputTable, truth: Indices, weight: Floats, trained: Collection[str]
) -> None:
    """Warn about trained members whose votes, or the scores behind, are too good."""
    is_used = (weight > 0) & (truth >= 0)
    is_trained = np.array([name in trained for name in table.member_names])
    if not (is_used.any() and is_trained.any()):
        return
    votes = table.as_votes()
    names = np.array(table.member_names, dtype=object)
    right, wrong = votes.right_and_wrong(truth, is_used.astype(float))
    finding = _no_errors(right, wrong, names, is_trained)
    if not finding and not table.holds_votes:
        # Thin out the large classes, so that the cost is bounded and a rare one stays.
        counts = np.bincount(truth[is_used], minlength=truth.max() + 1)
        most = max(4000 / np.count_nonzero(counts), 50)
        is_used &= np.random.default_rng(0).random(len(truth)) * counts[truth] < most
        voted = [rows[is_used[rows]] for rows, _ in votes.member_votes()]
        finding = _perfect_ranking(table.by_member, truth, voted, names, is_trained)
    if finding := finding or _few_errors(right, wrong, names, is_trained):
        warn(
            f"{finding} A member that was trained on these rows, or a column that "
            "holds the truth, makes the ensemble look better than it is. Leave that "
            "column out, or fit on rows that the members have not seen.",
            LeakWarning,
        )


def _no_errors(right: Floats, wrong: Floats, names: Array, is_trained: Mask) -> str:
    """Describe the trained members that are never wrong, unless luck explains it."""
    worst = np.max(wrong / np.maximum(right + wrong, 1))
    if worst < _HIGH_ERROR_RATE:
        return ""
    errs = wrong > 0
    is_suspect = is_trained & ~errs & (right >= _MANY_VOTES)
    hits, misses = right[errs] + 1, wrong[errs] + 1
    for n_votes in np.unique(right[is_suspect]):
        # How many members like those that do err would get so many right?
        odds = special.betaln(hits + n_votes, misses) - special.betaln(hits, misses)
        if len(right) * np.exp(odds).mean() < 0.02:
            suspects = names[is_suspect & (right >= n_votes)]
            return (
                f"There is no error from {listing(suspects)} on the rows given to fit, "
                f"while another member is wrong on {worst:.0%}."
            )
    return ""


def _few_errors(right: Floats, wrong: Floats, names: Array, is_trained: Mask) -> str:
    """Describe the trained members that hardly err, if all the others often do."""
    cast = right + wrong
    rates = (wrong + 1) / (cast + 1)  # a short record is not a good one
    # A member that skips the hard rows is rarely wrong, and honestly so.
    is_suspect = is_trained & (rates <= 0.005) & (cast >= 0.9 * cast.max())
    next_best = min(rates[~is_suspect & (cast >= _MANY_VOTES)], default=0)
    is_suspect &= next_best >= np.maximum(_HIGH_ERROR_RATE, 25 * rates)
    if not is_suspect.any():
        return ""
    return (
        f"{listing(names[is_suspect])} may have seen the rows given to fit: at most "
        f"{rates[is_suspect].max():.2%} of the votes are wrong, against "
        f"{next_best:.0%} for the next best member."
    )


def _perfect_ranking(
    scores: Floats, truth: Indices, voted: list[Indices], names: Array, is_trained: Mask
) -> str:
    """Describe the trained members with an AUC of about 1, if the rest are far behind.

    A forest can miss a few of its own rows, and still rank them all rightly. ``scores``
    is (members, rows, classes), and ``voted`` holds the rows to judge each member on.
    """
    faults = np.full(len(scores), np.inf)
    for member in np.flatnonzero(is_trained):
        faults[member] = _misranked(
            scores[member], truth, voted[member], _SOME_MISRANKING
        )
    best = faults.argmin()
    if faults[best] > _NEARLY_NO_MISRANKING:
        return ""
    # Members often leak together, so one as good is no excuse.
    is_suspect = faults < _SOME_MISRANKING
    # The others are judged on its rows, in case it skips the hard ones.
    rivals = [
        _misranked(scores[member], truth, np.intersect1d(voted[member], voted[best]), 1)
        for member in np.flatnonzero(~is_suspect)
    ]
    next_best = min(rivals, default=0)
    n_rarer = len(voted[best]) - np.bincount(truth[voted[best]]).max()
    needed = max(_SOME_MISRANKING, 50 * faults[best], 3 / n_rarer)
    # Good honest members beside weak ones look the same, so that takes more proof.
    is_proven = (is_suspect.sum() == 1 and len(rivals) > 1) or (
        faults[best] <= _NEARLY_NO_MISRANKING / 10 and n_rarer >= 100
    )
    if not (is_proven and needed <= next_best < np.inf):
        return ""
    return (
        f"{listing(names[is_suspect])} may have seen the rows given to fit: the AUC "
        f"there reaches {1 - faults[best]:.4f}, against {1 - next_best:.4f} for the "
        "best of the other members."
    )


def _misranked(scores: Floats, truth: Indices, rows: Indices, enough: float) -> float:
    """Give 1 - AUC on some rows: each class against the rest, weighted by its size.

    The count stops once it has passed ``enough``. Rows of one class give infinity.
    """
    classes = np.unique(truth[rows])
    if len(classes) < 2:
        return np.inf
    total = 0.0
    for code in classes:
        is_own = truth[rows] == code
        total += is_own.mean() * (1 - _roc_auc(scores[rows, code], is_own))
        if total > enough:
            break
    return total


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
    rows = affordable_rows(outputs.shared_rows() & (weight > 0), _COST_OF_ANSWER)
    if not len(rows):
        return
    block, truth = outputs.block(rows), truth[rows]
    share = weight[rows] / weight[rows].sum()
    votes = block.as_votes()
    accuracies = votes.right_and_wrong(truth, share)[0]
    best = accuracies.argmax()
    voted, labels = next(itertools.islice(votes.member_votes(), best, None))
    if len(np.unique(labels)) < 2:  # a keyword rule cannot stand in for the rule
        return
    gains = -share * (answer(block) == truth)
    gains[voted] += share[voted] * (labels == truth[voted])
    # A sign test on the rows where just one is right, allowing for the pick of member.
    noise = -special.ndtri(0.005 / len(accuracies)) * np.linalg.norm(gains)
    gap = gains.sum()
    if gap > max(noise, 0.02):
        warn(
            f"The rule is behind its best member: it is right on "
            f"{accuracies[best] - gap:.1%} of the validation rows, and "
            f"{outputs.member_names[best]!r} alone on {accuracies[best]:.1%}. {remedy}",
            QualityWarning,
        )
