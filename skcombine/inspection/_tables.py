"""A table of the items and one of the members, to save or to join back."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skcombine._data.vote_table import VoteTable, ids_in, warn_of_unaligned
from skcombine._inputs import as_frame, check_same_length, index_of
from skcombine._labels import Codec, as_array, id_text
from skcombine._messages import listing, show, warn
from skcombine._types import Data, Floats, Indices
from skcombine._view import View, unwrap
from skcombine.exceptions import QualityWarning
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._records import Records, other_votes
from skcombine.rules._base import abilities_of
from skcombine.rules._dawid_skene import DawidSkene

_OBSTACLES = {
    "keywords": "many of the votes are from members that only ever name one class, as "
    "keyword rules do",
    "size": "there are too many classes for this many members and items",
}


def item_table(
    estimator: Any, X: Data, y: ArrayLike | None = None
) -> dict[str, list[Any]]:
    """List each item's answer, and how much it needs another vote.

    Parameters
    ----------
    estimator : estimator
        A fitted combiner, or a Pipeline, search or skcombine wrapper around one.
    X : array-like or VoteTable
        The items, in the form that `estimator` predicts from.
    y : array-like of shape (n_items,), default=None
        The true labels, with None or NaN where there is none.

    Returns
    -------
    dict of lists
        These columns, ready for a data frame, with the items in the order of `X`.

        | column | value |
        |---|---|
        | `item` | its id in a `VoteTable` or a pandas index, or else its position |
        | `answer` | its true label, or what `predict` gives; None in place of a guess on an item with no vote that counts |
        | `support` | the rule's support for the best answer; 1 for a true label |
        | `n_votes` | the number of members that voted on it |
        | `source` | "label" if the answer is from `y`, and else "votes" |
        | `priority` | highest where one more vote helps most; 1 with no vote, and 0 with a true label |

    Notes
    -----
    The priority is the chance that the likeliest class is wrong, divided by the number
    of votes. If the rule's support is a share and not a posterior, each class first
    gets one imagined vote, so that a lone vote does not look certain.

    Examples
    --------
    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import item_table
    >>> votes = [["a", "a", "a"], ["a", "b", "b"], ["a", None, None], ["a", "a", "b"]]
    >>> vote = VotingCombiner("precomputed", classes=["a", "b"]).fit(votes)
    >>> items = item_table(vote, votes, [None, None, None, "b"])
    >>> items["answer"], items["source"]
    (['a', 'b', 'a', 'b'], ['votes', 'votes', 'votes', 'label'])
    >>> [round(priority, 2) for priority in items["priority"]]
    [0.07, 0.13, 0.33, 0.0]
    """  # noqa: E501
    predictions, truth = _read(unwrap(estimator), X, y)
    view, is_labelled = predictions.view, truth >= 0
    n_votes = predictions.votes.votes_per_row()
    codes = np.where(is_labelled, truth, predictions.answers)
    answers = np.array(view.labels.tolist(), dtype=object)[codes]
    is_guess = predictions.is_answered & (predictions.lead.support == 0)
    answers[is_guess & ~is_labelled] = None
    support = view.support(predictions.outputs)[
        np.arange(len(codes)), predictions.forced
    ]
    return {
        "item": _item_ids(predictions, X),
        "answer": answers.tolist(),
        "support": np.where(is_labelled, 1.0, support).tolist(),
        "n_votes": n_votes.tolist(),
        "source": np.where(is_labelled, "label", "votes").tolist(),
        "priority": (_priority(predictions, n_votes) * ~is_labelled).tolist(),
    }


def member_table(
    estimator: Any, X: Data, y: ArrayLike | None = None
) -> dict[str, list[Any]]:
    """List how accurate each member is, and how much its votes say about the answer.

    A member is judged by `y` if all of its votes have a true label, or if 30 do and the
    labelled items look like a random sample. Otherwise its figures are estimated by
    `rules.DawidSkene` from these votes and labels, whatever the estimator's rule is.
    Such estimates need three or more members, and flatter those that share errors.

    Parameters
    ----------
    estimator : estimator
        A fitted combiner, or a Pipeline, search or skcombine wrapper around one.
    X : array-like or VoteTable
        The items, in the form that `estimator` predicts from.
    y : array-like of shape (n_items,), default=None
        The true labels, with None or NaN where there is none.

    Returns
    -------
    dict of lists
        These columns, ready for a data frame. Of a `VoteTable`, they list the members
        that it has and that the estimator reads. A value is None if nothing shows it.

        | column | value |
        |---|---|
        | `member` | its id as `X` gives it, or else its name |
        | `n_votes` | the number of items that it voted on |
        | `accuracy` | the share of its votes that are right |
        | `agreement` | the share of the other votes on its items that match its own |
        | `informativeness` | near 1 if it is perfect, near 0 if its votes say nothing, and negative if it is reliably wrong |

    Notes
    -----
    Informativeness is `(accuracy - sum(t * v)) / (1 - sum(t * t))`, where `t` and `v`
    are each class's share of the member's true and voted labels. With two classes that
    is sensitivity plus specificity minus 1. It is noisy for a member with few votes,
    and None if its items are all of one class. A member that gives probabilities is
    judged by its likeliest class alone.

    Among keyword rules, or if the rule reads silence, a member that names only one
    class is judged by the items that it picks: its informativeness is 0 if that class
    is as common there as elsewhere, 1 if it is always right, and -1 if it never is.
    Keyword rules can be judged only by true labels.

    Examples
    --------
    The last member is often right, but only since it always gives the commonest label:

    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import member_table
    >>> votes, y = [[0, 0, 0], [0, 0, 0], [0, 1, 0], [1, 1, 0]], [0, 0, 0, 1]
    >>> members = member_table(VotingCombiner("precomputed").fit(votes, y), votes, y)
    >>> members["accuracy"]
    [1.0, 0.75, 0.75]
    >>> [round(value, 2) for value in members["informativeness"]]
    [1.0, 0.67, 0.0]
    """  # noqa: E501
    predictions, truth = _read(unwrap(estimator), X, y)
    votes, rule = predictions.votes, predictions.view.rule
    records = Records(votes, truth, abilities_of(rule).reads_silence)
    if records.obstacle:
        warn(
            "Some members' accuracy and informativeness are None. They cannot be "
            f"estimated from the votes, since {_OBSTACLES[records.obstacle]}. Pass y, "
            "with the labels of randomly drawn items: 30 for each member's votes.",
            QualityWarning,
        )
    members, ids = votes.triples()[1], _member_ids(predictions)
    n_same, n_others = (
        np.bincount(members, on_row, predictions.n_members)
        for on_row in other_votes(votes)
    )
    columns = {
        "n_votes": np.bincount(members, minlength=predictions.n_members),
        "accuracy": records.accuracy,
        "agreement": n_same / np.where(n_others > 0, n_others, np.nan),
        "informativeness": records.informativeness,
    }
    return {"member": [*ids.values()]} | {
        name: [None if value != value else value for value in column[[*ids]].tolist()]
        for name, column in columns.items()
    }


def _read(view: View, X: Data, y: Any) -> tuple[Predictions, Indices]:
    """Check y before any member is asked, and encode it with -1 for no label."""
    source, codec = view.source(X), Codec(view.panel.classes)
    labels = np.full(source.n_rows, np.nan) if y is None else as_array(y)
    is_table = isinstance(source.X, VoteTable)
    if labels.ndim != 1 or (is_table and len(labels) != source.n_rows):
        raise ValueError(
            f"y must have a label or None for each of the {source.n_rows:,} items; got "
            f"{show(y)}." + " To match labels by id, pass votes.align(y)." * is_table
        )
    check_same_length(source.n_rows, len(labels))
    warn_of_unaligned(source.X, y)
    codes = codec.encode(labels).astype(np.intp)
    if len(strangers := labels[codes == codec.unknown]):
        raise ValueError(
            f"y has {listing(dict.fromkeys(map(str, strangers)))}, but the classes are "
            f"{listing(codec.classes)}. Correct those labels, use None where there is "
            "no label, or fit again with them among the classes."
        )
    return Predictions(view, source), np.where(codes == codec.missing, -1, codes)


def _priority(predictions: Predictions, n_votes: Indices) -> Floats:
    top, rule = predictions.proba.max(axis=1), predictions.view.rule
    if not (predictions.engine.is_log or isinstance(rule, DawidSkene)):
        top = (n_votes * top + 1) / (n_votes + predictions.n_classes)
    return np.where(n_votes > 0, (1 - top).clip(0) / n_votes.clip(1), 1.0)


def _item_ids(predictions: Predictions, X: Data) -> list[Any]:
    if isinstance(predictions.X, VoteTable):
        ids, _ = ids_in(predictions.X)
        return list(ids) if ids.dtype.kind in "mM" else ids.tolist()
    return [*range(predictions.n_rows)] if index_of(X) is None else X.index.tolist()


def _member_ids(predictions: Predictions) -> dict[int, Any]:
    """Give the id of each member to list, by its position among the outputs."""
    X, names = predictions.X, predictions.names
    if isinstance(X, VoteTable):
        position = {id_text(name): i for i, name in enumerate(names)}
        given = zip(map(id_text, X.member_names), ids_in(X)[1], strict=True)
        return {position[key]: member for key, member in given if key in position}
    frame = None if predictions.view.members else as_frame(X)
    columns = {} if frame is None else {str(name): name for name in frame.columns}
    return {i: columns.get(name, name) for i, name in enumerate(names)}
