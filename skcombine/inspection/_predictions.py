"""What an ensemble answers on some rows: whole, by each member, and without each."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from skcombine._checks import listing, show, warn
from skcombine._core.classes import check_target
from skcombine._core.members import has_threshold
from skcombine._core.view import unwrap
from skcombine._data.outputs import OutputTable, positions_by_member
from skcombine._data.scores import are_probabilities
from skcombine._decision import TIE_SLACK, Lead
from skcombine._labels import Codec, check_same_kind, distinct, placeholders
from skcombine._sklearn import as_array, count_rows, take_rows
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask
from skcombine.inspection._scores import Answers, Scorer
from skcombine.rules._base import Engine, Omissions

_CELLS_AT_ONCE = 1 << 18
_LARGEST_MARGIN = 15  # beyond it, probabilities round to 1 and lose their order
# A score can rest on a rare class alone, whose few rows may all agree by luck.
_FEWEST_RARE_ROWS = 10
# Leaving out the members may read the outputs this many times, or so many numbers.
_MOST_PASSES, _MOST_READS = 100, 500_000_000
_READS_TO_SUBTRACT = 10  # taking one output off a total is slower than reading it


class Member(NamedTuple):
    """One member's outputs on the rows that it voted on."""

    rows: Indices
    votes: Codes
    outputs: Array  # the votes again, or (rows, classes) scores
    confidence: Floats  # NaN where it stated none

    def proba(self, n_classes: int) -> Floats:
        """Give (rows, classes) probabilities. A label is taken to be certain."""
        scores = self.outputs
        if scores.ndim == 1:
            return 1.0 * (scores[:, None] == np.arange(n_classes))
        if are_probabilities(scores):  # though perhaps rounded
            return scores / scores.sum(axis=1, keepdims=True)
        margins = scores - scores.mean(axis=1, keepdims=True)
        largest = np.abs(margins).max(initial=_LARGEST_MARGIN)
        return special.softmax(margins * _LARGEST_MARGIN / largest, axis=1)


def split_by_member(
    table: OutputTable, votes: OutputTable, wanted: Iterable[int]
) -> Iterator[Member]:
    """Give each wanted member's part of the outputs, and of the same as votes."""
    rows, members, codes = votes.triples()
    stated = votes.cast_confidence()
    if stated is None:
        stated = np.full(len(rows), np.nan)
    positions = positions_by_member(members, len(table.member_names))
    for member in wanted:
        own = positions[member]
        outputs = codes[own] if table.holds_votes else table.cells[member, rows[own]]
        yield Member(rows[own], codes[own], outputs, stated[own])


def check_aligned(X: Data, y: Any) -> None:
    """Refuse a y that lacks an entry for some row, as the known labels alone do."""
    n_rows = count_rows(X)
    if as_array(y).shape[:1] != (n_rows,):
        raise ValueError(
            "X and y have inconsistent numbers of samples. Give a label or None for "
            f"each of the {n_rows:,} rows; got {show(y)}. To match labels to a "
            "VoteTable by id, pass votes.align(y)."
        )


class Predictions:
    """An estimator on some rows. Each member is asked once, when first needed.

    `truth` has each row's class, -1 for no label, and a code past the classes for
    any other label. Whatever judges answers needs a label on every row.
    """

    def __init__(
        self,
        estimator: Any,
        X: Data,
        y: Any = None,
        allow_gaps: bool = True,
        allow_others: bool = True,
    ) -> None:
        view = unwrap(estimator)
        if y is not None:
            check_aligned(X, y)
        self.classes = view.panel.classes
        self.y, self.is_labelled = check_target(
            estimator, X, y, allow_gaps, classes=self.classes
        )
        self.X = view.transformed(X)  # as the combiner gets it
        self.view = replace(view, steps=())
        self.decision = view.decision
        self.n_rows = count_rows(self.X)
        self.n_classes = len(self.classes)
        self.truth = np.full(self.n_rows, -1)
        if self.y is not None:
            self.truth[self.is_labelled] = _encode(self.y, self.classes, allow_others)

    def labelled(self, shares_outputs: bool) -> Self:
        """Select the rows that have a label, before anything is worked out.

        With ``shares_outputs``, the members are asked about all rows now, for both.
        """
        rows = np.flatnonzero(self.is_labelled)
        part = copy.copy(self)
        part.X = take_rows(self.X, rows)
        part.truth = self.truth[rows]
        part.n_rows = len(rows)
        if shares_outputs:
            outputs = self.outputs
            part.outputs = replace(
                outputs.block(rows), whole_X=outputs.X, rows_of_X=rows
            )
        return part

    @cached_property
    def outputs(self) -> OutputTable:
        """Every member's outputs."""
        return self.view.outputs(self.X)

    @cached_property
    def votes(self) -> OutputTable:
        """The outputs as labels: the top class, unless a member has a threshold."""
        votes = self.outputs.as_votes()
        members = enumerate(self.view.members.values())
        tuned = [index for index, member in members if has_threshold(member)]
        if self.outputs.holds_votes or not tuned:
            return votes
        poll = self.view.poll(self.X, "label")
        poll.ask(tuned)
        own = poll.finish()
        is_own = own.is_cast() & votes.is_cast()
        return replace(votes, cells=np.where(is_own, own.by_member, votes.by_member))

    @cached_property
    def names(self) -> list[str]:
        """The members' names. A VoteTable can bring some that fit has not seen."""
        return [*map(str, self.outputs.member_names)]

    @cached_property
    def members(self) -> list[Member]:
        """Each member's outputs."""
        return [*split_by_member(self.outputs, self.votes, range(len(self.names)))]

    @cached_property
    def n_votes(self) -> Indices:
        """The number of rows that each member voted on."""
        return np.bincount(self.votes.triples()[1], minlength=len(self.names))

    @cached_property
    def engine(self) -> Engine:
        """The rule, ready to run on the outputs."""
        return self.view.engine(self.outputs)

    @cached_property
    def lead(self) -> Lead:
        """The class with the most support on each row, and how clearly it leads."""
        return self.view.lead(self.outputs)

    @cached_property
    def proba(self) -> Floats:
        """What `predict_proba` gives."""
        return self.view.proba(self.outputs)

    @cached_property
    def ranking(self) -> Lead:
        """The decision's best guess on each row, and how sure it is."""
        return self.decision.ranking(self.lead, lambda: self.proba)

    @cached_property
    def answers(self) -> Answers:
        """What `predict` gives."""
        codes = self.view.answers(self.outputs)
        forced = np.where(codes < self.n_classes, codes, self.ranking.winner)
        rows = np.arange(self.n_rows)
        return Answers(self.classes, rows, codes, forced, lambda: self.proba)

    @cached_property
    def codes_if_all_asked(self) -> Codes:
        """What `predict` would give with no cascade."""
        return replace(self.view, plan=None).answers(self.outputs)

    @cached_property
    def is_answered(self) -> Mask:
        """The rows on which `predict` does not abstain."""
        return self.answers.codes < self.n_classes

    def is_right(self, answers: Answers) -> Mask:
        """Mark the answers that are right, if every row has to be answered."""
        return answers.forced == self.truth[answers.rows]

    def oracle(self) -> Floats:
        """Give (rows, members): 1 for a right vote, 0 for a wrong one, NaN for none."""
        votes = self.votes.by_member
        return np.where(votes < self.n_classes, votes == self.truth, np.nan).T

    def jackknife(self, scorer: Scorer, answers: Answers) -> Floats:
        """Give `Scorer.jackknife`, or NaN if nearly all the rows are of one class."""
        counts = np.bincount(self.truth[answers.rows], minlength=1)
        if counts.sum() - counts.max() < _FEWEST_RARE_ROWS:
            return np.full(1, np.nan)
        return scorer.jackknife(answers)

    @cached_property
    def alone(self) -> list[Answers]:
        """Each member's answers on its own rows, on the ensemble's terms.

        Under costs it is recalibrated on those rows, and has the same review budget.
        Under an alpha it abstains no more often than the ensemble, where least sure.
        """
        found = []
        for member in self.members:
            proba = partial(member.proba, self.n_classes)
            answers = self._refitted(member.rows, proba)
            if answers is None:
                codes = self._unless_unsure(member)
                answers = Answers(self.classes, member.rows, codes, member.votes, proba)
            found.append(answers)
        return found

    def beside(self, member: int) -> Answers:
        """Give the ensemble's answers on a member's rows, recalibrated as it is.

        Otherwise a gap between the two could come from the rows that each learned on.
        """
        rows = self.members[member].rows
        probabilities = self.engine.probabilities
        anew = self._refitted(rows, lambda: probabilities(self.outputs)[rows])
        return self._as_cascade(anew) if anew else self.answers.take(rows)

    def omissions(self) -> Iterator[Omissions] | None:
        """Leave each member out of each row where it counts; None past the limit."""
        outputs = self.outputs
        engine = self.engine
        n_cast = outputs.votes_per_row()
        every_member = np.full(self.n_rows, len(self.names))
        stored = n_cast if outputs.is_sparse else every_member
        depth = 1 if outputs.holds_votes else self.n_classes
        if engine.without_each(outputs.block(slice(1))) is None:
            read = every_member if engine.reads_every_cell else stored
            work = depth * (n_cast @ read)
            omissions = map(self._combining_without, np.flatnonzero(self.n_votes))
        else:
            read = every_member if engine.reads_silence else stored
            work = _READS_TO_SUBTRACT * read.sum()
            block = np.cumsum(read + 1) * self.n_classes // _CELLS_AT_ONCE
            blocks = np.split(self.answers.rows, np.flatnonzero(np.diff(block)) + 1)
            omissions = map(self._subtracting_each, blocks)
        if work > max(_MOST_PASSES * depth * stored.sum(), _MOST_READS):
            return None
        return omissions

    def _subtracting_each(self, rows: Indices) -> Omissions:
        omitted: Any = self.engine.without_each(self.outputs.block(rows))
        return omitted._replace(rows=rows[omitted.rows])

    def _combining_without(self, member: np.intp) -> Omissions:
        rows = self.members[member].rows
        muted = self.outputs.muted(int(member), rows)
        support = self.engine.support(muted).T
        lead = self.engine.lead_in(support, muted)
        return Omissions(rows, np.full(len(rows), member), support, lead)

    def answers_after(self, omitted: Omissions) -> Answers:
        """Decide the rows that have each lost a member."""
        proba = omitted.support.T.copy()
        self.engine.normalize(proba, omitted.lead.winner)
        codes, forced, proba = self.decision.outcome(omitted.lead, proba)
        answers = Answers(self.classes, omitted.rows, codes, forced, proba.view)
        return self._as_cascade(answers)

    def _refitted(self, rows: Indices, proba: Callable[[], Floats]) -> Answers | None:
        decision = self.decision.refitted(proba, self.truth[rows])
        if decision is None:
            return None
        codes, forced, recalibrated = decision.outcome(None, proba())
        return Answers(self.classes, rows, codes, forced, recalibrated.view)

    def _as_cascade(self, answers: Answers) -> Answers:
        """Keep a cascade's own answer wherever the whole ensemble's stays the same."""
        _, rows, codes, forced, _ = answers
        own = self.answers.take(rows)
        return answers._replace(
            codes=np.where(codes == self.codes_if_all_asked[rows], own.codes, codes),
            forced=np.where(forced == self.ranking.winner[rows], own.forced, forced),
        )

    def _unless_unsure(self, member: Member) -> Codes:
        """Abstain on as many of a member's rows as the ensemble does, ties aside."""
        rows, votes, outputs, sureness = member
        n_abstentions = np.count_nonzero(~self.is_answered[rows])
        if not n_abstentions:
            return votes
        if outputs.ndim == 2:
            sureness = member.proba(self.n_classes).max(axis=1)
        elif np.isnan(sureness).any():  # a bare label is as sure as it is often right
            n_right = np.bincount(votes, votes == self.truth[rows])
            sureness = n_right[votes] / np.bincount(votes)[votes]
        if self.decision.floors is not None:  # of which some may be infinite
            sureness = sureness - np.minimum(self.decision.floors, 2)[votes]
        cut = np.append(np.sort(sureness), np.inf)[n_abstentions]
        return np.where(sureness < cut - TIE_SLACK, self.n_classes, votes)


def _encode(labels: Array, classes: Array, allow_others: bool) -> Codes:
    check_same_kind("y", labels[0], "classes_", classes[0])
    truth = Codec(classes).encode(labels)
    is_other = truth >= len(classes)
    if is_other.any():
        others = distinct(labels[is_other]).tolist()
        found = (
            f"y has {listing(others)} on {is_other.sum()} of its "
            f"{len(labels)} rows, but the classes are {listing(classes)}. Correct "
            "those labels, put None where a row has no label, or fit again with them "
            "among the classes."
        )
        if not allow_others or -1 in others or placeholders(others):
            raise ValueError(found)
        warn(f"{found} Here, every vote on those rows counts as wrong.")
    return truth
