"""The preset of the soft vote, fixed or learned."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from skcombine._arguments import check_option
from skcombine._combiners.base import Alpha, Combiner
from skcombine._members.estimators import Estimators
from skcombine._messages import show
from skcombine._types import Seed
from skcombine.rules._base import Rule, abilities_of
from skcombine.rules._learned_soft_vote import LearnedSoftVote
from skcombine.rules._soft_vote import SoftVote


class SoftVoteCombiner(Combiner):
    """Combine the members' probabilities by a fixed or a learned rule.

    This is `Combiner` with `rules.SoftVote` or `rules.LearnedSoftVote`. At its defaults
    it equals `VotingClassifier(voting="soft")`. A fixed rule and its `weights` can be
    changed without a refit.

    Parameters
    ----------
    rule : {"mean", "product", "median", "min", "max", "learned"}, default="mean"
        The `how` of `rules.SoftVote`, or "learned" for `rules.LearnedSoftVote`.
    weights
        As in `rules.SoftVote`.
    estimators, cv, early_exit, on_error
        As in `Combiner`.
    alpha, reject_label, classes, random_state, n_jobs, memory, verbose
        As in `Combiner`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_members,)
        With "learned", as in `rules.LearnedSoftVote`. The others are as in `Combiner`.

    Examples
    --------
    One sure member outweighs two unsure ones, except under the median:

    >>> from skcombine import SoftVoteCombiner
    >>> scores = [[[0.6, 0.4], [0.6, 0.4], [0.0, 1.0]]]
    >>> soft = SoftVoteCombiner("precomputed", classes=["a", "b"]).fit(scores)
    >>> soft.predict_proba(scores)
    array([[0.4, 0.6]])
    >>> soft.set_params(rule="median").predict(scores).tolist()
    ['a']
    """

    _rule_attributes = ("weights_",)
    early_exit = False

    def __init__(
        self,
        estimators: Estimators,
        *,
        rule: str = "mean",
        weights: ArrayLike | None = None,
        cv: Any = 5,
        alpha: Alpha = None,
        reject_label: Any = "auto",
        classes: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: bool = False,
        on_error: str = "raise",
        early_exit: bool = False,
    ) -> None:
        self.estimators = estimators
        self.rule = rule
        self.weights = weights
        self.cv = cv
        self.alpha = alpha
        self.reject_label = reject_label
        self.classes = classes
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.on_error = on_error
        self.early_exit = early_exit

    def _new_rule(self) -> Rule:
        rules = ["mean", "product", "median", "min", "max", "learned"]
        check_option("rule", self.rule, rules)
        if self.weights is not None and self.rule not in ("mean", "product"):
            raise ValueError(
                f"weights={show(self.weights)} has no effect with rule={self.rule!r}. "
                "Use 'mean' or 'product', or leave weights out."
            )
        if self.rule == "learned":
            return LearnedSoftVote()
        return SoftVote(self.rule, self.weights)

    def _current_rule(self) -> Rule:
        rule = self._new_rule()
        if not abilities_of(rule).learns:
            return rule
        if not abilities_of(self._rule_).learns:
            raise NotFittedError("rule='learned' was set after fit. Call fit again.")
        return self._rule_
