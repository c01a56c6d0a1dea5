"""Members that only ever name one class, and the vote that Dawid-Skene gives way to.

What a keyword rule knows is in when it votes. Dawid-Skene reads only what a member
votes, so it learns nothing from such members, and gives every row one class.
"""

import math

import numpy as np
from scipy import special

from skcombine._engines.engine import Engine, rows_in_block
from skcombine._lead import Lead, lead_in
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats, Indices, Mask

_LEAST_CHANCE = 0.001  # that a rater's votes would all name one class
_MOST_SHARE = 0.2  # of all votes
_LEAST_KAPPA = 0.05


def keyword_members(table: OutputTable, weight: Floats) -> Indices:
    """List the members that name one class only, if they cast many of the votes."""
    rows, members, codes = table.triples()
    cast = np.zeros((table.n_classes, len(table.member_names)))
    np.add.at(cast, (codes, members), weight[rows])
    if not cast.any():
        return np.empty(0, np.intp)
    shares = cast.sum(axis=1) / cast.sum()
    log_chances = special.xlogy(cast, shares[:, None]).sum(axis=0)
    is_keyword = ((cast > 0).sum(axis=0) == 1) & (log_chances < math.log(_LEAST_CHANCE))
    are_many = cast[:, is_keyword].sum() > _MOST_SHARE * cast.sum()
    if are_many and not _vote_blindly(table, weight, is_keyword[members]):
        return np.flatnonzero(is_keyword)
    return np.empty(0, np.intp)


def _vote_blindly(table: OutputTable, weight: Floats, is_suspect: Mask) -> bool:
    """Tell whether the other members' votes show the suspect votes to say nothing.

    They then come from raters who always click the same, whom EM learns to ignore.
    """
    rows, _, codes = table.triples()
    others = np.zeros((len(table), table.n_classes))
    np.add.at(others, (rows[~is_suspect], codes[~is_suspect]), 1.0)
    rows, codes = rows[is_suspect], codes[is_suspect]
    n_others = others.sum(axis=1)[rows]
    checked = weight[rows] * (n_others > 0)
    if checked.sum() < weight[rows].sum() / 2:
        return False
    chance = (weight @ others / (weight @ others).sum())[codes]
    excess = checked @ (others[rows, codes] / np.maximum(n_others, 1) - chance)
    noise = math.sqrt(checked @ (chance * (1 - chance)))
    return bool(excess < max(3 * noise, _LEAST_KAPPA * checked @ (1 - chance)))


def votes_by_class(table: OutputTable) -> Floats:
    """Count each row's votes for each class, as (rows, classes)."""
    rows, _, codes = table.triples()
    counts = np.zeros((len(table), table.n_classes))
    np.add.at(counts, (rows, codes), 1.0)
    return counts


class KeywordVoteEngine(Engine):
    """Counts the votes, and gives a tie to the earliest class in ``tie_order``."""

    def __init__(self, tie_order: Indices, table: OutputTable) -> None:
        super().__init__(table.panel, rows_in_block(table.n_classes))
        self.tie_order = tie_order

    def block_support(self, block: OutputTable) -> Floats:
        counts = votes_by_class(block).T
        n_votes = counts.sum(axis=0)
        # One imagined vote for each class keeps a lone keyword from looking certain.
        return (counts + 1) / (n_votes + self.n_classes) * (n_votes > 0)

    def lead_in(self, support: Floats, block: OutputTable) -> Lead:
        lead = lead_in(support[self.tie_order])
        lead.winner[:] = self.tie_order[lead.winner]
        return self._unless_silent(lead, lead.support == 0)
