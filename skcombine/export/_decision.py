"""The decision, as operators of the graph."""

import numpy as np

from skcombine._decision import Decision, LeastCost
from skcombine._engines.graph import GraphSupport
from skcombine._lead import TIE_SLACK
from skcombine._types import Floats
from skcombine.export._graph import Graph


def add_decision(
    graph: Graph, support: GraphSupport, frequencies: Floats, decision: Decision
) -> tuple[str, str]:
    """Give each row's answer as a code, and the probabilities behind it."""
    answer, proba = _by_threshold(graph, support, frequencies, decision.floors)
    if isinstance(decision, LeastCost):
        answer, proba = _by_cost(graph, proba, decision, support.rounding)
    return graph.op("Squeeze", answer, [1]), proba


def _by_cost(
    graph: Graph, proba: str, decision: LeastCost, rounding: float
) -> tuple[str, str]:
    op, factor = graph.op, np.full(len(decision.bias), decision.factor)
    logs = op("Log", op("Add", proba, decision.offset))
    proba = op("Softmax", op("Add", op("Mul", logs, factor), decision.bias))
    expected = op("MatMul", proba, decision.costs)
    answer = op("ArgMin", expected, axis=1)
    if decision.may_abstain:
        # A budget puts the cut exactly on a cost that many rows may share.
        cut = decision.cut * (1 + TIE_SLACK + 2 * rounding * (1 + decision.factor))
        is_reviewed = op("Greater", op("ReduceMin", expected, [1]), cut)
        answer = op("Where", is_reviewed, len(decision.costs), answer)
    return answer, proba


def _by_threshold(
    graph: Graph, support: GraphSupport, frequencies: Floats, floors: Floats | None
) -> tuple[str, str]:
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
    proba = graph.summing_to_one(op("Where", is_raised, raised, scores))

    if floors is not None:
        is_alone = op("And", has_vote, op("Less", op("ReduceSum", leaders, [1]), 2.0))
        needed = op("Gather", floors * (1 - support.rounding), winner)
        answers = op("And", is_alone, op("GreaterOrEqual", top, needed))
        answer = op("Where", answers, winner, n_classes)
    return answer, proba
