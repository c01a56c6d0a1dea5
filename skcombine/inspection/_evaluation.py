"""Finding the combiner in an estimator, and judging it from one pass of its members."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcombine._arguments import check_sample_weight
from skcombine._combiners.base import Combiner
from skcombine._decision import Lead, decide
from skcombine._inputs import check_same_length, count_rows
from skcombine._interop import final_estimator, final_input
from skcombine._labels import Codec, check_labels, check_same_kind, distinct
from skcombine._messages import listing, show, warn
from skcombine._tuning.base import Wrapper
from skcombine._types import Array, Codes, Data, Floats, Mask
from skcombine.rules._vote import Vote


class Unwrapped(NamedTuple):
    """A fitted combiner, the X that reaches it, and the alpha that is in force."""

    combiner: Combiner
    X: Data
    alpha: Any


def unwrap(estimator: Any, X: Data) -> Unwrapped:
    """Go down to the combiner, transforming X on the way."""
    final = final_estimator(estimator)
    if not isinstance(final, Combiner | Wrapper):
        is_search = hasattr(final, "refit") and not isinstance(final, type)
        if is_search:
            check_is_fitted(final)
        raise ValueError(
            "estimator must be one of skcombine's combiners, or a Pipeline, search or "
            f"chooser of alpha around one; got {show(final)}. "
            + (
                "A search keeps its best combiner only with refit=True."
                if is_search
                else "Put your models in one, such as VotingCombiner, and fit it."
            )
        )
    final._check_fitted()
    X = final_input(estimator, X)
    if isinstance(final, Wrapper):
        return unwrap(final.estimator_, X)._replace(
            alpha=getattr(final, "alpha_", None)
        )
    return Unwrapped(final, X, final.alpha)


class Evaluation:
    """An ensemble's outputs beside the truth. Arrays have the members first."""

    def __init__(self, estimator: Any, X: Data, y: Any) -> None:
        self.combiner, X, self.alpha = unwrap(estimator, X)
        self.names = [str(name) for name in self.combiner.member_names_]
        self.n_classes = len(self.combiner.classes_)
        self.n_rows = count_rows(X)
        self.truth = _encode_truth(y, self.combiner.classes_, self.n_rows)
        self.outputs = self.combiner._ask(X)
        self.votes = self.outputs._as_votes()._by_member
        self.is_cast: Mask = self.votes < self.n_classes
        self.oracle: Mask = self.votes == self.truth

    @cached_property
    def lead(self) -> Lead:
        """The ensemble's winner on each row, and how clearly it wins."""
        return self.combiner._engine(self.outputs).lead(
            self.outputs, self.combiner.n_jobs
        )

    @cached_property
    def is_right(self) -> Mask:
        """The rows that the ensemble gets right when it has to answer."""
        return self.lead.winner == self.truth

    def at_alpha(self, sample_weight: Any = None) -> tuple[float, float | None]:
        """Give the coverage, and the accuracy on answered rows if there are any."""
        weight = check_sample_weight(sample_weight, self.n_rows)
        answers = decide(self.lead, self.combiner._floors(self.alpha))
        answered = weight * (answers < self.n_classes)
        if not answered.any():
            return 0.0, None
        accuracy = np.average(self.is_right, weights=answered)
        return float(answered.sum() / weight.sum()), float(accuracy)

    def plain_vote_accuracy(self) -> float:
        """Score one vote per member, as `VotingCombiner` counts at its defaults."""
        votes = self.outputs._as_votes()
        return float(np.mean(Vote()._engine(votes).lead(votes).winner == self.truth))

    def accuracies_without(self) -> Floats:
        """Score the ensemble with each member's outputs made missing in turn."""
        engine = self.combiner._engine(self.outputs)
        n_right = np.empty(len(self.names))
        for member, is_cast in enumerate(self.is_cast):  # no other row can change
            if is_cast.any():
                muted = self.outputs._muted(member, np.flatnonzero(is_cast))
                is_right = engine.lead(muted).winner == self.truth[is_cast]
            else:
                is_right = is_cast
            n_right[member] = is_right.sum() + self.is_right[~is_cast].sum()
        return n_right / self.n_rows


def _encode_truth(y: Any, classes: Array, n_rows: int) -> Codes:
    labels, codec = check_labels(y), Codec(classes)
    check_same_length(n_rows, len(labels))
    check_same_kind("y", labels[0], "classes_", classes[0])
    truth = codec.encode(labels)
    # The codec forgives a vote's spelling. True labels must be exact, as in `score`.
    is_stranger = classes.take(truth, mode="clip") != labels
    if is_stranger.any():
        truth[is_stranger] = codec.unknown
        warn(
            f"y has {listing(distinct(labels[is_stranger]))} on {is_stranger.sum()} of "
            f"its {n_rows} rows, but the classes are {listing(classes)}. Every vote on "
            "those rows counts as wrong. Correct the labels, or leave those rows out."
        )
    return truth
