"""Check CertifiedAlphaClassifier's guarantee by simulation, on dependent members.

    python benchmarks/certificate.py

Each trial certifies on fresh rows. The error and coverage of the alpha that it picks
are then read from two million other rows, which stand for the population.
"""

import warnings

import numpy as np
from sklearn.frozen import FrozenEstimator

from skcombine import CertifiedAlphaClassifier, WeightedVoteCombiner
from skcombine.metrics import reject_curve
from skcombine.theory import simulate_votes

MAX_ERROR, CONFIDENCE, N_TRIALS = 0.05, 0.95, 2000


def draw(n_rows, seed):
    accuracies = np.linspace(0.65, 0.85, 9)
    return simulate_votes(
        accuracies, n_rows, n_classes=3, correlation=0.4, random_state=seed
    )


def main():
    combiner = WeightedVoteCombiner("precomputed").fit(*draw(5000, seed=0))
    votes, y = draw(2_000_000, seed=1)
    curve = reject_curve(y, combiner.predict_support(votes), classes=combiner.classes_)
    # One more entry, for the infinite alpha that answers nothing.
    coverage, error = np.append(curve.coverage, 0), np.append(1 - curve.accuracy, 0)
    print(f"The lowest alpha errs on {error[0]:.1%}; the limit is {MAX_ERROR:.0%}.\n")
    print("| held-out rows | trials over the limit | mean coverage | most possible |")
    print("|---|---|---|---|")
    certified = CertifiedAlphaClassifier(
        FrozenEstimator(combiner), max_error=MAX_ERROR, confidence=CONFIDENCE
    )
    for n_rows in (200, 1000, 5000):
        with warnings.catch_warnings(action="ignore"):  # some trials certify nothing
            alphas = [
                certified.fit(*draw(n_rows, seed=2 + trial)).alpha_
                for trial in range(N_TRIALS)
            ]
        chosen = np.searchsorted(curve.alphas, np.multiply(alphas, 1 - 1e-7))
        print(
            f"| {n_rows:,} | {np.mean(error[chosen] > MAX_ERROR):.1%} "
            f"| {coverage[chosen].mean():.0%} "
            f"| {coverage[error <= MAX_ERROR].max():.0%} |"
        )


if __name__ == "__main__":
    main()
