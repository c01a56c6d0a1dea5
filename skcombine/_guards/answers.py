"""Warnings about answers that the votes on their rows do not bear out."""

from typing import Any

import numpy as np

from skcombine._messages import show, warn
from skcombine._outputs.outputs import Outputs
from skcombine._types import Array, Floats, Mask
from skcombine.exceptions import MemberWarning, QualityWarning
from skcombine.rules._base import Engine

SET_ALPHA = "To abstain on such rows, set any alpha, as in alpha=0.01."
_ROWS_TO_SAMPLE = 2000
_MANY_OUT_OF_REACH = 0.25  # a share of the rows; a few short ones are no surprise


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


def warn_of_too_few_votes(engine: Engine, outputs: Outputs, floors: Floats) -> None:
    """Warn if missing votes alone keep many rows from reaching alpha."""
    sample = outputs._block(slice(None, None, 1 + len(outputs) // _ROWS_TO_SAMPLE))
    if (ceiling := engine.support_if_unanimous(sample)) is None:
        return
    is_short = ceiling[ceiling > 0] < floors.max(initial=0, where=floors <= 1)
    if is_short.sum() > _MANY_OUT_OF_REACH * len(is_short):
        warn(
            f"About {is_short.mean():.0%} of the rows with votes have too few to reach "
            "alpha, even if they are unanimous, because support is a share of all "
            f"{engine.n_members:,} members. To count only those that voted on the "
            "row, set share_of='cast'.",
            QualityWarning,
        )


def warn_of_respelled_answers(answers: Array, read: Outputs, spelled: Outputs) -> None:
    """Warn of answers that a row's votes were ``read`` as, but not ``spelled`` as."""
    (rows,) = np.nonzero(_is_voted(answers, read) & ~_is_voted(answers, spelled))
    if len(rows):
        warn(
            f"{len(rows):,} of the {len(answers):,} rows get an answer in a spelling "
            f"that none of their votes has, such as {show(answers[rows[0]])} at "
            f"position {rows[0]}. classes='votes' merges spellings across all rows, as "
            "in 'mW' and 'MW', or '1' and 'True'. Use FreeFormCombiner, which answers "
            "each row from its own votes, or list the classes with classes=[...]."
        )


def _is_voted(answers: Array, votes: Outputs) -> Mask:
    rows, _, codes = votes._triples()
    is_answer = votes.classes[codes] == answers[rows]
    return np.bincount(rows[is_answer], minlength=len(answers)) > 0
