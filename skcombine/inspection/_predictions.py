"""Finding the combiner in an estimator, and running it once on some rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcombine._combiners.base import Combiner
from skcombine._interop import final_estimator, final_input
from skcombine._lead import Lead, decide
from skcombine._messages import show
from skcombine._outputs.outputs import SparseOutputs
from skcombine._tuning.base import Wrapper
from skcombine._types import Codes, Data, Floats, Indices
from skcombine.inspection._votes import row_blocks, votes_per_row
from skcombine.rules._base import Omissions

_CELLS_AT_ONCE = 1 << 18

# Leaving out the members may read the outputs this many times, or so many numbers.
_MOST_PASSES, _MOST_READS = 100, 500_000_000
_READS_TO_SUBTRACT = 10  # taking one output off a total is slower than reading it


class Unwrapped(NamedTuple):
    """A fitted combiner, the X that reaches it, and the wrapper around it or None."""

    combiner: Combiner
    X: Data
    wrapper: Any


def unwrap(estimator: Any, X: Data) -> Unwrapped:
    """Go down to the combiner, transforming X on the way."""
    final = final_estimator(estimator)
    if not isinstance(final, Combiner | Wrapper):
        is_search = hasattr(final, "refit") and not isinstance(final, type)
        if is_search:
            check_is_fitted(final)
        raise ValueError(
            "estimator must be one of skcombine's combiners, or a Pipeline, search or "
            f"skcombine wrapper around one; got {show(final)}. "
            + (
                "A search keeps its best combiner only with refit=True."
                if is_search
                else "Put your models in one, such as VotingCombiner, and fit it."
            )
        )
    final._check_fitted()
    X = final_input(estimator, X)
    if isinstance(final, Wrapper):
        return unwrap(final.estimator_, X)._replace(wrapper=final)
    return Unwrapped(final, X, None)


class Outcome(NamedTuple):
    """What an estimator makes of some rows."""

    answers: Codes  # "no class" where it abstains
    forced: Codes  # what it answers if it has to
    proba: Floats


class Run:
    """An estimator's outputs and answers on some rows. Each member is asked once."""

    def __init__(self, unwrapped: Unwrapped) -> None:
        self.combiner, X, self.wrapper = unwrapped
        self.weighs_costs = hasattr(self.wrapper, "expected_cost_")
        own_alpha = None if self.weighs_costs else self.combiner.alpha
        self.alpha = getattr(self.wrapper, "alpha_", own_alpha)
        self.floors = self.combiner._floors(self.alpha)
        self.outputs = self.combiner._ask(X)
        self.engine = self.combiner._engine(self.outputs)
        self.votes = self.outputs._as_votes()
        # A VoteTable can bring members that fit has not seen.
        self.names = [str(name) for name in self.outputs.member_names]
        self.classes = self.combiner.classes_
        self.n_rows, self.n_classes = len(self.outputs), len(self.classes)

    @cached_property
    def member_votes(self) -> list[tuple[Indices, Codes]]:
        """The rows that each member voted on, and its votes there."""
        return list(self.votes._member_votes())

    @cached_property
    def n_votes(self) -> Indices:
        """The number of rows that each member voted on."""
        return np.array([len(rows) for rows, _ in self.member_votes])

    @cached_property
    def lead(self) -> Lead:
        """The class with the most support on each row, and how clearly it leads."""
        return self.engine.lead(self.outputs, self.combiner.n_jobs)

    @cached_property
    def answers(self) -> Codes:
        """What `predict` gives, with "no class" for an abstention."""
        if self.wrapper is None:
            return decide(self.lead, self.floors)
        return self.wrapper._decide(self.outputs)

    @cached_property
    def forced(self) -> Codes:
        """The answers, with the estimator's best guess in place of an abstention."""
        if self.weighs_costs:
            return self.wrapper._cheapest(self.proba)[0]
        return np.where(self.answers < self.n_classes, self.answers, self.lead.winner)

    @cached_property
    def proba(self) -> Floats:
        """What `predict_proba` gives."""
        if self.wrapper is None:
            return self.engine.probabilities(self.outputs, self.combiner.n_jobs)
        return self.wrapper._proba(self.outputs)

    def omissions(self) -> Iterator[Omissions] | None:
        """Leave each member out of each row where it counts; None past the limit."""
        n_cast = votes_per_row(self.outputs)
        every_member = np.full(self.n_rows, len(self.names))
        stored = n_cast if isinstance(self.outputs, SparseOutputs) else every_member
        depth = 1 if self.outputs._holds_votes else self.n_classes
        if self.engine.without_each(self.outputs._block(slice(1))) is None:
            read = every_member if self.engine.reads_every_cell else stored
            work, omissions = depth * (n_cast @ read), self._combining_again()
        else:
            read = every_member if self.combiner.rule_._reads_silence else stored
            work, omissions = _READS_TO_SUBTRACT * read.sum(), self._subtracting(read)
        most = max(_MOST_PASSES * depth * stored.sum(), _MOST_READS)
        return omissions if work <= most else None

    def outcome(self, omitted: Omissions) -> Outcome:
        """Decide as the estimator would, from the support without a member."""
        proba, winner = omitted.support.T.copy(), omitted.lead.winner
        self.engine.normalize(proba, winner)
        if self.weighs_costs:
            proba = self.wrapper._recalibrated(proba)
            forced, expected = self.wrapper._cheapest(proba)
            is_reviewed = self.wrapper._is_reviewed(expected)
            return Outcome(np.where(is_reviewed, self.n_classes, forced), forced, proba)
        # A cascade keeps its own answer wherever the whole ensemble's stays the same.
        rows, answers = omitted.rows, decide(omitted.lead, self.floors)
        lead = Lead._make(part[rows] for part in self.lead)
        return Outcome(
            np.where(answers == decide(lead, self.floors), self.answers[rows], answers),
            np.where(winner == lead.winner, self.forced[rows], winner),
            proba,
        )

    def _subtracting(self, sizes: Indices) -> Iterator[Omissions]:
        most = max(1, _CELLS_AT_ONCE // self.n_classes)
        for rows, block in row_blocks(self.outputs, sizes + 1, most):
            omitted = self.engine.without_each(block)
            assert omitted is not None
            yield omitted._replace(rows=rows[omitted.rows])

    def _combining_again(self) -> Iterator[Omissions]:
        for member, (rows, _) in enumerate(self.member_votes):
            if len(rows):
                muted = self.outputs._muted(member, rows)
                support = self.engine.support(muted).T
                lead = self.engine.lead_in(support, muted)
                yield Omissions(rows, np.full(len(rows), member), support, lead)
