"""A vote that says how sure it is."""

import math
from typing import Any, NamedTuple

import numpy as np

from skcombine._labels import as_array, is_missing
from skcombine._messages import show
from skcombine._types import Array, Floats


class Answer(NamedTuple):
    """A label and how sure its member is, which a member may give for a plain label.

    `rules.Auto`, `CascadeClassifier` and `FreeFormCombiner` use the confidence, and a
    rule of your own finds it in `outputs.confidence`. The other rules use the label.

    Attributes
    ----------
    label : str, number or None
        The vote, or None for no vote.
    confidence : float or None
        Any finite number, where more means surer. It need not be a probability, and
        each member may have its own scale. None or NaN means that it is not known.

    Examples
    --------
    >>> from skcombine import Answer, Judge, VotingCombiner
    >>> def parse(reply):
    ...     label, _, percent = reply.partition(" ")
    ...     return Answer(label, float(percent))
    >>> judge = Judge(lambda text: "spam 90", parse=parse)
    >>> judge.predict(["free money"]).tolist()
    [Answer(label='spam', confidence=90.0)]
    """

    label: Any
    confidence: float | None


def holds_answers(votes: Any) -> bool:
    """Tell whether any of some votes is an `Answer`."""
    return any(issubclass(kind, Answer) for kind in set(map(type, votes)))


def as_outputs_array(given: Any) -> Array:
    """Convert what a member gave, keeping each `Answer` as one cell."""
    if isinstance(given, list | tuple) and holds_answers(given):
        return np.fromiter(given, object, len(given))
    return as_array(given)


def split_answers(owner: str, votes: Array) -> tuple[Array, Floats]:
    """Give the labels of some votes, and their confidences or NaN."""
    pairs = [vote if isinstance(vote, Answer) else (vote, None) for vote in votes]
    labels, stated = (np.fromiter(part, object) for part in zip(*pairs, strict=True))
    return labels, read_confidence(owner, stated)


def read_confidence(owner: str, values: Array) -> Floats:
    """Give a vector of confidences as floats, with NaN where one is missing."""
    if values.dtype.kind in "biuf":
        numbers = values.astype(np.float64)
    else:
        numbers = np.fromiter(map(_as_number, values.tolist()), np.float64, len(values))
    if (is_bad := np.isinf(numbers)).any():
        raise ValueError(
            f"{owner} has the confidence {show(values[is_bad.argmax()])} at position "
            f"{is_bad.argmax()}. A confidence must be a finite number, where more "
            "means surer, or None if it is not known. Turn words or percentages into "
            "numbers."
        )
    return numbers


def _as_number(value: Any) -> float:
    try:
        return math.nan if is_missing(value) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.inf
