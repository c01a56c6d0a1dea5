"""Naive Bayes over the members' votes."""

import math

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_number, is_word
from skcombine._outputs.outputs import Outputs, Panel
from skcombine._types import Array, Codes, Floats, Indices
from skcombine.rules._calibration import TableCalibration
from skcombine.rules._posterior import DEFAULT_SMOOTHING, PosteriorRule

_MOST_CELLS = 250_000_000


class NaiveBayes(PosteriorRule):
    """Read each member's label through its confusion matrix on the validation rows.

    The support of class k is proportional to `prior[k]` times the product, over the
    members, of `P(vote | k)`. Unlike a weighted vote, this learns which classes a
    member is good at, and what its mistakes mean. It takes members x classes^2
    numbers, and refuses more than 250 million.

    Parameters
    ----------
    smoothing : float or "auto", default="auto"
        A number is added to every count: 1 is Laplace's rule. With 0, one zero vetoes
        a class, and if all are vetoed those with the fewest zeros compete. "auto" adds
        2c votes to each true class, spread as the member's overall accuracy suggests.
    priors : "empirical", "uniform", array-like or None, default="empirical"
        The classes' probabilities; None adds no prior term.
    calibration : {"temperature", "discount", None}, default="temperature"
        How overconfidence is corrected, as in `WeightedVote`.

    Attributes
    ----------
    confusion_matrices_ : ndarray of shape (n_members, n_classes, n_classes)
        The raw validation counts, by member, true class and voted class.
    class_prior_, discounts_ : ndarray
        As in `WeightedVote`.

    Examples
    --------
    A member that is always wrong about two classes is as useful as a perfect one:

    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[1], [0]] * 10, classes=["a", "b"])
    >>> rules.NaiveBayes().fit(outputs, [0, 1] * 10).support(outputs)[0].round(1)
    array([1., 0.])
    """

    _alpha_hint = (
        " Here alpha is the support needed to answer; what sklearn.naive_bayes calls "
        "alpha is the smoothing argument."
    )

    def __init__(
        self,
        smoothing: float | str = "auto",
        priors: ArrayLike | None = "empirical",
        calibration: str | None = "temperature",
    ) -> None:
        self.smoothing = smoothing
        self.priors = priors
        self.calibration = calibration

    def _check_arguments(self, panel: Panel) -> None:
        super()._check_arguments(panel)
        if not is_word(self.smoothing, "auto"):
            wanted = "'auto' or a finite number, 0 or more"
            check_number(
                "smoothing", self.smoothing, lambda a: 0 <= a < math.inf, wanted
            )
        n_members, n_classes = len(panel.names), len(panel.classes)
        if n_members * n_classes**2 > _MOST_CELLS:
            raise ValueError(
                f"{n_members:,} members and {n_classes:,} classes need "
                f"{n_members * n_classes**2:,} confusion counts, over the limit of "
                f"{_MOST_CELLS:,}. WeightedVoteCombiner needs far fewer."
            )

    def _learn_evidence(
        self, outputs: Outputs, truth: Indices, weight: Floats
    ) -> Floats:
        n_members, n_classes = len(outputs.member_names), outputs.n_classes
        self.confusion_matrices_ = np.empty((n_members, n_classes, n_classes))
        tables = np.empty((n_members, n_classes + 1, n_classes))
        for member, (rows, votes) in enumerate(outputs._member_votes()):
            cells = truth[rows] * n_classes + votes
            confusion = self.confusion_matrices_[member]
            confusion.flat = np.bincount(cells, weight[rows], n_classes**2)
            tables[member] = _likelihood_table(confusion, self.smoothing)
        return tables

    def _calibration(
        self, outputs: Outputs, truth: Indices, weight: Floats
    ) -> TableCalibration:
        evidence_of = self._left_out_evidence
        return TableCalibration(evidence_of, outputs.n_classes, outputs, truth, weight)

    def _left_out_evidence(
        self, member: int, votes: Codes, truth: Indices, weight: Floats
    ) -> tuple[Array, Floats]:
        # A table has so many cells that it flatters the votes it was counted from, so
        # each vote is left out. With no smoothing, that could veto its own true class.
        confusion = self.confusion_matrices_[member]
        classes = np.arange(len(confusion))[:, None]
        left_out = (classes == truth) * np.minimum(weight, 1 if self.smoothing else 0)
        return classes, _log_likelihoods(confusion, self.smoothing, votes, left_out)


def _likelihood_table(confusion: Floats, smoothing: float | str) -> Floats:
    """Give one member's log P(vote | class) as (votes + 1, classes).

    A row is shifted to start from 0, which changes no posterior and narrows the range
    that an early exit must allow for. A row with a veto stays as it is: should every
    class be vetoed, its other entries compete with classes that skip it.
    """
    n_classes = len(confusion)
    table = np.zeros((n_classes + 1, n_classes))
    every_vote, nothing = np.arange(n_classes), np.zeros((1, n_classes))
    table[:-1] = _log_likelihoods(confusion, smoothing, every_vote, nothing).T
    return table - np.nan_to_num(table.min(axis=1, keepdims=True), neginf=0)


def _log_likelihoods(
    confusion: Floats, smoothing: float | str, votes: Array, left_out: Floats
) -> Floats:
    """Give (classes, votes) log P(vote | class), after taking some counts away."""
    n_classes = len(confusion)
    counts = confusion[:, votes] - left_out
    totals = confusion.sum(axis=1, keepdims=True) - left_out
    if isinstance(smoothing, str):  # lean on the weighted vote's model of the member
        is_voted = np.arange(n_classes)[:, None] == votes
        right = confusion.trace() - (left_out * is_voted).sum(axis=0)
        cast = confusion.sum() - left_out.sum(axis=0)
        accuracy = (right + DEFAULT_SMOOTHING / n_classes) / (cast + DEFAULT_SMOOTHING)
        model = np.where(is_voted, accuracy, (1 - accuracy) / max(n_classes - 1, 1))
        counts, totals = counts + 2 * n_classes * model, totals + 2 * n_classes
    else:
        counts, totals = counts + smoothing, totals + n_classes * smoothing
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.where(totals > 0, counts / totals, 1 / n_classes))
