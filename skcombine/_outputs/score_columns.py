"""Finding which member and which class each column of scores is named after."""

import itertools
import re
from collections.abc import Callable, Iterator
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
# "p1" and "class_1" announce a class, but "model1" does not.
_CLASS_WORD = re.compile(
    r"(?<![A-Za-z])(?:p|proba?|score|(?:class|label)_?)(?=\d)", re.I
)
# A class that is a word also shows in "pSpam", "m1spam" and "spam1".
_WORD_BREAK = re.compile(r"[a-z](?=[A-Z])|\d(?=[A-Za-z])|[A-Za-z](?=\d)")

#: The usual ways to name a class, in the order in which they are tried. That matters
#: when members and classes are both numbered.
_SPELLINGS: list[Callable[["_Mention"], bool]] = [
    lambda m: m.is_set_off and m.ends,
    lambda m: m.is_announced,
    lambda m: m.is_set_off and m.starts,
    lambda m: m.ends,
    lambda m: m.starts,
    lambda m: m.is_set_off,
    lambda m: True,
]

Header: TypeAlias = tuple[str, ...]


class Layout(NamedTuple):
    """The members of a table, and the (members, classes) positions of their columns."""

    names: list[str]
    columns: Indices

    @property
    def is_in_order(self) -> bool:
        """Whether this is how unnamed columns would be read."""
        return bool(np.all(np.diff(self.columns.ravel()) == 1))


class _Mention(NamedTuple):
    """A class in a column's name, and the member that the rest of the name gives."""

    member: str
    code: int
    starts: bool
    ends: bool
    is_set_off: bool  # by punctuation
    is_announced: bool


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
    layouts = [_layout_by(spelling, mentions, len(classes)) for spelling in _SPELLINGS]
    by_ending, announced = layouts[:2]
    if by_ending and announced and not by_ending.is_in_order:  # "p0_0", "p1_0", ...
        return announced
    if any(layouts):
        return next(filter(None, layouts))
    if all(any(map(_SPELLINGS[0], own)) for own in mentions):
        raise ValueError(
            f"The columns {listing(header)} name classes, but do not give each member "
            f"one column for each of {listing(classes)}. Add the missing columns or, "
            "if each holds one member's probability of the second of two classes, use "
            "estimators='precomputed_binary'."
        )
    return None


def named_classes(header: Header, classes: tuple[Any, ...]) -> list[set[int]]:
    """Give the classes that each column's name mentions."""
    return [{mention.code for mention in own} for own in _mentions(header, classes)]


def _mentions(header: Header, classes: tuple[Any, ...]) -> list[list[_Mention]]:
    spellings = Spellings(list(classes))
    return [list(_mentions_in(column, spellings)) for column in header]


def _mentions_in(column: str, spellings: Spellings) -> Iterator[_Mention]:
    """Find each part of a name that is a class, the longest first."""
    firm = {0, len(column), *(found.start() for found in _SEPARATOR.finditer(column))}
    announced = {found.end() for found in _CLASS_WORD.finditer(column)}
    cuts = firm | announced | {found.end() for found in _WORD_BREAK.finditer(column)}
    spans = sorted(itertools.combinations(sorted(cuts), 2), key=lambda s: s[0] - s[1])
    for start, end in spans:
        before, text, after = column[:start], column[start:end], column[end:]
        # In "a-1" and "a.0", the sign and the point only separate.
        is_glued = text[0] in "-." and before[-1:].isalnum()
        is_part_of_name = text[0].isdigit() and start not in firm | announced
        if (
            is_glued
            or is_part_of_name
            or (code := spellings[text]) >= spellings.missing
        ):
            continue
        before, after = before.rstrip(_PUNCTUATION), after.strip(_PUNCTUATION)
        member = "_".join(filter(None, [before, after]))
        yield _Mention(
            member,
            code,
            not before,
            not after,
            {start, end} <= firm,
            start in announced,
        )


def _layout_by(
    spelling: Callable[[_Mention], bool], mentions: list[list[_Mention]], n_classes: int
) -> Layout | None:
    """Give the layout, if this spelling gives each member each class exactly once."""
    usable = [list(filter(spelling, own)) for own in mentions]
    for pick in (0, -1) if all(usable) else ():  # the longest class, or the shortest
        position = {own[pick][:2]: column for column, own in enumerate(usable)}
        members = list(dict.fromkeys(member for member, _ in position))
        if len(usable) == len(position) == len(members) * n_classes:
            columns = [
                [position[name, k] for k in range(n_classes)] for name in members
            ]
            return Layout([name or "x0" for name in members], np.array(columns))
    return None
