"""Reading labels, from members or from a table of stored votes."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from skcombine._arguments import is_number, is_whole, is_word
from skcombine._inputs import as_frame, header_of
from skcombine._labels import (
    Codec,
    Spellings,
    as_array,
    check_labels,
    distinct,
    is_missing,
    is_rejected,
    kind_of,
    trimmed,
)
from skcombine._messages import listing, show, warn
from skcombine._outputs.confidence import holds_answers, split_answers
from skcombine._outputs.panel import Prediction, numbered_names
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Codes, Data, Floats

_CELLS_AT_ONCE = 1 << 19
_MOST_WARNINGS = 3
_NOT_LABELS = (
    "If it gives a number for each class, use rules.Auto(level='probability'), or "
    "level='score' for numbers on another scale."
)
_NOT_VOTES = (
    "A column that holds no votes, such as an item id, must be left out of X, and a "
    "table with one row for each vote is read with VoteTable.from_long."
)
_REAL_SHARE = 0.05  # of a member's votes; fewer unreadable ones are no surprise
_GAPS = {"na", "n/a", "#n/a", "<na>", "null", "?"}
#: Beside other words, these may well be classes, as "none" is beside "mild".
_GAPS_AMONG_NUMBERS = _GAPS | {"none", "nil", "missing", "unknown", "-", "--", "."}


class VoteReader:
    """Encodes each vote as its class, or as missing, or refuses it."""

    level = "label"
    precision = 0.0

    def __init__(self, classes: Array, handle_unknown: str, declared: Any) -> None:
        self.classes = classes
        self.codec = Codec(classes)
        self.handle_unknown = handle_unknown
        self.are_from_votes = is_word(declared, "votes")
        self.n_warnings = 0
        ends = classes[[0, -1]].tolist()
        self.largest_id = max(abs(end) if is_whole(end) else 0 for end in ends)

    def blank(self, n_members: int, n_rows: int) -> Codes:
        """Make room for votes, all of them missing."""
        return np.full((n_members, n_rows), self.codec.missing, self.codec.dtype)

    def read(self, name: str, prediction: Prediction, out: Codes) -> Floats | None:
        """Check one member's labels, write their codes, and give any confidences."""
        if prediction.values.shape not in (out.shape, (len(out), 1)):
            raise ValueError(
                f"Member {name!r} gave an output of shape {prediction.values.shape} "
                f"for {len(out)} rows. It must give one label for each row."
                + (f" {_NOT_LABELS}" if prediction.values.ndim == 2 else "")
            )
        labels, confidence = prediction.values.reshape(-1), None
        self.codec.encode(labels, out)
        if labels.dtype == object and holds_answers(labels[out == self.codec.unknown]):
            labels, confidence = split_answers(f"Member {name!r}", labels)
            self.codec.encode(labels, out)
        if prediction.reject_label is not None:
            out[is_rejected(labels, prediction.reject_label)] = self.codec.missing
        self.settle_unknown(name, labels, out)
        if confidence is not None:
            confidence[out == self.codec.missing] = np.nan
        return confidence

    def as_table(self, X: Data) -> Data:
        """Give stored votes as a data frame or a two-dimensional array."""
        return as_vote_table(X)

    def members_in(self, table: Data) -> list[str]:
        """Name the members after the columns."""
        return header_of(table) or numbered_names(table.shape[1])

    def read_table(self, names: Sequence[str], table: Data) -> Codes:
        """Encode a table, in the order in which it lies in memory."""
        votes = self.blank(len(names), table.shape[0])
        if not isinstance(table, np.ndarray) or table.flags.f_contiguous:
            for name, column, out in zip(names, columns_of(table), votes, strict=True):
                self.codec.encode(column, out)
                self.settle_unknown(name, column, out)
            return votes
        step = max(1, _CELLS_AT_ONCE // len(names))
        for start in range(0, len(table), step):
            block = table[start : start + step]
            codes = self.codec.encode(block.ravel()).reshape(block.shape)
            votes[:, start : start + step] = codes.T
        for name, column, out in zip(names, table.T, votes, strict=True):
            self.settle_unknown(name, column, out)
        return votes

    def warn_of_table(self, table: Data, outputs: OutputTable) -> None:
        """Warn, in fit, about a column of ids that became classes."""
        if not self.are_from_votes or outputs.is_sparse:
            return
        votes = outputs.by_member[:200, :500]
        for name, own in zip(outputs.member_names, votes, strict=False):
            (cast,) = np.nonzero(own < self.codec.missing)
            is_backed = np.sum(votes[:, cast] == own[cast], axis=0) > 1
            if len(votes) > 1 and len(set(own[cast])) >= 10 and is_backed.mean() < 0.1:
                warn(
                    f"Member {name!r} hardly ever agrees with another, and with "
                    f"classes='votes' each of its values became a class. {_NOT_VOTES}"
                )
                return

    def write_table(self, by_member: Codes) -> Array:
        """Give (rows, members) labels."""
        return self.codec.decode(by_member.T)

    def column_names(self, names: Sequence[str]) -> list[str]:
        """Name each column after its member."""
        return list(names)

    def settle_unknown(
        self, name: str, labels: Array, codes: Codes, items: Array | None = None
    ) -> None:
        """Refuse one member's unreadable votes, or make them missing."""
        self.refuse_rounded(f"Member {name!r}", labels)
        if np.maximum.reduce(codes) < self.codec.unknown:
            return
        rows = np.flatnonzero(codes == self.codec.unknown)
        share = len(rows) / np.count_nonzero(codes != self.codec.missing)
        if self.handle_unknown != "missing":
            vote, place = labels[rows[0]], f"at position {rows[0]}"
            if items is not None:
                place = f"on the item {show(items[rows[0]])}"
            problem = f"is none of the classes ({listing(self.classes)})"
            advice = self._advice(labels[rows], codes, share)
            if meanings := self.codec.spellings.meanings(vote):
                problem = f"could mean any of {listing(self.classes[meanings])}"
                advice = "Spell it exactly as the class."
            raise ValueError(
                f"Member {name!r} voted {show(vote)} {place}, which "
                f"{problem}; {len(rows)} of its {len(codes)} votes cannot be read. "
                f"{advice}"
            )
        is_real = len(rows) > 1 and share >= _REAL_SHARE
        if is_real and self.n_warnings < _MOST_WARNINGS:
            self.n_warnings += 1
            counts = Counter(map(show, labels[rows[:10_000]].tolist()))
            commonest = ", ".join(vote for vote, _ in counts.most_common(3))
            warn(
                f"handle_unknown='missing' drops {len(rows)} votes of member {name!r} "
                f"({share:.0%} of all that it cast), most often {commonest}. The "
                f"classes are {listing(self.classes)}. "
                + self._advice(labels[rows], codes, share)
            )
        codes[rows] = self.codec.missing

    def _advice(self, strays: Array, codes: Codes, share: float) -> str:
        """Give the way out that fits these unreadable votes, and no other."""
        values = strays[:10_000].tolist()
        n_distinct = len(set(map(repr, values)))
        if self.are_from_votes:
            return "The classes are the votes seen in fit, so fit again on these votes."
        if holds_answers(values):
            return (
                "A stored table holds plain labels. Give their confidences in a second "
                "one, as in VoteTable.from_wide(labels, confidence=confidences)."
            )
        if all(
            isinstance(value, dict) or (isinstance(value, list) and len(value) > 1)
            for value in values
        ):
            return _NOT_LABELS
        if all(isinstance(value, float) and 0 < value < 1 for value in values):
            return (
                "These look like probabilities. Pool them with SoftVoteCombiner, or "
                "with rules.Auto(level='probability'), and store one column per member "
                "with estimators='precomputed_binary'."
            )
        unused = np.setdiff1d(np.arange(len(self.classes)), codes)
        is_recoded = share == 1 or kind_of(values[0]) == "number"
        if (
            len(unused)
            and is_recoded
            and n_distinct <= min(len(values) / 3, len(self.classes))
        ):
            return (
                f"It never votes {listing(self.classes[unused])}, so its labels may be "
                "shifted or coded. Give the votes the same labels as y and classes=."
            )
        advice = (
            "If it is a class, declare it with classes=, or take all stored votes as "
            "classes with classes='votes'; for free-form answers, use FreeFormCombiner."
            " If it is a class spelled another way, correct it."
        )
        if share > 0.2 and n_distinct > 2 and all(map(is_number, values)):
            advice += " If these are scores, use rules.Auto(level='score')."
        if share > 0.2 and n_distinct > (1 if share == 1 else 3):
            return f"{advice} {_NOT_VOTES}"
        if self.handle_unknown == "missing":
            return advice
        return (
            f"{advice} If it is no answer at all, such as a timeout, set "
            "handle_unknown='missing'."
        )

    def refuse_rounded(self, owner: str, labels: Array) -> None:
        """Refuse floats too large to tell neighbouring whole numbers apart."""
        if self.largest_id < 2**11:  # even half precision counts this far
            return
        if labels.dtype == object:
            labels = np.array([vote for vote in labels if isinstance(vote, float)])
        if labels.dtype.kind == "f":
            exact_below = 2 ** (np.finfo(labels.dtype).nmant + 1)
            is_rounded = np.abs(labels) >= exact_below
            if self.largest_id >= exact_below and is_rounded.any():
                raise ValueError(
                    f"{owner} voted {show(labels[is_rounded][0])} as a "
                    f"{labels.dtype}, which may have rounded one class into another. "
                    "Read the votes as text, or as a nullable integer such as 'Int64'."
                )


class LiteralVoteReader(VoteReader):
    """Reads only the votes that are spelled as their class; the rest are missing."""

    def __init__(self, classes: Array) -> None:
        super().__init__(classes, "missing", None)
        self.codec.spellings = _LiteralSpellings(classes.tolist())


class _LiteralSpellings(Spellings):
    """Forgives stray spaces, and a number's being stored as text or as a float."""

    def __init__(self, classes: list[Any]) -> None:
        super().__init__(classes)
        self.by_text = {trimmed(_as_text(c)): code for code, c in enumerate(classes)}

    def __missing__(self, vote: Any) -> int:
        if is_missing(vote):
            return self.missing
        return self.by_text.get(trimmed(_as_text(vote)), self.missing)


def as_vote_table(X: Data) -> Data:
    """Give stored votes as a data frame or a two-dimensional array."""
    if sparse.issparse(X):
        raise TypeError(
            "X is sparse, and an empty cell could mean the class 0 or a missing vote. "
            "Pass a VoteTable, or a dense table with NaN where a vote is missing."
        )
    table = as_array(X) if as_frame(X) is None else X
    if len(table.shape) != 2 or not table.shape[1]:
        way_out = (
            "Labels are read here. If X has a score for each class, fit rules.Auto on "
            "it, or give the labels: np.asarray(classes)[X.argmax(axis=2)]."
            if len(table.shape) == 3
            else "Reshape your data, padding short rows with None. In the plain vote, "
            "share_of='cast' then keeps the padding from counting against an answer."
        )
        raise ValueError(
            "With estimators='precomputed', X must be a table with a row for each item "
            f"and a column for each member; got shape {table.shape}. {way_out}"
        )
    return table


def columns_of(table: Data) -> Iterator[Array]:
    """Give each column of a frame or an array, with its own dtype."""
    if (frame := as_frame(table)) is None:
        return iter(table.T)
    return map(as_array, frame.iter_columns())


def classes_in_votes(columns: Iterable[Array], known: Array | None) -> Array:
    """Take the classes from free-form votes, with one spelling for each answer."""
    counts: Counter[Any] = Counter()
    for column in columns:
        counts.update(column.tolist())
    given = [] if known is None else known.tolist()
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
            label if isinstance(label, str) else _as_text(label) for label in labels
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


def _as_text(label: Any) -> Any:
    return str(_as_number(label)) if kind_of(label) else label
