"""A sampler in a Pipeline rebalances what the rule learns, and not only the members."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline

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


@pytest.mark.parametrize("rule", [rules.Auto(), rules.Stack(), rules.SoftVote()])
def test_a_compared_rule_scores_as_its_pipeline_does(rule):
    scoring = "balanced_accuracy"
    table = compare_rules(sampled(None), X, Y, rules=[rule], scoring=scoring).to_dict()
    expected = cross_val_score(sampled(rule), X, Y, scoring=scoring).mean()
    found = table["score"][table["rule"].index(type(rule).__name__)]
    assert found == pytest.approx(expected, abs=0.02)
