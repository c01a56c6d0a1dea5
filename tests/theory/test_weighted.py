from fractions import Fraction
from math import comb, log

import numpy as np
import pytest

from skcombine.theory import log_odds_weights, weighted_vote_accuracy

from .oracles import exact_chance, random_fractions


def test_log_odds_weights():
    assert log_odds_weights([0.9, 0.5, 0.2]) == pytest.approx([log(9), 0, -log(4)])
    assert log_odds_weights([0.4, 0.05], n_classes=10) == pytest.approx(
        [log(6), log(9 / 19)]
    )


def test_a_member_at_chance_weighs_exactly_nothing():
    assert not any(log_odds_weights([1 / c], n_classes=c)[0] for c in range(2, 50))


@pytest.mark.parametrize("certain", [0.0, 1.0])
def test_an_infinite_weight_is_refused(certain):
    with pytest.raises(ValueError, match=f"smooth.*got {certain} at position 1"):
        log_odds_weights([0.7, certain])


@pytest.mark.parametrize(
    ("accuracies", "plain", "weighted"),
    [
        ([0.9, 0.9, 0.6, 0.6, 0.6], 0.87696, 0.92664),
        ([0.6, 0.6, 0.6, 0.7, 0.7], 0.75024, 0.76216),
    ],
)
def test_reference_values(accuracies, plain, weighted):
    assert weighted_vote_accuracy(accuracies, [1] * 5) == pytest.approx(plain)
    best = log_odds_weights(accuracies)
    assert weighted_vote_accuracy(accuracies, best) == pytest.approx(weighted)


@pytest.mark.parametrize("n_members", range(1, 10))
@pytest.mark.parametrize("lightest", [0, -6])
def test_accuracy_matches_enumeration(n_members, lightest):
    accuracies = random_fractions(n_members, n_members)
    weights = [Fraction(3, 20), *random_fractions(0, n_members - 1, lightest, 6)]
    exact = exact_chance(
        accuracies, lambda rights: 2 * np.dot(rights, weights) > sum(weights)
    )
    assert weighted_vote_accuracy(accuracies, weights) == pytest.approx(exact, 1e-12)


def test_no_weights_beat_the_log_odds():
    accuracies = [0.2, 0.45, 0.6, 0.7, 0.75, 0.85]
    best = weighted_vote_accuracy(accuracies, log_odds_weights(accuracies))
    rivals = np.random.default_rng(0).normal(size=(200, 6))
    assert max(weighted_vote_accuracy(accuracies, w) for w in rivals) <= best + 1e-12


@pytest.mark.parametrize("scale", [1e-300, 1, 1e308])
def test_rounding_does_not_break_a_tie(scale):
    weights = np.array([0.1, 0.2, 0.3]) * scale * 1.5
    assert weighted_vote_accuracy([1, 1, 0], weights) == 0
    assert weighted_vote_accuracy([0, 0, 1], weights) == 0


def test_a_slim_lead_is_a_win():
    assert weighted_vote_accuracy([1, 0], [1 + 1e-8, 1]) == 1
    assert weighted_vote_accuracy([1, 0], [1 + 1e-10, 1]) == 0


def test_the_largest_weights_do_not_overflow():
    assert weighted_vote_accuracy([0.6] * 3, [1e308] * 3) == pytest.approx(0.648)


def test_forty_members_are_exact():
    def chance(p, right):
        return comb(20, right) * p**right * (1 - p) ** (20 - right)

    exact = sum(
        chance(Fraction("0.6"), heavy) * chance(Fraction("0.55"), light)
        for heavy in range(21)
        for light in range(21)
        if 2 * heavy + light > 30
    )
    found = weighted_vote_accuracy([0.6] * 20 + [0.55] * 20, [2] * 20 + [1] * 20)
    assert found == pytest.approx(exact, 1e-10)


def test_more_than_forty_members_are_refused():
    with pytest.raises(ValueError, match=r"41 members.*at most 40.*simulate_votes"):
        weighted_vote_accuracy([0.6] * 41, [1] * 41)
