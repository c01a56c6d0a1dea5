"""Damping the evidence of members that err together, by maximum likelihood."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from skcombine._optimize import minimize
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Codes, Floats, Indices, Mask

#: From (member, its votes, their truth, their weight) to the classes that each vote
#: adds evidence to and how much, as two arrays that broadcast to (cells, votes).
MemberEvidence: TypeAlias = Callable[
    [int, Codes, Indices, Floats], tuple[Array, Floats]
]

#: From factors and a bias to the summed log loss, and its gradient in each of them.
LogLoss: TypeAlias = Callable[[Floats, Floats], tuple[float, Floats, Floats]]

_MOST_CELLS = 1 << 24
_MANY_CLASSES = 100


class TableCalibration:
    """Each member's evidence for every class, on the validation votes.

    If silence is evidence, each member adds its row of ``gaps`` to every row, and
    ``evidence_of`` takes that away again where it votes.
    """

    def __init__(
        self,
        evidence_of: MemberEvidence,
        cells_per_vote: int,
        table: OutputTable,
        truth: Indices,
        weight: Floats,
        gaps: Floats | None = None,
    ) -> None:
        self.n_members, n_classes = len(table.member_names), table.n_classes
        n_cast = table.sum_cast(np.ones(self.n_members))
        cells_per_row = n_classes + cells_per_vote * n_cast.mean()
        is_usable = (weight > 0) & table.shared_rows(with_silent=gaps is not None)
        rows = affordable_rows(is_usable, cells_per_row)
        self.truth, self.weight = truth[rows], weight[rows]

        n_cells = cells_per_vote * int(n_cast[rows].sum())
        values, cells, starts = np.empty(n_cells), np.empty(n_cells, np.int32), [0]
        for member, (cast, votes) in enumerate(table.block(rows).member_votes()):
            starts.append(starts[-1] + cells_per_vote * len(cast))
            if len(cast):
                classes, added = evidence_of(
                    member, votes, self.truth[cast], self.weight[cast]
                )
                own = slice(*starts[-2:])
                cells[own] = (classes.astype(np.int32) * len(rows) + cast).ravel()
                values[own] = added.ravel()
        self.terms: Any = sparse.csr_array(
            (values, cells, np.array(starts, np.int32)),
            shape=(self.n_members, n_classes * len(rows)),
        )
        # A veto holds under any factor, so it moves from the terms to an offset.
        is_veto = np.isneginf(self.terms.data)
        self.vetoes = np.zeros((n_classes, len(rows)))
        self.vetoes.flat[self.terms.indices[is_veto]] = -np.inf
        self.terms.data[is_veto] = 0
        if gaps is not None:
            self.terms = aslinearoperator(self.terms) + LinearOperator(
                self.terms.shape,
                matvec=lambda cells: gaps @ cells.reshape(n_classes, -1).sum(axis=1),
                rmatvec=lambda factors: np.repeat(factors @ gaps, len(rows)),
                dtype=np.float64,
            )

    def slope(self, bias: Floats) -> Callable[[float], float]:
        """Give the log loss's slope in one factor on the whole log score."""
        totals = (self.terms.T @ np.ones(self.n_members)).reshape(self.vetoes.shape)
        return _slope_of(totals + self.vetoes + bias[:, None], self.truth, self.weight)

    def log_loss(self, bias: Floats) -> LogLoss:
        """Give the log loss of one factor per member and a correction of the bias."""
        offset = self.vetoes + bias[:, None]
        return _log_loss_of(self.terms, offset, self.truth, self.weight)


class WeightCalibration:
    """The same for one weight per member, at a cost that follows the votes.

    Only a (row, class) cell that has a vote is held. Every other class of the row
    scores its bias, and those are summed all at once.
    """

    def __init__(
        self, weights: Floats, table: OutputTable, truth: Indices, weight: Floats
    ) -> None:
        is_usable = (weight > 0) & table.shared_rows()
        n_cast = table.sum_cast(np.ones(len(weights)))
        usable = affordable_rows(is_usable, 1 + 8 * n_cast.mean())
        self.truth, self.weight = truth[usable], weight[usable]
        rows, members, votes = table.block(usable).triples()
        cells, cell = np.unique(rows * table.n_classes + votes, return_inverse=True)
        self.rows, self.classes = np.divmod(cells, table.n_classes)
        self.terms = sparse.csr_array(
            (weights[members], (members, cell)), shape=(len(weights), len(cells))
        )

    def slope(self, bias: Floats) -> Callable[[float], float]:
        """Give the log loss's slope in one factor on the whole log score."""
        ones, finite = np.ones(self.terms.shape[0]), np.nan_to_num(bias, neginf=0)

        def slope(temperature: float) -> float:
            _, by_factor, by_bias = self._log_loss(
                temperature * ones, temperature * bias
            )
            return float(by_factor.sum() + by_bias @ finite)

        return slope

    def log_loss(self, bias: Floats) -> LogLoss:
        """Give the log loss of one factor per member and a correction of the bias."""
        return lambda factors, correction: self._log_loss(factors, bias + correction)

    def _log_loss(self, factors: Floats, bias: Floats) -> tuple[float, Floats, Floats]:
        rows, classes, bias = self.rows, self.classes, bias - bias.max()
        by_row = partial(np.bincount, rows, minlength=len(self.truth))
        by_class = partial(np.bincount, minlength=len(bias))
        # A true class of prior 0 costs infinitely much, whatever the factors.
        weight = self.weight * np.isfinite(bias[self.truth])
        added, prior = self.terms.T @ factors, np.exp(bias)
        top = np.zeros(len(weight))
        np.maximum.at(top, rows, added + bias[classes])
        odds = np.exp(added + bias[classes] - top[rows])
        unvoted = np.maximum(prior.sum() - by_row(prior[classes]), 0) * np.exp(-top)
        total = by_row(odds) + unvoted

        is_true = weight[rows] * (classes == self.truth[rows])
        true_bias = np.nan_to_num(bias[self.truth], neginf=0)
        loss = weight @ (np.log(total) + top - true_bias) - is_true @ added
        voted, rest = odds * (weight / total)[rows], np.exp(-top) * weight / total
        by_bias = prior * (rest.sum() - by_class(classes, rest[rows]))
        by_bias += by_class(classes, voted) - by_class(self.truth, weight)
        return float(loss), self.terms @ (voted - is_true), by_bias


def has_many_classes(n_classes: int) -> bool:
    """Tell whether a score for every class of every row is too much to iterate on."""
    return n_classes > _MANY_CLASSES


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
    return best_temperature(_slope_of(scores, truth, weight), n_members)


def best_temperature(slope: Callable[[float], float], n_members: int) -> float:
    """Find the factor in (0, 1] at which a convex loss with this slope is least."""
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
    ``factors @ terms + bias + offset``.
    """
    log_loss = _log_loss_of(terms, offset, truth, weight)
    return best_factors(log_loss, start, len(offset), penalty)


def best_factors(
    log_loss: LogLoss,
    start: Floats,
    n_classes: int,
    penalty: float,
    inertia: float = 0.0,
) -> tuple[Floats, Floats]:
    """Minimise ``log_loss + penalty * sum((factors - start)^2) + sum(bias^2) / 2``.

    ``inertia`` is added to both penalties, to stand for rows that were seen before.
    """
    penalty, on_bias = penalty + inertia, 0.5 + inertia
    n_terms = len(start)
    # A factor acts on every row and a bias on few. With many classes, the optimiser
    # needs hundreds of steps to find that out, unless their scales are evened.
    is_wide = has_many_classes(n_classes)
    scale = n_classes**-0.5 / 4 if is_wide else 1.0

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        factors, bias = scale * parameters[:n_terms], parameters[n_terms:]
        loss, by_factor, by_bias = log_loss(factors, bias)
        drift = factors - start
        return float(
            penalty * drift @ drift + on_bias * (bias @ bias) + loss
        ), np.concatenate(
            [scale * (by_factor + 2 * penalty * drift), by_bias + 2 * on_bias * bias]
        )

    fitted = minimize(
        loss_and_gradient,
        np.concatenate([start / scale, np.zeros(n_classes)]),
        bounds=[(0, None)] * n_terms + [(None, None)] * n_classes,
        maxiter=500,
        ftol=1e-9 if is_wide else 1e-15,
        gtol=1e-8,
    )
    return scale * fitted[:n_terms], fitted[n_terms:]


def _slope_of(
    scores: Floats, truth: Indices, weight: Floats
) -> Callable[[float], float]:
    true_scores = scores[truth, np.arange(len(truth))]
    # A vetoed true class costs the same, infinitely much, at every temperature.
    is_possible = np.isfinite(true_scores)
    scores, weight = scores[:, is_possible], weight[is_possible]
    margins = np.nan_to_num(scores - true_scores[is_possible], copy=False, neginf=0)

    def slope(temperature: float) -> float:
        posterior = special.softmax(temperature * scores, axis=0)
        return float(np.einsum("kr,kr->r", posterior, margins) @ weight)

    return slope


def _log_loss_of(terms: Any, offset: Floats, truth: Indices, weight: Floats) -> LogLoss:
    shape, true_cells = (len(offset), len(truth)), (truth, np.arange(len(truth)))

    def log_loss(factors: Floats, bias: Floats) -> tuple[float, Floats, Floats]:
        scores = (terms.T @ factors).reshape(shape) + bias[:, None] + offset
        log_posterior = special.log_softmax(scores, axis=0)
        residual = np.exp(log_posterior)
        residual[true_cells] -= 1
        residual *= weight
        loss = -(log_posterior[true_cells] @ weight)
        return float(loss), terms @ residual.ravel(), residual.sum(axis=1)

    return log_loss
