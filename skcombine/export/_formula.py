"""The rule and the decision, as operators of the graph."""

from typing import Any

import numpy as np

from skcombine._core.cost_decision import Decision, LeastCost
from skcombine._decision import TIE_SLACK
from skcombine._types import Mask
from skcombine.rules._linear import LinearForm, ShareForm, SoftmaxForm

#: How far single precision moves a forest's probability, as a share of it. Without
#: this slack, a support that is exactly alpha, or exactly tied, would fall either way.
_ROUNDING = 2e-6


def add_answers(
    outputs: Any, form: LinearForm, is_active: Mask, decision: Decision, are_votes: bool
) -> tuple[Any, Any]:
    """Give each row's answer as a code, and the probabilities behind it.

    ``outputs`` are the active members' (members, rows, classes) scores, or their votes
    as ones.
    """
    op = outputs.graph.op
    rounding = _ROUNDING
    presence = form.presence[is_active]
    if are_votes:
        rounding = 0.0
        is_cast = outputs.sum(axis=2, keepdims=True)
        presence = (is_cast * presence[:, None, None]).sum(axis=0) + form.base_presence
    totals = form.trace(outputs, is_active)
    if isinstance(form, SoftmaxForm):
        support = op("Softmax", totals + form.whole_bias.T)
        support = support * np.minimum(presence, 1.0) if are_votes else support
    elif isinstance(form, ShareForm):
        support = totals / np.maximum(presence, np.finfo(float).tiny)
    else:
        support = totals / totals.sum(axis=1, keepdims=True)
    preference = None  # positive; the highest wins a tie
    if form.tie_order is not None:
        preference = form.n_classes - 1.0 * form.tie_order.argsort()
    elif form.tie_breakers is not None:
        earliness = np.arange(len(is_active), 0.0, -1) * form.tie_breakers
        preference = (outputs * earliness[is_active, None, None]).max(axis=0) + 1.0
    answer, proba = _by_threshold(support, preference, form, decision, rounding)
    if isinstance(decision, LeastCost):
        answer, proba = _by_cost(proba, decision, rounding)
    return op("Squeeze", answer, [1]), proba


def _by_threshold(
    support: Any, preference: Any, form: LinearForm, decision: Decision, rounding: float
) -> tuple[Any, Any]:
    op = support.graph.op
    has_support = support.max(axis=1, keepdims=True) > 0.0
    scores = ranked = op("Where", has_support, support, form.frequencies)
    if form.tilt is not None:
        untilted = support * np.exp(-form.tilt.T)
        ranked = op("Where", has_support, untilted, form.frequencies)
    top = ranked.max(axis=1, keepdims=True)
    # Not times 1 + slack: onnxruntime drops a factor that is 1 in single precision.
    leaders = (ranked >= top - top * (TIE_SLACK + rounding)).astype(float)
    favourites = leaders if preference is None else leaders * preference
    answer = winner = op("ArgMax", favourites, axis=1)
    if form.tilt is None:
        lost_tie = ~(op("ArgMax", scores, axis=1) == winner)
        is_raised = lost_tie & (winner == np.arange(form.n_classes))
        scores = op("Where", is_raised, top + top * (10 * TIE_SLACK), scores)
    else:
        top = op("GatherElements", scores, winner, axis=1)
    if decision.floors is not None:
        is_alone = has_support & (leaders.sum(axis=1, keepdims=True) < 2.0)
        needed = op("Gather", decision.floors * (1 - rounding), winner)
        answer = op("Where", is_alone & (top >= needed), winner, form.n_classes)
    return answer, scores / scores.sum(axis=1, keepdims=True)


def _by_cost(proba: Any, decision: LeastCost, rounding: float) -> tuple[Any, Any]:
    op = proba.graph.op
    factor = np.full(len(decision.bias), decision.factor)
    proba = op("Softmax", np.log(proba + decision.offset) * factor + decision.bias)
    expected = proba @ decision.costs
    answer = op("ArgMin", expected, axis=1)
    if decision.may_abstain:
        # A budget puts the cut exactly on a cost that many rows may share.
        cut = decision.cut * (1 + TIE_SLACK + 2 * rounding * (1 + decision.factor))
        is_reviewed = op("ReduceMin", expected, [1]) > cut
        answer = op("Where", is_reviewed, len(decision.costs), answer)
    return answer, proba
