"""The wording and the layout of a report: the verdict first, and the bounds last."""

import copy
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

from skcombine._checks import listing
from skcombine.inspection._rendering import (
    MOST_LINES,
    Block,
    Result,
    Table,
    alpha_caption,
    count,
    decimals_for,
)
from skcombine.inspection._scores import NO_GAIN, best_first, verdict

Findings: TypeAlias = dict[str, Any]

_MOST_PAIRS = _MOST_CLASSES_NAMED = 3
#: How to write each column of a table that holds neither scores nor shares.
_FORMS = {
    **dict.fromkeys(["name", "member", "what"], ""),
    **dict.fromkeys(["n_rows", "n_votes", "n_answers"], ","),
    **dict.fromkeys(["weight", "discount", "before", "after"], ".3g"),
}
_DOMINANT = 0.8  # a class with this share of the rows makes accuracy a poor guide


class Report(Result):
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    def __init__(
        self, findings: Findings, n_reference: int, may_be_in_sample: bool
    ) -> None:
        self._findings = findings
        # A cost model is shown by its costs.
        self._shown = findings | (findings["by_cost"] or {})
        self._shown.update(
            n_unlabelled=findings["n_unlabelled"], n_reference=n_reference
        )
        if may_be_in_sample:
            self._shown["caution"] = "If fit saw these rows, they flatter it."

    def to_dict(self) -> Findings:
        """Give every number, under the keys that `ensemble_report` describes."""
        return copy.deepcopy(self._findings)

    def _page(self, is_html: bool) -> Iterator[Block]:
        report = SimpleNamespace(**self._shown)
        scoring = report.scoring or "accuracy"
        is_name = scoring.isidentifier() and len(scoring) <= 30
        report.metric = scoring if is_name else "score"
        report.is_accuracy = scoring == "accuracy"
        report.sees_abstentions = scoring.startswith("make_reject_scorer(")
        report.is_cost = report.sees_abstentions and "min_coverage" not in scoring
        if report.is_cost:
            report.metric = "mean cost"
        report.has_gaps = any(member["coverage"] < 1 for member in report.members)
        report.classes = [{"name": c} | found for c, found in report.per_class.items()]

        around = f"{report.wrapper} around a " if report.wrapper else ""
        members = count(len(report.members), "member")
        rows = count(report.n_rows, "row")
        yield f"{around}{report.combiner} of {members}, on {rows}"
        if report.n_reference:
            yield from _changes(report)
        missed = [c for c in report.classes if not c["n_answers"] and c["n_rows"] != 0]
        if missed and report.coverage:
            names = listing([c["name"] for c in missed], _MOST_CLASSES_NAMED)
            yield f"Classes that are never answered: {names}."
        yield from (_without_labels if report.score is None else _with_labels)(report)
        if report.uninformative:
            yield (
                "As far as these votes and labels show, some members carry next to no "
                f"information about the answer: {listing(report.uninformative)}. See "
                "inspection.member_table."
            )


def _changes(report: Any) -> Iterator[Block]:
    changes = report.changes
    since = f"since the reference of {count(report.n_reference, 'row')}"
    if not changes:
        yield f"No change {since} is both beyond chance and large enough to matter."
        return
    advice = "No single member stands out, so look first at the inputs."
    if changes[0]["member"] is not None:
        advice = f"Look first at the member {changes[0]['member']}."
    yield f"Found {count(len(changes), 'change')} {since}. {advice}"
    lines = [change | {"member": change["member"] or "ensemble"} for change in changes]
    yield _table(
        report, lines, what="what changed", member="in", before="before", after="after"
    )


def _without_labels(report: Any) -> Iterator[Block]:
    agreement = "There are too few overlapping or different votes to measure agreement."
    if report.krippendorff_alpha is not None:
        agreement = (
            "The members agree with a Krippendorff's alpha of "
            f"{report.krippendorff_alpha:.2f}, where 1 is perfect agreement and 0 is "
            "chance."
        )
    yield (
        f"{agreement} They cast {count(report.n_votes, 'vote')}, or "
        f"{report.n_votes / report.n_rows:.1f} per row. {_at_alpha(report)}"
    )
    classes = sorted(report.classes, key=lambda c: -c["n_answers"])
    yield _table(report, classes, name="class", n_answers="answers")
    yield from _members(report, "agreement", "agreement")
    yield (
        '"agreement" is the share of the other votes on a member\'s rows that match '
        "its own. Members can agree and still be wrong, so pass y to see who is right."
    )


def _with_labels(report: Any) -> Iterator[Block]:
    best = report.best_scoring_member
    constant = report.constant_score
    always = report.constant_answer
    if constant is not None and report.score <= constant:
        yield (
            f"The ensemble's {report.metric} is no better than that of always "
            f"answering {always}."
        )
    if report.scoring is None and _DOMINANT <= (constant or 0) < 1:
        yield (
            f"As {constant:.0%} of the rows are of one class, accuracy says little. "
            "Try scoring='balanced_accuracy', or another metric that suits your goal."
        )
    n_votes = next(m["n_votes"] for m in report.members if m["name"] == best["name"])
    n_compared = getattr(report, "n_compared", n_votes)
    where = f", on its {count(n_compared, 'row')}" if n_compared < report.n_rows else ""
    yield " ".join(_verdict(report, where))
    yield " ".join(_terms(report))

    scores = {
        "ensemble": report.score,
        f"best member ({best['name']}){where}": best["score"],
    }
    scores[f"always {always}"] = constant
    if report.is_accuracy:
        scores["plain vote"] = report.plain_vote_accuracy
        scores["any member right"] = report.any_member_accuracy
    title = "with abstentions" if report.sees_abstentions else "answering every row"
    lines = [{"name": k, "score": v} for k, v in scores.items() if v is not None]
    yield _table(report, lines, name=title, score=report.metric)

    classes = [c for c in report.classes if c["n_rows"] or c["n_answers"]]
    classes.sort(key=lambda c: (not c["n_rows"], c["recall"] or 0, -c["n_rows"]))
    yield _table(
        report,
        classes,
        name="class, worst first",
        n_rows="rows",
        recall="recall",
        coverage="coverage",
    )
    yield from _members(report, "score", report.metric)
    yield " ".join(_advice(report))
    yield _near_copies(report)
    # The bounds are on the accuracy of plain votes, and take a gap for an error.
    if report.is_accuracy and not report.has_gaps and report.decision != "cost":
        yield (
            "More than half of the members are right on {accuracy:.1%} of the rows. "
            "Depending on how their errors overlap, that could be {lower_bound:.1%} to "
            "{upper_bound:.1%} (Matan's bounds). Independent members would reach "
            "{independent_accuracy:.1%}."
        ).format_map(report.majority)


def _verdict(report: Any, where: str) -> Iterator[str]:
    best = report.best_scoring_member
    interval = report.gap_interval
    ours = best["ensemble_score"]
    theirs = best["score"]
    if report.n_distinct_members == 1 < len(report.members):
        yield (
            "The members all give the same outputs, so combining them gains nothing. "
            "Any gap below comes from how the rule or the decision treats one member."
        )
    elif None not in (ours, theirs):
        gap = ours - theirs
        verb = verdict(gap, interval)
        form = f".{decimals_for([gap, *(interval or ())], 3)}f"
        yield (
            f"By {report.metric}, the ensemble {verb} its best member, {best['name']}"
            f"{where}: {_shown(report, ours):{form}} against "
            f"{_shown(report, theirs):{form}}."
        )
        if interval:
            low, high = (-interval[1], -interval[0]) if report.is_cost else interval
            yield f"The gap's 95% interval is {low:+{form}} to {high:+{form}}."
        if report.is_accuracy:
            yield (
                "Only the ensemble is right on {n_only_ensemble_right:,} of the rows, "
                "and only that member on {n_only_member_right:,} (McNemar's exact "
                "p={p_value:.2g})."
            ).format_map(report.best_member)
    yield _at_alpha(report)
    if report.n_unlabelled:
        yield f"This leaves out {count(report.n_unlabelled, 'row')} with no true label."
    if hasattr(report, "caution"):
        yield report.caution


def _terms(report: Any) -> Iterator[str]:
    """Say what the score is, and on what terms the members compete."""
    if report.is_cost:
        yield "The cost is that of a row, reviews included, so lower is better."
    elif report.sees_abstentions:
        yield "The score is the accuracy of the answers, or the shortfall in coverage."
    if report.decision == "cost":
        yield (
            "Each member is recalibrated on these rows, and decides under the same "
            "costs and review budget as the ensemble. The verdict recalibrates the "
            "ensemble too; the tables show it as fitted."
        )
    elif report.decision == "alpha" and report.sees_abstentions and report.coverage < 1:
        yield "Each member may abstain as often as the ensemble, where least sure."


def _at_alpha(report: Any) -> str:
    if report.alpha is None and report.coverage == 1:
        return "The ensemble never abstains."
    subject = "The ensemble"
    if report.alpha is not None:
        subject = f"With {alpha_caption(report.alpha)}, the ensemble"
    right = ""
    if report.selective_accuracy is not None and report.is_accuracy:
        right = f", and is right on {report.selective_accuracy:.1%} of those"
    return f"{subject} answers {report.coverage:.1%} of the rows{right}."


def _members(report: Any, key: str, title: str) -> Iterator[Block]:
    """List the members that voted, by their ``key`` or by how much they are needed."""
    members = report.members
    values, n_votes = ([m[column] for m in members] for column in (key, "n_votes"))
    order = best_first(values, n_votes, are_shares=report.is_accuracy)
    listed = [members[i] for i in order if n_votes[i]]
    titles = {"name": "member", key: title, "n_votes": "votes", "weight": "weight"}
    if len({member["discount"] for member in members} - {None}) > 1:
        titles["discount"] = "discount"
    without = "ensemble_score_without"
    titles[without] = "without it"
    if len(listed) > MOST_LINES and all(m[without] is not None for m in listed):
        listed.sort(key=lambda member: round(member[without], 12))
        titles["name"] = "member, most needed first"
    yield _table(report, listed, **titles)
    if len(listed) < len(members):
        n_silent = len(members) - len(listed)
        yield f"The list leaves out {count(n_silent, 'member')} with no vote here."


def _advice(report: Any) -> Iterator[str]:
    without = {m["name"]: m["ensemble_score_without"] for m in report.members}
    without = {name: score for name, score in without.items() if score is not None}
    if report.has_gaps:
        yield "A member is scored on the rows that it voted on."
    if not without:
        yield (
            "Leaving out each of so many members would take too long here. To see what "
            "each one adds, report on fewer rows."
        )
        return
    yield (
        f'"without it" is the {report.metric} of the ensemble without that member, '
        "the rest kept as fitted."
    )
    burden = max(without, key=without.__getitem__)
    gain = without[burden] - report.score
    if gain <= NO_GAIN:
        yield "Leaving out any one member gains nothing."
    elif report.constant_score is not None and without[burden] <= report.constant_score:
        yield "Whichever is left out, it does no better than a constant answer."
    else:
        yield f"Leaving out {burden} gains the most: {gain:.2g} in {report.metric}."


def _near_copies(report: Any) -> Block:
    pairs = report.near_copies
    title = "near-copies"
    if not pairs:
        return "No two members are near-copies of each other."
    if len(pairs) > _MOST_PAIRS:
        title += f" (closest {_MOST_PAIRS} of {len(pairs):,} pairs)"
    shown = [pair | {"name": " and ".join(pair["members"])} for pair in pairs]
    return _table(
        report,
        shown[:_MOST_PAIRS],
        name=title,
        agreement="same vote",
        shared_errors="same errors",
    )


def _table(report: Any, lines: list[Findings], **titles: str) -> Table:
    """Write each named key of the lines under its title, unless it is always None."""
    table = {}
    for key, title in titles.items():
        values = [line[key] for line in lines]
        form = _FORMS.get(key, ".1%")
        if "score" in key and not report.is_accuracy:
            values = [_shown(report, value) for value in values]
            form = ".3f"
        if any(value is not None for value in values):
            table[title] = ["-" if v is None else format(v, form) for v in values]
    return table


def _shown(report: Any, score: float | None) -> float | None:
    """Give a score as it is printed: a cost is 1 minus its score, as in the plots."""
    return max(1 - score, 0) if report.is_cost and score is not None else score
