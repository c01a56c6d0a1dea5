"""Settling an ensemble's classes: from y, ``classes=`` and the trained members."""

from collections.abc import Sequence
from typing import Any

from skcombine._labels.codec import Codec
from skcombine._labels.target import check_labels, merge_classes
from skcombine._labels.vectors import is_missing
from skcombine._members.asking import ask
from skcombine._members.kinds import is_trained
from skcombine._members.votes import columns_of, vote_table
from skcombine._messages import listing
from skcombine._types import Array, Data

_ROWS_TO_LIST = 10_000


def find_classes(
    y: Array | None, declared: Any, members: dict[str, Any], refuse_strays: bool
) -> Array | None:
    """Sort the classes, or give None if nothing names any. Votes never do."""
    known = {
        f"Member {name!r}": check_labels(member.classes_, f"classes_ of {name!r}")
        for name, member in members.items()
        if is_trained(member) and hasattr(member, "classes_")
    }
    if y is None:
        if declared is not None:
            known["classes"] = with_declared(None, declared)
        return merge_classes(known) if known else None

    classes = with_declared(y, declared)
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
                f"({listing(classes)}) do not include. Declare them with classes=, or, "
                "when combining labels, count such votes as missing with "
                "handle_unknown='missing'."
            )
    return classes


def with_declared(y: Array | None, declared: Any) -> Array:
    """Sort the classes of y together with those of ``classes=``."""
    sources = {} if y is None else {"y": y}
    if declared is not None:
        listed = list(declared) if isinstance(declared, set | frozenset) else declared
        sources["classes"] = check_labels(listed, "classes")
    return merge_classes(sources)


def classes_wanted(
    X: Data, members: dict[str, Any], methods: Sequence[str]
) -> ValueError:
    """Make the error that asks for ``classes=``, with the votes seen as a help."""
    seen = ""
    if "predict" in methods:
        columns = [
            ask(name, member, X, methods).values for name, member in members.items()
        ] or columns_of(vote_table(X))
        votes = {
            repr(vote): vote
            for column in columns
            for vote in column[:_ROWS_TO_LIST].ravel().tolist()
            if not is_missing(vote)
        }
        seen = f" The values seen are {listing(map(votes.get, sorted(votes)), 20)}."
    return ValueError(
        "The classes are not known: there is no y, and no member has classes_. List "
        "them with classes=[...]. They are never taken from the votes, where a typo "
        f"or an id would become a class.{seen}"
    )
