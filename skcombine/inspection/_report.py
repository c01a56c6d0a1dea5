"""One screen on whether an ensemble is worth its members."""

import copy
from typing import Any

from numpy.typing import ArrayLike

from skcombine._types import Data
from skcombine.inspection._findings import Findings, findings_of
from skcombine.inspection._page import as_html, as_text
from skcombine.inspection._trial import Trial
from skcombine.inspection._wording import page_of


class _Report:
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def to_dict(self) -> dict[str, Any]:
        """Give every number, under the keys that `ensemble_report` describes."""
        return copy.deepcopy(self._findings)

    def __repr__(self) -> str:
        return as_text(page_of(self._findings, name_width=24))

    def _repr_html_(self) -> str:
        return as_html(page_of(self._findings, name_width=80))


def ensemble_report(estimator: Any, X: Data, y: ArrayLike) -> _Report:
    """Compare an ensemble with its members, and show what each one adds.

    Each member is asked once, and nothing is refitted. Use rows that the ensemble was
    not trained on. The best member is picked on these same rows, which flatters it a
    little. Leaving out each member in turn takes about as long as combining the
    outputs once for each member.

    Parameters
    ----------
    estimator : estimator
        A fitted combiner, or a Pipeline, search or chooser around one.
    X : array-like
        The rows, in the form that `estimator` predicts from.
    y : array-like of shape (n_rows,)
        Their true labels. One that is no class counts as wrong for all, with a warning.

    Returns
    -------
    report
        It prints as text and renders as HTML in a notebook. Of more than 12 members,
        the text lists the best and the worst. Its `to_dict()` holds every number, in
        built-in types.

    Notes
    -----
    In `to_dict()`, an accuracy is a share of all rows, with a missing vote counted as
    wrong and the ensemble made to answer (`alpha=None`). A selective accuracy is a
    share of the rows answered, and None if there are none.

    | key | value |
    |---|---|
    | `combiner` | the name of the combiner's class |
    | `n_rows`, `n_classes` | the number of rows in X, and of classes in `classes_` |
    | `accuracy` | the ensemble's |
    | `plain_vote_accuracy` | that of a default `VotingCombiner` on the same votes |
    | `any_member_accuracy` | the share of rows that at least one member gets right |
    | `alpha` | the current one: a chooser's `alpha_`, or else the combiner's |
    | `coverage`, `selective_accuracy` | the ensemble's, at that alpha |
    | `best_member`, `majority` | a dict each |
    | `members` | a dict for each member, in the order of `member_names_` |
    | `near_copies` | a dict for each such pair, the highest `agreement` first |

    | in `best_member` | value |
    |---|---|
    | `name`, `accuracy` | of the first member among those with the most rows right |
    | `n_only_ensemble_right` | the rows that the ensemble gets right, and it does not |
    | `n_only_member_right` | the rows that it gets right, and the ensemble does not |
    | `p_value` | of McNemar's exact test on those two counts, two-sided |

    | in `majority` | value |
    |---|---|
    | `accuracy` | the share of rows that more than half of the members get right |
    | `lower_bound`, `upper_bound` | Matan's bounds on it, from the accuracies |
    | `independent_accuracy` | what it would be if the members erred independently |

    | in each of `members` | value |
    |---|---|
    | `name`, `accuracy` | the member's |
    | `coverage` | the share of rows that it voted on |
    | `selective_accuracy` | its accuracy on those rows |
    | `weight` | from `weights_` or `weights`, or 1; None in naive Bayes and "learned" |
    | `discount` | from `discounts_`; None if the combiner has none |
    | `ensemble_accuracy_without` | with its votes missing, and the rest as fitted |

    | in each of `near_copies` | value |
    |---|---|
    | `members` | a list of the two names |
    | `agreement` | of the rows where either votes, the share with the same vote |
    | `shared_errors` | of the rows where either errs, the share with the same vote |

    A pair is listed when its `agreement` is at least 0.95 and its `shared_errors` at
    least 2/3. Agreement alone would list any two accurate members.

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
    return _Report(findings_of(Trial(estimator, X, y)))
