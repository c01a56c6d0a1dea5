"""Measure what compare_rules costs, and how often it claims a gain that is not there.

    python benchmarks/compare.py [N_TRIALS]

The cost is the number of fits of each member, beside a grid search over three rules.
The target is at most six.

A gain is claimed if any rule's interval lies above zero. On noise, the labels have
nothing to do with the members' outputs, so every claim is false; the target is that few
are made. For contrast, seven independent members who are each right 70% of the time
have a real gain to be found.
"""

import sys
import time
import warnings

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skcombine import Combiner, rules
from skcombine.inspection import compare_rules
from skcombine.theory import simulate_votes

N_TRIALS = 100


class Counted(GaussianNB):
    n_fits = 0

    def fit(self, X, y):
        Counted.n_fits += 1
        return super().fit(X, y)


def live():
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    return Combiner([("a", Counted()), ("b", LogisticRegression()), ("c", tree)])


def cost():
    X, y = make_classification(1000, random_state=0)
    grid = {"rule": [rules.WeightedVote(), rules.LearnedSoftVote(), rules.Stack()]}
    for name, run in {
        "compare_rules, all rules": lambda: compare_rules(live(), X, y),
        "GridSearchCV, three rules": lambda: GridSearchCV(live(), grid).fit(X, y),
    }.items():
        Counted.n_fits, start = 0, time.perf_counter()
        run()
        seconds = time.perf_counter() - start
        print(f"{name:28}{Counted.n_fits:4} fits of each member{seconds:6.1f} s")


def random_votes(n_rows, rng):
    votes, y = rng.integers(2, size=(n_rows, 7)), rng.integers(2, size=n_rows)
    return Combiner("precomputed"), votes, y


def random_rows(n_rows, rng):
    return live(), rng.normal(size=(n_rows, 5)), rng.integers(2, size=n_rows)


def useful_votes(n_rows, rng):
    seed = int(rng.integers(2**31))
    return Combiner("precomputed"), *simulate_votes(
        [0.7] * 7, n_rows, random_state=seed
    )


def claims(n_trials):
    for name, draw, n_rows in [
        ("noise, votes", random_votes, 50),
        ("noise, votes", random_votes, 300),
        ("a real gain", useful_votes, 300),
        ("noise, live members", random_rows, 150),
    ]:
        rng = np.random.default_rng(0)
        tables = (compare_rules(*draw(n_rows, rng)) for _ in range(n_trials))
        n_claims = sum(max(table.to_dict()["gain_low"]) > 0 for table in tables)
        print(f"{name:20}{n_rows:4} rows{n_claims:4} of {n_trials} trials claim a gain")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cost()
    claims(int(sys.argv[1]) if sys.argv[1:] else N_TRIALS)
