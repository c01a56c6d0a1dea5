"""Tables of the items, of the members, and of each member's output on each item."""

from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats
from sklearn.preprocessing import normalize

from skcombine._checks import check_option, listing, muting_warnings, warn
from skcombine._core.asking import METHODS
from skcombine._core.view import unwrap
from skcombine._data.outputs import OutputTable
from skcombine._data.sampling import is_unlike_the_rest
from skcombine._data.vote_table import VoteTable, ids_in
from skcombine._labels import Codec, id_text
from skcombine._sklearn import as_frame, index_of
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.inspection._diversity import agreement_with_others
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import plain
from skcombine.rules._base import abilities_of
from skcombine.rules._dawid_skene import DawidSkene, keyword_members
from skcombine.rules._outputs import as_outputs
from skcombine.rules._soft_vote import ranks
from skcombine.rules._vote import Vote

# To be called uninformative, a member must have met this many items outside its
# commonest class, and be surely under the first informativeness.
_FEWEST_CHANCES, _LITTLE, _CLEAR = 10, 0.2, 0.3
_SIGNIFICANCE = 0.001
_IMAGINED_VOTES = 100  # that an estimate is worth, beside labelled ones
_CONVINCING = 300  # labelled votes, to call a member uninformative by them alone
_ENOUGH_LABELLED = 30  # votes, to judge a member with no estimate


def member_outputs(
    estimator: Any, X: Data, y: ArrayLike | None = None, *, level: str = "label"
) -> Array:
    """Give what each member says about each row, at one of four levels.

    Each member is asked once. If the rule reads a member's probabilities or scores, its
    label is its highest-scoring class, here and in the rest of inspection. But one with
    a `FixedThresholdClassifier` or `TunedThresholdClassifierCV` in it is also asked for
    its own label.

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
        - "oracle": 1 where the vote is right, 0 where it is wrong, and NaN where it is
          missing.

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
    array([[0., 1.]])
    """
    check_option("level", level, ["label", "rank", "support", "oracle"])
    if level == "oracle":
        return Predictions(estimator, X, y, allow_gaps=False).oracle()
    view = unwrap(estimator)
    if level == "label":
        votes = Predictions(estimator, X).votes
        return Codec(view.panel.classes).decode(votes.by_member.T)
    asked = "score" if level == "rank" else "probability"
    unable = [
        name
        for name, member in view.members.items()
        if not any(hasattr(member, method) for method in METHODS[asked])
    ]
    if unable or (view.level == "label" and not view.members):
        raise ValueError(
            f"level={level!r} needs stored scores or {' or '.join(METHODS[asked])}, "
            f"which these members lack: {listing(unable or view.panel.names)}. Use "
            "level='label' or 'oracle', or wrap a classifier in CalibratedClassifierCV."
        )
    scores = view.read(view.transformed(X), asked).by_row
    # Precomputed scores are a view of the user's X.
    return ranks(scores) if level == "rank" else scores.copy()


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
    The priority is the chance that the leading class is wrong, divided by the number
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
    predictions = Predictions(estimator, X, y, allow_others=False)
    truth = predictions.truth
    view = predictions.view
    outputs = predictions.outputs
    is_labelled = predictions.is_labelled
    _, rows, codes, forced, _ = predictions.answers
    is_blank = predictions.lead.support == 0
    is_guess = is_blank & (predictions.is_answered | (not view.decision.may_abstain))
    known = np.where(is_labelled, truth, codes * ~is_guess)
    answers = np.array(view.named(known).tolist(), dtype=object)
    answers[is_guess & ~is_labelled] = None
    n_votes = outputs.votes_per_row()
    top = _chance_of_leader(predictions)
    priority = np.where(n_votes > 0, (1 - top).clip(0) / n_votes.clip(1), 1.0)
    items = (rows if index_of(X) is None else X.index).tolist()
    if isinstance(predictions.X, VoteTable):
        ids, _ = ids_in(predictions.X)
        items = list(ids) if ids.dtype.kind in "mM" else ids.tolist()
    support = predictions.lead.support
    if (forced != predictions.lead.winner).any():  # by costs, or by a cascade
        support = view.support(outputs)[rows, forced]
    return {
        "item": items,
        "answer": answers.tolist(),
        "support": np.where(is_labelled, 1.0, support).tolist(),
        "n_votes": n_votes.tolist(),
        "source": np.where(is_labelled, "label", "votes").tolist(),
        "priority": np.where(is_labelled, 0.0, priority).tolist(),
    }


def _chance_of_leader(predictions: Predictions) -> Floats:
    """Give the leading class's probability, with no table of all classes if we can."""
    rule = predictions.view.rule
    outputs = predictions.outputs
    lead = predictions.lead
    if predictions.engine.is_log or isinstance(rule, DawidSkene):
        is_as_fitted = predictions.decision.follows_lead
        return lead.support if is_as_fitted else predictions.proba.max(axis=1)
    if type(rule) is Vote and predictions.decision.follows_lead:
        rows, members, codes = outputs.triples()
        weights = outputs.panel.weights(rule.weights)
        backing = weights[members] * (codes == lead.winner[rows])
        cast = outputs.sum_cast(weights)
        share = np.bincount(rows, backing, len(outputs)) / np.where(cast, cast, 1)
    else:
        share = predictions.proba.max(axis=1)
    n_votes = outputs.votes_per_row()
    return (n_votes * share + 1) / (n_votes + predictions.n_classes)


def member_table(
    estimator: Any, X: Data, y: ArrayLike | None = None
) -> dict[str, list[Any]]:
    """List how accurate each member is, and how much its votes say about the answer.

    A member whose votes all have a true label is judged by those. For the others,
    `rules.DawidSkene` is fitted to these votes and labels, whatever the estimator's
    rule is. That needs three or more members, and flatters those that share errors. If
    the labelled items look like a random sample, they measure that flattery and correct
    it for all members, and a member's own labelled votes are then averaged with its
    estimate, which counts as up to 100 votes. So all members are on one scale.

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
        | `n_labelled` | how many of those have a true label |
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
    predictions = Predictions(estimator, X, y, allow_others=False)
    skill = _skill(predictions)
    if skill["lacks_estimates"]:
        warn(
            "Some members' accuracy and informativeness are None. They cannot be "
            "estimated from the votes if many are from members that only ever name one "
            "class, as keyword rules do, or if there are too many classes. Pass y, "
            "with the labels of randomly drawn items: 30 for each member's votes.",
            QualityWarning,
        )
    columns = {
        "n_votes": predictions.n_votes,
        "n_labelled": skill["n_labelled"],
        "accuracy": skill["accuracy"],
        "agreement": agreement_with_others(predictions.votes),
        "informativeness": skill["informativeness"],
    }
    ids = _member_ids(predictions)
    listed = {name: plain(column[[*ids]]) for name, column in columns.items()}
    return {"member": [*ids.values()], **listed}


def _member_ids(predictions: Predictions) -> dict[int, Any]:
    """Give the id of each member to list, by its position among the outputs."""
    X = predictions.X
    names = predictions.names
    if isinstance(X, VoteTable):
        position = {id_text(name): i for i, name in enumerate(names)}
        given = zip(map(id_text, X.member_names), ids_in(X)[1], strict=True)
        return {position[key]: member for key, member in given if key in position}
    frame = None if predictions.view.members else as_frame(X)
    columns = {} if frame is None else {str(name): name for name in frame.columns}
    return {i: columns.get(name, name) for i, name in enumerate(names)}


def uninformative(predictions: Predictions) -> list[str]:
    """Name the members whose outputs plainly say next to nothing about the class."""
    # Scores and confidences can tell rows apart even where the vote never changes.
    is_bare = np.array([np.isnan(m.confidence).all() for m in predictions.members])
    if not predictions.outputs.holds_votes:
        is_bare &= np.array(predictions.outputs.panel.levels or "score") == "label"
    if not is_bare.any():
        return []
    skill = _skill(predictions)
    is_null = is_bare & skill["is_null"]
    if is_null.any():
        is_null &= ~(skill["names_one"] & _is_borne_out(predictions.votes))
    return [*compress(predictions.names, is_null)]


def _skill(predictions: Predictions) -> dict[str, Any]:
    """Judge each member by its labelled votes, and by Dawid-Skene on its other votes.

    This gives the columns of `_measure`, which are NaN or False for a member that can
    be judged in neither way, and "n_labelled". "lacks_estimates" is True if some such
    members could be compared with others.
    """
    votes = predictions.votes
    n_classes = predictions.n_classes
    n_votes = predictions.n_votes
    truth = np.where(predictions.truth < n_classes, predictions.truth, -1)
    rows, members, codes = votes.triples()
    is_known = truth[rows] >= 0
    n_labelled = np.bincount(members[is_known], minlength=len(n_votes))
    is_checked = is_known | (votes.votes_per_row()[rows] > 1)
    is_estimated = np.bincount(members, is_checked, len(n_votes)) > 0
    is_estimated &= n_labelled < n_votes
    are_keywords = len(keyword_members(votes, np.ones(len(votes)))) > 0
    reads_silence = are_keywords or abilities_of(predictions.view.rule).reads_silence
    model = None
    if is_estimated.any() and not are_keywords:
        # Its warnings advise on a rule that the caller has not chosen.
        with muting_warnings(lambda _: True), suppress(ValueError):  # too many classes
            model = DawidSkene(n_components=1).fit(as_outputs(votes), truth)

    # On items chosen for their doubt, even good members look no better than chance.
    voted = np.flatnonzero(votes.has_vote())
    is_random = bool(is_known.all()) or not is_unlike_the_rest(
        votes.vote_shares()[voted], truth[voted] >= 0
    )
    fewest = _ENOUGH_LABELLED if model is None else 0
    is_measured = ~is_estimated | (is_random & (n_labelled >= fewest))
    used = is_known & is_measured[members]
    cells = members[used], truth[rows[used]] * n_classes + codes[used]
    shape = len(n_votes), n_classes**2
    counts: Any = sparse.csr_array((np.ones(used.sum()), cells), shape).tocoo()
    found: dict[str, Any] = {"n_labelled": n_labelled, "lacks_estimates": False}
    if model is None:
        prior = np.bincount(truth[truth >= 0], minlength=n_classes)
        found["lacks_estimates"] = not is_measured.all()
        return found | _measure(counts, prior, reads_silence)

    n_imagined = np.minimum(n_votes - n_labelled, _IMAGINED_VOTES) * is_estimated
    shares, accuracy = _with_estimates(counts, model, n_imagined, is_random)
    counts = sparse.coo_array(shares * n_votes[:, None])
    found |= _measure(counts, model.class_prior_, reads_silence)
    # Estimates mean little unless some members clearly bear each other out.
    is_sure = ~is_estimated | (is_random & (n_labelled >= _CONVINCING))
    found["is_null"] &= is_sure | (found["is_clear"].sum() >= 2)
    return found | {"accuracy": accuracy}


@np.errstate(invalid="ignore")
def _with_estimates(
    counts: Any, model: DawidSkene, n_imagined: Indices, is_random: bool
) -> tuple[Floats, Floats]:
    """Add imagined votes from the model to each member's labelled confusion counts.

    Give their shares, as (members, true * n_classes + voted), and the accuracies. The
    model's lead over chance is first scaled to fit the labels, if they are random.
    """
    tables = model.confusion_matrices_
    tables = tables / tables.sum(axis=(1, 2), keepdims=True).clip(1e-12)
    measured = counts.toarray().reshape(tables.shape)
    n_known = measured.sum(axis=(1, 2))
    n_right = measured.trace(axis1=1, axis2=2)
    chance = tables.sum(axis=1) @ model.class_prior_
    lead = model.accuracies_ - chance
    scale = 1.0
    if is_random:  # least squares, drawn toward 1
        pull = _IMAGINED_VOTES * np.mean(lead**2) + 1e-12
        beyond_chance = n_right - n_known * chance
        scale = (lead @ beyond_chance + pull) / (lead**2 @ n_known + pull)
    blind = tables.sum(axis=2, keepdims=True) * tables.sum(axis=1, keepdims=True)
    measured += n_imagined[:, None, None] * (blind + scale * (tables - blind)).clip(0)
    n_right += n_imagined * (chance + scale * lead).clip(0, 1)
    shares = normalize(measured.reshape(counts.shape), "l1")
    return shares, n_right / (n_known + n_imagined)


@np.errstate(divide="ignore", invalid="ignore")
def _measure(counts: Any, prior: Array, reads_silence: bool) -> dict[str, Any]:
    """Reduce sparse confusion counts, as (members, true * n_classes + voted).

    Give each member's accuracy and informativeness, whether its votes surely say next
    to nothing or clearly say something, and whether they are all for one class.
    """
    n_members = counts.shape[0]
    n_classes = len(prior)
    members = counts.row
    n = np.bincount(counts.row, counts.data, n_members)
    shares = counts.data / n[members]
    true_class, voted_class = np.divmod(counts.col, n_classes)
    shape = n_members, n_classes
    true = sparse.coo_array((shares, (members, true_class)), shape).toarray()
    voted = sparse.coo_array((shares, (members, voted_class)), shape).toarray()
    n_right = np.bincount(members, counts.data * (true_class == voted_class), n_members)
    right = n_right / n
    chance = (true * voted).sum(axis=1)
    n_chances = n * (1 - true.max(axis=1)) + 1e-9
    room = np.where(n_chances > 1, 1 - (true**2).sum(axis=1), np.nan)
    found = (right - chance) / room
    # The variance of the accuracy beyond chance, if the votes ignore the class.
    spread = chance + chance**2 - (true * voted * (true + voted)).sum(axis=1)
    error = np.sqrt(spread.clip(0) / n) / room
    error[n_chances < _FEWEST_CHANCES] = np.nan

    # What a member that names one class knows is in which rows it picks.
    names_one = np.count_nonzero(voted, axis=1) == 1
    usual = prior[voted.argmax(axis=1)] / prior.sum()
    usual[(usual == 0) | (usual == 1)] = np.nan
    noise = np.sqrt(usual * (1 - usual) / n)
    picks_rows = names_one & (right > usual + 3 * noise)
    if reads_silence:
        lift = (right - usual) / np.where(right < usual, usual, 1 - usual)
        found = np.where(names_one, lift, found)
        error = np.where(names_one, noise / (1 - usual), error)

    # Votes can follow the class without naming it, as when two classes are swapped.
    by_chance = true[members, true_class] * voted[members, voted_class]
    ratios = np.bincount(members, shares**2 / by_chance.clip(1e-300), n_members)
    freedom = ((true > 0).sum(axis=1) - 1) * ((voted > 0).sum(axis=1) - 1)
    follows = stats.chi2.sf(n * (ratios - 1), freedom.clip(1)) < _SIGNIFICANCE
    is_null = (np.abs(found) + 2 * error < _LITTLE) & ~follows & ~picks_rows
    return {
        "accuracy": right,
        "informativeness": found.round(12) + 0.0,
        "is_null": is_null,
        "is_clear": follows & (found > _CLEAR),
        "names_one": names_one,
    }


@np.errstate(divide="ignore", invalid="ignore")
def _is_borne_out(votes: OutputTable) -> Mask:
    """Mark the one-class members whose class the others name more on their items."""
    agreement = agreement_with_others(votes)
    _, members, codes = votes.triples()
    n_own = np.bincount(members, minlength=len(votes.member_names))
    n_alike = np.bincount(members, votes.votes_per_class()[codes], len(n_own)) / n_own
    usual = (n_alike - n_own) / (len(codes) - n_own)
    noise = np.sqrt(usual * (1 - usual) / n_own)
    return agreement > usual + 3 * noise
