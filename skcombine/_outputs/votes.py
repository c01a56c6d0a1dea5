"""Reading labels, from members or from a table of stored votes."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from skcombine._inputs import as_frame, header_of
from skcombine._labels import Codec, as_array, is_rejected
from skcombine._messages import listing, show
from skcombine._outputs.outputs import Prediction, numbered_names
from skcombine._types import Array, Codes, Data

_CELLS_AT_ONCE = 1 << 19


class VoteReader:
    """Encodes each vote as its class, or as missing, or refuses it."""

    level = "label"

    def __init__(self, classes: Array, handle_unknown: str) -> None:
        self.classes = classes
        self.codec = Codec(classes)
        self.handle_unknown = handle_unknown

    def blank(self, n_members: int, n_rows: int) -> Codes:
        """Make room for votes, all of them missing."""
        return np.full((n_members, n_rows), self.codec.missing, self.codec.dtype)

    def read(self, name: str, prediction: Prediction, out: Codes) -> None:
        """Check one member's labels and write their codes."""
        if prediction.values.shape not in (out.shape, (len(out), 1)):
            raise ValueError(
                f"Member {name!r} gave an output of shape {prediction.values.shape} "
                f"for {len(out)} rows. It must give one label for each row."
            )
        labels = prediction.values.reshape(-1)
        self.codec.encode(labels, out)
        if prediction.reject_label is not None:
            out[is_rejected(labels, prediction.reject_label)] = self.codec.missing
        self._settle_unknown(name, labels, out)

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
                self.read(name, Prediction(column, "predict"), out)
            return votes
        step = max(1, _CELLS_AT_ONCE // len(names))
        for start in range(0, len(table), step):
            block = table[start : start + step]
            codes = self.codec.encode(block.ravel()).reshape(block.shape)
            votes[:, start : start + step] = codes.T
        for name, column, out in zip(names, table.T, votes, strict=True):
            self._settle_unknown(name, column, out)
        return votes

    def write_table(self, by_member: Codes) -> Array:
        """Give (rows, members) labels."""
        return self.codec.decode(by_member.T)

    def column_names(self, names: Sequence[str]) -> list[str]:
        """Name each column after its member."""
        return list(names)

    def _settle_unknown(self, name: str, labels: Array, codes: Codes) -> None:
        if np.maximum.reduce(codes) < self.codec.unknown:
            return
        if self.handle_unknown == "missing":
            np.minimum(codes, self.codec.missing, out=codes)
            return
        rows = np.flatnonzero(codes == self.codec.unknown)
        vote = labels[rows[0]]
        if meanings := self.codec.spellings.meanings(vote):
            problem = f"could mean any of {listing(self.classes[meanings])}"
            remedy = "Spell it exactly as the class"
        else:
            problem = f"is none of the classes ({listing(self.classes)})"
            remedy = "If it is a class, declare it with classes="
        raise ValueError(
            f"Member {name!r} voted {show(vote)} at position {rows[0]}, which "
            f"{problem}; {len(rows)} of its {len(codes)} votes cannot be read. "
            f"{remedy}; to count such votes as missing, set handle_unknown='missing'. "
            "A column that holds no votes, such as an item id, must be left out of X."
        )


def as_vote_table(X: Data) -> Data:
    """Give stored votes as a data frame or a two-dimensional array."""
    if sparse.issparse(X):
        raise TypeError(
            "X is sparse, and an empty cell could mean the class 0 or a missing vote. "
            "Pass precomputed votes as a dense table, with NaN where one is missing."
        )
    table = as_array(X) if as_frame(X) is None else X
    if len(table.shape) != 2 or not table.shape[1]:
        raise ValueError(
            "With estimators='precomputed', X must be a table with a row for each item "
            f"and a column for each member; got shape {table.shape}. Reshape your "
            "data, padding short rows with None."
        )
    return table


def columns_of(table: Data) -> Iterator[Array]:
    """Give each column of a frame or an array, with its own dtype."""
    if (frame := as_frame(table)) is None:
        return iter(table.T)
    return map(as_array, frame.iter_columns())
