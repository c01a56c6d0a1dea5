"""The vote with log-odds weights."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skcombine._arguments import check_flag, check_number
from skcombine._combiners.base import Alpha
from skcombine._combiners.learned import LearnedCombiner
from skcombine._members.roster import Estimators
from skcombine._members.validation import Record
from skcombine._rules.evidence import WeightEvidence
from skcombine._rules.tables import right_and_wrong, vote_weights
from skcombine._types import Codes, Floats, Seed


class WeightedVoteCombiner(LearnedCombiner):
    """Combine labels with weights learned from each member's validation accuracy.

    With c classes, a member of accuracy p adds `log(p / (1 - p)) + log(c - 1)` to the
    class that it votes for, and the support is the softmax of the sums. This is the
    Bayes rule for independent members that spread their errors evenly. A member that
    is worse than chance gets a negative weight.

    Parameters
    ----------
    estimators : list of (str, member), or "precomputed"
        A member is a classifier, which is cloned and fitted; something trained (a
        `FrozenEstimator`, an object with only `predict`, or a function from X to
        labels); or "drop". With "precomputed", X holds one column of votes a member.
    cv : int, float, splitter, list of splits or "train", default=5
        Where the validation votes come from: a count of stratified folds, a hold-out
        share, given splits, or the training rows themselves. The members are then
        refitted on all rows. Trained and precomputed members are judged on all rows.
    smoothing : float, default=2.0
        Imagined votes at chance level: `p = (right + smoothing / c) / (cast +
        smoothing)`. With 0, an accuracy of 0 or 1 is moved by half a vote.
    chance_correction : bool, default=True
        Include `log(c - 1)`. Without it, any member under 50% counts against its vote.
    priors : "uniform", "empirical", array-like or None, default=None
        The classes' probabilities; None adds no prior term. Without the true priors,
        a rare class's probability is overstated: use "empirical" on imbalanced data.
    calibration : {"temperature", "discount", None}, default="temperature"
        Members err together, so the textbook posterior (None) is overconfident.
        "temperature" damps all evidence by one fitted factor and changes no winner.
        "discount" fits a factor a member and a bias a class, so that copies of one
        member share one say.
    early_exit : bool, default=False
        Let `predict` ask the members in order, each only about the rows that could
        still change. The labels are the same if members treat rows independently.
    alpha : float, dict or None, default=None
        Answer only where one class leads alone with a posterior of at least this,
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
    accuracies_ : ndarray of shape (n_members,)
        Right votes over cast votes in validation; NaN for a member that cast none.
    weights_ : ndarray of shape (n_members,)
        The log-odds weights, before calibration; 0 for a member that cast no vote.
    class_prior_ : ndarray of shape (n_classes,)
        The prior in use. With `priors=None` it is uniform, unless `calibration` is
        "discount", whose bias learns the training frequencies.
    discounts_ : ndarray of shape (n_members,)
        The factor that calibration puts on each member's evidence.
    n_features_in_ : int
        The number of columns of X, if it has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they are all text.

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

    def __init__(
        self,
        estimators: Estimators,
        *,
        cv: Any = 5,
        smoothing: float = 2.0,
        chance_correction: bool = True,
        priors: ArrayLike | None = None,
        calibration: str | None = "temperature",
        early_exit: bool = False,
        alpha: Alpha = None,
        reject_label: Any = "auto",
        classes: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: bool = False,
        handle_unknown: str = "error",
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.smoothing = smoothing
        self.chance_correction = chance_correction
        self.priors = priors
        self.calibration = calibration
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
        wanted = "a finite number, 0 or more"
        check_number("smoothing", self.smoothing, lambda a: 0 <= a < math.inf, wanted)
        check_flag("chance_correction", self.chance_correction)

    def _learn_evidence(self, records: list[Record]) -> Floats:
        n_classes = len(self.classes_)
        right, wrong = np.transpose(
            [right_and_wrong(*record, n_classes) for record in records]
        )
        with np.errstate(invalid="ignore"):
            self.accuracies_ = right / (right + wrong)
        self.weights_ = vote_weights(
            right, wrong, n_classes, self.smoothing, self.chance_correction
        )
        return self.weights_.copy()

    def _engine(self, evidence: Floats, n_rows: int) -> WeightEvidence:
        return WeightEvidence(evidence, len(self.classes_))

    def _validation_evidence(
        self, member: int, votes: Codes, truth: Codes, weight: Floats
    ) -> Any:
        n_rows = len(votes)
        added = np.full(n_rows, self.weights_[member]), (votes, np.arange(n_rows))
        return sparse.coo_array(added, shape=(len(self.classes_), n_rows))

    @property
    def _cells_a_vote(self) -> int:
        return 1
