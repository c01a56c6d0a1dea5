"""Finding the members that say nearly the same, beyond what chance and skill explain.

A short random sketch of each member picks the pairs that are worth comparing in full,
so the time follows the votes and not the pairs of members.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skcombine._types import Array, Floats, Indices
from skcombine.inspection._evaluation import Evaluation

# Accurate members agree on most rows however unrelated they are, so near-copies must
# share their errors too. With a rare class, that is not enough: hence Cohen's kappa.
_LEAST_AGREEMENT, _LEAST_SHARED_ERRORS, _LEAST_KAPPA = 0.95, 2 / 3, 0.8
_LEAST_CORRELATION = 0.95
_FEW_ROWS = 20

_SKETCH_SIZE, _LEAST_LIKENESS = 512, 0.65
_GROUP_SIZE, _N_GROUPINGS = 256, 16
_MOST_PAIRS = 5000


def near_copies(run: Evaluation) -> list[dict[str, Any]]:
    """List the pairs that are near-copies, the highest agreement first."""
    uses_proba = run.view.rule.level == "probability"
    sketches = _sketches(run, _residual_cells(run) if uses_proba else _vote_cells(run))
    found = []
    for first, second in _likely_pairs(sketches):
        rows, agreement, shared_errors, beats_chance = _compare(run, first, second)
        if len(rows) < min(_FEW_ROWS, run.n_rows / 2):
            continue
        if uses_proba:
            n_either = run.n_votes[first] + run.n_votes[second] - len(rows)
            is_copy = (
                len(rows) >= _LEAST_AGREEMENT * n_either
                and _correlation(run, first, second, rows) >= _LEAST_CORRELATION
            )
        else:
            is_copy = (
                beats_chance
                and agreement >= _LEAST_AGREEMENT
                and shared_errors >= _LEAST_SHARED_ERRORS
            )
        if is_copy:
            names = [run.names[first], run.names[second]]
            found.append(
                {
                    "members": names,
                    "agreement": agreement,
                    "shared_errors": shared_errors,
                }
            )
    return sorted(found, key=lambda pair: -pair["agreement"])


def _compare(
    run: Evaluation, first: int, second: int
) -> tuple[Indices, float, float, bool]:
    """Give two members' shared rows, agreement, shared errors, and if kappa is high."""
    rows, votes = run.member_votes[first]
    other_rows, other_votes = run.member_votes[second]
    if len(rows) == len(other_rows) == run.n_rows:
        ours, theirs = votes, other_votes
    else:
        rows, here, there = np.intersect1d(rows, other_rows, True, return_indices=True)
        ours, theirs = votes[here], other_votes[there]
    truth, is_same = run.truth[rows], ours == theirs
    n_cast = run.n_votes[first] + run.n_votes[second]
    n_errors = n_cast - run.n_right[first] - run.n_right[second]
    n_errors -= np.count_nonzero((ours != truth) & (theirs != truth))
    n_same, n_shared = np.count_nonzero(is_same), len(rows)
    by_chance = np.bincount(ours, minlength=run.n_classes) @ np.bincount(
        theirs, minlength=run.n_classes
    )
    return (
        rows,
        float(n_same / (n_cast - n_shared)),
        float(np.count_nonzero(is_same & (ours != truth)) / max(n_errors, 1)),
        bool(n_same * n_shared - by_chance >= _LEAST_KAPPA * (n_shared**2 - by_chance)),
    )


def _residuals(run: Evaluation, member: int, rows: Indices) -> Floats:
    """Take off a member's probabilities what they are on average for the true class."""
    proba, truth = run.outputs.by_member[member, rows], run.truth[rows]
    sums = np.array([np.bincount(truth, column) for column in proba.T]).T
    return (proba - sums[truth] / np.bincount(truth)[truth, None]).round(12)


def _correlation(run: Evaluation, first: int, second: int, rows: Indices) -> float:
    ours, theirs = (_residuals(run, member, rows).ravel() for member in (first, second))
    return float(ours @ theirs / (np.sqrt((ours @ ours) * (theirs @ theirs)) or 1))


def _residual_cells(run: Evaluation) -> Iterator[tuple[Array, Array]]:
    for member, (rows, _) in enumerate(run.member_votes):
        cells = rows[:, None] * run.n_classes + np.arange(run.n_classes)
        yield cells.ravel(), _residuals(run, member, rows).ravel()


def _vote_cells(run: Evaluation) -> Iterator[tuple[Array, Array]]:
    """Give each member's votes, but not those for a class that most rows have."""
    is_telling = np.bincount(run.truth, minlength=run.n_classes) <= run.n_rows / 2
    for rows, votes in run.member_votes:
        yield rows * run.n_classes + votes, is_telling[votes]


def _sketches(run: Evaluation, members: Iterator[tuple[Array, Array]]) -> Floats:
    """Add each member's values into a few signed buckets, which keeps their angles."""
    n_hashes = min(run.n_rows * run.n_classes, 1_000_003)
    rng = np.random.default_rng(0)
    buckets = rng.permutation(n_hashes) % _SKETCH_SIZE
    signs = rng.choice([-1.0, 1.0], n_hashes)
    sketches = np.empty((len(run.names), _SKETCH_SIZE))
    for sketch, (cells, values) in zip(sketches, members, strict=True):
        hashes = cells % n_hashes
        sketch[:] = np.bincount(buckets[hashes], signs[hashes] * values, _SKETCH_SIZE)
    return sketches / np.maximum(np.linalg.norm(sketches, axis=1)[:, None], 1e-300)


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
