"""One screen on whether an ensemble is worth its members."""

import copy
from collections.abc import Iterator
from typing import Any

from numpy.typing import ArrayLike

from skcombine._types import Data
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._findings import Findings, findings_of
from skcombine.inspection._page import (
    Block,
    Heading,
    Table,
    alpha_caption,
    as_html,
    as_text,
    short_name,
)


class _Report:
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def to_dict(self) -> dict[str, Any]:
        """Give every number, under the keys that `ensemble_report` describes."""
        return copy.deepcopy(self._findings)

    def __repr__(self) -> str:
        return as_text(page_of(self._findings, name_width=24))

    def _repr_html_(self) -> str:
        return as_html(page_of(self._findings, name_width=80))


def ensemble_report(estimator: Any, X: Data, y: ArrayLike) -> _Report:
    """Compare an ensemble with its members, and show what each one adds.

    Each member is asked once, and nothing is refitted. Use rows that the ensemble was
    not trained on. The best member is picked on these same rows, which flatters it a
    little. Leaving out each member in turn takes about as long as combining the
    outputs once for each member.

    Parameters
    ----------
    estimator : estimator
        A fitted combiner, or a Pipeline, search or chooser around one.
    X : array-like
        The rows, in the form that `estimator` predicts from.
    y : array-like of shape (n_rows,)
        Their true labels. One that is no class counts as wrong for all, with a warning.

    Returns
    -------
    report
        It prints as text and renders as HTML in a notebook. Of more than 12 members,
        the text lists the best and the worst. Its `to_dict()` holds every number, in
        built-in types.

    Notes
    -----
    In `to_dict()`, an accuracy is a share of all rows, with a missing vote counted as
    wrong and the ensemble made to answer (`alpha=None`). A selective accuracy is a
    share of the rows answered, and None if there are none.

    | key | value |
    |---|---|
    | `combiner` | the name of the combiner's class |
    | `n_rows`, `n_classes` | the number of rows in X, and of classes in `classes_` |
    | `accuracy` | the ensemble's |
    | `plain_vote_accuracy` | that of a default `VotingCombiner` on the same votes |
    | `any_member_accuracy` | the share of rows that at least one member gets right |
    | `alpha` | the current one: a chooser's `alpha_`, or else the combiner's |
    | `coverage`, `selective_accuracy` | the ensemble's, at that alpha |
    | `best_member`, `majority` | a dict each |
    | `members` | a dict for each member, in the order of `member_names_` |
    | `near_copies` | a dict for each such pair, the highest `agreement` first |

    | in `best_member` | value |
    |---|---|
    | `name`, `accuracy` | of the first member among those with the most rows right |
    | `n_only_ensemble_right` | the rows that the ensemble gets right, and it does not |
    | `n_only_member_right` | the rows that it gets right, and the ensemble does not |
    | `p_value` | of McNemar's exact test on those two counts, two-sided |
    | `adjusted_p_value` | if the member is ahead, that times the number of members |

    | in `majority` | value |
    |---|---|
    | `accuracy` | the share of rows that more than half of the members get right |
    | `lower_bound`, `upper_bound` | Matan's bounds on it, from the accuracies |
    | `independent_accuracy` | what it would be if the members erred independently |

    | in each of `members` | value |
    |---|---|
    | `name`, `accuracy` | the member's |
    | `coverage` | the share of rows that it voted on |
    | `selective_accuracy` | its accuracy on those rows |
    | `weight` | from `weights_` or `weights`, or 1; None in naive Bayes and "learned" |
    | `discount` | from `discounts_`; None if the combiner has none |
    | `ensemble_accuracy_without` | with its votes missing, and the rest as fitted |

    | in each of `near_copies` | value |
    |---|---|
    | `members` | a list of the two names |
    | `agreement` | of the rows where either votes, the share with the same vote |
    | `shared_errors` | of the rows where either errs, the share with the same vote |

    A pair is listed when its `agreement` is at least 0.95 and its `shared_errors` at
    least 2/3. Agreement alone would list any two accurate members.

    Examples
    --------
    Two copies outvote the one member that is always right:

    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import ensemble_report
    >>> votes = [[0, 0, 0], [1, 1, 1], [1, 1, 1], [0, 1, 1]] * 10
    >>> y = [0, 1, 1, 0] * 10
    >>> report = ensemble_report(VotingCombiner("precomputed").fit(votes, y), votes, y)
    >>> print(report)
    VotingCombiner of 3 members, on 40 rows
    ...
    The ensemble does not beat its best member, x0. Only the ensemble is right on 0
    rows, and only that member on 10 (McNemar's exact test: p=0.002).
    ...
    member  accuracy  coverage  weight  without it
    x0        100.0%    100.0%       1       75.0%
    x1         75.0%    100.0%       1      100.0%
    x2         75.0%    100.0%       1      100.0%
    ...
    >>> report.to_dict()["near_copies"]
    [{'members': ['x1', 'x2'], 'agreement': 1.0, 'shared_errors': 1.0}]
    """
    return _Report(findings_of(Evaluation(estimator, X, y)))


_SIGNIFICANCE = 0.05
_MOST_PAIRS = 3


def page_of(findings: Findings, name_width: int) -> list[Block]:
    """Lay the findings out, the verdict first."""
    findings = _with_short_names(findings, name_width)
    size = _count(len(findings["members"]), "member")
    rows = _count(findings["n_rows"], "row")
    return [
        Heading(f"{findings['combiner']} of {size}, on {rows}"),
        _verdict(findings),
        _scores(findings),
        _at_alpha(findings),
        _majority(findings["majority"]),
        _members(findings),
        *_notes(findings),
        *_near_copies(findings["near_copies"]),
    ]


def _with_short_names(findings: Findings, width: int) -> Findings:
    findings = copy.deepcopy(findings)
    for member in [findings["best_member"], *findings["members"]]:
        member["name"] = short_name(member["name"], width)
    for pair in findings["near_copies"][:_MOST_PAIRS]:
        pair["members"] = [short_name(name, width) for name in pair["members"]]
    return findings


def _verdict(findings: Findings) -> str:
    best = findings["best_member"]
    name, p_value = best["name"], best["p_value"]
    wins, losses = best["n_only_ensemble_right"], best["n_only_member_right"]
    doubt = (
        ", though the gap may be chance"
        if best["adjusted_p_value"] >= _SIGNIFICANCE
        else ""
    )
    if wins == losses:
        verdict = f"does not beat its best member, {name}: they are level"
    elif wins < losses:
        verdict = f"does not beat its best member, {name}{doubt}"
    else:
        verb = "is ahead of" if doubt else "beats"
        verdict = f"{verb} its best member, {name}{doubt}"
    test = "p<0.001" if p_value < 0.001 else f"p={p_value:.3f}"
    if doubt and p_value < _SIGNIFICANCE:
        test += f", before allowing for the {len(findings['members']):,} members"
    return (
        f"The ensemble {verdict}. Only the ensemble is right on {_count(wins, 'row')}, "
        f"and only that member on {losses:,} (McNemar's exact test: {test})."
    )


def _scores(findings: Findings) -> Table:
    best = findings["best_member"]
    scores = {
        "ensemble": findings["accuracy"],
        f"best member ({best['name']})": best["accuracy"],
        "plain vote": findings["plain_vote_accuracy"],
        "any member right": findings["any_member_accuracy"],
    }
    rows = [[name, _percent(score)] for name, score in scores.items()]
    return Table(["answering every row", "accuracy"], rows)


def _at_alpha(findings: Findings) -> str:
    opening = f"With {alpha_caption(findings['alpha'])}, the ensemble"
    if findings["alpha"] is None:
        return f"{opening} never abstains."
    if not findings["coverage"]:
        return f"{opening} abstains on every row."
    return (
        f"{opening} answers {_percent(findings['coverage'])} of the rows, and is right "
        f"on {_percent(findings['selective_accuracy'])} of those."
    )


def _majority(majority: Findings) -> str:
    shown = {key: _percent(share) for key, share in majority.items()}
    return (
        f"More than half of the members are right on {shown['accuracy']} of the rows. "
        f"Their accuracies allow {shown['lower_bound']} to {shown['upper_bound']} "
        f"(Matan's bounds); independent members would reach "
        f"{shown['independent_accuracy']}."
    )


def _members(findings: Findings) -> Table:
    members = sorted(findings["members"], key=lambda member: -member["accuracy"])

    def cells(key: str, form: str) -> list[str]:
        return ["-" if m[key] is None else format(m[key], form) for m in members]

    columns = {
        "member": [member["name"] for member in members],
        "accuracy": cells("accuracy", ".1%"),
        "coverage": cells("coverage", ".1%"),
    }
    if _has_gaps(findings):
        columns["if voting"] = cells("selective_accuracy", ".1%")
    if members[0]["weight"] is not None:
        are_whole = all(member["weight"].is_integer() for member in members)
        columns["weight"] = cells("weight", "g" if are_whole else "#.3g")
    if len({member["discount"] for member in members}) > 1:
        columns["discount"] = cells("discount", ".2f")
    columns["without it"] = cells("ensemble_accuracy_without", ".1%")
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def _notes(findings: Findings) -> Iterator[str]:
    burden = max(findings["members"], key=lambda m: m["ensemble_accuracy_without"])
    gain = burden["ensemble_accuracy_without"] - findings["accuracy"]
    advice = "Leaving out any one member gains nothing."
    if n_gained := max(0, round(gain * findings["n_rows"])):
        advice = (
            f"Leaving out {burden['name']} gains the most: {_count(n_gained, 'row')}."
        )
    yield (
        '"without it" is the accuracy of the ensemble without that member, the rest '
        f"kept as fitted. {advice}"
    )
    if _has_gaps(findings):
        yield '"accuracy" counts a missing vote as wrong; "if voting" leaves it out.'


def _near_copies(pairs: list[Findings]) -> Iterator[Block]:
    if not pairs:
        yield "No two members are near-copies of each other."
        return
    rows = [
        [
            " and ".join(pair["members"]),
            _percent(pair["agreement"]),
            _percent(pair["shared_errors"]),
        ]
        for pair in pairs[:_MOST_PAIRS]
    ]
    title = "near-copies"
    if len(pairs) > len(rows):
        title += f" (closest {len(rows)} of {len(pairs):,} pairs)"
    yield Table([title, "same vote", "same errors"], rows)


def _has_gaps(findings: Findings) -> bool:
    return any(member["coverage"] < 1 for member in findings["members"])


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
