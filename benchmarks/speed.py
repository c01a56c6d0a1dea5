"""Time the main jobs beside their peers, as ratios measured in one run.

    OMP_NUM_THREADS=1 python benchmarks/speed.py [PART ...]

Times are CPU time, but in the parts parallel and judges, which are about waiting. A
repeated time is the median. The run stops if two answers that should be equal are not.
mlxtend and crowd-kit are shown if they are installed, and the part export needs the
extra `onnx`. loader.py names and credits the data.
"""

import asyncio
import time
from collections import defaultdict
from functools import partial

import loader
import numpy as np
import pandas as pd
from harness import (
    MissingError,
    in_turns,
    main,
    optional,
    peak_megabytes,
    show,
    timed,
    waited,
)
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.naive_bayes import GaussianNB

from skcombine import (
    CascadeClassifier,
    Combiner,
    Judge,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.export import to_onnx
from skcombine.inspection import compare_rules, item_table, member_table
from skcombine.metrics import make_reject_scorer
from skcombine.theory import simulate_votes

N_TRAIN = 20_000
LEARNED = {"weighted vote": WeightedVoteCombiner, "naive Bayes": NaiveBayesCombiner}
WORDS = "airplane automobile bird cat deer dog frog horse ship truck"


class Replay(ClassifierMixin, BaseEstimator):
    """A member that costs nothing: it hands back a view of votes made in advance."""

    def __init__(self, codes):
        self.codes = codes

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.votes_ = self.classes_[self.codes]
        return self

    def predict(self, X):
        return self.votes_[: len(X)]


def report(work, seconds, peer_seconds, target=None, note=""):
    ratio, verdict = peer_seconds / seconds, ""
    if target:
        verdict = f"target {target}x {'met' if ratio >= target else 'MISSED'}"
    print(f"  {work:<42}{seconds * 1e3:>10.2f} ms{ratio:>8.2f}x  {verdict:<19}{note}")


def combining(run):
    n_rows = run.size(10**6, 300)
    print(
        f"predict, {n_rows:,} rows x 15 free members x 10 classes, / VotingClassifier"
    )
    accuracies = np.linspace(0.55, 0.85, 15)
    votes, truth = simulate_votes(accuracies, n_rows, n_classes=10, random_state=0)
    members = [(f"m{i}", Replay(codes.astype("u1"))) for i, codes in enumerate(votes.T)]
    X, by_member = np.zeros((n_rows, 1)), np.ascontiguousarray(votes.T)

    def measure(model, labels=range(10), repeats=25):
        model.fit(X[:N_TRAIN], np.asarray(labels)[truth[:N_TRAIN]])
        return timed(partial(model.predict, X), run.size(repeats, 1))

    def row(work, model, target, peer, expected=None, labels=range(10)):
        seconds, answers = measure(model, labels)
        if expected is not None:
            assert_array_equal(answers, expected)
        note = f"peak {peak_megabytes(partial(model.predict, X)):.0f} MB"
        if answers.dtype.kind == "i" and expected is None:
            note += f", {np.mean(answers == truth):.2%} right"
        report(work, seconds, peer, target, note)

    peer, plurality = measure(VotingClassifier(members), repeats=3)
    report(
        "VotingClassifier", peer, peer, note=f"{np.mean(plurality == truth):.2%} right"
    )
    if mlxtend := optional("mlxtend.classifier"):
        model = mlxtend.EnsembleVoteClassifier([member for _, member in members])
        seconds, answers = measure(model, repeats=1)
        assert_array_equal(answers, plurality)
        report("mlxtend EnsembleVoteClassifier", seconds, peer)
    seconds, mode = timed(partial(stats.mode, votes, axis=1), repeats=2)
    assert_array_equal(mode.mode, plurality)
    report("scipy.stats.mode", seconds, peer)
    report("the floor: reading the votes once", timed(by_member.max, 25)[0], peer)

    row("plain vote", VotingCombiner(members), 100, peer)
    alike = partial(VotingCombiner, members, tie_break="first")
    row("with the peer's ties", alike(), 100, peer, plurality)
    weights = np.arange(1, 16)
    weighted_peer = measure(VotingClassifier(members, weights=weights), repeats=2)
    row("with weights", alike(weights=weights), 35, *weighted_peer)
    row("plain vote, alpha=0.7", VotingCombiner(members, alpha=0.7), 50, peer)
    for name, combiner in LEARNED.items():
        row(name, combiner(members, cv="train"), 35, peer)
        row(f"{name}, alpha=0.7", combiner(members, cv="train", alpha=0.7), 15, peer)
    row("Auto", Combiner(members, cv="train"), 20, peer)

    gaps = [3, 70, 1000, 1001, 4096, 50_000, 77_777, 10**6, 10**9, 10**12]
    for work, labels, target in [
        ("plain vote, labels with gaps", gaps, 25),
        ("plain vote, strings", WORDS.split(), 8),
        ("plain vote, strings as objects", np.array(WORDS.split(), dtype=object), 8),
    ]:
        peer_result = measure(VotingClassifier(members), labels, repeats=1)
        row(work, alike(), target, *peer_result, labels)


def growth(run):
    def times(n_rows=50_000, n_members=15, n_classes=10, missing=0):
        votes, y = simulate_votes(
            [0.7] * n_members,
            n_rows // run.size(1, 100),
            n_classes=n_classes,
            random_state=0,
        )
        if missing:
            is_missing = np.random.default_rng(0).random(votes.shape) < missing
            votes = np.where(is_missing, np.nan, votes)
        found = []
        for combiner in VotingCombiner, *LEARNED.values():
            model = combiner("precomputed", classes=range(n_classes))
            model.fit(votes[:N_TRAIN], y[:N_TRAIN])
            found.append(timed(partial(model.predict, votes), run.size(7, 1))[0])
        return np.array(found)

    rows, steps = {}, run.size([10, 100, 1000], [3, 30])
    for name, sizes, measure in [
        ("rows", [10**5, 10**6], times),
        ("members", steps, lambda n: times(n_members=n)),
        ("members, 99% missing", steps[1:], lambda n: times(n_members=n, missing=0.99)),
        ("classes", steps, lambda n: times(n_classes=n)),
    ]:
        found = [*map(measure, sizes)]
        for size, now, before in zip(sizes[1:], found[1:], found, strict=False):
            rows[f"to {size:,} {name}"] = now / before
    title = "Time to predict from stored votes, over that for a tenth of the size"
    show(title, rows, ["plain vote", *LEARNED])


def members(run):
    print("predict with real members on digits, / VotingClassifier")
    X, X_test, y, _ = train_test_split(*loader.digits(run), random_state=0)
    peer = VotingClassifier(loader.digits_members(run)).fit(X, y)
    ours = VotingCombiner(loader.digits_members(run), tie_break="first").fit(X, y)
    for work, rows, early_exit, target, rounds in [
        ("one row", X_test[:1], False, 1, 1000),
        ("early_exit, the test rows", X_test, True, 6, 30),
        ("early_exit, those 40 times over", np.tile(X_test, (40, 1)), True, 6, 5),
    ]:
        ours.set_params(early_exit=early_exit)
        assert_array_equal(ours.predict(rows), peer.predict(rows))
        works = [partial(model.predict, rows) for model in (ours, peer)]
        report(work, *in_turns(works, run.size(rounds, 1)), target)


def cascade(run):
    results = []
    for seed in range(run.size(10, 1)):
        X, X_test, y, y_test = train_test_split(*loader.digits(run), random_state=seed)
        vote = VotingCombiner(loader.digits_members(run), tie_break="first")
        ours = CascadeClassifier(vote, member_costs="time", random_state=seed).fit(X, y)
        # The peer is given the very same members, which have seen 70% of the rows.
        fitted = ours.estimator_.named_estimators_.items()
        frozen = [(name, FrozenEstimator(member)) for name, member in fitted]
        peer = VotingClassifier(frozen).fit(X, y)
        peer.estimators_ = ours.estimator_.estimators_  # without the wrappers' cost

        ratios = []
        for batches in [np.tile(X_test, (10, 1))] * 5, X_test[:, None]:
            times = [
                in_turns([partial(model.predict, rows) for model in (peer, ours)], 1)
                for rows in batches
            ]
            ratios.append(np.divide(*np.sum(times, axis=0)))
        answers, full = ours.predict(X_test), peer.predict(X_test)
        shares = answers != full, answers == y_test, full == y_test
        results.append([*ratios, *(100 * share.mean() for share in shares)])
    names = [
        "times as fast as VotingClassifier, the test rows ten times over",
        "times as fast as VotingClassifier, single rows",
        "changed answers, %",
        "accuracy of the cascade, %",
        "accuracy of VotingClassifier, %",
    ]
    rows = {
        name: [own.mean(), own.min(), own.max()]
        for name, own in zip(names, np.transpose(results), strict=True)
    }
    show("The cascade on digits, over splits", rows, ["mean", "lowest", "highest"], 2)


def fitting(run):
    print("fit at cv='auto', / StackingClassifier; points gained on cv=5")
    pool = [
        *loader.digits_members(run)[:2],
        ("bayes", GaussianNB()),
        ("forest", RandomForestClassifier(run.size(30, 2), random_state=0)),
    ]
    gains = defaultdict(list)
    for name, X, y, n_rows in loader.large_tables(run):
        X, y = np.asarray(X, dtype=float), np.unique(y, return_inverse=True)[1]
        train, test = np.split(np.random.default_rng(0).permutation(len(y)), [n_rows])
        peer, _ = timed(partial(StackingClassifier(pool).fit, X[train], y[train]))
        for kind, combiner in ({"Auto": Combiner} | LEARNED).items():
            seconds, ours = timed(partial(combiner(pool).fit, X[train], y[train]))
            note = ""
            if len(test):
                five = combiner(pool, cv=5, memory=run.scratch).fit(X[train], y[train])
                gain = ours.score(X[test], y[test]) - five.score(X[test], y[test])
                gains[kind].append(100 * gain)
                note = f"{100 * gain:+.2f}"
            report(f"{name}: {kind}", seconds, peer, 2.3, note)
    for kind, points in gains.items():
        print(f"  {kind} gains {np.mean(points):+.2f} on average; the target is -0.1")


def search(run):
    print("choosing among 20 alphas on digits, / GridSearchCV without memory")
    X, y = loader.digits(run)
    vote = partial(VotingCombiner, loader.digits_members(run))
    grid = {"alpha": np.linspace(0.05, 1, run.size(20, 2))}
    scorer = make_reject_scorer(reject_cost=0.2)
    plain, cached = (
        GridSearchCV(vote(memory=memory), grid, scoring=scorer, cv=run.size(5, 2))
        for memory in (None, run.scratch / "search")
    )
    peer, _ = timed(partial(plain.fit, X, y))
    report("with memory, starting empty", timed(partial(cached.fit, X, y))[0], peer, 4)
    assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (cached, plain)))
    tuner = TunedAlphaClassifierCV(vote(), reject_cost=0.2)
    seconds, _ = timed(partial(tuner.fit, X, y))
    same = np.mean(tuner.predict(X) == plain.predict(X))
    report("TunedAlphaClassifierCV", seconds, peer, 12, f"{same:.1%} the same answers")

    print("choosing among three rules, / GridSearchCV")
    combiner = Combiner([("bayes", loader.Counted()), *loader.digits_members(run)[:2]])
    three = [rules.WeightedVote(), rules.LearnedSoftVote(), rules.Stack()]
    peer_search = GridSearchCV(combiner, {"rule": three}, cv=run.size(5, 2))
    peer, _ = timed(partial(peer_search.fit, X, y))
    loader.Counted.n_fits = 0
    seconds, _ = timed(partial(compare_rules, combiner, X, y, rules=three))
    note = f"{loader.Counted.n_fits} fits of each member"
    report("compare_rules", seconds, peer, note=note)


def updating(run):
    print("the last ten calls of partial_fit on 500 x 15 stored votes, / the first ten")
    n_batches = run.size(100, 2)
    votes, y = simulate_votes(
        np.linspace(0.55, 0.85, 15),
        700 * n_batches,
        n_classes=10,
        correlation=0.4,
        random_state=0,
    )
    seen, new = np.split(np.arange(len(y)), [500 * n_batches])
    for name, combiner in LEARNED.items():
        for calibration in "temperature", "discount":
            batched = combiner("precomputed", calibration=calibration)
            times = [
                timed(partial(batched.partial_fit, votes[rows], y[rows]))[0]
                for rows in np.split(seen, n_batches)
            ]
            whole = combiner("precomputed", calibration=calibration).fit(
                votes[seen], y[seen]
            )
            losses = [
                log_loss(y[new], m.predict_proba(votes[new])) for m in (batched, whole)
            ]
            note = "log loss {:.4f}; after one fit {:.4f}".format(*losses)
            late, early = np.median(times[-10:]), np.median(times[:10])
            report(f"{name}, {calibration}", late, early, note=note)


def crowd(run):
    """Go from a shuffled long frame of a million votes to the answers."""
    crowdkit = optional("crowdkit.aggregation")
    n_items, n_raters = run.size((200_000, 5000), (200, 20))
    frame, truth = loader.simulate_crowd(n_items, 5, n_raters)
    repeats = run.size(3, 1)

    def answers(rule, frame):
        votes = loader.read_long(frame)
        model = Combiner("precomputed", rule, classes=range(5)).fit(votes)
        return pd.Series(model.predict(votes), votes.item_ids)

    def percent_right(found):
        return (
            f"{np.mean(found.to_numpy() == truth[found.index.astype(int)]):.2%} right"
        )

    for ids in int, str:
        print(f"{len(frame):,} votes, ids as {ids.__name__}, / crowd-kit's")
        typed = frame.astype({"task": ids, "worker": ids})
        for name, ours in [
            ("MajorityVote", [rules.Vote()]),
            ("DawidSkene", [rules.DawidSkene(), rules.Auto()]),
        ]:
            peer = np.nan
            if crowdkit:
                peer, found = timed(
                    partial(getattr(crowdkit, name)().fit_predict, typed)
                )
                report(f"crowd-kit's {name}", peer, peer, note=percent_right(found))
            for rule in ours:
                work = partial(answers, rule, typed)
                seconds, found = timed(work, repeats)
                note = f"{percent_right(found)}, peak {peak_megabytes(work):.0f} MB"
                report(repr(rule), seconds, peer, note=note)

    print("the tables, / fitting DawidSkene")
    votes = loader.read_long(frame)
    model = Combiner("precomputed", rules.DawidSkene(), classes=range(5))
    fit, _ = timed(partial(model.fit, votes), repeats)
    for table in item_table, member_table:
        report(table.__name__, timed(partial(table, model, votes), repeats)[0], fit)


def parallel(run):
    print("fit of the weighted vote on slow members, / n_jobs=1")
    X, y = loader.digits(run)
    slow = [
        ("forest", RandomForestClassifier(run.size(400, 2))),
        ("boosting", GradientBoostingClassifier(n_estimators=run.size(15, 1))),
    ]
    one = WeightedVoteCombiner(slow, random_state=0)
    two = WeightedVoteCombiner(slow, n_jobs=run.size(2, 1), random_state=0)
    two.fit(X[:100], y[:100])
    serial, seconds = (waited(partial(model.fit, X, y))[0] for model in (one, two))
    assert_array_equal(one.weights_, two.weights_)
    report("n_jobs=2, workers already started", seconds, serial, 1.6)


def judges(run):
    print("a Judge on 160 rows of 50 ms each, / one row at a time")
    rows, wait = list(range(160)), run.size(0.05, 0)

    def ask(row):
        time.sleep(wait)
        return row % 2

    async def ask_async(row):
        await asyncio.sleep(wait)
        return row % 2

    peer, expected = waited(partial(Judge(ask, n_concurrent=1).predict, rows))
    for work, function, memory, repeats in [
        ("n_concurrent=16", ask, None, 3),
        ("n_concurrent=16, async", ask_async, None, 3),
        ("n_concurrent=16, storing each reply", ask, run.scratch / "replies", 1),
    ]:
        judge = Judge(function, n_concurrent=16, memory=memory, cache_key="parity")
        seconds, answers = waited(partial(judge.predict, rows), repeats)
        assert_array_equal(answers, expected)
        report(work, seconds, peer, 12.8)

    print("six members of 0.3 s a call on 2,500 rows, / n_jobs=1")

    def slow_member(X):
        time.sleep(6 * wait)
        return X[:, 0] % 2

    X, jury = np.arange(2500)[:, None], [(f"m{i}", slow_member) for i in range(6)]
    one, six = (VotingCombiner(jury, classes=[0, 1], n_jobs=n).fit(X) for n in (1, 6))
    peer, expected = waited(partial(one.predict, X))
    seconds, answers = waited(partial(six.predict, X), 3)
    assert_array_equal(answers, expected)
    report("n_jobs=6", seconds, peer, 3)


def export(run):
    onnxruntime = optional("onnxruntime")
    if not (onnxruntime and optional("skl2onnx")):
        raise MissingError("it needs the extra `onnx`")
    print("one row of digits in onnxruntime, from a logistic regression and a forest")
    X, X_test, y, _ = train_test_split(*loader.digits(run), random_state=0)
    pair = [m for m in loader.digits_members(run) if m[0] in ("logistic", "forest")]
    hard, soft = (VotingClassifier(pair, voting=voting) for voting in ("hard", "soft"))
    costs = LeastCostClassifierCV(SoftVoteCombiner(pair), reject_cost=0.2)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = (
        1  # an idle thread's spinning would count as CPU time
    )
    for work, ours, peer, target in [
        ("vote, / VotingClassifier", VotingCombiner(pair, tie_break="first"), hard, 20),
        ("soft vote, / VotingClassifier", SoftVoteCombiner(pair), soft, 20),
        ("cost model, / its own predict", costs, costs, 100),
    ]:
        model = to_onnx(ours.fit(X, y), X).SerializeToString()
        infer = partial(onnxruntime.InferenceSession(model, options).run, None)
        assert_array_equal(infer({"X": X_test})[0], peer.fit(X, y).predict(X_test))
        works = partial(infer, {"X": X_test[:1]}), partial(peer.predict, X_test[:1])
        report(work, *in_turns(works, run.size(20, 1), run.size(20, 1)), target)


PARTS = [combining, growth, members, cascade, fitting, search, updating, crowd]
PARTS += [parallel, judges, export]

if __name__ == "__main__":
    main(__doc__, PARTS)
