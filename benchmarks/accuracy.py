"""Compare the rules with scikit-learn's ensembles, on models of tabular data.

    python benchmarks/accuracy.py [PART ...] [--cache FOLDER] [--data FOLDER]

The members are fitted once for each of three outer folds (and five inner folds, for
validation outputs). Every rule then works from the same stored outputs. loader.py names
and credits the data.
"""

from collections import defaultdict
from functools import partial

import loader
import numpy as np
from harness import main, show, target, timed
from scipy import special, stats
from sklearn.datasets import make_classification, make_friedman1, make_moons
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer, roc_auc_score
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    Combiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    rules,
)
from skcombine.metrics import make_reject_scorer, reject_cost_score

COVERAGE = 0.8
ON_LABELS = {
    "plain vote": rules.Vote(),
    **{
        name + suffix: rule(calibration=calibration)
        for name, rule in [
            ("weighted vote", rules.WeightedVote),
            ("naive Bayes", rules.NaiveBayes),
        ]
        for suffix, calibration in [
            ("", "temperature"),
            (", discount", "discount"),
            (", uncalibrated", None),
        ]
    },
    "behavior knowledge space": rules.BehaviorKnowledgeSpace(),
    "auto, labels": rules.Auto(),
}
ON_SCORES = {
    "Borda": rules.Borda(),
    **{
        f"soft, {how}": rules.SoftVote(how)
        for how in ("mean", "product", "median", "min", "max")
    },
    "soft, learned": rules.LearnedSoftVote(),
    "decision templates": rules.DecisionTemplates(),
    "greedy selection": rules.GreedySelection(),
    "stack": rules.Stack(),
    "auto": rules.Auto(),
}
PEERS = ["hard VotingClassifier", "soft VotingClassifier", "stacking", "best member"]
LOCAL = "local soft vote"


def fitted(name, validation, y, scores):
    """Fit the rule of that name. Give the combiner, and its input for the new rows."""
    if name in ON_LABELS:
        validation, scores = validation.argmax(axis=2), scores.argmax(axis=2)
    rule = (ON_LABELS | ON_SCORES)[name]
    return Combiner("precomputed", rule).fit(validation, y), scores


def peers(fold):
    """Give the peers' probabilities on the test rows."""
    n_classes = fold.scores.shape[2]

    def stacked(outputs):  # StackingClassifier drops the first of two columns
        return outputs[:, :, int(n_classes == 2) :].reshape(len(outputs), -1)

    stacker = LogisticRegression().fit(stacked(fold.validation), fold.y)
    best = (fold.validation.argmax(axis=2) == fold.y[:, None]).mean(axis=0).argmax()
    found = [
        np.eye(n_classes)[fold.scores.argmax(axis=2)].mean(axis=1),
        fold.scores.mean(axis=1),
        stacker.predict_proba(stacked(fold.scores)),
        fold.scores[:, best],
    ]
    return dict(zip(PEERS, found, strict=True))


def local_soft_vote(fold):
    # This rule looks at X too, which a precomputed combiner does not have.
    classes = range(fold.scores.shape[2])
    validation = rules.Outputs(fold.validation, classes, X=fold.X)
    rule = rules.LocalSoftVote().fit(validation, fold.y)
    return rule.support(rules.Outputs(fold.scores, classes, X=fold.X_test))


def measures(proba, y, answers=None):
    """Give accuracy, log loss, overconfidence, and the error at 80% coverage."""
    if answers is None:
        answers = proba.argmax(axis=1)
    is_right = answers == y
    confidence = proba[np.arange(len(y)), answers].round(9)
    # Rows tied at the cut are answered in part, as a coin would choose them.
    cut = np.quantile(confidence, 1 - COVERAGE, method="lower")
    answered = (confidence > cut).astype(float)
    at_cut = confidence == cut
    answered[at_cut] = (COVERAGE * len(y) - answered.sum()) / at_cut.sum()
    return (
        100 * is_right.mean(),
        -np.log(np.maximum(proba[np.arange(len(y)), y], 1e-15)).mean(),
        100 * (confidence.mean() - is_right.mean()),
        100 * np.average(~is_right, weights=answered),
    )


def evaluate(folds, names):
    """Give the mean measures of the peers, the local soft vote and the named rules."""
    results = defaultdict(list)
    for fold in folds:
        for name, proba in (peers(fold) | {LOCAL: local_soft_vote(fold)}).items():
            results[name].append(measures(proba, fold.y_test))
        for name in names:
            model, new = fitted(name, fold.validation, fold.y, fold.scores)
            proba, answers = model.predict_proba(new), model.predict(new)
            results[name].append(measures(proba, fold.y_test, answers))
            if name == "greedy selection":
                results["members kept"].append(np.count_nonzero(model.rule_.weights_))
    return {name: np.mean(own, axis=0) for name, own in results.items()}


def duel(ours, theirs):
    """Count wins, ties and losses over the sets, with Wilcoxon's signed-rank test."""
    lead = (ours - theirs).round(9)
    p = stats.wilcoxon(lead).pvalue if lead.any() else 1.0
    return f"{sum(lead > 0)}/{sum(lead == 0)}/{sum(lead < 0)} (p={p:.2g})"


def keel(run):
    sets = loader.keel_folds(run).values()
    results = [evaluate(folds, ON_LABELS | ON_SCORES) for folds in sets]
    n_kept = np.mean([result.pop("members kept") for result in results])
    by_rule = {name: np.transpose([r[name] for r in results]) for name in results[0]}
    np.testing.assert_allclose(by_rule["stack"][1], by_rule["stacking"][1], atol=1e-5)
    means = {name: own.mean(axis=1) for name, own in by_rule.items()}
    columns = ["accuracy", "log loss", "overconfidence", "error at 80%"]
    accuracy = show(f"Means over {len(sets)} sets", means, columns, 3)["accuracy"]
    for measure, sign in (0, 1), (1, -1):
        rows = {
            name: [duel(sign * own[measure], sign * by_rule[p][measure]) for p in PEERS]
            for name, own in by_rule.items()
            if name not in PEERS
        }
        show(f"{columns[measure]}: wins/ties/losses", rows, PEERS)
    for name in LOCAL, "auto":
        lead = accuracy[name] - accuracy["stacking"]
        target(f"{name}, points above stacking", lead, at_least=1)
    target("members that greedy selection keeps", n_kept, at_most=4)


def simulated_problems(seed=7, n_rows=900):
    """Give problems of known shapes, from a plane to classes in many pieces."""
    random = np.random.default_rng(seed)
    X, flips = random.normal(size=(n_rows, 200)), random.random(n_rows) < 0.1
    linear = X[:, :10].sum(axis=1) * 0.6 + random.logistic(size=n_rows) > 0
    moons, side = make_moons(n_rows, noise=0.3, random_state=seed)
    smooth, height = make_friedman1(n_rows, noise=1, random_state=seed)
    square = random.random((n_rows, 6))
    problems = {
        "linear": (X[:, :10], linear),
        "linear, 200 columns and 240 rows": (X[:240], linear[:240]),
        "clusters": make_classification(
            n_rows, 12, n_informative=6, n_classes=3, random_state=seed
        ),
        "clusters, 36 columns of noise": make_classification(
            n_rows, 40, n_informative=4, n_redundant=0, random_state=seed
        ),
        "moons": (np.column_stack([moons, X[:, :3]]), side),
        "Friedman 1": (smooth, np.digitize(height, [12, 17])),
        "checkerboard": (square, ((3 * square[:, :2]).astype(int).sum(1) + flips) % 2),
        "parity": (1.0 * (X[:, :8] > 0), ((X[:, :3] > 0).sum(axis=1) + flips) % 2),
    }
    return {name: (X, y.astype(int)) for name, (X, y) in problems.items()}


def show_local(folds_by_name):
    shown = ["soft VotingClassifier", "stacking", "soft, learned", LOCAL]
    rows = {}
    for name, folds in folds_by_name.items():
        result = evaluate(folds, ["soft, learned"])
        rows[name] = ["{:.1f} ({:.3f})".format(*result[rule]) for rule in shown]
    show("Accuracy (log loss)", rows, shown)


def simulated(run):
    """Try the local soft vote on problems of known shapes, with KEEL's members."""
    problems = [*simulated_problems(n_rows=run.size(900, 120)).items()]
    problems = problems[: run.size(None, 1)]
    show_local({name: loader.fit_folds(run, X, y) for name, (X, y) in problems})


def regional_experts(random, n_rows, n_columns):
    """Give (X, scores, y) for three members, each 95% right on a third of column 0."""
    X, y = random.random((n_rows, n_columns)), random.integers(2, size=n_rows)
    is_expert = (3 * X[:, :1]).astype(int) == np.arange(3)
    is_right = random.random((n_rows, 3)) < np.where(is_expert, 0.95, 0.5)
    votes = np.where(is_right, y[:, None], 1 - y[:, None])
    return X, 0.1 + 0.8 * np.eye(2)[votes], y  # as sure when guessing as when expert


def regions(run):
    """Try the local soft vote on three members, each an expert on one region."""
    draw = partial(regional_experts, np.random.default_rng(0))
    n_train, n_test = run.size((2000, 5000), (100, 50))
    show_local(
        {
            f"{n_columns} columns": [
                loader.Fold(*draw(n_train, n_columns), *draw(n_test, n_columns))
                for _ in range(run.size(3, 1))
            ]
            for n_columns in run.size([2, 5, 20], [2])
        }
    )


def greedy(run):
    n_rows, n_members = run.size((10_000, 30), (200, 3))
    random = np.random.default_rng(0)
    y = (random.random(2 * n_rows) < 0.05).astype(int)
    shared = 2 * y + random.normal(size=len(y))
    own = random.normal(size=(len(y), n_members)) * np.geomspace(0.7, 10, n_members)
    positive = special.expit(shared[:, None] + own - 4)
    scores = np.dstack([1 - positive, positive])
    rows = {}
    for rule in (
        rules.SoftVote(),
        rules.GreedySelection(),
        rules.GreedySelection("roc_auc"),
    ):
        model = Combiner("precomputed", rule)
        seconds, _ = timed(partial(model.fit, scores[:n_rows], y[:n_rows]))
        auc = roc_auc_score(y[n_rows:], model.predict_proba(scores[n_rows:])[:, 1])
        weights = getattr(model.rule_, "weights_", np.ones(n_members))
        rows[repr(rule)] = [seconds, np.count_nonzero(weights), auc]
    title = f"{n_members} members x {n_rows:,} rows, 5% positives"
    show(title, rows, ["seconds to fit", "members", "ROC AUC on new rows"], 3)


def probabilities(run):
    folds = loader.stored_probabilities(run)
    accuracies, losses = defaultdict(list), defaultdict(list)
    for fold in folds.values():
        for name in "auto", "stack":
            model, new = fitted(name, fold.validation, fold.y, fold.scores)
            accuracy, loss, *_ = measures(model.predict_proba(new), fold.y_test)
            accuracies[name].append(accuracy)
            losses[name].append(loss)
    show("Accuracy", accuracies, folds, 2, mean=True)
    show("Log loss", losses, folds, 3, mean=True)


def networks(run):
    X, y = loader.digits(run)
    n_train, few, many = run.size((600, 30, 300), (30, 20, 60))
    train, rest = np.split(np.random.default_rng(0).permutation(len(y)), [n_train])
    scores = [
        MLPClassifier(64, max_iter=run.size(200, 20), random_state=seed)
        .fit(X[train] / 16, y[train])
        .predict_proba(X[rest] / 16)
        for seed in range(6)
    ]
    scores, y, rows = np.stack(scores, axis=1), y[rest], defaultdict(list)
    for rule in rules.SoftVote(), rules.GreedySelection(), rules.Auto():
        for n in few, many:
            model = Combiner("precomputed", rule, classes=np.unique(y))
            proba = model.fit(scores[:n], y[:n]).predict_proba(scores[many:])
            rows[repr(rule)].append(log_loss(y[many:], proba))
    show("Log loss over six alike networks on digits, by labels", rows, [few, many], 3)


def costs(run):
    found = defaultdict(lambda: defaultdict(list))
    for folds in loader.keel_folds(run).values():
        for fold in folds:
            kind = "two classes" if fold.scores.shape[2] == 2 else "more classes"
            for miss in run.size([5, 20], [5]):
                for name, paid in costs_on(fold, miss).items():
                    found[f"{kind}: {name}"][miss].append(paid)
    rows = {name: [*map(np.mean, found[name].values())] for name in sorted(found)}
    title = (
        "The learned soft vote's cost per row, by the cost of missing the rarest class"
    )
    show(title, rows, run.size([5, 20], [5]), 3)


def costs_on(fold, miss):
    n_classes = fold.scores.shape[2]
    X, X_test = (s.reshape(len(s), -1) for s in (fold.validation, fold.scores))
    error_cost = {int(np.bincount(fold.y).argmin()): miss}
    scorer = make_reject_scorer(reject_cost=0, error_cost=error_cost)
    combiner = SoftVoteCombiner("precomputed", rule="learned")
    models = {
        "the likeliest class": combiner,
        "LeastCostClassifierCV": LeastCostClassifierCV(combiner, error_cost=error_cost),
        "the same, reviewing 10% for free": LeastCostClassifierCV(
            combiner, error_cost=error_cost, min_coverage=0.9
        ),
    }
    if n_classes == 2:
        scoring = make_scorer(
            reject_cost_score, reject_label=-1, reject_cost=0, error_cost=error_cost
        )
        peer = TunedThresholdClassifierCV(combiner, scoring=scoring)
        models["TunedThresholdClassifierCV"] = peer
    paid = {
        name: 1 - scorer(model.fit(X, fold.y), X_test, fold.y_test)
        for name, model in models.items()
    }
    reviewing = models["the same, reviewing 10% for free"]
    return paid | {
        "(the share that it reviews)": np.mean(reviewing.predict(X_test) == -1)
    }


def splits(run):
    """Compare cv="auto" with cv=5, on training rows in the order of their files."""
    named = [(f"m{i}", member) for i, member in enumerate(loader.keel_members(run))]
    names = "auto", "weighted vote", "naive Bayes"

    def accuracies(cv, X, y, train, test):
        members = SoftVoteCombiner(named, cv=cv)
        outputs = members.fit_transform(X[train], y[train]), members.transform(X[test])
        seen, new = (own.reshape(len(own), len(named), -1) for own in outputs)
        for name in names:
            model, given = fitted(name, seen, y[train], new)
            yield 100 * model.score(given, y[test])

    gains = {}
    for name, (X, y) in loader.keel_tables(run, in_order=True).items():
        found = [
            [[*accuracies(cv, X, y, *split)] for cv in ("auto", 5)]
            for split in loader.outer_splits(run, X, y)
        ]
        gains[name] = np.subtract(*np.mean(found, axis=0))
    table = show("Points that cv='auto' gains on cv=5", gains, names, 2)
    print(table.agg(["mean", "sem", "min", "max"]).round(2))


class Nested(Combiner):
    """A wrapper fits a combiner that has its own fit anew on each fold."""

    def fit(self, X, y):
        return super().fit(X, y)


def wrapped_trial(run, wrapper, goal, combiner, seed):
    """Give each member's fits, the cost per row and the coverage, on a new problem."""
    n_train, n_test = run.size((600, 10_000), (100, 50))
    X, y = make_classification(
        n_train + n_test, 10, n_informative=5, weights=[0.85], random_state=seed
    )
    members = [
        ("bayes", loader.Counted()),
        ("linear", LinearDiscriminantAnalysis()),
        ("tree", DecisionTreeClassifier(min_samples_leaf=5, random_state=0)),
    ]
    loader.Counted.n_fits = 0
    model = wrapper(combiner(members), **goal).fit(X[:n_train], y[:n_train])
    X, y = X[n_train:], y[n_train:]
    scorer = make_reject_scorer(
        reject_cost=goal.get("reject_cost", 0), error_cost=goal.get("error_cost")
    )
    coverage = np.mean(model.predict(X) != model.reject_label_)
    return loader.Counted.n_fits, 1 - scorer(model, X, y), coverage


def nesting(run):
    """Compare the wrappers' shared folds with nested ones."""
    goals = [
        (TunedAlphaClassifierCV, {"reject_cost": 0.2}),
        (TunedAlphaClassifierCV, {"min_coverage": 0.8}),
        (LeastCostClassifierCV, {"error_cost": {1: 5}, "reject_cost": 0.3}),
        (LeastCostClassifierCV, {"error_cost": {1: 5}, "min_coverage": 0.9}),
    ]
    seeds = range(run.size(20, 2))
    for rule in [rules.WeightedVote(), rules.LearnedSoftVote()][: run.size(2, 1)]:
        for wrapper, goal in goals[: run.size(4, 1)]:
            trial = partial(wrapped_trial, run, wrapper, goal)
            shared, nested = (
                np.array([trial(partial(kind, rule=rule), seed) for seed in seeds])
                for kind in (Combiner, Nested)
            )
            rows = {
                "shared": shared.mean(axis=0),
                "nested": nested.mean(axis=0),
                "two standard errors": 2 * stats.sem(shared - nested),
            }
            title = f"{wrapper.__name__} {goal} {rule}"
            show(title, rows, ["fits", "cost", "coverage"], 4)


PARTS = [
    keel,
    simulated,
    regions,
    greedy,
    probabilities,
    networks,
    costs,
    splits,
    nesting,
]

if __name__ == "__main__":
    main(__doc__, PARTS)
