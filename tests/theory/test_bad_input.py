import re

import numpy as np
import pytest

from skcombine import theory

GOOD_CALLS = [
    (theory.majority_accuracy, {"accuracy": 0.6, "n_members": 3, "quota": 2}),
    (theory.members_needed, {"accuracy": 0.6, "target": 0.9}),
    (theory.majority_bounds, {"accuracies": [0.6] * 3, "quota": 2}),
    (theory.pattern_of_success, {"accuracy": 0.6, "n_members": 3}),
    (theory.pattern_of_failure, {"accuracy": 0.6, "n_members": 3}),
    (theory.vote_patterns, {"n_members": 3, "n_objects": 10, "n_correct": 6}),
    (theory.log_odds_weights, {"accuracies": [0.6], "n_classes": 2}),
    (theory.weighted_vote_accuracy, {"accuracies": [0.6] * 2, "weights": [1, 2]}),
    (
        theory.simulate_votes,
        {
            "accuracies": [0.6],
            "n_samples": 5,
            "n_classes": 2,
            "correlation": 0.5,
            "random_state": 0,
        },
    ),
]
NOT_SHARES = [-0.1, 60, np.nan, "high", None, True]
NOT_COUNTS = [-1, 2.5, "3", True]
BAD_VALUES = {
    "accuracy": NOT_SHARES,
    "target": NOT_SHARES,
    "correlation": NOT_SHARES,
    "accuracies": [0.6, [], [[0.6]], [[0.6], []], ["high"], None],
    "weights": [1, [1.0], [1.0, 2.0, -3.0], "equal", None],
    "n_members": [*NOT_COUNTS, 0, 10**37 + 1],
    "n_objects": [*NOT_COUNTS, 0],
    "n_samples": [*NOT_COUNTS, 0],
    "n_correct": [*NOT_COUNTS, 11],
    "n_classes": [*NOT_COUNTS, 1],
    "quota": [*NOT_COUNTS, 0, 4],
    "random_state": [-1, 0.5, "seed"],
}


@pytest.mark.parametrize(
    ("function", "arguments", "name"),
    [
        pytest.param(function, arguments, name, id=f"{function.__name__}-{name}")
        for function, arguments in GOOD_CALLS
        for name in arguments
    ],
)
def test_the_error_names_the_argument_and_its_value(function, arguments, name):
    for value in BAD_VALUES[name]:
        with pytest.raises(ValueError, match=f"^{name} must.*{re.escape(repr(value))}"):
            function(**{**arguments, name: value})


@pytest.mark.parametrize("bad", [-0.1, 1.1, np.nan, np.inf])
@pytest.mark.parametrize("function", [theory.majority_accuracy, theory.majority_bounds])
def test_a_bad_accuracy_is_pointed_at(function, bad):
    with pytest.raises(ValueError, match=f"^accurac.*got {bad} at position 1"):
        function([0.6, bad, 0.7])


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, np.nan], "nan at position 1"), ([-np.inf, 1], "-inf at"), ([0, 0], "zero")],
)
def test_weights_that_decide_nothing(weights, message):
    with pytest.raises(ValueError, match=f"^weights.*{message}"):
        theory.weighted_vote_accuracy([0.6, 0.7], weights)


def test_a_shared_accuracy_needs_a_count():
    with pytest.raises(ValueError, match=r"accuracy=0\.6 .* Pass n_members"):
        theory.majority_accuracy(0.6)


def test_a_count_must_agree_with_the_accuracies():
    with pytest.raises(ValueError, match="n_members is 5, but accuracy lists 2"):
        theory.majority_accuracy([0.6, 0.7], 5)
