"""Borda's count."""

from typing import Any

from numpy.typing import ArrayLike

from skcombine._combiners.base import Alpha, Combiner
from skcombine._members.roster import Estimators
from skcombine._members.scores import ANY_SCORES, ScoreReader
from skcombine._rules.pooling import RankRule
from skcombine._types import Seed


class BordaCombiner(Combiner):
    """Combine the order in which each member puts the classes.

    A class's support is its mean rank, scaled from 0 (last for every member) to 1
    (first for every member). Tied classes share their ranks. Only the order counts, so
    probabilities and margins on any scale can be mixed.

    Parameters
    ----------
    estimators : list of (str, member), or "precomputed"
        A member has `predict_proba` or `decision_function`. It is cloned and
        fitted, unless it is a `FrozenEstimator`, has no `fit`, or is "drop". With
        "precomputed", X holds scores of shape (rows, members, classes), or flattened.
    weights : array-like, default=None
        A weight for each entry of `estimators`, dropped ones included.
    alpha : float, dict or None, default=None
        Answer only where one class leads alone with a mean rank of at least this,
        in (0, 1] or infinite. A dict sets it by winning class. None never abstains.
        It acts at predict time, so changing it needs no refit.
    reject_label : str or number, default="auto"
        What `predict` gives for an abstention: by default -1 or "reject", moved aside
        if that is a class.
    classes : array-like, default=None
        Classes that y lacks, or all of them if there is no y.
    random_state : int, RandomState or None, default=None
        Seeds each member or nested step that has no seed of its own.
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
    Each member prefers another class, but none puts "b" last:

    >>> from skcombine import BordaCombiner
    >>> scores = [[[9, 5, 1], [0.1, 0.3, 0.6], [-2, 7, 0]]]
    >>> borda = BordaCombiner("precomputed", classes=["a", "b", "c"]).fit(scores)
    >>> borda.predict_support(scores).round(2)
    array([[0.33, 0.67, 0.5 ]])
    >>> borda.predict(scores).tolist()
    ['b']
    """

    _methods = ANY_SCORES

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

    def _reader(self) -> ScoreReader:
        return ScoreReader(self.classes_, self._methods)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._given_weights(self.weights)

    def _rule(self, n_rows: int) -> RankRule:
        return RankRule(self._given_weights(self.weights), self._frequencies_)
