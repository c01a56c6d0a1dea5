"""Why each row got its answer, or none."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from skcombine._data.vote_table import VoteTable
from skcombine._sklearn import index_of
from skcombine._types import Array, Codes, Data, Floats, Indices
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import (
    Block,
    Result,
    Table,
    count,
    decimals_for,
)

_MOST_CELLS = 20_000_000


def explain(estimator: Any, X: Data) -> "Explanation":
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

    These follow where they apply. A member's missing number is NaN.

    | column | value |
    |---|---|
    | `probability_of` | the class that all probabilities in the row are of |
    | `probability_<name>` | the member's own, if the rule reads probabilities from it |
    | `score_<name>` | its score for the same class; with two classes, for the second |
    | `confidence_<name>` | the confidence that came with its label |
    | `probability` | with costs: the ensemble's, as in `predict_proba` |
    | `without_<name>` | with costs: the same without that member |
    | `expected_cost_<class>` | with costs: what that answer is expected to cost |
    | `reject_threshold` | with costs: the cost above which a row goes to review |

    `LeastCostClassifierCV` answers the cheapest class, which need not be the leader,
    and its one reason to abstain is "cheaper to review". Its probabilities are of the
    cheapest class or, with two classes, of the one that costs more to miss; otherwise
    they are of the leader. If `CascadeClassifier` abstains where the whole ensemble
    would answer, the reason is "stopped early", and all numbers are the whole
    ensemble's. The leader, the support and the effects are always those of the
    combiner inside. The limit on leaving out members that `ensemble_report` describes
    is an error here.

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
    Row 0: no answer. "spam" leads with a support of 0.67. It needs 0.80.
    <BLANKLINE>
    member  vote  effect on "spam"
    ann     spam            +0.333
    bo      spam            +0.333
    cy       ham            +0.000
    >>> explanation.to_dict()["reason"]
    ['below alpha']
    """
    predictions = Predictions(estimator, X)
    is_table = isinstance(predictions.X, VoteTable)
    return Explanation(predictions, predictions.X.item_ids if is_table else index_of(X))


class Explanation(Result):
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    def __init__(self, predictions: Predictions, items: Array | None) -> None:
        classes = predictions.classes.tolist()
        lead = predictions.lead
        decision = predictions.decision
        codes = predictions.answers.codes
        self._names = predictions.names
        self._items = items
        self._lead = lead
        self._votes = np.array([*classes, None], dtype=object)
        self._is_overruled = codes != predictions.codes_if_all_asked  # by a cascade
        reasons = {
            "answered": predictions.is_answered,
            "stopped early": self._is_overruled,
            "cheaper to review": not decision.follows_lead,
            "no vote": lead.support == 0,
            "tie": ~lead.is_alone,
        }
        alphas = np.full(len(classes), None)
        if decision.floors is not None:
            alphas = decision.floors.round(6)  # without their slack
        labels = np.array([*classes, predictions.view.combiner.reject_label_], object)
        self._columns: dict[str, Array] = {
            "answer": labels[codes],
            "leader": labels[lead.winner],
            "support": lead.support,
            "alpha": alphas[lead.winner],
            "reason": np.select([*reasons.values()], [*reasons], "below alpha"),
        }
        # The class that all of a row's probabilities are of.
        self._subject = predictions.ranking.winner.copy()
        self._costs: Any = None
        if decision.costs is not None:
            if len(classes) == 2:
                first, second = _regrets(decision.costs)
                self._subject[:] = second >= first
            self._costs = SimpleNamespace(
                decision=decision,
                expected=predictions.proba @ decision.costs,
                probability=predictions.proba[np.arange(len(codes)), self._subject],
            )
        # Only the cells in which a member counts are kept, as a VoteTable does.
        self._rows, self._members, self._effects, self._without = _effects(
            predictions, self._subject
        )
        rows, members, votes = predictions.votes.triples()
        cells = self._rows * len(self._names) + self._members
        cast = np.searchsorted(cells, rows * len(self._names) + members)
        self._codes = np.full(len(cells), len(classes), votes.dtype)
        self._codes[cast] = votes
        self._stated = np.full(len(cells), np.nan)
        self._kinds, self._stated[cast] = _stated(predictions, self._subject)

    def to_dict(self) -> dict[str, list[Any]]:
        """Give a list for each of the columns that `explain` describes."""
        n_members = len(self._names)
        n_rows = len(self._subject)
        if n_members * n_rows > _MOST_CELLS:
            raise ValueError(
                f"Columns for {n_members:,} members on {n_rows:,} rows are over the "
                f"limit of {_MOST_CELLS:,} cells. Explain fewer rows at a time, as in "
                f"X[:{max(1, _MOST_CELLS // n_members)}]."
            )

        def by_member(cells: Array, elsewhere: Any) -> dict[str, Array]:
            table = np.full((n_members, n_rows), elsewhere)
            table[self._members, self._rows] = cells
            return dict(zip(self._names, table, strict=True))

        columns = dict(self._columns)
        costs = self._costs
        effects = by_member(self._effects, 0.0)
        for name, votes in by_member(self._votes[self._codes], None).items():
            columns |= {f"vote_{name}": votes, f"effect_{name}": effects[name]}
        if costs or {"probability", "score"} & {*self._kinds}:
            columns["probability_of"] = self._votes[self._subject]
        stated = by_member(self._stated, np.nan)
        for name, kind in zip(self._names, self._kinds, strict=True):
            if kind:
                columns[f"{kind}_{name}"] = stated[name]
        if costs:
            columns["probability"] = costs.probability
            for name, without in by_member(self._without, costs.probability).items():
                columns[f"without_{name}"] = without
            for label, expected in zip(self._votes, costs.expected.T, strict=False):
                columns[f"expected_cost_{label}"] = expected
            columns["reject_threshold"] = np.full(n_rows, costs.decision.cut)
        return {name: column.tolist() for name, column in columns.items()}

    def _page(self, is_html: bool) -> Iterator[Block]:
        n_rows = len(self._subject)
        n_members = len(self._names)
        n_shown = min(n_rows, 50 if is_html else 10)
        yield f"How {count(n_members, 'member')} decided {count(n_rows, 'row')}"
        yield " ".join(self._preface())
        for row in range(n_shown):
            item = row if self._items is None else self._items[row]
            yield f"Row {item}: {' '.join(self._story(row))}"
            cells = np.flatnonzero(self._rows == row)
            yield self._table(row, cells)
            if 0 < len(cells) < n_members:
                yield f"{count(n_members - len(cells), 'other member')} had no vote."
        if n_rows > n_shown:
            yield f"to_dict() also has the other {count(n_rows - n_shown, 'row')}."

    def _preface(self) -> Iterator[str]:
        if not self._costs:
            yield (
                "The members' votes give each class a support from 0 to 1. A member's "
                "effect is how much the leading class would lose without that member."
            )
            return
        yield "Each row gets the answer that is expected to cost the least."
        regrets = _regrets(self._costs.decision.costs)
        if len(regrets) == 2 and regrets.all():
            yield (
                f'The cheaper is "{self._votes[self._subject[0]]}" once its '
                f"probability is over {_percent(regrets.min() / regrets.sum())}."
            )
        yield (
            "The ensemble's probability is adjusted to how often each class really "
            "occurred, so it can lie outside the members' own."
        )

    def _story(self, row: int) -> Iterator[str]:
        answer, leader, support, alpha, reason = (
            column[row] for column in self._columns.values()
        )
        yield f'the answer is "{answer}".' if reason == "answered" else "no answer."
        if self._is_overruled[row]:
            yield (
                "The cascade stopped before it had asked all members, and the rest "
                "describes them all."
            )
        if not support:
            yield "No vote counts for any class."
        if self._costs:
            yield from self._cost_story(row)
        elif support:
            leads = "leads" if self._lead.is_alone[row] else "is tied for the lead,"
            digits = decimals_for([support, alpha or 0])
            yield f'"{leader}" {leads} with a support of {support:.{digits}f}.'
            if alpha:
                is_strict = reason == "below alpha" and alpha <= support + 1e-9
                yield f"It needs {'over ' if is_strict else ''}{alpha:.{digits}f}."

    def _cost_story(self, row: int) -> Iterator[str]:
        decision = self._costs.decision
        expected = self._costs.expected[row]
        best, second = np.argsort(expected, kind="stable")[:2]
        form = f",.{decimals_for([expected[best], expected[second], decision.cut])}f"
        yield (
            f'The ensemble gives "{self._votes[self._subject[row]]}" a probability of '
            f'{_percent(self._costs.probability[row])}. Answering "{self._votes[best]}"'
            f" is expected to cost {expected[best]:{form}}, against "
            f'{expected[second]:{form}} for "{self._votes[second]}".'
        )
        if decision.may_abstain:
            yield f"A row goes to review if the lower is over {decision.cut:{form}}."

    def _table(self, row: int, cells: Indices) -> Table:
        pull = self._without[cells] if self._costs else -self._effects[cells]
        cells = cells[np.argsort(pull.round(9), kind="stable")]
        subject = self._votes[self._subject[row]]
        scored = self._votes[1] if len(self._votes) == 3 else subject
        members = self._members[cells]
        kinds = np.take(self._kinds, members)
        votes = self._votes[self._codes[cells]]
        if self._costs:  # a member's likeliest class is not what it would answer
            votes[np.isin(kinds, ["probability", "score"])] = ""

        def stated(kind: str, write: Callable[[float], str]) -> list[str]:
            numbers = np.where(kinds == kind, self._stated[cells], np.nan)
            return ["" if np.isnan(number) else write(number) for number in numbers]

        table = {
            "member": [self._names[member] for member in members],
            "vote": ["(no vote)" if vote is None else str(vote) for vote in votes],
            f'probability of "{subject}"': stated("probability", _percent),
            f'score for "{scored}"': stated("score", "{:.4g}".format),
            "confidence": stated("confidence", "{:.4g}".format),
        }
        if self._costs:
            table["ensemble without it"] = [*map(_percent, self._without[cells])]
        else:
            effects = self._effects[cells]
            table[f'effect on "{subject}"'] = [f"{e:+z.3f}" for e in effects]
        return {title: texts for title, texts in table.items() if any(texts)}


def _regrets(costs: Floats) -> Floats:
    """Give what missing each class costs, beyond answering it."""
    return costs.max(axis=1) - costs.diagonal()


def _stated(predictions: Predictions, subject: Codes) -> tuple[list[str], Floats]:
    """Name the number that each member gives, if any, and read it for each vote."""
    outputs = predictions.outputs
    rows, members, _ = predictions.votes.triples()
    levels = outputs.panel.levels or [predictions.view.level] * len(predictions.names)
    kinds = np.array(levels, dtype=object)
    is_label = (kinds == "label") | outputs.holds_votes
    kinds[is_label] = ""
    numbers = outputs.cast_confidence()
    if numbers is None:
        numbers = np.full(len(rows), np.nan)
    kinds[members[~np.isnan(numbers)]] = "confidence"
    if not outputs.holds_votes:
        # Of a lone score, only the second class's is the member's own.
        is_lone = (kinds == "score")[members] & (predictions.n_classes == 2)
        scores = outputs.by_member[members, rows, np.where(is_lone, 1, subject[rows])]
        numbers = np.where(is_label[members], numbers, scores)
    return kinds.tolist(), numbers


def _effects(predictions: Predictions, subject: Codes) -> list[Array]:
    """Give the row, the member and the effect of each output that counts, in order.

    Last comes the probability of each row's ``subject`` without that output.
    """
    lead = predictions.lead
    omissions = predictions.omissions()
    if omissions is None:
        raise ValueError(
            f"Leaving out each of {len(predictions.names):,} members on "
            f"{predictions.n_rows:,} rows would take too long with "
            f"{type(predictions.view.rule).__name__}. Explain fewer rows at a time, as "
            "in X[:10]."
        )
    parts: list[Any] = [np.empty((4, 0), np.intp)]
    for omitted in omissions:
        rows = omitted.rows
        each = np.arange(len(omitted.rows))
        effects = lead.support[rows] - omitted.support[lead.winner[rows], each]
        without = effects  # which is read only under costs
        if predictions.decision.costs is not None:
            without = predictions.answers_after(omitted).proba()[each, subject[rows]]
        parts.append((rows, omitted.members, effects.round(14) + 0.0, without))
    columns = [*map(np.concatenate, zip(*parts, strict=True))]
    order = np.argsort(columns[0] * len(predictions.names) + columns[1], kind="stable")
    return [column[order] for column in columns]


def _percent(share: float) -> str:
    """Keep a probability near 0 or 1 from reading as a certainty."""
    gap = min(share, 1 - share)
    if 0 < gap < 1e-4:
        return "<0.01%" if share < 0.5 else ">99.99%"
    return f"{share:.{2 if 0 < gap < 0.01 else 1}%}"
