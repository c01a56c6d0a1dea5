"""From support to an answer or an abstention, by a threshold or by cost."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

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


class Decision(ABC):
    """Turns a rule's support into class codes, with "no class" for an abstention."""

    alpha: Any
    floors: Floats | None
    #: Whether the rule's lead and the floors are all that it takes.
    follows_lead: ClassVar[bool]

    @property
    @abstractmethod
    def may_abstain(self) -> bool:
        """Whether any row can go without an answer."""

    @abstractmethod
    def outcome(self, lead: Lead, proba: Floats) -> Outcome:
        """Decide rows on which the rule has this lead and these probabilities."""

    @abstractmethod
    def answers(
        self, engine: Engine, table: OutputTable, labels: Array, n_jobs: int | None
    ) -> Array:
        """Decide each row as cheaply as possible, and name it from ``labels``."""

    @abstractmethod
    def default_answer(self, engine: Engine) -> int:
        """Give the code that a row with no support gets."""

    def recalibrated(self, proba: Floats) -> Floats:
        """Give the probabilities that the decision rests on, from the rule's."""
        return proba


@dataclass(frozen=True)
class Threshold(Decision):
    """Answers the leading class, if it stands alone and reaches its floor."""

    alpha: Any
    floors: Floats | None
    is_tuned: bool = False  # chosen by a wrapper, and not by the user

    follows_lead = True

    @property
    def may_abstain(self) -> bool:
        return self.floors is not None

    def default_answer(self, engine: Engine) -> int:
        return engine.n_classes if self.may_abstain else engine.default_class

    def outcome(self, lead: Lead, proba: Floats) -> Outcome:
        return Outcome(decide(lead, self.floors), lead.winner, proba)

    def answers(
        self, engine: Engine, table: OutputTable, labels: Array, n_jobs: int | None
    ) -> Array:
        return engine.answers(table, self.floors, labels, n_jobs)


def threshold_at(alpha: Any, classes: Array, rule: Rule) -> Threshold:
    """Check an alpha, and give the decision that it stands for under a rule."""
    if alpha is None:
        return Threshold(None, None)
    abilities = abilities_of(rule)
    named, hint = abilities.named_alphas, abilities.alpha_hint
    return Threshold(alpha, class_floors(alpha, classes, named, hint))


@dataclass(frozen=True)
class LeastCost(Decision):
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
