"""One screen on whether an ensemble is worth its members."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skcombine._inputs import check_same_length, count_rows, take_rows
from skcombine._labels import are_labelled, as_array
from skcombine._messages import show
from skcombine._scoring import check_scorer
from skcombine._types import Data
from skcombine._view import unwrap
from skcombine._vote_table.table import warn_of_unaligned
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import Block, as_html, as_text
from skcombine.inspection._report.layout import page_of
from skcombine.inspection._report.measures import (
    LABELLED_KEYS,
    Findings,
    findings_of,
    labelled_findings_of,
)


class _Report:
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def to_dict(self) -> dict[str, Any]:
        """Give every number, under the keys that `ensemble_report` describes."""
        return copy.deepcopy(self._findings)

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
        return page_of(findings, name_width)


def ensemble_report(
    estimator: Any, X: Data, y: ArrayLike | None = None, *, scoring: Any = None
) -> _Report:
    """Compare an ensemble with its members, and show what each one adds.

    Each member is asked once, and nothing is refitted. Use rows that the ensemble was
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

    Returns
    -------
    report
        It prints as text and renders as HTML in a notebook. Of more than 12 members,
        the text lists the best and the worst. Its `to_dict()` holds every number, in
        built-in types.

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
    | `coverage`, `selective_accuracy` | those of the answers that `predict` gives |
    | `per_class` | a dict from each class to a dict |
    | `best_member`, `best_scoring_member`, `majority` | a dict each |
    | `members` | a dict for each member, in the order of `member_names_` |
    | `near_copies` | a dict for each such pair, the highest `agreement` first |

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

    To allow for few votes, accuracies are ranked by the lower end of their 95% Wilson
    interval, and other scores as if each member had 30 more votes at the mean score.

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
    if y is None:
        if scoring is not None:
            raise ValueError(
                f"scoring={show(scoring)} needs the true labels; got y=None. Pass y, "
                "or leave scoring out."
            )
        view = unwrap(estimator)
        return _Report(findings_of(Predictions(view, view.source(X))))
    n_unlabelled, labels = 0, as_array(y)
    if labels.ndim == 1 and not (is_labelled := are_labelled(labels)).all():
        check_same_length(count_rows(X), len(labels))
        warn_of_unaligned(X, y)
        if not is_labelled.any():
            raise ValueError("y has no label on any row. Give some, or pass y=None.")
        X, y = take_rows(X, np.flatnonzero(is_labelled)), labels[is_labelled]
        n_unlabelled = len(labels) - len(y)
    findings = labelled_findings_of(Evaluation(estimator, X, y), X, scoring)
    return _Report(findings | {"n_unlabelled": n_unlabelled})
