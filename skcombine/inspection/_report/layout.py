"""The wording and the layout of a report: the verdict first, and the bounds last."""

import copy
import math
import statistics
from collections.abc import Iterator

from skcombine.inspection._rendering import (
    Block,
    Heading,
    Table,
    alpha_caption,
    count,
    short_name,
)
from skcombine.inspection._report.measures import Findings, ranking

_SIGNIFICANCE = 0.05
_NO_GAIN = 1e-9
_FORCED = "answering every row"
_IN_SAMPLE = "If fit saw these rows, they flatter it, so use others."
_MOST_PAIRS = _MOST_CLASSES_NAMED = 3
_MOST_MEMBERS = 12  # text leaves out the middle of a longer table
_DOMINANT = 0.8  # a class with this share of the rows makes accuracy a poor guide
_SPARSE = 0.1  # below this coverage, shares of all rows are too small to read
_FORMS = {"name": "", "n_rows": ",", "n_votes": ",", "n_answers": ","}  # else a share


def page_of(findings: Findings, name_width: int, may_be_in_sample: bool) -> list[Block]:
    """Lay the findings out, with names cut to a width."""
    if by_cost := findings.get("by_cost"):
        findings = findings | by_cost | {"n_unlabelled": findings["n_unlabelled"]}
    findings = _with_short_names(findings, name_width)
    members = count(len(findings["members"]), "member")
    rows = count(findings["n_rows"], "row")
    title = f"{findings['combiner']} of {members}, on {rows}"
    if findings["wrapper"]:
        title = f"{findings['wrapper']} around a {title}"
    if findings["accuracy"] is None:
        return [Heading(title), *_without_labels(findings)]
    blocks = [
        " ".join(_alarms(findings)),
        " ".join([*_verdict(findings), *[_IN_SAMPLE] * may_be_in_sample]),
        " ".join(_terms(findings)),
        _scores(findings),
        _classes(findings),
        _members(findings),
        " ".join(_notes(findings)),
        *_uninformative(findings),
        _near_copies(findings["near_copies"]),
        _majority(findings),
    ]
    return [Heading(title), *filter(None, blocks)]


def _with_short_names(findings: Findings, width: int) -> Findings:
    findings = copy.deepcopy(findings)
    best = filter(None, [findings["best_member"], findings["best_scoring_member"]])
    for member in [*best, *findings["members"]]:
        member["name"] = short_name(member["name"], width)
    for pair in (findings["near_copies"] or [])[:_MOST_PAIRS]:
        pair["members"] = [short_name(name, width) for name in pair["members"]]
    names = findings.get("uninformative", [])  # releases before 0.3 had none
    findings["uninformative"] = [short_name(name, width) for name in names]
    for label, of_class in findings["per_class"].items():
        of_class["name"] = short_name(label, width)
    return findings


def _without_labels(findings: Findings) -> Iterator[Block]:
    members, alpha = _ranked(findings, "agreement"), findings["krippendorff_alpha"]
    agreement = "There are too few overlapping or different votes to measure agreement."
    if alpha is not None:
        agreement = (
            f"The members agree with a Krippendorff's alpha of {alpha:.2f}, where 1 is "
            "perfect agreement and 0 is chance."
        )
    yield " ".join(
        [
            *_never_answered(findings),
            agreement,
            f"They cast {count(findings['n_votes'], 'vote')}, or "
            f"{findings['n_votes'] / findings['n_rows']:.1f} per row.",
            _at_alpha(findings),
            *_unlisted(findings, "agreement"),
        ]
    )
    classes = sorted(findings["per_class"].values(), key=lambda c: -c["n_answers"])
    yield _table(_columns(classes, name="class", n_answers="answers"))
    columns = _columns(members, name="member", n_votes="votes", agreement="agreement")
    yield _table(columns | _weights(members))
    yield (
        '"agreement" is the share of the other votes on a member\'s rows that match '
        "its own. Members can agree and still be wrong, so pass y to see who is right."
    )
    yield from _uninformative(findings)


def _uninformative(findings: Findings) -> Iterator[str]:
    if not (names := findings["uninformative"]):
        return
    shown = ", ".join(names[:_MOST_MEMBERS])
    if len(names) > _MOST_MEMBERS:
        shown += f" and {len(names) - _MOST_MEMBERS:,} more"
    basis = ", as far as the others' votes show" * (findings["accuracy"] is None)
    yield (
        f"The votes of {count(len(names), 'member')} carry next to no information "
        f"about the answer{basis}: {shown}. See inspection.member_table."
    )


def _never_answered(findings: Findings) -> Iterator[str]:
    classes = findings["per_class"].values()
    missed = [c for c in classes if not c["n_answers"] and c["n_rows"] != 0]
    if not (missed and findings["coverage"]):
        return
    names = ", ".join(of_class["name"] for of_class in missed[:_MOST_CLASSES_NAMED])
    if len(missed) > _MOST_CLASSES_NAMED:
        names += f" and {len(missed) - _MOST_CLASSES_NAMED:,} more"
    subject = f"Class {names} is" if len(missed) == 1 else f"Classes {names} are"
    if n_rows := sum(of_class["n_rows"] or 0 for of_class in missed):
        yield f"{subject} never answered, which misses {count(n_rows, 'row')}."
    else:
        yield f"{subject} never answered."


def _alarms(findings: Findings) -> Iterator[str]:
    yield from _never_answered(findings)
    constant = findings["constant_score"]
    if constant is not None and findings["score"] <= constant:
        yield (
            f"The ensemble's {_metric(findings)} is no better than that of always "
            f"answering {findings['per_class'][findings['constant_answer']]['name']}."
        )
    if findings["scoring"] is None and _DOMINANT <= (constant or 0) < 1:
        yield (
            f"As {constant:.0%} of the rows are of one class, accuracy says little. "
            "Try scoring='balanced_accuracy', or another metric that suits your goal."
        )


def _verdict(findings: Findings) -> Iterator[str]:
    if findings.get("n_distinct_members") == 1 < len(findings["members"]):
        yield (
            "The members all give the same outputs, so combining them gains nothing. "
            "Any gap below comes from how the rule or the decision treats one member."
        )
    else:
        yield from _comparison(findings)
    yield _at_alpha(findings)
    if n_unlabelled := findings["n_unlabelled"]:
        yield f"This leaves out {count(n_unlabelled, 'row')} with no true label."


def _comparison(findings: Findings) -> Iterator[str]:
    top = findings["best_scoring_member"]
    if _is_accuracy(findings) or None in top.values():
        yield _against_best_member(findings)
    else:
        yield _by_score(findings)
    if interval := findings.get("gap_interval"):  # releases before 0.3 had none
        points = _is_accuracy(findings)
        digits = _digits(*interval)
        low, high = (
            f"{100 * x:+.1f}" if points else f"{x:+.{digits}f}" for x in interval
        )
        yield f"The gap's 95% interval is {low} to {high}{' points' * points}."


def _by_score(findings: Findings) -> str:
    top, interval = findings["best_scoring_member"], findings.get("gap_interval")
    ours, theirs = top["ensemble_score"], top["score"]
    verb, caveat = "does not beat", ""
    if math.isclose(ours, theirs, abs_tol=_NO_GAIN):
        caveat = " They are level."
    elif ours > theirs:
        verb = "beats" if interval and interval[0] > 0 else "does not clearly beat"
        if "gap_interval" not in findings:
            verb = "is ahead of"
        elif interval is None:
            caveat = " These rows cannot tell that gap from chance."
    where = ", on the rows that it voted on" if _is_compared_in_part(findings) else ""
    digits = 3 if caveat else _digits(ours - theirs)
    return (
        f"By {_metric(findings)}, the ensemble {verb} its best member, {top['name']}: "
        f"{ours:.{digits}f} against {theirs:.{digits}f}{where}.{caveat}"
    )


def _terms(findings: Findings) -> Iterator[str]:
    """Say what the score is, and on what terms the members compete."""
    if _sees_abstentions(findings) and "min_coverage" in findings["scoring"]:
        yield "The score is the accuracy of the answers, or the shortfall in coverage."
    elif _sees_abstentions(findings):
        yield "The score is 1 minus the mean cost of a row, reviews included."
    if "decision" not in findings:  # pickled before release 0.3
        if findings["wrapper"] == "LeastCostClassifierCV":
            yield "The ensemble's answers weigh your costs and the members' do not."
    elif _is_by_cost(findings):
        yield (
            "Each member is recalibrated on these rows, and decides under the same "
            "costs and review budget as the ensemble. The verdict recalibrates the "
            "ensemble too; the tables show it as fitted."
        )
    elif _sees_abstentions(findings) and findings["coverage"] < 1:
        yield "Each member may abstain as often as the ensemble, where least sure."


def _against_best_member(findings: Findings) -> str:
    best = findings["best_member"]
    name, p_value = best["name"], best["p_value"]
    wins, losses = best["n_only_ensemble_right"], best["n_only_member_right"]
    is_doubtful = best["adjusted_p_value"] >= _SIGNIFICANCE
    doubt = ", though the gap may be chance" if is_doubtful else ""
    verb = "is ahead of" if is_doubtful else "beats"
    if is_doubtful and _is_by_cost(findings):  # recalibrating moves a few rows
        verb, doubt = "does not clearly beat", ""
    if wins <= losses:
        verb = "does not beat"
    caveat = ": they are level" if wins == losses else doubt
    test = "p<0.001" if p_value < 0.001 else f"p={p_value:.3f}"
    if is_doubtful and p_value < _SIGNIFICANCE:
        test += f", before allowing for the {len(findings['members']):,} members"
    only = "Only"
    if _is_compared_in_part(findings):
        only = f"Of the rows that {name} voted on, only"
    return (
        f"The ensemble {verb} its best member, {name}{caveat}. {only} the ensemble is "
        f"right on {count(wins, 'row')}, and only that member on {losses:,} (McNemar's "
        f"exact test: {test})."
    )


def _at_alpha(findings: Findings) -> str:
    coverage, accuracy = findings["coverage"], findings["selective_accuracy"]
    opening = f"With {alpha_caption(findings['alpha'])}, the ensemble"
    if findings["alpha"] is None and findings["wrapper"]:
        opening = "The ensemble"
    if findings["alpha"] is None and coverage == 1:
        does = "answers every row" if findings["wrapper"] else "never abstains"
        return f"{opening} {does}."
    if not coverage:
        return f"{opening} abstains on every row."
    is_shown = accuracy is not None and _is_accuracy(findings)
    right = f", and is right on {accuracy:.1%} of those" if is_shown else ""
    return f"{opening} answers {coverage:.1%} of the rows{right}."


def _scores(findings: Findings) -> Table:
    best = _best(findings)
    name, accuracy = f"best member ({best['name']})", best["accuracy"]
    if _is_compared_in_part(findings):
        name += f", on its {count(best['n_votes'], 'row')}"
        accuracy = best["selective_accuracy"]
    rows = [
        ("ensemble", findings["accuracy"], findings["score"]),
        (name, accuracy, best["score"]),
        ("plain vote", findings["plain_vote_accuracy"], None),
        ("any member right", findings["any_member_accuracy"], None),
    ]
    if findings["constant_score"] is not None:
        of_class = findings["per_class"][findings["constant_answer"]]
        rate = of_class["n_rows"] / findings["n_rows"]
        rows.insert(3, (f"always {of_class['name']}", rate, findings["constant_score"]))
    if not _is_accuracy(findings):
        scored = [row for row in rows if row[2] is not None]
        title = "with abstentions" if _sees_abstentions(findings) else _FORCED
        cells = [(name, _score(findings, score)) for name, _, score in scored]
        return Table([title, _metric(findings)], cells)
    return Table([_FORCED, "accuracy"], [(row[0], f"{row[1]:.1%}") for row in rows])


def _classes(findings: Findings) -> Table | None:
    classes = [
        c for c in findings["per_class"].values() if c["n_rows"] or c["n_answers"]
    ]
    classes.sort(key=lambda c: (not c["n_rows"], c["recall"] or 0, -c["n_rows"]))
    columns = _columns(classes, name="class, worst first", n_rows="rows")
    columns |= _columns(classes, recall="recall", coverage="coverage")
    return _table(columns) if classes else None


def _members(findings: Findings) -> Table:
    members, title = _ranked(findings, "score"), "member"
    without = "ensemble_score_without"
    if len(members) > _MOST_MEMBERS and all(m[without] is not None for m in members):
        members.sort(key=lambda member: round(member[without], 12))
        title = "member, most needed first"
    columns = _columns(members, name=title)
    if not _is_accuracy(findings):
        columns[_metric(findings)] = [_score(findings, m["score"]) for m in members]
    elif not _is_sparse(findings):
        columns |= _columns(members, accuracy="accuracy")
    if _is_sparse(findings):
        columns |= _columns(members, n_votes="votes")
    elif _has_gaps(findings) or _is_accuracy(findings):
        columns |= _columns(members, coverage="coverage")
    if _has_gaps(findings) and _is_accuracy(findings):
        columns |= _columns(members, selective_accuracy="if voting")
    columns |= _weights(members)
    if any(member[without] is not None for member in members):
        columns["without it"] = [_score(findings, m[without]) for m in members]
    return _table(columns)


def _ranked(findings: Findings, key: str) -> list[Findings]:
    """List the members, best first. In a crowd, those who did not vote are left out."""
    members = [findings["members"][i] for i in ranking(findings, key)]
    if not _is_sparse(findings):
        return members
    return [member for member in members if member["n_votes"]] or members


def _unlisted(findings: Findings, key: str) -> Iterator[str]:
    if n_unlisted := len(findings["members"]) - len(_ranked(findings, key)):
        yield f"The list leaves out {count(n_unlisted, 'member')} with no vote here."


def _weights(members: list[Findings]) -> dict[str, list[str]]:
    columns = {}
    if members[0]["weight"] is not None:
        are_whole = all(member["weight"].is_integer() for member in members)
        columns["weight"] = _cells(members, "weight", "g" if are_whole else "#.3g")
    if len({member["discount"] for member in members} - {None}) > 1:
        columns["discount"] = _cells(members, "discount", ".2f")
    return columns


def _notes(findings: Findings) -> Iterator[str]:
    scored = [m for m in findings["members"] if m["ensemble_score_without"] is not None]
    if scored:
        yield (
            f'"without it" is the {_metric(findings)} of the ensemble without that '
            "member, the rest kept as fitted."
        )
        yield _advice(findings, max(scored, key=lambda m: m["ensemble_score_without"]))
    else:
        yield (
            "Leaving out each of so many members would take too long here. To see what "
            "each one adds, report on fewer rows."
        )
    yield from _unlisted(findings, "score")
    if not _is_accuracy(findings):
        if _has_gaps(findings):
            yield "A member is scored on the rows that it voted on."
    elif _is_sparse(findings):
        yield '"if voting" is a member\'s accuracy on the rows that it voted on.'
    elif _has_gaps(findings):
        yield '"accuracy" counts a missing vote as wrong; "if voting" leaves it out.'


def _advice(findings: Findings, burden: Findings) -> str:
    without, constant = burden["ensemble_score_without"], findings["constant_score"]
    if (gain := without - findings["score"]) <= _NO_GAIN:
        return "Leaving out any one member gains nothing."
    if constant is not None and without <= constant:
        return "Whichever is left out, it does no better than a constant answer."
    amount = f"{gain:.2g}"
    if findings["scoring"] is None:
        amount = count(round(gain * findings["n_rows"]), "row")
    return f"Leaving out {burden['name']} gains the most: {amount}."


def _near_copies(pairs: list[Findings]) -> Block:
    if not pairs:
        return "No two members are near-copies of each other."
    shown, title = pairs[:_MOST_PAIRS], "near-copies"
    if len(pairs) > len(shown):
        title += f" (closest {len(shown)} of {len(pairs):,} pairs)"
    names = {title: [" and ".join(pair["members"]) for pair in shown]}
    shares = _columns(shown, agreement="same vote", shared_errors="same errors")
    return _table(names | shares)


def _majority(findings: Findings) -> str | None:
    # The bounds are on the accuracy of plain votes, and take a gap for an error.
    is_plain = _is_accuracy(findings) and not _is_by_cost(findings)
    if _has_gaps(findings) or not is_plain:
        return None
    shown = {key: f"{share:.1%}" for key, share in findings["majority"].items()}
    return (
        f"More than half of the members are right on {shown['accuracy']} of the rows. "
        f"Depending on how their errors overlap, that could be {shown['lower_bound']} "
        f"to {shown['upper_bound']} (Matan's bounds). Independent members would reach "
        f"{shown['independent_accuracy']}."
    )


def _best(findings: Findings) -> Findings:
    if findings["best_scoring_member"] is None:  # a report pickled by release 0.1
        return max(findings["members"], key=lambda member: member["accuracy"])
    return findings["members"][ranking(findings, "score")[0]]


def _is_compared_in_part(findings: Findings) -> bool:
    """Tell if the best member has gaps. Release 0.1 compared it on all rows anyway."""
    is_current = findings["constant_score"] is not None
    return is_current and 0 < _best(findings)["coverage"] < 1


def _has_gaps(findings: Findings) -> bool:
    return any(member["coverage"] < 1 for member in findings["members"])


def _is_sparse(findings: Findings) -> bool:
    return statistics.median(m["coverage"] for m in findings["members"]) < _SPARSE


def _metric(findings: Findings) -> str:
    name = findings["scoring"] or "accuracy"
    return name if name.isidentifier() and len(name) <= 30 else "score"


def _is_accuracy(findings: Findings) -> bool:
    return _metric(findings) == "accuracy"


def _is_by_cost(findings: Findings) -> bool:
    return findings.get("decision") == "cost"


def _sees_abstentions(findings: Findings) -> bool:
    return str(findings["scoring"]).startswith("make_reject_scorer(")


def _digits(*gaps: float) -> int:
    """Give enough decimals, from 3 to 6, to keep the gaps from reading as 0."""
    return next((n for n in (3, 4, 5) if all(round(gap, n) for gap in gaps)), 6)


def _score(findings: Findings, score: float | None) -> str:
    form = ".1%" if _is_accuracy(findings) else ".3f"
    return "-" if score is None else format(score, form)


def _cells(records: list[Findings], key: str, form: str) -> list[str]:
    return ["-" if r[key] is None else format(r[key], form) for r in records]


def _columns(records: list[Findings], **titles: str) -> dict[str, list[str]]:
    """Write out each named key of the records, under its title."""
    return {titles[key]: _cells(records, key, _FORMS.get(key, ".1%")) for key in titles}


def _table(columns: dict[str, list[str]]) -> Table:
    return Table(list(columns), list(zip(*columns.values(), strict=True)))
