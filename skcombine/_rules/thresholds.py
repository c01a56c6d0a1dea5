"""Judging every distinct alpha at once, and choosing among them."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import stats

from skcombine._rules.alpha import TIE_SLACK, floor_of
from skcombine._rules.decision import Lead
from skcombine._types import Floats, Mask

_STARTING_COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.9)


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
        """Sum a value a row over the rows that each alpha answers."""
        from_top = np.cumsum(values[self._rows][::-1], dtype=np.float64)
        return from_top[::-1][self._first_answered]


def curve(lead: Lead, is_right: Mask, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """Give the distinct alphas, and the coverage and selective accuracy of each."""
    sweep = Sweep(lead, weight > 0)
    answered = sweep.answered(weight)
    coverage = np.minimum(answered / weight.sum(), 1)
    return sweep.alphas, coverage, sweep.answered(weight * is_right) / answered


def reaches(coverage: Floats | float, min_coverage: float) -> Mask:
    """Compare coverage with its floor, forgiving rounding."""
    return np.greater_equal(coverage, min_coverage * (1 - TIE_SLACK))


def most_accurate_alpha(
    lead: Lead, is_right: Mask, weight: Floats, min_coverage: float
) -> float | None:
    """Find the best selective accuracy that still answers enough of the rows."""
    alphas, coverage, accuracy = curve(lead, is_right, weight)
    allowed = reaches(coverage, min_coverage)
    never_abstaining = np.average(is_right, weights=weight)
    best = _first_best([never_abstaining, *accuracy[allowed]], scale=1)
    return [None, *alphas[allowed].tolist()][best]


def cheapest_alpha(lead: Lead, saving: Floats, weight: Floats) -> float | None:
    """Find the alpha that saves most; ``saving`` is a row's gain from an answer."""
    alpha, saved = _best_floor(lead, saving * weight, weight > 0)
    return None if _answering_all_matches(saved, saving * weight) else alpha


def cheapest_class_alphas(
    lead: Lead, saving: Floats, weight: Floats, n_classes: int
) -> list[float] | None:
    """Find the alpha that saves most for each winning class on its own.

    A class that never won takes the best single alpha. The answer is None only if
    answering the tied rows as well would be cheaper than any floors.
    """
    gains, is_counted = saving * weight, (weight > 0) & lead.is_alone
    alphas = [_best_floor(lead, gains, is_counted)[0]] * n_classes
    saved = 0.0
    for code in np.unique(lead.winner[is_counted]):
        alphas[code], by_class = _best_floor(
            lead, gains, is_counted & (lead.winner == code)
        )
        saved += by_class
    is_best = _first_best([saved, gains.sum()], np.abs(gains).sum()) == 0
    return alphas if is_best else None


def rows_to_certify(max_error: float, confidence: float) -> int:
    """Give the fewest answered rows that can certify, if not one of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_error))


def certified_alpha(
    lead: Lead, is_right: Mask, max_error: float, confidence: float
) -> float:
    """Find the lowest alpha whose error rate is certified; infinity if there is none.

    This is Learn then Test with five fixed sequences. Each starts at a set coverage
    with a fifth of the level, and lowers alpha until a binomial test fails. No start
    depends on which rows are right. A sequence that reaches the next start could hand
    on all of its level (the fallback procedure). It hands on half, which leaves a
    margin for the candidates being the held-out rows' own supports.
    """
    everything = np.ones(len(is_right), dtype=bool)
    sweep = Sweep(lead, everything)
    if not len(sweep.alphas):
        return math.inf
    answered, errors = sweep.answered(everything)[::-1], sweep.answered(~is_right)[::-1]
    p_values = np.asarray(stats.binom.cdf(errors, answered, max_error))

    share = (1 - confidence) / len(_STARTING_COVERAGES)
    # A sequence that started on fewer rows would fail even with no error.
    fewest = rows_to_certify(max_error, 1 - share)
    sizes = np.maximum(np.multiply(_STARTING_COVERAGES, len(is_right)), fewest)
    starts = np.minimum(np.searchsorted(answered, sizes), len(answered) - 1)

    alpha, level = math.inf, 0.0
    for start, end in zip(starts, [*starts[1:], len(answered)], strict=True):
        level += share
        if start == end:  # sequences with one start are one sequence
            continue
        n_passed = np.logical_and.accumulate(p_values[start:end] <= level).sum()
        if n_passed:
            alpha = float(sweep.alphas[::-1][start + n_passed - 1])
        level = level / 2 if n_passed == end - start else 0.0
    return alpha


def _best_floor(lead: Lead, gains: Floats, is_counted: Mask) -> tuple[float, float]:
    sweep = Sweep(lead, is_counted)
    saved = [*sweep.answered(gains), 0.0]
    best = _first_best(saved, np.abs(gains).sum())
    return [*sweep.alphas.tolist(), math.inf][best], saved[best]


def _answering_all_matches(saved: float, gains: Floats) -> bool:
    return _first_best([gains.sum(), saved], np.abs(gains).sum()) == 0


def _first_best(merits: Iterable[float], scale: float) -> int:
    """Pick the first of the highest merits; candidates come in falling coverage."""
    values = np.fromiter(merits, np.float64)
    return int(np.argmax(values >= values.max() - 1e-12 * scale))
