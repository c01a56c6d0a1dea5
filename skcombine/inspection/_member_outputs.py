"""The members' outputs, at each of the four levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_option
from skcombine._labels import Codec
from skcombine._members.asking import METHODS
from skcombine._messages import listing
from skcombine._types import Array, Data
from skcombine._view import View, unwrap
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._oracle import oracle_array
from skcombine.rules._borda import ranks

_RULE_LEVELS = {"rank": "score", "support": "probability"}


def member_outputs(
    estimator: Any, X: Data, y: ArrayLike | None = None, *, level: str = "label"
) -> Array:
    """Give what each member says about each row, at one of four levels.

    Each member is asked once. A member's label is the vote that the combiner sees,
    which in `BordaCombiner` and `SoftVoteCombiner` is its highest-scoring class.

    Parameters
    ----------
    estimator, X
        As in `ensemble_report`.
    y : array-like of shape (n_rows,), default=None
        The true labels. Only "oracle" uses them.
    level : {"label", "rank", "support", "oracle"}, default="label"
        - "label": the class voted for; NaN or None where the vote is missing.
        - "rank": each class's place by `predict_proba`, or else `decision_function`.
          1 is the best, and tied classes share the mean of their places.
        - "support": each class's probability, from `predict_proba`.
        - "oracle": 1 where the vote is right, and 0 where it is wrong or missing. The
          array remembers which votes are missing, so that `diversity` does not count
          them as errors. A slice, a copy or a pickle of it does too.

    Returns
    -------
    ndarray
        Of shape (n_rows, n_members) for "label" and "oracle", and (n_rows, n_members,
        n_classes) for "rank" and "support", where a missing vote is all NaN. The
        order is that of the combiner's `member_names_` and `classes_`.

    Raises
    ------
    ValueError
        If a member cannot give the level; the error names it. Precomputed votes give
        neither ranks nor supports.

    Examples
    --------
    >>> from skcombine import SoftVoteCombiner
    >>> from skcombine.inspection import member_outputs
    >>> scores = [[[0.7, 0.2, 0.1], [0.2, 0.6, 0.2]]]  # one row, two members
    >>> soft = SoftVoteCombiner("precomputed", classes=["a", "b", "c"]).fit(scores)
    >>> member_outputs(soft, scores).tolist()
    [['a', 'b']]
    >>> member_outputs(soft, scores, level="rank")
    array([[[1. , 2. , 3. ],
            [2.5, 1. , 2.5]]])
    >>> member_outputs(soft, scores, ["b"], level="oracle")
    array([[0, 1]])
    """
    check_option("level", level, ["label", "rank", "support", "oracle"])
    if level == "oracle":
        if y is None:
            raise ValueError(
                "level='oracle' marks the votes that are right, so it needs the true "
                "labels; got y=None. Pass y."
            )
        is_right, is_cast = Evaluation(estimator, X, y).oracle()
        return oracle_array(is_right.astype(int), is_cast)
    view = unwrap(estimator)
    if level == "label":
        return Codec(view.panel.classes).decode(view.outputs(X).as_votes().by_member.T)
    _check_members_give(view, level, METHODS[_RULE_LEVELS[level]])
    scores = view.source(X).read(view.panel, _RULE_LEVELS[level]).by_row
    # Precomputed scores are a view of the user's X.
    return ranks(scores) if level == "rank" else np.array(scores, order="C")


def _check_members_give(view: View, level: str, methods: Sequence[str]) -> None:
    names, members = view.panel.names, view.members
    if not members and view.level == "label":
        raise ValueError(
            f"level={level!r} needs a score for each class, but {listing(names)} are "
            "precomputed votes, which hold only labels. Use level='label' or 'oracle', "
            "or give precomputed scores to SoftVoteCombiner."
        )
    unable = [
        name
        for name, member in members.items()
        if not any(hasattr(member, method) for method in methods)
    ]
    if unable:
        raise ValueError(
            f"level={level!r} needs {' or '.join(methods)}, which these members lack: "
            f"{listing(unable)}. Use level='label' or 'oracle', or wrap them in "
            "CalibratedClassifierCV."
        )
