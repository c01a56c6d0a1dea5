"""The one fitter: coefficients of a softmax, by penalised maximum likelihood."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import optimize

from skcombine._data.outputs import OutputTable
from skcombine._data.sampling import sample_of
from skcombine._types import Array, Floats, Indices, Mask

Named: TypeAlias = dict[str, Array]
#: From coefficients by name to the summed log loss, and its gradient in each of them.
LogLoss: TypeAlias = Callable[[Named], tuple[float, Named]]
#: The last steps: each move, the change of slope along it, and their product.
_History: TypeAlias = deque[tuple[Floats, Floats, float]]

_MOST_CELLS = 1 << 24
_MEMORY = 10  # the steps from which the curvature is guessed
_ROUNDING = 1e-15
MANY_CLASSES = 100  # past this, a score for each class of each row is too slow to fit


class Design(NamedTuple):
    """A linear map from coefficients to (classes, rows) log scores, and its adjoint."""

    total: Callable[[Floats], Floats]
    gradient: Callable[[Floats], Floats]

    @classmethod
    def of(cls, features: Any, shape: tuple[int, ...]) -> Self:
        """Wrap a dense or sparse (coefficients, cells) matrix; cells have ``shape``."""
        if isinstance(features, np.ndarray):  # so thin a product repays no BLAS thread
            return cls(
                lambda factors: np.einsum("f,fc->c", factors, features).reshape(shape),
                lambda residual: np.einsum("fc,c->f", features, residual.ravel()),
            )
        by_cell = features.T
        return cls(
            lambda factors: (by_cell @ factors).reshape(shape),
            lambda residual: np.atleast_1d(features @ residual.ravel()),
        )

    @classmethod
    def times(cls, scores: Floats) -> Self:
        """Give the design of one factor on all of some scores."""
        return cls.of(scores.reshape(1, -1), scores.shape)


BIAS = Design(lambda bias: bias[:, None], lambda residual: residual.sum(axis=1))


class Coefficients(NamedTuple):
    """Where some coefficients start, and how they are penalised and bounded."""

    start: Floats
    ridge: float = 0.0  # times the squared distance from the centre
    lowest: float = -np.inf
    highest: Any = np.inf
    scale: Any = 1.0  # of a typical step; even scales save the optimiser most steps
    centre: Any = None  # by default, the start


class Prior(NamedTuple):
    """Draws the members toward one say, and that toward ``centre`` x ``unit``."""

    shares: Named  # of its member's say, for each factor
    firmness: float
    centre: float
    unit: float
    pull: float  # toward the centre

    def start(self) -> Named:
        """Give the factors that have no penalty."""
        say = self.centre * self.unit
        return {name: say * share for name, share in self.shares.items()}

    def penalty(self, fitted: Named, slopes: Named) -> float:
        """Give the penalty, and add its gradient to ``slopes``."""
        shares = np.array([*self.shares.values()])
        factors = np.array([fitted[name] for name in self.shares])
        say = factors.sum() / shares.sum()
        drift = factors - say * shares
        excess = say / self.unit - self.centre
        by_say = self.pull * excess / self.unit - self.firmness * np.vdot(drift, shares)
        for name, own in zip(self.shares, drift, strict=True):
            slopes[name] += 2 * (self.firmness * own + by_say / shares.sum())
        return float(self.firmness * np.vdot(drift, drift) + self.pull * excess**2)


def softmax_loss(
    designs: dict[str, Design], truth: Indices, weight: Floats, offset: Any = 0.0
) -> LogLoss:
    """Give the log loss of ``softmax(offset + the designs' totals)`` on some rows.

    The first coefficients that it is called with must score every class of every row.
    """
    true_cells = truth.astype(np.intp) * len(truth) + np.arange(len(truth))

    def log_loss(fitted: Named) -> tuple[float, Named]:
        totals = (designs[name].total(own) for name, own in fitted.items())
        scores = np.add(next(totals), offset, order="C")
        for added in totals:
            scores += added
        scores -= scores.max(axis=0)
        true_scores = scores.take(true_cells)
        residual = np.exp(scores, out=scores)
        total = residual.sum(axis=0)
        residual *= weight / total
        np.subtract.at(residual.ravel(), true_cells, weight)
        gradient = {name: designs[name].gradient(residual) for name in fitted}
        return _dot(weight, np.log(total) - true_scores), gradient

    return log_loss


def fit_penalised(
    log_loss: LogLoss, wanted: dict[str, Coefficients], **options: Any
) -> Named:
    """Minimise a log loss plus the ridges. The ``options`` say when to stop."""
    shapes = {name: own.start.shape for name, own in wanted.items()}
    ends = np.cumsum([0, *(own.start.size for own in wanted.values())])
    spans = dict(zip(wanted, map(slice, ends, ends[1:]), strict=True))

    def flat(pieces: Iterable[Any]) -> Floats:
        return np.concatenate([*map(np.broadcast_to, pieces, shapes.values())], None)

    def named(values: Floats) -> Named:
        return {name: values[spans[name]].reshape(shapes[name]) for name in shapes}

    centred = [
        own._replace(centre=own.start) if own.centre is None else own
        for own in wanted.values()
    ]
    start, ridge, lowest, highest, scale, centre = map(flat, zip(*centred, strict=True))

    def loss_and_gradient(steps: Floats) -> tuple[float, Floats]:
        loss, gradient = log_loss(named(scale * steps))
        drift = scale * steps - centre
        slopes = np.concatenate([*gradient.values()], None) + 2 * ridge * drift
        return loss + _dot(ridge, drift**2), scale * slopes

    bounds = lowest / scale, highest / scale
    return named(scale * _minimise(loss_and_gradient, start / scale, bounds, **options))


def _minimise(
    loss_and_gradient: Callable[[Floats], tuple[float, Floats]],
    point: Floats,
    bounds: tuple[Floats, Floats],
    maxiter: int = 500,
    ftol: float = 1e-9,
    gtol: float = 1e-5,
) -> Floats:
    """Minimise a convex loss within bounds, by L-BFGS on the free coefficients.

    It stops when a full step gains under ``ftol`` of the loss, or no slope passes
    ``gtol``. SciPy's L-BFGS-B wakes a second pool of BLAS threads at every step, which
    made a fit up to 40 times as slow, and only the whole process can be limited.
    """
    loss, slope = loss_and_gradient(point)
    history: _History = deque(maxlen=_MEMORY)
    for _ in range(maxiter):
        descent = (point - slope).clip(*bounds) - point
        if np.abs(descent).max() <= gtol:
            break
        is_free = descent != 0
        step = _newton_step(slope * is_free, history) * is_free
        size = max(abs(loss), 1)
        is_full = True
        while True:
            if not _dot(slope, step) > _ROUNDING * size:  # no loss could show the gain
                return point
            trial = (point - step).clip(*bounds)
            new_loss, new_slope = loss_and_gradient(trial)
            if new_loss <= loss:
                break
            step /= 4
            is_full = False
        move = trial - point
        change = (new_slope - slope) * is_free
        curvature = _dot(move, change)
        # A step that barely flattens the slope gains little only because it is short.
        if is_full and loss - new_loss <= min(ftol * size, 10 * curvature):
            return trial
        if curvature > 0:
            history.append((move, change, curvature))
        point, loss, slope = trial, new_loss, new_slope
    return point


def _newton_step(slope: Floats, history: _History) -> Floats:
    """Divide a slope by the curvature that some moves and changes of slope show."""
    if not history:
        return slope / max(_dot(slope, slope) ** 0.5, 1)
    parts = []
    for move, change, curvature in reversed(history):
        parts.append(_dot(move, slope) / curvature)
        slope = slope - parts[-1] * change
    _, change, curvature = history[-1]
    step = slope * (curvature / _dot(change, change))
    for move, change, curvature in history:
        step += (parts.pop() - _dot(change, step) / curvature) * move
    return step


def _dot(left: Floats, right: Floats) -> float:
    """Multiply two vectors without waking BLAS's threads."""
    return float(np.einsum("i,i", left, right))


def best_factors(
    log_loss: LogLoss, start: Floats, bias: Floats, penalty: float, inertia: float = 0.0
) -> tuple[Floats, Floats]:
    """Fit the "factors", none negative, and the "bias", each drawn toward its start.

    ``inertia`` is added to both ridges, to stand for rows that were seen before.
    """
    # A factor acts on every row, and the bias of one of many classes on few.
    scale = len(bias) ** -0.5 / 4 if len(bias) > MANY_CLASSES else 1.0
    wanted = {
        "factors": Coefficients(start, penalty + inertia, lowest=0, scale=scale),
        "bias": Coefficients(bias, 0.5 + inertia),
    }
    fitted = fit_penalised(log_loss, wanted, ftol=1e-11, gtol=1e-8)
    return fitted["factors"], fitted["bias"]


def fit_factors(
    features: Floats, truth: Indices, weight: Floats, start: Floats, penalty: float
) -> tuple[Floats, Floats]:
    """Fit a factor for each (rows, classes) feature, and a bias for each class."""
    by_class = features.transpose(0, 2, 1)
    design = Design.of(by_class.reshape(len(features), -1), by_class.shape[1:])
    log_loss = softmax_loss({"factors": design, "bias": BIAS}, truth, weight)
    return best_factors(log_loss, start, np.zeros(features.shape[2]), penalty)


def coldest(n_members: int) -> float:
    """Give the least factor at which real differences do not pass for ties."""
    return min(1e-3, 0.1 / n_members)


def least_between(slope: Callable[[float], float], low: float, high: float) -> float:
    """Find where in a range a convex loss with this slope is least."""
    slope = cache(slope)  # the search begins at both ends
    if slope(high) <= 0:
        return high
    if slope(low) >= 0:
        return low
    return optimize.brentq(slope, low, high, xtol=1e-14)


def fit_temperature(
    scores: Floats, truth: Indices, weight: Floats, n_members: int
) -> float:
    """Find the factor in (0, 1] on (classes, rows) log scores that fits best."""
    log_loss = softmax_loss({"factor": Design.times(scores)}, truth, weight)
    return least_between(
        lambda factor: log_loss({"factor": np.array([factor])})[1]["factor"][0],
        coldest(n_members),
        1.0,
    )


def affordable_rows(is_usable: Mask, cells_per_row: float) -> Indices:
    """Pick the rows to fit on: all usable ones, or a sample that fits in memory."""
    return sample_of(is_usable, max(1, int(_MOST_CELLS / cells_per_row)))


def thinned(weight: Floats, cells_per_row: float) -> tuple[Indices, Floats]:
    """Give the rows to fit on and their weights, which count rows that may be merged.

    If they are too many for memory, each of the rows that they count has one chance.
    """
    most = _MOST_CELLS / cells_per_row
    if np.count_nonzero(weight) > most:
        luck = np.random.default_rng(0).random(len(weight))
        weight = np.floor(weight * (most / weight.sum()) + luck)
    return np.flatnonzero(weight), weight[weight > 0]


def merged(
    table: OutputTable, truth: Indices, weight: Floats
) -> tuple[OutputTable, Indices, Floats]:
    """Make one row of those with the same votes and class, and add their weights."""
    has_more = table.validated is not None or table.cast_confidence() is not None
    if has_more or not table.holds_votes:
        return table, truth, weight
    weight = merged_weight(pattern_keys(table), truth, weight)
    rows = np.flatnonzero(weight)
    block = replace(table.block(rows), covers_y=table.covers_y)
    return block, truth[rows], weight[rows]


def merged_weight(keys: Array, truth: Indices, weight: Floats) -> Floats:
    """Move the weight of the rows with one key and class to the last of them."""
    distinct, kind = np.unique_inverse(keys + truth.astype(np.uint64))
    last = np.zeros(len(distinct), np.intp)
    np.maximum.at(last, kind, np.arange(len(kind)))
    return np.bincount(last[kind], weight, len(kind)).astype(float, copy=False)


def pattern_keys(votes: OutputTable) -> Array:
    """Give each row the key of its votes, as `row_keys` does."""
    if not votes.is_sparse:
        return row_keys(votes.by_member)
    rows, members, codes = votes.triples()
    keys = np.zeros(len(votes), np.uint64)
    factors = _random_factors(len(votes.member_names))
    np.add.at(keys, rows, factors[members] * (codes.astype(np.uint64) + 1))
    return keys


def row_keys(columns: Array) -> Array:
    """Hash (columns, rows) unsigned integers to 64 bits, which sort far faster."""
    return np.einsum("c,cr->r", _random_factors(len(columns)), columns)


def _random_factors(count: int) -> Array:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
