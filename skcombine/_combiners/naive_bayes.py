"""The preset of naive Bayes over the members' votes."""

from typing import Any

from numpy.typing import ArrayLike

from skcombine._combiners.base import Alpha, Combiner
from skcombine._members.estimators import Estimators
from skcombine._types import Seed
from skcombine.rules._naive_bayes import NaiveBayes


class NaiveBayesCombiner(Combiner):
    """Combine labels through each member's validation confusion matrix.

    This is `Combiner` with `rules.NaiveBayes`. Unlike a weighted vote, it learns which
    classes a member is good at, and what its mistakes mean.

    Parameters
    ----------
    smoothing, priors, calibration, shrink_to, silence
        As in `rules.NaiveBayes`.
    estimators, cv, early_exit, handle_unknown, on_error
        As in `Combiner`.
    alpha, reject_label, classes, random_state, n_jobs, memory, verbose
        As in `Combiner`.

    Attributes
    ----------
    confusion_matrices_, class_prior_, discounts_ : ndarray
        As in `rules.NaiveBayes`. The other attributes are those of `Combiner`.

    Examples
    --------
    The second member mixes up "b" and "c", and its votes are read accordingly:

    >>> from skcombine import NaiveBayesCombiner
    >>> votes = [["a", "a"], ["b", "c"], ["b", "b"]] * 10
    >>> combiner = NaiveBayesCombiner("precomputed").fit(votes, ["a", "b", "c"] * 10)
    >>> combiner.confusion_matrices_[1]
    array([[10.,  0.,  0.],
           [ 0.,  0., 10.],
           [ 0., 10.,  0.]])
    >>> combiner.predict([["b", "b"], [None, "c"]]).tolist()
    ['c', 'b']
    """

    _rule_attributes = "confusion_matrices_", "class_prior_", "discounts_"
    shrink_to, silence = "chance", "ignore"

    def __init__(
        self,
        estimators: Estimators,
        *,
        cv: Any = 5,
        smoothing: float | str = "auto",
        priors: ArrayLike | None = "empirical",
        calibration: str | None = "temperature",
        shrink_to: str = "chance",
        silence: str = "ignore",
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
        self.priors = priors
        self.calibration = calibration
        self.shrink_to = shrink_to
        self.silence = silence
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

    def _new_rule(self) -> NaiveBayes:
        return NaiveBayes(
            self.smoothing, self.priors, self.calibration, self.shrink_to, self.silence
        )
