"""The preset of Borda's count."""

from typing import Any

from numpy.typing import ArrayLike

from skcombine._combiners.base import Alpha, Combiner
from skcombine._members.estimators import Estimators
from skcombine._types import Seed
from skcombine.rules._borda import Borda


class BordaCombiner(Combiner):
    """Combine the order in which each member puts the classes.

    This is `Combiner` with `rules.Borda`. A member needs `predict_proba` or
    `decision_function`. Nothing is learned, so `weights` can change without a refit.

    Parameters
    ----------
    weights
        As in `rules.Borda`.
    estimators, on_error
        As in `Combiner`.
    alpha, reject_label, classes, random_state, n_jobs, memory, verbose
        As in `Combiner`.

    Examples
    --------
    Each member prefers another class, but none puts "b" last:

    >>> from skcombine import BordaCombiner
    >>> scores = [[[9, 5, 1], [0.1, 0.3, 0.6], [-2, 7, 0]]]
    >>> borda = BordaCombiner("precomputed", classes=["a", "b", "c"]).fit(scores)
    >>> borda.predict_support(scores).round(2)
    array([[0.33, 0.67, 0.5 ]])
    >>> borda.predict(scores).tolist()
    ['b']
    """

    def __init__(
        self,
        estimators: Estimators,
        *,
        weights: ArrayLike | None = None,
        alpha: Alpha = None,
        reject_label: Any = "auto",
        classes: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: bool = False,
        on_error: str = "raise",
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.alpha = alpha
        self.reject_label = reject_label
        self.classes = classes
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.on_error = on_error

    def _new_rule(self) -> Borda:
        return Borda(self.weights)

    _current_rule = _new_rule
