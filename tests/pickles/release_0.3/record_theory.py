"""Store the results of `theory` and `reject_curve`. Run it with skcombine 0.3."""

import pickle
from pathlib import Path

import skcombine
from skcombine import metrics, theory


def results():
    support = [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.5, 0.5]]
    return {
        "majority_bounds": theory.majority_bounds([0.6, 0.7, 0.8]),
        "pattern_of_success": theory.pattern_of_success(0.6, 5),
        "pattern_of_failure": theory.pattern_of_failure(0.6, 5),
        "vote_patterns": theory.vote_patterns(3, 10, 6)[1],
        "simulate_votes": theory.simulate_votes(
            [0.6, 0.7, 0.8], 20, n_classes=3, correlation=0.3, random_state=0
        ),
        "reject_curve": metrics.reject_curve([0, 1, 1, 0], support, classes=[0, 1]),
    }


if __name__ == "__main__":
    assert skcombine.__version__.startswith("0.3.")
    Path(__file__).with_name("theory.pickle").write_bytes(pickle.dumps(results()))
