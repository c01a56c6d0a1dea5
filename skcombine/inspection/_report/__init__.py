"""One screen on whether an ensemble is worth its members."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skcombine._data.vote_table import warn_of_unaligned
from skcombine._inputs import check_same_length, count_rows, take_rows
from skcombine._labels import are_labelled, as_array, check_labels, distinct
from skcombine._messages import show
from skcombine._scoring import check_scorer, try_named_scorer
from skcombine._types import Data, Indices
from skcombine._view import unwrap
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import Block, as_html, as_text
from skcombine.inspection._report.changes import Batch, blocks_of, changes_between
from skcombine.inspection._report.layout import page_of
from skcombine.inspection._report.measures import (
    LABELLED_KEYS,
    Findings,
    findings_of,
    labelled_findings_of,
    uninformative_members,
)


class _Report:
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    # A report that was pickled before 0.3 lacks these.
    _n_reference, _may_be_in_sample = 0, False

    def __init__(
        self, findings: Findings, n_reference: int, may_be_in_sample: bool
    ) -> None:
        self._findings, self._n_reference = findings, n_reference
        self._may_be_in_sample = may_be_in_sample

    def to_dict(self) -> dict[str, Any]:
        """Give every number, under the keys that `ensemble_report` describes."""
        return {"changes": [], "uninformative": []} | copy.deepcopy(self._findings)

    def __repr__(self) -> str:
        return as_text(self._page(name_width=24))

    def _repr_html_(self) -> str:
        return as_html(self._page(name_width=80))

    def _page(self, name_width: int) -> list[Block]:
        findings = self._findings
        if "score" not in findings:  # pickled by release 0.1
            findings = dict.fromkeys(["wrapper", *LABELLED_KEYS]) | self.to_dict()
            findings.update(score=findings["accuracy"], n_unlabelled=0, per_class={})
            best = findings["best_member"]
            best.setdefault("adjusted_p_value", best["p_value"])
            for member in findings["members"]:
                member["n_votes"] = round(member["coverage"] * findings["n_rows"])
                member["score"] = member["selective_accuracy"]
                member["ensemble_score_without"] = member["ensemble_accuracy_without"]
        page = page_of(findings, name_width, self._may_be_in_sample)
        if self._n_reference:
            page[1:1] = blocks_of(findings["changes"], self._n_reference, name_width)
        return page


def ensemble_report(
    estimator: Any,
    X: Data,
    y: ArrayLike | None = None,
    *,
    scoring: Any = None,
    reference: Data = None,
) -> _Report:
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
        says how many. A label that is no class counts as wrong for all, with a warning.
        Without `y`, the report shows how far the members agree.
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
    | `member` | its name, the gravest first; then None, for the ensemble |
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

    If the ensemble decides by cost, so does each member, with the same costs and
    review budget, after it is recalibrated on these rows. Its accuracy and its score
    are those of that decision. For `ensemble_score`, `gap_interval` and McNemar's test
    the ensemble is recalibrated likewise. Without a `scoring`, `by_cost` is what is
    printed. Under an alpha, a reject scorer sees each member abstain as often as the
    ensemble, where it is least sure.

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
    true classes. At most 5,000 pairs are examined in full, and among more than 256
    members the search can miss a pair.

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
    The ensemble does not beat its best member, x0. Only the ensemble is right on 0
    rows, and only that member on 10 (McNemar's exact test: p=0.002).
    ...
    member  accuracy  coverage  weight  without it
    x0        100.0%    100.0%       1       75.0%
    x1         75.0%    100.0%       1      100.0%
    x2         75.0%    100.0%       1      100.0%
    ...
    >>> report.to_dict()["near_copies"]
    [{'members': ['x1', 'x2'], 'agreement': 1.0, 'shared_errors': 1.0}]
    """
    if scoring is not None:
        check_scorer(scoring)
    if y is None and scoring is not None:
        raise ValueError(
            f"scoring={show(scoring)} needs the true labels; got y=None. Pass y, "
            "or leave scoring out."
        )
    view, may_be_in_sample = unwrap(estimator), False
    if reference is not None:
        with _reading_reference():  # before any member is paid for
            count_rows(reference)
    if y is None:
        parts = [Predictions(view, view.source(X))]
        findings = findings_of(parts[0])
        judged = parts[0], np.full(parts[0].n_rows, -1)
    else:
        labelled, y, unlabelled = _labelled_part(X, y)
        if scoring is not None:
            try_named_scorer(scoring, distinct(check_labels(y)))
        parts = [evaluation := Evaluation(estimator, labelled, y)]
        findings = labelled_findings_of(evaluation, labelled, scoring)
        findings["n_unlabelled"] = len(unlabelled)
        may_be_in_sample = evaluation.may_be_training_rows
        if reference is not None and len(unlabelled):
            parts.append(Predictions(view, view.source(take_rows(X, unlabelled))))
        judged = _all_evidence(evaluation, X, unlabelled)
    findings["uninformative"] = uninformative_members(*judged)
    if reference is None:
        return _Report(findings, 0, may_be_in_sample)
    with _reading_reference():
        earlier = Batch(Predictions(view, view.source(reference)))
    changes = changes_between(earlier, Batch(*parts))
    return _Report(findings | {"changes": changes}, earlier.n_rows, may_be_in_sample)


def _labelled_part(X: Data, y: ArrayLike) -> tuple[Data, ArrayLike, Indices]:
    """Give the rows that have a label, their labels, and where the others are."""
    labels = as_array(y)
    if labels.ndim != 1 or (is_labelled := are_labelled(labels)).all():
        return X, y, np.arange(0)
    check_same_length(count_rows(X), len(labels))
    warn_of_unaligned(X, y)
    if not is_labelled.any():
        raise ValueError("y has no label on any row. Give some, or pass y=None.")
    rows = np.flatnonzero(is_labelled)
    return take_rows(X, rows), labels[rows], np.flatnonzero(~is_labelled)


def _all_evidence(
    evaluation: Evaluation, X: Data, unlabelled: Indices
) -> tuple[Predictions, Indices]:
    """Add the unlabelled rows, with the class -1, if that takes no call to a member."""
    known, view = evaluation.truth.astype(np.intp), evaluation.view
    known[known >= evaluation.n_classes] = -1
    if view.members or not len(unlabelled):
        return evaluation, known
    truth = np.insert(known, unlabelled - np.arange(len(unlabelled)), -1)
    # The report is on the labelled rows, so a fault in the others must not stop it.
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        return Predictions(view, view.source(X)), truth
    return evaluation, known


@contextmanager
def _reading_reference() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(
            "reference must be an earlier X, in the same form and with the same "
            f"columns. Reading it as X failed: {error}"
        ) from error
