"""Reading a score for each class, from members or from a stored table."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from skcombine._inputs import as_frame, header_of
from skcombine._labels import Codec, as_array, is_missing
from skcombine._messages import listing, show
from skcombine._outputs.outputs import Prediction, numbered_names
from skcombine._types import Array, Data, Floats


class ScoreReader:
    """Aligns each member's columns with the classes. A row of NaN is a missing vote."""

    def __init__(self, classes: Array, level: str) -> None:
        self.classes = classes
        self.codec = Codec(classes)
        self.level = level

    def blank(self, n_members: int, n_rows: int) -> Floats:
        """Make room for scores, all of them missing."""
        return np.full((n_members, n_rows, len(self.classes)), np.nan)

    def read(self, name: str, prediction: Prediction, out: Floats) -> None:
        """Check one member's scores and write them, class by class."""
        columns = self._columns(name, prediction.classes)
        scores = _as_floats(f"Member {name!r}", prediction.values)
        is_probability = prediction.method == "predict_proba"
        is_margin = scores.shape in ((len(out),), (len(out), 1)) and len(columns) == 2
        if is_margin and not is_probability:
            scores = np.column_stack([-scores, scores])
        if scores.shape != (len(out), len(columns)):
            raise ValueError(
                f"Member {name!r} gave scores of shape {scores.shape} for {len(out)} "
                f"rows and {len(columns)} classes. It must give a column for each of "
                "its classes_, or if it has none, for each of the combiner's."
            )
        _check_scores(name, scores, is_probability)
        if len(columns) < len(self.classes):
            lowest = scores.min(axis=1, keepdims=True)
            # A class that the member does not know comes last; NaN stays NaN.
            out[:] = 0 * lowest if is_probability else lowest - np.abs(lowest) - 1
        out[:, columns] = scores

    def as_table(self, X: Data) -> Data:
        """Give stored scores as a data frame or as (rows, members x classes)."""
        n_classes = len(self.classes)
        table = X if as_frame(X) is not None or sparse.issparse(X) else as_array(X)
        shape = table.shape
        if len(shape) == 3 and shape[2] == n_classes:
            table = table.reshape(shape[0], shape[1] * n_classes)
        width = table.shape[1] if len(table.shape) == 2 else 0
        if sparse.issparse(table) or not width or width % n_classes:
            raise ValueError(
                "With estimators='precomputed', X must be dense scores of shape (rows, "
                f"members, {n_classes}) or (rows, members x {n_classes}), for the "
                f"classes {listing(self.classes)}; got shape {shape}. Declare any "
                "class that y lacks with classes=."
            )
        return table

    def members_in(self, table: Data) -> list[str]:
        """Name the members after "member_class" columns, if the table has them."""
        header, n_classes = header_of(table), len(self.classes)
        parsed = [self._member_and_class(column) for column in header or ()]
        if header and all(code < n_classes for _, code in parsed):
            names = [name for name, _ in parsed[::n_classes]]
            if parsed == list(itertools.product(names, range(n_classes))):
                return names
            raise ValueError(
                f"X has the columns {listing(header)}, which are not in the order that "
                "scores are read in: member by member, and within a member "
                f"{listing(self.classes)}. Reorder them, or pass an array."
            )
        return numbered_names(table.shape[1] // n_classes)

    def read_table(self, names: Sequence[str], table: Data) -> Floats:
        """Check a table, and view it a member at a time."""
        scores = _as_floats("X", np.asarray(as_frame(table) or table))
        outputs = scores.reshape(len(scores), len(names), -1).transpose(1, 0, 2)
        for name, member_scores in zip(names, outputs, strict=True):
            _check_scores(name, member_scores, self.level == "probability")
        return outputs

    def write_table(self, by_member: Floats) -> Floats:
        """Give (rows, members x classes) scores."""
        return np.concatenate(by_member, axis=1)

    def column_names(self, names: Sequence[str]) -> list[str]:
        """Name each column after its member and its class."""
        return [f"{name}_{label}" for name in names for label in self.classes.tolist()]

    def _member_and_class(self, column: str) -> tuple[str, int]:
        """Split at the first underscore that a class follows."""
        for underscore in re.finditer("_", column):
            code = self.codec.spellings[column[underscore.end() :]]
            if code < self.codec.missing:
                return column[: underscore.start()], code
        return column, self.codec.missing

    def _columns(self, name: str, member_classes: Any) -> Array:
        if member_classes is None:
            return np.arange(len(self.classes))
        labels = as_array(member_classes)
        codes = self.codec.encode(labels)
        if codes.max() >= self.codec.missing or len(set(codes)) < len(codes):
            raise ValueError(
                f"Member {name!r} scores the classes {listing(labels)}, which are not "
                f"all among {listing(self.classes)}. Declare the others with classes=."
            )
        return codes


def _as_floats(owner: str, values: Array) -> Floats:
    try:
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        cells = [_as_float(owner, value) for value in values.ravel().tolist()]
        return np.reshape(cells, values.shape)


def _as_float(owner: str, value: Any) -> float:
    try:
        return np.nan if is_missing(value) else float(value)
    except (TypeError, ValueError):
        raise ValueError(
            f"{owner} has {show(value)} where a score should be. Give numbers, or "
            "combine labels with VotingCombiner."
        ) from None


def _check_scores(name: str, scores: Floats, is_probability: bool) -> None:
    largest = np.finfo(np.float64).max
    least, most = (0, 1 + 1e-6) if is_probability else (-largest, largest)
    if scores.min() >= least and scores.max() <= most:
        return
    is_valid = (scores >= least) & (scores <= most)
    is_valid[np.isnan(scores).all(axis=1)] = True
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        wanted = (
            "Probabilities must be finite, not negative, and at most 1"
            if is_probability
            else "Scores must be finite"
        )
        raise ValueError(
            f"Member {name!r} has the score {show(scores[row, column])} at position "
            f"{row}. {wanted}; a missing vote is NaN for every class."
        )
