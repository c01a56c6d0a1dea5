"""The formulas predict what the real combiners score."""

import numpy as np
import pytest

from skcombine import VotingCombiner, WeightedVoteCombiner
from skcombine.theory import (
    log_odds_weights,
    majority_accuracy,
    simulate_votes,
    weighted_vote_accuracy,
)

from .oracles import OUTCOMES, THREE_MEMBER_PATTERNS

ACCURACIES = [0.9, 0.9, 0.6, 0.6, 0.6]


def simulated_score(combiner, accuracies, n_classes=2):
    training, test = (
        simulate_votes(accuracies, 50_000, n_classes=n_classes, random_state=seed)
        for seed in (0, 1)
    )
    return combiner.fit(*training).score(*test)


def close_to(expected):
    """Allow about four standard errors of a simulated score."""
    return pytest.approx(expected, abs=0.007)


@pytest.mark.parametrize(("counts", "accuracy"), THREE_MEMBER_PATTERNS)
def test_the_plain_vote_scores_each_pattern(counts, accuracy):
    is_right = np.array([list(row) for row in np.repeat(OUTCOMES, counts)]) == "1"
    y = np.arange(10) % 2
    votes = np.where(is_right, y[:, None], 1 - y[:, None])
    score = VotingCombiner("precomputed").fit(votes, y).score(votes, y)
    assert score == pytest.approx(accuracy)


def test_the_plain_vote_reaches_the_majority_accuracy():
    score = simulated_score(VotingCombiner("precomputed"), ACCURACIES)
    assert score == close_to(majority_accuracy(ACCURACIES))


def test_a_plurality_of_many_classes_beats_the_majority_accuracy():
    score = simulated_score(VotingCombiner("precomputed"), ACCURACIES, n_classes=5)
    assert score > majority_accuracy(ACCURACIES) + 0.02


@pytest.mark.parametrize("weights", [log_odds_weights(ACCURACIES), [1, 1, 1, 2, 4]])
def test_given_weights_reach_the_weighted_accuracy(weights):
    score = simulated_score(VotingCombiner("precomputed", weights=weights), ACCURACIES)
    assert score == close_to(weighted_vote_accuracy(ACCURACIES, weights))


@pytest.mark.parametrize("accuracies", [ACCURACIES, [0.1, 0.8, 0.7, 0.65, 0.4]])
def test_learned_weights_reach_the_best_weighted_accuracy(accuracies):
    best = weighted_vote_accuracy(accuracies, log_odds_weights(accuracies))
    score = simulated_score(WeightedVoteCombiner("precomputed"), accuracies)
    assert score == close_to(best)


@pytest.mark.parametrize("n_classes", [2, 10])
def test_learned_weights_are_the_log_odds(n_classes):
    accuracies = [0.9, 0.6, 0.3]
    sample = simulate_votes(accuracies, 50_000, n_classes=n_classes, random_state=0)
    learned = WeightedVoteCombiner("precomputed").fit(*sample).weights_
    expected = log_odds_weights(accuracies, n_classes=n_classes)
    assert learned == pytest.approx(expected, abs=0.06)
