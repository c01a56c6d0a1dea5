"""Five presets: each is `Combiner` with a rule built from its own arguments."""

from typing import Any

from numpy.typing import ArrayLike

from skcombine._checks import check_option, show
from skcombine._core.combiner import Alpha, Combiner
from skcombine._core.members import Estimators
from skcombine._types import Seed
from skcombine.rules._base import Rule
from skcombine.rules._naive_bayes import NaiveBayes
from skcombine.rules._soft_vote import Borda, LearnedSoftVote, SoftVote
from skcombine.rules._vote import Vote
from skcombine.rules._weighted_vote import WeightedVote


class VotingCombiner(Combiner):
    """Combine labels by plurality, majority, unanimity or any share of the vote.

    This is `Combiner` with `rules.Vote`. Nothing is learned, so `weights`,
    `tie_break`, `share_of` and `alpha` can all be changed without a refit. Here
    `alpha` may also be "majority" (more than half) or "unanimity".

    Parameters
    ----------
    estimators : list of (str, member), "precomputed" or "precomputed_binary"
        A member is a classifier, which is cloned and fitted; something already trained
        (a `FrozenEstimator`, an object without `fit`, or a function of X); or "drop".
        With "precomputed", X has one column of labels for each member. With
        "precomputed_binary", each column is a probability of the second class.
    weights : array-like, default=None
        A weight for each entry of `estimators`, dropped ones included.
    tie_break : {"member", "first", "prior"}, default="member"
        Which class wins a tie when `alpha` is None: the one that the earliest member
        voted for, the first in sorted order (as in scikit-learn's `VotingClassifier`),
        or the commonest in training.
    share_of : {"auto", "all", "cast"}, default="auto"
        Whether support is a share of all members, or of those that voted on the row.
        "auto" is "cast" if `fit` was given a `VoteTable`, and otherwise "all".
    early_exit : bool, default=False
        Let `predict` ask the members in order, each only about the rows that could
        still change. The labels are the same if members treat rows independently.
    alpha : float, dict, "majority", "unanimity" or None, default=None
        Answer only where one class leads alone with at least this share of the vote;
        "majority" is more than half. A dict sets it by winning class. None never
        abstains.
    reject_label : str or number, default="auto"
        What `predict` gives for an abstention: by default -1 or "reject", moved aside
        if that is a class.
    classes : array-like or "votes", default=None
        Classes that y lacks, or all of them if there is no y. "votes" takes up to
        1,000 from precomputed labels, so a typo becomes a class too. For free-form
        answers, use `FreeFormCombiner`.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and each member or step with no seed of its own.
    n_jobs : int, default=None
        Workers for the members' fits, and threads that ask them side by side.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits, so that a search does not repeat them. Only
        members whose code is all in installed packages are cached. Clear it if a member
        depends on outside state, such as a file, and that changes.
    verbose : bool, default=False
        Show the progress of the fits.
    handle_unknown : {"error", "missing"}, default="error"
        What to do with a label that is neither a class nor missing.
    on_error : {"raise", "missing"}, default="raise"
        What to do when a member raises while it is asked for its outputs. "missing"
        counts its votes as missing, with a warning, unless every member raises. An
        error in fitting a member is always raised.

    Attributes
    ----------
    rule_ : Rule
        The fitted rule.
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
    ['cat', 'dog', 'dog']

    The second row is a tie, which the earliest member wins. Any `alpha` abstains there:

    >>> vote.set_params(alpha="majority").predict(votes).tolist()
    ['cat', 'reject', 'dog']
    >>> vote.set_params(alpha="unanimity").predict(votes).tolist()
    ['reject', 'reject', 'dog']
    """

    _rule_type = Vote
    _rule_arguments = "weights", "tie_break", "share_of"

    def __init__(
        self,
        estimators: Estimators,
        *,
        weights: ArrayLike | None = None,
        tie_break: str = "member",
        share_of: str = "auto",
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
        self.on_error = on_error
        self.handle_unknown = handle_unknown


class WeightedVoteCombiner(Combiner):
    """Combine labels with weights learned from each member's validation accuracy.

    This is `Combiner` with `rules.WeightedVote`. Its support is a calibrated
    probability.

    Parameters
    ----------
    estimators : list of (str, member), "precomputed" or "precomputed_binary"
        A member is a classifier, which is cloned and fitted; something already trained
        (a `FrozenEstimator`, an object without `fit`, or a function of X); or "drop".
        With "precomputed", X has one column of labels for each member. With
        "precomputed_binary", each column is a probability of the second class.
    cv : "auto", int, float, splitter, list of splits or "train", default="auto"
        Which rows a rule learns from. "auto" makes five stratified folds from short
        runs of neighbouring rows, and keeps groups and an oversampler's copies
        together. Without groups, `rules.Auto`, the weighted vote and naive Bayes stop
        once the folds so far hold 4,000 rows, and 200 of each class. Otherwise give a
        number of stratified folds, the share of one hold-out, the splits, or "train"
        for the training rows themselves. The members are then refitted on all rows.
        Trained and precomputed members are judged on all rows.
    smoothing : float, default=2.0
        The number of imagined votes at chance level: `p = (right + smoothing / c) /
        (cast + smoothing)`. With 0, an accuracy of 0 or 1 is moved by half a vote.
    chance_correction : bool, default=True
        Include `log(c - 1)`. Without it, any member under 50% counts against its vote.
    priors : "uniform", "empirical", dict, array-like or None, default=None
        The classes' probabilities, by class or as a list in the classes' sorted order.
        None adds no prior term.
    calibration : {"temperature", "discount", None}, default="temperature"
        Members err together, so the textbook posterior (None) is overconfident.
        "temperature" fits one factor on all evidence, and changes no answer. If the
        classes are clearly uneven and `priors` states no others, the support also
        gets a bias for each class, so the answer need not be the likeliest class.
        "discount" fits one factor per member and one bias per class, which do change
        answers: three copies of a model together count as much as one.
    shrink_to : {"auto", "chance", "average"}, default="auto"
        What a member with few validation votes, or a new one, is taken to be: a random
        guesser, or the average member. "auto" is "average" if `fit` was given a
        `VoteTable`, and otherwise "chance". They agree on a table with no gaps.
    early_exit : bool, default=False
        Let `predict` ask the members in order, each only about the rows that could
        still change. The labels are the same if members treat rows independently.
    alpha : float, dict or None, default=None
        Answer only where one class leads alone with at least this much support, from 0
        to 1 or infinite. A dict sets it by winning class. None answers even a tie. It
        acts at predict time, so changing it needs no refit.
    reject_label : str or number, default="auto"
        What `predict` gives for an abstention: by default -1 or "reject", moved aside
        if that is a class.
    classes : array-like or "votes", default=None
        Classes that y lacks, or all of them if there is no y. "votes" takes up to
        1,000 from precomputed labels, so a typo becomes a class too. For free-form
        answers, use `FreeFormCombiner`.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and each member or step with no seed of its own.
    n_jobs : int, default=None
        Workers for the members' fits, and threads that ask them side by side.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits, so that a search does not repeat them. Only
        members whose code is all in installed packages are cached. Clear it if a member
        depends on outside state, such as a file, and that changes.
    verbose : bool, default=False
        Show the progress of the fits.
    handle_unknown : {"error", "missing"}, default="error"
        What to do with a label that is neither a class nor missing.
    on_error : {"raise", "missing"}, default="raise"
        What to do when a member raises while it is asked for its outputs. "missing"
        counts its votes as missing, with a warning, unless every member raises. An
        error in fitting a member is always raised.

    Attributes
    ----------
    accuracies_ : ndarray of shape (n_members,)
        Right votes over cast votes in validation; NaN for a member that cast none.
        On a large table, `cv="auto"` validates on only some of the rows.
    weights_ : ndarray of shape (n_members,)
        The log-odds weights, before calibration.
    class_prior_ : ndarray of shape (n_classes,)
        The prior in use. With `priors=None` it is uniform, unless `calibration` is
        "discount", whose bias learns the training frequencies.
    discounts_ : ndarray of shape (n_members,)
        The factor that calibration puts on each member's evidence.
    rule_ : Rule
        The fitted rule.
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

    _rule_type = WeightedVote
    _rule_arguments = (
        "smoothing",
        "chance_correction",
        "priors",
        "calibration",
        "shrink_to",
    )
    _rule_attributes = "accuracies_", "weights_", "class_prior_", "discounts_"

    def __init__(
        self,
        estimators: Estimators,
        *,
        cv: Any = "auto",
        smoothing: float = 2.0,
        chance_correction: bool = True,
        priors: ArrayLike | dict[Any, float] | None = None,
        calibration: str | None = "temperature",
        shrink_to: str = "auto",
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


class NaiveBayesCombiner(Combiner):
    """Combine labels through each member's validation confusion matrix.

    This is `Combiner` with `rules.NaiveBayes`. Unlike a weighted vote, it learns which
    classes a member is good at, and what its mistakes mean.

    Parameters
    ----------
    estimators : list of (str, member), "precomputed" or "precomputed_binary"
        A member is a classifier, which is cloned and fitted; something already trained
        (a `FrozenEstimator`, an object without `fit`, or a function of X); or "drop".
        With "precomputed", X has one column of labels for each member. With
        "precomputed_binary", each column is a probability of the second class.
    cv : "auto", int, float, splitter, list of splits or "train", default="auto"
        Which rows a rule learns from. "auto" makes five stratified folds from short
        runs of neighbouring rows, and keeps groups and an oversampler's copies
        together. Without groups, `rules.Auto`, the weighted vote and naive Bayes stop
        once the folds so far hold 4,000 rows, and 200 of each class. Otherwise give a
        number of stratified folds, the share of one hold-out, the splits, or "train"
        for the training rows themselves. The members are then refitted on all rows.
        Trained and precomputed members are judged on all rows.
    smoothing : float or "auto", default="auto"
        A number is added to every count: 1 is Laplace's rule. With 0, one zero vetoes
        a class, and if all are vetoed those with the fewest zeros compete. "auto" adds
        2c votes to each true class, spread as the member's overall accuracy suggests.
    priors : "empirical", "uniform", dict, array-like or None, default="empirical"
        The classes' probabilities, by class or as a list in the classes' sorted order.
        None adds no prior term.
    calibration : {"temperature", "discount", None}, default="temperature"
        Members err together, so the textbook posterior (None) is overconfident.
        "temperature" damps all evidence and the prior by one fitted factor, and
        changes no answer. If the classes are clearly uneven and `priors` states no
        others, the support also gets a bias for each class, so the answer need not be
        the likeliest class. "discount" fits one factor per member and one bias per
        class, so that three copies of a model together count as much as one.
    shrink_to : {"auto", "chance", "average"}, default="auto"
        What a member with few validation votes, or a new one, is taken to be: a random
        guesser, or the average member. "auto" is "average" if `fit` was given a
        `VoteTable`, and otherwise "chance". They agree on a table with no gaps.
    silence : {"ignore", "evidence"}, default="ignore"
        Whether a missing vote says something about the class, as it does from a keyword
        rule that gives "spam" or nothing. With "evidence", "no vote" is one more
        outcome of each member that was ever silent, and a row with no vote has a
        posterior.
    early_exit : bool, default=False
        Let `predict` ask the members in order, each only about the rows that could
        still change. The labels are the same if members treat rows independently.
    alpha : float, dict or None, default=None
        Answer only where one class leads alone with at least this much support, from 0
        to 1 or infinite. A dict sets it by winning class. None answers even a tie. It
        acts at predict time, so changing it needs no refit.
    reject_label : str or number, default="auto"
        What `predict` gives for an abstention: by default -1 or "reject", moved aside
        if that is a class.
    classes : array-like or "votes", default=None
        Classes that y lacks, or all of them if there is no y. "votes" takes up to
        1,000 from precomputed labels, so a typo becomes a class too. For free-form
        answers, use `FreeFormCombiner`.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and each member or step with no seed of its own.
    n_jobs : int, default=None
        Workers for the members' fits, and threads that ask them side by side.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits, so that a search does not repeat them. Only
        members whose code is all in installed packages are cached. Clear it if a member
        depends on outside state, such as a file, and that changes.
    verbose : bool, default=False
        Show the progress of the fits.
    handle_unknown : {"error", "missing"}, default="error"
        What to do with a label that is neither a class nor missing.
    on_error : {"raise", "missing"}, default="raise"
        What to do when a member raises while it is asked for its outputs. "missing"
        counts its votes as missing, with a warning, unless every member raises. An
        error in fitting a member is always raised.

    Attributes
    ----------
    confusion_matrices_ : ndarray of shape (n_members, n_classes, n_classes)
        The raw validation counts, by member, true class and voted class. On a large
        table, `cv="auto"` validates on only some of the rows.
    class_prior_ : ndarray of shape (n_classes,)
        The prior in use.
    discounts_ : ndarray of shape (n_members,)
        The factor that calibration puts on each member's evidence.
    rule_ : Rule
        The fitted rule.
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

    _rule_type = NaiveBayes
    _rule_arguments = "smoothing", "priors", "calibration", "shrink_to", "silence"
    _rule_attributes = "confusion_matrices_", "class_prior_", "discounts_"

    def __init__(
        self,
        estimators: Estimators,
        *,
        cv: Any = "auto",
        smoothing: float | str = "auto",
        priors: ArrayLike | dict[Any, float] | None = "empirical",
        calibration: str | None = "temperature",
        shrink_to: str = "auto",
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

    _rule_type = Borda
    _rule_arguments = ("weights",)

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

    _rule_type = SoftVote
    _rule_attributes = ("weights_",)

    def __init__(
        self,
        estimators: Estimators,
        *,
        rule: str = "mean",
        weights: ArrayLike | None = None,
        cv: Any = "auto",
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
