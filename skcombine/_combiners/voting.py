"""The plain vote."""

from typing import Any

from numpy.typing import ArrayLike

from skcombine._arguments import check_option
from skcombine._combiners.base import Alpha
from skcombine._combiners.label_level import LabelCombiner
from skcombine._members.roster import Estimators
from skcombine._rules.alpha import NAMED_FLOORS
from skcombine._rules.share import ShareRule
from skcombine._types import Floats, Seed


class VotingCombiner(LabelCombiner):
    """Combine labels by plurality, majority, unanimity or any share of the vote.

    A class's support is the weight of the members that vote for it, divided by the
    weight of all members. Nothing is learned, so `weights`, `tie_break`, `share_of`
    and `alpha` can all be changed without a refit.

    Parameters
    ----------
    estimators : list of (str, member), or "precomputed"
        A member is a classifier, which is cloned and fitted; something trained (a
        `FrozenEstimator`, an object with only `predict`, or a function from X to
        labels); or "drop". With "precomputed", X holds one column of votes a member.
    weights : array-like, default=None
        A weight for each entry of `estimators`, dropped ones included.
    tie_break : {"first", "prior", "member"}, default="first"
        Who wins a tie when `alpha` is None: the first in `classes_`, the commoner in
        training, or the one backed by the earliest member.
    share_of : {"all", "cast"}, default="all"
        Whether support is a share of all members, or of those that voted on the row.
    early_exit : bool, default=False
        Let `predict` ask the members in order, each only about the rows that could
        still change. The labels are the same if members treat rows independently.
    alpha : float, "majority", "unanimity", dict or None, default=None
        Answer only where one class leads alone with at least this share, in (0, 1] or
        infinite. "majority" is more than half. A dict sets the share by winning class.
        None never abstains.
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
    handle_unknown : {"error", "missing"}, default="error"
        What to do with a vote that is neither a class nor missing.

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
    >>> from skcombine import VotingCombiner
    >>> votes = [["cat", "cat", "dog"], ["dog", None, "cat"], ["dog", "Dog ", "dog"]]
    >>> vote = VotingCombiner("precomputed", classes=["cat", "dog"]).fit(votes)
    >>> vote.predict(votes).tolist()
    ['cat', 'cat', 'dog']

    The second row is a tie, on which any `alpha` abstains:

    >>> vote.set_params(alpha="majority").predict(votes).tolist()
    ['cat', 'reject', 'dog']
    >>> vote.set_params(alpha="unanimity").predict(votes).tolist()
    ['reject', 'reject', 'dog']
    """

    _named_floors = NAMED_FLOORS

    def __init__(
        self,
        estimators: Estimators,
        *,
        weights: ArrayLike | None = None,
        tie_break: str = "first",
        share_of: str = "all",
        early_exit: bool = False,
        alpha: Alpha | str = None,
        reject_label: Any = "auto",
        classes: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: bool = False,
        handle_unknown: str = "error",
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.tie_break = tie_break
        self.share_of = share_of
        self.early_exit = early_exit
        self.alpha = alpha
        self.reject_label = reject_label
        self.classes = classes
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.handle_unknown = handle_unknown

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._checked_weights()

    def _rule(self, n_rows: int) -> ShareRule:
        weights = self._checked_weights()
        return ShareRule(weights, self._frequencies_, self.tie_break, self.share_of)

    def _checked_weights(self) -> Floats:
        check_option("tie_break", self.tie_break, ["first", "prior", "member"])
        check_option("share_of", self.share_of, ["all", "cast"])
        return self._given_weights(self.weights)
