"""Scoring answers that are already known, and telling a real gain from chance."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn.metrics import check_scoring, make_scorer, recall_score

from skcombine._checks import add_note, show
from skcombine._labels import Codec, choose_reject_label, distinct, with_reject_label
from skcombine._scoring import Replay, check_scorer, try_named_scorer
from skcombine._sklearn import take_rows, with_zero_division
from skcombine._types import Array, Data, Floats, Indices
from skcombine.metrics import _RejectScorer
from skcombine.rules._base import weight_argument

_MOST_BLOCKS = 30
_IMAGINED_VOTES = 30  # at the mean score, so that a few lucky votes cannot win
NO_GAIN = 1e-9


class Answers(NamedTuple):
    """What an ensemble or a member answered on some rows of X, which may repeat."""

    classes: Array
    rows: Indices
    codes: Array  # "no class" for an abstention
    forced: Array  # what it answers if it has to
    proba: Callable[[], Floats]  # (rows, classes), which is large and seldom read

    def take(self, part: Any) -> "Answers":
        """Select some of the answers."""
        classes, rows, codes, forced, proba = self
        return Answers(
            classes, rows[part], codes[part], forced[part], lambda: proba()[part]
        )


def joined(parts: Sequence[Answers]) -> Answers:
    """Put answers end to end."""
    classes, *columns, probas = zip(*parts, strict=True)
    rows, codes, forced = map(np.concatenate, columns)
    proba = cache(lambda: np.concatenate([read() for read in probas]))
    return Answers(classes[0], rows, codes, forced, proba)


class Scorer:
    """Applies ``scoring``, or accuracy if that is None, to `Answers` on rows of X.

    Make it before any member is paid for, since it refuses an unsuitable scoring.
    With ``drops_classes``, the metric is not shown a class that the scored rows lack.
    """

    def __init__(
        self,
        scoring: Any,
        X: Data,
        y: Array,
        weight: Floats | None = None,
        drops_classes: bool = False,
    ) -> None:
        self.labels = distinct(y)
        if scoring is not None:
            check_scorer(scoring)
            try_named_scorer(scoring, self.labels)
        self.scoring = scoring
        self.scorer = _without_warnings(scoring or "accuracy")
        self.X = X
        self.y = y
        self.weight = weight
        self.is_accuracy = scoring in (None, "accuracy")
        # Other scorers would take the reject label for one more class.
        self.sees_abstentions = isinstance(scoring, _RejectScorer)
        self.drops_classes = drops_classes and not self.sees_abstentions
        self.has_read_proba = False
        # Metrics sort text slowly, and one given by its name needs only its order.
        is_by_order = isinstance(scoring, str) and isinstance(y[0], str)
        self.places = Codec(self.labels).encode(y) if is_by_order else None

    def score(self, answers: Answers) -> float:
        """Score some answers, or raise with the reason."""
        classes = answers.classes
        rows = answers.rows
        if self.places is None:
            y = self.y[rows]
        else:
            known = np.union1d(classes, self.labels)
            y = known.searchsorted(self.labels)[self.places[rows]]
            classes = known.searchsorted(classes)
        labels = classes[answers.forced]
        weight = None if self.weight is None else self.weight[rows]
        if not np.any(len(rows) if weight is None else weight):
            raise ValueError("sample_weight is zero on all the rows that are scored.")
        if self.is_accuracy:
            return float(np.average(labels == y, weights=weight))
        reject_label = choose_reject_label("auto", classes)
        if self.sees_abstentions:
            labels = with_reject_label(classes, reject_label)[answers.codes]
        is_kept = np.isin(classes, y) if self.drops_classes else np.True_
        drops = 2 <= is_kept.sum() < len(classes)

        def proba() -> Floats:
            self.has_read_proba = True
            if not drops:
                return answers.proba()
            kept = answers.proba()[:, is_kept] + np.finfo(float).tiny
            return kept / kept.sum(axis=1, keepdims=True)

        is_whole = np.array_equal(rows, np.arange(len(self.y)))
        X = self.X if is_whole else take_rows(self.X, rows)
        replay = Replay(X, classes[is_kept] if drops else classes, labels.copy, proba)
        replay.reject_label_ = reject_label
        with add_note(f"This came from applying scoring={show(self.scoring)}."):
            return replay.score_by(self.scorer, y, **weight_argument(weight))

    def if_defined(self, answers: Answers) -> float:
        """Score some answers, or give NaN if they lack what the metric needs."""
        y = self.y[answers.rows]
        if (y == y[:1]).all() and not (self.is_accuracy or self.sees_abstentions):
            return math.nan  # most metrics compare classes
        try:
            return self.score(answers)
        except ValueError:
            return math.nan

    def jackknife(self, answers: Answers, groups: Array | None = None) -> Floats:
        """Give the scores without each of up to 30 random blocks of rows.

        A group stays in one block, and so does a row that is answered twice.
        """
        units = answers.rows if groups is None else groups[answers.rows]
        kinds, unit = np.unique(units, return_inverse=True)
        blocks = np.random.default_rng(0).permutation(len(kinds)) % _MOST_BLOCKS
        parts = (answers.take(blocks[unit] != block) for block in np.unique(blocks))
        return np.array([*map(self.if_defined, parts)])


def _without_warnings(scoring: Any) -> Any:
    """Give a scorer that does not warn where a member's few rows lack a class."""
    if scoring == "balanced_accuracy":  # the mean recall of the classes that occur
        return make_scorer(
            recall_score, average="macro", pos_label=None, zero_division=np.nan
        )
    return with_zero_division(check_scoring(scoring=scoring))


def margin_of(jackknife: Floats, tail: float, if_constant: float = math.nan) -> float:
    """Give half the width of an interval, from jackknife scores or their differences.

    ``if_constant`` stands in for a standard error of zero. NaN means no interval.
    """
    freedom = len(jackknife) - 1
    error = np.sqrt(freedom * jackknife.var())
    return float(stats.t.isf(tail, freedom) * (if_constant if error < 1e-12 else error))


def accuracy_interval(wins: int, losses: int, n_rows: int) -> list[float] | None:
    """Widen Wald's interval so that it holds 0 wherever McNemar's test is in doubt."""
    n_differing = wins + losses
    lead = wins - losses
    if not n_differing:
        return None
    half = 1.96 * math.sqrt(n_differing - lead**2 / n_rows)
    exact = stats.binomtest(wins, n_differing).proportion_ci()
    ends = [lead - half, lead + half, *(n_differing * (2 * end - 1) for end in exact)]
    return [max(-1.0, min(ends) / n_rows), min(1.0, max(ends) / n_rows)]


@np.errstate(divide="ignore", invalid="ignore")
def wilson_interval(share: Any, n_rows: Any, z: float) -> Floats:
    """Give the (2, ...) ends of Wilson's intervals for shares, at the quantile z."""
    pull = z**2 / n_rows
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return np.array(
        [np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)]
    )


def best_first(scores: Any, n_votes: Any, are_shares: bool) -> Indices:
    """Order the members by their scores, allowing for few votes. NaN comes last."""
    scores = np.array(scores, float)
    n_votes = np.where(np.isnan(scores), 0, n_votes)
    if are_shares:
        merit = wilson_interval(scores, n_votes, 1.96)[0]
    else:
        mean = np.nansum(scores * n_votes) / max(n_votes.sum(), 1)
        merit = (scores - mean) * n_votes / (n_votes + _IMAGINED_VOTES)
    return np.argsort(-merit, kind="stable")


def verdict(gain: float, interval: Sequence[float] | None) -> str:
    """Give the verb for a gain over the best member, from the gain's interval."""
    if interval and interval[0] > 0:
        return "beats"
    return "does not clearly beat" if gain > NO_GAIN else "does not beat"
