"""Naive Bayes over the members' votes."""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from skcombine._checks import (
    check_cells,
    check_number,
    check_option,
    is_word,
    listing,
    warn,
)
from skcombine._data.outputs import OutputTable, Panel
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.rules._fitter import BIAS, Design, softmax_loss, thinned
from skcombine.rules._posterior import (
    DEFAULT_SMOOTHING,
    MEMBER_ARRAYS,
    Calibration,
    PosteriorRule,
)

_BY_LUCK = 0.005
_RARE = 1e-12  # the least chance of voting or of silence, so that neither is a veto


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
    priors : "empirical", "uniform", dict, array-like or None, default="empirical"
        The classes' probabilities, by class or as a list in the classes' sorted order.
        None adds no prior term.
    calibration : {"temperature", "discount", None}, default="temperature"
        How overconfidence is corrected, as in `WeightedVote`.
    shrink_to : {"auto", "chance", "average"}, default="auto"
        What a member with few validation votes is taken to be, as in `WeightedVote`.
    silence : {"ignore", "evidence"}, default="ignore"
        Whether a missing vote says something about the class, as it does from a keyword
        rule that gives "spam" or nothing. With "evidence", "no vote" is one more
        outcome of each member that was ever silent, and a row with no vote has a
        posterior. With "ignore", `fit` warns if a member's silence in some class has a
        chance under 0.005 / (members x classes), by Chernoff's bound.

    Attributes
    ----------
    confusion_matrices_ : ndarray of shape (n_members, n_classes, n_classes)
        The raw validation counts, by member, true class and voted class. On a large
        table, a combiner's `cv="auto"` validates on only some of the rows.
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

    confusion_matrices_: Floats

    _clear_rows = 6  # doubtful rows distort a confusion matrix more than an accuracy
    _member_arrays = (*MEMBER_ARRAYS, "confusion_matrices_")

    _alpha_hint = (
        " Here alpha is the support needed to answer; what sklearn.naive_bayes calls "
        "alpha is the smoothing argument."
    )

    def __init__(
        self,
        smoothing: float | str = "auto",
        priors: ArrayLike | dict[Any, float] | None = "empirical",
        calibration: str | None = "temperature",
        shrink_to: str = "auto",
        silence: str = "ignore",
    ) -> None:
        self.smoothing = smoothing
        self.priors = priors
        self.calibration = calibration
        self.shrink_to = shrink_to
        self.silence = silence

    def _check_arguments(self, panel: Panel) -> None:
        super()._check_arguments(panel)
        check_option("silence", self.silence, ["ignore", "evidence"])
        if not is_word(self.smoothing, "auto"):
            wanted = "'auto' or a finite number, 0 or more"
            check_number(
                "smoothing", self.smoothing, lambda a: 0 <= a < math.inf, wanted
            )
        check_cells(
            len(panel.names) * len(panel.classes) ** 2,
            "Confusion matrices of members x classes^2",
            "WeightedVoteCombiner needs far fewer.",
        )

    def _count(
        self, table: OutputTable, truth: Indices, weight: Floats
    ) -> dict[str, Floats]:
        n_classes = table.n_classes
        confusions = np.empty((len(table.member_names), n_classes, n_classes))
        for member, (rows, votes) in enumerate(table.member_votes()):
            cells = truth[rows] * n_classes + votes
            confusions[member].flat = np.bincount(cells, weight[rows], n_classes**2)
        return {
            "confusion_matrices_": confusions,
            "_asked_": table.asked(truth, weight).astype(float),
        }

    def _record(self) -> tuple[Floats, Floats, Floats]:
        confusions = self.confusion_matrices_
        right = np.trace(confusions, axis1=1, axis2=2)
        return right, confusions.sum(axis=(1, 2)), self._asked_.sum(axis=1)

    def _evidence_of_counts(self) -> Floats:
        n_members, n_classes = self._asked_.shape
        confusion_of = self._shrunk_confusion()
        voting = self._log_chances_of_voting()[0]
        tables = np.zeros((n_members + 1, n_classes + 1, n_classes))
        every_vote = np.arange(n_classes)
        nothing = np.zeros((1, n_classes))
        for member, table in enumerate(tables[:, :-1]):
            confusion = confusion_of(member)
            table += _log_likelihoods(confusion, self.smoothing, every_vote, nothing).T
            # Starting a row from 0 changes no posterior, and narrows the bounds of an
            # early exit. A row with a veto stays as it is: should every class be
            # vetoed, its other entries compete with classes that skip it.
            table -= np.nan_to_num(table.min(axis=1, keepdims=True), neginf=0)
        tables[:-1, :-1] += voting[:, None]
        return tables

    def _calibration(
        self, table: OutputTable, truth: Indices, weight: Floats
    ) -> Calibration:
        n_classes = table.n_classes
        confusion_of = self._shrunk_confusion()
        voting, silent = self._log_chances_of_voting()
        is_usable = table.shared_rows(self.silence == "evidence")
        cells_per_row = n_classes * (1 + table.votes_per_row().mean())
        used, weight = thinned(weight * is_usable, cells_per_row)
        truth = truth[used]
        classes = np.arange(n_classes, dtype=np.int32)[:, None]
        cells = []
        values = []
        for member, (rows, votes) in enumerate(table.block(used).member_votes()):
            # A table has so many cells that it flatters the votes it was counted from,
            # so each is left out. With no smoothing, that could veto its true class.
            left_out = (classes == truth[rows]) * weight[rows].clip(max=1)
            left_out *= bool(self.smoothing)
            logs = _log_likelihoods(
                confusion_of(member), self.smoothing, votes, left_out
            )
            values.append(logs + (voting[member] - silent[member])[:, None])
            cells.append(classes * len(used) + rows.astype(np.int32))
        starts = np.cumsum([0, *map(np.size, cells)], dtype=np.int32)
        evidence = sparse.csr_array(
            (np.concatenate(values, None), np.concatenate(cells, None), starts),
            shape=(len(cells), n_classes * len(used)),
        )
        # A veto holds under any factor, so it moves from the evidence to an offset.
        is_veto = np.isneginf(evidence.data)
        vetoes = np.zeros((n_classes, len(used)))
        vetoes.flat[evidence.indices[is_veto]] = -np.inf
        evidence.data[is_veto] = 0
        # Each member adds its silence to every row, and takes it back where it votes.
        of_votes = Design.of(evidence, vetoes.shape)
        design = Design(
            lambda factors: of_votes.total(factors) + (factors @ silent)[:, None],
            lambda errors: of_votes.gradient(errors) + silent @ errors.sum(axis=1),
        )
        return design, lambda own: softmax_loss(
            {"factors": own, "bias": BIAS}, truth, weight, vetoes
        )

    def _learn_gaps(
        self, table: OutputTable, weight: Floats, before: Floats | None
    ) -> Floats | None:
        gaps = self._log_chances_of_voting()[1] * self.discounts_[:, None]
        return gaps if gaps.any() else None

    def _shrunk_confusion(self) -> Callable[[int], Floats]:
        """Give a function from a member to its counts and the votes that it borrows."""
        imagined, accuracy = self._imagined_votes()
        n_members, n_classes = self._asked_.shape
        average = _even_errors(np.eye(n_classes, dtype=bool), accuracy) / n_classes

        def confusion_of(member: int) -> Floats:
            own = self.confusion_matrices_[member] if member < n_members else 0
            return own + imagined[member] * average

        return confusion_of

    def _log_chances_of_voting(self) -> Floats:
        """Give log P(a vote | class) and log P(none | class), as (2, members, classes).

        Both are zero for a member whose silence is no evidence.
        """
        asked = self._asked_
        if self.silence == "ignore":
            return np.zeros((2, *asked.shape))
        silent = np.maximum(asked - self.confusion_matrices_.sum(axis=2), 0)
        overall = (silent.sum(axis=1) / asked.sum(axis=1).clip(_RARE))[:, None]
        if isinstance(self.smoothing, str):  # lean on the member's overall rate
            added = DEFAULT_SMOOTHING * overall
            added_in_all = DEFAULT_SMOOTHING
        else:
            added = self.smoothing
            added_in_all = (asked.shape[1] + 1) * self.smoothing
        with np.errstate(invalid="ignore"):
            chance = np.nan_to_num((silent + added) / (asked + added_in_all), nan=0.5)
        return np.log(np.maximum([1 - chance, chance], _RARE)) * (overall > _RARE)

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        super()._fit(table, truth, weight)
        if self.silence == "ignore":
            warn_of_telling_silence(table, truth, weight)


def warn_of_telling_silence(table: OutputTable, truth: Indices, weight: Floats) -> None:
    """Name the members that vote on some class too often or too seldom for chance.

    The chance is Chernoff's bound, which holds on the small counts of a rare class too.
    """
    if table.votes_per_row().min() == len(table.member_names):
        return
    is_counted = np.sign(weight)
    asked = table.asked(truth, is_counted)
    cast = np.array(
        [
            np.bincount(truth[rows], is_counted[rows], table.n_classes)
            for rows, _ in table.member_votes()
        ]
    )
    found = np.array([cast, asked - cast])  # (voted or not, members, classes)
    in_all = found.sum(axis=2, keepdims=True)
    expected = in_all * (asked / in_all.sum(axis=0).clip(1))
    surprise = special.rel_entr([found, in_all - found], [expected, in_all - expected])
    is_telling = surprise.sum(axis=(0, 1)).max(axis=1) > math.log(cast.size / _BY_LUCK)
    if telling := [*compress(table.member_names, is_telling)]:
        warn(
            f"How often {listing(telling)} give no vote "
            "depends on the true class, so their silence says something, which is now "
            "ignored. Auto and naive Bayes use it if you give them silence='evidence'.",
            QualityWarning,
        )


def _even_errors(is_right: Mask, accuracy: Any) -> Floats:
    """Give P(vote | class) for a member that spreads its errors evenly."""
    return np.where(is_right, accuracy, (1 - accuracy) / max(len(is_right) - 1, 1))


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
        model = _even_errors(is_voted, accuracy)
        counts = counts + 2 * n_classes * model
        totals = totals + 2 * n_classes
    else:
        counts = counts + smoothing
        totals = totals + n_classes * smoothing
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(np.where(totals > 0, counts / totals, 1 / n_classes))
