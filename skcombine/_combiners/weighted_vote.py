"""The preset of the vote with log-odds weights."""

from typing import Any

from numpy.typing import ArrayLike

from skcombine._combiners.base import Alpha, Combiner
from skcombine._members.estimators import Estimators
from skcombine._types import Seed
from skcombine.rules._weighted_vote import WeightedVote


class WeightedVoteCombiner(Combiner):
    """Combine labels with weights learned from each member's validation accuracy.

    This is `Combiner` with `rules.WeightedVote`. Its support is a calibrated
    probability.

    Parameters
    ----------
    smoothing, chance_correction, priors, calibration, shrink_to
        As in `rules.WeightedVote`.
    estimators, cv, early_exit, handle_unknown, on_error
        As in `Combiner`.
    alpha, reject_label, classes, random_state, n_jobs, memory, verbose
        As in `Combiner`.

    Attributes
    ----------
    accuracies_, weights_, class_prior_, discounts_ : ndarray
        As in `rules.WeightedVote`. The other attributes are those of `Combiner`.

    Examples
    --------
    One good member outvotes two weak ones:

    >>> from skcombine import WeightedVoteCombiner
    >>> from skcombine.theory import simulate_votes
    >>> votes, y = simulate_votes([0.9, 0.6, 0.6], 5000, random_state=0)
    >>> combiner = WeightedVoteCombiner("precomputed").fit(votes, y)
    >>> combiner.accuracies_.round(1)
    array([0.9, 0.6, 0.6])
    >>> combiner.predict([[1, 0, 0], [0, 0, 0]])
    array([1, 0])
    >>> combiner.set_params(alpha=0.9).predict([[1, 0, 0], [0, 0, 0]])
    array([-1,  0])
    """

    _rule_attributes = "accuracies_", "weights_", "class_prior_", "discounts_"
    shrink_to = "chance"

    def __init__(
        self,
        estimators: Estimators,
        *,
        cv: Any = 5,
        smoothing: float = 2.0,
        chance_correction: bool = True,
        priors: ArrayLike | None = None,
        calibration: str | None = "temperature",
        shrink_to: str = "chance",
        early_exit: bool = False,
        alpha: Alpha = None,
        reject_label: Any = "auto",
        classes: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: bool = False,
        handle_unknown: str = "error",
        on_error: str = "raise",
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.smoothing = smoothing
        self.chance_correction = chance_correction
        self.priors = priors
        self.calibration = calibration
        self.shrink_to = shrink_to
        self.early_exit = early_exit
        self.alpha = alpha
        self.reject_label = reject_label
        self.classes = classes
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.on_error = on_error
        self.handle_unknown = handle_unknown

    def _new_rule(self) -> WeightedVote:
        return WeightedVote(
            self.smoothing,
            self.chance_correction,
            self.priors,
            self.calibration,
            self.shrink_to,
        )
