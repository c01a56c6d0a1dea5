"""Where the members' outputs come from: live members, a table, or a VoteTable."""

from typing import Any

from skcombine._arguments import is_word
from skcombine._data.vote_table import VoteTable
from skcombine._sources.base import Source
from skcombine._sources.live import LiveSource
from skcombine._sources.stored import TableSource
from skcombine._sources.vote_table import VoteTableSource
from skcombine._types import Data
from skcombine.rules._base import Rule

__all__ = ["Source", "source_of"]


def source_of(combiner: Any, rule: Rule, members: dict[str, Any], X: Data) -> Source:
    """Tell which kind of input X is to a combiner with these live members."""
    if members:
        return LiveSource(combiner, rule, X, members)
    reads_labels = rule.level in ("label", "auto") and is_word(
        combiner.estimators, "precomputed"
    )
    kind = VoteTableSource if isinstance(X, VoteTable) and reads_labels else TableSource
    return kind(combiner, rule, X)
