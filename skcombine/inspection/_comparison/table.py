"""The gains over the best member, their intervals, and the table that shows them."""

import copy
from collections import Counter
from typing import Any

import numpy as np
from scipy import stats

from skcombine._labels import as_array
from skcombine._types import Floats
from skcombine.inspection._comparison.answers import Answers, Scorer
from skcombine.inspection._rendering import (
    Block,
    Heading,
    Table,
    as_html,
    as_text,
    count,
    short_name,
)
from skcombine.rules._base import Rule

BEST_MEMBER = "best member"
_CLEARLY = "the best member by more than chance"
_COLUMNS = "rule", "score", "gain", "gain_low", "gain_high"
_MOST_BLOCKS = 30
_FEW_LABELS = 200


def ranked(
    member: Answers, rules: dict[str, Answers], scorer: Scorer, groups: Any
) -> dict[str, list[Any]]:
    """Give the table's columns, best first. The member wins a tie."""
    every = {BEST_MEMBER: member, **rules}
    scores = np.array([scorer.score(answers) for answers in every.values()])
    gains = scores - scores[0]
    margins = np.append(0, _margins([*every.values()], scorer, groups))
    order = np.argsort(-scores.round(12), kind="stable")
    columns = np.array([*every]), scores, gains, gains - margins, gains + margins
    return {name: c[order].tolist() for name, c in zip(_COLUMNS, columns, strict=True)}


def no_better_than_constant(
    constant: Answers,
    member: Answers,
    rules: dict[str, Answers],
    scorer: Scorer,
    groups: Any,
) -> set[str]:
    """Name the rules that may beat the best member just by knowing the class mix."""
    if not scorer.if_defined(constant) > scorer.score(member):
        return set()
    columns = ranked(constant, rules, scorer, groups)
    pairs = zip(columns["rule"], columns["gain_low"], strict=True)
    return {name for name, low in pairs if low <= 0}


def _margins(every: list[Answers], scorer: Scorer, groups: Any) -> Floats:
    """Give half the width of each gain's interval, by leaving out a block at a time.

    This serves any scorer. A group stays in one block, and so does a row tested twice.
    """
    rows, n_rules = every[0].rows, len(every) - 1
    units = rows if groups is None else as_array(groups)[rows].astype(str)
    is_counted = True if scorer.weight is None else scorer.weight[rows] > 0
    counted = np.unique(units[np.broadcast_to(is_counted, len(rows))])
    if (n_blocks := min(len(counted), _MOST_BLOCKS)) < 2:
        return np.full(n_rules, np.inf)
    block_of = np.random.default_rng(0).permutation(len(counted)) % n_blocks
    blocks = block_of.take(np.searchsorted(counted, units), mode="clip")
    scores = np.array(
        [
            [scorer.if_defined(answers.take(blocks != block)) for answers in every]
            for block in range(n_blocks)
        ]
    )
    errors = np.sqrt((n_blocks - 1) * np.var(scores[:, 1:] - scores[:, :1], axis=0))
    # Two that never differed here may yet differ on the next row.
    errors[errors < 1e-12] = 1 / len(counted)
    margins = stats.t.isf(0.025 / n_rules, n_blocks - 1) * errors
    return np.where(np.isnan(margins), np.inf, margins)


def caveats(
    member: Answers,
    chosen: Counter[str],
    scorer: Scorer,
    left_out: dict[str, Exception],
) -> list[str]:
    """Say what a reader needs to know beside the numbers."""
    n_rows, (name, n_won) = len(np.unique(member.rows)), chosen.most_common(1)[0]
    notes = [
        f"The best member is chosen anew for each fold, and was {name!r} on {n_won} of "
        f"{count(chosen.total(), 'fold')}."
    ]
    if not member.is_cast.all():
        instead = "answers the commonest class" if scorer.alpha is None else "abstains"
        share = 1 - member.is_cast.mean()
        notes[0] += f" It has no vote on {share:.1%} of the rows, and {instead} there."
    notes.append(
        f"The scores rest on {count(n_rows, 'labelled row')}. The winner's own score "
        "is flattered, since it was picked on these rows"
        + (
            ", and with so few labels that can be several points"
            * (n_rows < _FEW_LABELS)
        )
        + ". The intervals allow for that pick."
    )
    if scorer.ignores_alpha:
        notes.append(
            "alpha is ignored, and every row is answered. To count abstentions, give "
            "scoring=make_reject_scorer(...)."
        )
    reasons: dict[str, list[str]] = {}
    for rule, error in left_out.items():
        reason = short_name(str(error).partition("\n")[0].partition(". ")[0], 200)
        reasons.setdefault(reason.rstrip(".:"), []).append(rule)
    return notes + [
        f"Left out: {', '.join(rules)}. {why}." for why, rules in reasons.items()
    ]


class Comparison:
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    def __init__(
        self,
        columns: dict[str, list[Any]],
        best_rule: Rule,
        metric: str,
        notes: list[str],
        obstacle: str | None,
        like_constant: set[str],
    ) -> None:
        self.best_rule, self._columns, self._metric = best_rule, columns, metric
        self._notes, self._obstacle = notes, obstacle
        self._like_constant = like_constant

    def to_dict(self) -> dict[str, list[Any]]:
        """Give the columns that `compare_rules` describes, best first."""
        return copy.deepcopy(self._columns)

    def __repr__(self) -> str:
        return as_text(self._page(name_width=44))

    def _repr_html_(self) -> str:
        return as_html(self._page(name_width=120))

    def _page(self, name_width: int) -> list[Block]:
        rows = [
            [short_name(name, name_width), f"{score:.3f}"]
            + [f"{gain:+.3f}", f"{low:+.3f} to {high:+.3f}"] * (name != BEST_MEMBER)
            + ["", ""] * (name == BEST_MEMBER)
            for name, score, gain, low, high in zip(
                *self._columns.values(), strict=True
            )
        ]
        table = Table(["rule", "score", "gain", "95% interval"], rows, is_whole=True)
        return [
            Heading(f"Rules compared by {self._metric}"),
            self._verdict(),
            table,
            *self._notes,
        ]

    def _verdict(self) -> str:
        if self._obstacle:
            return (
                f"This cannot tell whether the ensemble is worth it: {self._obstacle}"
            )
        rows = [
            row
            for row in zip(*self._columns.values(), strict=True)
            if row[0] != BEST_MEMBER
        ]
        name, _, gain, _, _ = rows[0]
        ahead = [row[0] for row in rows if row[3] > 0]
        if sure := [rule for rule in ahead if rule not in self._like_constant]:
            return f"The ensemble is worth it: {sure[0]} beats {_CLEARLY}."
        if ahead:
            return (
                f"The ensemble is not shown to be worth it: {ahead[0]} beats the best "
                "member, but so does one answer for every row, and it is not clearly "
                "better than that. If a class is rare, try scoring='roc_auc_ovr'."
            )
        if all(row[4] < 0 for row in rows):
            return f"The ensemble is not worth it: every rule loses to {_CLEARLY}."
        found = (
            f"{name} leads the best member, but that may be chance"
            if gain > 0
            else "no rule beats the best member"
        )
        return f"The ensemble is not shown to be worth it: {found}."
