"""Votes that failed or are no class: refusing, dropping or making classes of them."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from skcombine._checks import listing, show, warn
from skcombine._data.ids import factorize
from skcombine._data.outputs import NOT_LABELS, Answer, OutputTable
from skcombine._labels import (
    Codec,
    Spellings,
    check_labels,
    distinct,
    id_text,
    is_missing,
    kind_of,
    meaning_of,
    placeholders,
    refuse_merged_codes,
    refuse_placeholders,
    renumbering,
)
from skcombine._types import Array, Codes
from skcombine.exceptions import MemberWarning

_MOST_CLASSES_FROM_VOTES = 1000
_REAL_SHARE = 0.05  # of a member's votes; fewer unreadable ones are no surprise
_FEW_VOTES = 9
_ROWS_TO_TELL = 2000
_ENOUGH = 100  # votes to tell what is wrong with them
_IF_A_CLASS = (
    "If it is a class, declare it with classes=, or fit again with classes='votes'. If "
    "it is misspelled, shifted or coded, give it as in y and classes=."
)
LIST_THE_CLASSES = "list the classes with classes=[...]"
NOT_VOTES = (
    "A column that holds no votes, such as an item id, must be left out of X, and a "
    "table with one row for each vote is read with VoteTable.from_long."
)


def report_failures(errors: dict[str, Exception], has_answer: bool) -> None:
    """Warn of each member that raised, or raise if no member gave an answer."""
    for name, error in errors.items():
        if not has_answer:
            raise error
        warn(
            f"Member {name!r} raised {show(error)}, so its votes count as missing "
            "(on_error='missing').",
            MemberWarning,
        )


def settle_unknown(
    combiner: Any,
    codec: Codec,
    members: Iterable[tuple[str, Array, Codes, Array | None]],
) -> None:
    """Refuse unreadable votes, or warn once that many are dropped.

    Each member has a name, its votes as they came, their codes, and the id of each
    vote's item if items have ids.
    """
    losers = []
    dropped: Counter[str] = Counter()
    for name, labels, codes, items in members:
        if not len(rows := np.flatnonzero(codes == codec.unknown)):
            continue
        share = len(rows) / np.count_nonzero(codes != codec.missing)
        if getattr(combiner, "handle_unknown", None) != "missing":
            place = f"at position {rows[0]}"
            if items is not None:
                place = f"on the item {show(items[rows[0]])}"
            cast = filter(kind_of, labels[codes != codec.missing].tolist())
            cause = renumbering(codec.classes, f"member {name!r}", cast)
            raise ValueError(
                f"{cause}Member {name!r} voted {show(labels[rows[0]])} {place}, which "
                f"is none of the classes ({listing(codec.classes)}); {len(rows)} of "
                f"its {len(codes)} votes cannot be read. "
                + _advice(codec, labels[rows[:_ENOUGH]].tolist(), share)
            )
        if share >= _REAL_SHARE:
            losers.append(name)
            dropped.update(map(repr, labels[rows].tolist()))
    # One lost vote each, as on a single row, says nothing until there are many.
    if dropped.total() > min(len(losers), _FEW_VOTES):
        commonest = ", ".join(vote[:80] for vote, _ in dropped.most_common(3))
        warn(
            f"handle_unknown='missing' drops {dropped.total():,} votes of "
            f"{listing(losers)}, most often {commonest}. The classes are "
            f"{listing(codec.classes)}. {_IF_A_CLASS} If it means no vote, replace "
            "it with None to end this warning."
        )


def _advice(codec: Codec, strays: list[Any], share: float) -> str:
    """Give the way out for unreadable votes, which are this share of a member's."""
    vote = strays[0]
    if meanings := codec.spellings.meanings(vote):
        return (
            f"It could mean any of {listing(codec.classes[meanings])}, so spell it "
            "exactly as the class."
        )
    if vote in placeholders([vote, *codec.classes.tolist()]):
        return (
            "If it stands for a missing vote, set handle_unknown='missing', or replace "
            f"it with None. If it is a real label, {LIST_THE_CLASSES}."
        )
    if kind_of(vote) and vote == -1:
        return (
            f"If it is a class, {LIST_THE_CLASSES}. If the member's labels are shifted "
            "or coded, give them as in y. If -1 stands for a missing vote, as in "
            "Snorkel's tables and a combiner's own answers, replace it with NaN, or "
            "set handle_unknown='missing'."
        )
    if isinstance(vote, Answer):
        return (
            "A stored table holds plain labels. Give their confidences in a second "
            "one, as in VoteTable.from_wide(labels, confidence=confidences)."
        )
    has_fractions = any(isinstance(stray, float) and stray % 1 for stray in strays)
    if has_fractions and share > 0.5:
        return (
            "If each column is one member's probability of the second of two classes, "
            f"use estimators='precomputed_binary'. {NOT_LABELS} {NOT_VOTES}"
        )
    advice = (
        f"{_IF_A_CLASS} {NOT_LABELS} One probability for each member is stored with "
        "estimators='precomputed_binary', and free-form answers need FreeFormCombiner."
    )
    # Dropping them would hide a column that is shifted, or holds no votes.
    is_one_word = isinstance(vote, str) and len(set(map(repr, strays))) == 1
    if share > 0.2 and len(strays) > 2 and not is_one_word:
        return f"{advice} {NOT_VOTES}"
    return (
        f"{advice} If it is no answer at all, such as a timeout, set "
        "handle_unknown='missing'."
    )


def refuse_ids_among_votes(votes: OutputTable) -> None:
    """Refuse a member whose votes are mostly labels that no other member ever gives.

    So are a weak member's among many classes, but others second it now and then.
    """
    votes = votes.block(slice(_ROWS_TO_TELL))
    rows, members, codes = votes.triples()
    pairs = np.unique(members.astype(np.intp) * votes.n_classes + codes)
    users, used = np.divmod(pairs, votes.n_classes)
    is_private = np.bincount(used) == 1
    n_private = np.bincount(users, is_private[used])
    is_alone = is_private[codes] & (votes.votes_per_row()[rows] > 1)
    is_mostly_alone = np.bincount(members, is_alone - 0.5) > 0
    _, _, cells, n_alike = np.unique_all(rows * votes.n_classes + codes)
    is_mostly_alone &= np.bincount(members, (n_alike[cells] > 1) - 0.1) < 0
    for member in np.flatnonzero(is_mostly_alone & (n_private > _FEW_VOTES)):
        private = votes.classes[used[is_private[used] & (users == member)]]
        raise ValueError(
            f"Member {votes.member_names[member]!r} mostly gives labels that no other "
            f"member ever does: {listing(private, 3)}. {NOT_VOTES} Free-form answers "
            "need FreeFormCombiner."
        )


def mark_gaps_by_minus_one(members_labels: Iterable[Array]) -> bool:
    """Tell whether most members have only -1 and a label of their own, as in Snorkel.

    Members that answer -1 or 1 all have the same one.
    """
    labels = [set(own.tolist()) for own in members_labels]
    pairs = [own for own in labels if len(own) == 2 and -1 in own]
    return len(pairs) > len(labels) / 2 and len(set().union(*pairs)) > 2


def classes_in_votes(columns: Iterable[Any], y: Array | None) -> Array:
    """Take the classes from y and from stored votes, with one spelling for each."""
    counts: Counter[Any] = Counter()
    each_members = []
    for column in columns:
        codes, votes = factorize(column)
        each_members.append(votes)
        counts.update(
            dict(zip(votes.tolist(), np.bincount(codes).tolist(), strict=True))
        )
    given = [] if y is None else distinct(y).tolist()
    spellings = Spellings(given)
    answers: dict[Hashable, Any] = {}
    refuse_placeholders("y", given, LIST_THE_CLASSES)
    refuse_merged_codes("X", counts.keys() - given)
    gaps: list[Any] = placeholders(vote for vote in counts if not is_missing(vote))
    if counts[-1] >= _ENOUGH and mark_gaps_by_minus_one(each_members):
        gaps.append(-1)
    for gap in gaps:
        del counts[gap]  # it is then refused or dropped, as any unknown vote is
    for vote, _ in counts.most_common():
        if spellings[vote] == spellings.unknown:
            spelled = vote.strip() if type(vote) is str else vote
            answers.setdefault(meaning_of(vote), spelled)
    labels = list(answers.values())
    if any(isinstance(label, str) for label in given or labels):
        labels = [
            id_text(label).casefold() if kind_of(label) == "number" else label
            for label in labels
        ]
    else:  # beside numbers in y, "7" is the number 7
        labels = list(answers)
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
