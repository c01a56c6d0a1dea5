"""The vote with log-odds weights."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skcombine._checks import check_flag, check_not_negative
from skcombine._data.outputs import OutputTable, Panel
from skcombine._types import Floats, Indices
from skcombine.rules._fitter import (
    BIAS,
    MANY_CLASSES,
    Design,
    LogLoss,
    Named,
    softmax_loss,
    thinned,
)
from skcombine.rules._linear import padded
from skcombine.rules._posterior import MEMBER_ARRAYS, Calibration, PosteriorRule

_NEARLY_ALWAYS = 0.99


class WeightedVote(PosteriorRule):
    """Weigh each member's label by its accuracy on the validation rows.

    With c classes, a member of accuracy p adds `log(p / (1 - p)) + log(c - 1)` to the
    class that it votes for, and the support is the softmax of the sums. This is the
    Bayes rule for independent members that spread their errors evenly. A member that
    is worse than chance gets a negative weight.

    Parameters
    ----------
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
        answers: three copies of a model together count as much as one. That bias
        counts on the members that voted on over 99% of the rows, so where one of them
        is missing, its mean vote on the doubtful validation rows stands in.
    shrink_to : {"auto", "chance", "average"}, default="auto"
        What a member with few validation votes, or a new one, is taken to be: a random
        guesser, or the average member. "auto" is "average" if `fit` was given a
        `VoteTable`, and otherwise "chance". They agree on a table with no gaps.

    Attributes
    ----------
    accuracies_ : ndarray of shape (n_members,)
        Right votes over cast votes in validation; NaN for a member that cast none.
        On a large table, a combiner's `cv="auto"` validates on only some of the rows.
    weights_ : ndarray of shape (n_members,)
        The log-odds weights, before calibration.
    class_prior_ : ndarray of shape (n_classes,)
        The prior in use. With `priors=None` it is uniform, unless `calibration` is
        "discount", whose bias learns the training frequencies.
    discounts_ : ndarray of shape (n_members,)
        The factor that calibration puts on each member's evidence.

    Examples
    --------
    The first member is always right, and the second no better than a coin:

    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[0, 0], [1, 0], [0, 1], [1, 1]], classes=[0, 1])
    >>> rules.WeightedVote().fit(outputs, [0, 1, 0, 1]).weights_.round(2)
    array([1.61, 0.  ])
    """

    _member_arrays = (
        *MEMBER_ARRAYS,
        "_tallies_",
        "accuracies_",
        "weights_",
    )
    _tallies_: Floats  # each member's right and wrong votes

    def __init__(
        self,
        smoothing: float = 2.0,
        chance_correction: bool = True,
        priors: ArrayLike | dict[Any, float] | None = None,
        calibration: str | None = "temperature",
        shrink_to: str = "auto",
    ) -> None:
        self.smoothing = smoothing
        self.chance_correction = chance_correction
        self.priors = priors
        self.calibration = calibration
        self.shrink_to = shrink_to

    def _check_arguments(self, panel: Panel) -> None:
        super()._check_arguments(panel)
        check_not_negative("smoothing", self.smoothing)
        check_flag("chance_correction", self.chance_correction)

    def _member_weights(self, panel: Panel) -> Floats:
        n_new = len(panel.names) - len(self.weights_)
        return np.append(self.weights_, np.full(n_new, self._new_weight_))

    def _count(
        self, table: OutputTable, truth: Indices, weight: Floats
    ) -> dict[str, Floats]:
        return {
            "_tallies_": table.right_and_wrong(truth, weight).T,
            "_asked_": table.asked(truth, weight).sum(axis=1),
        }

    def _record(self) -> tuple[Floats, Floats, Floats]:
        return self._tallies_[:, 0], self._tallies_.sum(axis=1), self._asked_

    def _evidence_of_counts(self) -> Floats:
        right, wrong = np.pad(self._tallies_, [(0, 1), (0, 0)]).T
        with np.errstate(invalid="ignore"):
            self.accuracies_ = (right / (right + wrong))[:-1]
        imagined, accuracy = self._imagined_votes()
        weights = _log_odds(
            right + imagined * accuracy,
            wrong + imagined * (1 - accuracy),
            len(self.class_prior_),
            self.smoothing,
            self.chance_correction,
        )
        self.weights_ = weights[:-1].copy()
        self._new_weight_ = float(weights[-1])
        return weights

    def _calibration(
        self, table: OutputTable, truth: Indices, weight: Floats
    ) -> Calibration:
        n_classes = table.n_classes
        n_votes = table.votes_per_row().mean()
        is_wide = n_classes > MANY_CLASSES
        cells_per_row = 1 + 8 * n_votes if is_wide else n_classes + n_votes
        used, weight = thinned(weight * table.shared_rows(), cells_per_row)
        truth = truth[used]
        rows, members, votes = table.block(used).triples()
        cells = votes.astype(np.intp) * len(used) + rows
        shape: tuple[int, ...] = n_classes, len(used)
        if is_wide:  # only the cells that have a vote are held
            voted, cells = np.unique(cells, return_inverse=True)
            shape = voted.shape
        size = len(self.weights_), math.prod(shape)
        evidence = sparse.coo_array((self.weights_[members], (members, cells)), size)

        def loss_of(design: Design) -> LogLoss:
            if is_wide:
                return partial(_sparse_loss, design, voted, truth, weight)
            return softmax_loss({"factors": design, "bias": BIAS}, truth, weight)

        return Design.of(evidence, shape), loss_of

    def _learn_gaps(
        self, table: OutputTable, weight: Floats, before: Floats | None
    ) -> Floats | None:
        """Find what stands in for the vote of a member that nearly always votes.

        A learned bias counts on such a member, whose votes mostly go to the common
        class. Its mean vote on the doubtful rows keeps the bias right without it.
        """
        is_usable = table.shared_rows() & (weight > 0)
        if self.calibration != "discount" or not is_usable.any():
            return None if before is None else padded(before, len(self.weights_))
        rows, weight = thinned(weight * is_usable, 8 * table.n_classes)
        block = table.block(rows)
        support = self._engine(block).support(block)
        doubt = support * (1 - support) * weight[:, None]
        gaps = np.zeros((len(self.weights_), table.n_classes))
        for member, (voted, votes) in enumerate(block.member_votes()):
            gaps[member] = np.bincount(votes, doubt[voted, votes], table.n_classes)
        gaps *= self._evidence_[:, None] / np.maximum(doubt.sum(axis=0), 1e-300)
        if before is not None:  # each batch counts by its size
            share = weight.sum() / (weight.sum() + self._n_calibrated_)
            gaps = share * gaps + (1 - share) * padded(before, len(gaps))
        _, cast, asked = self._record()
        gaps[(cast <= _NEARLY_ALWAYS * asked) | (self._evidence_ == 0)] = 0
        return gaps if gaps.any() else None


def _sparse_loss(
    design: Design, cells: Indices, truth: Indices, weight: Floats, fitted: Named
) -> tuple[float, Named]:
    """Give the softmax's log loss and gradient, at a cost that follows the votes.

    The design scores only the ``cells``, class x rows + row, that have a vote. Every
    other class of a row scores its bias, and those are summed all at once.
    """
    classes, rows = np.divmod(cells, max(len(truth), 1))
    added = design.total(fitted["factors"])
    bias = fitted["bias"] - fitted["bias"].max()
    by_row = partial(np.bincount, rows, minlength=len(truth))
    by_class = partial(np.bincount, minlength=len(bias))
    prior = np.exp(bias)
    top = np.zeros(len(weight))
    np.maximum.at(top, rows, added + bias[classes])
    odds = np.exp(added + bias[classes] - top[rows])
    unvoted = np.maximum(prior.sum() - by_row(prior[classes]), 0) * np.exp(-top)
    total = by_row(odds) + unvoted
    is_true = weight[rows] * (classes == truth[rows])
    loss = np.sum(weight * (np.log(total) + top - bias[truth])) - np.sum(
        is_true * added
    )
    voted = odds * (weight / total)[rows]
    rest = np.exp(-top) * weight / total
    by_bias = prior * (rest.sum() - by_class(classes, rest[rows]))
    by_bias += by_class(classes, voted) - by_class(truth, weight)
    return float(loss), {"factors": design.gradient(voted - is_true), "bias": by_bias}


def _log_odds(
    right: Floats, wrong: Floats, n_classes: int, smoothing: float, correct: bool
) -> Floats:
    """Give each member the log odds of its smoothed accuracy."""
    if n_classes == 1:
        return np.zeros_like(right)
    cast = right + wrong
    has_voted = cast > 0
    if smoothing:
        right = right + smoothing / n_classes
        wrong = wrong + smoothing * (n_classes - 1) / n_classes
    else:  # half a vote keeps the log odds of a spotless record finite
        moved = np.minimum(0.5, cast / 2) * ((wrong == 0) * 1.0 - (right == 0))
        right = right - moved
        wrong = wrong + moved
    weights = np.zeros_like(cast)
    chance = n_classes - 1 if correct else 1
    weights[has_voted] = np.log(chance * right[has_voted] / wrong[has_voted])
    return weights
