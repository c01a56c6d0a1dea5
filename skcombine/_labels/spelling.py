"""Which class one vote means, however it is spelled."""

import re
import unicodedata
from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import cached_property
from typing import Any

from skcombine._labels.vectors import is_missing, kind_of

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?")
_TRUTH_VALUES = {"true": 1, "false": 0}


def _trimmed(label: Any) -> Hashable:
    if isinstance(label, str):
        return " ".join(unicodedata.normalize("NFC", label).split())
    return label.item() if hasattr(label, "item") else label


def _caseless(label: Any) -> Hashable:
    trimmed = _trimmed(label)
    if not isinstance(trimmed, str):
        return trimmed
    return unicodedata.normalize("NFKC", trimmed).casefold()  # full-width letters too


def _by_value(label: Any) -> Hashable:
    text = _caseless(label)
    if not isinstance(text, str):
        return text
    return Decimal(text) if _NUMBER.fullmatch(text) else _TRUTH_VALUES.get(text, text)


#: From strict to lenient, so that "a " is still clear among the classes "a" and "A".
_READINGS: tuple[Callable[[Any], Hashable], ...] = (_trimmed, _caseless, _by_value)


class Spellings(dict[Any, int]):
    """Maps a vote to its code, working each new spelling out once."""

    def __init__(self, classes: list[Any]) -> None:
        super().__init__(zip(classes, range(len(classes)), strict=True))
        self.classes = classes
        self.missing = len(classes)
        self.unknown = len(classes) + 1

    def __missing__(self, vote: Any) -> int:
        if isinstance(vote, float) and vote != vote:
            return self.missing  # no NaN equals another, so storing it is no use
        meanings = self.meanings(vote)
        if len(meanings) == 1:
            code = meanings[0]
        elif not meanings and (is_missing(vote) or _is_nan_as_text(vote)):
            code = self.missing
        else:
            code = self.unknown
        self[vote] = code
        return code

    def meanings(self, vote: Any) -> list[int]:
        """List the classes that the strictest fitting reading of a vote allows."""
        if kind_of(vote) is not None:
            for reading, codes in zip(_READINGS, self._indexes, strict=True):
                if found := codes.get(reading(vote)):
                    return found
        return []

    def lookalikes(self) -> list[Any]:
        """List the classes that differ only in spacing or letter case from another."""
        groups = self._indexes[_READINGS.index(_caseless)].values()
        return [self.classes[code] for codes in groups if codes[1:] for code in codes]

    @cached_property
    def _indexes(self) -> list[dict[Hashable, list[int]]]:
        indexes: list[dict[Hashable, list[int]]] = [{} for _ in _READINGS]
        for reading, index in zip(_READINGS, indexes, strict=True):
            for code, label in enumerate(self.classes):
                index.setdefault(reading(label), []).append(code)
        return indexes


def _is_nan_as_text(vote: Any) -> bool:
    # What a NaN turns into in an array of text.
    return isinstance(vote, str) and _caseless(vote) == "nan"
