"""Choosing and weighting members for the user's own metric."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special
from sklearn.metrics import check_scoring

from skcombine._checks import add_note, check_count, check_number, is_word, show
from skcombine._data.outputs import OutputTable, Panel
from skcombine._decision import TIE_SLACK, lead_in
from skcombine._scoring import Replay, check_scorer
from skcombine._sklearn import take_rows
from skcombine._types import Data, Floats, Indices, Mask
from skcombine.metrics import _roc_auc
from skcombine.rules._base import Engine, LearningRule, weight_argument
from skcombine.rules._linear import mean_form

_MOST_TRIALS = 1_000_000
_EPSILON = np.finfo(np.float64).eps  # where scikit-learn's log loss clips


class GreedySelection(LearningRule):
    """Average the members' probabilities with the weights that suit your metric.

    This is the ensemble selection of Caruana and others (2004). Each step adds one
    more copy of the member that gives the mean the best score on the validation rows;
    if several do equally well, the lowest log loss decides. The earliest of the best
    steps is kept. Members that were never added have weight 0, and are not asked when
    predicting. A missing member is left out of the mean.

    The metric is computed once for each member at each step, and more than a million
    such trials are refused.

    Parameters
    ----------
    scoring : str or callable, default="neg_log_loss"
        A scikit-learn scoring name, or a `scorer(estimator, X, y)`, where higher is
        better. It sees your own labels, and `sample_weight` if the rows have weights.
        Its estimator has `predict`, `predict_proba` and `decision_function` (the log
        odds) for that X alone, and never abstains. Names such as "f1" take the label 1
        as positive; for other labels, use `make_scorer` with `pos_label`.
    max_members : int, default=None
        The most members that may have a weight. None sets no limit.
    n_steps : int, default=40
        How many copies are added in all. More steps allow finer weights.

    Attributes
    ----------
    weights_ : ndarray of shape (n_members,)
        Each member's share of the mean. They sum to 1.

    Examples
    --------
    Each of the first two members is fooled by one row, and the third by all:

    >>> import numpy as np
    >>> from skcombine import rules
    >>> spam = np.array([[0.6, 0.1, 0.9], [0.1, 0.6, 0.9], [0.5, 0.5, 0.1]])
    >>> outputs = rules.Outputs(np.dstack([1 - spam, spam]), classes=["ham", "spam"])
    >>> rules.GreedySelection("roc_auc").fit(outputs, [0, 0, 1]).weights_
    array([0.5, 0.5, 0. ])
    """

    level = "probability"
    _member_arrays = ("weights_",)

    def __init__(
        self,
        scoring: str | Callable[..., float] = "neg_log_loss",
        max_members: int | None = None,
        n_steps: int = 40,
    ) -> None:
        self.scoring = scoring
        self.max_members = max_members
        self.n_steps = n_steps

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Add members one at a time, keep the best step's weights."""
        rows = self._rows_to_learn_from(table, weight)
        score_of = self._metric(table, rows, truth[rows], weight[rows])
        scores = np.nan_to_num(table.by_member.mT.take(rows, axis=2), copy=False)
        counts = np.zeros(len(scores))
        total = np.zeros_like(scores[0])
        steps = []
        step_scores = []
        for _ in range(self.n_steps):
            is_full = np.count_nonzero(counts) == self.max_members
            members = np.flatnonzero(counts) if is_full else np.arange(len(counts))
            score, likelihood = np.array(
                [score_of(total + scores[m]) for m in members]
            ).T
            # On accuracy and its kin most steps tie, and the search would stall.
            best = _is_best(np.where(_is_best(score), likelihood, -np.inf)).argmax()
            counts[members[best]] += 1
            total += scores[members[best]]
            steps.append(counts / counts.sum())
            step_scores.append(score[best])
        self.weights_: Floats = steps[_is_best(np.array(step_scores)).argmax()]

    def _check_arguments(self, panel: Panel) -> None:
        check_scorer(self.scoring)
        if self.max_members is not None:
            check_count("max_members", self.max_members)
        check_count("n_steps", self.n_steps, most=_MOST_TRIALS // len(panel.names))

    def _engine(self, table: OutputTable) -> Engine:
        return mean_form(self.weights_, table)

    def _member_weights(self, panel: Panel) -> Floats:
        return self.weights_

    def _metric(
        self, table: OutputTable, rows: Indices, truth: Indices, weight: Floats
    ) -> Callable[[Floats], tuple[float, float]]:
        """Map summed (classes, rows) probabilities to the score and log likelihood.

        The sum is overwritten on the rows that have no vote.
        """
        scorer = check_scoring(scoring=self.scoring)
        X = take_rows(table.by_row if table.X is None else table.X, rows)
        classes = table.classes
        params = weight_argument(None if (weight == 1).all() else weight)
        true_cells = truth * len(truth) + np.arange(len(truth))

        def score_of(total: Floats) -> tuple[float, float]:
            sums = total.sum(axis=0)
            (silent,) = np.nonzero(sums <= 0)
            total[:, silent] = table.panel.frequencies[:, None]
            sums[silent] = 1
            of_truth = np.maximum(total.take(true_cells) / sums, _EPSILON)
            likelihood = np.average(np.log(of_truth), weights=weight)
            # Unlike scikit-learn's, this log loss is defined when y lacks a class.
            if is_word(self.scoring, "neg_log_loss"):
                return likelihood, likelihood
            proba = (total / sums).T
            if is_word(self.scoring, "roc_auc") and len(classes) == 2 and np.ptp(truth):
                return _roc_auc(proba[:, 1], truth == 1, weight), likelihood
            blend = _Blend(
                X, classes, lambda: classes[lead_in(proba.T).winner], lambda: proba
            )
            with add_note(
                f"GreedySelection was applying scoring={show(self.scoring)} to the "
                "validation rows and their sample_weight, if any. The default scoring "
                "works on any rows."
            ):
                score = scorer(blend, X, classes[truth], **params)
                wanted = "one finite number, for which y may need every class"
                check_number("The result of scoring", score, math.isfinite, wanted)
            return score, likelihood

        return score_of


class _Blend(Replay):
    """A candidate blend, which also serves scorers that ask for a margin."""

    def decision_function(self, X: Data) -> Floats:
        log_odds = special.logit(self.predict_proba(X).clip(_EPSILON, 1 - _EPSILON))
        return log_odds[:, 1] if len(self.classes_) == 2 else log_odds


def _is_best(scores: Floats) -> Mask:
    return scores >= scores.max() - TIE_SLACK * abs(scores.max())
