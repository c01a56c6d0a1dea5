"""What each member adds under each rule, and when the rest cannot change an answer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skcombine._lead import TIE_SLACK
from skcombine._outputs.outputs import Outputs, Panel
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._base import Rule
from skcombine.rules._borda import Borda, points_of
from skcombine.rules._dawid_skene import DawidSkene
from skcombine.rules._greedy_selection import GreedySelection
from skcombine.rules._learned_soft_vote import LearnedSoftVote, _terms
from skcombine.rules._median_vote import MedianVote
from skcombine.rules._naive_bayes import NaiveBayes
from skcombine.rules._soft_vote import TINY, SoftVote
from skcombine.rules._vote import Vote
from skcombine.rules._weighted_vote import WeightedVote

UNSETTLED = -1

LOG_TINY = math.log(TINY)


class Bounds(NamedTuple):
    """The (classes, rows) range of final scores, to which supports are proportional."""

    lowest: Floats
    highest: Floats
    whole: Floats | None = None  # what they are shares of, if not of their own sum


class Tally:
    """Turns each member's output into a term for each class, in any order of asking.

    This base knows nothing of the rule, and so settles no row before the last member.
    """

    is_log = False  # whether the terms add up to log support, or to support
    is_relative = True  # whether adding the same to every class tells nothing
    clear_lead = 1.005  # scores closer than this may tie, if they came as half floats

    def __init__(self, rule: Any, engine: Any, panel: Panel) -> None:
        self.rule, self.engine = rule, engine

    def term(self, member: int, output: Array) -> Floats:
        """Give what one member's output adds, as (classes, rows)."""
        if output.ndim == 1:
            return 1.0 * (np.arange(self.engine.n_classes)[:, None] == output)
        return np.where(np.isnan(output[:, 0]), 0, self._of_scores(member, output).T)

    def settled(
        self, block: Outputs, totals: Floats, is_waiting: Mask, floors: Floats | None
    ) -> Indices:
        """Give the answers that the waiting members cannot change, else `UNSETTLED`.

        ``totals`` sums the other members' terms. A row that may end in a tie stays
        open, since how ties are broken can depend on who votes.
        """
        if (bounds := self._bounds(block, totals, is_waiting)) is None:
            return np.full(len(block), UNSETTLED)
        lowest, highest, whole = bounds
        favourite, least = lowest.argmax(axis=0), lowest.max(axis=0)
        rivals = np.where(np.arange(len(lowest))[:, None] == favourite, 0, highest)
        wins = (least > rivals.max(axis=0) * self.clear_lead) & block._has_vote()
        if floors is None:
            return np.where(wins, favourite, UNSETTLED)
        at_worst = at_best = whole
        if at_worst is None or at_best is None:
            at_worst = least + rivals.sum(axis=0)
            # Shaving the sum keeps the subtraction's rounding on the safe side.
            at_best = highest + lowest.sum(axis=0) * (1 - TIE_SLACK) - lowest
        reachable = np.minimum(floors, 2)[:, None]  # infinity times zero is no number
        wins &= least >= reachable[favourite, 0] * at_worst
        abstains = (highest < reachable * at_best * (1 - 1e-12)).all(axis=0)
        return np.where(abstains, len(floors), np.where(wins, favourite, UNSETTLED))

    def _of_scores(self, member: int, scores: Floats) -> Floats:
        return scores

    def _bounds(
        self, block: Outputs, totals: Floats, is_waiting: Mask
    ) -> Bounds | None:
        return None


class _Mean(Tally):
    def _of_scores(self, member: int, scores: Floats) -> Floats:
        return self.engine.weights[member] * scores

    def _bounds(self, block: Outputs, totals: Floats, is_waiting: Mask) -> Bounds:
        return Bounds(totals, totals + self.engine.weights @ is_waiting)


class _Ranks(Tally):
    def _of_scores(self, member: int, scores: Floats) -> Floats:
        return self.engine.weights[member] * points_of(scores)

    def _bounds(self, block: Outputs, totals: Floats, is_waiting: Mask) -> Bounds:
        to_come = self.engine.weights @ is_waiting
        whole = block._sum_cast(self.engine.weights) + to_come
        return Bounds(totals, totals + to_come, whole)


class _Median(Tally):
    def _bounds(self, block: Outputs, totals: Floats, is_waiting: Mask) -> Bounds:
        lowest, highest = (
            np.nanmedian(np.where(is_waiting[:, None, None], end, block._by_member), 0)
            for end in (0, 1)
        )
        return Bounds(lowest.T, highest.T)


class _Votes(Tally):
    clear_lead = 1 + 10 * TIE_SLACK

    def __init__(self, rule: Vote, engine: Any, panel: Panel) -> None:
        super().__init__(rule, engine, panel)
        self.is_relative = rule.share_of == "cast"

    def term(self, member: int, output: Array) -> Floats:
        return self.engine.evidence.of_member(member, output)

    def _bounds(self, block: Outputs, totals: Floats, is_waiting: Mask) -> Bounds:
        weights = self.engine.weights
        to_come = weights @ is_waiting
        whole = totals.sum(axis=0) + to_come if self.is_relative else weights.sum()
        return Bounds(totals, totals + to_come, whole)


class _Posterior(Tally):
    is_log = True
    clear_lead = 1 + 10 * TIE_SLACK

    def term(self, member: int, output: Array) -> Floats:
        return self.engine.evidence.of_member(member, output)

    def _bounds(self, block: Outputs, totals: Floats, is_waiting: Mask) -> Bounds:
        least, most = (
            totals + self.engine.bias + extreme[is_waiting].sum(axis=0)[:, None]
            for extreme in self.engine.evidence.extremes()
        )
        return _as_odds(least, most)


class _Product(Tally):
    is_log = True

    def __init__(self, rule: SoftVote, engine: Any, panel: Panel) -> None:
        super().__init__(rule, engine, panel)
        n_members = len(panel.names) + panel.n_pruned
        self.exponents = engine.weights * n_members / engine.weights.sum()

    def _of_scores(self, member: int, scores: Floats) -> Floats:
        return self.exponents[member] * np.log(np.maximum(scores, TINY))

    def _bounds(self, block: Outputs, totals: Floats, is_waiting: Mask) -> Bounds:
        return _as_odds(totals + self.exponents @ is_waiting * LOG_TINY, totals)


class _Learned(Tally):
    is_log = True

    def _of_scores(self, member: int, scores: Floats) -> Floats:
        of_log, of_linear = self.rule._factors_.reshape(2, -1)[:, member]
        log, linear = _terms(scores[None])
        return of_log * log + of_linear * linear

    def _bounds(self, block: Outputs, totals: Floats, is_waiting: Mask) -> Bounds:
        # A gap is filled from the other members, so it is open too.
        factors = self.rule._factors_.reshape(2, -1) @ ~block._is_cast()
        least, most = (
            totals
            + self.rule._bias_[:, None]
            + _terms(np.full((1, 1, len(totals)), end))[:, 0, 0] @ factors
            for end in (0.0, 1.0)
        )
        return _as_odds(least, most)


def _as_odds(least: Floats, most: Floats) -> Bounds:
    top = np.nan_to_num(most.max(axis=0), neginf=0)  # every class may be vetoed
    return Bounds(np.exp(least - top), np.exp(most - top))


def _pooled(rule: SoftVote, engine: Any, panel: Panel) -> Tally:
    # Under "min" and "max", the last member can always overturn the others.
    tallies = {"mean": _Mean, "product": _Product, "median": _Median}
    return tallies.get(rule.how, Tally)(rule, engine, panel)


_TALLIES: dict[type[Rule], Callable[[Any, Any, Panel], Tally]] = {
    Vote: _Votes,
    WeightedVote: _Posterior,
    NaiveBayes: _Posterior,
    DawidSkene: Tally,
    MedianVote: Tally,
    Borda: _Ranks,
    SoftVote: _pooled,
    LearnedSoftVote: _Learned,
    GreedySelection: _Mean,
}


def tally_maker(rule: Rule) -> Callable[[Any, Any, Panel], Tally]:
    """Find what makes a tally from (rule, engine, panel), or refuse the rule."""
    for kind, maker in _TALLIES.items():
        if isinstance(rule, kind) and rule._is_built_in:
            return maker
    raise ValueError(
        f"A cascade cannot foresee the answer of {type(rule).__name__} from only some "
        "members. Use a rule that adds or pools their outputs: "
        f"{', '.join(kind.__name__ for kind in _TALLIES)}."
    )
