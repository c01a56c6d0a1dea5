"""The boundary where members' outputs, live or stored, become arrays for a rule."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

from skcombine._labels.codec import Codec
from skcombine._members.asking import Answer, ask
from skcombine._members.inputs import count_rows
from skcombine._messages import listing
from skcombine._threads import in_threads
from skcombine._types import Array, Codes, Data

_ROWS_WORTH_THREADS = 4096


class Reader(ABC):
    """Reads one level of output, labels or scores, in terms of the given classes.

    Outputs are stored a member at a time: (members, rows), or (members, rows, classes).
    """

    methods: Sequence[str]

    def __init__(self, classes: Array) -> None:
        self.classes = classes
        self.codec = Codec(classes)

    def collect(
        self, names: Sequence[str], members: Sequence[Any], X: Data, n_jobs: int | None
    ) -> Array:
        """Ask each member once, about all of X."""
        n_rows = count_rows(X)
        outputs = self.blank(len(members), n_rows)

        def fill(index: int) -> None:
            name = names[index]
            self.read(name, ask(name, members[index], X, self.methods), outputs[index])

        is_large = n_rows >= _ROWS_WORTH_THREADS
        in_threads(fill, range(len(members)), n_jobs if is_large else None)
        return outputs

    def check_order(self, names: Sequence[str], table: Data) -> None:
        """Refuse a table whose header names other members than in fit.

        scikit-learn checks only headers of text, and raters are often numbered.
        """
        found, unnamed = self.members_in(table), numbered_names(len(names))
        if found != names and unnamed not in (found, names):
            raise ValueError(
                f"X has the members {listing(found)}, but fit saw {listing(names)}. "
                "Give the same columns, in the same order."
            )

    @abstractmethod
    def blank(self, n_members: int, n_rows: int) -> Array:
        """Make room for outputs."""

    @abstractmethod
    def read(self, name: str, answer: Answer, out: Array) -> None:
        """Check one member's answer and write it into its place."""

    @abstractmethod
    def as_table(self, X: Data) -> Data:
        """Give precomputed outputs as a data frame or a two-dimensional array."""

    @abstractmethod
    def members_in(self, table: Data) -> list[str]:
        """Name the members of a table."""

    @abstractmethod
    def read_table(self, names: Sequence[str], table: Data) -> Array:
        """Check and read a table."""

    @abstractmethod
    def write_table(self, outputs: Array) -> Array:
        """Lay outputs out as `read_table` takes them."""

    @abstractmethod
    def column_names(self, names: Sequence[str]) -> list[str]:
        """Name the columns of `write_table`."""

    @abstractmethod
    def votes(self, outputs: Array) -> Codes:
        """Reduce outputs to the class that each one favours."""


def numbered_names(n_members: int) -> list[str]:
    """Name the members of a table that has no header."""
    return [f"x{index}" for index in range(n_members)]


def header_of(table: Data) -> list[str] | None:
    """Give a frame's column names as text, if no two are the same."""
    if not hasattr(table, "columns"):
        return None
    names = [str(column) for column in table.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"X has more than one column named {listing(repeated)}. Give each its own "
            "name."
        )
    return names
