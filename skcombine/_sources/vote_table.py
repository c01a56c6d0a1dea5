"""The votes of a `VoteTable`, whose members are matched with the panel's by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from skcombine._data.ids import warn_of_similar_ids
from skcombine._data.vote_table import VoteTable, is_bulk, votes_in
from skcombine._labels import id_text
from skcombine._messages import listing, warn
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable, SparseTable
from skcombine._outputs.votes import VoteReader
from skcombine._sources.base import Roster
from skcombine._sources.stored import TableSource
from skcombine._types import Array, Codes
from skcombine.rules._base import abilities_of


class VoteTableSource(TableSource):
    """Reads sparse votes, of members that may be absent or new."""

    X: VoteTable

    def roster(self, classes: Array) -> Roster:
        names = list(self.X.member_names)
        return Roster(names, columns_named(names))

    def label_columns(self) -> Iterable[Array]:
        cells, labels = votes_in(self.X)
        return [labels[cells.codes]]

    def newcomers(self, panel: Panel) -> list[str]:
        known = set(map(id_text, panel.listed_names))
        return [name for name in self.X.member_names if id_text(name) not in known]

    def read_as_given(self, panel: Panel, level: str) -> OutputTable:
        """Leave out members that fit has not seen, unless the rule can take them."""
        table, can = super().read_as_given(panel, level), abilities_of(self.rule)
        n_fitted, members = len(panel.names), table.cells.members
        if not (can.learns and (new := table.member_names[n_fitted:])):
            return table
        if not can.takes_new_members:
            warn(
                f"The votes of {listing(new)} are not used, since "
                f"{type(self.rule).__name__} was fitted without these members. Fit "
                "again to use them."
            )
            return SparseTable(table.cells.keeping(members < n_fitted), panel)
        n_unused = 0 if can.trusts_new_members else int(np.sum(members >= n_fitted))
        if (is_all := n_unused == len(members) > 0) or is_bulk(n_unused, len(members)):
            some = f"{n_unused:,} of the {len(members):,} votes are each"
            warn(
                f"{'Every vote is' if is_all else some} from a member that fit has not "
                f"seen, such as {new[0]!r}, so none counts. Check the members' names; "
                "to count a new member as an average one, use shrink_to='average' or "
                "rules.DawidSkene."
            )
        return table

    def _kind(self, classes: Array) -> str:
        return "label"

    def _read_with(self, reader: Any, panel: Panel) -> OutputTable:
        """Encode the votes, and number the members as in the panel, new ones last."""
        (cells, labels), given = votes_in(self.X), self.X.member_names
        members, new = np.arange(len(given), dtype=np.int32), []
        if given != panel.names:
            # A member that stays at -1 was pruned.
            position = {id_text(name): -1 for name in panel.listed_names}
            if new := self.newcomers(panel):
                warn_of_similar_ids("member", [*position, *map(id_text, new)])
            names = map(id_text, [*panel.names, *new])
            position |= {name: index for index, name in enumerate(names)}
            members[:] = [position[id_text(name)] for name in given]

        codes = reader.codec.encode(labels)[cells.codes]
        reader.refuse_rounded("A member", labels)
        self._settle_unknown(reader, codes)
        cells = cells._replace(members=members[cells.members], codes=codes)
        is_kept = (codes < reader.codec.missing) & (cells.members >= 0)
        return SparseTable(
            cells if is_kept.all() else cells.keeping(is_kept),
            panel.joined_by(new)._replace(n_new=len(new)),
        )

    def _settle_unknown(self, reader: VoteReader, codes: Codes) -> None:
        """Show the reader each member that has an unreadable vote."""
        (starts, members, given, _), labels = votes_in(self.X)
        is_unknown = codes == reader.codec.unknown
        if not (n_unknown := int(is_unknown.sum())):
            return
        (cells,) = np.nonzero(np.isin(members, members[is_unknown]))
        cells = cells[np.argsort(members[cells], kind="stable")]
        for own in np.split(cells, np.flatnonzero(np.diff(members[cells])) + 1):
            name = self.X.member_names[members[own[0]]]
            items = self.X.item_ids[np.searchsorted(starts, own, "right") - 1]
            reader.settle_unknown(name, labels[given[own]], codes[own], items)
        # Members who each cast a single vote lose too few for a warning of their own.
        n_cast = int(np.count_nonzero(codes != reader.codec.missing))
        if not reader.n_warnings and is_bulk(n_unknown, n_cast):
            warn(
                f"handle_unknown='missing' drops {n_unknown:,} of the {n_cast:,} "
                f"votes, such as {listing(labels[np.unique(given[is_unknown])], 3)}. "
                f"The classes are {listing(reader.classes)}. Declare or correct those "
                "that are answers."
            )


def columns_named(names: list[str]) -> dict[str, Any]:
    """Describe a `VoteTable`'s members as scikit-learn describes columns."""
    return {"n_features_in_": len(names), "feature_names_in_": np.array(names, object)}
