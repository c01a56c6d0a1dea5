"""Scoring the ensemble, its members and a constant answer from one run."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.metrics import check_scoring

from skcombine._arguments import is_number
from skcombine._decision import Outcome
from skcombine._inputs import take_rows
from skcombine._labels import with_reject_label
from skcombine._messages import add_note, show
from skcombine._scoring import Replay
from skcombine._types import Array, Codes, Data, Floats, Indices
from skcombine.inspection._evaluation import Evaluation
from skcombine.metrics import _RejectScorer

_MOST_CONSTANTS = 50
# A scorer reads every row for every member, however few votes there are.
_MOST_SCORED, _MOST_SCORED_PER_VOTE = 20_000_000, 10


class Scores(NamedTuple):
    """Everything that a report scores. None is undefined, or past a limit."""

    ensemble: float
    constant: float
    constant_class: int
    members: list[float | None]
    without: list[float | None]
    accuracies_without: list[float | None]
    ensemble_on: Callable[[Indices], float | None]


def scores_of(run: Evaluation, X: Data, scoring: Any) -> Scores:
    """Score everything by ``scoring``, or by accuracy if that is None."""
    counts = np.bincount(run.truth, minlength=run.n_classes)[: run.n_classes]
    if scoring is None:
        accuracies = _accuracies_without(run, None)
        return Scores(
            float(run.is_right.mean()),
            float(counts.max() / run.n_rows),
            int(counts.argmax()),
            [*map(share, run.n_right, run.n_votes)],
            accuracies,
            accuracies,
            lambda rows: share(run.is_right[rows].sum(), len(rows)),
        )
    scorer = _Scorer(run, X, scoring)
    with add_note(f"ensemble_report was applying scoring={show(scoring)}."):
        ensemble = scorer.score(scorer.answers, lambda: run.proba)
    is_affordable = len(run.names) * run.n_rows <= max(
        _MOST_SCORED, _MOST_SCORED_PER_VOTE * run.n_votes.sum()
    )
    accuracies = _accuracies_without(run, scorer if is_affordable else None)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CONSTANTS].tolist()
    # A constant answer, or a member with a few votes, leaves many metrics undefined.
    with warnings.catch_warnings(action="ignore"):
        constants = {code: scorer.of_constant(code, counts) for code in commonest}
        members = [*map(scorer.of_member, range(len(run.names)))]
        without: list[float | None] = [None] * len(run.names)
        if is_affordable and accuracies[0] is not None:
            without = scorer.without_each()
    best = max(constants, key=constants.__getitem__)
    return Scores(
        ensemble,
        constants[best],
        best,
        members,
        without,
        accuracies,
        scorer.of_ensemble,
    )


def share(part: Any, whole: Any) -> float | None:
    """Divide, unless there is nothing to take a share of."""
    return float(part / whole) if whole else None


def _accuracies_without(run: Evaluation, scorer: "_Scorer | None") -> list[Any]:
    """Give the accuracy without each member, and let the scorer keep the outcomes."""
    if (omissions := run.omissions()) is None:
        return [None] * len(run.names)
    n_right = np.full(len(run.names), float(run.is_right.sum()))
    for omitted in omissions:
        rows, outcome = omitted.rows, run.outcome(omitted)
        gained = 1.0 * (outcome.forced == run.truth[rows]) - run.is_right[rows]
        n_right += np.bincount(omitted.members, gained, len(n_right))
        if scorer is not None:
            scorer.keep(rows, omitted.members, outcome)
    return (n_right / run.n_rows).tolist()


class _Scorer:
    """Applies a scikit-learn scorer to answers that are already known."""

    def __init__(self, run: Evaluation, X: Data, scoring: Any) -> None:
        self.run, self.X, self.scorer = run, X, check_scoring(scoring=scoring)
        # Other scorers would take the reject label for one more class.
        self.sees_abstentions = isinstance(scoring, _RejectScorer)
        self.answers = run.answers if self.sees_abstentions else run.forced
        self.labels = run.classes
        if self.sees_abstentions:
            self.labels = with_reject_label(
                run.classes, run.view.combiner.reject_label_
            )
        self.reads_proba = False
        self.kept: list[tuple[Array, ...]] = []

    def score(
        self, answers: Codes, proba: Callable[[], Floats], rows: Indices | None = None
    ) -> float:
        def read_proba() -> Floats:
            self.reads_proba = True
            return proba()

        X, y = self.X, self.run.y
        if rows is not None and len(rows) < len(y):
            X, y = take_rows(X, rows), y[rows]
        replay = Replay(X, self.run.classes, lambda: self.labels[answers], read_proba)
        replay.reject_label_ = self.run.view.combiner.reject_label_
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

    def of_ensemble(self, rows: Indices) -> float | None:
        return self.if_defined(self.answers[rows], lambda: self.run.proba[rows], rows)

    def of_constant(self, code: int, counts: Indices) -> float:
        n_rows = self.run.n_rows
        frequencies = (
            counts / counts.sum() if counts.any() else 1 / len(counts) + counts
        )
        answers = np.full(n_rows, code, self.answers.dtype)
        return self.score(answers, partial(np.tile, frequencies, (n_rows, 1)))

    def of_member(self, member: int) -> float | None:
        rows, votes = self.run.member_votes[member]

        def proba() -> Floats:
            if self.run.outputs.holds_votes:
                return 1.0 * (votes[:, None] == np.arange(self.run.n_classes))
            scores = self.run.outputs.by_member[member, rows]
            are_margins = scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1)
            return special.softmax(scores, axis=1) if are_margins else scores

        return self.if_defined(votes, proba, rows)

    def keep(self, rows: Indices, members: Indices, outcome: Outcome) -> None:
        answers = outcome.answers if self.sees_abstentions else outcome.forced
        proba = outcome.proba if self.reads_proba else np.empty((len(rows), 0))
        self.kept.append((rows, members, answers, proba))

    def without_each(self) -> list[float | None]:
        n_members, everywhere = len(self.run.names), np.arange(self.run.n_rows)
        if not self.kept:
            return [self.of_ensemble(everywhere)] * n_members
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
                lambda: patched(self.run.proba, proba, cells),
                everywhere,
            )

        return [*map(without, np.split(np.argsort(members, kind="stable"), ends[:-1]))]
