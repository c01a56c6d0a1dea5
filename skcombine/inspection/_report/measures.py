"""The numbers of a report, in the layout that `ensemble_report` documents."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.stats import binomtest

from skcombine._types import Data
from skcombine.inspection._agreement import agreement_with_others, nominal_alpha
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rate import wilson
from skcombine.inspection._report.near_copies import near_copies
from skcombine.inspection._report.scores import Scores, scores_of, share
from skcombine.inspection._votes import tally
from skcombine.rules._base import engine_of
from skcombine.rules._vote import Vote
from skcombine.theory import majority_accuracy, majority_bounds

Findings: TypeAlias = dict[str, Any]

#: The keys that stay None without true labels.
LABELLED_KEYS = (
    *("accuracy", "plain_vote_accuracy", "any_member_accuracy", "selective_accuracy"),
    *("scoring", "score", "constant_score", "constant_answer"),
    *("best_member", "best_scoring_member", "majority", "near_copies"),
)
_LABELLED_MEMBER_KEYS = (
    *("accuracy", "selective_accuracy", "ensemble_accuracy_without"),
    *("score", "ensemble_score_without"),
)
_IMAGINED_VOTES = 30  # at the mean score, so that a few lucky votes cannot win


def findings_of(run: Predictions) -> Findings:
    """Work out what a report says without true labels, in built-in types."""
    counts, rule = tally(run.votes), run.view.rule
    weights = rule._member_weights(run.outputs.panel)  # noqa: SLF001
    discounts = getattr(rule, "discounts_", ())
    n_answers = np.bincount(run.answers, minlength=run.n_classes).tolist()
    return {
        "combiner": type(run.view.combiner).__name__,
        "wrapper": None
        if run.view.wrapper is None
        else type(run.view.wrapper).__name__,
        "n_rows": run.n_rows,
        "n_unlabelled": 0,
        "n_classes": run.n_classes,
        "n_votes": int(run.n_votes.sum()),
        "krippendorff_alpha": nominal_alpha(counts),
        "alpha": plain_alpha(run.decision.alpha),
        "coverage": float(np.mean(run.answers < run.n_classes)),
        **dict.fromkeys(LABELLED_KEYS),
        "per_class": {
            label: {"n_answers": n, "n_rows": None, "recall": None, "coverage": None}
            for label, n in zip(run.classes.tolist(), n_answers, strict=False)
        },
        "members": [
            {
                "name": run.names[i],
                "n_votes": len(rows),
                "coverage": len(rows) / run.n_rows,
                "agreement": agreement_with_others(counts, rows, votes),
                "weight": None if weights is None else float(weights[i]),
                "discount": float(discounts[i]) if i < len(discounts) else None,
                **dict.fromkeys(_LABELLED_MEMBER_KEYS),
            }
            for i, (rows, votes) in enumerate(run.member_votes)
        ],
    }


def labelled_findings_of(run: Evaluation, X: Data, scoring: Any) -> Findings:
    """Also work out what needs the true labels."""
    findings, scores = findings_of(run), scores_of(run, X, scoring)
    findings["scoring"] = _name_of(scoring)
    for i, member in enumerate(findings["members"]):
        member |= {
            "accuracy": share(run.n_right[i], run.n_rows),
            "selective_accuracy": share(run.n_right[i], run.n_votes[i]),
            "ensemble_accuracy_without": scores.accuracies_without[i],
            "score": scores.members[i],
            "ensemble_score_without": scores.without[i],
        }
    n_rows, n_right, n_answered = (
        np.bincount(run.truth, is_counted, run.n_classes)
        for is_counted in (None, run.answers == run.truth, run.answers < run.n_classes)
    )
    for code, of_class in enumerate(findings["per_class"].values()):
        of_class |= {
            "n_rows": int(n_rows[code]),
            "recall": share(n_right[code], n_rows[code]),
            "coverage": share(n_answered[code], n_rows[code]),
        }
    members_right = np.bincount(np.concatenate(run.right_rows), minlength=run.n_rows)
    plain_vote = engine_of(Vote(), run.votes).lead(run.votes).winner
    return findings | {
        "accuracy": float(run.is_right.mean()),
        "plain_vote_accuracy": float(np.mean(plain_vote == run.truth)),
        "any_member_accuracy": float(np.mean(members_right > 0)),
        "selective_accuracy": run.at_alpha()[1],
        "score": scores.ensemble,
        "constant_score": scores.constant,
        "constant_answer": run.classes.tolist()[scores.constant_class],
        "best_member": _best_member(run, findings),
        "best_scoring_member": _best_scoring_member(run, findings, scores),
        "majority": _majority(run, float(np.mean(members_right > len(run.names) / 2))),
        "near_copies": near_copies(run),
    }


def ranking(findings: Findings, key: str) -> list[int]:
    """Order the members by their ``key``, best first, allowing for few votes."""
    members = findings["members"]
    known = {
        i: (m[key], m["n_votes"]) for i, m in enumerate(members) if m[key] is not None
    }
    if key == "score" and findings["scoring"] not in (None, "accuracy"):
        values, counts = np.array([*known.values()]).reshape(-1, 2).T
        mean = values @ counts / max(counts.sum(), 1)
        merits = mean + (values - mean) * counts / (counts + _IMAGINED_VOTES)
        merit = dict(zip(known, merits.tolist(), strict=True))
    else:  # a share, which has a confidence interval
        merit = {i: wilson(*seen, quantile=1.96)[0] for i, seen in known.items()}
    return sorted(range(len(members)), key=lambda i: -merit.get(i, -np.inf))


def plain_alpha(alpha: Any) -> Any:
    """Give any form of alpha in built-in types."""
    if isinstance(alpha, Mapping):
        return {np.asarray(label).item(): float(alpha[label]) for label in alpha}
    if isinstance(alpha, str):
        return str(alpha)
    return None if alpha is None else float(alpha)


def _best_member(run: Evaluation, findings: Findings) -> Findings:
    best = ranking(findings, "selective_accuracy")[0]
    n_both = int(run.is_right[run.right_rows[best]].sum())
    wins = int(run.is_right[run.member_votes[best][0]].sum()) - n_both
    losses = int(run.n_right[best]) - n_both
    p_value = binomtest(wins, wins + losses).pvalue if wins + losses else 1
    return {
        "name": run.names[best],
        "accuracy": share(run.n_right[best], run.n_rows),
        "n_only_ensemble_right": wins,
        "n_only_member_right": losses,
        "p_value": float(p_value),
        # The best of many equal members looks better than it is, by luck alone.
        "adjusted_p_value": min(
            1.0, float(p_value) * (len(run.names) if losses > wins else 1)
        ),
    }


def _best_scoring_member(
    run: Predictions, findings: Findings, scores: Scores
) -> Findings:
    best = ranking(findings, "score")[0]
    return {
        "name": run.names[best],
        "score": scores.members[best],
        "ensemble_score": scores.ensemble_on(run.member_votes[best][0]),
    }


def _majority(run: Evaluation, accuracy: float) -> Findings:
    accuracies = run.n_right / run.n_rows
    lower, upper = majority_bounds(accuracies)
    return {
        "accuracy": accuracy,
        # Where a bound is attained, rounding could leave the accuracy just outside.
        "lower_bound": min(lower, accuracy),
        "upper_bound": max(upper, accuracy),
        "independent_accuracy": majority_accuracy(accuracies),
    }


def _name_of(scoring: Any) -> str | None:
    return None if scoring is None else str(getattr(scoring, "__name__", scoring))
