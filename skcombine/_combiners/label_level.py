"""What the combiners of labels share: unknown votes, and the early exit."""

from abc import abstractmethod

from skcombine._arguments import check_flag, check_option, is_word
from skcombine._combiners.base import Combiner
from skcombine._members.inputs import check_columns, count_rows, take_rows
from skcombine._members.votes import VoteReader
from skcombine._rules.early_exit import collect_votes
from skcombine._rules.rule import VoteRule
from skcombine._types import Array, Codes, Data, Floats, Indices


class LabelCombiner(Combiner):
    """A combiner that sees only each member's label."""

    _methods = VoteReader.methods

    early_exit: bool
    handle_unknown: str

    @abstractmethod
    def _rule(self, n_rows: int) -> VoteRule:
        """Build the rule from the fitted state, ready for about so many rows."""

    @property
    def _refuses_unknown(self) -> bool:
        return not is_word(self.handle_unknown, "missing")

    def _reader(self) -> VoteReader:
        return VoteReader(self.classes_, self.handle_unknown)

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_flag("early_exit", self.early_exit)
        check_option("handle_unknown", self.handle_unknown, ["error", "missing"])

    def _deciding_outputs(self, X: Data, floors: Floats | None) -> Array:
        if not (self.early_exit and self.estimators_):
            return self._outputs(X)
        check_columns(self, X)
        reader, n_rows = self._reader(), count_rows(X)

        def votes_on(member: int, rows: Indices) -> Codes:
            name = self.member_names_[member]
            part = X if len(rows) == n_rows else take_rows(X, rows)
            return reader.collect([name], [self.estimators_[member]], part, None)[0]

        return collect_votes(self._rule(0), floors, votes_on, n_rows)
