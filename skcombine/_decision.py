"""From support to an answer or an abstention, by a threshold or by cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from skcombine._engines.engine import Engine
from skcombine._labels import code_type
from skcombine._lead import TIE_SLACK, Lead, class_floors, decide
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Codes, Floats, Mask
from skcombine.rules._base import Rule, abilities_of


class Outcome(NamedTuple):
    """What a decision makes of some rows."""

    answers: Codes  # "no class" where it abstains
    forced: Codes  # what it answers if it has to
    proba: Floats


@dataclass(frozen=True)
class Threshold:
    """Answers the leading class, if it stands alone and reaches its floor."""

    alpha: Any
    find_floors: Callable[[], Floats | None]  # only a decision needs a valid alpha
    is_tuned: bool = False  # chosen by a wrapper, and not by the user

    follows_lead = True  # the rule's lead and the floors are all that it takes

    @cached_property
    def floors(self) -> Floats | None:
        """The support that each class needs to win, or None never to abstain."""
        return None if self.alpha is None else self.find_floors()

    @property
    def may_abstain(self) -> bool:
        """Whether any row can go without an answer."""
        return self.floors is not None

    def default_answer(self, engine: Engine) -> int:
        """Give the code that a row with no support gets."""
        return engine.n_classes if self.may_abstain else engine.default_class

    def recalibrated(self, proba: Floats) -> Floats:
        """Give the probabilities that the decision rests on, from the rule's."""
        return proba

    def outcome(self, lead: Lead, proba: Floats) -> Outcome:
        """Decide rows on which the rule has this lead and these probabilities."""
        return Outcome(decide(lead, self.floors), lead.winner, proba)

    def answers(
        self, engine: Engine, table: OutputTable, labels: Array, n_jobs: int | None
    ) -> Array:
        """Decide each row as cheaply as possible, and name it from ``labels``."""
        return engine.answers(table, self.floors, labels, n_jobs)


def threshold_at(alpha: Any, classes: Array, rule: Rule) -> Threshold:
    """Give the decision that an alpha stands for under a rule."""
    return Threshold(alpha, lambda: floors_at(alpha, classes, rule))


def floors_at(alpha: Any, classes: Array, rule: Rule) -> Floats | None:
    """Check an alpha, and give the support that each class needs under a rule."""
    can = abilities_of(rule)
    return class_floors(alpha, classes, can.named_alphas, can.alpha_hint)


@dataclass(frozen=True)
class LeastCost:
    """Answers the class with the least expected cost, unless that is over the cut."""

    costs: Floats  # (true, answered)
    offset: float
    factor: float
    bias: Floats
    cut: float = math.inf

    alpha = floors = None
    follows_lead = False

    @property
    def may_abstain(self) -> bool:
        return self.cut < math.inf

    def default_answer(self, engine: Engine) -> int:
        return int(self.outcome(None, engine.frequencies[None]).answers[0])

    def recalibrated(self, proba: Floats) -> Floats:
        logits = self.factor * np.log(proba + self.offset) + self.bias
        return special.softmax(logits, axis=1)

    def cheapest(self, proba: Floats) -> tuple[Codes, Floats]:
        """Give each row's cheapest answer and its cost, from recalibrated ones."""
        expected = proba @ self.costs
        answers = expected.argmin(axis=1).astype(code_type(len(self.costs)))
        return answers, expected.min(axis=1)

    def is_reviewed(self, expected: Floats) -> Mask:
        """Mark the rows whose cheapest answer costs too much."""
        return expected > self.cut * (1 + TIE_SLACK)

    def outcome(self, lead: Lead | None, proba: Floats) -> Outcome:
        forced, expected = self.cheapest(proba := self.recalibrated(proba))
        no_class = forced.dtype.type(len(self.costs))
        answers = np.where(self.is_reviewed(expected), no_class, forced)
        return Outcome(answers, forced, proba)

    def answers(
        self, engine: Engine, table: OutputTable, labels: Array, n_jobs: int | None
    ) -> Array:
        return labels[self.outcome(None, engine.probabilities(table, n_jobs)).answers]


#: Turns a rule's support into class codes, with "no class" for an abstention.
Decision: TypeAlias = Threshold | LeastCost
