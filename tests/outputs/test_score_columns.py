"""Scores are read as their columns say, or refused with the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import Dataset, train
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skcombine import (
    BordaCombiner,
    Combiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
)
from tests.pools import each_score_combiner, noisy_data, pool

pytestmark = pytest.mark.filterwarnings("error")

ROW = [[0.9, 0.1, 0.8, 0.2]]


@each_score_combiner
@pytest.mark.parametrize("classes", [["spam", "ham"], [1, 0], [1, -1], [True, False]])
@pytest.mark.parametrize(
    "form", ["{m}_{k}", "{m}.{k}", "{k}_{m}", "{m}: {k} ", "{m} P({k})", "p_{k}_{m}"]
)
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]])
def test_named_columns(combiner, classes, form, order):
    header = [form.format(m=m, k=str(k).upper()) for m in ("m0", "m1") for k in classes]
    table = pd.DataFrame(ROW, columns=header).iloc[:, order]
    model = combiner("precomputed", classes=classes).fit(table)
    assert model.predict(table).tolist() == classes[:1]
    assert_allclose(model.transform(table), [[0.1, 0.9, 0.2, 0.8]])


@pytest.mark.parametrize(
    ("header", "classes"),
    [
        (pd.MultiIndex.from_product([["a", "b"], ["spam", "ham"]]), ["ham", "spam"]),
        (pd.MultiIndex.from_product([["a", "b"], [1, 0]]).swaplevel(), [0, 1]),
        (["spam", "ham", "spam.1", "ham.1"], ["ham", "spam"]),
        (["aSpam", "aHam", "bSpam", "bHam"], ["ham", "spam"]),
        (["m_0_p1", "m_0_p0", "m_1_p1", "m_1_p0"], [0, 1]),
        (["spam1", "ham1", "spam2", "ham2"], ["ham", "spam"]),
        (["m1spam", "m1ham", "m2spam", "m2ham"], ["ham", "spam"]),
        (["p1_0", "p0_0", "p1_1", "p0_1"], [0, 1]),
        ([f"class_{k}_fold_{m}" for m in (0, 1) for k in (1, 0)], [0, 1]),
        (["m_1.1", "m_1.0", "m_2.1", "m_2.0"], [0, 1]),
    ],
)
def test_other_headers(header, classes):
    table = pd.DataFrame(ROW, columns=header)
    soft = SoftVoteCombiner("precomputed", classes=classes).fit(table)
    assert_allclose(soft.predict_proba(table), [[0.15, 0.85]])


def test_an_array_has_the_columns_that_fit_saw():
    table = pl.DataFrame(ROW, ["a_spam", "a_ham", "b_spam", "b_ham"], orient="row")
    soft = SoftVoteCombiner("precomputed", classes=["ham", "spam"]).fit(table)
    with pytest.warns(
        UserWarning, match=r"valid feature names|taken to be those of fit"
    ):
        assert soft.predict(ROW).tolist() == ["spam"]


@each_score_combiner
def test_a_members_own_frame(combiner):
    def member(X):
        return pd.DataFrame({"spam": [0.9], "ham": [0.1]})

    model = combiner([("a", member)], classes=["spam", "ham"]).fit([[0]])
    assert model.predict([[0]]).tolist() == ["spam"]


@each_score_combiner
def test_unnamed_columns_that_something_contradicts(combiner):
    with pytest.raises(ValueError, match=r"sorted order .* classes=.* another order"):
        combiner("precomputed", classes=["spam", "ham"]).fit(ROW)
    live = combiner([("a", lambda X: [[0.9, 0.1]])], classes=["spam", "ham"]).fit(ROW)
    with pytest.raises(ValueError, match="columns of member 'a' would be read"):
        live.predict(ROW)
    table = pd.DataFrame(ROW, columns=["a_spam", "a_ham", "b_spm", "b_ham"])
    with pytest.raises(ValueError, match="the column 'b_ham' names another class"):
        combiner("precomputed", classes=["ham", "spam"]).fit(table)


@each_score_combiner
def test_one_column_per_member_is_pointed_to_precomputed_binary(combiner):
    positive = np.random.default_rng(0).random((30, 4))
    with pytest.raises(ValueError, match="precomputed_binary"):
        combiner("precomputed", classes=[0, 1]).fit(positive)
    for table in (
        positive[:, :3],
        pd.DataFrame(positive, columns=[*"abcd"]).add_suffix("_1"),
    ):
        with pytest.raises(ValueError, match="precomputed_binary"):
            combiner("precomputed", classes=[0, 1]).fit(table)


def test_precomputed_binary():
    positive = pd.DataFrame({"a": [0.9, 0.2, np.nan], "b": [0.4, 0.1, 0.7]})
    given = {"estimators": "precomputed_binary", "classes": ["ham", "spam"]}
    soft = SoftVoteCombiner(**given).fit(positive)
    assert soft.member_names_ == ["a", "b"]
    assert_allclose(soft.predict_proba(positive)[:, 1], [0.65, 0.15, 0.7])
    votes = VotingCombiner(**given).fit(positive).transform(positive)
    assert votes.tolist() == [["spam", "ham"], ["ham", "ham"], [None, "spam"]]
    soft.fit(positive.add_prefix("ham_spam_"))
    with pytest.raises(ValueError, match=r"_ham_prob' names another.* 1 minus"):
        soft.fit(positive.add_suffix("_ham_prob"))


def test_what_precomputed_binary_refuses():
    soft = SoftVoteCombiner("precomputed_binary", classes=[0, 1])
    with pytest.raises(ValueError, match=r"'x1' has the score 2\.0 .*expit"):
        soft.fit([[0.5, 2]])
    with pytest.raises(ValueError, match="takes two classes"):
        soft.fit([[0.5]], [2])
    with pytest.raises(ValueError, match="neighbouring columns"):
        soft.fit(ROW * 3)
    with pytest.raises(ValueError, match="probability of 1, but"):
        soft.set_params(classes=[1, 0]).fit(ROW)


@each_score_combiner
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_booster_gives_probabilities_from_predict(combiner, n_classes):
    X, y = noisy_data(n_classes=n_classes)
    task = (
        {"objective": "multiclass", "num_class": 3}
        if n_classes == 3
        else {"objective": "binary"}
    )
    booster = train(task | {"verbose": -1, "num_threads": 1}, Dataset(X, y), 3)
    scores = combiner([("a", booster)]).fit(X, y).transform(X)
    assert_allclose(scores[:, -1], booster.predict(X).reshape(len(X), -1)[:, -1])


def test_a_function_that_gives_labels_to_a_soft_vote():
    soft = SoftVoteCombiner([("a", lambda X: [0, 1])]).fit([[0], [1]], [0, 1])
    with pytest.warns(
        UserWarning, match=r"'a' has no predict_proba, and all .* 0 or 1"
    ):
        soft.predict([[0], [1]])


@each_score_combiner
@pytest.mark.parametrize("nest", [lambda m: m, make_pipeline, FrozenEstimator])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_nested_combiners_abstention_is_a_missing_score(combiner, nest, is_tuned):
    X, y = noisy_data()
    inner = VotingCombiner(pool(), alpha="unanimity")
    inner = TunedAlphaClassifierCV(inner, reject_cost=0.35, cv=2) if is_tuned else inner
    abstains = inner.fit(X, y).predict(X) == -1
    scores = (
        combiner([("inner", nest(inner)), ("b", GaussianNB())]).fit(X, y).transform(X)
    )
    assert 0 < abstains.mean() < 1
    assert_array_equal(np.isnan(scores[:, 0]), abstains)
    assert_allclose(scores[~abstains, :3], inner.predict_proba(X)[~abstains])


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, "live"])
def test_a_tie_in_single_precision_is_a_tie(form):
    scores = np.float32([[0.1, 0.9, 0.6, 0.4, 0.8, 0.2]])
    live = [(f"m{i}", lambda X, i=i: X[:, i : i + 2]) for i in (0, 2, 4)]
    members, X = (live, scores) if form == "live" else ("precomputed", form(scores))
    soft = SoftVoteCombiner(members, classes=[0, 1], alpha=0.1).fit(X)
    assert soft.predict(X).tolist() == [-1]
    assert BordaCombiner(members, classes=[0, 1]).fit(X).predict(X).tolist() == [0]


def rare_positives():
    random = np.random.default_rng(0)
    y = (random.random(6000) < 0.05) * 1
    shared = 2 * y + random.normal(0, 0.6, 6000)
    return 1 / (1 + np.exp(3 - shared[:, None] - random.normal(0, 0.8, (6000, 4)))), y


@pytest.mark.parametrize(
    "model",
    [
        SoftVoteCombiner("precomputed_binary", rule="learned"),
        WeightedVoteCombiner("precomputed_binary", calibration="discount"),
    ],
    ids=["soft", "weighted"],
)
def test_a_missing_member_is_close_to_a_refit_without_it(model):
    positive, y = rare_positives()
    positive = np.sqrt(positive)
    without = np.where(np.arange(4) == 0, np.nan, positive)
    missing = model.fit(positive, y).predict_proba(without)[:, 1]
    refit = model.fit(positive[:, 1:], y).predict_proba(positive[:, 1:])[:, 1]
    assert missing.mean() == pytest.approx(refit.mean(), rel=0.1)
    assert np.abs(missing - refit).mean() < 0.012


class Contrary(SoftVoteCombiner):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


def test_a_nested_subclass_keeps_its_own_probabilities():
    X, y = noisy_data()
    inner = Contrary(pool(), alpha=0.6).fit(X, y)
    expected = np.where(inner.predict(X)[:, None] == -1, np.nan, inner.predict_proba(X))
    assert_allclose(SoftVoteCombiner([("a", inner)]).fit(X, y).transform(X), expected)


def out_of_fold(n_rows=600, n_members=7):
    random = np.random.default_rng(0)
    y = random.integers(2, size=n_rows)
    margins = 3 * (y[:, None] - 0.5) + random.normal(size=(n_rows, n_members))
    return pd.DataFrame(1 / (1 + np.exp(-margins))).add_prefix("model_"), y


def test_columns_that_name_the_first_of_two_classes():
    ok, y = out_of_fold()
    y = np.array(["fraud", "ok"])[y]
    fraud = (1 - ok).add_suffix("_fraud")
    blend = Combiner("precomputed_binary", classes=["fraud", "ok"])
    for labels in y, None:
        with pytest.raises(ValueError, match=r"1 minus|1 - X"):
            blend.fit(fraud, labels)
    for table in ok, ok.add_suffix("_ok"), 1 - fraud:  # y bears the last one out
        assert blend.fit(table, y).score(table, y) > 0.99


@pytest.mark.parametrize("classes", [[0, 1], ["0", "1"], ["a", "b"], [False, True]])
def test_a_number_or_a_letter_names_no_class(classes):
    table = pd.DataFrame({"model_0": [0.9], "model_1": [0.7], "model_a": [0.8]})
    soft = SoftVoteCombiner("precomputed_binary", classes=classes).fit(table)
    assert soft.predict(table).tolist() == classes[1:]


@pytest.mark.parametrize("rows", [slice(100), slice(None, None, 5)])
@pytest.mark.parametrize("kind", ["precomputed", "precomputed_binary"])
def test_rows_that_were_left_at_zero(kind, rows):
    table, y = out_of_fold()
    X = np.stack([1 - table, table], axis=2) if kind == "precomputed" else table + 0
    X[rows] = 0
    with pytest.raises(ValueError, match="put NaN there"):
        Combiner(kind).fit(X, y)
    X[rows] = np.nan
    is_kept = np.ones(len(y), bool)
    is_kept[rows] = False
    assert_allclose(
        Combiner(kind).fit(X, y).predict_proba(X[is_kept]),
        Combiner(kind).fit(X[is_kept], y[is_kept]).predict_proba(X[is_kept]),
        atol=0.02,
    )


def test_zeros_that_members_meant_are_read():
    table, y = out_of_fold(n_members=2)
    for X in table.round(), table.round(1), (10 * table).round():
        assert Combiner("precomputed_binary").fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("passenger", np.arange(600)),
        ("passenger", np.random.default_rng(1).permutation(600)),
        ("fold", np.arange(600) % 5),
        ("fold_index", np.arange(600) % 5),
    ],
)
def test_an_id_column_is_no_member(name, values):
    table, y = out_of_fold()
    with pytest.raises(ValueError, match=f"'{name}' of X seems to number the rows"):
        Combiner("precomputed_binary").fit(table.assign(**{name: values}), y)


def test_ranks_and_grades_are_no_ids():
    table, y = out_of_fold()
    table = table.assign(rank=table["model_0"].rank(), grade=table["model_1"] // 0.1)
    table["risk_index"] = table["model_0"] // 0.2
    assert Combiner("precomputed_binary").fit(table, y).score(table, y) > 0.99
