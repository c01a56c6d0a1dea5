"""Members and data that many tests share."""

import threading

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import skcombine
from skcombine import (
    BordaCombiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)

PUBLIC_ESTIMATORS = [
    found
    for found in map(vars(skcombine).get, skcombine.__all__)
    if isinstance(found, type) and issubclass(found, BaseEstimator)
]
PUBLIC_CLASSIFIERS = [
    found for found in PUBLIC_ESTIMATORS if issubclass(found, ClassifierMixin)
]
PUBLIC_RULES = [
    found
    for found in map(vars(rules).get, rules.__all__)
    if issubclass(found, rules.Rule) and found is not rules.Rule
]
LEARNED = [WeightedVoteCombiner, NaiveBayesCombiner]
ON_LABELS = [VotingCombiner, *LEARNED]
ON_SCORES = [BordaCombiner, SoftVoteCombiner]

each_learned = pytest.mark.parametrize("combiner", LEARNED)
each_label_combiner = pytest.mark.parametrize("combiner", ON_LABELS)
each_score_combiner = pytest.mark.parametrize("combiner", ON_SCORES)
each_combiner = pytest.mark.parametrize("combiner", ON_LABELS + ON_SCORES)

#: Ten rows each of 0, 1 and 2, in one column.
STEPS = np.repeat([0, 1, 2], 10)[:, None]


def pool():
    return [
        ("logistic", LogisticRegression()),
        ("bayes", GaussianNB()),
        ("tree", DecisionTreeClassifier(max_depth=4, random_state=0)),
    ]


def noisy_data(n_rows=200, n_classes=3):
    return make_classification(
        n_rows, 6, n_informative=4, n_classes=n_classes, flip_y=0.1, random_state=0
    )


def gappy_votes(seed, n_rows=60, n_members=5, n_classes=3, missing=0.2):
    """Give float votes with NaN gaps, some from members below chance, and y."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n_rows) % n_classes)
    shape = n_rows, n_members
    is_right = random.random(shape) < random.uniform(0, 0.9, n_members)
    wrong = (y[:, None] + random.integers(1, n_classes, shape)) % n_classes
    votes = np.where(is_right, y[:, None], wrong)
    return np.where(random.random(shape) < missing, np.nan, votes), y


class Column:
    """A trained member that reads its votes from X, and notes what it was asked."""

    def __init__(self, index):
        self.index = index
        self.rows_asked = []

    def predict(self, X):
        self.rows_asked.append(len(X))
        return np.asarray(X)[:, self.index]


def columns(n_members):
    return [(f"m{index}", Column(index)) for index in range(n_members)]


class Locked(Column):
    """A trained member that can be neither copied nor pickled."""

    def __init__(self, index=0):
        super().__init__(index)
        self.lock = threading.Lock()


class Spy(ClassifierMixin, BaseEstimator):
    """Votes for the first class, and logs each fit in this process."""

    fits = []  # noqa: RUF012

    def __init__(self, tag=0, random_state=None):
        self.tag = tag
        self.random_state = random_state

    def fit(self, X, y, sample_weight=None, hint=None):
        Spy.fits.append({"X": X, "y": y, "sample_weight": sample_weight, "hint": hint})
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return self.classes_[np.zeros(len(X), int)]

    def predict_proba(self, X):
        return np.eye(len(self.classes_))[np.zeros(len(X), int)]
