from math import asin, pi

import numpy as np
import pytest

from skcombine.theory import SimulatedVotes, majority_accuracy, simulate_votes

ROWS = 100_000


def close_to(expected):
    """Allow over four standard errors of a share of ROWS."""
    return pytest.approx(expected, abs=0.007)


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_members_have_their_accuracies(n_classes, correlation):
    votes, y = simulate_votes(
        [0, 0.3, 0.8, 1],
        ROWS,
        n_classes=n_classes,
        correlation=correlation,
        random_state=0,
    )
    measured = (votes == y[:, None]).mean(axis=0)
    assert measured[[0, 3]].tolist() == [0, 1]
    assert measured[[1, 2]] == close_to([0.3, 0.8])


def test_classes_and_errors_are_uniform():
    votes, y = simulate_votes([0.7], ROWS, n_classes=4, random_state=0)
    joint = np.bincount(4 * y + votes[:, 0]).reshape(4, 4) / ROWS
    assert joint == close_to(np.where(np.eye(4), 0.7, 0.1) / 4)


def test_members_are_independent_by_default():
    accuracies = [0.9, 0.9, 0.6, 0.6, 0.6]
    votes, y = simulate_votes(accuracies, ROWS, random_state=0)
    n_right = (votes == y[:, None]).sum(axis=1)
    assert (n_right >= 3).mean() == close_to(majority_accuracy(accuracies))


@pytest.mark.parametrize("correlation", [0, 0.3, 0.8, 1])
def test_two_members_are_right_together_as_sheppard_says(correlation):
    votes, y = simulate_votes([0.5, 0.5], ROWS, correlation=correlation, random_state=0)
    both_right = (votes == y[:, None]).all(axis=1).mean()
    assert both_right == close_to(1 / 4 + asin(correlation) / (2 * pi))


def test_the_result_holds_integer_votes_and_classes():
    sample = simulate_votes([0.6, 0.7], 1, random_state=0)
    assert isinstance(sample, SimulatedVotes)
    assert (sample.votes.shape, sample.y.shape) == ((1, 2), (1,))
    assert sample.votes.dtype.kind == sample.y.dtype.kind == "i"


def test_the_seed_decides_the_votes():
    first, same, other = (
        simulate_votes([0.6, 0.7], 50, random_state=seed).votes.tolist()
        for seed in (0, np.random.RandomState(0), 1)
    )
    assert first == same != other
