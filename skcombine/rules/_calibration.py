"""Damping the evidence of members that err together, by maximum likelihood."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import optimize, sparse, special

from skcombine._outputs.outputs import Outputs
from skcombine._types import Array, Codes, Floats, Indices, Mask

#: From (member, its votes, their truth, their weight) to the classes that each vote
#: adds evidence to and how much, as two arrays that broadcast to (cells, votes).
MemberEvidence: TypeAlias = Callable[
    [int, Codes, Indices, Floats], tuple[Array, Floats]
]

_MOST_CELLS = 1 << 24


class VoteCalibration:
    """Each member's evidence on the validation votes, and the two fits on it."""

    def __init__(
        self,
        evidence_of: MemberEvidence,
        cells_per_vote: int,
        outputs: Outputs,
        truth: Indices,
        weight: Floats,
    ) -> None:
        self.n_members, n_classes = len(outputs.member_names), outputs.n_classes
        n_cast = outputs._sum_cast(np.ones(self.n_members))
        cells_per_row = n_classes + cells_per_vote * n_cast.mean()
        rows = affordable_rows((weight > 0) & outputs._shared_rows(), cells_per_row)
        self.truth, self.weight = truth[rows], weight[rows]

        n_cells = cells_per_vote * int(n_cast[rows].sum())
        values, cells, starts = np.empty(n_cells), np.empty(n_cells, np.int32), [0]
        for member, (cast, votes) in enumerate(outputs._block(rows)._member_votes()):
            starts.append(starts[-1] + cells_per_vote * len(cast))
            if len(cast):
                classes, added = evidence_of(
                    member, votes, self.truth[cast], self.weight[cast]
                )
                own = slice(*starts[-2:])
                cells[own] = (classes.astype(np.int32) * len(rows) + cast).ravel()
                values[own] = added.ravel()
        self.terms = sparse.csr_array(
            (values, cells, np.array(starts, np.int32)),
            shape=(self.n_members, n_classes * len(rows)),
        )
        # A veto holds under any factor, so it moves from the terms to an offset.
        is_veto = np.isneginf(self.terms.data)
        self.vetoes = np.zeros((n_classes, len(rows)))
        self.vetoes.flat[self.terms.indices[is_veto]] = -np.inf
        self.terms.data[is_veto] = 0

    def temperature(self, bias: Floats) -> float:
        """Fit the one factor on the whole log score."""
        totals = (self.terms.T @ np.ones(self.n_members)).reshape(self.vetoes.shape)
        scores = totals + self.vetoes + bias[:, None]
        return fit_temperature(scores, self.truth, self.weight, self.n_members)

    def discounts(self, bias: Floats) -> tuple[Floats, Floats]:
        """Fit a factor for each member, and correct the bias of each class.

        The factors are drawn toward the temperature. With many members and few votes
        from each, that is a better guess than an equal split of one member's say.
        """
        start = np.full(self.n_members, self.temperature(bias))
        offset = self.vetoes + bias[:, None]
        discounts, correction = fit_factors(
            self.terms, offset, self.truth, self.weight, start, penalty=1
        )
        return discounts, bias + correction


def affordable_rows(is_usable: Mask, cells_per_row: float) -> Indices:
    """Pick the rows to fit on: all usable ones, or a sample that fits in memory."""
    rows = np.flatnonzero(is_usable)
    most = max(1, int(_MOST_CELLS / cells_per_row))
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def fit_temperature(
    scores: Floats, truth: Indices, weight: Floats, n_members: int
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
    truth: Indices,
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
