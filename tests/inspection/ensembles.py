"""Small seeded ensembles of every kind, with missing votes."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    BordaCombiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
)

LABEL_LEVEL = (VotingCombiner, WeightedVoteCombiner, NaiveBayesCombiner)
KINDS = (*LABEL_LEVEL, BordaCombiner, SoftVoteCombiner)
CLASSES = np.array(["ant", "bee", "cat"])
WEIGHTS = [3, 1, 0, 2, 1.5]
STORED = [
    VotingCombiner("precomputed"),
    VotingCombiner("precomputed", weights=WEIGHTS, share_of="cast"),
    VotingCombiner("precomputed", tie_break="member"),
    WeightedVoteCombiner("precomputed"),
    WeightedVoteCombiner("precomputed", calibration="discount"),
    NaiveBayesCombiner("precomputed"),
    NaiveBayesCombiner("precomputed", smoothing=0),
    BordaCombiner("precomputed"),
    BordaCombiner("precomputed", weights=WEIGHTS),
    SoftVoteCombiner("precomputed", weights=WEIGHTS),
    SoftVoteCombiner("precomputed", rule="product"),
    SoftVoteCombiner("precomputed", rule="median"),
    SoftVoteCombiner("precomputed", rule="learned"),
]


def members():
    return [
        ("linear", LogisticRegression()),
        ("bayes", GaussianNB()),
        ("tree", DecisionTreeClassifier(max_depth=3, random_state=0)),
    ]


def features():
    X, y = make_classification(
        150, 6, n_informative=4, n_classes=3, flip_y=0.1, random_state=0
    )
    return 10 * X + 5, CLASSES[y]


def scores_and_votes(n_rows=120, n_members=5):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, n_rows, p=[0.2, 0.5, 0.3])
    scores = rng.random((n_rows, n_members, 3))
    scores[np.arange(n_rows), :, truth] += np.linspace(0.2, 0.5, n_members)
    scores /= scores.sum(axis=2, keepdims=True)
    votes = CLASSES.astype(object)[scores.argmax(axis=2)]
    is_missing = rng.random(votes.shape) < 0.25
    is_missing[0] = True
    scores[is_missing], votes[is_missing] = np.nan, None
    return scores, votes, CLASSES[truth]


def fit_stored(combiner, **params):
    """Give the fitted combiner, its X, the votes in that X, and y."""
    scores, votes, y = scores_and_votes()
    X = votes if isinstance(combiner, LABEL_LEVEL) else scores
    return clone(combiner).set_params(**params).fit(X, y), X, votes, y


def binary_vote(oracle, names=None, **params):
    """Give a plain vote whose members are right where the oracle says, X and y."""
    oracle = np.array(oracle)
    y = np.arange(len(oracle)) % 2
    X = np.where(oracle, y[:, None], 1 - y[:, None])
    if names is None:
        return VotingCombiner("precomputed", **params).fit(X, y), X, y
    voters = [(name, lambda X, i=i: X[:, i]) for i, name in enumerate(names)]
    return VotingCombiner(voters, **params).fit(X, y), X, y


def rare_positives(n_rows=1500):
    """Give each member's probability of a class that 5% of the rows have, and y."""
    rng = np.random.default_rng(0)
    y = (rng.random(n_rows) < 0.05).astype(int)
    skills = {"strong": 3, "fair": 1.5, "weak": 1, "noise": 0}
    logits = {name: s * y + rng.normal(size=n_rows) for name, s in skills.items()}
    logits["copy"] = logits["fair"] + 0.1 * rng.normal(size=n_rows)
    return expit(pd.DataFrame(logits) / 2 - 3.5), y
