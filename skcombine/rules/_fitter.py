"""The one fitter: coefficients of a softmax, by penalised maximum likelihood."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np
from scipy import optimize
from threadpoolctl import ThreadpoolController

from skcombine._types import Array, Floats, Indices, Mask

Named: TypeAlias = dict[str, Array]
#: From coefficients by name to the summed log loss, and its gradient in each of them.
LogLoss: TypeAlias = Callable[[Named], tuple[float, Named]]

_MOST_CELLS = 1 << 24
MANY_CLASSES = 100  # past this, a score for each class of each row is too slow to fit

_thread_pools = cache(ThreadpoolController)  # finding them is slow
_lock = threading.Lock()
_limit = ExitStack()
_n_running = 0


class Design(NamedTuple):
    """A linear map from coefficients to (classes, rows) log scores, and its adjoint."""

    total: Callable[[Floats], Floats]
    gradient: Callable[[Floats], Floats]

    @classmethod
    def of(cls, features: Any, shape: tuple[int, ...]) -> Self:
        """Wrap a dense or sparse (coefficients, cells) matrix; cells have ``shape``."""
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


def softmax_loss(
    designs: dict[str, Design], truth: Indices, weight: Floats, offset: Any = 0.0
) -> LogLoss:
    """Give the log loss of ``softmax(offset + the designs' totals)`` on some rows."""
    true_cells = truth, np.arange(len(truth))

    def log_loss(fitted: Named) -> tuple[float, Named]:
        totals = (designs[name].total(own) for name, own in fitted.items())
        scores = sum(totals, offset + np.zeros(len(truth)))
        scores -= scores.max(axis=0)
        true_scores = scores[true_cells]
        residual = np.exp(scores, out=scores)
        total = residual.sum(axis=0)
        residual /= total
        residual[true_cells] -= 1
        residual *= weight
        gradient = {name: designs[name].gradient(residual) for name in fitted}
        return float(weight @ (np.log(total) - true_scores)), gradient

    return log_loss


def fit_penalised(
    log_loss: LogLoss, wanted: dict[str, Coefficients], **options: Any
) -> Named:
    """Minimise a log loss plus the ridges by L-BFGS-B, which takes the ``options``."""
    shapes = {name: own.start.shape for name, own in wanted.items()}
    ends = np.cumsum([own.start.size for own in wanted.values()])

    def flat(pieces: Iterable[Any]) -> Floats:
        return np.concatenate([*map(np.broadcast_to, pieces, shapes.values())], None)

    def named(values: Floats) -> Named:
        pieces = zip(shapes, np.split(values, ends), strict=False)
        return {name: own.reshape(shapes[name]) for name, own in pieces}

    centred = [
        own._replace(centre=own.start) if own.centre is None else own
        for own in wanted.values()
    ]
    start, ridge, lowest, highest, scale, centre = map(flat, zip(*centred, strict=True))

    def loss_and_gradient(steps: Floats) -> tuple[float, Floats]:
        loss, gradient = log_loss(named(scale * steps))
        drift = scale * steps - centre
        slopes = np.concatenate([*gradient.values()], None) + 2 * ridge * drift
        return float(loss + ridge @ drift**2), scale * slopes

    with _one_blas_thread():
        found = optimize.minimize(
            loss_and_gradient,
            start / scale,
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(lowest / scale, highest / scale),
            options=cast(Any, options),
        )
    return named(scale * found.x)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Set a limit for the whole process, which the last fit to finish lifts.

    NumPy and SciPy each have their own BLAS threads. When they take turns at small
    products, the idle ones spin, and a fit takes up to ten times as long.
    """
    global _n_running
    with _lock:
        if not _n_running:
            _limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _n_running += 1
    try:
        yield
    finally:
        with _lock:
            _n_running -= 1
            if not _n_running:
                _limit.close()


def best_factors(
    log_loss: LogLoss, start: Floats, bias: Floats, penalty: float, inertia: float = 0.0
) -> tuple[Floats, Floats]:
    """Fit the "factors", none negative, and the "bias", each drawn toward its start.

    ``inertia`` is added to both ridges, to stand for rows that were seen before.
    """
    # A factor acts on every row, and the bias of one of many classes on few.
    is_wide = len(bias) > MANY_CLASSES
    scale = len(bias) ** -0.5 / 4 if is_wide else 1.0
    wanted = {
        "factors": Coefficients(start, penalty + inertia, lowest=0, scale=scale),
        "bias": Coefficients(bias, 0.5 + inertia),
    }
    ftol = 1e-9 if is_wide else 1e-15
    fitted = fit_penalised(log_loss, wanted, maxiter=500, ftol=ftol, gtol=1e-8)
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


def sample_of(is_usable: Mask, most: int) -> Indices:
    """Pick the usable rows in order, or a fixed random sample if they are too many."""
    rows = np.flatnonzero(is_usable)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
