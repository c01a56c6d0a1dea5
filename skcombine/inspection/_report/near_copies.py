"""Finding the members that say nearly the same, beyond what chance and skill explain.

A short random sketch of each member picks the pairs that are worth comparing in full,
so the time follows the votes and not the pairs of members.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skcombine._types import Array, Codes, Floats, Indices
from skcombine.inspection._evaluation import Evaluation

# Accurate members agree on most rows however unrelated they are, so near-copies must
# share their errors too. With a rare class, that is not enough: hence Cohen's kappa.
_LEAST_AGREEMENT, _LEAST_SHARED_ERRORS, _LEAST_KAPPA = 0.95, 2 / 3, 0.8
_LEAST_CORRELATION = 0.95
_FEW_ROWS = 20

_SKETCH_SIZE, _LEAST_LIKENESS = 512, 0.65
_GROUP_SIZE, _N_GROUPINGS = 256, 16
_MOST_PAIRS = 5000


def near_copies(evaluation: Evaluation) -> list[dict[str, Any]]:
    """List the pairs that are near-copies, the highest agreement first."""
    uses_proba = evaluation.view.level == "probability"
    cells = _residual_cells(evaluation) if uses_proba else _vote_cells(evaluation)
    pairs = _likely_pairs(_sketches(cells, evaluation.n_rows * evaluation.n_classes))
    found = filter(None, (_compare(evaluation, i, j, uses_proba) for i, j in pairs))
    return sorted(found, key=lambda pair: -pair["agreement"])


def _compare(
    evaluation: Evaluation, first: int, second: int, uses_proba: bool
) -> dict[str, Any] | None:
    """Describe two members if they are near-copies."""
    rows, ours = evaluation.member_votes[first]
    other_rows, theirs = evaluation.member_votes[second]
    n_cast = len(rows) + len(other_rows)
    if n_cast < 2 * evaluation.n_rows:
        rows, here, there = np.intersect1d(rows, other_rows, True, return_indices=True)
        ours, theirs = ours[here], theirs[there]
    if len(rows) < min(_FEW_ROWS, evaluation.n_rows / 2):
        return None
    truth, is_same = evaluation.truth[rows], ours == theirs
    n_either = n_cast - len(rows)
    n_errors = n_cast - evaluation.n_right[first] - evaluation.n_right[second]
    n_errors -= np.count_nonzero((ours != truth) & (theirs != truth))
    agreement = float(is_same.sum() / n_either)
    shared_errors = float(np.sum(is_same & (ours != truth)) / max(n_errors, 1))
    if uses_proba:
        is_copy = (
            len(rows) >= _LEAST_AGREEMENT * n_either
            and _correlation(evaluation, first, second, rows) >= _LEAST_CORRELATION
        )
    else:
        is_copy = (
            agreement >= _LEAST_AGREEMENT
            and shared_errors >= _LEAST_SHARED_ERRORS
            and _has_high_kappa(ours, theirs, evaluation.n_classes)
        )
    if not is_copy:
        return None
    names = [evaluation.names[first], evaluation.names[second]]
    return {"members": names, "agreement": agreement, "shared_errors": shared_errors}


def _has_high_kappa(ours: Codes, theirs: Codes, n_classes: int) -> bool:
    n_same, n_rows = np.count_nonzero(ours == theirs), len(ours)
    counts = [np.bincount(votes, minlength=n_classes) for votes in (ours, theirs)]
    by_chance = counts[0] @ counts[1]
    return bool(n_same * n_rows - by_chance >= _LEAST_KAPPA * (n_rows**2 - by_chance))


def _residuals(evaluation: Evaluation, member: int, rows: Indices) -> Floats:
    """Take off a member's probabilities what they are on average for the true class."""
    proba, truth = evaluation.outputs.by_member[member, rows], evaluation.truth[rows]
    sums = np.array([np.bincount(truth, column) for column in proba.T]).T
    return (proba - sums[truth] / np.bincount(truth)[truth, None]).round(12).ravel()


def _correlation(
    evaluation: Evaluation, first: int, second: int, rows: Indices
) -> float:
    ours, theirs = (_residuals(evaluation, member, rows) for member in (first, second))
    return float(ours @ theirs / (np.sqrt((ours @ ours) * (theirs @ theirs)) or 1))


def _residual_cells(evaluation: Evaluation) -> Iterator[tuple[Array, Array]]:
    n_classes = evaluation.n_classes
    for member, (rows, _) in enumerate(evaluation.member_votes):
        cells = rows[:, None] * n_classes + np.arange(n_classes)
        yield cells.ravel(), _residuals(evaluation, member, rows)


def _vote_cells(evaluation: Evaluation) -> Iterator[tuple[Array, Array]]:
    """Give each member's votes, but not those for a class that most rows have."""
    counts = np.bincount(evaluation.truth, minlength=evaluation.n_classes)
    is_telling = counts <= evaluation.n_rows / 2
    for rows, votes in evaluation.member_votes:
        yield rows * evaluation.n_classes + votes, is_telling[votes]


def _sketches(members: Iterator[tuple[Array, Array]], n_cells: int) -> Floats:
    """Add each member's values into a few signed buckets, which keeps their angles."""
    n_hashes = min(n_cells, 1_000_003)
    rng = np.random.default_rng(0)
    buckets = rng.permutation(n_hashes) % _SKETCH_SIZE
    signs = rng.choice([-1.0, 1.0], n_hashes)
    sums = []
    for cells, values in members:
        hashes = cells % n_hashes
        sums.append(np.bincount(buckets[hashes], signs[hashes] * values, _SKETCH_SIZE))
    return sums / np.maximum(np.linalg.norm(sums, axis=1)[:, None], 1e-300)


def _likely_pairs(sketches: Floats) -> list[list[int]]:
    """Give the most alike pairs, from groups of members that point the same way."""
    n_members, rng = len(sketches), np.random.default_rng(0)
    centred = sketches - sketches.mean(axis=0)
    pairs, likeness = np.empty(0, np.intp), np.empty(0)
    for _ in range(1 if n_members <= _GROUP_SIZE else _N_GROUPINGS):
        order = np.lexsort(rng.normal(size=(16, _SKETCH_SIZE)) @ centred.T > 0)
        for start in range(0, n_members, _GROUP_SIZE):
            group = np.sort(order[start : start + _GROUP_SIZE])
            cosines = np.triu(sketches[group] @ sketches[group].T, 1)
            first, second = np.nonzero(cosines >= _LEAST_LIKENESS)
            new = group[first] * n_members + group[second]
            pairs, kept = np.unique(np.append(pairs, new), return_index=True)
            likeness = np.append(likeness, cosines[first, second])[kept]
            closest = np.argsort(-likeness, kind="stable")[:_MOST_PAIRS]
            pairs, likeness = pairs[closest], likeness[closest]
    return np.column_stack(np.divmod(np.sort(pairs), n_members)).tolist()
