"""Choosing alpha for a guaranteed error rate."""

import math
from typing import Any

import numpy as np
from scipy import stats

from skcombine._arguments import check_open_share
from skcombine._lead import Lead, Sweep
from skcombine._members.estimators import is_trained
from skcombine._members.routing import route
from skcombine._messages import warn
from skcombine._tuning.base import (
    AlphaMixin,
    fit_and_ask,
    random_holdout,
    refuse_weights_and_groups,
    warn_of_seen_rows,
)
from skcombine._types import Array, Data, Mask, Seed
from skcombine._view import unwrap
from skcombine.exceptions import QualityWarning

_STARTING_COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.9)


class CertifiedAlphaClassifier(AlphaMixin):
    """Answer as much as possible, with a guaranteed error rate on the answered rows.

    With probability `confidence` over the held-out rows, the true error rate on
    answered rows is at most `max_error`. The method is Learn then Test, with exact
    binomial tests. The combiner is not refitted, as that would void the certificate.

    The guarantee needs rows that are independent and drawn like the future ones, so
    `fit` refuses `sample_weight` and `groups`. No member may have been trained on the
    held-out rows. The guarantee is about all answered rows together, and says nothing
    about a rare class's recall. Tied rows always abstain.

    Parameters
    ----------
    estimator : combiner, Pipeline ending in one, or FrozenEstimator of either
        Its own `alpha` is ignored. A frozen one is not fitted, and is certified on all
        rows, which it must not have seen.
    max_error : float in (0, 1), default=0.05
        The highest error rate allowed on answered rows.
    confidence : float in (0, 1), default=0.95
        The probability with which that holds.
    holdout : float in (0, 1), default=0.3
        The share of rows, drawn at random, that is kept for certifying.
    random_state : int, RandomState or None, default=None
        Seeds that draw, and each step that has no seed of its own.

    Attributes
    ----------
    alpha_ : float
        The lowest certified alpha. If there is none it is infinite, every row
        abstains, and `fit` warns.
    estimator_ : estimator
        The combiner or Pipeline, fitted on the rows that were not held out.
    classes_, reject_label_, n_features_in_, feature_names_in_
        As in `Combiner`.

    Examples
    --------
    The majority of these members is wrong on 16% of rows, and four of five on 6%:

    >>> from skcombine import CertifiedAlphaClassifier, VotingCombiner
    >>> from skcombine.theory import simulate_votes
    >>> votes, y = simulate_votes([0.7] * 5, 5000, random_state=0)
    >>> certified = CertifiedAlphaClassifier(
    ...     VotingCombiner("precomputed"), max_error=0.1, random_state=0
    ... )
    >>> certified.fit(votes, y).alpha_
    0.8
    """

    def __init__(
        self,
        estimator: Any,
        *,
        max_error: float = 0.05,
        confidence: float = 0.95,
        holdout: float = 0.3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.max_error = max_error
        self.confidence = confidence
        self.holdout = holdout
        self.random_state = random_state

    def _check_arguments(self) -> None:
        for name in ("max_error", "confidence", "holdout"):
            check_open_share(name, getattr(self, name))

    def _choose(
        self, template: Any, X: Data, y: Array, params: dict[str, Any], seed: int | None
    ) -> None:
        refuse_weights_and_groups(params)
        routed = route(self, {"estimator": template}, params, len(y))
        params = routed.members["estimator"]
        if is_trained(template):
            self.estimator_, outputs = template, unwrap(template).outputs(X)
        else:
            train, test = random_holdout(self.holdout, len(y), seed)
            self.estimator_, outputs = fit_and_ask(
                template, X, y, params, (train, test), "on the rows not held out"
            )
            y = y[test]
        warn_of_seen_rows(self.estimator_, [outputs], y)
        lead = unwrap(self.estimator_).lead(outputs)
        right = outputs.classes[lead.winner] == y
        self.alpha_ = certified_alpha(lead, right, self.max_error, self.confidence)
        if self.alpha_ == math.inf:
            warn(
                f"No alpha can be certified for max_error={self.max_error} at "
                f"confidence={self.confidence} from {len(y)} held-out rows, so every "
                "row will abstain. It takes at least "
                f"{rows_to_certify(self.max_error, self.confidence)} held-out rows, "
                "all answered rightly, and many more if some are wrong. Give more "
                "rows or better members, or raise max_error.",
                QualityWarning,
            )


def rows_to_certify(max_error: float, confidence: float) -> int:
    """Give the fewest answered rows that can certify, if not one of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_error))


def certified_alpha(
    lead: Lead, is_right: Mask, max_error: float, confidence: float
) -> float:
    """Find the lowest alpha whose error rate is certified; infinity if there is none.

    This is Learn then Test with five fixed sequences. Each starts at a set coverage
    with a fifth of the level, and lowers alpha until a binomial test fails. No start
    depends on which rows are right. A sequence that reaches the next start could hand
    on all of its level (the fallback procedure). It hands on half, which leaves a
    margin for the candidates being the held-out rows' own supports.
    """
    everything = np.ones(len(is_right), dtype=bool)
    sweep = Sweep(lead, everything)
    if not len(sweep.alphas):
        return math.inf
    answered, errors = sweep.answered(everything)[::-1], sweep.answered(~is_right)[::-1]
    p_values = np.asarray(stats.binom.cdf(errors, answered, max_error))

    share = (1 - confidence) / len(_STARTING_COVERAGES)
    # A sequence that started on fewer rows would fail even with no error.
    fewest = rows_to_certify(max_error, 1 - share)
    sizes = np.maximum(np.multiply(_STARTING_COVERAGES, len(is_right)), fewest)
    starts = np.minimum(np.searchsorted(answered, sizes), len(answered) - 1)

    alpha, level = math.inf, 0.0
    for start, end in zip(starts, [*starts[1:], len(answered)], strict=True):
        level += share
        if start == end:  # sequences with one start are one sequence
            continue
        n_passed = np.logical_and.accumulate(p_values[start:end] <= level).sum()
        if n_passed:
            alpha = float(sweep.alphas[::-1][start + n_passed - 1])
        level = level / 2 if n_passed == end - start else 0.0
    return alpha
