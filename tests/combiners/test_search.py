import pickle
import subprocess
import sys

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skcombine.metrics import make_reject_scorer
from tests.pools import ON_LABELS, each_label_combiner, noisy_data, pool

LOAD_AND_PREDICT = """
import pickle, sys, joblib
X, expected = joblib.load("data")
searches = pickle.load(open("a", "rb")) + joblib.load("b")
for search, answers in zip(searches, expected * 2):
    assert (search.predict(X) == answers).all()
    assert 0 < search.score(X, search.classes_[[0] * len(X)]) < 1
    print("same")
"""


def search(combiner, reject_cost):
    X, y = noisy_data(300)
    return GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("vote", combiner(pool()))]),
        {"vote__alpha": [None, 0.6, 0.7]},
        scoring=make_reject_scorer(reject_cost=reject_cost),
        cv=2,
        n_jobs=2,
        error_score="raise",
    ).fit(X, np.array(["a", "b", "c"])[y])


def test_cheap_abstentions_pick_a_threshold_and_the_search_pickles(tmp_path):
    X, _ = noisy_data(300)
    searches = [search(combiner, reject_cost=0.3) for combiner in ON_LABELS]
    expected = [fitted.predict(X) for fitted in searches]
    assert all(fitted.best_params_["vote__alpha"] for fitted in searches)
    assert all("reject" in answers for answers in expected)

    (tmp_path / "a").write_bytes(pickle.dumps(searches))
    joblib.dump(searches, tmp_path / "b")
    joblib.dump((X, expected), tmp_path / "data")
    printed = subprocess.check_output(
        [sys.executable, "-c", LOAD_AND_PREDICT], cwd=tmp_path
    )
    assert printed.split() == [b"same"] * 6


@each_label_combiner
def test_nothing_beats_none_when_abstaining_costs_an_error(combiner):
    scores = search(combiner, reject_cost=1).cv_results_["mean_test_score"]
    assert scores[0] == scores.max() > scores[-1]
