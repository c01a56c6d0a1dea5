"""Finding which member and which class each column of scores is named after."""

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from skcombine._inputs import as_frame
from skcombine._labels import Spellings
from skcombine._messages import listing
from skcombine._types import Indices

_PUNCTUATION = " _.:/|,=-()[]'\""
_SEPARATOR = re.compile(
    f"(?<=[{re.escape(_PUNCTUATION)}])|(?=[{re.escape(_PUNCTUATION)}])"
)
# "pSpam" and "p1" name a class, but "model1" does not.
_WORD_BREAK = re.compile(
    r"[a-z](?=[A-Z])|(?<![A-Za-z])(?i:p|proba?|class|label|score)(?=\d)"
)

#: Whether punctuation sets the class off, and where in the name it stands.
_SPELLINGS = [
    (True, "end"),
    (True, "start"),
    (False, "end"),
    (False, "start"),
    (True, "any"),
    (False, "any"),
]

Header: TypeAlias = tuple[str, ...]


class Layout(NamedTuple):
    """The members of a table, and the (members, classes) positions of their columns."""

    names: list[str]
    columns: Indices


class _Mention(NamedTuple):
    """A class in a column's name, and the member that the rest of the name gives."""

    member: str
    code: int
    place: str
    is_set_off: bool  # by punctuation

    def stands_at(self, place: str) -> bool:
        return place in (self.place, "any") or not self.member


def score_header(table: Any) -> Header | None:
    """Give a frame's column names as text, unless they are only positions."""
    frame = None if isinstance(table, np.ndarray) else as_frame(table)
    names: list[Any] = [] if frame is None else frame.columns
    if names == list(range(len(names))):
        return None
    return tuple(
        "_".join(map(str, name)) if isinstance(name, tuple) else str(name)
        for name in names
    )


@lru_cache(maxsize=32)  # the same header comes with every call of predict
def find_layout(header: Header, classes: tuple[Any, ...]) -> Layout | None:
    """Read a header by name; give None if it does not name the classes."""
    mentions = _mentions(header, classes)
    # With members and classes both numbered, the usual spelling has to come first.
    for is_set_off, place in _SPELLINGS:
        usable = [
            [m for m in own if m.is_set_off >= is_set_off and m.stands_at(place)]
            for own in mentions
        ]
        for pick in (
            (0, -1) if all(usable) else ()
        ):  # the longest class, or the shortest
            if layout := _layout_of([own[pick] for own in usable], len(classes)):
                return layout
    if all(any(m.is_set_off and m.place == "end" for m in own) for own in mentions):
        raise ValueError(
            f"The columns {listing(header)} name classes, but do not give each member "
            f"one column for each of {listing(classes)}. Add the missing columns or, "
            "if each holds one member's probability of the second of two classes, use "
            "estimators='precomputed_binary'."
        )
    return None


def named_classes(header: Header, classes: tuple[Any, ...]) -> list[set[int]]:
    """Give the classes that each column's name starts or ends with."""
    return [
        {m.code for m in own if m.is_set_off and m.place != "middle"}
        for own in _mentions(header, classes)
    ]


def _mentions(header: Header, classes: tuple[Any, ...]) -> list[list[_Mention]]:
    spellings = Spellings(list(classes))
    return [list(_mentions_in(column, spellings)) for column in header]


def _mentions_in(column: str, spellings: Spellings) -> Iterator[_Mention]:
    """Find each part of a name that is a class, the longest first."""
    firm = {0, len(column), *(found.start() for found in _SEPARATOR.finditer(column))}
    cuts = firm | {found.end() for found in _WORD_BREAK.finditer(column)}
    spans = sorted(itertools.combinations(sorted(cuts), 2), key=lambda s: s[0] - s[1])
    for start, end in spans:
        before, text, after = column[:start], column[start:end], column[end:]
        # In "a-1" and "a.0", the sign and the point only separate.
        is_glued = text[0] in "-." and before[-1:].isalnum()
        if not is_glued and (code := spellings[text]) < spellings.missing:
            before, after = before.rstrip(_PUNCTUATION), after.strip(_PUNCTUATION)
            place = "end" if not after else "middle" if before else "start"
            member = "_".join(filter(None, [before, after]))
            yield _Mention(member, code, place, {start, end} <= firm)


def _layout_of(mentions: list[_Mention], n_classes: int) -> Layout | None:
    positions = {(m.member, m.code): column for column, m in enumerate(mentions)}
    members = list(dict.fromkeys(mention.member for mention in mentions))
    if not len(mentions) == len(positions) == len(members) * n_classes:
        return None
    columns = [[positions[name, code] for code in range(n_classes)] for name in members]
    return Layout([name or "x0" for name in members], np.array(columns))
