"""The out-of-fold answers of a rule and of the best member, and their scores."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.metrics import check_scoring

from skcombine._arguments import check_sample_weight, is_number
from skcombine._combiners.cross_validation import Fold
from skcombine._combiners.training import Training
from skcombine._combiners.validation import Validation
from skcombine._decision import floors_at
from skcombine._inputs import take_rows
from skcombine._labels import choose_reject_label, with_reject_label
from skcombine._lead import Lead, decide
from skcombine._messages import add_note, show
from skcombine._scoring import Replay
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine.metrics import _RejectScorer
from skcombine.rules import Vote
from skcombine.rules._base import engine_of, weight_argument

_MOST_CANDIDATES = 50  # members that a scorer is applied to, on each fold
_NOBODY = -1
_LARGEST_MARGIN = 15  # beyond it, probabilities round to 1 and lose their order


class Answers(NamedTuple):
    """What was answered on some rows of X, which may repeat."""

    classes: Array
    rows: Indices
    codes: Array  # "no class" for an abstention
    proba: Floats  # without columns, if the scorer is sure not to read it
    is_cast: Mask  # False where a default stands in for a missing vote

    def take(self, places: Mask) -> "Answers":
        """Select some of the answers."""
        columns: Any = (column[places] for column in self[1:])
        return Answers(self.classes, *columns)


def _joined(parts: list[Answers]) -> Answers:
    classes, *columns = zip(*parts, strict=True)
    return Answers(classes[0], *map(np.concatenate, columns))


class Scorer:
    """Applies ``scoring`` to answers that are already known."""

    def __init__(
        self, scoring: Any, alpha: Any, X: Data, y: Array, weight: Any
    ) -> None:
        self.X, self.y, self.name = X, y, "accuracy" if scoring is None else scoring
        self.name = self.name if isinstance(self.name, str) else show(self.name)
        self.scorer = (
            None if self.name == "accuracy" else check_scoring(scoring=scoring)
        )
        self.weight = None if weight is None else check_sample_weight(weight, len(y))
        # Other scorers would take the reject label for one more class.
        self.sees_abstentions = isinstance(scoring, _RejectScorer)
        self.alpha = alpha if self.sees_abstentions else None
        self.ignores_alpha = alpha is not None and not self.sees_abstentions

    def score(self, answers: Answers) -> float:
        """Score some answers."""
        classes, rows, codes = answers.classes, answers.rows, answers.codes
        y, weight = self.y[rows], None if self.weight is None else self.weight[rows]
        if weight is not None and not weight.any():
            raise ValueError("sample_weight is zero on all the rows that are scored.")
        if self.scorer is None:
            return float(np.average(classes[codes] == y, weights=weight))
        reject_label, labels = choose_reject_label("auto", classes), classes
        if self.alpha is not None:
            labels = with_reject_label(classes, reject_label)
        # Metrics refuse a column for a class that these rows lack.
        is_kept = np.isin(classes, y)
        is_kept |= self.sees_abstentions or is_kept.sum() < 2
        X, proba = take_rows(self.X, rows), partial(_among, answers.proba, is_kept)
        replay = Replay(X, classes[is_kept], lambda: labels[codes], proba)
        replay.reject_label_ = reject_label
        with add_note(f"compare_rules was applying scoring={self.name}."):
            score = self.scorer(replay, X, y, **weight_argument(weight))
        if not is_number(score) or math.isnan(score):
            raise ValueError(f"scoring must give one number; got {show(score)}.")
        return float(score)

    def if_defined(self, answers: Answers) -> float:
        """Score some answers, or give NaN if they lack what the metric needs."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.score(answers)
        except ValueError:
            return math.nan


def _among(proba: Floats, is_kept: Mask) -> Floats:
    if is_kept.all():
        return proba
    kept = proba[:, is_kept] + np.finfo(float).tiny
    return kept / kept.sum(axis=1, keepdims=True)


def rule_answers(training: Training, folds: list[Fold], scorer: Scorer) -> Answers:
    """Fit a rule on each fold, and let it answer the test rows."""
    floors, parts = floors_at(scorer.alpha, training.panel.classes, training.rule), []
    for fold in folds:
        rule, table = fold.fit(training.rule)
        engine, proba = engine_of(rule, table), np.empty((len(table), 0))
        codes = decide(engine.lead(table), floors)
        if scorer.scorer is not None:
            proba = engine.probabilities(table)
        rows = fold.validation.rows[fold.tested]
        parts.append(Answers(table.classes, rows, codes, proba, table.has_vote()))
    return _joined(parts)


def best_member(
    labelled: Sequence[Fold], richest: Sequence[Fold], scorer: Scorer
) -> tuple[Answers, Counter[str]]:
    """Let the best member on each fold's training rows answer its test rows."""
    parts, chosen = [], Counter[str]()
    for pair in zip(labelled, richest, strict=True):
        votes, scores = (fold.part(fold.taught) for fold in pair)
        members = _most_accurate(votes)[: _MOST_CANDIDATES if scorer.scorer else 1]
        found = [scorer.if_defined(_alone(m, votes, scores, scorer)) for m in members]
        best = members[np.nan_to_num(found, nan=-np.inf).argmax()]
        votes, scores = (fold.part(fold.tested) for fold in pair)
        parts.append(_alone(best, votes, scores, scorer))
        chosen[votes.table.member_names[best]] += 1
    return _joined(parts), chosen


def no_member(folds: Sequence[Fold], scorer: Scorer) -> Answers:
    """Answer as a member that never votes would, which takes no look at a row."""
    parts = (fold.part(fold.tested) for fold in folds)
    return _joined([_alone(_NOBODY, votes, votes, scorer) for votes in parts])


def _most_accurate(validation: Validation) -> Indices:
    """Order the members by what their votes add to answering the commonest class."""
    table, truth = validation.table.as_votes(), validation.truth
    rows, members, codes = table.triples()
    lift = 1.0 * (codes == truth[rows]) - (
        table.panel.class_counts.argmax() == truth[rows]
    )
    lifts = np.bincount(
        members, lift * validation.weight[rows], len(table.member_names)
    )
    return np.argsort(-lifts, kind="stable")


def _alone(
    member: int, votes: Validation, scores: Validation, scorer: Scorer
) -> Answers:
    """Give the answers of one member, with the classes' shares where it has no vote."""
    table, panel, n_classes = scores.table, votes.table.panel, votes.table.n_classes
    rows, members, cast = votes.table.as_votes().triples()
    rows, cast = rows[members == member], cast[members == member]
    codes = np.full(len(table), panel.class_counts.argmax(), cast.dtype)
    is_cast = np.zeros(len(table), bool)
    codes[rows], is_cast[rows] = cast, True
    if scorer.scorer is None:
        return Answers(
            panel.classes, votes.rows, codes, np.empty((len(codes), 0)), is_cast
        )
    if table.holds_votes:
        proba = 1.0 * (codes[:, None] == np.arange(n_classes))
    elif table.panel.levels and table.panel.levels[member] == "score":
        margins = table.by_member[member] - table.by_member[member].mean(
            1, keepdims=True
        )
        largest = np.fmax.reduce(np.abs(margins), axis=None, initial=_LARGEST_MARGIN)
        proba = special.softmax(margins * _LARGEST_MARGIN / largest, axis=1)
    else:
        proba = table.by_member[member]
    proba = np.where(is_cast[:, None] & ~np.isnan(proba), proba, panel.frequencies)
    if scorer.alpha is not None:
        # A named alpha is a share of the votes, and a member alone has them all.
        is_named = isinstance(scorer.alpha, str)
        support = np.maximum(proba[np.arange(len(codes)), codes], is_named)
        floors = floors_at(1.0 if is_named else scorer.alpha, panel.classes, Vote())
        codes = decide(Lead(codes, is_cast, support), floors)
    return Answers(panel.classes, votes.rows, codes, proba, is_cast)
