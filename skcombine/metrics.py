"""Scores, a scorer and a curve for answers that may be abstentions.

scikit-learn's own metrics take the reject label for one more class. These do not.
"""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from skcombine._checks import (
    check_not_negative,
    check_sample_weight,
    require_each,
    show,
)
from skcombine._costs import (
    answer_costs,
    check_error_cost,
    check_goal,
    refuse_cost_order,
    refuse_stray_costs,
)
from skcombine._decision import curve, lead_in, reaches
from skcombine._estimator import VersionedMixin, refuse_free_form
from skcombine._labels import (
    check_labels,
    check_same_kind,
    choose_reject_label,
    distinct,
    is_rejected,
    refuse_placeholders,
    refuse_stray_minus_one,
    respelled,
    warn_of_lookalikes,
)
from skcombine._sklearn import as_array, final_estimator, final_input, is_ensemble
from skcombine._types import Array, Data, Floats, Mask

__all__ = [
    "RejectCurve",
    "coverage_score",
    "make_reject_scorer",
    "reject_cost_score",
    "reject_curve",
    "selective_accuracy_score",
]


def coverage_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    reject_label: Any,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the share of rows that were answered.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        The true labels.
    y_pred : array-like of shape (n_rows,)
        The answers, with `reject_label` for an abstention.
    reject_label : str or number
        The combiner's `reject_label_`.
    sample_weight : array-like of shape (n_rows,), default=None
        How many times each row counts.

    Returns
    -------
    float
        From 0 (always abstains) to 1 (never does).

    Examples
    --------
    >>> from skcombine.metrics import coverage_score
    >>> coverage_score([0, 1, 1, 0], [0, -1, 0, 0], reject_label=-1)
    0.75
    """
    truth, _, is_answered = _read_answers(y_true, y_pred, reject_label)
    weight = check_sample_weight(sample_weight, len(truth))
    return float(np.average(is_answered, weights=weight))


def selective_accuracy_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    reject_label: Any,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the accuracy on the rows that were answered.

    Parameters
    ----------
    y_true, y_pred, reject_label, sample_weight
        As in `coverage_score`.

    Returns
    -------
    float
        From 0 to 1; NaN if no row was answered.

    Examples
    --------
    >>> from skcombine.metrics import selective_accuracy_score
    >>> selective_accuracy_score([0, 1, 1, 0], [0, -1, 0, -1], reject_label=-1)
    0.5
    """
    truth, answers, is_answered = _read_answers(y_true, y_pred, reject_label)
    weight = check_sample_weight(sample_weight, len(truth)) * is_answered
    return (
        float(np.average(answers == truth, weights=weight)) if weight.any() else np.nan
    )


def reject_cost_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    reject_label: Any,
    reject_cost: float,
    error_cost: Mapping[Any, float] | ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute 1 minus the mean cost of errors and abstentions.

    Parameters
    ----------
    y_true, y_pred, reject_label, sample_weight
        As in `coverage_score`.
    reject_cost : float
        What an abstention costs. A right answer is free.
    error_cost : dict or array-like, default=None
        `{true class: cost of missing it}`, `{(true, answered): cost}`, or a (true,
        answered) array over the sorted labels that occur. An error left out costs 1.

    Returns
    -------
    float
        At most 1. With no abstention and no `error_cost`, it is the accuracy.

    Examples
    --------
    One error and one abstention in four rows:

    >>> from skcombine.metrics import reject_cost_score
    >>> reject_cost_score([0, 1, 1, 0], [0, -1, 0, 0], reject_label=-1, reject_cost=0.2)
    0.7
    """
    check_not_negative("reject_cost", reject_cost)
    check_error_cost(error_cost)
    truth, answers, is_answered = _read_answers(y_true, y_pred, reject_label)
    weight = check_sample_weight(sample_weight, len(truth))
    classes = distinct(np.concatenate([truth, answers]))
    costs = answer_costs(error_cost, truth, answers, classes)
    costs[~is_answered] = reject_cost
    return 1 - float(np.average(costs, weights=weight))


def make_reject_scorer(
    *,
    reject_cost: float | None = None,
    error_cost: Mapping[Any, float] | ArrayLike | None = None,
    min_coverage: float | None = None,
) -> "_RejectScorer":
    """Make a `scoring` argument that gives abstentions their due.

    Give exactly one of `reject_cost` and `min_coverage`. The scorer finds the reject
    label by itself, through a Pipeline too, and is always finite. It also scores
    ordinary classifiers, which never abstain. With metadata routing it requests
    `sample_weight`; its `set_score_request` changes that.

    Parameters
    ----------
    reject_cost : float, default=None
        Score by `reject_cost_score`, with an abstention costing this much.
    error_cost : dict or array-like, default=None
        With `reject_cost`: what errors cost, as in `reject_cost_score`. An array
        follows the estimator's `classes_`.
    min_coverage : float in (0, 1], default=None
        Score by selective accuracy. Where less than this share is answered, the score
        is the coverage minus this floor, which is negative.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None)`; higher is better.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skcombine import VotingCombiner
    >>> from skcombine.metrics import make_reject_scorer
    >>> votes = [[0, 0, 0], [1, 1, 1], [0, 0, 1], [0, 1, 0]] * 5
    >>> y = [0, 1, 1, 1] * 5
    >>> search = GridSearchCV(
    ...     VotingCombiner("precomputed"),
    ...     {"alpha": [None, 0.6, 1.0]},
    ...     scoring=make_reject_scorer(reject_cost=0.2),
    ... )
    >>> search.fit(votes, y).best_params_
    {'alpha': 1.0}
    """
    check_goal(reject_cost, error_cost, min_coverage)
    return _RejectScorer(reject_cost, error_cost, min_coverage)


class RejectCurve(NamedTuple):
    """What each distinct alpha answers, and how well.

    Attributes
    ----------
    alphas : ndarray
        The winners' distinct supports, in rising order.
    coverage : ndarray
        The share of rows answered at each alpha.
    accuracy : ndarray
        The accuracy on those rows.

    Examples
    --------
    >>> from skcombine.metrics import reject_curve
    >>> reject_curve([0], [[0.8, 0.2]], classes=[0, 1])
    RejectCurve(alphas=array([0.8]), coverage=array([1.]), accuracy=array([1.]))
    """

    alphas: Floats
    coverage: Floats
    accuracy: Floats


def reject_curve(
    y_true: ArrayLike,
    support: ArrayLike,
    *,
    classes: ArrayLike,
    sample_weight: ArrayLike | None = None,
) -> RejectCurve:
    """Compute coverage and selective accuracy at every distinct alpha.

    Rows with a tie, or with no vote, abstain at every alpha.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        The true labels.
    support : array-like of shape (n_rows, n_classes)
        From `predict_support`; `predict_proba` hides ties and missing votes.
    classes : array-like of shape (n_classes,)
        The class of each column: the combiner's `classes_`.
    sample_weight : array-like of shape (n_rows,), default=None
        How many times each row counts.

    Returns
    -------
    RejectCurve
        The arrays `alphas`, `coverage` and `accuracy`.

    Examples
    --------
    >>> from skcombine.metrics import reject_curve
    >>> support = [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.5, 0.5]]
    >>> curve = reject_curve(["a", "b", "b", "a"], support, classes=["a", "b"])
    >>> curve.alphas, curve.coverage
    (array([0.6, 0.8, 0.9]), array([0.75, 0.5 , 0.25]))
    >>> curve.accuracy.round(2)
    array([0.67, 1.  , 1.  ])
    """
    truth = check_labels(y_true, "y_true")
    labels = check_labels(classes, "classes")
    check_same_kind("y_true", truth[0], "classes", labels[0])
    truth = _as_classes(truth, labels)
    values = np.asarray(support, dtype=np.float64)
    if values.shape != (len(truth), len(labels)):
        raise ValueError(
            f"support must have a row for each of y_true and a column for each class, "
            f"{(len(truth), len(labels))}; got shape {values.shape}."
        )
    wanted = "support must lie between 0 and 1, as that of predict_support does"
    require_each((values >= 0) & (values <= 1 + 1e-6), values, wanted)
    lead = lead_in(values.T)
    weight = check_sample_weight(sample_weight, len(truth))
    return RejectCurve(*curve(lead, labels[lead.winner] == truth, weight))


def _as_classes(truth: Array, classes: Array) -> Array:
    """Read true labels as the classes are spelled, and refuse one such as "N/A"."""
    refuse_stray_minus_one(truth, classes)
    truth = respelled(truth, classes)
    way_out = "fit with it and use make_reject_scorer, or give it another name"
    refuse_placeholders("y_true", distinct(truth), way_out, classes.tolist())
    return truth


def _read_answers(
    y_true: Any, y_pred: Any, reject_label: Any
) -> tuple[Array, Array, Mask]:
    """Give the true labels and `_split_answers`, if the reject label is plausible."""
    truth = check_labels(y_true, "y_true")
    answers, is_answered = _split_answers(truth, y_pred, reject_label)
    if is_answered.all():
        check_same_kind("y_true", truth[0], "reject_label", reject_label)
    if is_rejected(truth, reject_label).any():
        raise ValueError(
            f"reject_label={show(reject_label)} is a class in y_true. Pass the "
            "combiner's reject_label_."
        )
    if not (isinstance(truth[0], str) and is_answered.any()):
        return truth, answers, is_answered
    # The answers show how the classes are spelled, but may lack "A" beside "a".
    spelled = _as_classes(truth, distinct(answers[is_answered]))
    if len(distinct(spelled)) < len(distinct(truth)):
        warn_of_lookalikes(distinct(truth))
        return truth, answers, is_answered
    return spelled, np.where(is_answered, answers, spelled), is_answered


def _split_answers(truth: Array, y_pred: Any, reject_label: Any) -> tuple[Array, Mask]:
    """Give the answers, with the truth for an abstention, and mark the real ones."""
    answers = as_array(y_pred)
    if answers.shape not in (truth.shape, (len(truth), 1)):
        raise ValueError(
            f"y_pred must hold one label for each of the {len(truth)} in y_true; got "
            f"shape {answers.shape}."
        )
    is_answered = ~is_rejected(answers.ravel(), reject_label)
    if not is_answered.any():
        return truth, is_answered
    given = check_labels(answers.ravel()[is_answered], "y_pred")
    check_same_kind("y_true", truth[0], "y_pred", given[0])
    answers = truth.astype(np.result_type(truth, given))
    answers[is_answered] = given
    return answers, is_answered


class _RejectScorer(VersionedMixin):
    """A fitted search pickles its scorer, so this name and its fields are fixed."""

    def __init__(self, reject_cost: Any, error_cost: Any, min_coverage: Any) -> None:
        self._reject_cost = reject_cost
        self._error_cost = (
            dict(error_cost)
            if isinstance(error_cost, Mapping)
            else copy.copy(error_cost)
        )
        self._min_coverage = min_coverage
        self._weight_request: bool | str | None = True

    def __call__(
        self,
        estimator: Any,
        X: Data,
        y_true: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        final = final_estimator(estimator)
        refuse_free_form(final)
        if is_ensemble(final):  # which reads y as its `score` does
            read = final._answers_to_score  # noqa: SLF001
            truth, y_pred, weight = read(
                final_input(estimator, X), y_true, sample_weight
            )
        else:
            truth = check_labels(y_true, "y_true")
            if hasattr(final, "classes_"):
                truth = _as_classes(truth, as_array(final.classes_))
            y_pred = estimator.predict(X)
            weight = check_sample_weight(sample_weight, len(truth))
        reject_label = _reject_label_of(final, truth)
        answers, is_answered = _split_answers(truth, y_pred, reject_label)
        if self._min_coverage is None:
            seen = distinct(np.concatenate([truth, answers]))
            classes = as_array(getattr(final, "classes_", seen))
            refuse_stray_costs(self._error_cost, np.union1d(seen, classes))
            refuse_cost_order(self._error_cost, getattr(final, "classes", None))
            costs = answer_costs(self._error_cost, truth, answers, classes)
            costs[~is_answered] = self._reject_cost
            return 1 - float(np.average(costs, weights=weight))
        coverage = float(np.average(is_answered, weights=weight))
        if not reaches(coverage, self._min_coverage):
            return coverage - self._min_coverage
        return float(np.average(answers == truth, weights=weight * is_answered))

    def __repr__(self) -> str:
        goal = {
            "reject_cost": self._reject_cost,
            "error_cost": self._error_cost,
            "min_coverage": self._min_coverage,
        }
        given = (
            f"{name}={value!r}" for name, value in goal.items() if value is not None
        )
        return f"make_reject_scorer({', '.join(given)})"

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether, or under which name, routing should pass `sample_weight`."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Tell metadata routing what this scorer takes."""
        request: Any = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        # A weighted search with several metrics asks this of every scorer.
        return True


def _roc_auc(scores: Floats, is_positive: Mask, weight: Any = 1) -> float:
    """Equal `roc_auc_score`, for loops that its checks would make ten times as slow."""
    _, rank = np.unique(scores, return_inverse=True)
    positives = np.bincount(rank, weight * is_positive)
    negatives = np.bincount(rank, weight * ~is_positive)
    beaten = negatives.cumsum() - negatives / 2
    return positives @ beaten / (positives.sum() * negatives.sum())


def _reject_label_of(estimator: Any, truth: Array) -> Any:
    """Find the label of an abstention, looking inside wrappers of any kind."""
    if hasattr(estimator, "reject_label_"):
        return estimator.reject_label_
    classes = [*getattr(estimator, "classes_", ()), *distinct(truth).tolist()]
    parts = [estimator]
    for _ in range(3):  # a wrapper's own attributes, and those of wrappers inside it
        held = (
            value for part in parts for value in getattr(part, "__dict__", {}).values()
        )
        parts = [final_estimator(value) for value in held if hasattr(value, "predict")]
        for part in parts:
            if getattr(part, "reject_label_", classes[0]) not in classes:
                return part.reject_label_
    # An answer that is no class cannot be anything but the default for an abstention.
    return choose_reject_label("auto", np.array(sorted(set(classes)), dtype=object))
