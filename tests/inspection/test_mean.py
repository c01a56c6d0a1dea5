import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

from skcombine import VoteTable
from skcombine.exceptions import QualityWarning
from skcombine.inspection import estimate_mean

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def graded(seed=0, n_labels=60, low=1):
    rng = np.random.default_rng(seed)
    truth = rng.integers(low, low + 5, 500)
    scores = truth[:, None] + rng.normal(1, 1, (500, 2))
    return scores, np.where(np.arange(500) < n_labels, truth, np.nan), truth


def student(y, confidence=0.95):
    return stats.ttest_1samp(y, 0, nan_policy="omit").confidence_interval(confidence)


@pytest.mark.parametrize("low", [1, -2], ids=["grades", "differences"])
def test_biased_judges_give_an_honest_and_narrower_interval(low):
    trials = []
    for seed in range(100):
        scores, y, truth = graded(seed, 30, low)
        with warnings.catch_warnings(action="ignore", category=QualityWarning):
            found = estimate_mean(scores, y)
        width = (found.high - found.low) / np.ptp(student(y[:30]))
        holds = found.low <= truth.mean() <= found.high
        trials.append((holds, found.mean - truth.mean(), width))
    coverage, bias, width = np.mean(trials, axis=0)
    assert coverage >= 0.92
    assert abs(bias) < 0.05
    assert width < 0.7


@pytest.mark.parametrize("confidence", [0.8, 0.99])
def test_on_even_grades_a_useless_judge_leaves_nearly_students_interval(confidence):
    _, y, _ = graded()
    found = estimate_mean(np.full(500, 3), y, confidence=confidence)
    assert found.mean == pytest.approx(np.nanmean(y))
    assert 1 <= (found.high - found.low) / np.ptp(student(y[:60], confidence)) < 1.1
    assert pickle.loads(pickle.dumps(found)).mean == found.mean


@pytest.mark.parametrize("scale", [1e-4, -1, 1e4])
def test_the_unit_of_the_truth_and_the_scale_of_the_scores_do_not_matter(scale):
    scores, y, _ = graded()
    found = np.array(estimate_mean(np.exp(scores), scale * y + 7))
    expected = estimate_mean(scores, y)
    assert sorted((found - 7) / scale) == pytest.approx(sorted(expected))


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        list,
        pd.Series,
        pl.Series,
        pa.array,
        lambda x: [f" {v} " if v == v else "" for v in x],
        lambda x: [v if v == v else None for v in x],
    ],
)
def test_vectors_with_gaps_in_any_form(form):
    scores, y, _ = graded()
    scores[::4] = np.nan
    expected = estimate_mean(scores[:, :1], y)
    assert estimate_mean(form(scores[:, 0]), form(y)) == pytest.approx(expected)


def test_tables_with_gaps_in_any_form():
    scores, y, _ = graded()
    scores[::3, 0] = scores[1::3, 1] = np.nan
    frame = pd.DataFrame(scores, columns=["a", "b"])
    long = frame.reset_index().melt("index")
    table = VoteTable.from_long(long, item="index", member="variable", label="value")
    expected = estimate_mean(scores, y)
    assert expected.high - expected.low < 0.8 * np.ptp(student(y[:60]))
    assert estimate_mean(frame, y) == pytest.approx(expected)
    aligned = table.align(dict(enumerate(y[:60])))
    assert estimate_mean(table, aligned) == pytest.approx(expected)


@pytest.mark.parametrize("key", [np.negative, np.abs, lambda x: -np.abs(x)])
def test_on_chosen_rows_the_interval_holds_all_the_same(key):
    scores, _, truth = graded(low=-3)
    y = np.full(500, np.nan)
    chosen = np.argsort(key(scores[:, 0]))[:80]
    y[chosen] = truth[chosen] + np.linspace(0, 0.1, 80)
    with pytest.warns(QualityWarning, match="not a random sample"):
        found = estimate_mean(scores[:, 0], y)
    assert found.low < truth.mean() < found.high


def test_equally_many_labels_of_each_grade_give_a_bounded_interval():
    rng = np.random.default_rng(0)
    truth = rng.choice([1, 2, 3], 3000, p=[0.8, 0.15, 0.05])
    rows = [np.flatnonzero(truth == grade)[:50] for grade in (1, 2, 3)]
    y = np.where(np.isin(range(3000), rows), truth, np.nan)
    with pytest.warns(QualityWarning, match="not a random sample"):
        found = estimate_mean(truth + rng.normal(0, 0.5, 3000), y)
    assert 1 <= found.low < truth.mean() < found.high < 1.8


def lognormal(rng):
    truth = rng.lognormal(size=400)
    return truth * rng.lognormal(0, 0.5, 400), truth, np.exp(0.5)


def mostly_ties(rng):
    """Give differences B - A, and those of a judge that favours B."""
    truth = rng.choice([-1, 0, 1], 400, p=[0.05, 0.85, 0.1])
    return np.where(rng.random(400) < 0.2, 1, truth * (truth > 0)), truth, 0.05


@pytest.mark.parametrize("draw", [lognormal, mostly_ties])
def test_the_interval_holds_on_a_skewed_truth(draw):
    n_held = 0
    for scores, truth, mean in map(draw, np.random.default_rng(0).spawn(300)):
        with warnings.catch_warnings(action="ignore", category=QualityWarning):
            found = estimate_mean(scores, np.where(np.arange(400) < 50, truth, np.nan))
        n_held += found.low <= mean <= found.high
    assert n_held >= 0.93 * 300


def test_equal_labels_give_an_unbounded_interval():
    scores, y, _ = graded()
    assert estimate_mean(scores, 0 * y) == (0, -np.inf, np.inf)


def test_minus_one_for_no_label_is_refused_but_not_as_a_loss():
    scores, y, _ = graded()
    with pytest.raises(ValueError, match="None or NaN"):
        estimate_mean(scores, np.nan_to_num(y, nan=-1))
    scores, _, truth = graded(low=-1)
    assert estimate_mean(scores, truth).mean == pytest.approx(truth.mean())


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, None, "good"], "'good' at position 2"),
        ([1, "3,5", None], "'3,5' at position 1"),
        ([1, np.inf, 2], "inf at position 1"),
        (np.arange(3).astype("m8[ns]"), "finite numbers"),
        ([1, None, None], "too few"),
        ({0: 1, 1: 2}, "align"),
        ([1, 2], "3"),
    ],
)
def test_a_bad_y_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        estimate_mean([1, 2, 3], y)


def test_a_percentage_is_no_confidence():
    with pytest.raises(ValueError, match="confidence"):
        estimate_mean([1, 2, 3], [1, 2, 3], confidence=95)


@pytest.mark.parametrize("scores", [None, {0: 1}, [[1, 2], [1]], np.ones((2, 2, 2))])
def test_scores_of_a_bad_shape_are_refused(scores):
    with pytest.raises(ValueError, match="scores must be a vector, or a table"):
        estimate_mean(scores, [1, 2])
