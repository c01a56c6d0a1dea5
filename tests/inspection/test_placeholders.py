"""Text such as "N/A", or -1, never counts as a true label or as agreement."""

import numpy as np
import pytest

from skcombine import VotingCombiner, inspection
from skcombine.metrics import make_reject_scorer
from skcombine.theory import simulate_votes

CODES, TRUTH = simulate_votes([0.85] * 3, 300, random_state=0)
NAMES = np.array(["fail", "pass"], object)
IS_KNOWN = np.arange(300) < 100
TAKE_Y = [
    inspection.ensemble_report,
    inspection.item_table,
    inspection.member_table,
    inspection.RejectCurveDisplay.from_estimator,
    lambda _, X, y: inspection.estimate_rate(X, y, label=y[0]),
]


@pytest.mark.parametrize(
    "read", [*TAKE_Y, inspection.compare_rules, make_reject_scorer(reject_cost=0.2)]
)
def test_text_for_no_label_is_refused(read):
    vote = VotingCombiner("precomputed").fit(NAMES[CODES], NAMES[TRUTH])
    with pytest.raises(ValueError, match="'N/A'"):
        read(vote, NAMES[CODES], np.where(IS_KNOWN, NAMES[TRUTH], "N/A"))


@pytest.mark.parametrize("read", TAKE_Y)
def test_minus_one_for_no_label_is_refused_but_not_as_a_class(read):
    vote = VotingCombiner("precomputed").fit(CODES, TRUTH)
    with pytest.raises(ValueError, match="y has -1 on 200"):
        read(vote, CODES, np.where(IS_KNOWN, TRUTH, -1))
    read(vote.fit(2 * CODES - 1, 2 * TRUTH - 1), 2 * CODES - 1, 2 * TRUTH - 1)


def test_text_for_no_vote_is_refused_by_agreement_and_biases_no_estimate():
    is_cast = np.random.default_rng(0).random(CODES.shape) < 0.7
    votes, y = (
        np.where(is_cast, CODES.astype(object), "N/A"),
        np.where(IS_KNOWN, TRUTH, None),
    )
    for level in "nominal", "interval":
        with pytest.raises(ValueError, match=r"(?i)'n/a'.*replace it with None"):
            inspection.krippendorff_alpha(votes, level=level)
    with pytest.raises(ValueError, match="'N/A'"):
        inspection.estimate_mean(CODES, np.where(IS_KNOWN, y, "N/A"))
    for _, low, high in (
        inspection.estimate_rate(votes, y, label=1),
        inspection.estimate_mean(votes, y),
    ):
        assert low < TRUTH.mean() < high < low + 0.18
