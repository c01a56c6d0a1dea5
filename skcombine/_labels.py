"""Checking labels, turning them into codes, and telling which values are the same.

Three kinds of value are compared here. Each forgives surrounding spaces, and a whole
number's being stored as an integer or as a float.

- A vote is matched with known classes, so `Spellings` also forgives letter case and a
  number's notation, as long as only one class fits.
- A free-form answer has no classes to be matched with. `answer_text` forgives case
  and a number's notation.
- Two ids that differ in case may be two items, so `id_text` keeps them apart. It
  forgives only what typing and saving do.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from sklearn.utils.validation import column_or_1d

from skcombine._checks import NO_MULTILABEL, NO_REGRESSION, is_word, listing, show, warn
from skcombine._sklearn import as_array
from skcombine._types import Array, Codes, Mask


def exact_array(labels: list[Any]) -> Array:
    """Give labels a real dtype if one holds them unchanged, and else keep objects."""
    array = np.array(labels)
    is_plain = array.dtype.kind != "U" or {*map(type, labels)} <= {str, np.str_}
    if is_plain and (array.dtype.kind in "biu" or array.tolist() == labels):
        return array
    return np.array(labels, dtype=object)


def plain_copy(labels: Array) -> Array:
    """Copy labels for a member, which may shuffle them or mangle an Enum."""
    if labels.dtype == object and isinstance(labels[0], Enum):
        return np.array([getattr(label, "value", label) for label in labels], object)
    return labels.copy()


def equal_to(labels: Array, label: Any) -> Mask:
    """Compare with one label, which NumPy would turn into its name if it is an Enum."""
    return labels == (np.array(label, object) if isinstance(label, str) else label)


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, pandas' nulls and blank text."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, (float, int, Real)):  # Real alone is slow
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def are_labelled(values: Array) -> Mask:
    """Mark the entries of a vector that are not missing."""
    if values.dtype.kind in "biuf":
        return values == values
    cells = values.tolist()
    is_gap: Callable[[Any], bool] = is_missing
    with suppress(TypeError):  # a list among them
        is_gap = set(filter(is_missing, set(cells))).__contains__
    return ~np.fromiter(map(is_gap, cells), bool, len(cells))


def kind_of(label: object) -> str | None:
    """Name a label's kind: "text", "number" (booleans too), or None if neither."""
    if isinstance(label, str):
        return "text"
    return "number" if isinstance(label, Real | np.bool_) else None


def check_labels(labels: Any, name: str = "y") -> Array:
    """Return one label per row, all of them text or all of them whole numbers."""
    array = as_array(labels)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold class labels.")
    if array.dtype.kind in "mM":
        raise ValueError(
            f"Unknown label type: {name} holds dates or durations ({array.dtype}). "
            f"Give them as text, as with {name}.astype(str)."
        )
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[column_or_1d(np.arange(len(array))[:, None], warn=True), 0]
    if array.ndim != 1 or not len(array):
        raise ValueError(
            f"{name} should be a 1d array with one label per row, and not empty; got "
            f"{show(labels)}, of shape {array.shape}."
        )
    if array.dtype.kind not in "biuf":
        array = _one_kind(array, name, is_list=isinstance(labels, list | tuple))
    if array.dtype.kind == "f":
        _check_whole(array, name)
    return array


def distinct(labels: Array) -> Array:
    """Sort the distinct labels."""
    if labels.dtype == object:
        return np.array(sorted(set(labels)), dtype=object)
    return np.unique(labels)


def merge_classes(sources: Mapping[str, Array]) -> Array:
    """Sort the classes that any source names; the keys are for the error."""
    (first_name, classes), *others = sources.items()
    classes = distinct(classes)
    for name, more in others:
        check_same_kind(first_name, classes[0], name, more[0])
        if not set(more.tolist()) <= set(classes.tolist()):
            is_alike = (
                classes.dtype.kind == more.dtype.kind or classes.dtype.kind in "UO"
            )
            both = [*classes.tolist(), *more.tolist()]
            classes = distinct(
                np.concatenate([classes, more]) if is_alike else exact_array(both)
            )
    return classes


def order_objection(declared: Any) -> str:
    """Say so if ``classes=`` lists the classes out of sorted order; "" if not."""
    if isinstance(declared, list | tuple) or hasattr(declared, "shape"):
        listed = as_array(declared).tolist()
        if listed != sorted(listed):
            return f"classes={show(listed)} is in another order"
    return ""


def renumbering(classes: Array, name: str, labels: Iterable[Any]) -> str:
    """Say so if the classes of y may be the codes of as many other labels; else ""."""
    codes = list(range(len(classes)))
    own = {*labels}
    if classes.tolist() != codes or not 1 < len(own) == len(codes) or own == {*codes}:
        return ""
    return (
        f"y has the labels {listing(classes)}, but {name} has "
        f"{listing(sorted(own, key=str))}. An estimator around the combiner may have "
        "renumbered y, as StackingClassifier, VotingClassifier, BaggingClassifier, "
        "CalibratedClassifierCV and cross_val_predict can. Then number the labels from "
        "0 everywhere or, to stack or calibrate, fit the combiner on other rows and "
        "pass FrozenEstimator(combiner). If nothing renumbered y, read on. "
    )


def check_same_kind(name: str, label: object, other_name: str, other: object) -> None:
    """Refuse to compare text with numbers, which would never be equal."""
    if kind_of(label) != kind_of(other):
        raise ValueError(
            f"{name} has labels such as {show(label)}, but {other_name} has "
            f"{show(other)}, which is of another kind. Use text for both or numbers "
            "for both."
        )


def _one_kind(array: Array, name: str, is_list: bool) -> Array:
    """Keep text as text, and give numbers that are held as objects a real dtype."""
    values = array.tolist()
    seen = values
    with suppress(TypeError):  # a list among them is refused below
        seen = list(dict.fromkeys(values))
    if any(map(is_missing, seen)):
        refuse_gaps(name, array)
    kinds = {kind_of(value): value for value in seen}
    if None in kinds or len(kinds) > 1:
        is_multilabel = isinstance(kinds.get(None), list | tuple | set)
        advice = f" {NO_MULTILABEL}" if is_multilabel else ""
        raise ValueError(
            f"Unknown label type: {name} must be all text or all numbers, one label "
            f"a row; got {' and '.join(map(show, kinds.values()))}.{advice}"
        )
    if "number" in kinds or is_list:
        return exact_array(values)
    return array if array.dtype.kind == "U" else array.astype(object)


def _check_whole(array: Array, name: str) -> None:
    if np.isnan(array).any():
        refuse_gaps(name, array)
    is_continuous = np.isinf(array) | (array != np.floor(array))
    if is_continuous.any():
        raise ValueError(
            f"Unknown label type: {name} is continuous, with values such as "
            f"{show(array[is_continuous.argmax()])}. Give class labels: whole numbers "
            f"or text. {NO_REGRESSION}"
        )


def refuse_gaps(name: str, values: Array, advice: str = "") -> NoReturn:
    """Point at the first of the missing labels in a vector."""
    rows = np.flatnonzero(~are_labelled(values))
    raise ValueError(
        f"{name} has missing labels (NaN, None or blank): {len(rows)} in all, the "
        f"first being {show(values[rows[0]])} at position {rows[0]}. Leave those "
        f"rows out.{advice}"
    )


def choose_reject_label(reject_label: Any, classes: Array) -> Any:
    """Check the user's label, or make up one that is no class."""
    taken = classes.tolist()
    kind = kind_of(taken[0])
    if is_word(reject_label, "auto"):
        if kind == "number":
            return int(taken[0]) - 1 if -1 in taken else -1
        label = "reject"
        while label in taken:
            label += "_"
        return label
    if kind_of(reject_label) != kind or reject_label in taken:
        raise ValueError(
            f"reject_label must be {'text' if kind == 'text' else 'a number'}, like "
            f"the classes, and none of them ({listing(taken)}); got "
            f"{show(reject_label)}. Choose another, or leave it at 'auto'."
        )
    return reject_label.item() if isinstance(reject_label, np.generic) else reject_label


def with_reject_label(classes: Array, reject_label: Any) -> Array:
    """Append the label to the classes, in a dtype that changes none of them."""
    labels = [*classes.tolist(), reject_label]
    if classes.dtype != object:
        widened = (
            np.array(labels) if reject_label != reject_label else exact_array(labels)
        )
        if widened.tolist()[:-1] == labels[:-1]:
            return widened
    return np.array(labels, dtype=object)


def is_rejected(labels: Array, reject_label: Any) -> Mask:
    """Mark the abstentions; the label may be NaN, which equals nothing."""
    if reject_label != reject_label:
        return labels != labels
    return equal_to(labels, reject_label)


_FRACTIONS = float, np.floating, Decimal
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?")
_WORDS = {"true": 1, "false": 0, "nan": None}
_WHOLE_AS_TEXT = re.compile(r"(-?\d+)\.0+")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d[T ][\d:]+)(\.\d+)?(Z|[+-][\d:]+)?")
_OTHER_WIDTH = re.compile("[\u00a0\u202f\u3000\uff00-\uffef]+")


def _int_if_whole(value: Any) -> Any:
    # A table's reader gives 7 or 7.0, depending on the rest of the column.
    is_whole = isinstance(value, _FRACTIONS) and float(value).is_integer()
    return int(value) if is_whole else value


def answer_text(answer: Any) -> Any:
    """Write a free-form answer so that "Paris" is "paris ", and "7.0" is 7.

    A gap, or a placeholder such as "N/A", gives None.
    """
    if isinstance(answer, str):
        written = answer.strip()
    elif kind_of(answer):
        written = str(answer)
    else:
        return None if is_missing(answer) else answer
    text = written.casefold()
    if text.replace(".", "", 1).isdecimal():  # most numbers need no slow Decimal
        whole, _, fraction = text.partition(".")
        return f"{whole.lstrip('0') or 0}.{fraction.rstrip('0')}".removesuffix(".")
    if _NUMBER.fullmatch(text):
        number = Decimal(text)
        sign = "-" if number < 0 else ""
        return sign + answer_text(format(number.copy_abs(), "f"))
    if _is_placeholder(written, text, _GAPS):
        return None
    return str(_WORDS.get(text, text))  # an array of numbers holds True as 1


def tidy_id(value: Any) -> Any:
    """Undo what typing and saving do to an id, and keep its type otherwise."""
    if not isinstance(value, str):
        return _int_if_whole(value)
    text = value.strip()
    if not text.isascii():  # NFKC throughout would also make 10² the id 102
        text = _OTHER_WIDTH.sub(lambda m: unicodedata.normalize("NFKC", m[0]), text)
        text = unicodedata.normalize("NFC", text)
    whole = "." in text and _WHOLE_AS_TEXT.fullmatch(text)
    return whole[1] if whole else text


def id_text(value: Any) -> str:
    """Write an id so that 7, 7.0 and " 7" are the same, as are a date's many types."""
    if isinstance(value, tuple):
        texts = ["" if is_blank_id(part) else id_text(part) for part in value]
        if len(texts) == 1:  # pandas makes a plain index of a list of one column
            return texts[0]
        # The quotes keep the parts apart.
        return f"({', '.join(t if _INTEGER.fullmatch(t) else repr(t) for t in texts)})"
    if isinstance(value, timedelta | np.timedelta64):
        return str(np.timedelta64(getattr(value, "asm8", value), "ns"))
    text = str(tidy_id(value))
    if match := _MOMENT.fullmatch(text):
        whole, fraction, zone = match.groups("")
        fraction = fraction.rstrip("0").rstrip(".")  # datetime would lose nanoseconds
        with suppress(ValueError):  # it only looks like a time
            moment = datetime.fromisoformat(whole + zone)
            if zone:
                return f"{moment.astimezone(UTC).replace(tzinfo=None)}{fraction}Z"
            return f"{moment}{fraction}".removesuffix(" 00:00:00")
    return text


def is_blank_id(value: Any) -> bool:
    """Recognise a missing id, also as the text that `astype(str)` makes of NaN."""
    if isinstance(value, tuple):
        return all(map(is_blank_id, value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return is_missing(value) or (isinstance(value, str) and value.strip() == "nan")


def trimmed(label: Any) -> Hashable:
    """Give a label without stray spaces, and as a built-in type."""
    if isinstance(label, str):
        return " ".join(unicodedata.normalize("NFC", label).split())
    return label.item() if hasattr(label, "item") else label


def _caseless(label: Any) -> Hashable:
    text = trimmed(label)
    if not isinstance(text, str):
        return text
    return unicodedata.normalize("NFKC", text).casefold()  # full-width letters too


def meaning_of(label: Any) -> Hashable:
    """Give what all spellings of a label share: a number, text, or None for a gap."""
    text = _caseless(label)
    if is_missing(text):
        return None
    if not isinstance(text, str):
        return _int_if_whole(text)
    if not _NUMBER.fullmatch(text):
        return _WORDS.get(text, text)
    number = Decimal(text)  # a float would round a long whole number
    return int(number) if number == number.to_integral() else float(number)


_MANY_MINUS_ONES = 10
_GAPS = {None, "", "nan", "na", "n/a", "#n/a", "<na>", "null", "?"}
#: Beside other words, these may well be classes, as "none" is beside "mild".
_GAPS_AMONG_NUMBERS = _GAPS | {"none", "nil", "missing", "unknown", "-", "--", "."}


def placeholders(labels: Iterable[Any]) -> list[str]:
    """Pick, from distinct labels, the texts that people write where they have none."""
    labels = list(labels)
    texts = {label: meaning_of(label) for label in labels if isinstance(label, str)}
    words = [meaning for meaning in texts.values() if not isinstance(meaning, Real)]
    gaps = _GAPS
    if len(words) < len(labels) and {*words} <= _GAPS_AMONG_NUMBERS:
        gaps = _GAPS_AMONG_NUMBERS
    return [
        text
        for text, meaning in texts.items()
        if _is_placeholder(text.strip(), meaning, gaps)
    ]


def _is_placeholder(written: str, meaning: Any, gaps: Container[Any]) -> bool:
    return written in ("None", "NaT") or (meaning in gaps and written != "Na")  # sodium


def refuse_placeholders(
    name: str, labels: Iterable[Any], if_real: str, known: Container[Any] = ()
) -> None:
    """Refuse text such as "N/A" among distinct labels, unless it is a known class."""
    if found := [text for text in placeholders(labels) if text not in known]:
        raise ValueError(
            f"{name} holds the text {listing(found)}, which would count as a label. If "
            "it stands for a missing one, replace it with None or a blank. If it is a "
            f"real label, {if_real}."
        )


def first_alike(texts: Iterable[str], keys: Iterable[Hashable]) -> str | None:
    """Name the first two different texts that have the same key."""
    first: dict[Hashable, str] = {}
    for text, key in zip(texts, keys, strict=True):
        if first.setdefault(key, text) != text:
            return f"{first[key]!r} and {text!r}"
    return None


def refuse_merged_codes(name: str, labels: Iterable[Any]) -> None:
    """Refuse two texts such as "1.1" and "1.10", which may be one number or two."""
    texts = (label.strip() for label in labels if isinstance(label, str))
    meanings = {text: meaning_of(text) for text in texts}
    fractions = [text for text in meanings if isinstance(meanings[text], float)]
    if pair := first_alike(fractions, map(meanings.get, fractions)):
        raise ValueError(
            f"{name} holds {pair}, which would be read as one label. If they are two, "
            "put a letter before each label. If they are one, spell them alike."
        )


def has_many_minus_ones(y: Any) -> bool:
    """Tell a -1 from a class so rare that a fold may lack it, or the votes for it."""
    return bool(np.count_nonzero(y == -1) >= _MANY_MINUS_ONES)


def refuse_stray_minus_one(y: Array, classes: Array) -> None:
    """Refuse a -1 on many rows, if it is none of a fitted combiner's classes."""
    if len(classes) > 1 and has_many_minus_ones(y) and -1 not in classes:
        refuse_unlabelled()


def refuse_unlabelled() -> NoReturn:
    """Refuse a -1 in y that stands for "unlabelled", as it does in scikit-learn."""
    raise ValueError(
        "y has the label -1, but no member votes it, so it seems to mean 'unlabelled'. "
        "Put None or NaN there, as with np.where(y == -1, np.nan, y), or leave those "
        "rows out. If it is a class, fit with every class listed in classes=."
    )


#: From strict to lenient, so that "a " is still clear among the classes "a" and "A".
_READINGS: tuple[Callable[[Any], Hashable], ...] = (trimmed, _caseless, meaning_of)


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
        code = self.unknown
        if len(meanings) == 1:
            code = meanings[0]
        elif not meanings and meaning_of(vote) is None:
            code = self.missing
        self[vote] = code
        return code

    def meanings(self, vote: Any) -> list[int]:
        """List the classes that the strictest fitting reading of a vote allows."""
        if kind_of(vote) and not is_missing(vote):
            for reading, codes in zip(_READINGS, self._indexes, strict=True):
                if found := codes.get(reading(vote)):
                    return found
        return []

    @cached_property
    def _indexes(self) -> list[dict[Hashable, list[int]]]:
        indexes: list[dict[Hashable, list[int]]] = [{} for _ in _READINGS]
        for reading, index in zip(_READINGS, indexes, strict=True):
            for code, label in enumerate(self.classes):
                index.setdefault(reading(label), []).append(code)
        return indexes


_BLOCK_BYTES = 1 << 19  # a block and its temporaries stay in the processor's cache
_FEW = 256  # up to here, a dictionary beats setting up a table


class Codec:
    """Translates between labels and their positions in ``classes``.

    The two codes after the classes' own are ``missing`` and ``unknown``.
    """

    def __init__(self, classes: Array) -> None:
        self.classes = classes
        self.spellings = Spellings(classes.tolist())
        self.missing = self.spellings.missing
        self.unknown = self.spellings.unknown
        self.dtype = code_type(len(classes))

    def encode(self, labels: Array) -> Codes:
        """Encode a vector of labels."""
        if len(labels) <= _FEW or labels.dtype.kind not in "biufUO":
            return self._encode_singly(labels)
        out = np.empty(len(labels), self.dtype)
        first = self._start_of_run(labels.dtype)
        table = None
        step = max(_FEW, _BLOCK_BYTES // max(labels.itemsize, 1))
        for start in range(0, len(labels), step):
            block = np.ascontiguousarray(labels[start : start + step])
            codes = out[start : start + step]
            if first is None or not self._encode_run(block, first, codes):
                table = table or _SeenLabels(labels, self._encode_singly, self.unknown)
                codes[:] = table.encode(block)
        return out

    def decode(self, codes: Codes) -> Array:
        """Decode votes; a missing one is NaN among numbers and None otherwise."""
        if codes.max() < self.missing:
            return self.classes[codes]
        fits_float = self.classes.dtype.kind in "iuf" and (
            np.abs(self.classes.astype(np.float64)).max() < 2**53
        )
        gap = np.array([np.nan if fits_float else None])
        return np.concatenate([self.classes.astype(gap.dtype), gap])[codes]

    def _encode_singly(self, labels: Array) -> Codes:
        votes = labels.tolist()
        try:
            return np.fromiter(map(self.spellings.__getitem__, votes), self.dtype)
        except TypeError:
            return np.fromiter(map(self._code_or_unknown, votes), self.dtype)

    def _code_or_unknown(self, vote: object) -> int:
        try:
            return self.spellings[vote]
        except TypeError:  # a list, or whatever else cannot be looked up
            return self.unknown

    def _start_of_run(self, dtype: np.dtype[Any]) -> int | None:
        """Give the first class, if the classes are consecutive integers of a dtype."""
        if dtype.kind not in "iu" or self.classes.dtype.kind not in "biuf":
            return None
        first = int(self.classes[0])
        last = int(self.classes[-1])
        fits = np.iinfo(dtype).min <= first and last <= np.iinfo(dtype).max
        is_run = last - first + 1 == len(self.classes)
        return first if fits and is_run and dtype.isnative else None

    def _encode_run(self, block: Array, first: int, out: Codes) -> bool:
        """Encode by subtraction, unless some value lies outside the run."""
        shifted = block - block.dtype.type(first) if first else block
        # Seen as unsigned, a value below the run is huge: one pass checks both ends.
        out[:] = unsigned = shifted.view(f"u{block.itemsize}")
        return bool(np.maximum.reduce(unsigned) < self.missing)


class _SeenLabels:
    """A hash table from a label's raw bytes to its code, filled as labels appear.

    It serves numbers, fixed-width text and objects (by address) alike. Every hit is
    verified, so a collision costs time and never gives a wrong code.
    """

    def __init__(
        self, labels: Array, encode_singly: Callable[[Array], Codes], n_codes: int
    ) -> None:
        self.encode_singly = encode_singly
        sample = np.ascontiguousarray(labels[:_FEW])
        words = _raw_words(sample)
        bits = min(2 * n_codes.bit_length() + 5, len(labels).bit_length(), 16)
        wide = np.promote_types(words.dtype, np.uint32)
        self.shift = wide.type(8 * wide.itemsize - bits)
        self.multipliers = np.random.default_rng(0).integers(
            np.iinfo(wide).max, size=words.shape[1], dtype=wide
        ) | wide.type(1)
        # Every slot starts out holding the first label, so none is ever "empty".
        self.words = np.repeat(words[:1], 1 << bits, axis=0)
        self.codes = np.repeat(encode_singly(sample[:1]), 1 << bits)
        self.encode(sample)

    def encode(self, block: Array) -> Codes:
        words = _raw_words(block)
        if words.shape[1] == 1:
            hashes = words[:, 0] * self.multipliers
        else:
            hashes = words @ self.multipliers
        hashes >>= self.shift
        slots = hashes.astype(np.intp)
        codes = self.codes.take(slots)
        differs = self.words.take(slots, axis=0) != words
        if differs.any():
            new = np.flatnonzero(differs.any(axis=1))
            codes[new] = self.encode_singly(block[new])
            self.words[slots[new]] = words[new]
            self.codes[slots[new]] = codes[new]
        return codes


def respelled(truth: Array, classes: Array) -> Array:
    """Read true labels as votes are read, so that "Spam " is a fitted class "spam"."""
    if truth.dtype.kind not in "UO" or kind_of(classes[0]) != "text":
        return truth
    codes = Codec(classes).encode(truth)
    return np.where(codes < len(classes), classes.take(codes, mode="clip"), truth)


def warn_of_lookalikes(classes: Array) -> None:
    """Warn about classes that may be one class, typed in two ways."""
    texts = classes.tolist() if isinstance(classes[0], str) else []
    counts = Counter(map(_caseless, texts))
    if alike := [text for text in texts if counts[_caseless(text)] > 1]:
        warn(
            f"The classes {listing(alike)} differ only in spaces or letter case, and "
            "are kept apart. If they are one class, spell it one way in y, or list "
            "each class once in a combiner's classes=."
        )


def code_type(n_classes: int) -> np.dtype[Any]:
    """Give the smallest type that holds every class's code and the two after them."""
    return np.min_scalar_type(n_classes + 1)


def _raw_words(block: Array) -> Array:
    """View each label's bytes as a row of unsigned integers."""
    size = np.gcd(block.itemsize, 8)
    raw = block.tobytes() if block.dtype == object else block.data
    return np.frombuffer(raw, f"u{size}").reshape(len(block), -1)


def first_rounded(values: Array) -> Any:
    """Find a float too large to tell neighbouring whole numbers apart, or None."""
    if values.dtype == object:
        values = np.array(
            [v for v in values.flat if isinstance(v, float | np.floating)]
        )
    if values.dtype.kind != "f":
        return None
    exact_below = 2 ** (np.finfo(values.dtype).nmant + 1)
    return next(iter(values[np.abs(values) >= exact_below]), None)


def refuse_rounded(
    owners: Iterable[str], votes: Iterable[Array], classes: Array
) -> None:
    """Refuse a vote that may have been rounded from one large class into another."""
    ends = classes[[0, -1]].tolist()
    largest = max(abs(end) if isinstance(end, int) else 0 for end in ends)
    if largest < 2**11:  # even half precision counts this far
        return
    for owner, own in zip(owners, votes, strict=True):
        if (vote := first_rounded(own)) and abs(float(vote)) <= 2 * largest:
            raise ValueError(
                f"{owner} voted {show(vote)} as a {vote.dtype}, which may have rounded "
                "one class into another. Read the votes as text, or as a nullable "
                "integer such as 'Int64'."
            )
