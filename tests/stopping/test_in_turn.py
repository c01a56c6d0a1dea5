"""The early exit asks fewer rows and changes no label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeClassifier

from skcombine import VotingCombiner
from skcombine.theory import simulate_votes
from tests.pools import (
    columns,
    each_learned,
)


def rows_asked(model):
    return [member.rows_asked for member in model.estimators_]


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [
        (None, [[4], [4], [4], [3], [1]]),
        ("unanimity", [[4], [4], [3], [1], [1]]),
        (np.inf, [[4], [], [], [], []]),
    ],
)
def test_early_exit_asks_only_about_open_rows(alpha, expected):
    votes = np.array(
        [[1, 1, 1, 1, 1], [1, 1, 2, 1, 0], [1, 2, 1, 2, 2], [0, 0, 1, 0, 1]]
    )
    vote = VotingCombiner(columns(5), classes=[0, 1, 2], alpha=alpha, early_exit=True)
    vote.fit(votes).predict(votes)
    assert rows_asked(vote) == expected


@each_learned
@pytest.mark.parametrize("alpha", [None, 0.7])
def test_early_exit_spares_the_weak_members(combiner, alpha):
    votes, y = simulate_votes([0.95, 0.9, 0.6, 0.55], 2000, n_classes=3, random_state=0)
    model = combiner(columns(4), alpha=alpha, early_exit=True).fit(votes, y)
    model.predict(votes)
    assert sum(rows_asked(model)[-1][1:]) < 500


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.coo_array, list, "text"])
def test_early_exit_cuts_any_container(form):
    random = np.random.default_rng(0)
    X, y = random.integers(3, size=(80, 4)), random.integers(3, size=80)
    members = [
        (f"t{i}", ExtraTreeClassifier(max_depth=2, random_state=i)) for i in range(4)
    ]
    members.append(("bayes", MultinomialNB()))
    if form == "text":
        X = [" ".join(f"w{i}{value}" for i, value in enumerate(row)) for row in X]
        members = [(name, make_pipeline(CountVectorizer(), m)) for name, m in members]
    else:
        X = form(X)
    vote = VotingCombiner(members).fit(X, y)
    assert_array_equal(vote.predict(X), vote.set_params(early_exit=True).predict(X))


def test_early_exit_over_many_members_changes_no_label():
    votes, y = simulate_votes([0.7] * 200, 50, n_classes=3, random_state=0)
    vote = VotingCombiner(columns(200), early_exit=True).fit(votes, y)
    assert_array_equal(vote.predict(votes), y)
    assert not rows_asked(vote)[-1]
