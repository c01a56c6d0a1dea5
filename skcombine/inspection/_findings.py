"""The numbers of a report, in the layout that `ensemble_report` documents."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.stats import binomtest

from skcombine._types import Floats, Mask
from skcombine.inspection._diversity import count_both
from skcombine.inspection._evaluation import Evaluation
from skcombine.theory import majority_accuracy, majority_bounds

Findings: TypeAlias = dict[str, Any]


def findings_of(evaluation: Evaluation) -> Findings:
    """Work out everything that a report says, in built-in types."""
    coverage, selective_accuracy = evaluation.at_alpha()
    return {
        "combiner": type(evaluation.combiner).__name__,
        "n_rows": evaluation.n_rows,
        "n_classes": evaluation.n_classes,
        "accuracy": float(evaluation.is_right.mean()),
        "plain_vote_accuracy": evaluation.plain_vote_accuracy(),
        "any_member_accuracy": float(evaluation.oracle.any(axis=0).mean()),
        "alpha": _plain_alpha(evaluation.alpha),
        "coverage": coverage,
        "selective_accuracy": selective_accuracy,
        "best_member": _best_member(evaluation),
        "majority": _majority(evaluation),
        "members": _members(evaluation),
        "near_copies": near_copies(evaluation),
    }


def _best_member(evaluation: Evaluation) -> Findings:
    best = int(evaluation.oracle.sum(axis=1).argmax())
    wins = int(np.sum(evaluation.is_right & ~evaluation.oracle[best]))
    losses = int(np.sum(~evaluation.is_right & evaluation.oracle[best]))
    p_value = binomtest(wins, wins + losses).pvalue if wins + losses else 1
    return {
        "name": evaluation.names[best],
        "accuracy": float(evaluation.oracle[best].mean()),
        "n_only_ensemble_right": wins,
        "n_only_member_right": losses,
        "p_value": float(p_value),
        # The best of many equal members looks better than it is, by luck alone.
        "adjusted_p_value": min(
            1.0, float(p_value) * (len(evaluation.names) if losses > wins else 1)
        ),
    }


def _majority(evaluation: Evaluation) -> Findings:
    accuracies = evaluation.oracle.mean(axis=1)
    lower, upper = majority_bounds(accuracies)
    accuracy = float(np.mean(evaluation.oracle.sum(axis=0) > len(accuracies) / 2))
    return {
        "accuracy": accuracy,
        # Where a bound is attained, rounding could leave the accuracy just outside.
        "lower_bound": min(lower, accuracy),
        "upper_bound": max(upper, accuracy),
        "independent_accuracy": majority_accuracy(accuracies),
    }


def _members(evaluation: Evaluation) -> list[Findings]:
    n_right = evaluation.oracle.sum(axis=1).tolist()
    n_cast = evaluation.is_cast.sum(axis=1).tolist()
    without = evaluation.accuracies_without().tolist()
    rule = evaluation.combiner.rule_
    weights = rule._member_weights(evaluation.outputs._panel)
    discounts = getattr(rule, "discounts_", None)
    return [
        {
            "name": name,
            "accuracy": n_right[i] / evaluation.n_rows,
            "coverage": n_cast[i] / evaluation.n_rows,
            "selective_accuracy": n_right[i] / n_cast[i] if n_cast[i] else None,
            "weight": None if weights is None else float(weights[i]),
            "discount": None if discounts is None else float(discounts[i]),
            "ensemble_accuracy_without": without[i],
        }
        for i, name in enumerate(evaluation.names)
    ]


def _plain_alpha(alpha: Any) -> Any:
    if isinstance(alpha, Mapping):
        return {np.asarray(label).item(): float(alpha[label]) for label in alpha}
    if isinstance(alpha, str):
        return str(alpha)
    return None if alpha is None else float(alpha)


# Accurate members agree on most rows however unrelated they are, so near-copies must
# share their errors too.
_LEAST_AGREEMENT = 0.95
_LEAST_SHARED_ERRORS = 2 / 3


def near_copies(evaluation: Evaluation) -> list[dict[str, Any]]:
    """List the pairs that vote alike and err alike, the most alike first."""
    is_wrong = evaluation.is_cast & ~evaluation.oracle
    same_errors = np.array(
        [
            np.count_nonzero(evaluation.votes[:, rows] == votes[rows], axis=1)
            for votes, rows in zip(evaluation.votes, is_wrong, strict=True)
        ]
    )
    same_votes = same_errors + count_both(evaluation.oracle)
    agreement = same_votes / np.maximum(_count_either(evaluation.is_cast), 1)
    shared_errors = same_errors / np.maximum(_count_either(is_wrong), 1)
    is_copy = (agreement >= _LEAST_AGREEMENT) & (shared_errors >= _LEAST_SHARED_ERRORS)
    pairs = map(tuple, np.argwhere(np.triu(is_copy, 1)))
    return [
        {
            "members": [evaluation.names[member] for member in pair],
            "agreement": float(agreement[pair]),
            "shared_errors": float(shared_errors[pair]),
        }
        for pair in sorted(pairs, key=lambda pair: -agreement[pair])
    ]


def _count_either(flags: Mask) -> Floats:
    return flags.shape[1] - count_both(~flags)
