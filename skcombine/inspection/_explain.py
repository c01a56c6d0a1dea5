"""Why each row got its answer, or none."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from skcombine._data.vote_table import VoteTable
from skcombine._decision import LeastCost
from skcombine._inputs import index_of
from skcombine._types import Array, Codes, Data, Floats, Indices
from skcombine._view import unwrap
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import (
    Block,
    Heading,
    Table,
    as_html,
    as_text,
    count,
    decimals_for,
    plain_alpha,
    short_name,
)

_NAMED_ALPHAS = {"majority": 0.5, "unanimity": 1.0}
_MOST_CELLS = 20_000_000
_PREFACE = (
    "The members' votes give each class a support from 0 to 1. A member's effect is "
    "how much the leading class would lose without that member."
)
_EARLY = "The cascade stopped before it had asked all members. With all of them,"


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
        classes = predictions.classes.tolist()
        lead = predictions.lead
        decision = predictions.decision
        view, n_members = predictions.view, predictions.n_members
        self._names, self._items, self._lead = predictions.names, items, lead
        self._votes = np.array([*classes, None], dtype=object)
        labels = np.array([*classes, view.combiner.reject_label_], dtype=object)
        every = np.arange(len(labels))
        whole = decision.answers(predictions.engine, predictions.outputs, every, None)
        self._is_overruled = predictions.answers != whole  # by a cascade
        self._columns: dict[str, Array] = {
            "answer": labels[predictions.answers],
            "leader": labels[lead.winner],
            "support": lead.support,
            "alpha": _alphas(plain_alpha(decision.alpha), classes)[lead.winner],
            "reason": _reasons(predictions, whole),
        }
        self._costs, self._subject = None, lead.winner
        if isinstance(decision, LeastCost):
            self._costs = _Costs(decision, predictions.proba, classes)
            self._subject = self._costs.subject
        # Only the cells in which a member counts are kept, as a VoteTable does.
        self._rows, self._members, self._effects, self._without = _effects(
            predictions, self._subject
        )
        rows, members, codes = predictions.votes.triples()
        cells = self._rows * n_members + self._members
        cast = np.searchsorted(cells, rows * n_members + members)
        self._codes = np.full(len(cells), len(classes), codes.dtype)
        self._codes[cast] = codes
        self._kinds, stated = _stated(predictions, rows, members, self._subject)
        self._stated = np.full(len(cells), np.nan)
        self._stated[cast] = stated

    def to_dict(self) -> dict[str, list[Any]]:
        """Give a list for each of the columns that `explain` describes."""
        shape = len(self._names), len(self._lead.winner)
        if shape[0] * shape[1] > _MOST_CELLS:
            raise ValueError(
                f"Columns for {shape[0]:,} members on {shape[1]:,} rows are over the "
                f"limit of {_MOST_CELLS:,} cells. Explain fewer rows at a time, as in "
                f"X[:{max(1, _MOST_CELLS // shape[0])}]."
            )

        def by_member(cells: Array, elsewhere: Any) -> dict[str, Array]:
            table = np.full(shape, elsewhere)
            table[self._members, self._rows] = cells
            return dict(zip(self._names, table, strict=True))

        columns = dict(self._columns)
        effects = by_member(self._effects, 0.0)
        for name, votes in by_member(self._votes[self._codes], None).items():
            columns |= {f"vote_{name}": votes, f"effect_{name}": effects[name]}
        if self._costs or {"probability", "score"} & {*self._kinds}:
            columns["probability_of"] = self._votes[self._subject]
        if any(self._kinds):
            stated = by_member(self._stated, np.nan)
            kinds = zip(self._names, self._kinds, strict=True)
            columns |= {f"{kind}_{name}": stated[name] for name, kind in kinds if kind}
        if self._costs:
            columns["probability"] = self._costs.probability
            without = by_member(self._without, self._costs.probability)
            columns |= {f"without_{name}": without[name] for name in without}
            columns |= self._costs.columns()
        return {name: column.tolist() for name, column in columns.items()}

    def __repr__(self) -> str:
        return as_text([*self._page(most_rows=10, width=24)])

    def _repr_html_(self) -> str:
        return as_html([*self._page(most_rows=50, width=80)])

    def _page(self, most_rows: int, width: int) -> Iterator[Block]:
        n_rows, members = len(self._lead.winner), count(len(self._names), "member")
        yield Heading(f"How {members} decided {count(n_rows, 'row')}")
        yield self._costs.preface(width) if self._costs else _PREFACE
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
        if self._costs:
            verdict = f"the answer is {answer}" if found["reason"] == "answered" else ""
            start = "The" if found["support"] else "No vote counts, so the"
            start = f"{_EARLY} the" if self._is_overruled[row] else start
            return f"{verdict or 'no answer'}. {start} {self._costs.story(row, width)}"
        support, needed = _told_apart(found["support"], found["alpha"])
        leads = f"{leader} leads with a support of {support}"
        if not found["support"]:
            leads = "No vote counts for any class"
        elif not self._lead.is_alone[row]:
            leads = f"{leader} is tied for the lead, with a support of {support}"
        if found["reason"] == "stopped early":
            return f"no answer. {_EARLY} {leads}."
        if found["reason"] != "answered":
            needed = "more than that" if needed == support else needed  # "majority"
            but = f", but needs {needed}" if found["reason"] == "below alpha" else ""
            return f"no answer. {leads}{but}."
        if self._is_overruled[row]:
            return f"the answer is {answer}. {_EARLY} {leads}."
        if not found["support"]:
            return f"the answer is {answer}, by default. {leads}."
        and_needs = f", and needs {needed}" if found["alpha"] else ""
        return f"the answer is {answer}. {leads}{and_needs}."

    def _table(self, row: int, cells: Indices, width: int) -> Table:
        pull = -self._without if self._costs else self._effects
        cells = cells[np.argsort(-pull[cells].round(9), kind="stable")]
        subject = _quoted(self._votes[self._subject[row]], width)
        scored = _quoted(self._votes[1], width) if len(self._votes) == 3 else subject
        headers = {
            "probability": f"probability of {subject}",
            "score": f"score for {scored}",
            "confidence": "confidence",
        }
        columns = {h: [""] * len(cells) for h in ("member", "vote", *headers.values())}
        for line, cell in enumerate(cells):
            member, vote = self._members[cell], self._votes[self._codes[cell]]
            kind, number = self._kinds[member], self._stated[cell]
            columns["member"][line] = short_name(self._names[member], width)
            if vote is None:
                columns["vote"][line] = "(no vote)"
            elif not self._costs or kind in ("", "confidence"):
                # Under costs, a member's likeliest class is not what it would answer.
                columns["vote"][line] = short_name(vote, width)
            if not np.isnan(number):
                written = _percent(number) if kind == "probability" else f"{number:.4g}"
                columns[headers[kind]][line] = written
        if self._costs:
            columns["ensemble without it"] = [*map(_percent, self._without[cells])]
        else:
            columns[f"effect on {subject}"] = _signed(self._effects[cells])
        columns = {header: texts for header, texts in columns.items() if any(texts)}
        return Table([*columns], [*zip(*columns.values(), strict=True)])


class _Costs:
    """What each answer to each row is expected to cost, in words and in columns."""

    def __init__(self, decision: LeastCost, proba: Floats, classes: list[Any]) -> None:
        self.decision, self.classes = decision, classes
        self.expected = proba @ decision.costs
        self.subject = self.expected.argmin(axis=1)
        # What missing each class costs, beyond answering it.
        self.regrets = decision.costs.max(axis=1) - decision.costs.diagonal()
        if len(classes) == 2:
            self.subject[:] = self.regrets[1] >= self.regrets[0]
        self.probability = proba[np.arange(len(proba)), self.subject]

    def columns(self) -> dict[str, Array]:
        names = (f"expected_cost_{label}" for label in self.classes)
        cut = np.full(len(self.expected), self.decision.cut)
        return dict(zip(names, self.expected.T, strict=True), reject_threshold=cut)

    def preface(self, width: int) -> str:
        text = "Each row gets the answer that is expected to cost the least."
        if len(self.classes) == 2 and self.regrets.all():
            label = _quoted(self.classes[self.subject[0]], width)
            even = _percent(self.regrets.min() / self.regrets.sum())
            text += f" The cheaper is {label} once its probability is over {even}."
        if self.decision.may_abstain:
            text += " A row goes to review if even the lowest cost is too high."
        return (
            f"{text} The ensemble's probability is adjusted to how often each class "
            "really occurred, so it can lie outside the members' own."
        )

    def story(self, row: int, width: int) -> str:
        order = np.argsort(self.expected[row], kind="stable")[:2]
        (least, more), cut = self.expected[row, order], self.decision.cut
        subject, best, second = (
            _quoted(self.classes[code], width) for code in (self.subject[row], *order)
        )
        digits = decimals_for([least, more, cut])
        text = (
            f"ensemble gives {subject} a probability of "
            f"{_percent(self.probability[row])}. Answering {best} is expected to cost "
            f"{least:,.{digits}f}, against {more:,.{digits}f} for {second}."
        )
        if not self.decision.may_abstain:
            return text
        side = "over" if self.decision.is_reviewed(least) else "within"
        return f"{text} The lower is {side} the review threshold of {cut:,.{digits}f}."


def _stated(
    predictions: Predictions, rows: Indices, members: Indices, subject: Codes
) -> tuple[list[str], Floats]:
    """Name the number that each member gives, if any, and read it for each vote."""
    outputs, numbers = predictions.outputs, np.full(len(rows), np.nan)
    levels = outputs.panel.levels or [predictions.view.level] * predictions.n_members
    kinds = np.array(levels, dtype=object)
    is_label = (kinds == "label") | outputs.holds_votes
    kinds[is_label] = ""
    if (confidence := outputs.cast_confidence()) is not None:
        numbers[:] = confidence
        kinds[members[~np.isnan(numbers)]] = "confidence"
    if not outputs.holds_votes:
        # Of a lone score, only the second class's is the member's own.
        is_lone = (kinds == "score")[members] & (predictions.n_classes == 2)
        scores = outputs.by_member[members, rows, np.where(is_lone, 1, subject[rows])]
        numbers = np.where(is_label[members], numbers, scores)
    return kinds.tolist(), numbers


def _effects(predictions: Predictions, subject: Codes) -> tuple[Array, ...]:
    """Give the row, the member and the effect of each output that counts, in order.

    Last comes the probability of each row's ``subject`` without that output.
    """
    lead, rule = predictions.lead, type(predictions.view.rule).__name__
    if (omissions := predictions.omissions()) is None:
        raise ValueError(
            f"Leaving out each of {predictions.n_members:,} members on "
            f"{predictions.n_rows:,} rows would take too long with {rule}. Explain "
            "fewer rows at a time, as in X[:10]."
        )
    parts = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0), np.empty(0))]
    for omitted in omissions:
        rows, each = omitted.rows, np.arange(len(omitted.rows))
        effects = lead.support[rows] - omitted.support[lead.winner[rows], each]
        without = predictions.outcome(omitted).proba[each, subject[rows]]
        parts.append((rows, omitted.members, effects.round(14) + 0.0, without))
    columns = [*map(np.concatenate, zip(*parts, strict=True))]
    order = np.lexsort((columns[1], columns[0]))
    return tuple(column[order] for column in columns)


def _reasons(predictions: Predictions, whole: Codes) -> Array:
    lead = predictions.lead
    reasons = {
        "answered": predictions.is_answered,
        "stopped early": whole < predictions.n_classes,
        "cheaper to review": not predictions.decision.follows_lead,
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


def _percent(share: float) -> str:
    """Keep a probability near 0 or 1 from reading as a certainty."""
    gap = min(share, 1 - share)
    if 0 < gap < 1e-4:
        return "<0.01%" if share < 0.5 else ">99.99%"
    return f"{share:.{2 if 0 < gap < 0.01 else 1}%}"


def _signed(effects: Floats) -> list[str]:
    digits = 2 if np.abs(effects).max() >= 0.1 else 3
    zero = f"{0:.{digits}f}"
    return [f"{e:+.{digits}f}" if round(e, digits) else zero for e in effects]


def _told_apart(support: float, alpha: float | None) -> tuple[str, str]:
    """Write both with as many decimals as it takes to show that they differ."""
    if alpha is None or alpha == np.inf:
        return f"{support:.2f}", "more than any row can have"
    if abs(support - alpha) < 1e-9:
        return f"{support:.2f}", f"{alpha:.2f}"
    pairs = ((f"{support:.{n}f}", f"{alpha:.{n}f}") for n in range(2, 11))
    return next(pair for pair in pairs if pair[0] != pair[1])
