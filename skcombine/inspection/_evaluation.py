"""An estimator's predictions beside the true labels."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skcombine._arguments import check_sample_weight
from skcombine._data.vote_table import warn_of_unaligned
from skcombine._decision import LeastCost, Outcome, fit_least_cost, weighted_quantile
from skcombine._inputs import check_same_length
from skcombine._labels import Codec, check_labels, check_same_kind, distinct
from skcombine._lead import TIE_SLACK
from skcombine._members.estimators import active_members, needs_fitting
from skcombine._messages import listing, warn
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask
from skcombine._view import unwrap
from skcombine.inspection._predictions import Predictions
from skcombine.rules._base import abilities_of

_FEWEST_TO_RECALIBRATE = 30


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
        self._recalibrations: dict[int, LeastCost] = {}

    @cached_property
    def is_right(self) -> Mask:
        """The rows that the ensemble gets right when it has to answer."""
        return self.forced == self.truth

    @property
    def may_be_training_rows(self) -> bool:
        """Whether something was fitted on labels with just these counts by class."""
        members = active_members(self.view.combiner.estimators)
        has_learned = abilities_of(self.view.rule).learns or needs_fitting(members)
        counts = np.bincount(self.truth, minlength=self.n_classes)
        return has_learned and np.array_equal(counts, self.view.panel.class_counts)

    @cached_property
    def right_rows(self) -> list[Indices]:
        """The rows that each member gets right."""
        return [rows[votes == self.truth[rows]] for rows, votes in self.member_votes]

    @cached_property
    def n_right(self) -> Indices:
        """The number of rows that each member gets right."""
        return np.array([len(rows) for rows in self.right_rows])

    @cached_property
    def n_right_alone(self) -> Indices:
        """The same, with each member deciding on the ensemble's terms."""
        return np.array(
            [
                np.count_nonzero(self.member_answers(member) == self.truth[rows])
                for member, (rows, _) in enumerate(self.member_votes)
            ]
        )

    def member_outcome(self, member: int) -> tuple[Indices, Outcome]:
        """Decide the rows that a member voted on by it alone, on the ensemble's terms.

        Under costs it is recalibrated on those rows, and has the same review budget.
        Under an alpha it abstains no more often than the ensemble, where least sure.
        """
        (rows, votes), proba = self.member_votes[member], self.member_proba(member)
        if not isinstance(self.decision, LeastCost):
            return rows, Outcome(self.member_answers(member, True), votes, proba)
        if member not in self._recalibrations:
            self._recalibrations[member] = self._fitted_on(self.decision, rows, proba)
        return rows, self._recalibrations[member].outcome(None, proba)

    def member_answers(self, member: int, may_abstain: bool = False) -> Codes:
        """Give the answers of `member_outcome`, without its probabilities if it can."""
        rows, votes = self.member_votes[member]
        if isinstance(self.decision, LeastCost):
            outcome = self.member_outcome(member)[1]
            return outcome.answers if may_abstain else outcome.forced
        if not may_abstain or self.is_answered[rows].all():
            return votes
        return np.where(self._is_least_sure(member), self.n_classes, votes)

    def outcome_beside(self, member: int) -> Outcome | None:
        """Recalibrate the ensemble on a member's rows, if it decides by cost.

        Otherwise a gap between the two could come from the rows that each learned on.
        """
        if not isinstance(self.decision, LeastCost):
            return None
        rows, _ = self.member_votes[member]
        proba = self.engine.probabilities(self.outputs, None)[rows]
        anew = self._fitted_on(self.decision, rows, proba).outcome(None, proba)
        return self.as_cascade(anew, rows)

    def wins_and_losses(self, member: int) -> tuple[int, int]:
        """Count a member's rows that only the ensemble gets right, and only it."""
        (rows, _), beside = self.member_votes[member], self.outcome_beside(member)
        ours = self.truth[rows] == (beside.forced if beside else self.forced[rows])
        theirs = self.truth[rows] == self.member_answers(member)
        return int((ours & ~theirs).sum()), int((theirs & ~ours).sum())

    def _fitted_on(self, goals: LeastCost, rows: Indices, proba: Floats) -> LeastCost:
        """Fit a decision with the same costs and budget to these probabilities."""
        is_known = self.truth[rows] < self.n_classes
        if is_known.sum() < _FEWEST_TO_RECALIBRATE:
            return goals
        truth, weight = self.truth[rows][is_known].astype(np.intp), np.ones(len(rows))
        fitted = fit_least_cost(proba[is_known], truth, weight[is_known], goals.costs)
        cut = math.inf if goals.reject_cost is None else goals.reject_cost
        if goals.min_coverage is not None:
            expected = fitted.cheapest(fitted.recalibrated(proba))[1]
            affordable = weighted_quantile(expected, weight, goals.min_coverage)
            cut = max(goals.reject_cost or 0.0, affordable)
        return replace(fitted, cut=cut)

    def _is_least_sure(self, member: int) -> Mask:
        """Mark as many of a member's rows as the ensemble abstains on, ties aside."""
        (rows, votes), floors = self.member_votes[member], self.decision.floors
        if not self.outputs.holds_votes:
            sureness = self.member_proba(member).max(axis=1)
        elif np.isnan(sureness := self.member_confidence[member]).any():
            # A bare label is as sure as it is often right.
            n_right = np.bincount(votes, votes == self.truth[rows])
            sureness = n_right[votes] / np.bincount(votes)[votes]
        if floors is not None and floors.min() < floors.max():
            sureness = (
                sureness - np.minimum(floors, 2)[votes]
            )  # a floor may be infinite
        n_abstentions = np.count_nonzero(~self.is_answered[rows])
        cut = np.append(np.sort(sureness), np.inf)[n_abstentions]
        return sureness < cut - TIE_SLACK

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
