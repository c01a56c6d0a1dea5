"""Settling a combiner's classes, and encoding the true labels."""

from enum import EnumType
from typing import Any

import numpy as np

from skcombine._arguments import is_word
from skcombine._guards.misreading import warn_of_unlabelled
from skcombine._inputs import check_same_length
from skcombine._labels import (
    Codec,
    are_labelled,
    as_array,
    check_labels,
    distinct,
    is_missing,
    merge_classes,
)
from skcombine._members.estimators import is_trained
from skcombine._messages import NO_MULTILABEL, listing, show, warn
from skcombine._outputs.votes import classes_in_votes
from skcombine._sources import Source
from skcombine._types import Array, Indices, Mask
from skcombine.rules._base import own_classes

_ROWS_TO_LIST, _GROUPS_TO_LIST = 10_000, 5


def settle_classes(
    source: Source, members: dict[str, Any], y: Array | None, declared: Any
) -> Array:
    """Sort the classes of a first fit, from all that can name them."""
    combiner, may_read_labels = source.combiner, source.rule.level in ("label", "auto")
    if is_word(declared, "votes"):
        if not (may_read_labels and is_word(combiner.estimators, "precomputed")):
            raise ValueError(
                "classes='votes' needs stored labels: estimators='precomputed', and a "
                "rule that combines labels. Otherwise, list the classes."
            )
        known = None if y is None else distinct(y)
        return classes_in_votes(source.label_columns(), known)
    is_strict = not (may_read_labels and is_word(combiner.handle_unknown, "missing"))
    declared = own_classes(source.rule) if declared is None else declared
    if (classes := _find_classes(y, declared, members, is_strict)) is None:
        raise _missing_classes_error(source, members)
    return classes


def refuse_new_classes(y: Array | None, declared: Any, classes: Array) -> None:
    """Refuse labels that the first fit did not know."""
    given = [] if y is None else with_declared(y, declared).tolist()
    if new := sorted(set(given) - set(classes.tolist())):
        raise ValueError(
            f"The classes {listing(new)} are new: this combiner knows only "
            f"{listing(classes)}. Fit a new one, or list every class in classes= on "
            "the first call."
        )


def _find_classes(
    y: Array | None, declared: Any, members: dict[str, Any], refuse_strays: bool
) -> Array | None:
    """Sort the classes, or give None if nothing names any."""
    known = {
        f"Member {name!r}": check_labels(member.classes_, f"classes_ of {name!r}")
        for name, member in members.items()
        if is_trained(member) and hasattr(member, "classes_")
    }
    if y is None:
        listed = {} if declared is None else {"classes": with_declared(None, declared)}
        if not known | listed:
            return None
        classes = merge_classes(known | listed)
        if all(len(own) < len(classes) for own in (known | listed).values()):
            _warn_of_other_labels(known, listed.get("classes"))
        return classes

    classes = with_declared(y, declared)
    is_unknown = all(-1 not in own.tolist() for own in known.values())
    if 0 < len(known) == len(members) and is_unknown and -1 in classes.tolist():
        warn_of_unlabelled("no member knows it")
    if not refuse_strays:
        return classes
    # A member that knows all of these classes and more has merely seen more rows. One
    # that knows others in their place may have been trained on shifted labels.
    wanted = set(classes.tolist())
    wider = {name: own for name, own in known.items() if set(own.tolist()) > wanted}
    classes = merge_classes({"y": classes, **wider})
    codec = Codec(classes)
    for name, own in known.items():
        is_stray = codec.encode(own) == codec.unknown
        if is_stray.any():
            raise ValueError(
                f"{name} was trained on {listing(own[is_stray])}, which the classes "
                f"({listing(classes)}) do not include. If its labels are shifted or "
                "coded, wrap it in a function that translates them. If these are more "
                "classes, declare them with classes=."
            )
    return classes


def _warn_of_other_labels(known: dict[str, Array], declared: Array | None) -> None:
    """Say which members know which labels, since some may be shifted or coded."""
    sources: dict[tuple[Any, ...], list[str]] = {}
    for name, own in known.items():
        sources.setdefault(tuple(distinct(own).tolist()), []).append(name)
    groups = [
        f"{names[0]} has {listing(labels)}"
        + (f", like {len(names) - 1} more" if len(names) > 1 else "")
        for labels, names in list(sources.items())[:_GROUPS_TO_LIST]
    ]
    if declared is not None:
        groups.append(f"classes= has {listing(declared)}")
    warn(
        f"The members may not mean the same by their labels. {'. '.join(groups)}. If a "
        "member's labels are shifted or coded, as those of a forest's own trees are, "
        "wrap it in a function that translates them. If these are all different "
        "classes, list every one in classes=."
    )


def with_declared(y: Array | None, declared: Any) -> Array:
    """Sort the classes of y together with those of ``classes=``."""
    sources = {} if y is None else {"y": y}
    if declared is not None:
        is_collection = isinstance(declared, set | frozenset | EnumType)
        listed = check_labels([*declared] if is_collection else declared, "classes")
        sources["classes"] = listed
        if y is not None and -1 in distinct(y).tolist() and -1 not in listed.tolist():
            warn_of_unlabelled("classes= leaves it out")
    return merge_classes(sources)


def _missing_classes_error(source: Source, members: dict[str, Any]) -> ValueError:
    """Make the error that asks for ``classes=``, with the votes seen as a help."""
    seen = ""
    if source.rule.level == "label":
        votes = {
            repr(vote): vote
            for column in source.label_columns()
            for vote in column[:_ROWS_TO_LIST].ravel().tolist()
            if not is_missing(vote)
        }
        seen = " On a few rows, the" if members else " The"
        seen += f" values seen are {listing(map(votes.get, sorted(votes)), 20)}."
        if not members:
            seen += (
                " With classes='votes', each value is a class. A frame with one row "
                "for each vote is read by VoteTable.from_long."
            )
        seen += " For free-form answers, use FreeFormCombiner."
    return ValueError(
        "The classes are not known: there is no y, and no member has classes_. List "
        f"them with classes=[...].{seen}"
    )


def check_target(y: Any, n_rows: int, allow_gaps: bool) -> tuple[Array | None, Mask]:
    """Give the true labels that there are, and mark the rows that have one."""
    if y is None:
        return None, np.zeros(n_rows, dtype=bool)
    refuse_label_columns(y)
    values = as_array(y)
    if values.shape == (n_rows,) and not (is_labelled := are_labelled(values)).all():
        if allow_gaps:
            known = values[is_labelled].tolist()
            return check_labels(known) if known else None, is_labelled
        first = is_labelled.argmin()
        raise ValueError(
            f"y has missing labels (NaN, None or blank): {np.sum(~is_labelled)} in "
            f"all, the first being {show(values[first])} at position {first}. With a "
            "fixed panel of members, fit on the labelled rows alone. With many raters "
            "whose votes are stored, Combiner('precomputed', rules.DawidSkene()) "
            "learns from the unlabelled rows too."
        )
    labels = check_labels(y)
    check_same_length(n_rows, len(labels))
    return labels, np.ones(n_rows, dtype=bool)


def refuse_label_columns(y: Any) -> None:
    """Refuse a y with several columns, and say what to do for any kind of member."""
    shape = y.shape if hasattr(y, "shape") else as_array(y).shape
    if len(shape) == 2 and shape[1] > 1:
        raise ValueError(
            f"y should be a 1d array with one label per row; got shape {shape}. If "
            f"it is one-hot, give each row's class. {NO_MULTILABEL}"
        )


def encode_target(labels: Array | None, is_labelled: Mask, classes: Array) -> Indices:
    """Give each row's class code, or -1 where it has no label."""
    truth = np.full(len(is_labelled), -1)
    if labels is not None:
        truth[is_labelled] = Codec(classes).encode(labels)
    return truth
