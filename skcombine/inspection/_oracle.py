"""Oracle outputs: 1 for a right vote, 0 for a wrong one, and where the gaps are."""

from typing import Any

import numpy as np

from skcombine._labels import as_array, is_missing, kind_of
from skcombine._messages import show, warn
from skcombine._types import Array, Mask


class _Oracle(np.ndarray[Any, Any]):
    """Integers that remember which of their zeros are missing votes.

    The oracle level is an integer array, which has no room for NaN.
    """

    is_cast: Mask | None = None  # None once an operation may have moved the cells

    def __getitem__(self, index: Any) -> Any:
        part = np.asarray(self)[index]
        if self.is_cast is None:
            return super().__getitem__(index)
        return oracle_array(part, self.is_cast[index]) if part.ndim == 2 else part

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_my_gaps(super().copy(*args, **kwargs))

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_my_gaps(super().astype(*args, **kwargs))

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        if self.is_cast is None:
            return super().__reduce__()
        return oracle_array, (np.asarray(self), self.is_cast)

    def __array_wrap__(self, array: Any, *_: Any, **__: Any) -> Any:
        return np.asarray(array)[()]  # the result of arithmetic is a plain array

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _with_my_gaps(self, twin: Any) -> Any:
        if isinstance(twin, _Oracle):
            twin.is_cast = self.is_cast
        return twin


def oracle_array(is_right: Array, is_cast: Mask) -> Array:
    """Give (rows, members) integers, which remember their gaps if there are any."""
    if is_cast.all():
        return is_right
    oracle = is_right.view(_Oracle)
    oracle.is_cast = is_cast
    return oracle


def read_oracle(oracle: Any) -> tuple[Mask, Mask]:
    """Mark the votes that are right and those that are cast, as (members, rows)."""
    table = as_array(oracle)
    if table.ndim != 2 or not table.shape[0] or table.shape[1] < 2:
        raise ValueError(
            "oracle must be a dense table with one or more rows, and a column for each "
            f"of two or more members; got shape {table.shape}. Diversity lies between "
            "members: pass member_outputs(estimator, X, y, level='oracle')."
        )
    if table.dtype.kind in "biuf":
        is_cast = (table == 0) | (table == 1)
        is_valid = is_cast | (table != table)
    else:
        is_cast = np.vectorize(_is_flag, otypes=[bool])(table)
        is_valid = is_cast | np.vectorize(is_missing, otypes=[bool])(table)
    if not is_valid.all():
        raise ValueError(
            "oracle must hold 1 where a member is right, 0 where it is wrong and NaN "
            f"where it did not vote; got {_first(table, ~is_valid)}. To turn votes "
            "into that, use member_outputs(estimator, X, y, level='oracle')."
        )
    if isinstance(oracle, _Oracle) and oracle.is_cast is not None:
        is_cast &= oracle.is_cast
    elif isinstance(oracle, _Oracle):
        warn(
            "oracle was rearranged and has lost track of its missing votes, which now "
            "count as errors. Select by indexing, as in oracle[rows], or put NaN where "
            "a member did not vote."
        )
    if is_cast.sum(axis=1).max() < 2:
        raise ValueError(
            "oracle must have a row on which two members voted, but every row has "
            f"gaps; got {_first(table, ~is_cast)}. Diversity needs shared rows."
        )
    return np.where(is_cast, table, 0).T.astype(bool), is_cast.T


def _is_flag(cell: object) -> bool:
    return kind_of(cell) == "number" and cell in (0, 1)


def _first(table: Array, is_marked: Mask) -> str:
    row, column = np.argwhere(is_marked)[0]
    return f"{show(table[row, column])} in row {row}, column {column}"
