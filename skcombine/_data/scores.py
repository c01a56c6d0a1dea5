"""Reading a score for each class, whatever its scale and the names of its columns."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, cycle
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from skcombine._checks import listing, show, warn
from skcombine._data.outputs import OutputTable, Panel, Prediction
from skcombine._labels import Codec, Spellings, is_missing, meaning_of
from skcombine._sklearn import as_array, as_frame
from skcombine._types import Array, Floats, Indices, Mask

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

_WORD = re.compile(r"[^\W\d_]\w")

_N_STYLES = 7

Header: TypeAlias = tuple[str, ...]
#: For each member's name, the position of its column for each class.
Layout: TypeAlias = dict[str, list[int]]


class _Mention(NamedTuple):
    """A class in a column's name, and the member that the rest of the name gives."""

    member: str
    code: int
    styles: tuple[bool, ...]  # whether it is written in each of the usual ways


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
    layouts = [_layout_by(style, mentions, len(classes)) for style in range(_N_STYLES)]
    by_ending, announced = layouts[:2]
    if by_ending and announced and not is_in_order(by_ending):  # "p0_0", "p1_0", ...
        return announced
    if any(layouts):
        return next(filter(None, layouts))
    if all(any(mention.styles[0] for mention in own) for own in mentions):
        raise ValueError(
            f"The columns {listing(header)} name classes, but do not give each member "
            f"one column for each of {listing(classes)}. Add the missing columns or, "
            "if each holds one member's probability of the second of two classes, use "
            "estimators='precomputed_binary'."
        )
    return None


def is_in_order(layout: Layout) -> bool:
    """Tell whether this is how unnamed columns would be read."""
    return bool(np.all(np.diff(np.ravel([*layout.values()])) == 1))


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
    spans = sorted(combinations(sorted(cuts), 2), key=lambda s: s[0] - s[1])
    for start, end in spans:
        before = column[:start]
        text = column[start:end]
        after = column[end:]
        # In "a-1" and "a.0", the sign and the point only separate.
        is_glued = text[0] in "-." and before[-1:].isalnum()
        is_part_of_name = text[0].isdigit() and start not in firm | announced
        code = spellings[text]
        if is_glued or is_part_of_name or code >= spellings.missing:
            continue
        before = before.rstrip(_PUNCTUATION)
        after = after.strip(_PUNCTUATION)
        is_set_off = {start, end} <= firm
        # They are tried in this order, which matters if members are numbered too.
        styles = (
            is_set_off and not after,  # "a_1"
            start in announced,  # "p1_a"
            is_set_off and not before,  # "1_a"
            not after,  # "aSpam"
            not before,  # "spam1"
            is_set_off,  # "a_spam_b"
            True,
        )
        yield _Mention("_".join(filter(None, [before, after])), code, styles)


def _layout_by(
    style: int, mentions: list[list[_Mention]], n_classes: int
) -> Layout | None:
    """Give the layout, if this style gives each member each class exactly once."""
    usable = [[mention for mention in own if mention.styles[style]] for own in mentions]
    for pick in (0, -1) if all(usable) else ():  # the longest class, or the shortest
        position = {own[pick][:2]: column for column, own in enumerate(usable)}
        members = dict.fromkeys(member for member, _ in position)
        if len(usable) == len(position) == len(members) * n_classes:
            return {
                name: [position[name, code] for code in range(n_classes)]
                for name in members
            }
    return None


SUM_TOLERANCE = 0.05  # stored probabilities are often rounded
_CLEAR_GAIN = 0.05  # in sensitivity plus specificity


class ScoreReader:
    """Aligns each member's columns with the classes. A row of NaN is a missing vote.

    A lone column for two classes is the second's probability, unless the panel lets
    each member have a scale of its own.
    """

    def __init__(self, panel: Panel, level: str) -> None:
        self.classes = panel.classes
        self.level = level
        self.is_unsorted = panel.is_unsorted
        self.codec = Codec(panel.classes)
        self.has_any_scale = level == "score" and panel.levels is not None
        self.precision = 0.0  # the machine epsilon of the coarsest short type read

    def read(self, name: str, prediction: Prediction, n_rows: int) -> Floats:
        """Check one member's scores, and give them as (rows, classes)."""
        prediction = self._with_rows_spread(name, prediction)
        columns = self._columns(name, prediction)
        scores = self.as_floats(f"Member {name!r}", prediction.values)
        is_probability = prediction.method == "predict_proba"
        is_bare = prediction.method in ("predict", "__call__")
        is_lone = scores.shape in ((n_rows,), (n_rows, 1)) and len(columns) == 2
        if is_lone and not is_probability:
            is_probability = is_bare and not self.has_any_scale
            scores = both_classes(scores.ravel(), is_probability)
        if scores.shape != (n_rows, len(columns)):
            raise ValueError(
                f"Member {name!r} gave scores of shape {scores.shape} from "
                f"{prediction.method} for {n_rows} rows and {len(columns)} classes. "
                "It must give a column for each of its classes_, or if it has none, "
                "for each of the combiner's. Members that give labels go in a "
                "VotingCombiner."
            )
        is_probability |= self.level == "probability"
        check_scores(name, scores, is_probability)
        if is_bare and np.isin(scores, (0, 1)).all() and not prediction.is_by_row:
            warn(
                f"Member {name!r} has no predict_proba, and all that it gave is 0 or "
                "1. If those are labels, make it give probabilities, or combine labels "
                "with VotingCombiner."
            )
        aligned = np.empty((n_rows, len(self.classes)))
        if len(columns) < len(self.classes):
            lowest = scores.min(axis=1, keepdims=True)
            # A class that the member does not know comes last; NaN stays NaN.
            aligned[:] = 0 * lowest if is_probability else lowest - np.abs(lowest) - 1
        aligned[:, columns] = scores
        return aligned

    def as_floats(self, owner: str, values: Array) -> Floats:
        """Convert to double precision, with NaN for a gap, and note a shorter type."""
        if values.dtype.kind == "f" and values.itemsize < 8:
            self.precision = max(self.precision, float(np.finfo(values.dtype).eps))
        try:
            return values.astype(np.float64, copy=False)
        except (TypeError, ValueError):
            cells = [_as_float(owner, value) for value in values.ravel().tolist()]
            return np.reshape(cells, values.shape)

    def check_unnamed(
        self,
        owner: str,
        header: Header | None,
        read_as: Iterable[int],
        is_borne_out: bool = False,
    ) -> None:
        """Refuse columns if something contradicts the classes that they are read as.

        Where true labels bear that reading out, the columns' names do not count.
        """
        classes = tuple(self.classes.tolist())
        header = header or ()
        mentioned = named_classes(header, classes)
        columns = list(zip(header, mentioned, read_as, strict=False))
        if columns and all(named == {code} for _, named, code in columns):
            return
        objection = "classes= lists them in another order" if self.is_unsorted else ""
        for column, named, code in () if is_borne_out else columns:
            # "model_0" and "model_a" name no class.
            is_plain = any(
                _WORD.search(str(meaning_of(str(classes[n])))) for n in named
            )
            if is_plain and code not in named:
                objection = f"the column {column!r} names another class"
        if objection:
            raise ValueError(
                f"The columns of {owner} would be read with the classes in sorted "
                f"order ({listing(classes)}), and a member's only column as the "
                f"probability of {show(classes[-1])}, but {objection}. Name each "
                "column after its member and the class that it is for, as in "
                f"'model_{classes[-1]}'; in place of an only column for "
                f"{show(classes[0])}, give 1 minus that. If unnamed columns are in "
                "sorted order already, sort classes=."
            )

    def _with_rows_spread(self, name: str, prediction: Prediction) -> Prediction:
        """Give a column to each class, if each row is a list, a dict or missing."""
        rows = prediction.values
        n_classes = len(self.classes)
        if rows.dtype != object or rows.ndim != 1:
            return prediction
        given = {n: row for n, row in enumerate(rows) if not is_missing(row)}
        is_by_class = [isinstance(row, Mapping) for row in given.values()]
        if given and not (any(is_by_class) or any(map(np.ndim, given.values()))):
            return prediction
        scores = np.full((len(rows), n_classes), None)
        for position, row in given.items():
            listed = self._in_class_order(row) if isinstance(row, Mapping) else row
            if listed is None or np.shape(listed) != (n_classes,):
                raise ValueError(
                    f"Member {name!r} gave {show(row)} at position {position}. It must "
                    f"give a number for each of the classes ({listing(self.classes)}), "
                    "as a dict by class or a list in that order, or None for no vote."
                )
            scores[position] = listed
        classes = self.classes if all(is_by_class) else prediction.classes
        return prediction._replace(values=scores, classes=classes, is_by_row=True)

    def _in_class_order(self, by_class: Mapping[Any, Any]) -> list[Any] | None:
        """List a dict's scores, unless they do not fit the classes."""
        by_code = {self.codec.spellings[key]: score for key, score in by_class.items()}
        codes = range(len(self.classes))
        # A class that is left out has no probability, but a score has no such default.
        is_whole = len(by_code) == len(codes) or self.level == "probability"
        if not (is_whole and len(by_code) == len(by_class) and {*by_code} <= {*codes}):
            return None
        return [by_code.get(code, 0.0 if by_code else None) for code in codes]

    def _columns(self, name: str, prediction: Prediction) -> Array:
        """Give the class of each of a member's columns."""
        codes: Array = np.arange(len(self.classes))
        if prediction.classes is not None:
            labels = as_array(prediction.classes)
            codes = self.codec.encode(labels)
            if codes.max() >= self.codec.missing or len(set(codes)) < len(codes):
                raise ValueError(
                    f"Member {name!r} scores the classes {listing(labels)}, which are "
                    f"not all among {listing(self.classes)}. If its labels are "
                    "shifted or coded, wrap it in a function that gives a column for "
                    "each class. If these are more classes, declare them with classes=."
                )
        header = prediction.header
        own = tuple(self.classes[codes].tolist())
        if header and len(header) == len(own) and (layout := find_layout(header, own)):
            (columns,) = layout.values()
            return codes[np.argsort(columns)]
        if prediction.classes is None:
            self.check_unnamed(f"member {name!r}", header, cycle(codes))
        return codes


def are_probabilities(scores: Floats) -> bool:
    """Tell whether scores lie from 0 to 1 and, with several classes, add up to 1."""
    is_off = np.abs(scores.sum(axis=-1) - 1) > SUM_TOLERANCE
    is_outside = (scores < 0) | (scores > 1 + 1e-6)
    return not (is_outside.any() or (scores.shape[-1] > 1 and is_off.any()))


def both_classes(second: Floats, is_probability: bool) -> Floats:
    """Put the first class's score beside the second's, on a new last axis."""
    first = np.clip(1 - second, 0, 1) if is_probability else -second
    return np.stack([first, second], axis=-1)


def _as_float(owner: str, value: Any) -> float:
    try:
        return np.nan if is_missing(value) else float(value)
    except (TypeError, ValueError):
        raise ValueError(
            f"{owner} has {show(value)} where a score should be. Give numbers, or "
            "combine labels with VotingCombiner."
        ) from None


def check_scores(name: str, scores: Floats, is_probability: bool) -> None:
    """Refuse one member's (rows, classes) scores if any is out of range."""
    largest = np.finfo(np.float64).max
    least, most = (0, 1 + 1e-6) if is_probability else (-largest, largest)
    if scores.min() >= least and scores.max() <= most:
        return
    is_valid = (scores >= least) & (scores <= most)
    is_valid[np.isnan(scores).all(axis=1)] = True
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise ValueError(
            f"Member {name!r} has the score {show(scores[row, column])} at position "
            f"{row}. Scores must be finite, and probabilities from 0 to 1; a missing "
            "vote is NaN for every class. A single column holds the second class's "
            "probability, which scipy.special.expit makes of a margin. For scores on "
            "any scale, fit rules.Auto(level='score')."
        )


def column_names(names: list[str], classes: Array) -> list[str]:
    """Name each column of flattened scores after its member and its class."""
    labels = [getattr(label, "value", label) for label in classes.tolist()]
    return [f"{name}_{label}" for name in names for label in labels]


def find_midpoints(table: OutputTable, truth: Indices, is_free: Mask) -> Floats | None:
    """Find where each lone column of scores turns to the second class; else NaN.

    ``is_free`` marks the members whose scale is unknown.
    """
    if table.holds_votes or table.n_classes != 2:
        return None
    is_mirrored = ~np.any(np.abs(table.by_member.sum(axis=2)) > 0, axis=1)
    if not (is_lone := is_mirrored & is_free).any():
        return None
    midpoints = np.full(len(is_lone), np.nan)
    for member in np.flatnonzero(is_lone):
        scores = table.by_member[member, :, 1]
        is_cast = ~np.isnan(scores)
        midpoints[member] = _midpoint(scores[is_cast], truth[is_cast])
    return midpoints


def _midpoint(scores: Floats, truth: Indices) -> float:
    """Cut one member's scores between two classes.

    Margins turn at 0, and grades from 0 to 10 at 5, if that lies between the classes'
    means. A long tail can mislead them all, and the scores are then cut by rank. With
    no label, scores of both signs are taken for margins, and others cut at the median.
    """
    if not len(scores):
        return 0.0
    if truth.max() < 0:
        return 0.0 if scores.min() < 0 < scores.max() else float(np.median(scores))
    first = scores[truth == 0]
    second = scores[truth == 1]
    means = [np.sum(own / max(len(own), 1)) for own in (first, second)]
    usual = 0.0, scores.min() / 2 + scores.max() / 2
    between = (cut for cut in usual if min(means) < cut < max(means))
    cut = next(between, means[0] / 2 + means[1] / 2)
    if not (n_rarer := min(len(first), len(second))):
        return cut
    weight = np.where(truth == 0, 1 / len(first), (truth == 1) / len(second))
    median = np.quantile(scores, 0.5 - 5e-10, weights=weight, method="inverted_cdf")
    gains = [np.mean(second > at) - np.mean(first > at) for at in (cut, median)]
    return median if gains[1] - gains[0] > _CLEAR_GAIN + n_rarer**-0.5 else cut


def around_midpoints(table: OutputTable) -> OutputTable:
    """Mirror each lone column of scores around its midpoint, for the first class."""
    if table.panel.midpoints is None or table.holds_votes:
        return table
    cells = table.cells.copy()
    cells[:, :, 0] += 2 * np.nan_to_num(table.panel.midpoints)[:, None]
    return replace(table, cells=cells)
