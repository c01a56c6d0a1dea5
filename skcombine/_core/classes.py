"""Settling a combiner's classes, and encoding the true labels."""

from enum import EnumType
from typing import Any

import numpy as np
from scipy import sparse

from skcombine._checks import NO_MULTILABEL, is_word, listing, warn
from skcombine._core.diagnostics import refuse_unaligned
from skcombine._core.members import (
    Members,
    active_members,
    is_trained,
    needs_fitting,
    parts_of,
    reads_stored_outputs,
)
from skcombine._data.vote_table import stored_labels
from skcombine._data.votes import LIST_THE_CLASSES, classes_in_votes
from skcombine._labels import (
    Codec,
    are_labelled,
    check_labels,
    distinct,
    has_many_minus_ones,
    merge_classes,
    refuse_gaps,
    refuse_placeholders,
    refuse_unlabelled,
    renumbering,
    respelled,
)
from skcombine._sklearn import (
    as_array,
    check_same_length,
    count_rows,
    index_of,
    is_ensemble,
)
from skcombine._types import Array, Data, Mask
from skcombine.rules._base import Rule, abilities_of, learns


def settle_classes(
    combiner: Any,
    rule: Rule,
    members: Members,
    X: Data,
    y: Array | None,
    declared: Any,
) -> Array:
    """Sort the classes of a first fit, from all that can name them."""
    may_read_labels = rule.level in ("label", "auto")
    if is_word(declared, "votes"):
        if not (may_read_labels and is_word(combiner.estimators, "precomputed")):
            raise ValueError(
                "classes='votes' needs stored labels: estimators='precomputed', and a "
                "rule that combines labels. Otherwise, list the classes."
            )
        return classes_in_votes(stored_labels(X), y)
    known = {
        f"Member {name!r}": check_labels(member.classes_, f"classes_ of {name!r}")
        for name, member in members.items()
        if is_trained(member) and hasattr(member, "classes_")
    }
    if y is None:
        if declared is None and not known:
            raise ValueError(
                "The classes are not known: there is no y, and no member has classes_. "
                "List them with classes=[...], or take them from stored labels with "
                "classes='votes'. A frame with one row for each vote is read by "
                "VoteTable.from_long. For free-form answers, use FreeFormCombiner."
            )
        if declared is not None:
            known["classes="] = with_declared(None, declared)
        classes = merge_classes(known)
        if all(len(own) < len(classes) for own in known.values()):
            _refuse_other_labels(known)
        return classes
    classes = with_declared(y, declared)
    refuse_placeholders_in_y(y, declared, members)
    all_know_classes = 0 < len(known) == len(members)
    if all_know_classes and may_be_unlabelled(y, classes, declared, members):
        refuse_unlabelled()
    is_left_out = declared is not None and may_be_unlabelled(y, classes, declared, {})
    if is_left_out and needs_fitting(members):
        warn(
            "y has the label -1, but classes= leaves it out, so it may mean "
            "'unlabelled'. Here the members learn it as a class. Leave those rows "
            "out, or list it in classes=."
        )
    if may_read_labels and is_word(combiner.handle_unknown, "missing"):
        return classes
    # A member that knows all of these classes and more has merely seen more rows. One
    # that knows others in their place may have been trained on shifted labels.
    wanted = set(classes.tolist())
    wider = {name: own for name, own in known.items() if set(own.tolist()) > wanted}
    codec = Codec(merge_classes({"y": classes, **wider}))
    for name, own in known.items():
        strays = own[codec.encode(own) == codec.unknown]
        if len(strays):
            raise ValueError(
                renumbering(classes, name.replace("M", "m", 1), own.tolist())
                + f"{name} was trained on {listing(strays)}, which the classes "
                f"({listing(codec.classes)}) do not include. If its labels are shifted "
                "or coded, wrap it in a function that translates them. If these are "
                "more classes, declare them with classes=."
            )
    return codec.classes


def _named_classes(declared: Any, members: Members) -> list[Any]:
    """List the labels in ``classes=`` and in the members' ``classes_``."""
    known = [] if declared is None else [*declared]
    for member in members.values():
        known.extend(getattr(member, "classes_", ()))
    return known


def refuse_placeholders_in_y(y: Array, declared: Any, members: Members) -> None:
    """Refuse a label such as "N/A" that is not listed, and that no member learns."""
    if y.dtype.kind in "UO" and not needs_fitting(members):
        known = _named_classes(declared, members)
        refuse_placeholders("y", set(y.tolist()), LIST_THE_CLASSES, known)


def may_be_unlabelled(y: Any, classes: Array, declared: Any, members: Members) -> bool:
    """Tell a -1 beside two other classes that only a member's vote can bear out.

    ``members`` are as the user gave them: one that is fitted here learns the -1.
    """
    if len(classes) < 3 or not has_many_minus_ones(y) or needs_fitting(members):
        return False
    return -1 not in _named_classes(declared, members)


def sure_classes(y: Any, classes: Array, declared: Any, members: Members) -> Array:
    """Leave out such a -1, so that a wrapper does not declare it for the user."""
    is_doubtful = may_be_unlabelled(y, classes, declared, members)
    return classes[classes != -1] if is_doubtful else classes


def has_unchecked_minus_one(combiner: Any, rule: Rule, y: Any) -> bool:
    """Tell a fitted combiner that made a class of such a -1 and asked no member."""
    members = active_members(combiner.estimators)
    declared = declared_classes(combiner.classes, rule)
    asked_nobody = bool(members) and not learns(rule)
    return asked_nobody and may_be_unlabelled(y, combiner.classes_, declared, members)


def declared_classes(declared: Any, rule: Rule) -> Any:
    """Give ``classes=``, or else those that the rule's arguments list, or None."""
    order = abilities_of(rule).order
    return (
        check_labels(order, "order")
        if declared is None and order is not None
        else declared
    )


def refuse_new_classes(y: Array | None, declared: Any, classes: Array) -> None:
    """Refuse labels that the first fit did not know."""
    given = [] if y is None else with_declared(y, declared).tolist()
    if new := sorted(set(given) - set(classes.tolist())):
        if new == [-1] and len(classes) > 1:
            refuse_unlabelled()
        raise ValueError(
            f"The classes {listing(new)} are new: this combiner knows only "
            f"{listing(classes)}. Fit a new one, or list every class in classes= on "
            "the first call."
        )


def _refuse_other_labels(known: dict[str, Array]) -> None:
    """Name one source of each set of labels, since some may be shifted or coded."""
    sources: dict[str, str] = {}
    for name, own in known.items():
        sources.setdefault(listing(distinct(own)), name)
    sets = [f"{name} has {labels}" for labels, name in sources.items()]
    raise ValueError(
        f"The members may not mean the same by their labels. {'. '.join(sets[:5])}. If "
        "a member's labels are shifted or coded, as those of a forest's own trees are, "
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
        if y is not None and (cause := renumbering(distinct(y), "classes=", listed)):
            raise ValueError(
                f"{cause}Spell the classes as in y, and list every one in classes=."
            )
    return merge_classes(sources)


def check_target(
    estimator: Any,
    X: Data,
    y: Any,
    allow_gaps: bool = False,
    is_opaque: bool = False,
    classes: Array | None = None,
) -> tuple[Any, Mask]:
    """Give the true labels that there are, or None, and mark the rows that have one.

    If X ``is_opaque``, only the members can count its rows, so y is taken at its word.
    ``classes`` are those of an earlier fit. They, or else any that are listed, decide
    how the labels are spelled.
    """
    n_rows = count_rows(X) if not is_opaque else 1 if y is None else count_rows(y)
    if y is None and allow_gaps:
        return None, np.zeros(n_rows, dtype=bool)
    if index_of(y) is not None and reads_stored_outputs(estimator):
        refuse_unaligned(X, y)
    values: Any = y if sparse.issparse(y) else as_array(y)
    if values.ndim == 2 and values.shape[1] > 1:
        raise ValueError(
            f"y should be a 1d array with one label per row; got shape {values.shape}. "
            f"If it is one-hot, give each row's class. {NO_MULTILABEL}"
        )
    is_labelled = np.ones(n_rows, dtype=bool)
    if values.shape == (n_rows,):
        is_labelled = are_labelled(values)
    if is_labelled.all():
        labels = check_labels(y)
        check_same_length(n_rows, len(labels))
    elif not allow_gaps:
        refuse_gaps(
            "y",
            values,
            " A combiner takes gaps in y only if none of its members has to be fitted, "
            "a wrapper only beside stored outputs, and a plot never.",
        )
    elif is_labelled.any():
        labels = check_labels(values[is_labelled].tolist())
    else:
        return None, is_labelled
    if classes is None:
        return _as_listed(labels, estimator), is_labelled
    return respelled(labels, classes), is_labelled


def _as_listed(labels: Array, estimator: Any) -> Array:
    """Spell text labels as a combiner's ``classes=`` does, if that has them all."""
    parts = parts_of(estimator) if isinstance(labels[0], str) else ()
    declared = next((part.classes for part in parts if _takes_classes(part)), None)
    if declared is None or isinstance(declared, str):
        return labels
    classes = with_declared(None, declared)
    found = distinct(labels)
    is_listed = Codec(classes).encode(found).max() < len(classes)
    is_exact = set(found.tolist()) <= set(classes.tolist())
    return respelled(labels, classes) if is_listed and not is_exact else labels


def _takes_classes(part: Any) -> bool:
    return is_ensemble(part) and hasattr(part, "classes")
