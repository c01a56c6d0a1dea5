"""Threads, clusters and progress bars change no answer."""

import os
import sys
import threading
import warnings

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import ExtraTreeClassifier

from skcombine import NaiveBayesCombiner, VotingCombiner, WeightedVoteCombiner
from tests.pools import (
    columns,
    each_combiner,
    each_label_combiner,
    gappy_votes,
    noisy_data,
    pool,
)


@each_label_combiner
@pytest.mark.parametrize("alpha", [None, 0.5])
def test_blocks_and_threads_change_nothing(combiner, alpha):
    votes, y = gappy_votes(0, 101, 7, 4)
    model = combiner(columns(7), alpha=alpha).fit(votes, y)
    singly = np.concatenate([model.predict(row[None]) for row in votes])
    many, support = np.tile(votes, (3000, 1)), model.predict_support(votes)
    for n_jobs in None, 2:
        assert_array_equal(
            model.set_params(n_jobs=n_jobs).predict(many), np.tile(singly, 3000)
        )
        assert_array_equal(model.predict_support(many)[-101:], support)


def test_predictions_of_any_size_use_threads():
    threads = []

    def member(X):
        threads.append(threading.current_thread())
        return np.zeros(len(X))

    vote = VotingCombiner([("a", member), ("b", member)], classes=[0, 1], n_jobs=2).fit(
        [[0]]
    )
    vote.predict(np.zeros((5, 1)))
    vote.predict(np.zeros((50_000, 1)))
    assert len(threads) == 4
    assert threading.current_thread() not in threads


class Located(GaussianNB):
    def fit(self, X, y):
        self.process_ = os.getpid()
        return super().fit(X, y)


def test_fits_run_on_a_dask_cluster(capsys):
    X, y = noisy_data()
    members = [*pool(), ("where", Located()), ("extra", ExtraTreeClassifier())]
    serial = NaiveBayesCombiner(members, random_state=0).fit(X, y)
    spread = NaiveBayesCombiner(members, random_state=0, n_jobs=-1, verbose=True)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        spread.fit(X, y)
        workers = client.run(os.getpid).values()
        assert all(
            client.run(lambda dask_worker: dask_worker.state.executed_count).values()
        )
    assert spread.named_estimators_.where.process_ in workers
    assert_array_equal(spread.confusion_matrices_, serial.confusion_matrices_)
    assert_array_equal(spread.predict_support(X), serial.predict_support(X))
    assert "30/30" in capsys.readouterr().err


@each_combiner
def test_predicting_on_dask_collections_block_by_block(combiner):
    X, y = noisy_data()
    model = combiner(pool(), alpha=0.7).fit(X, y)
    expected = model.predict(X)
    blocks = da.from_array(X, chunks=(64, -1))
    lazy = blocks.map_blocks(model.predict, drop_axis=1, meta=expected[:0])
    assert_array_equal(lazy.compute(), expected)

    frame = pd.DataFrame(X).add_prefix("f")
    model.fit(frame, y)
    lazy = dd.from_pandas(frame, npartitions=3).map_partitions(
        lambda part: pd.Series(model.predict(part), part.index), meta=(None, int)
    )
    assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("backend", ["sequential", "loky", "multiprocessing"])
def test_one_bar_over_all_fits(backend, capsys):
    X, y = noisy_data()
    quiet = WeightedVoteCombiner(pool()).fit(X, y)
    assert capsys.readouterr() == ("", "")
    with joblib.parallel_config(backend=backend):
        loud = WeightedVoteCombiner(pool(), n_jobs=2, verbose=True).fit(X, y)
    shown = capsys.readouterr().err
    assert "18/18" in shown
    assert shown.count("\n") == 1
    assert_allclose(loud.weights_, quiet.weights_)


def test_plain_lines_without_tqdm(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    VotingCombiner(pool(), verbose=True).fit(*noisy_data())
    assert capsys.readouterr().err.splitlines() == [
        f"Fitting members: {n}/3" for n in (1, 2, 3)
    ]


class Swapper(GaussianNB):
    """Silences warnings as scikit-learn's checks do. The first in is the first out."""

    def __init__(self, turn=0):
        super().__init__()
        self.turn = turn

    def swap(self):
        STEPS_DONE[self.turn].wait(60)
        with warnings.catch_warnings(action="ignore"):
            STEPS_DONE[self.turn + 1].set()
            STEPS_DONE[self.turn + 2].wait(60)
        STEPS_DONE[self.turn + 3].set()

    def fit(self, X, y):
        self.swap()
        return super().fit(X, y)

    def predict(self, X):
        self.swap()
        return super().predict(X)


STEPS_DONE = [threading.Event() for _ in range(5)]


def test_members_in_threads_do_not_leave_warnings_silenced():
    X, y = noisy_data()
    vote = VotingCombiner([("a", Swapper(0)), ("b", Swapper(1))], n_jobs=2)
    before = list(warnings.filters)
    for call in lambda: vote.fit(X, y), lambda: vote.predict(X):
        for step in STEPS_DONE:
            step.clear()
        STEPS_DONE[0].set()
        with joblib.parallel_config(backend="threading"):
            call()
        assert warnings.filters == before
