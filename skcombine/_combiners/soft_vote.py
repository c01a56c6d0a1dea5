"""Pooling the members' probabilities."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from skcombine._arguments import check_option, is_word
from skcombine._combiners.base import Alpha, Combiner
from skcombine._members.roster import Estimators
from skcombine._members.scores import PROBABILITIES, ScoreReader
from skcombine._members.validation import Validation
from skcombine._messages import show
from skcombine._rules.pooling import (
    LearnedRule,
    MeanRule,
    OrderRule,
    PoolRule,
    ProductRule,
    fit_learned_rule,
)
from skcombine._types import Floats, Seed

_WEIGHTED_RULES = {"mean": MeanRule, "product": ProductRule}
_RULES = [*_WEIGHTED_RULES, "median", "min", "max", "learned"]


class SoftVoteCombiner(Combiner):
    """Combine the members' probabilities by a fixed or a learned rule.

    The support is the pooled probability, scaled to sum to 1. At its defaults this
    equals `VotingClassifier(voting="soft")`.

    Parameters
    ----------
    estimators : list of (str, member), or "precomputed"
        A member has `predict_proba`, aligned by its own `classes_`. It is cloned and
        fitted, unless it is a `FrozenEstimator`, has no `fit`, or is "drop". With
        "precomputed", X holds scores of shape (rows, members, classes), or flattened.
    rule : {"mean", "product", "median", "min", "max", "learned"}, default="mean"
        How each class's probabilities are pooled. "product" reads a zero as 1e-15.
        "learned" is a softmax over fitted multiples of each member's P and log P. If
        "min" or "median" leaves every class at zero, the row counts as having no vote.
    weights : array-like, default=None
        For "mean" and "product": a weight for each entry of `estimators`.
    cv : int, float, splitter, list of splits or "train", default=5
        For "learned": where the validation probabilities come from, as in
        `WeightedVoteCombiner`.
    alpha : float, dict or None, default=None
        Answer only where one class leads alone with a probability of at least this,
        in (0, 1] or infinite. A dict sets it by winning class. None never abstains.
        It acts at predict time, so changing it needs no refit.
    reject_label : str or number, default="auto"
        What `predict` gives for an abstention: by default -1 or "reject", moved aside
        if that is a class.
    classes : array-like, default=None
        Classes that y lacks, or all of them if there is no y.
    random_state : int, RandomState or None, default=None
        Seeds the hold-out split, and each member or step with no seed of its own.
    n_jobs : int, default=None
        Workers for the members' fits, and threads for large predictions.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits, so that a search does not repeat them. Clear
        it if a member depends on outside state, such as a file, and that changes.
    verbose : bool, default=False
        Show the progress of the fits.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes.
    estimators_ : list
        The fitted members; empty if they are "precomputed".
    named_estimators_ : Bunch
        The same, by name.
    member_names_ : list of str
        The names of the members that are not dropped.
    reject_label_ : str or number
        The label of an abstention.
    n_features_in_ : int
        The number of columns of X, if it has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they are all text.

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

    _methods = PROBABILITIES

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

    @property
    def _learns(self) -> bool:
        return is_word(self.rule, "learned")

    def _reader(self) -> ScoreReader:
        return ScoreReader(self.classes_, self._methods)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._checked_weights()

    def _learn(self, validation: Validation) -> None:
        self._factors_, self._bias_ = fit_learned_rule(*validation.shared)

    def _rule(self, n_rows: int) -> PoolRule:
        weights = self._checked_weights()
        if self.rule in _WEIGHTED_RULES:
            return _WEIGHTED_RULES[self.rule](weights, self._frequencies_)
        if not self._learns:
            return OrderRule(self.rule, len(weights), self._frequencies_)
        if not hasattr(self, "_factors_"):
            raise NotFittedError("rule='learned' was set after fit. Call fit again.")
        return LearnedRule(self._factors_, self._bias_, self._frequencies_)

    def _checked_weights(self) -> Floats:
        check_option("rule", self.rule, _RULES)
        if self.weights is not None and self.rule not in _WEIGHTED_RULES:
            raise ValueError(
                f"weights={show(self.weights)} has no effect with rule={self.rule!r}. "
                "Use 'mean' or 'product', or leave weights out."
            )
        return self._given_weights(self.weights)
