"""Each kind of rule meets every input, wrapper, inspection and export.

Each cell gives the answer of a simpler route, or is refused with the way out. The
first table in docs/compatibility.md is this file's: `python -m tests.test_together`
prints it.
"""

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    LeastCostClassifierCV,
    TunedAlphaClassifierCV,
    VoteTable,
    inspection,
    rules,
)
from skcombine.export import to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")


class OwnRule(rules.Rule):
    """A user's rule: each vote counts by how often its member has been right."""

    def fit(self, outputs, y, sample_weight=None):
        self.hits_ = np.ones(outputs.values.shape[1])
        return self.partial_fit(outputs, y, sample_weight)

    def partial_fit(self, outputs, y, sample_weight=None):
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        hits = weight @ (outputs.values == y[:, None])
        self.hits_ = getattr(self, "hits_", 1.0) + hits
        return self

    def support(self, outputs):
        is_for = outputs.values[:, :, None] == np.arange(outputs.n_classes)
        return self.hits_ @ is_for / self.hits_.sum()


RULES = {
    "Auto": rules.Auto(),
    "Vote": rules.Vote(),
    "WeightedVote": rules.WeightedVote(),
    "NaiveBayes": rules.NaiveBayes(),
    "DawidSkene": rules.DawidSkene(),
    "BehaviorKnowledgeSpace": rules.BehaviorKnowledgeSpace(),
    "MedianVote": rules.MedianVote(),
    "Borda": rules.Borda(),
    "SoftVote": rules.SoftVote(),
    "LearnedSoftVote": rules.LearnedSoftVote(),
    "LocalSoftVote": rules.LocalSoftVote(),
    "GreedySelection": rules.GreedySelection(max_members=3, n_steps=5),
    "DecisionTemplates": rules.DecisionTemplates(),
    "Stack": rules.Stack(),
    "your own": OwnRule(),
}
ON_PROBABILITIES = {
    "SoftVote",
    "LearnedSoftVote",
    "LocalSoftVote",
    "GreedySelection",
    "DecisionTemplates",
    "Stack",
}
ON_NUMBERS = ON_PROBABILITIES | {"Borda"}
ON_LABELS = RULES.keys() - ON_NUMBERS - {"Auto"}
ADDS_UP = {"Vote", "WeightedVote", "NaiveBayes", "SoftVote"}
EXPORTS = ADDS_UP | {"Auto", "LearnedSoftVote", "GreedySelection"}
ASKS_ALL = RULES.keys() - ADDS_UP - {"Borda", "LearnedSoftVote", "GreedySelection"}
IN_BATCHES = ADDS_UP | {"MedianVote", "Borda", "your own"}

#: A count of votes, a softmax of votes, a pool of scores, mixed terms, a rule that is
#: no sum, one that reads X, and a user's.
KINDS = [
    "Vote",
    "NaiveBayes",
    "SoftVote",
    "Auto",
    "DawidSkene",
    "LocalSoftVote",
    "your own",
]

NAMES = ["x0", "x1", "x2", "x3"]
FOLDS = KFold(2)
REJECT = -1


class Task:
    """Four trained members, rows to fit a rule on, and new rows."""

    def __init__(self, n_classes):
        random = np.random.default_rng(0)
        self.classes = np.arange(n_classes)
        y = random.integers(n_classes, size=340)
        X = 1.8 * np.eye(3)[y] + random.normal(size=(340, 3))
        X = X.astype(np.float32).astype(float)  # ONNX then reads the same numbers
        self.models = [
            LogisticRegression().fit(X[rows], y[rows])
            for rows in np.split(np.arange(100), [15, 35, 60])
        ]
        self.X, self.y, self.new, self.truth = X[100:260], y[100:260], X[260:], y[260:]

    def combiner(self, name, **arguments):
        members = list(zip(NAMES, map(FrozenEstimator, self.models), strict=True))
        return Combiner(members, clone(RULES[name]), cv=FOLDS, **arguments)

    def outputs(self, method):
        """Give the members' outputs on the rows to fit on, and on the new ones."""
        return [ask(self.models, method, X) for X in (self.X, self.new)]


task = cache(Task)


def ask(models, method, X):
    return np.stack([getattr(model, method)(X) for model in models], axis=1)


def method_of(name):
    return "predict" if name in ON_LABELS else "predict_proba"


@cache
def whole(name):
    """Fit the plain combiner, which the cells share and must not change."""
    return task(3).combiner(name).fit(task(3).X, task(3).y)


def by_hand(name, t, values, X=(None, None), confidence=(None, None), **arguments):
    """Run the bare rule, with no combiner around it."""
    seen, new = (
        rules.Outputs(v, t.classes, X=x, confidence=c)
        for v, x, c in zip(values, X, confidence, strict=True)
    )
    rule = clone(RULES[name])
    own = arguments.keys() & rule.get_params()
    rule.set_params(**{key: arguments[key] for key in own})
    return rule.fit(seen, t.y).support(new)


def stored(name, t, tables, kind="precomputed"):
    combiner = Combiner(kind, clone(RULES[name])).fit(tables[0], t.y)
    return combiner.predict_support(tables[1])


def same(found, expected):
    assert_allclose(found, expected, atol=1e-6)


# Inputs


def trained_members(name):
    t = task(3)
    expected = by_hand(name, t, t.outputs(method_of(name)), (t.X, t.new))
    same(whole(name).predict_support(t.new), expected)


@cache
def out_of_fold(method):
    t, models = task(3), [LogisticRegression(C=C) for C in (0.01, 0.1, 10)]
    seen = [cross_val_predict(m, t.X, t.y, cv=FOLDS, method=method) for m in models]
    new = ask([clone(model).fit(t.X, t.y) for model in models], method, t.new)
    return list(zip(NAMES, models, strict=False)), (np.stack(seen, axis=1), new)


def members_to_fit(name):
    t, (members, values) = task(3), out_of_fold(method_of(name))
    combiner = Combiner(members, RULES[name], cv=FOLDS).fit(t.X, t.y)
    same(combiner.predict_support(t.new), by_hand(name, t, values, (t.X, t.new)))


def stored_labels(name):
    t = task(3)
    votes = t.outputs("predict")
    same(stored(name, t, votes), by_hand(name, t, votes))


def stored_probabilities(name):
    t = task(3)
    found = stored(name, t, t.outputs("predict_proba"))
    same(found, by_hand(name, t, t.outputs(method_of(name))))


class ScoresOnly:
    def __init__(self, model):
        self.classes_, self.predict = model.classes_, model.predict
        self.decision_function = model.decision_function


def stored_scores(name):
    t = task(3)
    found = stored(name, t, t.outputs("decision_function"))
    members = list(zip(NAMES, map(ScoresOnly, t.models), strict=True))
    same(found, Combiner(members, RULES[name]).fit(t.X, t.y).predict_support(t.new))


def binary_columns(name):
    t = task(2)
    columns = [table[:, :, 1] for table in t.outputs("predict_proba")]
    found = stored(name, t, columns, "precomputed_binary")
    same(found, by_hand(name, t, t.outputs(method_of(name))))


def with_gaps(t):
    """Give votes of which a fifth are missing, as codes and as frames."""
    random = np.random.default_rng(1)
    codes = [
        np.where(random.random(v.shape) < 0.2, -1, v) for v in t.outputs("predict")
    ]
    return codes, [pd.DataFrame(v, columns=NAMES).where(v >= 0) for v in codes]


def vote_table(name):
    t = task(3)
    codes, frames = with_gaps(t)
    found = stored(name, t, [VoteTable.from_wide(frame) for frame in frames])
    same(found, by_hand(name, t, codes, share_of="cast", shrink_to="average"))


def confidences(name):
    t = task(3)
    votes = t.outputs("predict")
    sure = [table.max(axis=2) for table in t.outputs("predict_proba")]
    tables = [
        VoteTable.from_wide(v, confidence=c) for v, c in zip(votes, sure, strict=True)
    ]
    found, unread = stored(name, t, tables), by_hand(name, t, votes)
    if name == "Auto":
        same(found, by_hand(name, t, votes, confidence=sure))
    assert np.allclose(found, unread, atol=1e-6) == (name != "Auto")


# Wrappers

ERROR_COST = np.array([[0, 1, 1], [3, 0, 1], [1, 2, 0]])
WRAPPERS = {
    "tuned": lambda c: TunedAlphaClassifierCV(c, reject_cost=0.25, cv=FOLDS),
    "certified": lambda c: CertifiedAlphaClassifier(
        c, max_error=0.25, confidence=0.8, holdout=0.5, random_state=0
    ),
    "cost": lambda c: LeastCostClassifierCV(
        c, error_cost=ERROR_COST, reject_cost=0.3, cv=FOLDS
    ),
}


@cache
def wrapped(name, kind):
    t = task(3)
    return WRAPPERS[kind](t.combiner(name)).fit(t.X, t.y)


def assert_thresholds(wrapper, combiner):
    new = task(3).new
    support = combiner.predict_support(new)
    second, first = np.sort(support)[:, -2:].T
    answers = (first >= wrapper.alpha_ - 1e-9) & (first - second > 1e-9)
    assert answers.any()
    expected = np.where(answers, support.argmax(axis=1), REJECT)
    assert_array_equal(wrapper.predict(new), expected)


def tuned(name):
    assert_thresholds(wrapped(name, "tuned"), whole(name))


def certified(name):
    wrapper = wrapped(name, "certified")
    assert_thresholds(wrapper, wrapper.estimator_)


def least_cost(name):
    wrapper, new = wrapped(name, "cost"), task(3).new
    costs = wrapper.predict_proba(new) @ ERROR_COST
    same(wrapper.expected_costs(new), costs)
    expected = np.where(costs.min(axis=1) > 0.3, REJECT, costs.argmin(axis=1))
    assert 0 < np.mean(expected == REJECT) < 1
    assert_array_equal(wrapper.predict(new), expected)


def cascade_around(kind):
    def check(name):
        t = task(3)
        inner = WRAPPERS[kind](t.combiner(name)) if kind else t.combiner(name)
        cascade = CascadeClassifier(inner, max_changed=0, random_state=0).fit(t.X, t.y)
        assert_array_equal(cascade.predict(t.new), cascade.estimator_.predict(t.new))

    return check


class Metered:
    """A trained member that counts the rows it is asked about."""

    def __init__(self, model):
        self.model, self.classes_, self.n_rows = model, model.classes_, 0

    def predict_proba(self, X):
        self.n_rows += len(X)
        return self.model.predict_proba(X)

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def answers_and_cost(name, wrap):
    """Give the answers on new rows, and how many members a row asks on average."""
    t = task(3)
    members = [Metered(model) for model in t.models]
    model = wrap(Combiner(list(zip(NAMES, members, strict=True)), RULES[name]))
    model.fit(t.X, t.y)
    before = sum(member.n_rows for member in members)
    answers = model.predict(t.new)
    return answers, (sum(member.n_rows for member in members) - before) / len(t.new)


def cascade_on_a_budget(name):
    def wrap(combiner):
        frozen = FrozenEstimator(combiner.fit(task(3).X, task(3).y))
        return CascadeClassifier(frozen, budget=2.5, random_state=0)

    answers, cost = answers_and_cost(name, wrap)
    assert cost < 3  # the budget holds on average, and these are only 80 rows
    assert np.mean(answers == whole(name).predict(task(3).new)) >= 0.9


# Inspection


def report(name):
    t, combiner = task(3), whole(name)
    found = inspection.ensemble_report(combiner, t.new, t.truth).to_dict()
    same(found["accuracy"], np.mean(combiner.predict(t.new) == t.truth))
    scores = [model.score(t.new, t.truth) for model in t.models]
    same([member["score"] for member in found["members"]], scores)


def report_of_changes(name):
    t = task(3)

    def changes(X):
        found = inspection.ensemble_report(whole(name), X, reference=t.X)
        return found.to_dict()["changes"]

    assert not changes(t.new)
    assert None in [change["member"] for change in changes(t.new[t.truth == 0])]


def explanation(name):
    t, combiner = task(3), whole(name)
    found = inspection.explain(combiner, t.new).to_dict()
    assert_array_equal(found["answer"], combiner.predict(t.new))
    same(found["support"], combiner.predict_support(t.new).max(axis=1))
    assert_array_equal(found["vote_x1"], t.models[1].predict(t.new))


def item_table(name):
    t, combiner = task(3), whole(name)
    found = inspection.item_table(combiner, t.new)
    assert_array_equal(found["answer"], combiner.predict(t.new))
    same(found["support"], combiner.predict_support(t.new).max(axis=1))


def member_table(name):
    t = task(3)
    found = inspection.member_table(whole(name), t.new, t.truth)
    assert list(found["member"]) == NAMES
    same(found["accuracy"], [model.score(t.new, t.truth) for model in t.models])


def comparison(name):
    t = task(3)
    found = inspection.compare_rules(
        t.combiner("Vote"), t.X, t.y, rules=[RULES[name]], scoring="accuracy", cv=FOLDS
    ).to_dict()
    scores = dict(zip(found["rule"], found["score"], strict=True))
    del scores["best member"]
    expected = cross_val_score(t.combiner(name), t.X, t.y, cv=FOLDS).mean()
    same([*scores.values()], [expected])


# After fitting


def assert_exports(model):
    pytest.importorskip("skl2onnx", exc_type=ImportError)  # it lags behind scikit-learn
    from onnxruntime import InferenceSession

    new = task(3).new
    session = InferenceSession(to_onnx(model, new).SerializeToString())
    labels, probabilities = session.run(None, {"X": new})
    assert_array_equal(labels, model.predict(new))
    assert_allclose(probabilities, model.predict_proba(new), atol=1e-4)


def onnx_of(kind):
    return lambda name: assert_exports(wrapped(name, kind) if kind else whole(name))


def pickling(name):
    new = task(3).new
    for model in (whole(name), *(wrapped(name, kind) for kind in WRAPPERS)):
        loaded = pickle.loads(pickle.dumps(model))
        assert_array_equal(loaded.predict(new), model.predict(new))
        same(loaded.predict_proba(new), model.predict_proba(new))


def prune(name):
    new, pruned = task(3).new, copy.deepcopy(whole(name)).prune()
    same(pruned.predict_support(new), whole(name).predict_support(new))
    assert len(pruned.estimators_) <= (3 if name == "GreedySelection" else 4)


def refit_rule(name):
    t = task(3)
    combiner = t.combiner(name).fit(t.new, t.truth).refit_rule(t.X, t.y)
    same(combiner.predict_support(t.new), whole(name).predict_support(t.new))


def partial_fit(name):
    t = task(3)
    combiner = t.combiner(name)
    for rows in np.split(np.arange(len(t.y)), 2):
        combiner.partial_fit(t.X[rows], t.y[rows], classes=t.classes)
    assert_array_equal(combiner.predict(t.new), whole(name).predict(t.new))


def early_exit(name):
    answers, cost = answers_and_cost(name, lambda c: c.set_params(early_exit=True))
    assert_array_equal(answers, whole(name).predict(task(3).new))
    n_with_a_say = len(copy.deepcopy(whole(name)).prune().estimators_)
    assert (cost == n_with_a_say) == (name in ASKS_ALL)


@dataclass
class Feature:
    title: str
    check: Callable
    refusals: dict = field(default_factory=dict)  # from a rule to its way out
    remarks: dict = field(default_factory=dict)  # for rules that gain nothing by it


#: For each way out, what the table says and what the error must say.
WAYS_OUT = {
    "use `Auto`": "Auto",
    "use `LearnedSoftVote`": "use LearnedSoftVote",
    "use `refit_rule`": "call refit_rule",
}


def use(way_out, names):
    return dict.fromkeys(names, f"use `{way_out}`")


NEEDS_X = use("LearnedSoftVote", ["LocalSoftVote"])
NOT_ON_LABELS = use("Auto", ON_NUMBERS)
NOT_EXPORTED = use("Auto", RULES.keys() - EXPORTS)
TABLES = {
    "Inputs": [
        Feature("members to fit", members_to_fit),
        Feature("trained members", trained_members),
        Feature("stored labels", stored_labels, NOT_ON_LABELS),
        Feature(
            "stored probabilities",
            stored_probabilities,
            use("Auto", ON_LABELS) | NEEDS_X,
        ),
        Feature(
            "stored scores", stored_scores, use("Auto", ON_LABELS | ON_PROBABILITIES)
        ),
        Feature('`"precomputed_binary"`', binary_columns, NEEDS_X),
        Feature("`VoteTable`", vote_table, NOT_ON_LABELS),
        Feature(
            "confidences",
            confidences,
            NOT_ON_LABELS,
            dict.fromkeys(ON_LABELS, "labels only"),
        ),
    ],
    "Wrappers": [
        Feature("tuned", tuned),
        Feature("certified", certified),
        Feature("cost", least_cost),
        Feature("cascade", cascade_around(None)),
        Feature("cascade on a budget", cascade_on_a_budget),
        *(Feature(f"cascade around {kind}", cascade_around(kind)) for kind in WRAPPERS),
    ],
    "Inspection": [
        Feature("report", report),
        Feature("report with `reference`", report_of_changes),
        Feature("`explain`", explanation),
        Feature("`item_table`", item_table),
        Feature("`member_table`", member_table),
        Feature("`compare_rules`", comparison),
    ],
    "Saving and updating": [
        Feature("pickle", pickling),
        Feature("ONNX", onnx_of(None), NOT_EXPORTED),
        *(Feature(f"ONNX of {kind}", onnx_of(kind), NOT_EXPORTED) for kind in WRAPPERS),
        Feature("`prune`", prune),
        Feature("`refit_rule`", refit_rule),
        Feature(
            "`partial_fit`", partial_fit, use("refit_rule", RULES.keys() - IN_BATCHES)
        ),
        Feature("`early_exit`", early_exit, {}, dict.fromkeys(ASKS_ALL, "asks all")),
    ],
}

#: Rules differ in these, so each is tried, and not one of each kind.
SHOWN = TABLES["Inputs"], TABLES["Saving and updating"]
CELLS = [
    pytest.param(feature, name, id=f"{feature.title}-{name}")
    for features in TABLES.values()
    for feature in features
    for name in (RULES if features in SHOWN else KINDS)
]


@pytest.mark.parametrize(("feature", "name"), CELLS)
def test_a_cell(feature, name):
    if name not in feature.refusals:
        feature.check(name)
        return
    with pytest.raises((ValueError, TypeError, AttributeError)) as refusal:
        feature.check(name)
    words = f"{refusal.value} {refusal.value.__cause__}"
    assert WAYS_OUT[feature.refusals[name]] in words


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_stack_of_wrappers_on_sparse_votes_can_be_inspected(kind):
    t = task(3)
    seen, new = map(VoteTable.from_wide, with_gaps(t)[1])
    inner = WRAPPERS[kind](Combiner("precomputed", rules.Auto(), cv=FOLDS))
    cascade = CascadeClassifier(inner, max_changed=0, random_state=0).fit(seen, t.y)
    answers = cascade.estimator_.predict(with_gaps(t)[1][1])
    assert_array_equal(pickle.loads(pickle.dumps(cascade)).predict(new), answers)
    assert_array_equal(inspection.explain(cascade, new).to_dict()["answer"], answers)
    assert_array_equal(inspection.item_table(cascade, new)["answer"], answers)
    found = inspection.ensemble_report(cascade, new, t.truth).to_dict()
    same(found["coverage"], np.mean(answers != REJECT))


def test_a_cascade_goes_outside_and_exports_what_is_inside():
    t = task(3)
    cascade = CascadeClassifier(t.combiner("Vote"), random_state=0)
    for wrap in WRAPPERS.values():
        with pytest.raises(ValueError, match=r"CascadeClassifier\(\w+\(combiner"):
            wrap(cascade).fit(t.X, t.y)
    pytest.importorskip("skl2onnx", exc_type=ImportError)
    with pytest.raises(ValueError, match="export its estimator_"):
        to_onnx(cascade.fit(t.X, t.y), t.new)
    assert_exports(cascade.estimator_)


def test_every_public_rule_has_a_row():
    assert RULES.keys() - {"your own"} == {*rules.__all__} - {"Rule", "Outputs"}


def as_markdown():
    """List the features that some rule refuses, or gains nothing by."""
    rows = [["Feature", "Rules that it serves", "Other rules"], ["---"] * 3]
    for feature in (feature for features in SHOWN for feature in features):
        others = feature.refusals | feature.remarks
        if others and not feature.title.startswith("ONNX of"):
            served = [name for name in rules.__all__ if name in RULES.keys() - others]
            names = ", ".join(f"`{name}`" for name in served)
            if len(others) == 1:
                names = f"all but `{next(iter(others))}`"
            rows.append(
                [feature.title, names, ", or ".join(sorted({*others.values()}))]
            )
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def test_the_manual_has_this_table():
    page = (Path(__file__).parents[1] / "docs/compatibility.md").read_text("utf-8")
    assert as_markdown() in page


@pytest.mark.parametrize(
    "fit",
    [
        lambda combiner, X, y: combiner.fit(X, y),
        *(lambda c, X, y, wrap=wrap: wrap(c).fit(X, y) for wrap in WRAPPERS.values()),
        lambda combiner, X, y: CascadeClassifier(combiner).fit(X, y),
        inspection.compare_rules,
    ],
    ids=["combiner", *WRAPPERS, "cascade", "compare_rules"],
)
def test_other_tasks_are_sent_elsewhere(fit):
    t = task(3)
    regressors = [("a", LinearRegression()), ("b", LinearRegression())]
    for combiner, y, way_out in [
        (Combiner(regressors, rules.Auto()), t.y, "VotingRegressor"),
        (t.combiner("Auto"), t.X[:, 0], "VotingRegressor"),
        (t.combiner("Auto"), t.X > 0, "one combiner for each"),
        (t.combiner("Auto"), [[0, 1], [2]] * 80, "one combiner for each"),
    ]:
        with pytest.raises(ValueError, match=f"out of scope.*{way_out}"):
            fit(combiner, t.X, y)


if __name__ == "__main__":
    print(as_markdown())
