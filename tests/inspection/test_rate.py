import numpy as np
import pytest
from scipy import stats

from skcombine import VoteTable
from skcombine.inspection import estimate_rate


def lenient_judges(seed, n_rows=1000, n_labels=100):
    rng = np.random.default_rng(seed)
    truth = rng.random(n_rows) < 0.3
    votes = np.tile((truth | (rng.random(n_rows) < 0.1))[:, None], 3).astype(int)
    return votes, np.where(np.arange(n_rows) < n_labels, truth, np.nan), truth.mean()


@pytest.mark.parametrize("n_labels", [30, 100])
def test_biased_judges_give_an_honest_and_narrower_interval(n_labels):
    trials = []
    for seed in range(100):
        votes, y, true_rate = lenient_judges(seed, n_labels=n_labels)
        rate, low, high = estimate_rate(votes, y, label=1)
        alone = stats.binomtest(int(np.nansum(y)), n_labels).proportion_ci(
            method="wilson"
        )
        width = (high - low) / (alone.high - alone.low)
        trials.append((low <= true_rate <= high, rate - true_rate, width))
    coverage, bias, width = np.mean(trials, axis=0)
    assert coverage >= 0.93
    assert abs(bias) < 0.015  # counting the votes is off by 0.07
    assert width < 0.9


@pytest.mark.parametrize("n_positive", [0, 10, 40])
def test_useless_votes_leave_the_labels_own_interval(n_positive):
    y = [1] * n_positive + [0] * (40 - n_positive) + [None] * 60
    found = estimate_rate([[1, 0]] * 100, y, label=1, confidence=0.9)
    as_normal = 2 * stats.norm.cdf(stats.t.ppf(0.95, 39)) - 1
    ends = stats.binomtest(n_positive, 40).proportion_ci(as_normal, method="wilson")
    assert (found.rate, found.low, found.high) == pytest.approx(
        (n_positive / 40, *ends)
    )


def test_the_form_of_the_labels_changes_nothing():
    votes, y, _ = lenient_judges(0)
    expected = estimate_rate(votes, y, label=1)
    table = VoteTable.from_wide(np.array(["fail", " Pass"])[votes])
    gold = table.align({row: ["fail", "pass"][int(y[row])] for row in range(100)})
    assert estimate_rate(table, gold, label="pass") == pytest.approx(expected)
    mirrored = 1 - expected.rate, 1 - expected.high, 1 - expected.low
    assert estimate_rate(table, gold, label="fail") == pytest.approx(mirrored)


def test_with_every_label_the_rate_is_their_share():
    votes, y, true_rate = lenient_judges(0, n_labels=1000)
    assert estimate_rate(votes, y, label=1).rate == pytest.approx(true_rate)


def test_minus_one_may_mean_unlabelled():
    with pytest.warns(UserWarning, match="y has -1, which no member votes"):
        estimate_rate([[0], [1], [1]], [0, 1, -1], label=1)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, None, None], {}, "on 1 of its rows, which is too few"),
        ([None] * 3, {}, "on 0 of its rows"),
        ([0, 1], {}, "inconsistent numbers"),
        ({0: 1}, {}, r"votes\.align\(y\)"),
        ([0, 1, None], {"label": 2}, "label=2 is neither in y"),
        (["no", "yes", None], {}, "Name the label as y does"),
        ([0, 1, None], {"confidence": 95}, "confidence must be"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        estimate_rate([[0], [1], [1]], y, **{"label": 1} | options)
