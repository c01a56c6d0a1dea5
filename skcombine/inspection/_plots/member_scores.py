"""What `MemberDisplay` draws where accuracy is not the measure."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn.metrics import average_precision_score, make_scorer

from skcombine._decision import LeastCost, Outcome
from skcombine._messages import add_note, show
from skcombine._types import Data, Floats, Indices
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._rendering import short_name
from skcombine.inspection._report.gap import N_GROUPS, jackknife_interval
from skcombine.inspection._report.scores import OutcomeScorer
from skcombine.inspection._shares import wilson_interval
from skcombine.metrics import make_reject_scorer

_DOMINANT_SHARE = 0.9


class MemberScores(NamedTuple):
    """A value and the ends of its interval, for each member and for the ensemble."""

    measure: str
    members: Floats
    ensemble: Floats
    is_cost: bool = False


def member_scores(
    evaluation: Evaluation, X: Data, scoring: Any, level: float
) -> MemberScores | None:
    """Score by ``scoring``, or by what suits the estimator; None for accuracy."""
    decision, is_known = evaluation.decision, evaluation.truth < evaluation.n_classes
    measure = scoring if isinstance(scoring, str) else "Score"
    if scoring is None and is_known.all():
        if isinstance(decision, LeastCost):
            scoring = make_reject_scorer(
                error_cost=decision.costs, reject_cost=decision.reject_cost or 0.0
            )
            costs = np.maximum(1 - _estimates(evaluation, X, scoring, level), 0)
            costs = costs[:, [0, 2, 1]]
            return MemberScores("Mean cost per row", costs[1:], costs[0], is_cost=True)
        measure, scoring = _for_a_rare_class(evaluation)
    if scoring in (None, "accuracy"):
        return None
    scores = _estimates(evaluation, X, scoring, level)
    return MemberScores(measure, scores[1:], scores[0])


def _for_a_rare_class(evaluation: Evaluation) -> tuple[str, Any]:
    """Name and give a scorer, if accuracy only repeats the commonest class's share."""
    counts = np.bincount(evaluation.truth, minlength=evaluation.n_classes)
    constant = counts.max() / evaluation.n_rows
    accuracies = evaluation.n_right / np.maximum(evaluation.n_votes, 1)
    best = max(accuracies.max(), evaluation.is_right.mean())
    beats_constant = wilson_interval(best, evaluation.n_rows, 1.96)[0] > constant
    if beats_constant or not _DOMINANT_SHARE <= constant < 1:
        return "Accuracy", None
    if evaluation.outputs.holds_votes or evaluation.n_classes > 2:
        return "Balanced accuracy", "balanced_accuracy"
    rare = evaluation.classes.tolist()[counts.argmin()]
    return f'Average precision for "{short_name(rare, 30)}"', make_scorer(
        average_precision_score, response_method="predict_proba", pos_label=rare
    )


def _estimates(evaluation: Evaluation, X: Data, scoring: Any, level: float) -> Floats:
    """Give the score and its interval, for the ensemble and then for each member."""
    scorer = OutcomeScorer(evaluation, X, scoring)
    with add_note(f"MemberDisplay was applying scoring={show(scoring)}."):
        scorer.score(scorer.answers, lambda: evaluation.proba)  # fail with the reason
    asked, usual = (stats.t.ppf((1 + c) / 2, N_GROUPS - 1) for c in (level, 0.95))

    def estimate(rows: Indices, outcome: Outcome) -> list[float]:
        answers = outcome.answers if scorer.sees_abstentions else outcome.forced

        def on(part: Any) -> float | None:
            return scorer.if_defined(
                answers[part], lambda: outcome.proba[part], rows[part]
            )

        if (score := on(slice(None))) is None:
            return [math.nan] * 3
        ends = jackknife_interval(on, evaluation.truth[rows])
        half = (ends[1] - score) * asked / usual if ends else math.nan
        return [score, score - half, score + half]

    whole = Outcome(evaluation.answers, evaluation.forced, evaluation.proba)
    members = map(evaluation.member_outcome, range(evaluation.n_members))
    first = estimate(np.arange(evaluation.n_rows), whole)
    return np.array([first, *(estimate(*member) for member in members)])
