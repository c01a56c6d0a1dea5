"""The decision, as operators of the graph."""

import numpy as np

from skcombine._engines.graph import GraphSupport
from skcombine._lead import TIE_SLACK
from skcombine._types import Floats
from skcombine.export._graph import Graph


def add_decision(
    graph: Graph, support: GraphSupport, frequencies: Floats, floors: Floats | None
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
    proba = graph.summing_to_one(op("Where", is_raised, raised, scores))

    if floors is not None:
        is_alone = op("And", has_vote, op("Less", op("ReduceSum", leaders, [1]), 2.0))
        needed = op("Gather", floors * (1 - support.rounding), winner)
        answers = op("And", is_alone, op("GreaterOrEqual", top, needed))
        answer = op("Where", answers, winner, n_classes)
    return op("Squeeze", answer, [1]), proba
