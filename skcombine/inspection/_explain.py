"""Why each row got its answer, or none."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from skcombine._inputs import index_of
from skcombine._lead import decide
from skcombine._types import Array, Data, Floats, Indices
from skcombine._view import unwrap
from skcombine._vote_table.table import VoteTable
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import (
    Block,
    Heading,
    Table,
    as_html,
    as_text,
    count,
    plain_alpha,
    short_name,
)

_NAMED_ALPHAS = {"majority": 0.5, "unanimity": 1.0}
_MOST_CELLS = 20_000_000


def explain(estimator: Any, X: Data) -> "_Explanation":
    """Say why each row got its answer, or why the ensemble abstained.

    Each member is asked once. The *leader* of a row is the class with the most support.
    A member's *effect* is the leader's support with that member's vote, minus its
    support without it. Effects need not add up: if several members make the same
    point, none of them has much effect alone.

    Parameters
    ----------
    estimator, X
        As in `ensemble_report`.

    Returns
    -------
    explanation
        It prints the first 10 rows as text, and renders the first 50 as HTML in a
        notebook. Its `to_dict()` has every row, as lists that are ready for a data
        frame, up to 20 million votes and gaps.

    Notes
    -----
    | column | value |
    |---|---|
    | `answer` | what `predict` gives |
    | `leader` | the class with the most support, or that wins the tie for it |
    | `support` | the leader's, as in `predict_support` |
    | `alpha` | the support that the leader needs; None if no alpha is set |
    | `reason` | "answered", or the first of "no vote", "tie" and "below alpha" |
    | `vote_<name>` | the member's label or its likeliest class; None if missing |
    | `effect_<name>` | the member's effect |

    `LeastCostClassifierCV` answers the cheapest class, which need not be the leader,
    and its one reason to abstain is "cheaper to review". If `CascadeClassifier`
    abstains where the whole ensemble would answer, the reason is "stopped early". In
    both, the leader, the support and the effects are those of the combiner inside. The
    limit on leaving out members that `ensemble_report` describes is an error here.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import explain
    >>> votes = pd.DataFrame({"ann": ["spam"], "bo": ["spam"], "cy": ["ham"]})
    >>> vote = VotingCombiner("precomputed", classes=["ham", "spam"], alpha=0.8)
    >>> explanation = explain(vote.fit(votes), votes)
    >>> print(explanation)
    How 3 members decided 1 row
    ...
    Row 0: no answer. "spam" leads with a support of 0.67, but needs 0.80.
    <BLANKLINE>
    member  vote  effect on "spam"
    ann     spam             +0.33
    bo      spam             +0.33
    cy       ham              0.00
    >>> explanation.to_dict()["reason"]
    ['below alpha']
    """
    view = unwrap(estimator)
    predictions = Predictions(view, view.source(X))
    if isinstance(predictions.X, VoteTable):
        return _Explanation(predictions, predictions.X.item_ids)
    index = index_of(X)
    is_numbering = index is not None and index.tolist() == [*range(len(index))]
    return _Explanation(predictions, None if is_numbering else index)


class _Explanation:
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    def __init__(self, predictions: Predictions, items: Array | None) -> None:
        classes, lead, decision = (
            predictions.classes.tolist(),
            predictions.lead,
            predictions.decision,
        )
        view, n_members = predictions.view, predictions.n_members
        self._names, self._items, self._lead = predictions.names, items, lead
        self._votes = np.array([*classes, None], dtype=object)
        labels = np.array([*classes, view.combiner.reject_label_], dtype=object)
        self._weighs_costs = not decision.follows_lead
        self._is_overruled = predictions.answers != decide(lead, decision.floors)
        self._columns: dict[str, Array] = {
            "answer": labels[predictions.answers],
            "leader": labels[lead.winner],
            "support": lead.support,
            "alpha": _alphas(plain_alpha(decision.alpha), classes)[lead.winner],
            "reason": _reasons(predictions),
        }
        # Only the cells in which a member counts are kept, as a VoteTable does.
        self._rows, self._members, self._effects = _effects(predictions)
        rows, members, codes = predictions.votes.triples()
        cells = self._rows * n_members + self._members
        self._codes = np.full(len(cells), len(classes), codes.dtype)
        self._codes[np.searchsorted(cells, rows * n_members + members)] = codes

    def to_dict(self) -> dict[str, list[Any]]:
        """Give a list for each of the columns that `explain` describes."""
        shape = len(self._names), len(self._lead.winner)
        if shape[0] * shape[1] > _MOST_CELLS:
            raise ValueError(
                f"Columns for {shape[0]:,} members on {shape[1]:,} rows are over the "
                f"limit of {_MOST_CELLS:,} cells. Explain fewer rows at a time, as in "
                f"X[:{max(1, _MOST_CELLS // shape[0])}]."
            )
        votes, effects = np.full(shape, None), np.zeros(shape)
        votes[self._members, self._rows] = self._votes[self._codes]
        effects[self._members, self._rows] = self._effects
        columns = dict(self._columns)
        for name, voted, effect in zip(self._names, votes, effects, strict=True):
            columns |= {f"vote_{name}": voted, f"effect_{name}": effect}
        return {name: column.tolist() for name, column in columns.items()}

    def __repr__(self) -> str:
        return as_text([*self._page(most_rows=10, width=24)])

    def _repr_html_(self) -> str:
        return as_html([*self._page(most_rows=50, width=80)])

    def _page(self, most_rows: int, width: int) -> Iterator[Block]:
        n_rows, members = len(self._lead.winner), count(len(self._names), "member")
        yield Heading(f"How {members} decided {count(n_rows, 'row')}")
        yield (
            "The members' votes give each class a support from 0 to 1. A member's "
            "effect is how much the leading class would lose without that member."
        )
        for row in range(min(n_rows, most_rows)):
            name = f"Row {row}"
            if self._items is not None:
                name = f"Item {short_name(self._items[row], width)}"
            yield f"{name}: {self._story(row, width)}"
            cells = np.arange(*np.searchsorted(self._rows, [row, row + 1]))
            if len(cells):
                yield self._table(row, cells, width)
            if 0 < (n_silent := len(self._names) - len(cells)) < len(self._names):
                yield f"{count(n_silent, 'other member')} had no vote."
        if n_rows > most_rows:
            yield f"to_dict() also has the other {count(n_rows - most_rows, 'row')}."

    def _story(self, row: int, width: int) -> str:
        found = {name: column[row] for name, column in self._columns.items()}
        answer, leader = (_quoted(found[key], width) for key in ("answer", "leader"))
        support, needed = _told_apart(found["support"], found["alpha"])
        leads = f"{leader} leads with a support of {support}"
        if not found["support"]:
            leads = "No vote counts for any class"
        elif not self._lead.is_alone[row]:
            leads = f"{leader} is tied for the lead, with a support of {support}"
        if found["reason"] == "cheaper to review":
            return f"no answer. {leads}. A review costs less than the risk of an error."
        early = "The cascade stopped before it had asked all members. With all of them,"
        if found["reason"] == "stopped early":
            return f"no answer. {early} {leads}."
        if found["reason"] != "answered":
            needed = "more than that" if needed == support else needed  # "majority"
            but = f", but needs {needed}" if found["reason"] == "below alpha" else ""
            return f"no answer. {leads}{but}."
        if self._is_overruled[row]:
            cheapest = "With your costs it is the cheapest answer, even though"
            why = cheapest if self._weighs_costs else early
            return f"the answer is {answer}. {why} {leads}."
        if not found["support"]:
            return f"the answer is {answer}, by default. {leads}."
        and_needs = f", and needs {needed}" if found["alpha"] else ""
        return f"the answer is {answer}. {leads}{and_needs}."

    def _table(self, row: int, cells: Indices, width: int) -> Table:
        cells = cells[np.argsort(-self._effects[cells].round(9), kind="stable")]
        leader = _quoted(self._columns["leader"][row], width)
        digits = 2 if np.abs(self._effects[cells]).max() >= 0.1 else 3
        zero, lines = f"{0:.{digits}f}", []
        for cell in cells:
            name = short_name(self._names[self._members[cell]], width)
            vote, effect = self._votes[self._codes[cell]], self._effects[cell]
            voted = "(no vote)" if vote is None else short_name(vote, width)
            size = f"{effect:+.{digits}f}" if round(effect, digits) else zero
            lines.append([name, voted, size])
        return Table(["member", "vote", f"effect on {leader}"], lines)


def _effects(predictions: Predictions) -> tuple[Indices, Indices, Floats]:
    """Give the row, the member and the effect of each output that counts, in order."""
    lead, rule = predictions.lead, type(predictions.view.rule).__name__
    if (omissions := predictions.omissions()) is None:
        raise ValueError(
            f"Leaving out each of {predictions.n_members:,} members on "
            f"{predictions.n_rows:,} rows would take too long with {rule}. Explain "
            "fewer rows at a time, as in X[:10]."
        )
    parts = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
    for rows, members, support, _ in omissions:
        without = support[lead.winner[rows], np.arange(len(rows))]
        parts.append((rows, members, lead.support[rows] - without))
    rows, members, effects = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((members, rows))
    return rows[order], members[order], effects[order].round(14) + 0.0


def _reasons(predictions: Predictions) -> Array:
    lead, decision = predictions.lead, predictions.decision
    reasons = {
        "answered": predictions.is_answered,
        "cheaper to review": not decision.follows_lead,
        "stopped early": decide(lead, decision.floors) < predictions.n_classes,
        "no vote": lead.support == 0,
        "tie": ~lead.is_alone,
        "below alpha": True,
    }
    first = np.argmax(np.broadcast_arrays(*reasons.values()), axis=0)
    return np.array([*reasons], dtype=object)[first]


def _alphas(alpha: Any, classes: list[Any]) -> Array:
    """Give the support that each class needs, or None."""
    if isinstance(alpha, Mapping):
        return np.array([alpha.get(label, 0.0) for label in classes])
    return np.full(len(classes), _NAMED_ALPHAS.get(alpha, alpha))


def _quoted(label: Any, width: int) -> str:
    return f'"{short_name(label, width)}"'


def _told_apart(support: float, alpha: float | None) -> tuple[str, str]:
    """Write both with as many decimals as it takes to show that they differ."""
    if alpha is None or alpha == np.inf:
        return f"{support:.2f}", "more than any row can have"
    if abs(support - alpha) < 1e-9:
        return f"{support:.2f}", f"{alpha:.2f}"
    pairs = ((f"{support:.{n}f}", f"{alpha:.{n}f}") for n in range(2, 11))
    return next(pair for pair in pairs if pair[0] != pair[1])
