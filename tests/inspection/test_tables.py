import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcombine import Combiner, SoftVoteCombiner, VoteTable, VotingCombiner, rules
from skcombine.exceptions import QualityWarning
from skcombine.inspection import ensemble_report, item_table, member_table


def crowd(n_items=600, rare=0.25):
    """Four honest raters, a constant one, a random one and a contrary one."""
    rng = np.random.default_rng(0)
    y = 1 * (rng.random(n_items) < rare)
    rights = rng.random((n_items, 7)) < [0.95, 0.9, 0.85, 0.8, 1, 0.5, 0.1]
    votes = np.where(rights, y[:, None], 1 - y[:, None]).astype(float)
    votes[:, 4] = 0
    votes[rng.random(votes.shape) < 0.2] = np.nan
    return pd.DataFrame(votes, np.arange(n_items) + 100, range(10, 17)), y


def keywords():
    rng = np.random.default_rng(0)
    y, named = rng.integers(2, size=800), np.array([0, 0, 1, 1])
    fires = rng.random((800, 4)) < np.where(y[:, None] == named, 0.4, 0.05)
    return np.where(fires, named, np.nan), y


def vote_on(X, **arguments):
    return VotingCombiner("precomputed", classes=[0, 1], **arguments).fit(X)


def as_long(wide):
    long = wide.rename_axis("item").reset_index().melt("item", var_name="rater")
    long = long.astype({"rater": int})
    return VoteTable.from_long(long, item="item", member="rater", label="value")


def test_items_by_hand():
    X = [[0, 0, 1], [1, None, None], [None, None, None], [0, 0, 0]]
    assert item_table(vote_on(X[:2]), X, [None, np.nan, None, 1.0]) == {
        "item": [0, 1, 2, 3],
        "answer": [0, 1, None, 1],
        "support": pytest.approx([2 / 3, 1 / 3, 0, 1]),
        "n_votes": [3, 1, 0, 3],
        "source": ["votes", "votes", "votes", "label"],
        "priority": pytest.approx([2 / 5 / 3, 1 / 3, 1, 0]),
    }


def test_items_follow_a_posterior_and_its_abstentions():
    X, _ = crowd()
    model = Combiner("precomputed", rules.DawidSkene(), classes=[0, 1], alpha=0.9)
    items, top = item_table(model.fit(X), X), model.predict_proba(X).max(axis=1)
    assert items["answer"] == model.predict(X).tolist()
    assert -1 in items["answer"]
    np.testing.assert_allclose(items["priority"], (1 - top) / X.count(axis=1))


@pytest.mark.parametrize("read", [pd.DataFrame, VoteTable.from_wide, as_long])
def test_ids_come_back_as_given(read):
    wide, _ = crowd(50)
    model = vote_on(X := read(wide))
    assert item_table(model, X)["item"] == [*range(100, 150)]
    assert member_table(model, X)["member"] == [*range(10, 17)]


def test_members_of_a_later_table_are_matched_by_id():
    wide, y = crowd()
    later = as_long(wide[[12, 10]].assign(new=y).rename(columns={"new": 99}))
    members = member_table(vote_on(as_long(wide)), later, y)
    assert members["member"] == [12, 10, 99]
    assert members["n_votes"] == [wide[12].count(), wide[10].count(), 600]


def test_members_by_labels_match_scikit_learn():
    X, y = crowd()
    members = pd.DataFrame(member_table(vote_on(X), X, y)).set_index("member")
    for name, votes in X.items():
        true, cast = y[votes.notna()], votes.dropna()
        youden = recall_score(true, cast, average=None).sum() - 1
        others = X.drop(columns=name).loc[cast.index]
        agreement = others.eq(cast, axis=0).sum().sum() / others.count().sum()
        expected = [len(cast), len(cast), np.mean(true == cast), agreement, youden]
        assert members.loc[name].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("labelled", ["none", "few", "doubtful"])
def test_estimates_are_near_the_truth(labelled):
    X, y = crowd()
    doubt = (X[[10, 11, 12, 13]].mean(axis=1) - 0.5).abs().to_numpy().argsort()
    rows = {"none": [], "few": range(15), "doubtful": doubt[:80]}[labelled]
    some = np.where(np.isin(np.arange(len(y)), rows), y, np.nan)
    found, exact = (member_table(vote_on(X), X, labels) for labels in (some, y))
    for column in "accuracy", "informativeness":
        np.testing.assert_allclose(found[column], exact[column], atol=0.07)


def test_busy_and_rare_raters_who_share_their_errors_are_on_one_scale():
    rng = np.random.default_rng(0)
    y, is_hard = rng.integers(2, size=4000), rng.random((4000, 1)) < 0.2
    is_right = (rng.random((4000, 45)) < 0.92) ^ is_hard  # 75% of the time
    X = np.where(is_right, y[:, None], 1.0 - y[:, None])
    X[rng.random(X.shape) > np.repeat([0.5, 0.04], [5, 40])] = np.nan
    found = member_table(vote_on(X), X, np.where(np.arange(4000) < 400, y, np.nan))
    assert found["n_labelled"] == np.isfinite(X[:400]).sum(axis=0).tolist()
    for column, true, slack in ("accuracy", 0.75, 0.04), ("informativeness", 0.5, 0.08):
        busy, rare = np.mean(found[column][:5]), np.mean(found[column][5:])
        assert abs(busy - rare) < slack
        assert abs(rare - true) < 1.5 * slack


def test_a_fully_labelled_member_keeps_its_accuracy_and_a_constant_one_says_nothing():
    X, y = crowd()
    X.iloc[100:, 1] = np.nan
    found = member_table(vote_on(X), X, np.where(np.arange(600) < 100, y, np.nan))
    assert found["accuracy"][1] == pytest.approx((X[11] == y).sum() / X[11].count())
    assert found["informativeness"][4] == pytest.approx(0, abs=1e-9)


def test_votes_that_nothing_checks_show_nothing():
    X = [[0, None], [None, 1], [1, None]]
    members = member_table(vote_on(X), X)
    assert members["accuracy"] == members["agreement"] == [None, None]


def test_keyword_rules_are_judged_by_the_rows_they_pick():
    X, y = keywords()
    assert min(member_table(vote_on(X), X, y)["informativeness"]) > 0.6
    with pytest.warns(QualityWarning, match="keyword rules") as caught:
        assert member_table(vote_on(X), X)["accuracy"] == [None] * 4
    assert len(caught) == 1


def test_too_many_classes_to_estimate():
    X = np.arange(3000).repeat(3).reshape(-1, 3)
    model = VotingCombiner("precomputed", classes=range(3000)).fit(X)
    with pytest.warns(QualityWarning, match="too many classes"):
        assert member_table(model, X)["accuracy"] == [None] * 3
    tracemalloc.start()
    assert member_table(model, X, X[:, 0])["informativeness"] == [1, 1, 1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2


@pytest.mark.parametrize(
    "rule", [rules.Vote([2, 1, 1]), rules.WeightedVote()], ids=repr
)
def test_items_of_many_classes_take_no_table_of_them_all(rule):
    y = np.arange(4000)
    X = np.column_stack([y, y, np.where(y % 2, y, 0)])
    model = Combiner("precomputed", rule, classes=y).fit(X, np.where(y % 5, y, y[::-1]))
    tracemalloc.start()
    items = item_table(model, X[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4000 * len(model.classes_)
    assert items["support"][:9] == pytest.approx(
        model.predict_support(X[:-10:-1]).max(1)
    )
    top = model.predict_proba(X[:-10:-1]).max(axis=1)
    if type(rule) is rules.Vote:
        top = (3 * top + 1) / (3 + len(model.classes_))
    assert items["priority"][:9] == pytest.approx((1 - top) / 3)


def test_live_members_in_a_pipeline():
    X, y = load_iris(return_X_y=True, as_frame=True)
    members = [("linear", LogisticRegression()), ("bayes", GaussianNB())]
    model = make_pipeline(StandardScaler(), SoftVoteCombiner(members)).fit(X, y)
    items = item_table(model, X[::-2])
    assert items["item"] == [*range(149, 0, -2)]
    assert items["answer"] == model.predict(X[::-2]).tolist()
    table = member_table(model, X, y)
    assert table["member"] == ["linear", "bayes"]
    assert table["accuracy"][1] == pytest.approx(GaussianNB().fit(X, y).score(X, y))


@pytest.mark.parametrize("table", [item_table, member_table])
@pytest.mark.parametrize(
    ("y", "message"),
    [([0, -1], "y has -1 on 1"), ({0: 1}, "align"), ([0], "align")],
)
def test_bad_labels(table, y, message):
    X = VoteTable.from_wide([[0, 1], [1, 1]])
    with pytest.raises(ValueError, match=message):
        table(vote_on(X), X, y)


def accused(model, X, y=None):
    return ensemble_report(model, X, y).to_dict()["uninformative"]


@pytest.mark.parametrize("n_labels", [0, 50, 1500])
def test_report_names_the_constant_and_the_random_rater(n_labels):
    X, y = crowd(1500)
    y = np.where(np.arange(1500) % 30 < n_labels / 50, y, np.nan) if n_labels else None
    assert accused(vote_on(X), X, y) == ["14", "15"]
    assert ": '14', '15'. See" in " ".join(
        str(ensemble_report(vote_on(X), X, y)).split()
    )


def test_report_spares_members_that_had_no_chance_to_show_their_worth():
    for X, y in crowd(25), crowd(300, rare=0.01), keywords():
        assert accused(vote_on(X), X, y) == []
    X, y = crowd()
    assert (
        accused(vote_on(X[[10, 15]]), X[[10, 15]]) == []
    )  # either may be the good one


def test_report_spares_a_keyword_rule_among_raters_and_swapped_classes():
    X, y = crowd()
    X[14] = np.where(X[11] == 1, 1, np.nan)
    assert accused(vote_on(X), X, y) == ["15"]
    y = np.arange(900) % 3
    X = np.c_[y, y, np.array([0, 2, 1])[y]]
    assert accused(VotingCombiner("precomputed", classes=range(3)).fit(X), X, y) == []


def test_report_spares_a_keyword_rule_that_only_weak_raters_bear_out():
    rng = np.random.default_rng(35)
    y = rng.integers(4, size=1000)
    is_right = rng.random((1000, 4)) < 0.6
    X = np.where(is_right, y[:, None], rng.integers(4, size=(1000, 4))).astype(float)
    X[:, 0] = np.where(rng.random(1000) < np.where(y == 1, 0.6, 0.3), 1, np.nan)
    X[:, 1] = np.where(rng.random(1000) < 0.5, 0, np.nan)
    assert "x0" not in accused(
        VotingCombiner("precomputed", classes=range(4)).fit(X), X
    )


def test_report_spares_probabilities_that_never_cross_a_half():
    _, y = crowd()
    X = np.c_[0.1 + 0.3 * y, 0.1 + 0.8 * y]
    model = SoftVoteCombiner("precomputed_binary", classes=[0, 1]).fit(X)
    assert accused(model, X, y) == []


@pytest.mark.parametrize("form", ["{}.0", " r{}", "r\u00a0{}", "e\u0301{}"])
@pytest.mark.parametrize("item", ["photo", ["batch", "photo"]])
def test_text_ids_join_back_as_they_were_spelled(form, item):
    ids = [form.format(n) for n in range(3)]
    frame = pd.DataFrame(
        [("may", photo, rater, "cat") for photo in ids for rater in ids],
        columns=["batch", "photo", "rater", "answer"],
    )
    votes = VoteTable.from_long(frame, item=item, member="rater", label="answer")[::-1]
    vote = VotingCombiner("precomputed", classes=["cat", "dog"]).fit(votes)
    items = ids if item == "photo" else [("may", photo) for photo in ids]
    assert item_table(vote, votes)["item"] == items[::-1]
    assert member_table(vote, votes, ["cat"] * 3)["member"] == ids
