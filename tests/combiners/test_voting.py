from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import VotingClassifier
from sklearn.neighbors import KNeighborsClassifier

from skcombine import VotingCombiner
from tests import literal
from tests.pools import gappy_votes, noisy_data, pool


def answer(row, n_classes=3, **options):
    vote = VotingCombiner("precomputed", classes=range(n_classes), **options)
    return vote.fit([row]).predict([row])[0]


@pytest.mark.filterwarnings("ignore:There is no usable vote")
class TestOneRow:
    def test_the_winner_must_lead_alone(self):
        assert answer([0] * 4 + [1] * 3 + [2] * 3, alpha=0.3) == 0
        assert answer([0] * 4 + [1] * 4 + [2] * 2, alpha=0.3) == -1

    @pytest.mark.parametrize(
        ("alpha", "n_members", "needed"),
        [
            (0.28, 25, 7),
            (0.55, 100, 55),
            (15 / 29, 29, 15),
            (0.6000000000000001, 5, 3),
            (0.7500000000000002, 4, 3),
            (1.0000000000000004, 7, 7),
            (np.float32(0.2), 5, 1),
            ("majority", 4, 3),
            ("majority", 5, 3),
            ("majority", 1000, 501),
            ("unanimity", 300, 300),
        ],
    )
    def test_rounding_never_moves_the_count_needed(self, alpha, n_members, needed):
        for count, expected in [(needed, 1), (needed - 1, -1)]:
            row = [1] * count + [None] * (n_members - count)
            assert answer(row, alpha=alpha) == expected

    def test_weights_that_differ_by_rounding_tie(self):
        assert answer([1, 1, 0], weights=[0.1, 0.2, 0.3], tie_break="first") == 0
        assert answer([1, 1, 0], weights=[0.1, 0.2, 0.3], alpha=0.1) == -1
        assert answer([1, 1, None], weights=[0.1, 0.2, 0.3], alpha="majority") == -1

    @pytest.mark.parametrize("scale", [1e-300, 1, 1e308])
    def test_the_scale_of_weights_does_not_matter(self, scale):
        assert (
            answer([2, 1, 1], weights=np.array([1.5, 0.5, 0.5]) * scale, alpha=0.6) == 2
        )

    def test_alpha_by_class(self):
        alpha = {0: 0.9, 1: np.inf}
        assert answer([0, 0, 1], alpha=alpha) == -1
        assert answer([0, 0, 0], alpha=alpha) == 0
        assert answer([1, 1, 1], alpha=alpha) == -1
        assert answer([2, None, None], alpha=alpha) == 2
        assert answer([2, 0, None], alpha=alpha) == -1
        assert answer([None, None, None], alpha={}) == -1


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 2], [0, 1, 1, 5]])
@pytest.mark.parametrize("labels", [[0, 1, 2], [7, -2, 3], ["b", "c", "a"]])
def test_equals_voting_classifier(weights, labels):
    X, y = noisy_data(400)
    y, members = np.array(labels)[y], [*pool(), ("knn", KNeighborsClassifier(1))]
    ours = VotingCombiner(members, weights=weights, tie_break="first").fit(
        X[:200], y[:200]
    )
    # VotingClassifier sorts the labels too, so its members break their ties alike.
    theirs = VotingClassifier(members, weights=weights).fit(X[:200], y[:200])
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.filterwarnings("ignore:There is no usable vote")
@pytest.mark.parametrize("tie_break", ["first", "prior", "member"])
@pytest.mark.parametrize("share_of", ["all", "cast"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("n_members", "n_classes"), [(1, 2), (4, 3), (3, 9), (4, 300), (50, 50), (260, 2)]
)
def test_every_kernel_equals_the_literal_rule(
    n_members, n_classes, is_weighted, share_of, tie_break
):
    votes, _ = gappy_votes(0, 20, n_members, n_classes, missing=0.4)
    y = np.random.default_rng(0).integers(n_classes, size=len(votes))
    weights = [(i + 1) % 3 if is_weighted else 1 for i in range(n_members)]
    vote = VotingCombiner("precomputed", weights=weights, classes=range(n_classes))
    vote.set_params(tie_break=tie_break, share_of=share_of).fit(votes, y)
    expected = [literal.shares(row, weights, n_classes, share_of) for row in votes]
    assert_allclose(vote.predict_support(votes), np.array(expected, float), rtol=1e-14)
    counts = np.bincount(y, minlength=n_classes)
    for alpha in None, Fraction(1, 3):
        answers = [
            literal.plain_answer(row, weights, counts, alpha, tie_break, share_of)
            for row in votes
        ]
        assert_array_equal(vote.set_params(alpha=alpha).predict(votes), answers)


def test_a_tie_is_intact_in_support_and_broken_in_proba():
    vote = VotingCombiner("precomputed", tie_break="member").fit(
        [[0, 0], [1, 1]], [0, 1]
    )
    assert_array_equal(vote.predict_support([[1, 0]]), [[0.5, 0.5]])
    proba = vote.predict_proba([[1, 0]])
    assert proba.argmax() == 1
    assert_allclose(proba, [[0.5, 0.5]], atol=1e-6)


def test_weights_cover_dropped_members_and_need_no_refit():
    X, y = noisy_data()
    vote = VotingCombiner(pool(), weights=[1, 9, 2]).set_params(bayes="drop").fit(X, y)
    assert_array_equal(vote.predict(X), vote.named_estimators_.tree.predict(X))
    vote.set_params(weights=[2, 9, 1])
    assert_array_equal(vote.predict(X), vote.named_estimators_.logistic.predict(X))


@pytest.mark.parametrize(("first", "second"), [("ann", "bob"), (101, 102), (1, 0)])
def test_a_series_of_weights_is_read_by_name(first, second):
    votes = pd.DataFrame({first: [0], second: [1]})
    vote = VotingCombiner("precomputed", classes=[0, 1])
    vote.set_params(weights=pd.Series({second: 3, first: 1})).fit(votes)
    assert_array_equal(vote.predict_support(votes), [[0.25, 0.75]])
    with pytest.raises(ValueError, match=r"weights is a Series indexed by .*'typo'"):
        vote.set_params(weights=pd.Series({second: 3, "typo": 1})).fit(votes)
    vote.set_params(weights=pd.Series([3, 1])).fit(votes.to_numpy())
    assert_array_equal(vote.predict_support([[0, 1]]), [[0.75, 0.25]])
