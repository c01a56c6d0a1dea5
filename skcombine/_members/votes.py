"""Reading labels, from members or from a table of stored votes."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from skcombine._labels.reject import is_rejected
from skcombine._labels.vectors import as_array
from skcombine._members.asking import Answer
from skcombine._members.reader import Reader, header_of, numbered_names
from skcombine._messages import listing, show
from skcombine._types import Array, Codes, Data

_CELLS_AT_ONCE = 1 << 19


class VoteReader(Reader):
    """Encodes each vote as its class, or as missing, or refuses it."""

    methods = ("predict",)

    def __init__(self, classes: Array, handle_unknown: str = "error") -> None:
        super().__init__(classes)
        self.handle_unknown = handle_unknown

    def blank(self, n_members: int, n_rows: int) -> Codes:
        """Make room for votes."""
        return np.empty((n_members, n_rows), self.codec.dtype)

    def read(self, name: str, answer: Answer, out: Codes) -> None:
        """Check one member's labels and write their codes."""
        if answer.values.shape not in (out.shape, (len(out), 1)):
            raise ValueError(
                f"Member {name!r} gave an output of shape {answer.values.shape} for "
                f"{len(out)} rows. It must give one label for each row."
            )
        labels = answer.values.reshape(-1)
        self.codec.encode(labels, out)
        if answer.reject_label is not None:
            out[is_rejected(labels, answer.reject_label)] = self.codec.missing
        self._settle_unknown(name, labels, out)

    def as_table(self, X: Data) -> Data:
        """Give stored votes as a data frame or a two-dimensional array."""
        return vote_table(X)

    def members_in(self, table: Data) -> list[str]:
        """Name the members after the columns."""
        return header_of(table) or numbered_names(table.shape[1])

    def read_table(self, names: Sequence[str], table: Data) -> Codes:
        """Encode a table, in the order in which it lies in memory."""
        votes = self.blank(len(names), table.shape[0])
        if hasattr(table, "columns") or table.flags.f_contiguous:
            for name, column, out in zip(names, columns_of(table), votes, strict=True):
                self.read(name, Answer(column, "predict"), out)
            return votes
        step = max(1, _CELLS_AT_ONCE // len(names))
        for start in range(0, len(table), step):
            block = table[start : start + step]
            codes = self.codec.encode(block.ravel()).reshape(block.shape)
            votes[:, start : start + step] = codes.T
        for name, column, out in zip(names, table.T, votes, strict=True):
            self._settle_unknown(name, column, out)
        return votes

    def write_table(self, outputs: Codes) -> Array:
        """Give (rows, members) labels."""
        return self.codec.decode(outputs.T)

    def column_names(self, names: Sequence[str]) -> list[str]:
        """Name each column after its member."""
        return list(names)

    def votes(self, outputs: Codes) -> Codes:
        """Give the votes, which the outputs already are."""
        return outputs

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


def vote_table(X: Data) -> Data:
    """Give stored votes as a data frame or a two-dimensional array."""
    if sparse.issparse(X):
        raise TypeError(
            "X is sparse, and an empty cell could mean the class 0 or a missing vote. "
            "Pass precomputed votes as a dense table, with NaN where one is missing."
        )
    table = X if hasattr(X, "columns") else as_array(X)
    if len(table.shape) != 2 or not table.shape[1]:
        raise ValueError(
            "With estimators='precomputed', X must be a table with a row for each item "
            f"and a column for each member; got shape {table.shape}. Reshape your "
            "data, padding short rows with None."
        )
    return table


def columns_of(table: Data) -> Iterator[Array]:
    """Give each column with its own dtype."""
    if hasattr(table, "columns"):
        return (as_array(table[column]) for column in table.columns)
    return iter(table.T)
