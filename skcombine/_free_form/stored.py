"""Stored free-form answers: a table, a `VoteTable`, or rows of unequal length."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from skcombine._data.vote_table import VoteTable, refuse_long_frame, votes_in
from skcombine._inputs import as_frame, header_of
from skcombine._labels import as_array, is_missing
from skcombine._messages import show
from skcombine._outputs.confidence import Answer
from skcombine._types import Data

_NOT_AN_ANSWER = re.compile(r"(?i)id|(question|prompt|problem|task|item)([\W_]*id)?")


def stored_rows(X: Data) -> Iterator[Iterable[tuple[int, Any]]]:
    """Give the (member, answer) pairs of one row after another."""
    return _cast_votes(X) if isinstance(X, VoteTable) else map(enumerate, _cells(X))


def stored_names(X: Data) -> list[str] | None:
    """Give the members' names, if X has any."""
    return list(X.member_names) if isinstance(X, VoteTable) else header_of(X)


def count_members(X: Data) -> int:
    """Count the members, for weights that must each belong to one."""
    if (names := stored_names(X)) is not None:
        return len(names)
    lengths = set(map(len, _cells(X)))
    if len(lengths - {0}) > 1:
        raise ValueError(
            f"weights needs to know whose each answer is, but the rows of X hold from "
            f"{min(lengths)} to {max(lengths)} answers. Give each member its own place "
            "in every row, with None where it gave no answer."
        )
    return max(lengths)


def _cast_votes(X: VoteTable) -> Iterator[Iterable[tuple[int, Any]]]:
    cells, labels = votes_in(X)
    for start, end in pairwise(cells.starts.tolist()):
        answers = labels[cells.codes[start:end]].tolist()
        if cells.confidence is not None:
            answers = map(Answer, answers, cells.confidence[start:end].tolist())
        yield zip(cells.members[start:end].tolist(), answers, strict=True)


def _cells(X: Data) -> Iterator[Any]:
    if sparse.issparse(X):
        raise TypeError("X is a sparse matrix. Give sparse answers as a VoteTable.")
    if (frame := as_frame(X)) is not None:
        refuse_long_frame(X)
        _refuse_questions(frame.columns)
        yield from frame.iter_rows()
        return
    for position, row in enumerate(X if isinstance(X, list | tuple) else as_array(X)):
        if isinstance(row, np.ndarray) and row.ndim == 1:
            # An array of text holds a NaN as "nan".
            yield (
                np.where(row == "nan", "", row) if row.dtype.kind == "U" else row
            ).tolist()
        elif isinstance(row, list | tuple) and not isinstance(row, Answer):
            yield row
        elif is_missing(row):
            yield ()
        else:
            raise ValueError(
                "With estimators='precomputed', each row of X must be a list of the "
                f"answers to one question; row {position} is {show(row)}. For a single "
                "question, pass [answers]."
            )


def _refuse_questions(columns: list[Any]) -> None:
    """Refuse a column that names the rows, since as an answer it would win each tie."""
    for name in columns:
        if _NOT_AN_ANSWER.fullmatch(str(name).strip()):
            raise ValueError(
                f"Every column of X counts as an answer, but {show(name)} seems to "
                "name the question. If each row is one question, leave that column "
                "out. If each row is one sample, gather a question's answers: in "
                f"pandas, X.groupby({show(name)}, sort=False)['answer'].agg(list)."
            )
