"""The numbers of the report on whether an ensemble is worth its members."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from skcombine._checks import show
from skcombine._core.members import active_members, needs_fitting
from skcombine._data.outputs import positions_by_member
from skcombine._sklearn import labelled_part
from skcombine._types import Array, Data, Indices
from skcombine.inspection._changes import changes_between
from skcombine.inspection._diversity import agreement_with_others, alpha_of, near_copies
from skcombine.inspection._layout import Findings, Report
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import plain, records
from skcombine.inspection._scores import (
    Answers,
    Scorer,
    accuracy_interval,
    best_first,
    joined,
    margin_of,
)
from skcombine.inspection._tables import uninformative
from skcombine.metrics import make_reject_scorer
from skcombine.rules._base import engine_of, learns
from skcombine.rules._vote import Vote
from skcombine.theory import majority_accuracy, majority_bounds

#: The keys that stay None without true labels.
LABELLED_KEYS = (
    "accuracy",
    "plain_vote_accuracy",
    "any_member_accuracy",
    "selective_accuracy",
    "scoring",
    "score",
    "constant_score",
    "constant_answer",
    "best_member",
    "best_scoring_member",
    "gap_interval",
    "by_cost",
    "majority",
    "near_copies",
)
_LABELLED_MEMBER_KEYS = (
    "accuracy",
    "selective_accuracy",
    "ensemble_accuracy_without",
    "score",
    "ensemble_score_without",
)
_MOST_CONSTANTS = 50
# A scorer reads every row for every member, however few votes there are.
_MOST_SCORED, _MOST_SCORED_PER_VOTE = 20_000_000, 10


def ensemble_report(
    estimator: Any,
    X: Data,
    y: ArrayLike | None = None,
    *,
    scoring: Any = None,
    reference: Data = None,
) -> Report:
    """Compare an ensemble with its members, and show what each one adds.

    Each member is asked once, and the ensemble is left as it is. Use rows that it was
    not trained on. A member is judged on the rows that it voted on. The best member is
    picked on these same rows, which flatters it a little.

    Parameters
    ----------
    estimator : estimator
        A fitted combiner, or a Pipeline, search or skcombine wrapper around one.
    X : array-like or VoteTable
        The rows, in the form that `estimator` predicts from.
    y : array-like of shape (n_rows,), default=None
        Their true labels. Rows where it is None or NaN are left out, and the report
        says how many. A label that is no class counts as wrong for all, with a warning,
        but is refused if it is -1 or text such as "N/A". Without `y`, the report shows
        how far the members agree.
    scoring : str or callable, default=None
        The name of a scikit-learn scorer, or a scorer; None is accuracy. It ranks the
        members, and decides the advice on leaving one out. The ensemble has to answer
        every row, except for a scorer from `make_reject_scorer`, which sees its
        abstentions. A member that gives only labels is taken to be sure of them. Names
        such as "f1" take the label 1 as positive; for other labels, use `make_scorer`
        with `pos_label`.
    reference : array-like or VoteTable, default=None
        An earlier `X`, from when all was well. The report then opens with what has
        changed by more than chance and by enough to matter. That needs no labels, and
        uses all rows of `X`, also those that `y` leaves out.

    Returns
    -------
    report
        It prints as text and renders as HTML in a notebook. Of more than 12 members,
        the text lists those that the ensemble needs most and least. Its `to_dict()`
        holds every number, in built-in types.

    Notes
    -----
    In `to_dict()`, an accuracy is a share of all rows, with a missing vote counted as
    wrong and the ensemble made to answer. A selective accuracy is a share of the rows
    answered. A value is None if it is undefined, or needs a `y` that was not given.

    | key | value |
    |---|---|
    | `combiner`, `wrapper` | the names of their classes |
    | `n_rows`, `n_unlabelled` | the rows reported on, and those left out |
    | `n_classes`, `n_votes` | the number of classes, and of votes cast |
    | `krippendorff_alpha` | the members' agreement beyond chance, as nominal labels |
    | `accuracy` | the ensemble's |
    | `scoring`, `score` | the name of the scorer, and the ensemble's score |
    | `constant_answer`, `constant_score` | the best answer to give always, its score |
    | `plain_vote_accuracy` | that of a default `VotingCombiner` on the same votes |
    | `any_member_accuracy` | the share of rows that at least one member gets right |
    | `alpha` | the one in force: a wrapper's `alpha_`, or else the combiner's |
    | `decision` | "cost" if the ensemble answers by expected cost, and else "alpha" |
    | `n_distinct_members` | the members, counting those with the same outputs once |
    | `gap_interval` | a 95% interval for `ensemble_score` minus that member's `score` |
    | `by_cost` | for a cost model with no `scoring`, these keys scored by its costs |
    | `coverage`, `selective_accuracy` | those of the answers that `predict` gives |
    | `per_class` | a dict from each class to a dict |
    | `best_member`, `best_scoring_member`, `majority` | a dict each |
    | `members` | a dict for each member, in the order of `member_names_` |
    | `near_copies` | a dict for each such pair, the highest `agreement` first |
    | `uninformative` | the names of the members whose votes say next to nothing |
    | `changes` | a dict for each change since `reference`; empty without one |

    | in each of `changes` | value |
    |---|---|
    | `member` | its name, the gravest first; None for the ensemble |
    | `what` | the measure in words, such as "share of missing outputs" |
    | `before`, `after` | its value on `reference`, and on `X` |

    | in each of `per_class` | value |
    |---|---|
    | `n_rows`, `n_answers` | how often it is the true class, and `predict` gives it |
    | `recall` | the share of its rows on which `predict` gives it |
    | `coverage` | the share of its rows on which `predict` does not abstain |

    | in `best_member` | value |
    |---|---|
    | `name`, `accuracy` | of the most accurate member, allowing for few votes |
    | `n_only_ensemble_right` | its rows that the ensemble gets right, and it does not |
    | `n_only_member_right` | the rows that it gets right, and the ensemble does not |
    | `p_value` | of McNemar's exact test on those two counts, two-sided |
    | `adjusted_p_value` | if the member is ahead, that times the number of members |

    | in `best_scoring_member` | value |
    |---|---|
    | `name`, `score` | of the member with the best score, allowing for few votes |
    | `ensemble_score` | the ensemble's score on the rows that it voted on |

    | in `majority` | value |
    |---|---|
    | `accuracy` | the share of rows that more than half of the members get right |
    | `lower_bound`, `upper_bound` | Matan's bounds on it, from the accuracies |
    | `independent_accuracy` | what it would be if the members erred independently |

    | in each of `members` | value |
    |---|---|
    | `name`, `accuracy` | the member's |
    | `n_votes`, `coverage` | the number and the share of rows that it voted on |
    | `selective_accuracy`, `score` | its accuracy and its score on those rows |
    | `agreement` | the share of the other votes on those rows that match its own |
    | `weight` | from `weights_` or `weights`, or 1; None in naive Bayes and "learned" |
    | `discount` | from `discounts_`; None if the combiner has none |
    | `ensemble_accuracy_without` | without its votes, and the rest as fitted |
    | `ensemble_score_without` | the same, by `scoring` |

    | in each of `near_copies` | value |
    |---|---|
    | `members` | a list of the two names |
    | `agreement` | of the rows where either votes, the share with the same vote |
    | `shared_errors` | of the rows where either errs, the share with the same vote |

    The ensemble's changes come last. If over half of the members have changed, they
    come first, and the rows themselves are the likely cause.

    For a change to matter, the odds of a share must move by a factor of 1.4, and by 0.1
    in Cohen's h, as from 50% to 59% or from 2% to 3.7%. Scores and confidences are
    compared by their shares beyond the reference's quantiles. A share of missing
    outputs must also move by 3 points, and an agreement by 0.1 and a factor of 1.4. A
    member needs 10 votes in each batch. A large change in the class mix can still show
    in its confidences. The raters of a `VoteTable` may come and go: missing votes count
    only for one who voted on 80% of the reference, and was not replaced. To watch
    members that vote less often, such as keyword rules, pass a wide table.

    If the ensemble decides by cost, so does each member, with the same costs and review
    budget, after it is recalibrated on these rows. Its accuracy and its score are those
    of that decision. For `ensemble_score`, `gap_interval` and McNemar's test the
    ensemble is recalibrated likewise. Without a `scoring`, `by_cost` is what is
    printed, as the mean cost of a row, which is 1 minus the score. Under an alpha, a
    reject scorer sees each member abstain as often as the ensemble, where it is least
    sure.

    To allow for few votes, accuracies are ranked by the lower end of their 95% Wilson
    interval, and other scores as if each member had 30 more votes at the mean score.

    A member is uninformative if its informativeness (see `member_table`) is within 0.2
    of zero by two standard errors, its votes pass a chi-square test of independence
    from the class, and at least ten of its rows are outside their commonest class.
    Stored votes count here even on rows with no label. A member is never named if it
    gives scores or confidences, or names one class on rows where that class is common.

    Two members are near-copies if their `agreement` is at least 0.95, their
    `shared_errors` at least 2/3 and Cohen's kappa at least 0.8. If the rule uses
    probabilities, these must instead have a correlation of at least 0.95 within the
    true classes. Under costs, a member's vote here is its cheapest class, and the
    `agreement` is always needed. At most 5,000 pairs are examined in full, and among
    more than 256 members the search can miss a pair.

    The vote, the weighted vote, naive Bayes and the mean leave out all members in one
    pass. Other rules combine the outputs again for each member, and give None instead
    if that would read them over 100 times and also read over 500 million numbers. With
    a `scoring`, `ensemble_score_without` is also None if members times rows is over 20
    million and under a tenth of the table is filled.

    Examples
    --------
    Two copies outvote the one member that is always right:

    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import ensemble_report
    >>> votes = [[0, 0, 0], [1, 1, 1], [1, 1, 1], [0, 1, 1]] * 10
    >>> y = [0, 1, 1, 0] * 10
    >>> report = ensemble_report(VotingCombiner("precomputed").fit(votes, y), votes, y)
    >>> print(report)
    VotingCombiner of 3 members, on 40 rows
    ...
    By accuracy, the ensemble does not beat its best member, x0: 0.750 against
    ...
    member  accuracy  votes  weight  without it
    x0        100.0%     40       1       75.0%
    x1         75.0%     40       1      100.0%
    x2         75.0%     40       1      100.0%
    ...
    >>> report.to_dict()["near_copies"]
    [{'members': ['x1', 'x2'], 'agreement': 1.0, 'shared_errors': 1.0}]
    """
    if y is None and scoring is not None:
        raise ValueError(
            f"scoring={show(scoring)} needs the true labels; got y=None. Pass y, or "
            "leave scoring out."
        )
    # The report is on the rows that have a label, and `whole` also has the others.
    whole = shown = Predictions(estimator, X, y)
    scorer = None
    if y is not None:
        if whole.y is None:
            raise ValueError("y has no label on any row. Give some, or pass y=None.")
        scorer = Scorer(scoring, labelled_part(X, whole.is_labelled), whole.y)
    earlier = None if reference is None else _read_reference(estimator, reference)
    n_unlabelled = whole.n_rows - len(whole.y) if scorer else 0
    if n_unlabelled:
        # A live member is not asked about a row for nothing.
        needs_all = bool(earlier or not whole.view.members)
        shown = whole.labelled(shares_outputs=needs_all)
        whole = whole if needs_all else shown
    findings = _findings(shown, scorer)
    by_cost = shown.decision.scorer
    if scorer and by_cost and scoring is None and shown.truth.max() < shown.n_classes:
        findings["by_cost"] = _findings(shown, Scorer(by_cost, scorer.X, shown.y))
    findings.update(
        n_unlabelled=n_unlabelled,
        changes=changes_between(earlier, whole) if earlier else [],
        uninformative=uninformative(whole),
    )
    may_be_in_sample = y is not None and _may_be_training_rows(shown)
    return Report(plain(findings), earlier.n_rows if earlier else 0, may_be_in_sample)


def _read_reference(estimator: Any, reference: Data) -> Predictions:
    try:
        earlier = Predictions(estimator, reference)
        _ = earlier.outputs
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(
            "reference must be an earlier X, in the same form and with the same "
            f"columns. Reading it as X failed: {error}"
        ) from error
    return earlier


def _may_be_training_rows(predictions: Predictions) -> bool:
    """Tell whether something was fitted on labels with just these counts by class."""
    view = predictions.view
    members = active_members(view.combiner.estimators)
    has_learned = learns(view.rule) or needs_fitting(members)
    counts = np.bincount(predictions.truth, minlength=predictions.n_classes)
    return has_learned and np.array_equal(counts, view.panel.class_counts)


def _findings(predictions: Predictions, scorer: Scorer | None) -> Findings:
    """Work out a report's numbers. There is no scorer if there are no true labels."""
    view = predictions.view
    n_votes = predictions.n_votes
    weights = view.rule._member_weights(predictions.outputs.panel)  # noqa: SLF001
    members = {
        "name": predictions.names,
        "n_votes": n_votes,
        "coverage": n_votes / predictions.n_rows,
        "agreement": agreement_with_others(predictions.votes),
        "weight": () if weights is None else map(float, weights),
        "discount": getattr(view.rule, "discounts_", ())[: len(n_votes)],
        **dict.fromkeys(_LABELLED_MEMBER_KEYS, ()),
    }
    classes = {
        "n_answers": _count_classes(predictions, predictions.answers.codes),
        **dict.fromkeys(["n_rows", "recall", "coverage"], ()),
    }
    digests = {hash(tuple(map(np.ndarray.tobytes, m))) for m in predictions.members}
    findings = {
        "combiner": type(view.combiner).__name__,
        "wrapper": view.wrapper and type(view.wrapper).__name__,
        "n_rows": predictions.n_rows,
        "n_unlabelled": 0,
        "n_classes": predictions.n_classes,
        "n_votes": n_votes.sum(),
        "krippendorff_alpha": alpha_of(predictions.votes),
        "alpha": view.decision.alpha,
        "decision": "alpha" if view.decision.costs is None else "cost",
        "n_distinct_members": len(digests),
        "coverage": predictions.is_answered.mean(),
        **dict.fromkeys(LABELLED_KEYS),
    }
    if scorer:
        findings |= _ensemble_scores(predictions, scorer)
        findings |= _plain_vote(predictions)
        classes |= _class_scores(predictions)
        members |= _member_scores(predictions, scorer)
        findings |= _best_members(predictions, scorer, members)
    findings["per_class"] = dict(
        zip(predictions.classes, records(classes), strict=True)
    )
    findings["members"] = records(members)
    return findings


def _count_classes(predictions: Predictions, codes: Array) -> Indices:
    return np.bincount(codes, minlength=predictions.n_classes)[: predictions.n_classes]


@np.errstate(invalid="ignore")
def _ensemble_scores(predictions: Predictions, scorer: Scorer) -> Findings:
    """Score the ensemble, and the best answer to give on every row."""
    answers = predictions.answers
    score = scorer.score(answers)  # first, so that a bad scorer fails with the reason
    counts = _count_classes(predictions, predictions.truth)
    shares = np.broadcast_to(counts / counts.sum(), (predictions.n_rows, len(counts)))
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CONSTANTS]
    constants = []
    for code in commonest:
        codes = np.full(predictions.n_rows, code)
        always = answers._replace(codes=codes, forced=codes, proba=shares.copy)
        constants.append(scorer.if_defined(always))
    best = np.argsort(np.negative(constants), kind="stable")[0]
    n_right = np.sum(answers.codes == predictions.truth)
    scoring = scorer.scoring
    return {
        "scoring": scoring and str(getattr(scoring, "__name__", scoring)),
        "score": score,
        "accuracy": predictions.is_right(answers).mean(),
        "selective_accuracy": n_right / predictions.is_answered.sum(),
        "constant_score": constants[best],
        "constant_answer": predictions.classes[commonest[best]],
        "near_copies": near_copies(predictions),
    }


@np.errstate(invalid="ignore")
def _class_scores(predictions: Predictions) -> Findings:
    """Give the columns of "per_class" that need the true labels."""
    truth = predictions.truth
    n_rows = _count_classes(predictions, truth)
    recalled = truth[predictions.answers.codes == truth]
    answered = truth[predictions.is_answered]
    return {
        "n_rows": n_rows,
        "recall": _count_classes(predictions, recalled) / n_rows,
        "coverage": _count_classes(predictions, answered) / n_rows,
    }


@np.errstate(invalid="ignore")
def _member_scores(predictions: Predictions, scorer: Scorer) -> Findings:
    """Give the columns of "members" that need the true labels."""
    n_right = np.array([predictions.is_right(own).sum() for own in predictions.alone])
    accuracies_without, scores_without = _without_each(predictions, scorer)
    return {
        "accuracy": n_right / predictions.n_rows,
        "selective_accuracy": n_right / predictions.n_votes,
        "score": [*map(scorer.if_defined, predictions.alone)],
        "ensemble_accuracy_without": accuracies_without,
        "ensemble_score_without": scores_without,
    }


def _plain_vote(predictions: Predictions) -> Findings:
    """Work out what the members' bare votes achieve together."""
    votes = predictions.votes
    truth = predictions.truth
    n_rows = predictions.n_rows
    rows, members, codes = votes.triples()
    is_right = codes == truth[rows]
    n_members = len(predictions.names)
    n_right = np.bincount(rows, is_right, n_rows)
    accuracies = np.bincount(members, is_right, n_members) / n_rows
    majority = np.mean(n_right > n_members / 2)
    lower, upper = majority_bounds(accuracies)
    winner = engine_of(Vote(), votes).lead(votes).winner
    return {
        "plain_vote_accuracy": np.mean(winner == truth),
        "any_member_accuracy": np.mean(n_right > 0),
        "majority": {
            "accuracy": majority,
            # Where a bound is attained, rounding could leave the accuracy outside.
            "lower_bound": min(lower, majority),
            "upper_bound": max(upper, majority),
            "independent_accuracy": majority_accuracy(accuracies),
        },
    }


def _best_members(
    predictions: Predictions, scorer: Scorer, members: Findings
) -> Findings:
    """Compare the ensemble with its most accurate member, and its best scoring one."""
    scores = members["score"]
    n_votes = predictions.n_votes
    best = best_first(members["selective_accuracy"], n_votes, are_shares=True)[0]
    ours = predictions.beside(best)
    gains = 1 * predictions.is_right(ours)
    gains -= predictions.is_right(predictions.alone[best])
    wins = int(np.sum(gains > 0))
    losses = int(np.sum(gains < 0))
    p_value = binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    # The best of many equal members looks better than it is, by luck alone.
    n_tries = len(scores) if losses > wins else 1
    top = best
    interval = accuracy_interval(wins, losses, len(gains))
    if not scorer.is_accuracy:
        top = best_first(scores, n_votes, are_shares=False)[0]
        ours = predictions.beside(top)
        interval = _gap_interval(predictions, scorer, ours, predictions.alone[top])
    return {
        "best_member": {
            "name": predictions.names[best],
            "accuracy": members["accuracy"][best],
            "n_only_ensemble_right": wins,
            "n_only_member_right": losses,
            "p_value": p_value,
            "adjusted_p_value": min(1.0, p_value * n_tries),
        },
        "best_scoring_member": {
            "name": predictions.names[top],
            "score": scores[top],
            "ensemble_score": scorer.if_defined(ours),
        },
        "gap_interval": interval,
    }


def _gap_interval(
    predictions: Predictions, scorer: Scorer, ours: Answers, theirs: Answers
) -> list[float] | None:
    """Give a 95% interval for the ensemble's score minus a member's, or None."""
    scores = scorer.if_defined(ours), scorer.if_defined(theirs)
    if scorer.sees_abstentions and "min_coverage" in repr(scorer.scoring):
        if min(scores) <= 0:
            return None
        # That score jumps at its floor, so the jackknife runs without the floor.
        scorer = Scorer(make_reject_scorer(min_coverage=1e-9), scorer.X, scorer.y)
    gaps = predictions.jackknife(scorer, ours) - predictions.jackknife(scorer, theirs)
    gap = scores[0] - scores[1]
    margin = margin_of(gaps, 0.025)
    return [gap - margin, gap + margin] if np.isfinite(gap + margin) else None


def _without_each(predictions: Predictions, scorer: Scorer) -> tuple[Any, Any]:
    """Give the accuracy and the score without each member; empty past the limits."""
    n_members = len(predictions.names)
    whole = predictions.answers
    omissions = predictions.omissions()
    if omissions is None:
        return (), ()
    most = max(_MOST_SCORED, _MOST_SCORED_PER_VOTE * predictions.n_votes.sum())
    is_scored = not scorer.is_accuracy and n_members * predictions.n_rows <= most
    was_right = predictions.is_right(whole)
    n_right = np.full(n_members, float(was_right.sum()))
    members = [whole.rows[:0]]
    parts = [whole.take(slice(0))]
    for omitted in omissions:
        answers = predictions.answers_after(omitted)
        gained = 1 * predictions.is_right(answers) - was_right[answers.rows]
        n_right += np.bincount(omitted.members, gained, n_members)
        if is_scored:
            members.append(omitted.members)
            if not scorer.has_read_proba:  # so do not hold on to them
                answers = answers._replace(proba=parts[0].proba)
            parts.append(answers)
    accuracies = n_right / predictions.n_rows
    if not is_scored:
        return accuracies, accuracies if scorer.is_accuracy else ()
    # Each member's answers are picked from the ensemble's own and the changed ones.
    pool = joined([whole, *parts])
    scores = []
    for own in positions_by_member(np.concatenate(members), n_members):
        places = whole.rows.copy()
        places[pool.rows[own + len(places)]] = own + len(places)
        scores.append(scorer.if_defined(pool.take(places)))
    return accuracies, scores
