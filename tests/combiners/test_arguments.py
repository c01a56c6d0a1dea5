"""Bad input gets a clear error, before any member is fitted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.pools import (
    ON_LABELS,
    ON_SCORES,
    STEPS,
    Spy,
    each_combiner,
    noisy_data,
    pool,
)

Y = STEPS.ravel()
BAD_ARGUMENTS = [
    *[
        ("alpha", bad, "alpha must be None")
        for bad in (-1, 1.5, np.nan, True, "half", [0.5], -np.inf)
    ],
    ("alpha", {"1": 0.5}, "key '1', which is not a class"),
    ("alpha", {1: 2}, r"alpha\[1\] must be .* got 2"),
    ("weights", [1], "weights must hold 2 numbers"),
    ("weights", [1, -1], "got -1.0 at position 1"),
    ("weights", [np.nan, 1], "got nan at position 0"),
    ("weights", [0, 0], "weights is all zero"),
    ("weights", {"a": 1}, "weights must be numbers"),
    ("tie_break", "last", "tie_break must be one of .* got 'last'"),
    ("share_of", None, "share_of must be one of"),
    ("early_exit", "yes", "early_exit must be True or False"),
    ("handle_unknown", "ignore", "handle_unknown must be one of"),
    ("smoothing", -1, "smoothing must be .* got -1"),
    ("smoothing", 10**400, "smoothing must be"),
    ("smoothing", "laplace", "smoothing must be"),
    ("chance_correction", None, "chance_correction must be"),
    ("priors", "balanced", "priors must be 'uniform'"),
    ("priors", [0.5, 0.5], "priors must hold 3 numbers"),
    ("priors", [0.5, 0.5, 0.5], "sums to 1.5"),
    ("calibration", "isotonic", "calibration must be one of"),
    ("rule", "sum", "rule must be one of"),
    ("classes", ["a"], "of another kind"),
    ("classes", [], "classes .* not empty"),
    ("n_jobs", 0, "n_jobs must be"),
    ("memory", 3, "memory must be"),
    ("random_state", "x", "random_state must be"),
]


@pytest.mark.parametrize(
    ("combiner", "name", "value", "message"),
    [
        (combiner, *case)
        for combiner in ON_LABELS + ON_SCORES
        for case in BAD_ARGUMENTS
        if case[0] in combiner([]).get_params()
    ],
    ids=lambda part: getattr(part, "__name__", str(part)[:12]),
)
def test_bad_argument(combiner, name, value, message, fits):
    with pytest.raises(ValueError, match=message):
        combiner([("a", Spy()), ("b", Spy())], **{name: value}).fit(STEPS, Y)
    assert not fits


@each_combiner
@pytest.mark.parametrize(
    ("member", "message"),
    [
        (("a", Spy()), "'a' .* must be unique"),
        (("b__c", Spy()), "'b__c' would confuse"),
        (("alpha", Spy()), "'alpha' would confuse"),
        (("b", LinearRegression()), "'b' .* is a regressor"),
        (("b", make_pipeline(StandardScaler(), LinearRegression())), "is a regressor"),
        (("b", KMeans()), "is a clusterer"),
        (("b", GaussianNB), r"such as GaussianNB\(\)"),
        (("b", StandardScaler()), "'b' .* has no predict"),
        (("b", None), "'b' .* has no predict"),
        (("b", FrozenEstimator(GaussianNB())), "'b' is frozen but not fitted"),
        (Spy(), r"list of \(name, member\) pairs"),
    ],
)
def test_bad_member(combiner, member, message, fits):
    with pytest.raises(ValueError, match=message):
        combiner([("a", Spy()), member]).fit(STEPS, Y)
    assert not fits


@each_combiner
@pytest.mark.parametrize("estimators", [[], None, "votes", [("a", "drop")]])
def test_no_members(combiner, estimators):
    with pytest.raises(ValueError, match="estimators"):
        combiner(estimators).fit(STEPS, Y)


@each_combiner
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y + 0.5, "y is continuous, with values such as 0.5"),
        (np.column_stack([Y, Y]), "multilabel"),
        ([[0], [0, 1]] * 15, "all text or all numbers"),
        (np.where(Y == 1, np.nan, Y), "missing labels .* position 10"),
        (["a", None] * 15, "missing labels"),
        (["a", " "] * 15, "missing labels"),
        (pd.Series([1, None] * 15, dtype="Int64"), "missing labels"),
        (pd.Series(["a", None] * 15, dtype="string"), "missing labels"),
        (["a", 1] * 15, "all text or all numbers"),
        (Y[1:], "X has 30 rows and y has 29"),
        (None, "requires y"),
    ],
)
def test_bad_target(combiner, y, message, fits):
    with pytest.raises(ValueError, match=message):
        combiner([("a", Spy())]).fit(STEPS, y)
    assert not fits


@each_combiner
@pytest.mark.parametrize("weight", [-Y, 0 * Y, Y * np.nan, Y[1:], 2.0])
def test_bad_sample_weight(combiner, weight, fits):
    with pytest.raises(ValueError, match="sample_weight"):
        combiner([("a", Spy())]).fit(STEPS, Y, sample_weight=weight)
    assert not fits


@each_combiner
def test_bad_rows_at_predict_time(combiner):
    model = combiner([("a", Spy())]).fit(STEPS, Y)
    with pytest.raises(ValueError, match="no rows"):
        model.predict(STEPS[:0])
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict([[1, 2]])
    with pytest.raises(ValueError, match="of another kind"):
        model.score(STEPS, Y.astype(str))
    with pytest.raises(TypeError, match=r"X must be .* got 'one text'"):
        combiner([("a", Spy())]).fit("one text", [0])


def test_naive_bayes_says_that_alpha_is_not_smoothing():
    with pytest.raises(ValueError, match="smoothing"):
        ON_LABELS[2](pool(), alpha=2).fit(STEPS, Y)


def test_weights_only_on_dropped_members():
    with pytest.raises(ValueError, match="not dropped"):
        ON_LABELS[0]([("a", Spy()), ("b", "drop")], weights=[0, 1]).fit(STEPS, Y)


@each_combiner
def test_a_failed_fit_changes_nothing(combiner):
    X, y = noisy_data()
    broken = pd.DataFrame({"other": np.full(30, np.nan)})
    model = combiner(pool())
    with pytest.raises(ValueError, match="NaN"):
        model.fit(broken, Y + 10)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.fit(X, y).predict_support(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(broken, Y + 10)
    assert model.classes_.tolist() == [0, 1, 2]
    assert not hasattr(model, "feature_names_in_")
    np.testing.assert_array_equal(model.predict_support(X), before)
