"""Warnings about input that can be read, but is probably not what was meant."""

from collections.abc import Collection

import numpy as np

from skcombine._labels import Spellings
from skcombine._messages import listing, warn
from skcombine._outputs.outputs import Outputs
from skcombine._types import Array, Floats, Indices

# A spotless record is suspect if it is long, and a rival errs often in count and share.
_LONG_RECORD = 20
_MANY_ERRORS = 5
_HIGH_ERROR_RATE = 0.05

_SUM_TOLERANCE = 0.05  # stored probabilities are often rounded
_ROWS_A_CLASS = 5  # with fewer on average, a class of one row is no surprise


def warn_of_silence(votes: Outputs) -> None:
    """Warn about members with no usable vote."""
    cast = zip(votes.member_names, votes._member_votes(), strict=True)
    if silent := [name for name, (rows, _) in cast if not len(rows)]:
        warn(
            f"There is no usable vote from {listing(silent)}: every one is missing or "
            "unknown. Check the labels that they give, or leave them out."
        )


def warn_of_leaks(
    votes: Outputs, truth: Indices, weight: Floats, trained: Collection[str]
) -> None:
    """Warn about a trained member whose (right, wrong) count is too good to be true."""
    counts = votes._right_and_wrong(truth, np.sign(weight) * (truth >= 0))
    tallies = dict(zip(votes.member_names, counts.T, strict=True))
    worst = max(
        wrong / (right + wrong) if wrong >= _MANY_ERRORS else 0
        for right, wrong in tallies.values()
    )
    suspects = [
        name
        for name, (right, wrong) in tallies.items()
        if name in trained and not wrong
        if right >= _LONG_RECORD and right * worst >= _MANY_ERRORS
    ]
    if suspects and worst >= _HIGH_ERROR_RATE:
        warn(
            f"There is no error from {listing(suspects)} on the rows given to fit, "
            f"while another member is wrong on {worst:.0%}. A member that was trained "
            "on these rows (or a column that holds the truth) gets too much weight: "
            "fit the combiner on rows that the members have not seen."
        )


def warn_of_light_weights(weight: Floats, n_classes: int) -> None:
    """Warn about sample weights that look like shares and not like counts."""
    if weight.sum() < n_classes and not np.all(weight == 1):
        warn(
            f"sample_weight sums to {weight.sum():.3g}, less than the {n_classes} "
            "classes. Weights are frequencies, so this is read as almost no data: "
            "scale them to a mean of 1."
        )


def warn_of_misgrouping(outputs: Outputs) -> None:
    """Warn about stored probabilities whose columns may belong to other members."""
    for name, scores in zip(outputs.member_names, outputs._by_member, strict=True):
        sums = scores.sum(axis=1)
        is_off = np.abs(sums - 1) > _SUM_TOLERANCE
        if is_off.any():
            warn(
                f"The probabilities of member {name!r} sum to {sums[is_off][0]:.3g}, "
                f"not 1, at position {is_off.argmax()}. X is read as a column for each "
                f"of {listing(outputs.classes)}, member after member: give every class "
                "its column, and declare any that y lacks with classes=."
            )
            return


def warn_of_unvoted_classes(votes: Outputs, truth: Indices) -> None:
    """Warn about a common class that no vote names, as when labels are shifted."""
    counts = np.bincount(truth[truth >= 0], minlength=votes.n_classes)
    is_unvoted = counts >= _LONG_RECORD
    for _, codes in votes._member_votes():
        is_unvoted[codes] = False
    if is_unvoted.any():
        warn(
            f"No member votes for {listing(votes.classes[is_unvoted])}, though y "
            "has many such rows. Check that y and the votes use the same labels; "
            "cross_val_predict(method='predict_proba'), for one, renumbers y."
        )


def warn_of_lone_labels(classes: Array, truth: Indices) -> None:
    """Warn about a class with one row among many, as a stray cell in y makes."""
    is_lone = np.bincount(truth, minlength=len(classes)) == 1
    if is_lone.any() and len(truth) >= _ROWS_A_CLASS * len(classes):
        warn(
            f"The rare classes {listing(classes[is_lone])} have only one row in y, so "
            "little is learned about them. If they are typos, correct y."
        )


def warn_of_lookalikes(classes: Array) -> None:
    """Warn about classes that may be one class, typed in two ways."""
    spellings = Spellings(classes.tolist())
    if isinstance(classes[0], str) and (alike := spellings.lookalikes()):
        warn(
            f"The classes {listing(alike)} differ only in spaces or letter case, and "
            "are kept apart. If they are one class, clean y."
        )
