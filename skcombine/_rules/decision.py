"""From scores to a winner, or to an abstention."""

from typing import NamedTuple

import numpy as np

from skcombine._rules.alpha import TIE_SLACK
from skcombine._types import Array, Codes, Floats, Mask


class Lead(NamedTuple):
    """Which class is ahead on each row, and how clearly."""

    winner: Codes
    is_alone: Mask
    support: Floats


def tied_for_top(scores: Array) -> tuple[Mask, Array]:
    """Mark the highest of scores that are not negative, and give that score."""
    top = scores.max(axis=0)
    return scores >= (top * (1 - TIE_SLACK) if scores.dtype.kind == "f" else top), top


def first_leader(
    is_leader: Mask, n_classes: int, places: Codes | None = None
) -> tuple[Codes, Mask]:
    """Find the lowest place among each row's leaders, and whether it is the only one.

    Each candidate's place is its own position, unless ``places`` says otherwise. Two
    maxima over small integers are many times faster than an argmax.
    """
    if places is None:
        places = np.arange(n_classes, dtype=np.min_scalar_type(n_classes))[:, None]
    flags = is_leader.view(np.uint8)
    end = places.dtype.type(n_classes)
    first = end - (flags * (end - places)).max(axis=0)
    return first, first == (flags * places).max(axis=0)


def lead_in(support: Floats) -> Lead:
    """Find the lead in (classes, rows) supports; a tie goes to the first class."""
    is_leader, top = tied_for_top(support)
    winner, is_alone = first_leader(is_leader, len(support))
    return Lead(winner, is_alone & (top > 0), top)


def decide(lead: Lead, floors: Floats | None) -> Codes:
    """Keep the winners that stand alone at their floor; the rest become "no class"."""
    if floors is None:
        return lead.winner
    is_uniform = floors.min() == floors.max()
    needed = floors[0] if is_uniform else floors.take(lead.winner, mode="clip")
    abstains = ~(lead.is_alone & (lead.support >= needed))
    return np.maximum(lead.winner, abstains * lead.winner.dtype.type(len(floors)))


def probabilities(support: Floats, winner: Codes, frequencies: Floats) -> Floats:
    """Scale (rows, classes) supports in place to sum to 1, the winner on top."""
    support[~support.any(axis=1)] = frequencies
    (lost_tie,) = np.nonzero(support.argmax(axis=1) != winner)
    support[lost_tie, winner[lost_tie]] *= 1 + 10 * TIE_SLACK
    support /= support.sum(axis=1, keepdims=True)
    return support
