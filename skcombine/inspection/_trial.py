"""Asking the members once about labelled rows, and judging from their outputs."""

from functools import cached_property
from typing import Any

import numpy as np

from skcombine._arguments import check_sample_weight
from skcombine._labels.codec import Codec
from skcombine._labels.target import check_labels, check_same_kind, distinct
from skcombine._members.inputs import check_same_length, count_rows
from skcombine._messages import listing, warn
from skcombine._rules import blocks
from skcombine._rules.decision import Lead, decide
from skcombine._rules.pooling import MeanRule, RankRule, ranks
from skcombine._rules.rule import Rule
from skcombine._rules.share import ShareRule
from skcombine._types import Array, Codes, Data, Floats, Mask
from skcombine.inspection._unwrapping import unwrap


class Trial:
    """An ensemble's outputs beside the truth. Arrays have the members first."""

    def __init__(self, estimator: Any, X: Data, y: Any) -> None:
        self.combiner, X, self.alpha = unwrap(estimator, X)
        self.names = [str(name) for name in self.combiner.member_names_]
        self.n_classes = len(self.combiner.classes_)
        self.n_rows = count_rows(X)
        self.truth = _encode_truth(y, self.combiner.classes_, self.n_rows)
        self.outputs = self.combiner._outputs(X)
        self.votes = self.combiner._reader().votes(self.outputs)
        self.is_cast: Mask = self.votes < self.n_classes
        self.oracle: Mask = self.votes == self.truth

    @cached_property
    def lead(self) -> Lead:
        """The ensemble's winner on each row, and how clearly it wins."""
        return blocks.leads(self._rule, self.outputs, self.combiner.n_jobs)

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
        """Score one vote a member, as `VotingCombiner` counts at its defaults."""
        weights, frequencies = np.ones(len(self.names)), self.combiner._frequencies_
        rule = ShareRule(weights, frequencies, tie_break="first", share_of="all")
        return float(np.mean(self._winners(rule, self.votes) == self.truth))

    def accuracies_without(self) -> Floats:
        """Score the ensemble with each member's outputs made missing in turn."""
        rule = self._rule
        outputs = np.ascontiguousarray(self.outputs)  # stored scores lie row by row
        gap = np.nan if outputs.dtype.kind == "f" else self.n_classes
        if isinstance(rule, RankRule):  # the same winners, from ranking only once
            rule = MeanRule(rule.weights, rule.frequencies)
            outputs = self.n_classes - ranks(outputs)
        n_right = np.empty(len(outputs))
        for member, rows in enumerate(self.is_cast):  # no other row can change
            muted = outputs.compress(rows, axis=1)
            muted[member] = gap
            is_right = self._winners(rule, muted) == self.truth[rows]
            n_right[member] = is_right.sum() + self.is_right[~rows].sum()
        return n_right / self.n_rows

    @cached_property
    def _rule(self) -> Rule:
        return self.combiner._rule(self.n_rows)

    def _winners(self, rule: Rule, outputs: Array) -> Codes:
        codes = np.arange(self.n_classes, dtype=self.truth.dtype)
        return blocks.answers(rule, outputs, None, codes, self.combiner.n_jobs)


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
