"""Putting a report's numbers into sentences and tables."""

import copy
from collections.abc import Iterator

from skcombine.inspection._captions import alpha_caption, short_name
from skcombine.inspection._findings import Findings
from skcombine.inspection._page import Block, Heading, Table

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
    doubt = ", though the gap may be chance" if p_value >= _SIGNIFICANCE else ""
    if wins == losses:
        verdict = f"does not beat its best member, {name}: they are level"
    elif wins < losses:
        verdict = f"does not beat its best member, {name}{doubt}"
    else:
        verb = "is ahead of" if doubt else "beats"
        verdict = f"{verb} its best member, {name}{doubt}"
    test = "p<0.001" if p_value < 0.001 else f"p={p_value:.3f}"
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
