"""Warnings about input that can be read, but is probably not what was meant."""

import itertools

import numpy as np

from skcombine._labels import Spellings
from skcombine._messages import listing, show, warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.exceptions import MemberWarning, QualityWarning

_MANY_ROWS = 20
_ROWS_PER_CLASS = 5  # with fewer on average, a class of one row is no surprise
_READ_AS_NAN = {"none", "na", "n/a", "null", "nan"}


def warn_of_silent_members(votes: OutputTable) -> None:
    """Warn about members with no usable vote, unless most members see few rows."""
    if votes.is_sparse:
        return
    is_cast = votes.is_cast()
    has_voted: Mask = np.any(is_cast, axis=1)
    if not has_voted.all() and not 0 < is_cast.mean() < 0.25:
        warn(
            f"There is no usable vote from "
            f"{listing(itertools.compress(votes.member_names, ~has_voted))}: every one "
            "is missing or unknown. Check the labels that they give, or leave them "
            "out.",
            MemberWarning,
        )


def warn_of_inverted_scores(
    votes: OutputTable, truth: Indices, weight: Floats, is_live: bool
) -> None:
    """Warn if each member's one column seems to be for the first of two classes."""
    is_used = np.sign(weight) * (truth >= 0)
    right, wrong = votes.as_votes().right_and_wrong(truth, is_used)
    if np.all(wrong - right > 3 * np.sqrt(wrong + right)):  # standard deviations
        first, second = map(show, votes.classes.tolist())
        read, remedy = "Each column of X", "pass 1 - X, in fit and in predict"
        if is_live:
            read, remedy = "A member's one or last number", "make it give 1 minus that"
        warn(
            f"Every member is wrong on most rows. {read} is read as the probability "
            f"of {second}, the later class in sorted order. If it holds the "
            f"probability of {first}, {remedy}."
        )


def warn_of_light_weights(weight: Floats, n_classes: int) -> None:
    """Warn about sample weights that look like shares and not like counts."""
    if weight.sum() < n_classes and not np.all(weight == 1):
        warn(
            f"sample_weight sums to {weight.sum():.3g}, less than the {n_classes} "
            "classes. Weights are frequencies, so this is read as almost no data: "
            "scale them to a mean of 1."
        )


def warn_of_unvoted_classes(
    outputs: OutputTable, truth: Indices, reads_silence: bool
) -> None:
    """Warn about a class that has no votes, unless silence may stand for it."""
    if outputs.holds_votes:
        is_unvoted = (n_votes := outputs.votes_per_class()) == 0
        has_gaps = bool(n_votes.sum() < len(outputs) * len(outputs.member_names))
    else:
        is_unvoted = ~np.any(np.abs(outputs.by_member) > 0, axis=(0, 1))
        has_gaps = False
    n_rows = np.bincount(truth + 1, minlength=outputs.n_classes + 1)[1:]
    if not n_rows.any():  # with no y, a class's votes can only be hiding in the gaps
        n_rows += has_gaps * (len(outputs) // outputs.n_classes)
    labels = outputs.classes[is_unvoted].tolist()
    unvoted = dict(zip(labels, n_rows[is_unvoted], strict=True))
    if unvoted.get(-1) and truth.max() >= 0:
        warn_of_unlabelled("no member ever votes it")
        del unvoted[-1]
    if lost := [c for c in unvoted if has_gaps and str(c).casefold() in _READ_AS_NAN]:
        warn(
            f"No member votes for {listing(lost)}, and some votes are missing. pandas "
            "reads such text as NaN, unless read_csv is given keep_default_na=False."
        )
    elif common := [
        label
        for label, count in unvoted.items()
        if count >= _MANY_ROWS and not reads_silence
    ]:
        warn(
            f"No member votes for {listing(common)}, in {len(outputs):,} rows. Check "
            "that y, classes= and the votes use the same labels; "
            "cross_val_predict(method='predict_proba'), for one, renumbers y."
        )


def warn_of_unlabelled(reason: str) -> None:
    """Warn that -1 in y is a class here, though it may stand for "unlabelled"."""
    warn(
        f"y has the label -1, but {reason}, so it may mean 'unlabelled'. Here it "
        "becomes a class. Leave those rows out or, for rules.DawidSkene, "
        "mark them with None or NaN."
    )


def warn_of_lone_labels(classes: Array, truth: Indices) -> None:
    """Warn about a class with one row among many, as a stray cell in y makes."""
    is_lone = np.bincount(truth, minlength=len(classes)) == 1
    if is_lone.any() and len(truth) >= _ROWS_PER_CLASS * len(classes):
        warn(
            f"The rare classes {listing(classes[is_lone])} have only one row in y, so "
            "little is learned about them. If they are typos, correct y.",
            QualityWarning,
        )


def warn_of_lookalikes(classes: Array) -> None:
    """Warn about classes that may be one class, typed in two ways."""
    spellings = Spellings(classes.tolist())
    if isinstance(classes[0], str) and (alike := spellings.lookalikes()):
        warn(
            f"The classes {listing(alike)} differ only in spaces or letter case, and "
            "are kept apart. If they are one class, spell it one way in y and in "
            "classes=."
        )
