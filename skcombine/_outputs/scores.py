"""Reading a score for each class, from members or from a stored table."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skcombine._inputs import as_frame, header_of
from skcombine._labels import Codec, as_array, is_missing, order_objection
from skcombine._messages import listing, show, warn
from skcombine._outputs.panel import Prediction, numbered_names
from skcombine._outputs.score_columns import (
    Header,
    Layout,
    find_layout,
    named_classes,
    score_header,
)
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Data, Floats

_SUM_TOLERANCE = 0.05  # stored probabilities are often rounded


class ScoreReader:
    """Aligns each member's columns with the classes. A row of NaN is a missing vote.

    ``declared`` is the user's ``classes=``, and ``header`` the one that fit saw. A
    lone column for two classes is a probability, unless ``has_any_scale``.
    """

    def __init__(
        self,
        classes: Array,
        level: str,
        declared: Any,
        header: Header | None,
        has_any_scale: bool = False,
    ) -> None:
        self.classes = classes
        self.codec = Codec(classes)
        self.level = level
        self.declared = declared
        self.header = header
        self.has_any_scale = has_any_scale
        self.precisions = {0.0}  # of the number types read that are coarser than ours

    @property
    def precision(self) -> float:
        """The machine epsilon of the coarsest type read; 0 for double precision."""
        return max(self.precisions)

    def blank(self, n_members: int, n_rows: int) -> Floats:
        """Make room for scores, all of them missing."""
        return np.full((n_members, n_rows, len(self.classes)), np.nan)

    def read(self, name: str, prediction: Prediction, out: Floats) -> None:
        """Check one member's scores and write them, class by class."""
        prediction = self._with_rows_spread(name, prediction)
        columns = self._columns(name, prediction)
        scores = self._as_floats(f"Member {name!r}", prediction.values)
        is_probability = prediction.method == "predict_proba"
        is_bare = prediction.method in ("predict", "__call__")
        if scores.shape in ((len(out),), (len(out), 1)) and len(columns) == 2:
            if is_bare and not self.has_any_scale:
                scores, is_probability = _both_classes(name, scores.ravel()), True
            elif not is_probability:
                scores = np.column_stack([-scores, scores])
        if scores.shape != (len(out), len(columns)):
            subject = "has no predict_proba, and " if is_bare else ""
            raise ValueError(
                f"Member {name!r} {subject}gave scores of shape {scores.shape} for "
                f"{len(out)} rows and {len(columns)} classes. It must give a column "
                "for each of its classes_, or if it has none, for each of the "
                "combiner's. Members that give labels go in a VotingCombiner."
            )
        is_probability |= self.level == "probability"
        _check_scores(name, scores, is_probability)
        if is_bare and np.isin(scores, (0, 1)).all() and not prediction.is_by_row:
            warn(
                f"Member {name!r} has no predict_proba, and all that it gave is 0 or "
                "1. If those are labels, make it give probabilities, or combine labels "
                "with VotingCombiner."
            )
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
                f"classes {listing(self.classes)}; got shape {shape}. {self._way_out()}"
                " If X holds labels, use a rule that reads them, such as rules.Auto."
            )
        return table

    def members_in(self, table: Data) -> list[str]:
        """Name the members after the columns, if those name the classes too."""
        if layout := self._layout(table):
            return layout.names
        return numbered_names(table.shape[1] // len(self.classes))

    def read_table(self, names: Sequence[str], table: Data) -> Floats:
        """Check a table, and view it a member at a time."""
        scores = self._table_as_floats(table)
        if layout := self._layout(table):
            scores = scores[:, layout.columns]
            if score_header(table) is None and not layout.is_in_order:
                warn(
                    "X has no column names, so its columns are taken to be those of "
                    f"fit: {listing(self.header or ())}. transform gives another "
                    "order; to read its output, call set_output(transform='pandas'), "
                    "and fit on that."
                )
        by_member = scores.reshape(len(scores), len(names), -1).transpose(1, 0, 2)
        for name, member_scores in zip(names, by_member, strict=True):
            _check_scores(name, member_scores, self.level == "probability")
        return by_member

    def warn_of_table(self, table: Data, outputs: OutputTable) -> None:
        """Warn, in fit, about columns that may belong to other classes or members."""
        if not self._layout(table):
            self._warn_of_unnamed("X", score_header(table))
        scores = outputs.by_member
        is_outside = (scores < 0) | (scores > 1)
        if self.level == "score" and (len(self.classes) != 2 or is_outside.any()):
            return
        is_off = np.abs(scores.sum(axis=2) - 1) > _SUM_TOLERANCE
        if is_off.any():
            member, row = np.argwhere(is_off)[0]
            warn(
                f"The probabilities of member {outputs.member_names[member]!r} sum to "
                f"{scores[member, row].sum():.3g}, not 1, at position {row}. X is read "
                f"as a column for each of {listing(self.classes)}, member after "
                f"member: give every class its column. {self._way_out()}"
            )

    def write_table(self, by_member: Floats) -> Floats:
        """Give (rows, members x classes) scores."""
        return np.concatenate(by_member, axis=1)

    def column_names(self, names: Sequence[str]) -> list[str]:
        """Name each column after its member and its class."""
        labels = [getattr(label, "value", label) for label in self.classes.tolist()]
        return [f"{name}_{label}" for name in names for label in labels]

    def _with_rows_spread(self, name: str, prediction: Prediction) -> Prediction:
        """Give a column to each class, if each row is a list, a dict or missing."""
        rows, n_classes = prediction.values, len(self.classes)
        if rows.dtype != object or rows.ndim != 1:
            return prediction
        given = {n: row for n, row in enumerate(rows) if not is_missing(row)}
        is_by_class = [isinstance(row, Mapping) for row in given.values()]
        has_lists = any(np.ndim(row) == 1 for row in given.values())
        if given and not (any(is_by_class) or has_lists):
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

    def _layout(self, table: Data) -> Layout | None:
        # An array at predict time has the columns of the frame that fit saw.
        header = score_header(table) or self.header
        if header is None or len(header) != table.shape[1]:
            return None
        return find_layout(header, tuple(self.classes.tolist()))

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
        header, own = prediction.header, tuple(self.classes[codes].tolist())
        if header and len(header) == len(own) and (layout := find_layout(header, own)):
            return codes[np.argsort(layout.columns[0])]
        if prediction.classes is None:
            self._warn_of_unnamed(f"member {name!r}", header)
        return codes

    def _warn_of_unnamed(self, owner: str, header: Header | None) -> None:
        """Warn if something contradicts the sorted order of unnamed columns."""
        classes = tuple(self.classes.tolist())
        objection = order_objection(self.declared)
        if header and isinstance(classes[0], str):
            for column, codes in enumerate(named_classes(header, classes)):
                if codes and column % len(classes) not in codes:
                    objection = f"the column {header[column]!r} names another class"
        if objection:
            warn(
                f"The columns of {owner} are read with the classes in sorted order "
                f"({listing(classes)}), but {objection}. If that reading is wrong, "
                "name each column after its member and its class, as in "
                f"'model_{classes[-1]}'. If it is right, sort classes=."
            )

    def _way_out(self) -> str:
        if -1 in self.classes.tolist() and len(self.classes) > 2:
            return "If -1 in y means 'unlabelled', leave those rows out."
        return "Declare any class that y lacks with classes=." + (
            " If each column is one member's probability of "
            f"{show(self.classes[1])}, use estimators='precomputed_binary'."
            if len(self.classes) == 2
            else ""
        )

    def _table_as_floats(self, table: Data) -> Floats:
        if (frame := as_frame(table)) is None:
            return self._as_floats("X", table)
        if nw.Float32 in frame.schema.values():  # beside other types it is widened
            self.precisions.add(float(np.finfo(np.float32).eps))
        return self._as_floats("X", frame.to_numpy())

    def _as_floats(self, owner: str, values: Array) -> Floats:
        if values.dtype.kind == "f" and values.itemsize < 8:
            self.precisions.add(float(np.finfo(values.dtype).eps))
        try:
            return values.astype(np.float64, copy=False)
        except (TypeError, ValueError):
            cells = [_as_float(owner, value) for value in values.ravel().tolist()]
            return np.reshape(cells, values.shape)


class BinaryReader(ScoreReader):
    """Reads a table with one column per member: its probability of the second class."""

    def as_table(self, X: Data) -> Data:
        """Give the probabilities as a data frame or a two-dimensional array."""
        table = X if as_frame(X) is not None or sparse.issparse(X) else as_array(X)
        shape = table.shape
        if sparse.issparse(table) or len(shape) != 2 or len(self.classes) != 2:
            raise ValueError(
                "With estimators='precomputed_binary', there must be two classes, and "
                "X must be a dense table with one column per member; got the classes "
                f"{listing(self.classes)} and shape {shape}. Declare a class that y "
                "lacks with classes=; for more classes, use 'precomputed'."
            )
        return table

    def members_in(self, table: Data) -> list[str]:
        """Name the members after the columns."""
        return header_of(table) or numbered_names(table.shape[1])

    def read_table(self, names: Sequence[str], table: Data) -> Floats:
        """Check a table, and give both classes their probability."""
        columns = self._table_as_floats(table).T
        if not self.has_any_scale:
            return np.stack(list(map(_both_classes, names, columns)))
        by_member = np.stack([-columns, columns], axis=2)
        for name, scores in zip(names, by_member, strict=True):
            _check_scores(name, scores, is_probability=False)
        return by_member

    def warn_of_table(self, table: Data, outputs: OutputTable) -> None:
        """Warn, in fit, if some columns may hold the first class's probability."""
        (first, second), header = self.classes.tolist(), score_header(table) or ()
        named = named_classes(header, (first, second))
        objection = (
            ""
            if named and all(own == {1} for own in named)
            else order_objection(self.declared)
        )
        # A number in a column's name is more often a fold or a seed than a class.
        if isinstance(first, str) and {0} in named:
            objection = f"the column {header[named.index({0})]!r} names {first!r}"
        if objection:
            warn(
                f"Each column of X is read as the probability of {show(second)}, the "
                f"later class in sorted order, but {objection}. If a column holds the "
                f"probability of {show(first)}, give 1 minus it."
            )
        scores = outputs.by_member[:, :, 1]
        is_paired = len(scores) % 2 == 0 and len(outputs) > 2
        if is_paired and np.allclose(scores[::2] + scores[1::2], 1):
            warn(
                "Each two neighbouring columns of X sum to 1, so they may be one "
                "member's two classes. If so, use estimators='precomputed'."
            )


def are_probabilities(scores: Floats) -> bool:
    """Tell whether scores lie from 0 to 1 and, with several classes, add up to 1."""
    is_off = np.abs(scores.sum(axis=-1) - 1) > _SUM_TOLERANCE
    is_outside = (scores < 0) | (scores > 1 + 1e-6)
    return not (is_outside.any() or (scores.shape[-1] > 1 and is_off.any()))


def _both_classes(name: str, second: Floats) -> Floats:
    is_outside = (second < 0) | (second > 1 + 1e-6)
    if is_outside.any():
        raise ValueError(
            f"Member {name!r} has the score {show(second[is_outside][0])} at position "
            f"{is_outside.argmax()}. A single column must hold the second class's "
            "probability, from 0 to 1; scipy.special.expit turns a margin into one. "
            "To combine scores on any scale, fit rules.Auto(level='score')."
        )
    return np.column_stack([np.maximum(1 - second, 0), second])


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
        is_score = is_probability and np.isfinite(scores[row]).all()
        raise ValueError(
            f"Member {name!r} has the score {show(scores[row, column])} at position "
            f"{row}. {wanted}; a missing vote is NaN for every class."
            + " For scores on any scale, fit rules.Auto(level='score')."
            * int(is_score)
        )
