"""Naive Bayes over the members' votes."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skcombine._arguments import check_number, is_word
from skcombine._combiners.base import Alpha
from skcombine._combiners.learned import LearnedCombiner
from skcombine._members.roster import Estimators
from skcombine._members.validation import Record
from skcombine._rules.evidence import TableEvidence
from skcombine._rules.tables import (
    confusion_matrix,
    left_out_likelihoods,
    likelihood_table,
)
from skcombine._types import Codes, Floats, Seed

_MOST_CELLS = 250_000_000


class NaiveBayesCombiner(LearnedCombiner):
    """Combine labels through each member's validation confusion matrix.

    The support of class k is proportional to `prior[k]` times the product, over the
    members, of `P(vote | k)`. Unlike a weighted vote, this learns which classes a
    member is good at, and what its mistakes mean. It takes members x classes^2
    numbers, and refuses more than 250 million.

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
    smoothing : float or "auto", default="auto"
        A number is added to every count: 1 is Laplace's rule. With 0, one zero vetoes
        a class, and if all are vetoed those with the fewest zeros compete. "auto" adds
        2c votes to each true class, spread as the member's overall accuracy suggests.
    priors : "empirical", "uniform", array-like or None, default="empirical"
        The classes' probabilities; None adds no prior term. Without the true priors,
        a rare class's probability is overstated.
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
    confusion_matrices_ : ndarray of shape (n_members, n_classes, n_classes)
        The raw validation counts, by member, true class and voted class.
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

    _alpha_hint = (
        " Here alpha is the support needed to answer; what sklearn.naive_bayes calls "
        "alpha is the smoothing argument."
    )

    def __init__(
        self,
        estimators: Estimators,
        *,
        cv: Any = 5,
        smoothing: float | str = "auto",
        priors: ArrayLike | None = "empirical",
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
        if not is_word(self.smoothing, "auto"):
            wanted = "'auto' or a finite number, 0 or more"
            check_number(
                "smoothing", self.smoothing, lambda a: 0 <= a < math.inf, wanted
            )
        n_members, n_classes = len(self.member_names_), len(self.classes_)
        if n_members * n_classes**2 > _MOST_CELLS:
            raise ValueError(
                f"{n_members:,} members and {n_classes:,} classes need "
                f"{n_members * n_classes**2:,} confusion counts, over the limit of "
                f"{_MOST_CELLS:,}. WeightedVoteCombiner needs only a weight a member."
            )

    def _learn_evidence(self, records: list[Record]) -> Floats:
        n_members, n_classes = len(records), len(self.classes_)
        self.confusion_matrices_ = np.empty((n_members, n_classes, n_classes))
        tables = np.empty((n_members, n_classes + 1, n_classes))
        for member, record in enumerate(records):
            self.confusion_matrices_[member] = confusion_matrix(*record, n_classes)
            tables[member] = likelihood_table(
                self.confusion_matrices_[member], self.smoothing
            )
        return tables

    def _engine(self, evidence: Floats, n_rows: int) -> TableEvidence:
        return TableEvidence(evidence, n_rows)

    def _validation_evidence(
        self, member: int, votes: Codes, truth: Codes, weight: Floats
    ) -> Any:
        confusion = self.confusion_matrices_[member]
        return sparse.coo_array(
            left_out_likelihoods(confusion, self.smoothing, votes, truth, weight)
        )

    @property
    def _cells_a_vote(self) -> int:
        return len(self.classes_)
