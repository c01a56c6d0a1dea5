"""The numbers of a report, in the layout that `ensemble_report` documents."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.stats import binomtest

from skcombine._combiners.base import Combiner
from skcombine._combiners.learned import LearnedCombiner
from skcombine._combiners.weighted_vote import WeightedVoteCombiner
from skcombine.inspection._pairs import near_copies
from skcombine.inspection._trial import Trial
from skcombine.theory import majority_accuracy, majority_bounds

Findings: TypeAlias = dict[str, Any]


def findings_of(trial: Trial) -> Findings:
    """Work out everything that a report says, in built-in types."""
    coverage, selective_accuracy = trial.at_alpha()
    return {
        "combiner": type(trial.combiner).__name__,
        "n_rows": trial.n_rows,
        "n_classes": trial.n_classes,
        "accuracy": float(trial.is_right.mean()),
        "plain_vote_accuracy": trial.plain_vote_accuracy(),
        "any_member_accuracy": float(trial.oracle.any(axis=0).mean()),
        "alpha": _plain_alpha(trial.alpha),
        "coverage": coverage,
        "selective_accuracy": selective_accuracy,
        "best_member": _best_member(trial),
        "majority": _majority(trial),
        "members": _members(trial),
        "near_copies": near_copies(trial),
    }


def _best_member(trial: Trial) -> Findings:
    best = int(trial.oracle.sum(axis=1).argmax())
    wins = int(np.sum(trial.is_right & ~trial.oracle[best]))
    losses = int(np.sum(~trial.is_right & trial.oracle[best]))
    p_value = binomtest(wins, wins + losses).pvalue if wins + losses else 1
    return {
        "name": trial.names[best],
        "accuracy": float(trial.oracle[best].mean()),
        "n_only_ensemble_right": wins,
        "n_only_member_right": losses,
        "p_value": float(p_value),
    }


def _majority(trial: Trial) -> Findings:
    accuracies = trial.oracle.mean(axis=1)
    lower, upper = majority_bounds(accuracies)
    accuracy = float(np.mean(trial.oracle.sum(axis=0) > len(accuracies) / 2))
    return {
        "accuracy": accuracy,
        # Where a bound is attained, rounding could leave the accuracy just outside.
        "lower_bound": min(lower, accuracy),
        "upper_bound": max(upper, accuracy),
        "independent_accuracy": majority_accuracy(accuracies),
    }


def _members(trial: Trial) -> list[Findings]:
    n_right = trial.oracle.sum(axis=1).tolist()
    n_cast = trial.is_cast.sum(axis=1).tolist()
    without = trial.accuracies_without().tolist()
    weights, discounts = _weights(trial.combiner), _discounts(trial.combiner)
    return [
        {
            "name": name,
            "accuracy": n_right[i] / trial.n_rows,
            "coverage": n_cast[i] / trial.n_rows,
            "selective_accuracy": n_right[i] / n_cast[i] if n_cast[i] else None,
            "weight": weights and weights[i],
            "discount": discounts and discounts[i],
            "ensemble_accuracy_without": without[i],
        }
        for i, name in enumerate(trial.names)
    ]


def _weights(combiner: Combiner) -> list[float] | None:
    if isinstance(combiner, WeightedVoteCombiner):
        return combiner.weights_.tolist()
    if combiner._learns:  # what it learns of a member is more than one number
        return None
    return combiner._given_weights(getattr(combiner, "weights", None)).tolist()


def _discounts(combiner: Combiner) -> list[float] | None:
    if isinstance(combiner, LearnedCombiner):
        return combiner.discounts_.tolist()
    return None


def _plain_alpha(alpha: Any) -> Any:
    if isinstance(alpha, Mapping):
        return {np.asarray(label).item(): float(alpha[label]) for label in alpha}
    if isinstance(alpha, str):
        return str(alpha)
    return None if alpha is None else float(alpha)
