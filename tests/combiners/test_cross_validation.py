"""On shared folds, a rule learns from what a Pipeline's steps hand on in their fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skcombine import Combiner, LeastCostClassifierCV, TunedAlphaClassifierCV, rules
from skcombine.inspection import compare_rules

X, Y = make_classification(2000, 6, n_informative=4, weights=[0.92], random_state=3)
MEMBERS = [("linear", LogisticRegression()), ("bayes", GaussianNB())]


class Undersampler(BaseEstimator):
    def fit_resample(self, X, y):
        by_class = [np.flatnonzero(y == label) for label in np.unique(y)]
        rows = np.sort(np.concatenate([r[: min(map(len, by_class))] for r in by_class]))
        return X[rows], y[rows]


class SamplingPipeline(Pipeline):
    """Acts as imbalanced-learn's Pipeline does, for one sampler and a last step."""

    def fit(self, X, y):
        self.steps[-1][1].fit(*self.steps[0][1].fit_resample(X, y))
        return self

    def predict(self, X):
        return self.steps[-1][1].predict(X)

    def predict_proba(self, X):
        return self.steps[-1][1].predict_proba(X)


def sampled(rule):
    return SamplingPipeline(
        [("even", Undersampler()), ("end", Combiner(MEMBERS, rule))]
    )


@pytest.mark.filterwarnings("ignore:Always answering")
@pytest.mark.parametrize("wrapper", [TunedAlphaClassifierCV, LeastCostClassifierCV])
def test_a_wrapper_holds_the_pipeline_that_its_own_fit_gives(wrapper):
    pipeline = sampled(rules.Auto())
    inner = wrapper(pipeline, reject_cost=0.2).fit(X, Y).estimator_
    assert_allclose(inner.predict_proba(X), clone(pipeline).fit(X, Y).predict_proba(X))


@pytest.mark.parametrize(
    "rule",
    [
        rules.Auto(),
        rules.Stack(),
        rules.Stack(KNeighborsClassifier(15)),
        rules.SoftVote(),
    ],
)
def test_a_compared_rule_scores_as_its_pipeline_does(rule):
    scoring = "balanced_accuracy"
    table = compare_rules(sampled(None), X, Y, rules=[rule], scoring=scoring).to_dict()
    expected = cross_val_score(sampled(rule), X, Y, scoring=scoring).mean()
    found = table["score"][1 - table["rule"].index("best member")]
    assert found == pytest.approx(expected, abs=0.02)


class CrossFitted(TransformerMixin, BaseEstimator):
    """Adds a model's vote, which in fit is out of fold, as a target encoder's is."""

    def __init__(self, container=np.asarray, keeps_X=True):
        self.container, self.keeps_X = container, keeps_X

    def fit(self, X, y):
        self.nearest_ = KNeighborsClassifier(1).fit(X[:, -1:], y)
        return self

    def fit_transform(self, X, y):
        return self._with(X, cross_val_predict(self.fit(X, y).nearest_, X[:, -1:], y))

    def transform(self, X):
        return self._with(X, self.nearest_.predict(X[:, -1:]))

    def _with(self, X, votes):
        rest = X if self.keeps_X else X[:, :1] > 0
        return self.container(np.column_stack([rest, votes]))


def signal_and_noise(n_rows, seed):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=n_rows)
    return random.normal(size=(n_rows, 2)) + np.outer(2 * y - 1, [1.2, 0]), y


OLD, NEW = signal_and_noise(400, 0), signal_and_noise(2000, 1)
CONTAINERS = [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame]


def reading_X(container):
    combiner = Combiner(MEMBERS[:1], rules.Stack(passthrough=True))
    return make_pipeline(CrossFitted(container), combiner)


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_wrappers_rule_never_sees_a_rows_own_label_in_X(container):
    pipeline = reading_X(container)
    model = LeastCostClassifierCV(pipeline).fit(*OLD)
    expected = clone(pipeline).fit(*OLD).score(*NEW)
    assert model.score(*NEW) == pytest.approx(expected, abs=0.02)
    assert 1 - model.expected_cost_ == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(
    "pipeline",
    [
        *map(reading_X, CONTAINERS),
        make_pipeline(
            CrossFitted(keeps_X=False), Combiner("precomputed", rules.Auto())
        ),
    ],
)
def test_a_compared_rule_never_sees_a_rows_own_label(pipeline):
    table = compare_rules(pipeline, *OLD, rules=[pipeline[-1].rule]).to_dict()
    expected = cross_val_score(pipeline, *OLD).mean()
    assert_allclose(table["score"], expected, atol=0.02)


def test_a_step_that_finds_its_categories_anew_on_each_fold():
    X, y = pd.DataFrame(OLD[0]).add_prefix("x").assign(kind="usual"), OLD[1]
    X.loc[5, "kind"] = "rare"
    step = FunctionTransformer(lambda frame: frame.astype({"kind": "category"}))
    trees = HistGradientBoostingClassifier(
        max_iter=5, categorical_features="from_dtype"
    )
    combiner = Combiner([("trees", trees)], rules.Stack(trees, passthrough="frame"))
    model = LeastCostClassifierCV(make_pipeline(step, combiner)).fit(X, y)
    assert model.expected_cost_ < 0.2


class Oversampler(BaseEstimator):
    def fit_resample(self, X, y):
        rows = np.repeat(np.arange(len(y)), 1 + 9 * y)
        return X[rows], y[rows]


class Jitter(Oversampler):
    def fit_resample(self, X, y):
        X, y = super().fit_resample(X, y)
        return X + np.random.default_rng(0).normal(0, 0.01, X.shape), y


@pytest.mark.parametrize(
    ("sampler", "cv", "has_verdict"),
    [
        (Undersampler(), 5, True),
        (Oversampler(), "auto", True),
        (Oversampler(), 5, False),
        (Jitter(), "auto", False),
    ],
)
def test_there_is_no_verdict_behind_a_sampler_whose_rows_leak(sampler, cv, has_verdict):
    pipeline = sampled(None).set_params(even=sampler, end__cv=cv)
    table = compare_rules(pipeline, X, Y, rules=[rules.Auto()])
    assert ("cannot tell" not in str(table)) == has_verdict


class Reversing(Pipeline):
    def fit(self, X, y):
        self.n_classes_ = len(super().fit(X[:0:-1], y[:0:-1]).classes_)
        return self


def test_a_pipeline_whose_own_fit_moves_and_drops_rows():
    pipeline = Reversing([("scale", StandardScaler()), ("end", reading_X(None)[-1])])
    expected = clone(pipeline).fit(*OLD).predict_proba(NEW[0])
    inner = LeastCostClassifierCV(pipeline).fit(*OLD).estimator_
    assert_allclose(inner.predict_proba(NEW[0]), expected)
    table = compare_rules(pipeline, *OLD, rules=[pipeline[-1].rule]).to_dict()
    assert_allclose(table["score"], cross_val_score(pipeline, *OLD).mean(), atol=0.02)


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")
def test_folds_of_one_class_each_do_not_make_noise_look_telling():
    groups = np.repeat(np.arange(12), 20)
    X, y = np.random.default_rng(0).normal(size=(240, 4)), groups % 2
    rule = rules.Stack(make_pipeline(StandardScaler(), LogisticRegression()))
    combiner = Combiner(MEMBERS, rule, cv=(cv := LeaveOneGroupOut()))
    model = LeastCostClassifierCV(combiner, reject_cost=0.3, cv=cv)
    assert model.fit(X, y, groups=groups).expected_cost_ == pytest.approx(0.3, abs=0.02)
    for folds in cv, 5:
        table = compare_rules(combiner, X, y, rules=[rule], cv=folds, groups=groups)
        assert "not shown to be worth it" in str(table)
        assert max(table.to_dict()["score"]) < 0.65  # unthinned, it is about 0.9


def test_a_rule_that_learns_from_a_hold_out_is_tried_on_as_few_rows():
    sizes = []

    class Counting(rules.SoftVote):
        def fit(self, outputs, y, sample_weight=None):
            sizes.append(len(y))
            return self

    LeastCostClassifierCV(Combiner(MEMBERS, Counting(), cv=0.25)).fit(*OLD)
    assert sizes[0] == 100
    assert_allclose(sizes[1:], [80] * 5, atol=2)


@pytest.mark.parametrize("wrapper", [TunedAlphaClassifierCV, LeastCostClassifierCV])
def test_a_coverage_behind_a_step_whose_columns_depend_on_the_fold(wrapper):
    def as_text(X):
        return [f"near{round(a * 3) + 50} rare{round(b * 99) + 500}" for a, b in X]

    pipeline = make_pipeline(CountVectorizer(), reading_X(None)[-1])
    model = wrapper(pipeline, min_coverage=0.8).fit(as_text(OLD[0]), OLD[1])
    assert np.mean(model.predict(as_text(NEW[0])) >= 0) >= 0.75
