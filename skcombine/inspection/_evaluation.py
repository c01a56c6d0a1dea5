"""An estimator's predictions beside the true labels."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from skcombine._arguments import check_sample_weight
from skcombine._decision import LeastCost, Outcome, fit_least_cost, weighted_quantile
from skcombine._inputs import check_same_length
from skcombine._labels import Codec, check_labels, check_same_kind, distinct
from skcombine._lead import TIE_SLACK
from skcombine._messages import listing, warn
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask
from skcombine._view import unwrap
from skcombine._vote_table.table import warn_of_unaligned
from skcombine.inspection._predictions import Predictions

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
        self._recalibrations: dict[int, LeastCost | None] = {}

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

    def member_outcome(self, member: int) -> tuple[Indices, Outcome]:
        """Decide the rows that a member voted on by it alone, on the ensemble's terms.

        Under costs it is recalibrated on those rows, and has the same review budget.
        Under an alpha it abstains no more often than the ensemble, where least sure.
        """
        (rows, votes), proba = self.member_votes[member], self.member_proba(member)
        if member not in self._recalibrations:
            self._recalibrations[member] = self._fitted_on(rows, proba)
        if decision := self._recalibrations[member]:
            return rows, decision.outcome(None, proba)
        answers = votes.copy()
        if self.decision.floors is not None and not self.is_answered[rows].all():
            answers[self._is_least_sure(member, proba)] = self.n_classes
        return rows, Outcome(answers, votes, proba)

    def member_answers(self, member: int) -> Codes:
        """Give the forced answers of `member_outcome`, at the cost of the votes."""
        if isinstance(self.decision, LeastCost):
            return self.member_outcome(member)[1].forced
        return self.member_votes[member][1]

    def outcome_beside(self, member: int) -> Outcome | None:
        """Recalibrate the ensemble as that member is; None if the member is not.

        Otherwise a gap between them could come from the rows that each learned on.
        """
        rows, _ = self.member_votes[member]
        if not isinstance(self.decision, LeastCost):
            return None
        proba = self.engine.probabilities(self.outputs, None)[rows]
        if (decision := self._fitted_on(rows, proba)) is None:
            return None
        anew = decision.outcome(None, proba)
        # Where a cascade stops short of the whole ensemble's answer, its own stands.
        is_whole = self.answers[rows] == self.decision.outcome(None, proba).answers
        return anew._replace(
            answers=np.where(is_whole, anew.answers, self.answers[rows]),
            forced=np.where(is_whole, anew.forced, self.forced[rows]),
        )

    def _fitted_on(self, rows: Indices, proba: Floats) -> LeastCost | None:
        """Fit the ensemble's decision by cost, if it has one, to such probabilities."""
        goals, is_known = self.decision, self.truth[rows] < self.n_classes
        if not isinstance(goals, LeastCost) or is_known.sum() < _FEWEST_TO_RECALIBRATE:
            return None
        truth, weight = self.truth[rows][is_known].astype(np.intp), np.ones(len(rows))
        fitted = fit_least_cost(proba[is_known], truth, weight[is_known], goals.costs)
        cut = math.inf if goals.reject_cost is None else goals.reject_cost
        if goals.min_coverage is not None:
            expected = fitted.cheapest(fitted.recalibrated(proba))[1]
            affordable = weighted_quantile(expected, weight, goals.min_coverage)
            cut = max(goals.reject_cost or 0.0, affordable)
        return replace(fitted, cut=cut)

    def _is_least_sure(self, member: int, proba: Floats) -> Mask:
        """Mark as many of a member's rows as the ensemble abstains on, ties aside."""
        (rows, votes), floors = self.member_votes[member], self.decision.floors
        sureness = proba.max(axis=1)
        if self.outputs.holds_votes:
            sureness = self.member_confidence[member]
            if np.isnan(sureness).any():  # a bare label is as sure as it is often right
                n_right = np.bincount(votes, votes == self.truth[rows])
                sureness = n_right[votes] / np.bincount(votes)[votes]
        if floors is not None and floors.min() < floors.max():
            sureness = sureness - np.minimum(floors, 2)[votes]
        n_abstentions = np.count_nonzero(~self.is_answered[rows])
        return (
            sureness < np.append(np.sort(sureness), np.inf)[n_abstentions] - TIE_SLACK
        )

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
