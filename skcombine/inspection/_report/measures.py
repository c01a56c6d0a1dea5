"""The numbers of a report, in the layout that `ensemble_report` documents."""

from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from scipy.stats import binomtest

from skcombine._decision import LeastCost
from skcombine._types import Data, Floats, Indices
from skcombine.inspection._agreement import agreement_with_others, nominal_alpha
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._records import Records
from skcombine.inspection._rendering import plain_alpha
from skcombine.inspection._report.near_copies import near_copies
from skcombine.inspection._report.scores import scores_of
from skcombine.inspection._shares import share, wilson_interval
from skcombine.inspection._votes import tally
from skcombine.metrics import make_reject_scorer
from skcombine.rules._base import abilities_of, engine_of
from skcombine.rules._vote import Vote
from skcombine.theory import majority_accuracy, majority_bounds

Findings: TypeAlias = dict[str, Any]

#: The keys that stay None without true labels.
LABELLED_KEYS = (
    *("accuracy", "plain_vote_accuracy", "any_member_accuracy", "selective_accuracy"),
    *("scoring", "score", "constant_score", "constant_answer"),
    *(
        "best_member",
        "best_scoring_member",
        "gap_interval",
        "by_cost",
        "majority",
        "near_copies",
    ),
)
_LABELLED_MEMBER_KEYS = (
    *("accuracy", "selective_accuracy", "ensemble_accuracy_without"),
    *("score", "ensemble_score_without"),
)
_IMAGINED_VOTES = 30  # at the mean score, so that a few lucky votes cannot win


def findings_of(predictions: Predictions) -> Findings:
    """Work out what a report says without true labels, in built-in types."""
    counts, rule = tally(predictions.votes), predictions.view.rule
    weights = rule._member_weights(predictions.outputs.panel)  # noqa: SLF001
    discounts = getattr(rule, "discounts_", ())
    classes = predictions.classes.tolist()
    n_answers = np.bincount(predictions.answers, minlength=len(classes)).tolist()
    return {
        "combiner": predictions.combiner_name,
        "wrapper": predictions.wrapper_name,
        "n_rows": predictions.n_rows,
        "n_unlabelled": 0,
        "n_classes": predictions.n_classes,
        "n_votes": int(predictions.n_votes.sum()),
        "krippendorff_alpha": nominal_alpha(counts),
        "alpha": plain_alpha(predictions.decision.alpha),
        "decision": "cost" if isinstance(predictions.decision, LeastCost) else "alpha",
        "n_distinct_members": _n_distinct_members(predictions),
        "coverage": float(predictions.is_answered.mean()),
        **dict.fromkeys(LABELLED_KEYS),
        "per_class": {
            label: {"n_answers": n, "n_rows": None, "recall": None, "coverage": None}
            for label, n in zip(classes, n_answers, strict=False)
        },
        "members": [
            {
                "name": predictions.names[i],
                "n_votes": len(rows),
                "coverage": len(rows) / predictions.n_rows,
                "agreement": agreement_with_others(counts, rows, votes),
                "weight": None if weights is None else float(weights[i]),
                "discount": float(discounts[i]) if i < len(discounts) else None,
                **dict.fromkeys(_LABELLED_MEMBER_KEYS),
            }
            for i, (rows, votes) in enumerate(predictions.member_votes)
        ],
    }


def uninformative_members(predictions: Predictions, truth: Indices) -> list[str]:
    """Name the members whose outputs plainly say next to nothing about the class."""
    outputs = predictions.outputs
    # Scores and confidences can tell rows apart even where the vote never changes.
    is_bare = np.array([np.isnan(c).all() for c in predictions.member_confidence])
    if not outputs.holds_votes:
        is_bare &= np.array(outputs.panel.levels or "score") == "label"
    if not is_bare.any():
        return []
    reads_silence = abilities_of(predictions.view.rule).reads_silence
    # A few dozen labels alone could convict nobody, so the other rows count too.
    records = Records(
        predictions.votes, truth, reads_silence, n_kinds=1, enough_labels=300
    )
    return [*compress(predictions.names, is_bare & records.are_uninformative())]


def _n_distinct_members(predictions: Predictions) -> int:
    outputs, seen = predictions.outputs, set()
    for i, (rows, votes) in enumerate(predictions.member_votes):
        if outputs.holds_votes:
            numbers = predictions.member_confidence[i]
        else:
            numbers = outputs.by_member[i, rows]
        seen.add(hash((rows.tobytes(), votes.tobytes(), numbers.tobytes())))
    return len(seen)


def labelled_findings_of(evaluation: Evaluation, X: Data, scoring: Any) -> Findings:
    """Also work out what needs the true labels."""
    findings, scores = findings_of(evaluation), scores_of(evaluation, X, scoring)
    if scoring is not None:
        findings["scoring"] = str(getattr(scoring, "__name__", scoring))
    truth = evaluation.truth
    n_right = evaluation.n_right_alone
    n_rows = evaluation.n_rows
    for i, member in enumerate(findings["members"]):
        member |= {
            "accuracy": share(n_right[i], n_rows),
            "selective_accuracy": share(n_right[i], evaluation.n_votes[i]),
            "ensemble_accuracy_without": scores.accuracies_without[i],
            "score": scores.members[i],
            "ensemble_score_without": scores.without[i],
        }
    n_true, n_recalled, n_answered = (
        np.bincount(truth, is_counted, evaluation.n_classes)
        for is_counted in (None, evaluation.answers == truth, evaluation.is_answered)
    )
    for code, of_class in enumerate(findings["per_class"].values()):
        of_class["n_rows"] = int(n_true[code])
        of_class["recall"] = share(n_recalled[code], n_true[code])
        of_class["coverage"] = share(n_answered[code], n_true[code])
    members_right = np.bincount(np.concatenate(evaluation.right_rows), minlength=n_rows)
    plain_vote = engine_of(Vote(), evaluation.votes).lead(evaluation.votes).winner
    best = ranking(findings, "score")[0]
    ensemble_score, gap_interval = scores.against(best)
    return findings | {
        "accuracy": float(evaluation.is_right.mean()),
        "plain_vote_accuracy": float(np.mean(plain_vote == truth)),
        "any_member_accuracy": float(np.mean(members_right > 0)),
        "selective_accuracy": evaluation.at_alpha()[1],
        "score": scores.ensemble,
        "constant_score": scores.constant,
        "constant_answer": evaluation.classes.tolist()[scores.constant_class],
        "best_member": _best_member(evaluation, findings),
        "best_scoring_member": {
            "name": evaluation.names[best],
            "score": scores.members[best],
            "ensemble_score": ensemble_score,
        },
        "gap_interval": gap_interval,
        "by_cost": _by_cost(evaluation, X) if scoring is None else None,
        "majority": _majority(evaluation.n_right / n_rows, members_right),
        "near_copies": near_copies(evaluation),
    }


def _by_cost(evaluation: Evaluation, X: Data) -> Findings | None:
    """Report by the ensemble's own costs, if it has some for every row's class."""
    goals = evaluation.decision
    if not isinstance(goals, LeastCost) or evaluation.truth.max() >= len(goals.costs):
        return None
    scorer = make_reject_scorer(
        reject_cost=goals.reject_cost or 0, error_cost=goals.costs
    )
    return labelled_findings_of(evaluation, X, scorer)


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
        merit = {i: wilson_interval(*seen, z=1.96)[0] for i, seen in known.items()}
    return sorted(range(len(members)), key=lambda i: -merit.get(i, -np.inf))


def _best_member(evaluation: Evaluation, findings: Findings) -> Findings:
    best = ranking(findings, "selective_accuracy")[0]
    wins, losses = evaluation.wins_and_losses(best)
    p_value = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    # The best of many equal members looks better than it is, by luck alone.
    n_tries = evaluation.n_members if losses > wins else 1
    return {
        "name": evaluation.names[best],
        "accuracy": findings["members"][best]["accuracy"],
        "n_only_ensemble_right": wins,
        "n_only_member_right": losses,
        "p_value": p_value,
        "adjusted_p_value": min(1.0, p_value * n_tries),
    }


def _majority(accuracies: Floats, members_right: Indices) -> Findings:
    accuracy = float(np.mean(members_right > len(accuracies) / 2))
    lower, upper = majority_bounds(accuracies)
    return {
        "accuracy": accuracy,
        # Where a bound is attained, rounding could leave the accuracy just outside.
        "lower_bound": min(lower, accuracy),
        "upper_bound": max(upper, accuracy),
        "independent_accuracy": majority_accuracy(accuracies),
    }
