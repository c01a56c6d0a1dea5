"""Estimators around a member or around the combiner, and an X of their own form."""

import pytest
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from skcombine import Combiner, VotingCombiner
from skcombine.exceptions import LeakWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = make_classification(300, n_informative=5, n_classes=3, random_state=0)


@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        FixedThresholdClassifier,
        lambda frozen: VotingCombiner([("a", frozen)]),
    ],
)
def test_a_leak_is_seen_through_a_wrapper(wrap):
    y = Y > 0
    tree = FrozenEstimator(DecisionTreeClassifier().fit(X, y))
    with pytest.warns(LeakWarning, match="'tree' may have seen"):
        Combiner([("tree", wrap(tree)), ("bayes", GaussianNB())]).fit(X, y)
