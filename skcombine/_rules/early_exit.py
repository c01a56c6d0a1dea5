"""Collecting votes one member at a time, only where they can still matter."""

from collections.abc import Callable

import numpy as np

from skcombine._rules.alpha import TIE_SLACK
from skcombine._rules.decision import decide
from skcombine._rules.rule import VoteRule
from skcombine._types import Codes, Floats, Indices, Mask

_MOST_CELLS = 1 << 22  # running totals are classes x rows, so long inputs go in parts


def collect_votes(
    rule: VoteRule,
    floors: Floats | None,
    ask: Callable[[int, Indices], Codes],
    n_rows: int,
) -> Codes:
    """Call ``ask(member, rows)`` until every row is settled.

    Votes never asked for are left missing. A settled row ends the same however the
    others vote, so it also ends the same if they do not.
    """
    dtype = np.min_scalar_type(rule.n_classes + 1)
    votes = np.full((rule.n_members, n_rows), rule.n_classes, dtype)
    least, most = map(_still_to_come, rule.evidence.extremes())
    step = max(1, _MOST_CELLS // rule.n_classes)
    for start in range(0, n_rows, step):
        rows = np.arange(start, min(start + step, n_rows))
        totals = np.zeros((rule.n_classes, len(rows)))
        for member in range(rule.n_members):
            if member:
                bounds = totals + least[member], totals + most[member]
                is_open = ~_is_settled(rule, floors, *bounds, votes[:, rows], member)
                rows, totals = rows[is_open], totals[:, is_open]
            if not len(rows):
                break
            votes[member, rows] = member_votes = ask(member, rows)
            totals += rule.evidence.of_member(member, member_votes)
    return votes


def _still_to_come(extremes: Floats) -> Floats:
    """Sum over each member and all after it, as (members, classes, 1)."""
    return np.cumsum(extremes[::-1], axis=0)[::-1, :, None]


def _is_settled(
    rule: VoteRule,
    floors: Floats | None,
    lowest: Floats,
    highest: Floats,
    votes: Codes,
    n_asked: int,
) -> Mask:
    """Mark the rows whose favourite survives the worst case, or that cannot answer."""
    favourite = rule.lead_from(lowest, votes, n_asked)
    # Where every class may yet be vetoed there is no favourite, and no bound holds.
    has_favourite = favourite.support > 0
    cells = np.minimum(favourite.winner, rule.n_classes - 1), np.arange(votes.shape[1])
    worst_case = highest.copy()
    worst_case[cells] = lowest[cells]
    lead = rule.lead_from(worst_case, votes, n_asked)
    if floors is None:
        return has_favourite & (lead.winner == favourite.winner)
    will_answer = decide(lead, floors) == favourite.winner
    best_case = rule.most_support(lowest, highest, votes, n_asked) * (1 + TIE_SLACK)
    return (has_favourite & will_answer) | (best_case < floors[:, None]).all(axis=0)
