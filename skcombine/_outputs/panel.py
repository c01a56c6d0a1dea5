"""Who votes, on which classes, and what one member gives."""

from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_weights
from skcombine._messages import listing
from skcombine._types import Array, Floats, Mask


class Prediction(NamedTuple):
    """A member's output as it gave it, before any class is looked up."""

    values: Array
    method: str
    classes: Any = None
    reject_label: Any = None
    header: tuple[str, ...] | None = None
    is_by_row: bool = False  # each row came as a list or a dict, so it is no label


class Panel(NamedTuple):
    """Who votes, and on which classes: all that a rule knows besides the outputs."""

    classes: Array
    names: list[str]
    listed_names: list[str]  # as in ``estimators``, with the dropped members
    class_counts: Floats
    n_pruned: int = 0
    n_new: int = 0  # the last of ``names``, from a VoteTable, that fit has not seen
    header: tuple[str, ...] | None = None  # of stored scores in fit
    levels: tuple[str, ...] | None = None  # each member's, if the rule lets them differ
    midpoints: Floats | None = None  # of lone columns of scores on an unknown scale

    def level(self, of_rule: str) -> str:
        """Give the level that all members' outputs have, or else "mixed"."""
        if self.levels is None:
            return of_rule
        return self.levels[0] if len(set(self.levels)) == 1 else "mixed"

    def joined_by(self, new: list[str]) -> Self:
        """Add members that give labels."""
        levels = self.levels and (*self.levels, *["label"] * len(new))
        return self._replace(names=[*self.names, *new], levels=levels)

    def keeping(self, is_kept: Mask) -> Self:
        """Prune the members that are not marked."""
        return self._replace(
            names=list(compress(self.names, is_kept)),
            n_pruned=self.n_pruned + int(np.sum(~is_kept)),
            levels=self.levels and tuple(compress(self.levels, is_kept)),
            midpoints=None if self.midpoints is None else self.midpoints[is_kept],
        )

    @property
    def frequencies(self) -> Floats:
        """The classes' shares in training, which decide a row that has no vote."""
        return self.class_counts / self.class_counts.sum()

    def weights(self, given: ArrayLike | None) -> Floats:
        """Give each member its weight, from one for each listed member, or else 1."""
        if given is None:
            return np.ones(len(self.names))
        listed = self.listed_names
        checked = check_weights("weights", given, len(listed), "member", listed)
        by_name = dict(zip(listed, checked.tolist(), strict=True))
        weights = np.array([by_name.get(name, 1.0) for name in self.names])
        if not weights.any():
            raise ValueError(
                f"weights is zero for all the members that are not dropped "
                f"({listing(self.names)}); give one a positive weight."
            )
        return weights


def numbered_names(n_members: int) -> list[str]:
    """Name the members of a table that has no header."""
    return [f"x{index}" for index in range(n_members)]
