"""Votes that are none of the classes: refusing them, or making classes of them."""

from collections import Counter
from collections.abc import Hashable, Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from skcombine._checks import is_number, is_word, listing, show, warn
from skcombine._data.outputs import holds_answers
from skcombine._labels import (
    Codec,
    Spellings,
    as_array,
    check_labels,
    distinct,
    kind_of,
    trimmed,
)
from skcombine._types import Array, Codes

_MOST_CLASSES_FROM_VOTES = 1000
_MOST_WARNINGS = 3
_REAL_SHARE = 0.05  # of a member's votes; fewer unreadable ones are no surprise
NOT_LABELS = (
    "If it gives a number for each class, use rules.Auto(level='probability'), or "
    "level='score' for numbers on another scale."
)
NOT_VOTES = (
    "A column that holds no votes, such as an item id, must be left out of X, and a "
    "table with one row for each vote is read with VoteTable.from_long."
)
_GAPS = {"na", "n/a", "#n/a", "<na>", "null", "?"}

#: Beside other words, these may well be classes, as "none" is beside "mild".
_GAPS_AMONG_NUMBERS = _GAPS | {"none", "nil", "missing", "unknown", "-", "--", "."}


class MemberVotes(NamedTuple):
    """One member's votes as they came, and their codes."""

    name: str
    labels: Array
    codes: Codes
    items: Array | None = None  # the id of each vote's row, if rows have ids


def settle_unknown(combiner: Any, codec: Codec, members: Iterable[MemberVotes]) -> int:
    """Refuse unreadable votes, or warn that they are dropped; count the warnings."""
    classes = codec.classes
    n_warnings = 0
    drops = getattr(combiner, "handle_unknown", None) == "missing"
    for name, labels, codes, items in members:
        if not len(rows := np.flatnonzero(codes == codec.unknown)):
            continue
        share = len(rows) / np.count_nonzero(codes != codec.missing)
        strays = labels[rows[:10_000]].tolist()
        if not drops:
            place = f"at position {rows[0]}"
            if items is not None:
                place = f"on the item {show(items[rows[0]])}"
            problem = f"is none of the classes ({listing(classes)})"
            advice = _advice(combiner, classes, strays, codes, share)
            if meanings := codec.spellings.meanings(strays[0]):
                problem = f"could mean any of {listing(classes[meanings])}"
                advice = "Spell it exactly as the class."
            raise ValueError(
                f"Member {name!r} voted {show(strays[0])} {place}, which {problem}; "
                f"{len(rows)} of its {len(codes)} votes cannot be read. {advice}"
            )
        if len(rows) > 1 and share >= _REAL_SHARE and n_warnings < _MOST_WARNINGS:
            n_warnings += 1
            counts = Counter(map(show, strays))
            commonest = ", ".join(vote for vote, _ in counts.most_common(3))
            warn(
                f"handle_unknown='missing' drops {len(rows)} votes of member {name!r} "
                f"({share:.0%} of all that it cast), most often {commonest}. The "
                f"classes are {listing(classes)}. "
                + _advice(combiner, classes, strays, codes, share)
            )
    return n_warnings


def _advice(
    combiner: Any, classes: Array, strays: list[Any], codes: Codes, share: float
) -> str:
    """Give the way out that fits these unreadable votes, and no other."""
    n_distinct = len(set(map(repr, strays)))
    if is_word(combiner.classes, "votes"):
        return "The classes are the votes seen in fit, so fit again on these votes."
    if holds_answers(strays):
        return (
            "A stored table holds plain labels. Give their confidences in a second "
            "one, as in VoteTable.from_wide(labels, confidence=confidences)."
        )
    if all(isinstance(vote, dict) or as_array(vote).size > 1 for vote in strays):
        return NOT_LABELS
    if all(isinstance(vote, float) and 0 < vote < 1 for vote in strays):
        return (
            "These look like probabilities. Pool them with SoftVoteCombiner, or "
            "with rules.Auto(level='probability'), and store one column per member "
            "with estimators='precomputed_binary'."
        )
    unused = np.setdiff1d(np.arange(len(classes)), codes)
    is_recoded = share == 1 or kind_of(strays[0]) == "number"
    if len(unused) and is_recoded and n_distinct <= min(len(strays) / 3, len(classes)):
        return (
            f"It never votes {listing(classes[unused])}, so its labels may be "
            "shifted or coded. Give the votes the same labels as y and classes=."
        )
    advice = (
        "If it is a class, declare it with classes=, or take all stored votes as "
        "classes with classes='votes'; for free-form answers, use FreeFormCombiner."
        " If it is a class spelled another way, correct it."
    )
    if share > 0.2 and n_distinct > 2 and all(map(is_number, strays)):
        advice += " If these are scores, use rules.Auto(level='score')."
    if share > 0.2 and n_distinct > (1 if share == 1 else 3):
        return f"{advice} {NOT_VOTES}"
    if getattr(combiner, "handle_unknown", None) == "missing":
        return advice
    return (
        f"{advice} If it is no answer at all, such as a timeout, set "
        "handle_unknown='missing'."
    )


def classes_in_votes(columns: Iterable[Array], y: Array | None) -> Array:
    """Take the classes from y and from stored votes, with one spelling for each."""
    counts: Counter[Any] = Counter()
    for column in columns:
        counts.update(column.tolist())
    given = [] if y is None else distinct(y).tolist()
    spellings = Spellings(given)
    answers: dict[Hashable, Any] = {}
    for vote, _ in counts.most_common():
        if spellings[vote] == spellings.unknown:
            spelled = vote.strip() if type(vote) is str else vote
            answers.setdefault(Spellings.meaning(vote), spelled)
    labels = list(answers.values())
    warn_of_placeholders(labels, "list the classes with classes=[...]")
    if any(isinstance(label, str) for label in given or labels):
        labels = [
            str(_as_number(label)) if kind_of(label) == "number" else label
            for label in labels
        ]
    else:  # beside numbers in y, "7" is the number 7
        labels = [_as_number(meaning) for meaning in answers]
    name = "X, with classes='votes',"
    if fractions := [label for label in labels if isinstance(label, float)]:
        raise ValueError(
            f"{name} holds fractions such as {show(fractions[0])}. Pool "
            "probabilities with SoftVoteCombiner; if these are answers, give them and "
            "y as text."
        )
    if len(given) + len(labels) > _MOST_CLASSES_FROM_VOTES:
        raise ValueError(
            f"{name} has {len(given) + len(labels):,} different labels, over the limit "
            f"of {_MOST_CLASSES_FROM_VOTES:,}. For free-form answers, use "
            "FreeFormCombiner. If all rows choose from these classes, list them with "
            f"classes=[...]. {NOT_VOTES}"
        )
    return distinct(check_labels([*given, *labels], name))


def warn_of_placeholders(labels: list[Any], if_real: str) -> None:
    """Warn about labels that look like a way of writing that there is no vote."""
    meanings = [Spellings.meaning(label) for label in labels]
    words = {meaning for meaning in meanings if isinstance(meaning, str)}
    is_numeric = len(words) < len(set(meanings)) and words <= _GAPS_AMONG_NUMBERS
    if found := [
        label
        for label, meaning in zip(labels, meanings, strict=True)
        if meaning in (_GAPS_AMONG_NUMBERS if is_numeric else _GAPS)
        or trimmed(label) in ("None", "NaT")  # as str() writes them
    ]:
        warn(
            f"The votes hold the text {listing(found)}, which is counted as a label of "
            "its own. If it stands for a missing vote, replace it with None or a "
            f"blank. If it is a real label, {if_real}."
        )


def _as_number(meaning: Any) -> Any:
    if isinstance(meaning, Decimal | float):
        return int(meaning) if meaning % 1 == 0 else float(meaning)
    return meaning
