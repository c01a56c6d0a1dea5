"""Damping the evidence of members that err together, by maximum likelihood."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import optimize, sparse, special

from skcombine._rules.evidence import Evidence
from skcombine._types import Codes, Floats, Indices

#: Gives the (classes, rows) evidence of (member, its votes, their truth, their weight).
MemberEvidence: TypeAlias = Callable[[int, Codes, Codes, Floats], Floats]

_MOST_CELLS = 1 << 24


def calibrate_by_temperature(
    evidence: Evidence, bias: Floats, votes: Codes, truth: Codes, weight: Floats
) -> float:
    """Fit the one factor on the whole log score."""
    n_classes = evidence.n_classes
    rows, weight = affordable_rows(weight * (votes.min(axis=0) < n_classes), n_classes)
    scores = np.empty((n_classes, len(rows)))
    for start in range(0, len(rows), evidence.block_rows):
        block = slice(start, start + evidence.block_rows)
        scores[:, block] = evidence.total(votes[:, rows[block]]) + bias[:, None]
    return fit_temperature(scores, truth[rows], weight, evidence.n_members)


def calibrate_by_discounts(
    evidence_of: MemberEvidence,
    bias: Floats,
    votes: Codes,
    truth: Codes,
    weight: Floats,
) -> tuple[Floats, Floats]:
    """Fit a factor for each member, and correct the bias of each class.

    The factors are drawn toward the temperature. With many members and few votes from
    each, that is a better guess than an equal split of one member's say.
    """
    n_members, n_classes = len(votes), len(bias)
    n_cast = np.count_nonzero(votes < n_classes, axis=0)
    cells_a_row = n_classes * max(n_cast.mean(), 1)
    rows, scaled = affordable_rows(weight * (n_cast > 0), cells_a_row)
    votes, truth = votes[:, rows], truth[rows]
    terms, vetoes = _evidence_terms(evidence_of, n_classes, votes, truth, weight[rows])
    offset = vetoes + bias[:, None]
    scores = offset + (terms.T @ np.ones(n_members)).reshape(offset.shape)
    start = np.full(n_members, fit_temperature(scores, truth, scaled, n_members))
    discounts, correction = fit_factors(terms, offset, truth, scaled, start, penalty=1)
    return discounts, bias + correction


def affordable_rows(weight: Floats, cells_a_row: float) -> tuple[Indices, Floats]:
    """Pick the rows to fit on, and their weights: all, or a sample that fits memory."""
    rows = np.flatnonzero(weight)
    most = max(1, int(_MOST_CELLS / cells_a_row))
    if len(rows) <= most:
        return rows, weight[rows]
    sample = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    return sample, weight[sample] * (len(rows) / most)


def fit_temperature(
    scores: Floats, truth: Codes, weight: Floats, n_members: int
) -> float:
    """Find the factor in (0, 1] on (classes, rows) log scores that fits best."""
    true_scores = scores[truth, np.arange(len(truth))]
    # A vetoed true class costs the same, infinitely much, at every temperature.
    is_possible = np.isfinite(true_scores)
    scores, weight = scores[:, is_possible], weight[is_possible]
    if not len(weight):
        return 1.0
    margins = np.nan_to_num(scores - true_scores[is_possible], copy=False, neginf=0)

    def slope(temperature: float) -> float:
        posterior = special.softmax(temperature * scores, axis=0)
        return float(np.einsum("kr,kr->r", posterior, margins) @ weight)

    # Any colder, and real differences between classes would pass for ties.
    coldest = min(1e-3, 0.1 / n_members)
    if slope(1.0) <= 0:
        return 1.0
    if slope(coldest) >= 0:
        return coldest
    return optimize.brentq(slope, coldest, 1.0, xtol=1e-14)


def fit_factors(
    terms: Any,
    offset: Floats,
    truth: Codes,
    weight: Floats,
    start: Floats,
    penalty: float,
) -> tuple[Floats, Floats]:
    """Fit a factor (at least 0) for each term and a bias for each class.

    ``terms`` is a (terms, classes x rows) matrix, and the log scores are
    ``factors @ terms + bias + offset``. The loss is the summed log loss, plus
    ``penalty * sum((factors - start)^2) + sum(bias^2) / 2``; it is convex.
    """
    n_terms, n_classes, n_rows = len(start), len(offset), len(truth)
    true_cells = truth, np.arange(n_rows)

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        factors, bias = parameters[:n_terms], parameters[n_terms:]
        scores = (terms.T @ factors).reshape(n_classes, n_rows) + bias[:, None] + offset
        log_posterior = special.log_softmax(scores, axis=0)
        residual = np.exp(log_posterior)
        residual[true_cells] -= 1
        residual *= weight
        drift = factors - start
        loss = penalty * drift @ drift + bias @ bias / 2
        loss -= log_posterior[true_cells] @ weight
        return float(loss), np.concatenate(
            [terms @ residual.ravel() + 2 * penalty * drift, residual.sum(1) + bias]
        )

    fitted = optimize.minimize(
        loss_and_gradient,
        np.concatenate([start, np.zeros(n_classes)]),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * n_terms + [(None, None)] * n_classes,
        options={"maxiter": 500, "ftol": 1e-15, "gtol": 1e-8},
    )
    return fitted.x[:n_terms], fitted.x[n_terms:]


def _evidence_terms(
    evidence_of: MemberEvidence,
    n_classes: int,
    votes: Codes,
    truth: Codes,
    weight: Floats,
) -> tuple[Any, Floats]:
    """Lay out each member's evidence for `fit_factors`, and the vetoes as an offset."""
    n_rows = votes.shape[1]
    terms, vetoes = [], np.zeros((n_classes, n_rows))
    for member, member_votes in enumerate(votes):
        (rows,) = np.nonzero(member_votes < n_classes)
        added = evidence_of(member, member_votes[rows], truth[rows], weight[rows])
        classes, positions = np.nonzero(added)
        cells, values = classes * n_rows + rows[positions], added[classes, positions]
        is_veto = np.isneginf(values)
        vetoes.flat[cells[is_veto]] = -np.inf
        row = np.where(is_veto, 0, values), cells, [0, len(cells)]
        terms.append(sparse.csr_array(row, shape=(1, vetoes.size)))
    return sparse.vstack(terms, format="csr"), vetoes
