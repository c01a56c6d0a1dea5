"""Compare the wrappers' shared folds with nested ones, in fits, cost and coverage.

    python benchmarks/wrappers.py [N_TRIALS]

A combiner with a `fit` of its own is fitted whole on each fold, which nests the folds.
Each trial draws a new problem with 15% positives, fits on 600 rows and tests on 10,000.
The targets are six fits of each member, and paired differences within noise, which is
shown as two standard errors.
"""

import sys
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skcombine import Combiner, LeastCostClassifierCV, TunedAlphaClassifierCV, rules
from skcombine.metrics import make_reject_scorer

N_TRIALS, N_TRAIN, N_TEST = 20, 600, 10_000
RULES = rules.WeightedVote(), rules.LearnedSoftVote()
GOALS = [
    (TunedAlphaClassifierCV, {"reject_cost": 0.2}),
    (TunedAlphaClassifierCV, {"min_coverage": 0.8}),
    (LeastCostClassifierCV, {"error_cost": {1: 5}, "reject_cost": 0.3}),
    (LeastCostClassifierCV, {"error_cost": {1: 5}, "min_coverage": 0.9}),
]


class Counted(GaussianNB):
    n_fits = 0

    def fit(self, X, y):
        Counted.n_fits += 1
        return super().fit(X, y)


class Nested(Combiner):
    def fit(self, X, y):
        return super().fit(X, y)


def trial(wrapper, goal, combiner, seed):
    """Give the number of fits, the cost per row and the coverage."""
    X, y = make_classification(
        N_TRAIN + N_TEST, 10, n_informative=5, weights=[0.85], random_state=seed
    )
    members = [
        ("bayes", Counted()),
        ("linear", LinearDiscriminantAnalysis()),
        ("tree", DecisionTreeClassifier(min_samples_leaf=5, random_state=0)),
    ]
    Counted.n_fits = 0
    model = wrapper(combiner(members), **goal).fit(X[:N_TRAIN], y[:N_TRAIN])
    X, y = X[N_TRAIN:], y[N_TRAIN:]
    scorer = make_reject_scorer(
        reject_cost=goal.get("reject_cost", 0), error_cost=goal.get("error_cost")
    )
    coverage = np.mean(model.predict(X) != model.reject_label_)
    return Counted.n_fits, 1 - scorer(model, X, y), coverage


def compare(wrapper, goal, rule, n_trials):
    shared, nested = np.array(
        [
            [trial(wrapper, goal, partial(kind, rule=rule), s) for s in range(n_trials)]
            for kind in (Combiner, Nested)
        ]
    )
    noise = 2 * (shared - nested).std(axis=0, ddof=1) / np.sqrt(n_trials)
    ours, theirs = shared.mean(axis=0), nested.mean(axis=0)
    print(f"{wrapper.__name__} {goal} {rule}: fits {ours[0]:.0f} / {theirs[0]:.0f}")
    for n, name in (1, "cost"), (2, "coverage"):
        print(f"  {name} {ours[n]:.4f} / {theirs[n]:.4f}, noise {noise[n]:.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("shared / nested")
    for rule in RULES:
        for wrapper, goal in GOALS:
            compare(wrapper, goal, rule, int(sys.argv[1]) if sys.argv[1:] else N_TRIALS)
