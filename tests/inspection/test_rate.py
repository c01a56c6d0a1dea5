import warnings
from functools import partial

import numpy as np
import pytest
from scipy import stats

from skcombine import VoteTable
from skcombine.inspection import estimate_mean, estimate_rate
from skcombine.theory import simulate_votes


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


def only(truth, rows):
    return np.where(np.isin(np.arange(len(truth)), rows), truth, np.nan)


def random_trials(votes, truth, n_labels, n_trials):
    """Give the coverage, the error over the labels' own, and the share that warned."""
    rng, table, trials = np.random.default_rng(0), VoteTable.from_wide(votes), []
    for _ in range(n_trials):
        y = only(truth, rng.choice(len(truth), n_labels, replace=False))
        with warnings.catch_warnings(record=True, action="always") as caught:
            rate, low, high = estimate_rate(table, y, label=1)
        errors = (np.array([rate, np.nanmean(y)]) - truth.mean()) ** 2
        trials.append((low <= truth.mean() <= high, *errors, bool(caught)))
    coverage, ours, theirs, warned = np.mean(trials, axis=0)
    return coverage, np.sqrt(ours / theirs), warned


def test_one_labelled_positive_is_not_extrapolated():
    truth = (np.arange(1000) < 30).astype(int)
    rate, low, high = estimate_rate(truth[:, None], only(truth, range(29, 59)), label=1)
    assert rate == pytest.approx(1 / 30)
    assert low == pytest.approx(stats.binomtest(1, 30).proportion_ci().low)
    assert 0.03 < high < 0.2


@pytest.mark.parametrize(("n_positive", "n_labels"), [(5, 30), (30, 30), (970, 50)])
def test_the_interval_holds_at_an_extreme_rate(n_positive, n_labels):
    truth = (np.arange(1000) < n_positive).astype(int)
    coverage, error, warned = random_trials(truth[:, None], truth, n_labels, 100)
    assert coverage >= 0.95
    assert error <= 1
    assert warned <= 0.02


def scoring_judge(n_rows=400, rate=0.3):
    truth = (np.arange(n_rows) < rate * n_rows).astype(int)
    scores = 2 * truth + np.random.default_rng(1).normal(size=n_rows)
    return scores[:, None], truth


def test_scores_give_an_honest_and_better_estimate():
    coverage, error, warned = random_trials(*scoring_judge(), 100, 100)
    assert coverage >= 0.93
    assert error < 0.85
    assert warned <= 0.02


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda grades: grades / 7,
        lambda grades: -np.exp(grades),
        lambda grades: grades.astype(str),
        lambda grades: np.where(grades == grades.min(), -np.inf, grades),
    ],
)
def test_only_the_order_of_scores_matters(rewrite):
    scores, truth = scoring_judge()
    grades, y = (3 * scores).round(), only(truth, range(0, 400, 4))
    expected = estimate_rate(grades, y, label=1)
    assert estimate_rate(rewrite(grades), y, label=1) == pytest.approx(expected)


def test_scores_with_gaps_help_beside_a_judge_that_gives_labels():
    scores, truth = scoring_judge()
    verdicts = np.random.default_rng(2).choice(["fail", "pass"], (400, 1))
    votes = np.hstack([scores.astype(object), verdicts])
    votes[::9, 0], votes[1::17, 0] = None, "refused"
    y = [["fail", "pass"][x] if row % 4 == 0 else None for row, x in enumerate(truth)]
    found = estimate_rate(votes, y, label="pass")
    without = estimate_rate(verdicts, y, label="pass")
    assert found.low < 0.3 < found.high
    assert found.high - found.low < 0.95 * (without.high - without.low)


def test_a_class_that_the_labelled_rows_miss_does_not_turn_classes_into_scores():
    truth = np.r_[np.arange(390) % 5, [5] * 10]
    names = np.array([*"abcdef"], object)
    y = only(truth, range(50))
    named = [*names[truth[:50]], *[None] * 350]
    assert estimate_rate(truth[:, None], y, label=2) == pytest.approx(
        estimate_rate(names[truth, None], named, label="c")
    )


def test_a_label_too_rare_to_be_drawn_still_gets_an_interval():
    scores, truth = scoring_judge(rate=0.02)
    rows = range(10, 400, 13)
    named = ["pass" if row in rows else None for row in range(400)]
    with pytest.raises(ValueError, match="give y as 1 for that label"):
        estimate_rate(scores, named, label="fail")
    rate, low, high = estimate_rate(scores, only(truth, rows), label=1)
    assert rate == low == 0
    assert 0.02 < high < 0.15


def balanced(is_high, rng):
    return [rng.choice(np.flatnonzero(own), 50, False) for own in (is_high, ~is_high)]


CHOICES = {
    "balanced labels": lambda truth, lean, rng: balanced(truth == 1, rng),
    "balanced votes": lambda truth, lean, rng: balanced(lean > 0, rng),
    "doubtful": lambda truth, lean, rng: np.argsort(abs(lean))[:100],
    "most suspect": lambda truth, lean, rng: np.argsort(-lean)[:100],
}


@pytest.mark.parametrize("as_scores", [False, True])
@pytest.mark.parametrize("choice", CHOICES)
def test_on_chosen_rows_the_interval_holds_all_the_same(choice, as_scores):
    trials = []
    for rng in np.random.default_rng(0).spawn(20):
        truth = 1 * (np.arange(2000) < 100)
        shared = 2.4 * truth - 1.2 + rng.normal(0, 0.6, 2000)  # so they share errors
        scores = shared[:, None] + rng.normal(0, 0.8, (2000, 5))
        votes = scores if as_scores else scores > 0
        lean = votes.mean(axis=1) - (0 if as_scores else 0.5)
        y = only(truth, CHOICES[choice](truth, lean, rng))
        with pytest.warns(UserWarning, match="100 labelled rows are not a random"):
            rate, low, high = estimate_rate(votes, y, label=1)
        assert 0 <= low <= rate <= high <= 1
        trials.append((low <= 0.05 <= high, high - low))
    coverage, width = np.mean(trials, axis=0)
    assert coverage >= 0.95
    assert width < 0.4 or not choice.startswith("balanced")


def test_many_rare_classes_raise_few_false_alarms():
    chances = 1 / np.arange(1, 21) ** 2
    classes = np.random.default_rng(0).choice(20, 1000, p=chances / chances.sum())
    votes = np.array([*"abcdefghijklmnopqrst"])[classes, None]
    *_, warned = random_trials(votes, (classes == 0).astype(int), 30, 100)
    assert warned <= 0.02


def test_a_label_that_looks_like_a_huge_number_is_a_class():
    y = ["a", "12e4567"] * 10 + [None] * 20
    assert estimate_rate([["a"], ["12e4567"]] * 20, y, label="a").rate == pytest.approx(
        0.5
    )


@pytest.mark.parametrize("is_on_labelled", [True, False])
def test_a_member_that_saw_only_the_labelled_rows_or_only_the_others(is_on_labelled):
    votes, y = simulate_votes([0.75, 0.75, 0.75, 0.97], 2000, random_state=0)
    is_labelled = np.arange(2000) < 100
    y = np.where(is_labelled, y, np.nan)
    votes = votes.astype(float)
    votes[is_labelled != is_on_labelled, 3] = np.nan
    for estimate in partial(estimate_rate, label=1), estimate_mean:
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = estimate(votes, y)
        if caught:  # such rows can also pass for chosen ones
            assert "Leave out any member that voted only" in str(caught[0].message)
        else:
            assert found == pytest.approx(estimate(votes[:, :3], y))


def test_rows_that_were_labelled_because_one_rule_fired_are_seen_as_chosen():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=2000)
    named = np.array([1, 0, 1, 0])
    fires = random.random((2000, 4)) < np.where(truth[:, None] == named, 0.4, 0.05)
    y = np.where(fires[:, 0] & (np.arange(2000) < 900), truth, np.nan)
    with pytest.warns(UserWarning, match="not a random sample"):
        _, low, high = estimate_rate(np.where(fires, named, np.nan), y, label=1)
    assert low < truth.mean() < high


@pytest.mark.parametrize("marker", ["TODO", -1])
def test_a_marker_for_no_label_is_refused(marker):
    votes, y = simulate_votes([0.9, 0.7, 0.6], 600, random_state=0)
    votes[::40, 0] = -1
    marked = [*y[:60].astype(type(marker)), None, *[marker] * 539]
    with pytest.raises(ValueError, match=f"(?i)y has '?{marker}'? on 539 rows"):
        estimate_rate(votes, marked, label=1)


def test_minus_one_for_no_label_is_refused_but_not_as_one_of_two_labels():
    with pytest.raises(ValueError, match="y has -1 on 2 rows"):
        estimate_rate([[0], [1], [1], [0]], [0, 1, -1, -1], label=1)
    assert (
        estimate_rate([[0.2], [0.9], [0.1], [0.3]], [-1, 1, -1, -1], label=1).rate
        == 0.25
    )


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, None, None], {}, "on 1 of its rows, which is too few"),
        ([None] * 3, {}, "on 0 of its rows"),
        ([0, 1], {}, "inconsistent numbers"),
        ({0: 1}, {}, r"votes\.align\(y\)"),
        ([0, 1, None], {"label": 2}, "label=2 is not in y"),
        (["no", "yes", None], {}, "Name the label as y does"),
        ([0, 1, None], {"confidence": 95}, "confidence must be"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        estimate_rate([[0], [1], [1]], y, **{"label": 1} | options)
