"""Warnings about answers that the votes on their rows do not bear out."""

from typing import Any

from skcombine._engines.engine import Engine
from skcombine._messages import show, warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats
from skcombine.exceptions import MemberWarning, QualityWarning

_ROWS_TO_SAMPLE = 2000
_FEW_ROWS = 10  # so few short rows are no surprise, unless they are most of them


def warn_of_default_answers(count: int, n_rows: int, answer: Any, remedy: str) -> None:
    """Warn that rows on which no class has any support were answered all the same."""
    if count:
        some = "any" if count == n_rows else f"{count:,}"
        warn(
            f"No member has a usable vote on {some} of the {n_rows:,} rows: no "
            f"class has any support there, so each gets the default answer "
            f"{show(answer)}. {remedy} If you expected votes, check what the members "
            "give, and the parse of a Judge.",
            MemberWarning,
        )


def warn_of_too_few_votes(engine: Engine, outputs: OutputTable, floors: Floats) -> None:
    """Warn if missing votes alone keep many rows from reaching alpha."""
    sample = outputs.block(slice(None, None, 1 + len(outputs) // _ROWS_TO_SAMPLE))
    if (ceiling := engine.support_if_unanimous(sample)) is None:
        return
    is_short = ceiling[ceiling > 0] < floors.max(initial=0, where=floors <= 1)
    if is_short.sum() > len(is_short) / (4 if is_short.sum() > _FEW_ROWS else 2):
        warn(
            f"About {is_short.mean():.0%} of the rows with votes have too few to reach "
            "alpha, even if they are unanimous, because support is a share of all "
            f"{engine.n_members:,} members. To count only those that voted on the "
            "row, set share_of='cast'.",
            QualityWarning,
        )
