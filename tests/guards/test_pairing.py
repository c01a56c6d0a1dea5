"""Stored outputs whose columns or rows do not go with y are refused, and no others."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline

from skcombine import (
    BordaCombiner,
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    FreeFormCombiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VoteTable,
    VotingCombiner,
    inspection,
    rules,
)
from skcombine.metrics import make_reject_scorer
from skcombine.theory import simulate_votes

pytestmark = pytest.mark.filterwarnings("error")


def probabilities(n_classes, n_rows=600, skill=3.0, n_members=3):
    """Give (rows, members, classes) probabilities, and each row's true column."""
    random = np.random.default_rng(0)
    truth = random.integers(n_classes, size=n_rows)
    noise = random.normal(size=(n_rows, n_members, n_classes))
    logits = skill * np.eye(n_classes)[truth, None] + noise
    return special.softmax(logits, axis=2), truth


@pytest.mark.parametrize("combiner", [Combiner, SoftVoteCombiner, BordaCombiner])
@pytest.mark.parametrize(
    "order", [["low", "medium", "high"], [*map(str, range(12))], ["yes", "no"]], ids=len
)
def test_columns_in_another_order_than_the_classes(combiner, order):
    X, truth = probabilities(len(order), skill=2.5)
    y = np.array(order)[truth]
    with pytest.raises(ValueError, match=f"far better as {str(order)[1:-1]}"):
        combiner("precomputed").fit(X, y)
    in_order = X[:, :, np.argsort(order)]
    names = [f"{member}_{label}" for member in "abc" for label in order]
    named = pd.DataFrame(X.reshape(len(X), -1), columns=names)
    for table in (in_order, named):
        assert combiner("precomputed").fit(table, y).score(table, y) > 0.9


@pytest.mark.parametrize("n_classes", [2, 3])
def test_members_and_classes_the_wrong_way_round(n_classes):
    proba, y = probabilities(n_classes, n_members=n_classes)
    cells = list(np.ndindex(n_classes, n_classes))

    def named(form):
        return pd.DataFrame({form.format(m=m, c=c): proba[:, m, c] for m, c in cells})

    for X in named("prob_{c}_fold_{m}"), named("pred_{c}_{m}"), proba.swapaxes(1, 2):
        with pytest.raises(ValueError, match="the wrong way round"):
            Combiner("precomputed").fit(X, y)
    X = named("fold_{m}_class_{c}")
    expected = Combiner("precomputed").fit(proba, y).predict_proba(proba)
    assert np.allclose(Combiner("precomputed").fit(X, y).predict_proba(X), expected)


def test_unnamed_columns_that_go_class_after_class():
    proba, y = probabilities(2)
    with pytest.raises(ValueError, match="the wrong way round"):
        SoftVoteCombiner("precomputed").fit(proba.swapaxes(1, 2).reshape(-1, 6), y)


@pytest.mark.parametrize("wrapper", [CertifiedAlphaClassifier, LeastCostClassifierCV])
def test_flipped_columns_for_a_wrapper_around_a_frozen_combiner(wrapper):
    proba, y = probabilities(2)
    frozen = FrozenEstimator(Combiner("precomputed").fit(proba, y))
    with pytest.raises(ValueError, match="y contradicts the scores"):
        wrapper(frozen).fit(proba[:, :, ::-1], y)


def test_one_member_in_another_order_is_named_among_gaps():
    X, y = probabilities(4, skill=2)
    X[:, 1] = X[:, 1, [0, 2, 1, 3]]
    X[::5, 1] = X[:, 2] = np.nan
    with (
        pytest.warns(UserWarning, match="no usable vote from 'x2'"),
        pytest.raises(ValueError, match=r"member 'x1'.* as 0.0, 2.0, 1.0, 3.0"),
    ):
        Combiner("precomputed").fit(X, np.where(np.arange(600) % 3, y, np.nan))


def test_the_other_class_of_a_rare_one():
    y = np.arange(20_000) < 6
    risk = np.random.default_rng(0).uniform(0, 0.2, (20_000, 3)) + 0.05 * y[:, None]
    with pytest.raises(ValueError, match="1 minus"):
        SoftVoteCombiner("precomputed_binary").fit(1 - risk, y)
    # These too are wrong on nearly every row, but they rank the rows rightly.
    SoftVoteCombiner("precomputed_binary").fit(0.6 + risk, y)


def test_members_that_are_only_bad_are_not_refused():
    blend = SoftVoteCombiner("precomputed")
    SoftVoteCombiner("precomputed", classes=range(300)).fit(
        *probabilities(300, skill=0)
    )
    X, y = probabilities(2, skill=2)
    X[:, 0] = X[:, 0, ::-1]  # a judge can be fooled on most rows
    blend.fit(X, y)
    X, grade = probabilities(5, 3000, skill=2)
    X[:, :, 3] += X[:, :, 4]
    X[:, :, 4] = 1e-9
    blend.fit(np.roll(X, 1, axis=2), grade)  # each grades one step too high
    for n_classes in 3, 5:
        X, y = probabilities(n_classes)
        X[:, 0] = (1 - X[:, 0]) / (n_classes - 1)  # wrong, but in no one direction
        assert Combiner("precomputed").fit(X, y).score(X, y) > 0.95


VOTES, TRUTH = simulate_votes([0.85, 0.8, 0.75], 300, random_state=0)
IDS = [f"item {n}" for n in range(300)]
WIDE = pd.DataFrame(VOTES, IDS, ["a", "b", "c"])
SHUFFLED = pd.Series(TRUTH, IDS).sample(frac=1, random_state=0)


def vote():
    return VotingCombiner("precomputed", classes=[0, 1])


def fitted():
    return Combiner("precomputed").fit(WIDE, TRUTH)


USES = {
    "fit": lambda X, y: Combiner("precomputed").fit(X, y),
    "a step": lambda X, y: make_pipeline("passthrough", vote()).fit(X, y),
    "partial_fit": lambda X, y: vote().partial_fit(X, y),
    "refit_rule": lambda X, y: fitted().refit_rule(X, y),
    "score": lambda X, y: fitted().score(X, y),
    "scorer": lambda X, y: make_reject_scorer(reject_cost=0.3)(fitted(), X, y),
    "tuned": lambda X, y: TunedAlphaClassifierCV(vote(), reject_cost=0.3).fit(X, y),
    "cost": lambda X, y: LeastCostClassifierCV(vote()).fit(X, y),
    "certified": lambda X, y: CertifiedAlphaClassifier(
        FrozenEstimator(fitted()), max_error=0.3
    ).fit(X, y),
    "cascade": lambda X, y: CascadeClassifier(
        FrozenEstimator(fitted()), max_changed=0.1
    ).fit(X, y),
    "compare": lambda X, y: inspection.compare_rules(
        vote(), X, y, rules=[rules.Vote()]
    ),
    "report": lambda X, y: inspection.ensemble_report(fitted(), X, y),
    "items": lambda X, y: inspection.item_table(fitted(), X, y),
    "members": lambda X, y: inspection.member_table(fitted(), X, y),
    "rate": lambda X, y: inspection.estimate_rate(X, y, label=1),
    "mean": inspection.estimate_mean,
}


@pytest.mark.parametrize("use", USES)
def test_labels_in_another_order_are_refused_everywhere(use):
    table = VoteTable.from_wide(WIDE)
    for X, aligned in (WIDE, SHUFFLED.loc[WIDE.index]), (table, table.align(SHUFFLED)):
        with pytest.raises(ValueError, match=r"y.loc\[X.index\].*VoteTable.align"):
            USES[use](X, SHUFFLED)
        USES[use](X, aligned)


def test_labels_in_another_order_within_a_fold():
    with pytest.raises(ValueError, match="far better by its index"):
        cross_val_score(vote(), WIDE, SHUFFLED, error_score="raise")


@pytest.mark.parametrize(
    "container", [np.asarray, lambda X: pl.DataFrame(X.reshape(600, -1))]
)
def test_rows_without_ids_are_known_by_position(container):
    X, truth = probabilities(10)
    y = pd.Series(truth).where(np.arange(600) % 2 == 0).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="sort_index"):
        SoftVoteCombiner("precomputed").fit(container(X), y)
    SoftVoteCombiner("precomputed").fit(container(X), y.sort_index())


def test_keyword_rules_in_another_order():
    keywords = WIDE.where(WIDE == [0, 1, 1])
    with pytest.raises(ValueError, match="by its index"):
        vote().fit(keywords, SHUFFLED)


def test_some_rows_in_another_order():
    y = pd.Series(TRUTH, IDS).iloc[[*range(200), *range(299, 199, -1)]]
    with pytest.raises(ValueError, match="by its index"):
        vote().fit(WIDE, y)


def test_an_index_with_its_levels_in_another_order():
    long = WIDE.rename_axis("photo").reset_index().melt("photo").assign(batch="may")
    votes = VoteTable.from_long(
        long, item=["batch", "photo"], member="variable", label="value"
    )
    y = pd.concat({"may": SHUFFLED}).swaplevel()
    with pytest.raises(ValueError, match="by its index"):
        vote().fit(votes, y)


def test_scores_and_free_form_answers_in_another_order():
    random = np.random.default_rng(0)
    truth = pd.Series(random.normal(size=300), IDS)
    scores = 10 * truth + random.normal(0, 5, 300)
    with pytest.raises(ValueError, match="by its index"):
        inspection.estimate_mean(scores, truth[::-1])
    answers = pd.DataFrame({"a": IDS, "b": IDS, "c": "Paris"}, IDS)
    model = FreeFormCombiner("precomputed").fit(answers)
    with pytest.raises(ValueError, match="by its index"):
        model.score(answers, answers["a"][::-1])


@pytest.mark.parametrize("accuracy", [0.5, 0.8])
@pytest.mark.parametrize("seed", range(5))
def test_an_index_that_means_nothing_is_passed_over(accuracy, seed):
    votes, truth = simulate_votes([accuracy] * 3, 400, random_state=seed)
    y = pd.Series(truth).sort_values()
    X, _, y, _ = train_test_split(votes[y.index], y, random_state=seed)
    for table in (X, pd.DataFrame(X), VoteTable.from_wide(X)):
        vote().fit(table, y).score(table, y.set_axis(y.index % 7))
