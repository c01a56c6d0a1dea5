"""Write the stored estimators of the current format."""

import json
import pickle
from pathlib import Path

import numpy as np

from skcombine import (
    BordaCombiner,
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    FreeFormCombiner,
    LabelEncodedClassifier,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine._core.label_encoded import LabelEncodedStep
from skcombine.metrics import make_reject_scorer
from tests.pickles.members import Nearest

FORMAT = VotingCombiner([]).__getstate__()["_format_version"]


def cases():
    """Give each (name, fitted estimator, rows to ask it about, their labels)."""
    random = np.random.default_rng(0)
    codes = np.arange(120) % 3
    X = (codes[:, None] + random.normal(0, [0.3, 0.6, 0.9], (120, 3))).round(2)
    y = np.array(["a", "b", "c"])[codes]
    members = [(f"m{column}", Nearest(column)) for column in range(3)]
    live = {
        "voting": VotingCombiner(
            [*members, ("out", "drop")], weights=[2, 1, 1, 1], tie_break="prior"
        ),
        "weighted": WeightedVoteCombiner(members, alpha=0.8, early_exit=True),
        "bayes": NaiveBayesCombiner(members, calibration="discount", alpha={"b": 0.9}),
        "borda": BordaCombiner(members, alpha=0.8),
        "soft": SoftVoteCombiner(members, rule="product"),
        "soft-learned": SoftVoteCombiner(members, rule="learned", alpha=0.8),
        "tuned": TunedAlphaClassifierCV(VotingCombiner(members), reject_cost=0.2),
        "certified": CertifiedAlphaClassifier(
            SoftVoteCombiner(members), max_error=0.3, random_state=0
        ),
        "combiner": Combiner(members, rules.NaiveBayes(smoothing=1), alpha=0.8),
        "least-cost": LeastCostClassifierCV(
            SoftVoteCombiner(members), error_cost={"a": 3}, min_coverage=0.8
        ),
        "patterns": Combiner(members, rules.BehaviorKnowledgeSpace()),
        "templates": Combiner(members, rules.DecisionTemplates()),
        "greedy": Combiner(members, rules.GreedySelection()),
        "stack": Combiner(members, rules.Stack(Nearest(0))),
        "local": Combiner(members, rules.LocalSoftVote(n_neighbors=5)),
        "cascade": CascadeClassifier(
            SoftVoteCombiner(members, alpha=0.6), max_changed=0.1, random_state=0
        ),
        "label-encoded": LabelEncodedClassifier(Nearest(0)),
        # What stands in for XGBoost within a member, here around a stable classifier.
        "label-encoded-step": LabelEncodedStep(Nearest(0)),
    }
    for name, estimator in live.items():
        yield name, estimator.fit(X, y), X[:15], y[:15]
    votes = np.where(random.random(X.shape) < 0.3, np.nan, X.round().clip(0, 2))
    for name, estimator in {
        "voting-stored": VotingCombiner(
            "precomputed", alpha="majority", share_of="cast"
        ),
        "crowd": Combiner("precomputed", rules.DawidSkene()),
        "median": Combiner("precomputed", rules.MedianVote()),
        "bayes-silence": NaiveBayesCombiner(
            "precomputed", silence="evidence", shrink_to="average"
        ),
        "bayes-stored": NaiveBayesCombiner("precomputed", smoothing=0),
    }.items():
        yield name, estimator.fit(votes, codes), votes[:15], codes[:15]
    free_form = FreeFormCombiner("precomputed", weights="learned", alpha=0.6)
    yield "free-form", free_form.fit(votes, codes), votes[:15], codes[:15]
    yield from cascades(random)
    yield from autos(members, X, codes, random)


def autos(members, X, codes, random):
    """Give Auto on probabilities, on scores, and on grades that have gaps."""
    grades = np.where(random.random(X.shape) < 0.2, np.nan, X.round().clip(0, 2))
    for name, (estimators, rows, y) in {
        "auto": (members, X, codes),
        "auto-scores": ("precomputed_binary", X, np.sign(codes)),
        "auto-grades": ("precomputed", grades, codes),
    }.items():
        yield name, Combiner(estimators, rules.Auto()).fit(rows, y), rows[:15], y[:15]


def cascades(random):
    """Give a cascade of each kind, and rows that stop early."""
    codes = np.arange(400) % 3
    X = (codes[:, None] + random.normal(0, np.linspace(0.4, 0.8, 5), (400, 5))).round(2)
    members = [(f"m{column}", Nearest(column)) for column in range(5)]
    for name, (rule, alpha) in {
        "vote": (rules.Vote([2, 1, 1, 1, 1], share_of="cast"), 0.6),
        "weighted": (rules.WeightedVote(calibration="discount"), None),
        "bayes": (rules.NaiveBayes(), 0.8),
        "crowd": (rules.DawidSkene(n_components=1), None),
        "median": (rules.MedianVote(), None),
        "borda": (rules.Borda(), 0.7),
        "product": (rules.SoftVote("product"), None),
        "soft-median": (rules.SoftVote("median"), 0.45),
        "soft-learned": (rules.LearnedSoftVote(), 0.8),
        "greedy": (rules.GreedySelection(n_steps=8), None),
    }.items():
        combiner = Combiner(members, rule, alpha=alpha)
        cascade = CascadeClassifier(combiner, max_changed=0.15, random_state=0)
        yield f"cascade-{name}", cascade.fit(X, codes), X[:90], codes[:90]
    cost_model = LeastCostClassifierCV(
        Combiner(members, rules.SoftVote()), reject_cost=0.2
    )
    for name, (estimator, goal) in {
        "auto": (Combiner(members, rules.Auto()), {"max_changed": 0.15}),
        "budget": (Combiner(members, rules.Vote(), alpha=0.6), {"budget": 2.5}),
        "cost": (cost_model, {"max_changed": 0.15}),
    }.items():
        cascade = CascadeClassifier(estimator, random_state=0, **goal)
        yield f"cascade-{name}", cascade.fit(X, codes), X[:90], codes[:90]


def answers(estimator, scorer, X, y):
    if isinstance(estimator, FreeFormCombiner):  # it has no classes
        return {
            "predict": estimator.predict(X).tolist(),
            "shares": [s for row in estimator.predict_support(X) for s in row.values()],
            "score": estimator.score(X, y),
        }
    found = {
        method: getattr(estimator, method)(X).tolist()
        for method in ("predict", "predict_proba", "predict_support")
        if hasattr(estimator, method)
    }
    return {**found, "score": scorer(estimator, X, y)}


def main():
    folder = Path(__file__).with_name(f"format_{FORMAT}")
    folder.mkdir(exist_ok=True)
    scorer = make_reject_scorer(reject_cost=0.25)
    for name, estimator, X, y in cases():
        if (folder / f"{name}.pickle").exists():  # a released file never changes
            continue
        (folder / f"{name}.pickle").write_bytes(pickle.dumps((estimator, scorer), 4))
        expected = {
            "X": X.tolist(),
            "y": y.tolist(),
            **answers(estimator, scorer, X, y),
        }
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
