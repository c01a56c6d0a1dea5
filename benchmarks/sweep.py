"""Time every public feature, through each kind of input, beside a plain peer.

    OMP_NUM_THREADS=1 python benchmarks/sweep.py [PART ...] [--only TEXT] [--rows N]
    OMP_NUM_THREADS=1 python benchmarks/sweep.py releases --against CHECKOUT

Each line gives the least CPU time of a few calls, and its ratio to the peer's, on one
row, on 5,000 and on 50,000, and then the growth of both over that last step. The peer
gets the same input, reads it with that input's own library, and checks nothing. A gap
is a call of over a millisecond that takes over three times as long as its peer, or
grows 1.5 times as fast as both the peer and the rows. Each part ends with its gaps.
"""

import asyncio
import json
import os
import pickle
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import loader
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from harness import main, optional, show
from matplotlib import pyplot
from scipy import sparse, special, stats
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, confusion_matrix, roc_curve
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import check_X_y

import skcombine
from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    FreeFormCombiner,
    Judge,
    LabelEncodedClassifier,
    LeastCostClassifierCV,
    TunedAlphaClassifierCV,
    VoteTable,
    inspection,
    metrics,
    rules,
    theory,
)
from skcombine.export import to_onnx

N_TRAIN = 2000
LONG = "task", "worker", "label"
NO_ANSWER = -1, "reject"

# Inputs. A kind is a container and a type of cell, such as "polars text".

CONTAINERS = "array", "list", "pandas", "polars", "arrow"
INTEGERS = [f"{container} integers" for container in CONTAINERS]
TEXT = [f"{container} text" for container in CONTAINERS]
CATEGORIES = [f"{container} categories" for container in CONTAINERS[2:]]
TABLES = [*INTEGERS, *TEXT, *CATEGORIES, "pandas gaps"]
VOTES = [*TABLES, "VoteTable integers"]
SCORES = [f"{container} probabilities" for container in CONTAINERS]
FEATURES = [f"{container} features" for container in CONTAINERS[:4]]
GRADES = [f"{container} grades" for container in (*CONTAINERS, "VoteTable")]
ANSWERS = [f"{container} answers" for container in (*CONTAINERS, "VoteTable")]
FRAMES = [kind for kind in TABLES if not kind.startswith(("array", "list", "pandas g"))]
ARRAYS = ["array integers", "array text"]


def contained(container, frame):
    """Put a pandas frame in another container."""
    if container == "polars":
        enums = {
            name: pl.Enum([*frame[name].cat.categories])
            for name in frame.select_dtypes("category")
        }
        return pl.from_pandas(frame).cast(enums)
    convert = {
        "array": lambda: np.array(frame.to_numpy().tolist()),
        "list": lambda: frame.to_numpy().tolist(),
        "pandas": lambda: frame,
        "arrow": lambda: pa.table(frame),
        "VoteTable": lambda: VoteTable.from_wide(frame),
    }
    return convert[container]()


class Sample:
    """Uneven members who share noise, on uneven classes, as one kind of input."""

    def __init__(self, kind, n_rows, n_members=7, n_classes=4):
        self.container, self.cells = kind.split()
        self.kind, self.shape = kind, (n_rows, n_members, n_classes)
        random = np.random.default_rng(n_rows)
        mix = np.linspace(3, 1, n_classes)
        self.truth = random.choice(n_classes, n_rows, p=mix / mix.sum())
        self.truth[:n_classes] = np.arange(n_classes)[:n_rows]
        self.signal = np.eye(n_classes)[self.truth] * 2
        self.signal += random.normal(0, 0.7, self.signal.shape)
        noise = (
            random.normal(size=self.shape) * np.linspace(0.6, 1.8, n_members)[:, None]
        )
        self.proba = special.softmax(self.signal[:, None] + noise, axis=2)
        self.codes = self.proba.argmax(axis=2)
        self.oracle = (self.codes == self.truth[:, None]).astype(float)
        self.words = np.array([f"topic {code:03}" for code in range(n_classes)])
        self.is_text = self.cells in ("text", "categories", "gaps")
        self.classes = self.words if self.is_text else np.arange(n_classes)
        self.y = self.classes[self.truth]
        self.some_y = np.where(np.arange(n_rows) % 10, None, self.y)
        self.frame = self.make_frame(random).add_prefix("m")
        self.X = contained(self.container, self.frame)
        self.models = {}

    def make_frame(self, random):
        if self.cells == "integers":
            return pd.DataFrame(self.codes)
        if self.cells == "probabilities":
            return pd.DataFrame(self.proba.reshape(len(self.y), -1))
        if self.cells == "features":
            return pd.DataFrame(
                np.hstack([self.signal, random.random(self.codes.shape)])
            )
        if self.cells == "grades":
            return pd.DataFrame(self.codes + random.random(self.codes.shape))
        if self.cells == "answers":
            return pd.DataFrame(loader.simulate_answers(*self.codes.shape))
        frame = pd.DataFrame(self.words[self.codes])
        if self.cells == "gaps":
            return frame.where(random.random(frame.shape) < 0.8)
        return frame.astype(
            pd.CategoricalDtype(self.words) if self.cells == "categories" else str
        )

    def read(self):
        """Read X plainly as numbers. A label is a code, and a gap the last code."""
        X = self.frame if self.container == "VoteTable" else self.X
        if not self.is_text:
            return np.asarray(X)
        if self.container == "polars":
            return X.select(pl.all().cast(pl.Enum(self.words)).to_physical()).to_numpy()
        if self.container == "arrow":
            return np.transpose(
                [pc.index_in(c, pa.array(self.words)) for c in X.columns]
            )
        index = pd.Index(self.words)
        if self.container == "pandas":
            codes = np.transpose([index.get_indexer(X[name]) for name in X])
            return codes % (len(index) + 1)
        return index.get_indexer(np.ravel(X)).reshape(self.codes.shape)

    def rows(self):
        return self.X if self.container == "list" else self.read().tolist()

    @cached_property
    def train(self):
        return Sample(self.kind, min(N_TRAIN, max(200, self.shape[0])), *self.shape[1:])

    @cached_property
    def long(self):
        long = self.frame.rename_axis("task").reset_index()
        long = long.melt("task", var_name="worker", value_name="label")
        long = long.sample(frac=1, random_state=0, ignore_index=True)
        return contained(self.container, long)

    @cached_property
    def gold(self):
        gold = pd.Series(self.y).sample(frac=0.5, random_state=0)
        return gold if self.container == "pandas" else gold.to_dict()

    @cached_property
    def table(self):
        return VoteTable.from_wide(self.frame)

    def fitted(self, model, is_peer=False):
        """Give a copy of the model that was fitted on other rows, once."""
        if id(model) not in self.models:
            X = self.train.read() if is_peer else self.train.X
            self.models[id(model)] = clone(model).fit(X, self.train.y)
        return self.models[id(model)]


# Peers


class Formula(ClassifierMixin, BaseEstimator):
    """A rule that learns only its classes, and takes the largest of ``support``."""

    def __init__(self, support):
        self.support = support

    def fit(self, X, y):
        self.classes_ = np.unique(check_X_y(X, y)[1])
        return self

    def predict(self, X):
        return self.classes_[self.support(X, len(self.classes_)).argmax(axis=1)]


class Lookup(BaseEstimator):
    """The behavior knowledge space, in pandas."""

    def fit(self, X, y):
        self.counts_ = pd.DataFrame(X).assign(y=y).value_counts().unstack(fill_value=0)
        return self

    def predict(self, X):
        found = self.counts_.reindex(pd.MultiIndex.from_arrays(X.T), fill_value=0)
        return found.idxmax(axis=1)


def count(codes, n_classes):
    cells = np.arange(len(codes))[:, None] * (n_classes + 1) + codes
    counts = np.bincount(cells.ravel(), minlength=len(codes) * (n_classes + 1))
    return counts.reshape(len(codes), -1)[:, :-1]


def pool(how):
    return Formula(lambda X, n_classes: how(X.reshape(len(X), -1, n_classes), axis=1))


def mean_rank(scores, axis):
    return stats.rankdata(scores, axis=2).mean(axis=axis)


def dawid_skene(s, n_steps=30):
    codes, (_, n_members, n_classes) = s.read(), s.shape
    votes = sparse.csr_array(OneHotEncoder().fit_transform(codes))
    belief = count(codes, n_classes) / n_members
    for _ in range(n_steps):
        sizes = belief.sum(axis=0)
        log_odds = votes @ np.log((votes.T @ belief + 1) / (sizes + n_classes))
        belief = special.softmax(log_odds + np.log(sizes), axis=1)


def tallies(s):
    """Give what a report needs: counts, confusion matrices and agreement."""
    codes, n_classes = s.read(), s.shape[2]
    counts = count(codes, n_classes)
    confusions = [confusion_matrix(s.truth, own) for own in codes.T]
    return counts, confusions, [(codes == own[:, None]).mean(axis=0) for own in codes.T]


def item_frame(s):
    counts = count(s.read(), s.shape[2])
    entropy = stats.entropy(counts + 1, axis=1)
    return pd.DataFrame(counts).assign(answer=counts.argmax(axis=1), entropy=entropy)


def coincidences(s):
    counts = count(s.read(), s.shape[2])
    return counts.T @ (counts / (counts.sum(axis=1, keepdims=True) - 1).clip(1))


def regressed(s, encode=np.asarray):
    """Predict the truth from a tenth of its values, out of fold and on all rows."""
    X, y = encode(s.read()), s.truth[::10]
    cross_val_predict(LinearRegression(), X[::10], y)
    return LinearRegression().fit(X[::10], y).predict(X)


def plot(*columns):
    pyplot.subplots()[1].plot(*columns)


def counter_loop(rows):
    return [Counter(a.strip().casefold() for a in r).most_common(1)[0][0] for r in rows]


def ask(row):
    return 1


async def ask_async(row):
    return 1


def thread_pool(rows):
    with ThreadPoolExecutor(8) as threads:
        return [*threads.map(ask, rows)]


async def gather(rows):
    return await asyncio.gather(*map(ask_async, rows))


def store_plainly(s):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/replies")) as store,
    ):
        store.execute("pragma journal_mode = wal")
        store.execute("pragma synchronous = normal")
        store.execute("create table replies (key primary key, reply)")
        for row, reply in zip(rows := s.rows(), thread_pool(rows), strict=True):
            store.execute("insert into replies values (?, ?)", (repr(row), reply))
            store.commit()


def store_by_judge(s):
    with tempfile.TemporaryDirectory() as folder:
        Judge(ask, memory=folder, cache_key="sweep").predict(s.X)


# The tables of jobs

stored = partial(Combiner, "precomputed")
MEMBERS = [
    ("linear", LinearDiscriminantAnalysis()),
    ("bayes", GaussianNB()),
    ("tree", DecisionTreeClassifier(max_depth=4, random_state=0)),
]
live = partial(Combiner, MEMBERS)
VOTE, BAYES, AUTO = (
    stored(rules.Vote()),
    stored(rules.NaiveBayes()),
    stored(rules.Auto()),
)
LOGISTIC, CATEGORICAL = LogisticRegression(), CategoricalNB(min_categories=50)
ONE_HOT = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LOGISTIC)
FIVE_FOLDS = GridSearchCV(ONE_HOT, {})
HARD, SOFT = VotingClassifier(MEMBERS), VotingClassifier(MEMBERS, voting="soft")
STACK = StackingClassifier(MEMBERS)
NEIGHBORS = StackingClassifier([*MEMBERS, ("knn", KNeighborsClassifier(30))])
MEDIAN = Formula(lambda X, n: np.median(X, axis=1, keepdims=True) // 1 == range(n))
TWO_RULES = [rules.NaiveBayes(), rules.Auto()]
COST = LeastCostClassifierCV(BAYES, reject_cost=0.2)
LEARNING = FreeFormCombiner("precomputed", weights="learned")
SAMPLING = FreeFormCombiner(
    [("first", lambda X: [row[0] for row in X])], max_draws=7, stop_probability=0.95
)
LOGISTIC_BY_FOLDS = GridSearchCV(LOGISTIC, {})

# By name: the kinds of input, our model and its peer. Fit and predict are timed.
# fmt: off
ON_LABELS = {
    "Vote": (VOTES, VOTE, Formula(count)),
    "MedianVote": ([*INTEGERS, VOTES[-1]], stored(rules.MedianVote()), MEDIAN),
    "WeightedVote": (VOTES, stored(rules.WeightedVote()), ONE_HOT),
    "NaiveBayes": (VOTES, BAYES, ONE_HOT),
    "NaiveBayes, uncalibrated": (ARRAYS, stored(rules.NaiveBayes(calibration=None)),
        CATEGORICAL),
    "BehaviorKnowledgeSpace": (VOTES, stored(rules.BehaviorKnowledgeSpace()), Lookup()),
    "Auto": (VOTES, AUTO, ONE_HOT),
}
ON_SCORES = {
    "SoftVote": (SCORES, stored(rules.SoftVote()), pool(np.mean)),
    "SoftVote, product": (SCORES, stored(rules.SoftVote("product")), pool(np.prod)),
    "SoftVote, median": (SCORES, stored(rules.SoftVote("median")), pool(np.median)),
    "Borda": (SCORES, stored(rules.Borda()), pool(mean_rank)),
    "LearnedSoftVote": (SCORES, stored(rules.LearnedSoftVote()), LOGISTIC),
    "GreedySelection": (SCORES, stored(rules.GreedySelection()), LOGISTIC),
    "DecisionTemplates": (SCORES, stored(rules.DecisionTemplates()), NearestCentroid()),
    "Stack": (SCORES, stored(rules.Stack()), LOGISTIC),
    "Auto on probabilities": (SCORES, stored(rules.Auto(level="probability")),
        LOGISTIC),
}
ON_MEMBERS = {
    "Vote": (FEATURES, live(rules.Vote()), HARD),
    "Vote, early_exit": (FEATURES, live(rules.Vote(), early_exit=True), HARD),
    "SoftVote": (FEATURES, live(rules.SoftVote()), SOFT),
    "WeightedVote": (FEATURES, live(rules.WeightedVote()), STACK),
    "Auto": (FEATURES, live(rules.Auto()), STACK),
    "Stack": (FEATURES, live(rules.Stack()), STACK),
    "LocalSoftVote": (FEATURES, live(rules.LocalSoftVote()), NEIGHBORS),
    "LabelEncodedClassifier": (FEATURES, LabelEncodedClassifier(GaussianNB()),
        GaussianNB()),
}
WRAPPERS = {
    "TunedAlpha": (VOTES, TunedAlphaClassifierCV(BAYES, reject_cost=0.2), FIVE_FOLDS),
    "CertifiedAlpha": (VOTES, CertifiedAlphaClassifier(BAYES, max_error=0.3), ONE_HOT),
    "LeastCost": (VOTES, COST, FIVE_FOLDS),
    "LeastCost on probabilities": (SCORES,
        LeastCostClassifierCV(stored(rules.LearnedSoftVote()), min_coverage=0.9),
        LOGISTIC_BY_FOLDS),
    "Cascade, SoftVote": (FEATURES, CascadeClassifier(live(rules.SoftVote())), SOFT),
    "Cascade, Auto": (FEATURES, CascadeClassifier(live(rules.Auto())), STACK),
}


def fit_and_predict(models):
    """Turn models into jobs, which are the kinds of input, our work and the peer's."""
    jobs = {}
    for name, (kinds, model, peer) in models.items():
        jobs[f"{name}: fit"] = (
            kinds,
            lambda s, model=model: clone(model).fit(s.X, s.y),
            lambda s, peer=peer: clone(peer).fit(s.read(), s.y),
        )
        jobs[f"{name}: predict"] = (
            kinds,
            lambda s, model=model: s.fitted(model).predict(s.X),
            lambda s, peer=peer: s.fitted(peer, is_peer=True).predict(s.read()),
        )
    return jobs


def plain_proba(s):
    return s.fitted(ONE_HOT, is_peer=True).predict_proba(s.read())


def plain_fit(s):
    return clone(ONE_HOT).fit(s.read(), s.y)


def on_bayes(tool, with_y=True):
    """Make a job of a function that takes a fitted combiner, X and perhaps y."""
    return lambda s: tool(s.fitted(BAYES), s.X, *([s.y] if with_y else []))


METHODS = {
    "DawidSkene: fit": (VOTES,
        lambda s: stored(rules.DawidSkene(), classes="votes").fit(s.X), dawid_skene),
    "Auto, no labels: fit": (VOTES,
        lambda s: stored(rules.Auto(), classes="votes").fit(s.X), dawid_skene),
    "Auto, some labels: fit": (VOTES, lambda s: clone(AUTO).fit(s.X, s.some_y),
        dawid_skene),
    "predict_proba": (VOTES, lambda s: s.fitted(BAYES).predict_proba(s.X), plain_proba),
    "predict_support": (VOTES, lambda s: s.fitted(AUTO).predict_support(s.X),
        plain_proba),
    "score": (VOTES, on_bayes(Combiner.score),
        lambda s: accuracy_score(s.truth, plain_proba(s).argmax(axis=1))),
    "transform": (VOTES, lambda s: s.fitted(BAYES).transform(s.X),
        lambda s: np.add(s.read(), 0.0)),
    "partial_fit": (VOTES, on_bayes(Combiner.partial_fit), plain_fit),
    "refit_rule": (VOTES, on_bayes(Combiner.refit_rule), plain_fit),
    "pickle": (ARRAYS, lambda s: pickle.loads(pickle.dumps(s.fitted(AUTO))),
        lambda s: pickle.loads(pickle.dumps(s.fitted(ONE_HOT, True)))),
}
READING = {
    "from_wide": (TABLES, lambda s: VoteTable.from_wide(s.X),
        lambda s: sparse.csr_array(s.read() + 1)),
    "from_long": (FRAMES, lambda s: loader.read_long(s.long),
        lambda s: [pd.factorize(np.asarray(s.long[name])) for name in LONG]),
    "align": (["pandas text", "list text"], lambda s: s.table.align(s.gold),
        lambda s: pd.Series(s.gold).reindex(s.table.item_ids).to_numpy()),
    "a table's rows": (["pandas text"], lambda s: s.table[s.truth == 0],
        lambda s: s.frame[s.truth == 0]),
}
INSPECTION = {
    "ensemble_report": (VOTES, on_bayes(inspection.ensemble_report), tallies),
    "ensemble_report, reference": (VOTES,
        lambda s: inspection.ensemble_report(s.fitted(BAYES), s.X, reference=s.train.X),
        lambda s: (tallies(s), tallies(s.train))),
    "member_table": (VOTES, on_bayes(inspection.member_table), tallies),
    "item_table": (VOTES, on_bayes(inspection.item_table, with_y=False), item_frame),
    "explain": (VOTES, on_bayes(inspection.explain, with_y=False),
        lambda s: item_frame(s).to_dict("records")),
    "member_outputs": (VOTES, on_bayes(inspection.member_outputs, with_y=False),
        lambda s: s.words.take(s.read(), mode="clip")),
    "compare_rules, two": (VOTES,
        lambda s: inspection.compare_rules(VOTE, s.X, s.y, rules=TWO_RULES),
        lambda s: [cross_val_predict(ONE_HOT, s.read(), s.y) for _ in range(2)]),
    "krippendorff_alpha": (VOTES, lambda s: inspection.krippendorff_alpha(s.X),
        coincidences),
    "krippendorff_alpha, interval": (GRADES,
        lambda s: inspection.krippendorff_alpha(s.X, level="interval"),
        lambda s: np.nanvar(s.read(), axis=1).mean() / np.nanvar(s.read())),
    "estimate_rate": (VOTES,
        lambda s: inspection.estimate_rate(s.X, s.some_y, label=s.y[0]),
        partial(regressed, encode=OneHotEncoder().fit_transform)),
    "estimate_mean": (GRADES, lambda s: inspection.estimate_mean(s.X, s.some_y),
        partial(regressed, encode=partial(stats.rankdata, axis=0))),
    "diversity": (ARRAYS[:1], lambda s: inspection.diversity(s.oracle),
        lambda s: np.corrcoef(s.oracle.T)),
    "pairwise_diversity": (ARRAYS[:1],
        lambda s: inspection.pairwise_diversity(s.oracle),
        lambda s: np.corrcoef(s.oracle.T)),
    "RejectCurveDisplay": (ARRAYS,
        on_bayes(inspection.RejectCurveDisplay.from_estimator),
        lambda s: plot(np.sort(plain_proba(s).max(axis=1)))),
    "CostCurveDisplay": (ARRAYS,
        lambda s: inspection.CostCurveDisplay.from_estimator(s.fitted(COST), s.X, s.y),
        lambda s: plot(np.sort(plain_proba(s).max(axis=1)))),
    "MemberDisplay": (ARRAYS, on_bayes(inspection.MemberDisplay.from_estimator),
        lambda s: plot(tallies(s)[2])),
    "DiversityDisplay": (ARRAYS, on_bayes(inspection.DiversityDisplay.from_estimator),
        lambda s: plot(tallies(s)[2])),
}
METRICS = {
    "coverage_score": (ARRAYS,
        lambda s: metrics.coverage_score(s.y, s.y, reject_label=NO_ANSWER[s.is_text]),
        lambda s: accuracy_score(s.y, s.y)),
    "reject_curve": (ARRAYS,
        lambda s: metrics.reject_curve(s.y, s.proba[:, 0], classes=s.classes),
        lambda s: roc_curve(s.oracle[:, 0], s.proba[:, 0].max(axis=1))),
    "make_reject_scorer": (ARRAYS,
        on_bayes(metrics.make_reject_scorer(reject_cost=0.2)),
        lambda s: accuracy_score(s.truth, plain_proba(s).argmax(axis=1))),
    "simulate_votes": (ARRAYS[:1],
        lambda s: theory.simulate_votes([0.7] * 7, len(s.y), correlation=0.3),
        lambda s: np.random.default_rng().normal(size=s.codes.shape) < 0.5),
    "majority_accuracy": (ARRAYS[:1],
        lambda s: theory.majority_accuracy(s.proba[::50, 0, 0]),
        lambda s: stats.poisson_binom(s.proba[::50, 0, 0]).sf(len(s.y) // 100)),
    "majority_bounds": (ARRAYS[:1], lambda s: theory.majority_bounds(s.proba[:, 0, 0]),
        lambda s: np.sort(s.proba[:, 0, 0]).cumsum()),
}
JUDGES = {
    "Judge": (FEATURES, lambda s: Judge(ask).predict(s.X),
        lambda s: thread_pool(s.rows())),
    "Judge, async": (FEATURES, lambda s: Judge(ask_async).predict(s.X),
        lambda s: asyncio.run(gather(s.rows()))),
    "Judge, memory": (FEATURES[:1], store_by_judge, store_plainly),
    "FreeFormCombiner": (ANSWERS,
        lambda s: FreeFormCombiner("precomputed").predict(s.X),
        lambda s: counter_loop(s.rows())),
    "FreeFormCombiner: fit": (ANSWERS,
        lambda s: LEARNING.fit(s.X, s.frame["m0"]),
        lambda s: counter_loop(s.rows())),
    "FreeFormCombiner, sampling": (["list answers"],
        lambda s: SAMPLING.predict(s.X),
        lambda s: [counter_loop([row[:n] for row in s.X]) for n in range(1, 5)]),
}
# fmt: on


# Measuring


def least_time(work, tiny):
    """Give the least CPU time of two calls or more. The first may fill a cache."""
    timer = timeit.Timer(work, timer=time.process_time)
    times = timer.repeat(1 if tiny else 2, number=1)
    if times[-1] < 0.005 and not tiny:
        times += timer.repeat(5, number=1)
    pyplot.close("all")
    return min(times)


def sweep(run, jobs):
    n_rows = run.size(int(run.options.rows or 5000), 200)
    sizes = "".join(f"{size:>16,}" for size in (1, n_rows, 10 * n_rows))
    print(f"{'ms and times the peer, by rows':<56}{sizes}  growth, the peer's")
    gaps, samples = {}, {}
    for number, (name, (kinds, ours, peer)) in enumerate(jobs.items()):
        takes_one_row = re.search(
            "predict|transform|explain|Judge|FreeFormCombiner$", name
        )
        for kind in run.size(kinds, [kinds[number % len(kinds)]]):
            line = f"{name} / {kind}"
            if not re.search(run.options.only or "", line):
                continue
            times = np.full((3, 2), np.nan)
            for step, size in enumerate([1, n_rows, run.size(10 * n_rows, 0)]):
                if size > 1 or (size and takes_one_row):
                    sample = samples.get((kind, size)) or Sample(kind, size)
                    samples[kind, size] = sample
                    times[step] = [
                        least_time(partial(f, sample), run.tiny) for f in (ours, peer)
                    ]
            seconds, ratios = times[:, 0], times[:, 0] / times[:, 1]
            growth, peer_growth = times[2] / times[1]
            cells = [
                f"{1e3 * t:9.2f}{r:6.1f}x" for t, r in zip(seconds, ratios, strict=True)
            ]
            text = f"{line:<56}{''.join(cells)}{growth:8.1f}{peer_growth:6.1f}"
            print(text.replace("nanx", "nan ").replace("nan", "  -"), flush=True)
            worst = ratios.max(where=seconds > 1e-3, initial=0)
            if worst > 3 or (seconds[2] > 1e-3 and growth > 1.5 * max(10, peer_growth)):
                gaps[line] = worst
    for line in sorted(gaps, key=gaps.get, reverse=True):
        print(f"gap: {line}, up to {gaps[line]:.1f} times its peer")


def labels(run):
    sweep(run, fit_and_predict(ON_LABELS) | METHODS)


def scores(run):
    sweep(run, fit_and_predict(ON_SCORES))


def members(run):
    sweep(run, fit_and_predict(ON_MEMBERS))


def wrappers(run):
    jobs = fit_and_predict(WRAPPERS)
    if skl2onnx := optional("skl2onnx"):
        model, peer = (
            live(rules.SoftVote()),
            clone(SOFT).set_params(flatten_transform=False),
        )
        jobs["to_onnx"] = (
            FEATURES[:1],
            lambda s: to_onnx(s.fitted(model), s.X),
            lambda s: skl2onnx.to_onnx(s.fitted(peer), s.X),
        )
    sweep(run, jobs)


def tables(run):
    jobs = dict(READING)
    if crowdkit := optional("crowdkit.aggregation"):
        for name, rule in (
            ("MajorityVote", rules.Vote()),
            ("DawidSkene", rules.DawidSkene()),
        ):
            jobs[f"from a long frame, / crowd-kit's {name}"] = (
                ["pandas integers", "pandas text"],
                lambda s, rule=rule: (
                    stored(rule, classes="votes")
                    .fit(votes := loader.read_long(s.long))
                    .predict(votes)
                ),
                lambda s, name=name: getattr(crowdkit, name)().fit_predict(s.long),
            )
    sweep(run, jobs)


def tools(run):
    sweep(run, INSPECTION | METRICS)


def judges(run):
    sweep(run, JUDGES)


def widths(run):
    """Time each rule on an array, for ten times the members or the classes."""
    n_rows, n_members, n_classes = run.size((5000, 70, 40), (200, 8, 5))
    rows = {}
    for name, (kinds, *works) in fit_and_predict(ON_LABELS | ON_SCORES).items():
        if re.search(run.options.only or "", name):
            usual, *wider = (
                np.array(
                    [least_time(partial(work, sample), run.tiny) for work in works]
                )
                for shape in [(7, 4), (n_members, 4), (7, n_classes)]
                for sample in [Sample(kinds[0], n_rows, *shape)]
            )
            rows[name] = [
                x for own in wider for x in (own[0] / usual[0], own[0] / own[1])
            ]
    columns = ["growth by members", "/ peer", "growth by classes", "/ peer"]
    show(f"{n_rows:,} rows, from 7 members and 4 classes", rows, columns)


# Against another release


def once_slow(scale):
    """Give what was slow in 0.3, as a name, the speed-up wanted and a function."""

    def predicting(kind, n_rows, n_members):
        s = Sample(kind, n_rows, n_members)
        return partial(s.fitted(VOTE).predict, s.X)

    n_rows = 100_000 // scale
    for kind in "pandas categories", "polars categories":
        yield f"predict, {kind}", 20, predicting(kind, n_rows, 10)
    for kind in TEXT[2:]:
        yield f"predict, {kind}", 4, predicting(kind, n_rows, 10)
    for kind in "pandas integers", "pandas text", "polars text":
        yield f"one row of 1,000 columns, {kind}", 4, predicting(kind, 1, 1000 // scale)
    votes, y = theory.simulate_votes(
        np.linspace(0.6, 0.85, 10), n_rows, correlation=0.3, random_state=0
    )
    for name, model in (
        ("naive Bayes", BAYES),
        ("Auto", AUTO),
        ("the cost model", COST),
    ):
        yield (
            f"fit {name}, 10 votes on 2 classes",
            5,
            partial(clone(model).fit, votes, y),
        )
    rows = np.random.default_rng(0).random((500 // scale, 768))
    yield "a Judge on rows of 768 numbers", 20, partial(Judge(ask).predict, rows)
    s = Sample("array grades", n_rows // 2, 8)
    yield "estimate_mean", 3, partial(inspection.estimate_mean, s.X, s.some_y)
    yield (
        "interval agreement",
        3,
        partial(inspection.krippendorff_alpha, s.X, level="interval"),
    )
    s = Sample("pandas text", 40_000 // scale)
    table = loader.read_long(s.long.astype({"task": str}))
    yield "VoteTable.align", 4, partial(table.align, pd.Series(s.y).rename(str))
    n_classes = 20_000 // scale
    votes, y = theory.simulate_votes(
        [0.7] * 7, 2 * n_classes, n_classes=n_classes, random_state=0
    )
    model = stored(rules.WeightedVote(), classes=range(n_classes))
    yield (
        "weighted vote on 20,000 classes: predict",
        10,
        partial(model.fit(votes, y).predict, votes[: 5000 // scale]),
    )
    yield "the same: fit", np.nan, partial(clone(model).fit, votes, y)
    answers = loader.simulate_answers(20_000 // scale, 10)
    yield (
        "free-form answers",
        np.nan,
        partial(FreeFormCombiner("precomputed").predict, answers),
    )
    yield "the same by Counter", np.nan, partial(counter_loop, answers)


def time_once_slow(tiny):
    works = once_slow(scale=100 if tiny else 1)
    return {name: (wanted, least_time(work, tiny)) for name, wanted, work in works}


def time_checkout(checkout, tiny):
    """Run time_once_slow in a new process, on the package of a checkout."""
    if not Path(checkout, "skcombine").is_dir():
        sys.exit(f"--against takes a checkout of skcombine, but {checkout} is none.")
    code = f"import json, sweep; print(json.dumps(sweep.time_once_slow({tiny})))"
    printed = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", code],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": str(Path(checkout).resolve())},
    )
    return json.loads(printed)


def releases(run):
    """Time that work here and in another checkout, in turns. Each least time counts."""
    other = run.options.against
    if other:
        checkouts = [Path(skcombine.__file__).parents[1], other] * run.size(2, 1)
        rounds = [time_checkout(checkout, run.tiny) for checkout in checkouts]
    else:
        rounds = [time_once_slow(run.tiny)]
    rows = {}
    for name, (wanted, _) in rounds[0].items():
        times = [1e3 * found[name][1] for found in rounds]
        ours, theirs = min(times[::2]), min(times[1::2], default=np.nan)
        rows[name] = [ours, theirs, theirs / ours, wanted]
    show("CPU time", rows, ["ms", "ms of the other", "times as fast", "target"])


PARTS = [labels, scores, members, wrappers, tables, tools, judges, widths, releases]

if __name__ == "__main__":
    main(
        __doc__,
        PARTS,
        only="time only the lines that match this regular expression",
        rows="the usual number of rows, in place of 5,000",
        against="for the part releases: another checkout, such as one of 0.3",
    )
