"""The rules and the decision, as operators of the graph.

Each rule takes the outputs of the members that have a say, as (members, rows) codes or
(members, rows, classes) probabilities.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from skcombine import rules
from skcombine._lead import TIE_SLACK
from skcombine._outputs.outputs import Outputs
from skcombine._types import Array, Floats, Mask
from skcombine.export._graph import Graph
from skcombine.rules._learned_soft_vote import LOG_ADDEND, PROBABILITY_SCALE
from skcombine.rules._soft_vote import TINY

#: How far single precision moves a forest's probability, as a share of it. Without
#: this slack, a support that is exactly alpha, or exactly tied, would fall either way.
_ROUNDING = 2e-6


class _Support(NamedTuple):
    """The (rows, classes) support, which is all zero on a row with no vote."""

    values: str
    rounding: float = 0.0  # how far off it may be, as a share of itself
    preference: str | Floats | None = None  # positive; the highest wins a tie


def _vote(
    graph: Graph, votes: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    weights = rule._engine(outputs).weights[has_say]
    ballots = _one_hot(graph, votes, np.arange(outputs.n_classes))
    totals = _weighted_sum(graph, ballots, weights)
    whole = weights.sum()
    if rule.share_of == "cast":
        whole = graph.op(
            "Max", graph.op("ReduceSum", totals, [1]), np.finfo(float).tiny
        )
    preference: str | Floats | None = None
    if rule.tie_break == "prior":
        preference = outputs._panel.frequencies + 1
    elif rule.tie_break == "member":
        earliness = np.arange(len(weights), 0.0, -1) * (weights > 0)
        backing = graph.op("Mul", ballots, earliness[:, None, None])
        preference = graph.op(
            "Add", graph.op("ReduceMax", backing, [0], keepdims=0), 1.0
        )
    return _Support(graph.op("Div", totals, whole), preference=preference)


def _weighted_vote(
    graph: Graph, votes: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    ballots = _one_hot(graph, votes, np.arange(outputs.n_classes))
    totals = _weighted_sum(graph, ballots, rule._evidence_[has_say])
    return _posterior(graph, totals, votes, rule, has_say)


def _naive_bayes(
    graph: Graph, votes: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    tables = rule._evidence_[has_say]
    cells = graph.op("Add", votes, tables.shape[1] * np.arange(len(tables))[:, None])

    def total(tables: Floats) -> str:
        rows = graph.op("Gather", tables.reshape(-1, outputs.n_classes), cells)
        return graph.op("ReduceSum", rows, [0], keepdims=0)

    is_veto = np.isneginf(tables)
    totals = total(np.where(is_veto, 0, tables))
    if is_veto.any():  # the classes with the fewest compete, unless their prior is zero
        barred = np.where(np.isneginf(rule._bias_), np.inf, 0)
        vetoes = graph.op("Add", total(1.0 * is_veto), barred)
        is_out = graph.op("Greater", vetoes, graph.op("ReduceMin", vetoes, [1]))
        totals = graph.op("Where", is_out, -np.inf, totals)
    return _posterior(graph, totals, votes, rule, has_say)


def _posterior(
    graph: Graph, totals: str, votes: str, rule: Any, has_say: Mask
) -> _Support:
    is_missing = _one_hot(graph, votes, np.array([len(rule._bias_)]))
    if rule._gaps_ is not None:
        gaps = _weighted_sum(graph, is_missing, rule._gaps_[has_say])
        totals = graph.op("Add", totals, gaps)
    posterior = graph.op("Softmax", graph.op("Add", totals, rule._bias_))
    if rule._reads_silence:
        return _Support(posterior)
    is_silent = graph.op("ReduceMin", is_missing, [0], keepdims=0)
    return _Support(graph.op("Mul", posterior, graph.op("Sub", 1.0, is_silent)))


def _mean(
    graph: Graph, proba: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    total = _weighted_sum(graph, proba, rule._engine(outputs).weights[has_say])
    return _Support(_summing_to_one(graph, total), _ROUNDING)


def _soft_vote(
    graph: Graph, proba: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    if rule.how == "mean":
        return _mean(graph, proba, rule, outputs, has_say)
    if rule.how != "product":
        raise ValueError(
            f"The soft vote by the {rule.how} cannot be exported. Use 'mean' or "
            "'product'."
        )
    logs = graph.op("Log", graph.op("Max", proba, TINY))
    weights = rule._engine(outputs).weights
    mean_weight = weights.sum() / (len(weights) + outputs._panel.n_pruned)
    total = _weighted_sum(graph, logs, weights[has_say] / mean_weight)
    return _Support(graph.op("Softmax", total), _ROUNDING)


def _learned_soft_vote(
    graph: Graph, proba: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    of_logs, of_proba = rule._factors_.reshape(2, -1)[:, has_say]
    logs = graph.op("Log", graph.op("Add", proba, LOG_ADDEND / outputs.n_classes))
    total = graph.op(
        "Add",
        _weighted_sum(graph, logs, of_logs),
        _weighted_sum(graph, proba, PROBABILITY_SCALE * of_proba),
    )
    return _Support(graph.op("Softmax", graph.op("Add", total, rule._bias_)), _ROUNDING)


_Converter: TypeAlias = Callable[[Graph, str, Any, Outputs, Mask], _Support]

#: By exact type, since a subclass may compute anything.
_CONVERTERS: dict[type, _Converter] = {
    rules.Vote: _vote,
    rules.WeightedVote: _weighted_vote,
    rules.NaiveBayes: _naive_bayes,
    rules.SoftVote: _soft_vote,
    rules.LearnedSoftVote: _learned_soft_vote,
    rules.GreedySelection: _mean,
}


def converter_of(rule: rules.Rule) -> _Converter:
    if type(rule) not in _CONVERTERS:
        raise ValueError(
            f"The rule {type(rule).__name__} cannot be exported. Use one of "
            f"{', '.join(known.__name__ for known in _CONVERTERS)}, and not a subclass."
        )
    return _CONVERTERS[type(rule)]


def _one_hot(graph: Graph, votes: str, codes: Array) -> str:
    return graph.cast(graph.op("Equal", graph.op("Unsqueeze", votes, [2]), codes))


def _weighted_sum(graph: Graph, by_member: str, weights: Floats) -> str:
    """Add up the members, each with one weight or with one for each class."""
    weighted = graph.op("Mul", by_member, weights.reshape(len(weights), 1, -1))
    return graph.op("ReduceSum", weighted, [0], keepdims=0)


def _summing_to_one(graph: Graph, scores: str) -> str:
    return graph.op("Div", scores, graph.op("ReduceSum", scores, [1]))


def add_decision(
    graph: Graph, support: _Support, frequencies: Floats, floors: Floats | None
) -> tuple[str, str]:
    """Give each row's answer as a code, and its probabilities, as an Engine does."""
    op, n_classes = graph.op, len(frequencies)

    def top_moved_by(share: float, scores: str) -> str:
        # Not times 1 + share: onnxruntime drops a factor that is 1 in single precision.
        top = op("ReduceMax", scores, [1])
        return op("Add", top, op("Mul", top, share))

    def tied_for_top(scores: str, slack: float) -> str:
        return graph.cast(op("GreaterOrEqual", scores, top_moved_by(-slack, scores)))

    top = op("ReduceMax", support.values, [1])
    has_vote = op("Greater", top, 0.0)
    scores = op("Where", has_vote, support.values, frequencies)
    leaders = favourites = tied_for_top(scores, TIE_SLACK + support.rounding)
    if support.preference is not None:
        favourites = tied_for_top(op("Mul", leaders, support.preference), TIE_SLACK)
    answer = winner = op("ArgMax", favourites, axis=1)

    lost_tie = op("Not", op("Equal", op("ArgMax", scores, axis=1), winner))
    is_raised = op("And", lost_tie, op("Equal", winner, np.arange(n_classes)))
    raised = top_moved_by(10 * TIE_SLACK, scores)
    proba = _summing_to_one(graph, op("Where", is_raised, raised, scores))

    if floors is not None:
        is_alone = op("And", has_vote, op("Less", op("ReduceSum", leaders, [1]), 2.0))
        needed = op("Gather", floors * (1 - support.rounding), winner)
        answers = op("And", is_alone, op("GreaterOrEqual", top, needed))
        answer = op("Where", answers, winner, n_classes)
    return op("Squeeze", answer, [1]), proba
