"""Scoring the ensemble, its members and a constant answer from one evaluation."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.metrics import check_scoring

from skcombine._arguments import is_number
from skcombine._decision import Outcome
from skcombine._inputs import take_rows
from skcombine._labels import with_reject_label
from skcombine._messages import add_note, show
from skcombine._scoring import Replay
from skcombine._types import Array, Codes, Data, Floats, Indices
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._report.gap import accuracy_interval, jackknife_interval
from skcombine.inspection._shares import share
from skcombine.metrics import _RejectScorer, make_reject_scorer

_MOST_CONSTANTS = 50
# A scorer reads every row for every member, however few votes there are.
_MOST_SCORED, _MOST_SCORED_PER_VOTE = 20_000_000, 10


#: The ensemble's score on a member's rows, and an interval for its lead there.
Comparison: TypeAlias = tuple[float | None, list[float] | None]


class Scores(NamedTuple):
    """Everything that a report scores. None is undefined, or past a limit."""

    ensemble: float
    constant: float
    constant_class: int
    members: list[float | None]
    without: list[float | None]
    accuracies_without: list[float | None]
    against: Callable[[int], Comparison]


def scores_of(evaluation: Evaluation, X: Data, scoring: Any) -> Scores:
    """Score everything by ``scoring``, or by accuracy if that is None."""
    n_members, n_classes = evaluation.n_members, evaluation.n_classes
    counts = np.bincount(evaluation.truth, minlength=n_classes)[:n_classes]
    if scoring is None:
        accuracies = _accuracies_without(evaluation, None)
        return Scores(
            float(evaluation.is_right.mean()),
            float(counts.max() / evaluation.n_rows),
            int(counts.argmax()),
            [*map(share, evaluation.n_right_alone, evaluation.n_votes)],
            accuracies,
            accuracies,
            partial(_accuracy_against, evaluation),
        )
    scorer = OutcomeScorer(evaluation, X, scoring)
    with add_note(f"ensemble_report was applying scoring={show(scoring)}."):
        ensemble = scorer.score(scorer.answers, lambda: evaluation.proba)
    most_scored = max(_MOST_SCORED, _MOST_SCORED_PER_VOTE * evaluation.n_votes.sum())
    is_affordable = n_members * evaluation.n_rows <= most_scored
    accuracies = _accuracies_without(evaluation, scorer if is_affordable else None)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CONSTANTS].tolist()
    # A constant answer, or a member with a few votes, leaves many metrics undefined.
    with warnings.catch_warnings(action="ignore"):
        constants = {code: scorer.of_constant(code, counts) for code in commonest}
        members = [*map(scorer.of_member, range(n_members))]
        without: list[float | None] = [None] * n_members
        if is_affordable and accuracies[0] is not None:
            without = scorer.without_each()
    best = max(constants, key=constants.__getitem__)
    against: Callable[[int], Comparison] = scorer.against
    if scoring == "accuracy":
        against = partial(_accuracy_against, evaluation)
    return Scores(
        ensemble, constants[best], best, members, without, accuracies, against
    )


def _accuracy_against(evaluation: Evaluation, member: int) -> Comparison:
    wins, losses = evaluation.wins_and_losses(member)
    n_right, n_rows = evaluation.n_right_alone[member], int(evaluation.n_votes[member])
    return share(n_right + wins - losses, n_rows), accuracy_interval(
        wins, losses, n_rows
    )


def _accuracies_without(
    evaluation: Evaluation, scorer: "OutcomeScorer | None"
) -> list[Any]:
    """Give the accuracy without each member, and let the scorer keep the outcomes."""
    if (omissions := evaluation.omissions()) is None:
        return [None] * evaluation.n_members
    n_right = np.full(evaluation.n_members, float(evaluation.is_right.sum()))
    for omitted in omissions:
        rows, outcome = omitted.rows, evaluation.outcome(omitted)
        gained = (
            1.0 * (outcome.forced == evaluation.truth[rows]) - evaluation.is_right[rows]
        )
        n_right += np.bincount(omitted.members, gained, len(n_right))
        if scorer is not None:
            scorer.keep(rows, omitted.members, outcome)
    return (n_right / evaluation.n_rows).tolist()


class OutcomeScorer:
    """Applies a scikit-learn scorer to answers that are already known."""

    def __init__(self, evaluation: Evaluation, X: Data, scoring: Any) -> None:
        self.evaluation, self.X = evaluation, X
        self.scorer = check_scoring(scoring=scoring)
        self.reject_label = evaluation.view.combiner.reject_label_
        # Other scorers would take the reject label for one more class.
        self.sees_abstentions = isinstance(scoring, _RejectScorer)
        self.answers, self.labels = evaluation.forced, evaluation.classes
        if self.sees_abstentions:
            self.answers = evaluation.answers
            self.labels = with_reject_label(evaluation.classes, self.reject_label)
        self.reads_proba = False
        self.kept: list[tuple[Array, ...]] = []

    def score(
        self, answers: Codes, proba: Callable[[], Floats], rows: Indices | None = None
    ) -> float:
        def read_proba() -> Floats:
            self.reads_proba = True
            return proba()

        X, y, classes = self.X, self.evaluation.y, self.evaluation.classes
        if rows is not None and len(rows) < len(y):
            X, y = take_rows(X, rows), y[rows]
        replay = Replay(X, classes, lambda: self.labels[answers], read_proba)
        replay.reject_label_ = self.reject_label
        score = self.scorer(replay, X, y)
        if not is_number(score) or math.isnan(score):
            raise ValueError(
                f"scoring must give one number; got {show(score)}. Check that y holds "
                "every class that the metric needs."
            )
        return float(score)

    def if_defined(
        self, answers: Codes, proba: Callable[[], Floats], rows: Indices
    ) -> float | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.score(answers, proba, rows) if len(rows) else None
        except ValueError:  # these rows lack a class
            return None

    def of_constant(self, code: int, counts: Indices) -> float:
        n_rows = self.evaluation.n_rows
        shares = counts / counts.sum() if counts.any() else 1 / len(counts) + counts
        answers = np.full(n_rows, code, self.answers.dtype)
        return self.score(answers, partial(np.tile, shares, (n_rows, 1)))

    def of_member(self, member: int) -> float | None:
        return self._of_member(member)(slice(None))

    def against(self, member: int) -> Comparison:
        score = self._beside(member)(slice(None))
        if not (self.sees_abstentions and "min_coverage" in repr(self.scorer)):
            return score, self.interval(member)
        if min(score or 0, self.of_member(member) or 0) <= 0:
            return score, None
        # That score jumps at its floor, so the jackknife runs without the floor.
        smooth = OutcomeScorer(
            self.evaluation, self.X, make_reject_scorer(min_coverage=1e-9)
        )
        return score, smooth.interval(member)

    def interval(self, member: int) -> list[float] | None:
        ours, theirs = self._beside(member), self._of_member(member)

        def gap_on(part: Indices) -> float | None:
            first, second = ours(part), theirs(part)
            return None if first is None or second is None else first - second

        rows, _ = self.evaluation.member_votes[member]
        return jackknife_interval(gap_on, self.evaluation.truth[rows])

    def _beside(self, member: int) -> Callable[[Any], float | None]:
        rows, _ = self.evaluation.member_votes[member]
        if anew := self.evaluation.outcome_beside(member):
            return self._on_part(rows, self._seen(anew), lambda: anew.proba)
        return self._on_part(
            rows, self.answers[rows], lambda: self.evaluation.proba[rows]
        )

    def _of_member(self, member: int) -> Callable[[Any], float | None]:
        return self._on_part(
            self.evaluation.member_votes[member][0],
            self.evaluation.member_answers(member, self.sees_abstentions),
            lambda: self.evaluation.member_outcome(member)[1].proba,
        )

    def _on_part(
        self, rows: Indices, answers: Codes, proba: Callable[[], Floats]
    ) -> Callable[[Any], float | None]:
        """Make a function that scores any part of the answers on these rows."""
        once = cache(proba)
        return lambda part: self.if_defined(
            answers[part], lambda: once()[part], rows[part]
        )

    def _seen(self, outcome: Outcome) -> Codes:
        return outcome.answers if self.sees_abstentions else outcome.forced

    def keep(self, rows: Indices, members: Indices, outcome: Outcome) -> None:
        proba = outcome.proba if self.reads_proba else np.empty((len(rows), 0))
        self.kept.append((rows, members, self._seen(outcome), proba))

    def without_each(self) -> list[float | None]:
        n_members = self.evaluation.n_members
        everywhere = np.arange(self.evaluation.n_rows)
        if not self.kept:
            whole = self.if_defined(
                self.answers, lambda: self.evaluation.proba, everywhere
            )
            return [whole] * n_members
        rows, members, answers, proba = map(
            np.concatenate, zip(*self.kept, strict=True)
        )
        ends = np.cumsum(np.bincount(members, minlength=n_members))

        def patched(whole: Array, changes: Array, cells: Indices) -> Array:
            whole = whole.copy()
            whole[rows[cells]] = changes[cells]
            return whole

        def without(cells: Indices) -> float | None:
            return self.if_defined(
                patched(self.answers, answers, cells),
                lambda: patched(self.evaluation.proba, proba, cells),
                everywhere,
            )

        return [*map(without, np.split(np.argsort(members, kind="stable"), ends[:-1]))]
