"""An estimator's predictions beside the true labels."""

from functools import cached_property
from typing import Any

import numpy as np

from skcombine._arguments import check_sample_weight
from skcombine._inputs import check_same_length
from skcombine._labels import Codec, check_labels, check_same_kind, distinct
from skcombine._messages import listing, warn
from skcombine._types import Array, Codes, Data, Indices, Mask
from skcombine._view import unwrap
from skcombine._vote_table.table import warn_of_unaligned
from skcombine.inspection._predictions import Predictions


class Evaluation(Predictions):
    """Predictions that also know which answers and which votes are right."""

    def __init__(self, estimator: Any, X: Data, y: Any) -> None:
        view = unwrap(estimator)
        source = view.source(X)
        warn_of_unaligned(X, y)
        self.y = check_labels(y)
        check_same_length(source.n_rows, len(self.y))
        self.truth = _encode_truth(self.y, view.panel.classes)
        super().__init__(view, source)

    @cached_property
    def is_right(self) -> Mask:
        """The rows that the ensemble gets right when it has to answer."""
        return self.forced == self.truth

    @cached_property
    def right_rows(self) -> list[Indices]:
        """The rows that each member gets right."""
        return [rows[votes == self.truth[rows]] for rows, votes in self.member_votes]

    @cached_property
    def n_right(self) -> Indices:
        """The number of rows that each member gets right."""
        return np.array([len(rows) for rows in self.right_rows])

    def oracle(self) -> tuple[Mask, Mask]:
        """Mark the votes that are right and those that are cast, as (rows, members)."""
        votes = self.votes.by_member
        return (votes == self.truth).T, (votes < self.n_classes).T

    def at_alpha(self, sample_weight: Any = None) -> tuple[float, float | None]:
        """Give the coverage, and the accuracy on answered rows if there are any."""
        weight = check_sample_weight(sample_weight, self.n_rows)
        answered = weight * self.is_answered
        if not answered.any():
            return 0.0, None
        accuracy = np.average(self.is_right, weights=answered)
        return float(answered.sum() / weight.sum()), float(accuracy)


def _encode_truth(labels: Array, classes: Array) -> Codes:
    codec = Codec(classes)
    check_same_kind("y", labels[0], "classes_", classes[0])
    truth = codec.encode(labels)
    # The codec forgives a vote's spelling. True labels must be exact, as in `score`.
    is_stranger = classes.take(truth, mode="clip") != labels
    if is_stranger.any():
        truth[is_stranger] = codec.unknown
        warn(
            f"y has {listing(distinct(labels[is_stranger]))} on {is_stranger.sum()} of "
            f"its {len(labels)} rows, but the classes are {listing(classes)}. Every "
            "vote on those rows counts as wrong. Correct the labels, or leave those "
            "rows out."
        )
    return truth
