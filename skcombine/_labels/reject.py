"""The label that stands for an abstention."""

from typing import Any

import numpy as np

from skcombine._arguments import is_word
from skcombine._labels.vectors import kind_of
from skcombine._messages import listing, show
from skcombine._types import Array, Mask


def choose_reject_label(reject_label: Any, classes: Array) -> Any:
    """Check the user's label, or make up one that is no class."""
    taken = classes.tolist()
    kind = kind_of(taken[0])
    if is_word(reject_label, "auto"):
        if kind == "number":
            return int(taken[0]) - 1 if -1 in taken else -1
        label = "reject"
        while label in taken:
            label += "_"
        return label
    if kind_of(reject_label) != kind or reject_label in taken:
        raise ValueError(
            f"reject_label must be {'text' if kind == 'text' else 'a number'}, like "
            f"the classes, and none of them ({listing(taken)}); got "
            f"{show(reject_label)}. Choose another, or leave it at 'auto'."
        )
    return reject_label.item() if isinstance(reject_label, np.generic) else reject_label


def with_reject_label(classes: Array, reject_label: Any) -> Array:
    """Append the label to the classes, in a dtype that changes none of them."""
    labels = [*classes.tolist(), reject_label]
    if classes.dtype != object:
        widened = np.array(labels)
        if widened.tolist()[:-1] == labels[:-1] and is_rejected(
            widened[-1:].astype(object), reject_label
        ):
            return widened
    return np.array(labels, dtype=object)


def is_rejected(labels: Array, reject_label: Any) -> Mask:
    """Mark the abstentions; the label may be NaN, which equals nothing."""
    return labels != labels if reject_label != reject_label else labels == reject_label
