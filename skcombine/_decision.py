"""From support to an answer or an abstention: ties, ``alpha``, and what it buys."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from skcombine._checks import listing, show
from skcombine._types import Array, Codes, Floats, Indices, Mask

#: Relative slacks that keep rounding from moving a decision.
ALPHA_SLACK = 1e-7
TIE_SLACK = 1e-9

NAMED_FLOORS = {"majority": 0.5 * (1 + TIE_SLACK), "unanimity": 1 - ALPHA_SLACK}


def floor_of(alpha: Any) -> Any:
    """Give the least support that counts as reaching alpha."""
    return alpha * (1 - ALPHA_SLACK)


def class_floors(
    alpha: Any, classes: Array, named: Mapping[str, float], hint: str
) -> Floats | None:
    """Give the support that each class needs to win, or None never to abstain."""
    if alpha is None:
        return None
    if isinstance(alpha, str) and alpha in named:
        return np.full(len(classes), named[alpha])
    if _is_threshold(alpha):
        return np.full(len(classes), floor_of(float(alpha)))
    if not isinstance(alpha, Mapping):
        words = "".join(f"{word!r}, " for word in named)
        raise ValueError(
            f"alpha must be None, a number from 0 to 1, infinity, {words}or a dict "
            f"{{class: number}}; got {show(alpha)}.{hint}"
        )
    floors = dict.fromkeys(classes.tolist(), 0.0)
    for label, threshold in alpha.items():
        if label not in floors:
            raise ValueError(
                f"alpha has the key {show(label)}, which is not a class. The classes "
                f"are {listing(floors)}."
            )
        if not _is_threshold(threshold):
            raise ValueError(
                f"alpha[{show(label)}] must be a number from 0 to 1 or infinity; "
                f"got {show(threshold)}."
            )
        floors[label] = floor_of(float(threshold))
    return np.array(list(floors.values()))


def _is_threshold(alpha: Any) -> bool:
    if isinstance(alpha, bool) or not isinstance(alpha, Real):
        return False
    return 0 <= floor_of(float(alpha)) <= 1 or alpha == math.inf


class Lead(NamedTuple):
    """Which class is ahead on each row, and how clearly."""

    winner: Codes
    is_alone: Mask
    support: Floats


def tied_for_top(scores: Array) -> tuple[Mask, Array]:
    """Mark the highest of scores that are not negative, and give that score."""
    top = scores.max(axis=0)
    return scores >= (top * (1 - TIE_SLACK) if scores.dtype.kind == "f" else top), top


def first_leader(is_leader: Mask, places: Codes, end: int) -> tuple[Codes, Mask]:
    """Find the lowest place among each row's leaders, and whether it is the only one.

    ``places`` broadcasts to (candidates, rows), and is at most ``end``. Two maxima over
    small integers are many times faster than an argmax.
    """
    flags = is_leader.view(np.uint8)
    first = end - (flags * (end - places)).max(axis=0)
    return first, first == (flags * places).max(axis=0)


def first_highest(groups: Indices, values: Array, n: int) -> tuple[Indices, Floats]:
    """Give the first place of the highest value in each of n groups, and that value."""
    highest = np.zeros(n, values.dtype)
    np.maximum.at(highest, groups, values)
    places = np.flatnonzero(values >= highest[groups] * (1 - TIE_SLACK))
    first = np.full(n, len(values))
    np.minimum.at(first, groups[places], places)
    return first, highest


def lead_in(support: Floats) -> Lead:
    """Find the lead in (classes, rows) supports; a tie goes to the first class."""
    is_leader, top = tied_for_top(support)
    is_alone = is_leader.sum(axis=0) == 1
    return Lead(is_leader.argmax(axis=0), is_alone & (top > 0), top)


def decide(lead: Lead, floors: Floats | None) -> Codes:
    """Keep the winners that stand alone at their floor; the rest become "no class"."""
    if floors is None:
        return lead.winner
    is_even = (floors == floors[0]).all()  # which saves a float for each row
    needed = floors[0] if is_even else floors.take(lead.winner, mode="clip")
    abstains = ~(lead.is_alone & (lead.support >= needed))
    return np.maximum(lead.winner, abstains * lead.winner.dtype.type(len(floors)))


class Sweep:
    """The distinct alphas among some rows, in rising order, and what each answers."""

    def __init__(self, lead: Lead, is_counted: Mask) -> None:
        (rows,) = np.nonzero(lead.is_alone & is_counted)
        self._rows = rows[np.argsort(lead.support[rows], kind="stable")]
        support = np.minimum(lead.support[self._rows], 1)
        # Supports that differ only by rounding answer the same rows: keep one.
        self._first_answered, lowest = np.unique(
            np.searchsorted(support, floor_of(support)), return_index=True
        )
        self.alphas = support[lowest]

    def answered(self, values: Floats | Mask) -> Floats:
        """Sum the rows' values over those that each alpha answers."""
        from_top = np.cumsum(values[self._rows][::-1], dtype=np.float64)
        return from_top[::-1][self._first_answered]


def curve(lead: Lead, is_right: Mask, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """Give the distinct alphas, and the coverage and selective accuracy of each."""
    sweep = Sweep(lead, weight > 0)
    answered = sweep.answered(weight)
    coverage = np.minimum(answered / weight.sum(), 1)
    return sweep.alphas, coverage, sweep.answered(weight * is_right) / answered


def c_at_1(is_right: Any, abstains: Any, weight: Floats) -> float:
    """Score answers that may abstain, as Peñas and Rodrigo (2011) do."""
    right, unanswered = np.average([is_right, abstains], axis=1, weights=weight)
    return float(right * (1 + unanswered))


def reaches(coverage: Floats | float, min_coverage: float) -> Mask:
    """Compare coverage with its floor, forgiving rounding."""
    return np.greater_equal(coverage, min_coverage * (1 - TIE_SLACK))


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
    #: The code of "no class", if a row with no support gets it whatever alpha is.
    if_silent: int | None = None

    follows_lead = True  # the rule's lead and the floors are all that it takes
    costs = scorer = None

    @cached_property
    def floors(self) -> Floats | None:
        """The support that each class needs to win, or None never to abstain."""
        return None if self.alpha is None else self.find_floors()

    @property
    def may_abstain(self) -> bool:
        """Whether a row that has support can go without an answer."""
        return self.floors is not None

    def default_answer(self, engine: Any) -> int:
        """Give the code that a row with no support gets."""
        if self.may_abstain or self.if_silent:
            return engine.n_classes
        return engine.default_class

    def decide(self, lead: Lead) -> Codes:
        """Give each row's answer: a class, or "no class" to abstain."""
        if self.floors is None and self.if_silent and not lead.support.all():
            return np.where(lead.support > 0, lead.winner, self.if_silent)
        return decide(lead, self.floors)

    def recalibrated(self, proba: Floats) -> Floats:
        """Give the probabilities that the decision rests on, from the rule's."""
        return proba

    def outcome(self, lead: Lead, proba: Floats) -> Outcome:
        """Decide rows on which the rule has this lead and these probabilities."""
        return Outcome(self.decide(lead), lead.winner, proba)

    def answers(self, engine: Any, table: Any, n_jobs: int | None) -> Codes:
        """Decide each row as cheaply as possible."""
        return self.decide(engine.rough_lead(table, self.floors, n_jobs))

    def ranking(self, lead: Lead, proba: Callable[[], Floats]) -> Lead:
        """Give each row's best guess, with a support that is lowest where it abstains.

        ``proba`` gives the (rows, classes) probabilities, already recalibrated.
        """
        return lead

    def refitted(self, proba: Callable[[], Floats], truth: Codes) -> Any:
        """Learn the decision anew from raw probabilities; None if it learns nothing."""
        return None
