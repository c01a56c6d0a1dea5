"""What ensemble_report says has changed since a reference."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcombine import (
    Answer,
    CascadeClassifier,
    Combiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    VoteTable,
    VotingCombiner,
    rules,
)
from skcombine.inspection import ensemble_report


def month(seed, rate=0.4, n_rows=3000, n_members=4):
    """Give each member's probability of class 1, and the truth."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < rate).astype(int)
    noise = 0.5 * rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, n_members))
    return expit(2.4 * (3 * y[:, None] - 1.5 + noise)), y


def soft_vote(**options):
    return SoftVoteCombiner("precomputed_binary", **options).fit(*month(0))


def changes(model, X, reference, y=None):
    return ensemble_report(model, X, y, reference=reference).to_dict()["changes"]


def named(found):
    return {change["member"] for change in found} - {None}


FAULTS = {
    "stuck": lambda own: np.full_like(own, 0.5),
    "missing": lambda own: np.where(np.arange(len(own)) % 4, own, np.nan),
    "noise": lambda own: own[::-1],
    "rescaled": lambda own: own / 2,
}


@pytest.mark.parametrize("n_members", [3, 12])
@pytest.mark.parametrize("fault", FAULTS)
def test_only_the_broken_member_is_named(fault, n_members):
    (old, y), (new, _) = (month(seed, n_members=n_members) for seed in (1, 2))
    new[:, 1] = FAULTS[fault](new[:, 1].copy())
    found = changes(SoftVoteCombiner("precomputed_binary").fit(old, y), new, old)
    assert found[0]["member"] == "x1"
    assert named(found) == {"x1"}


def test_the_values_are_those_of_the_two_batches():
    old, new = month(1)[0], month(2)[0]
    new[:, 0], new[:600, 3] = 0.5, np.nan
    model = soft_vote(alpha=0.8)
    found = {
        (change["member"], change["what"]): (change["before"], change["after"])
        for change in changes(model, new, old)
    }
    abstained = [np.mean(model.predict(X) == model.reject_label_) for X in (old, new)]
    assert found[None, "share of abstentions"] == pytest.approx(abstained)
    assert found["x3", "share of missing outputs"] == pytest.approx((0, 0.2))
    spread = found["x0", "spread of output for '1'"]
    assert spread == pytest.approx((old[:, 0].std(), 0))


def test_when_every_member_has_moved_the_inputs_are_blamed():
    old, new = month(1)[0], month(2)[0] / 2 + 0.25
    report = ensemble_report(soft_vote(), new, reference=old)
    first, *others = report.to_dict()["changes"]
    assert (first["member"], first["after"]) == (None, 1)
    assert named(others) == {"x0", "x1", "x2", "x3"}
    assert "look first at the inputs" in " ".join(str(report).split())


def test_a_member_that_stops_finding_a_rare_class():
    old, new = ((month(seed, 0.01)[0] > 0.95).astype(int) for seed in (1, 2))
    new[:, 2] = 0
    assert named(
        changes(VotingCombiner("precomputed").fit(old, old[:, 0]), new, old)
    ) == {"x2"}


@pytest.mark.parametrize(("before", "after"), [(0.4, 0.15), (0.02, 0.1)])
def test_a_new_mix_is_not_blamed_on_a_member(before, after):
    (old, y), (new, _) = month(1, before), month(2, after)
    model = SoftVoteCombiner("precomputed_binary").fit(old, y)
    assert [c["what"] for c in changes(model, new, old)] == ["share of answers '1'"]
    new[:, 3] = new[::-1, 3].copy()
    assert named(changes(model, new, old)) == {"x3"}


@pytest.mark.parametrize(("rate", "n_rows"), [(0.4, 1000), (0.01, 1000), (0.2, 25)])
def test_healthy_months_are_quiet(rate, n_rows):
    old, y = month(0, rate, 1000)
    model = SoftVoteCombiner("precomputed_binary", alpha=0.7).fit(old, y)
    months = (month(seed, rate, n_rows)[0] for seed in range(1, 21))
    assert sum(bool(changes(model, new, old)) for new in months) <= 1


def test_a_new_mix_is_not_blamed_on_the_best_member():
    def votes(seed, rate):
        rng = np.random.default_rng(seed)
        is_wrong = rng.random((3000, 4)) < [0, 0.35, 0.35, 0.35]
        return ((rng.random((3000, 1)) < rate) ^ is_wrong).astype(int)

    model = VotingCombiner("precomputed", classes=[0, 1]).fit(old := votes(1, 0.5))
    assert [change["member"] for change in changes(model, votes(2, 0.2), old)] == [None]


def test_a_slight_change_is_left_out_however_many_rows_show_it():
    old, new = month(1, 0.4, 50_000)[0], month(2, 0.43, 50_000)[0]
    assert changes(soft_vote(), new, old) == []


def test_raters_may_come_and_go():
    def ratings(seed, absent):
        votes = month(seed, n_members=20)[0].round()
        votes[np.random.default_rng(seed).random(votes.shape) > 0.3] = np.nan
        return pd.DataFrame(votes).add_prefix("r").drop(columns=absent)

    old, new = VoteTable.from_wide(ratings(1, ["r0", "r1"])), ratings(2, ["r2", "r3"])
    model = VotingCombiner("precomputed", classes=[0, 1]).fit(old)
    assert changes(model, VoteTable.from_wide(new), old) == []
    new["r7"] *= 0
    assert named(changes(model, VoteTable.from_wide(new), old)) == {"r7"}


@pytest.mark.parametrize(("n_silent", "expected"), [(60, []), (600, [(0, 0.2)])])
def test_only_many_rows_with_no_vote_are_a_change(n_silent, expected):
    old, new = (month(seed, n_members=6)[0].round() for seed in (1, 2))
    for votes in old, new:  # half of the raters see each row
        votes[::2, :3] = votes[1::2, 3:] = np.nan
    new[:n_silent] = np.nan
    old, new = VoteTable.from_wide(old), VoteTable.from_wide(new)
    found = changes(VotingCombiner("precomputed", classes=[0, 1]).fit(old), new, old)
    assert [(c["before"], round(c["after"], 9)) for c in found] == expected


def test_a_regular_rater_is_missed_unless_another_has_come():
    old, new = (pd.DataFrame(month(s)[0].round(), columns=[*"abcd"]) for s in (1, 2))
    reference = VoteTable.from_wide(old)
    model = VotingCombiner("precomputed", classes=[0, 1]).fit(reference)
    without = VoteTable.from_wide(new.drop(columns="d"))
    assert named(changes(model, without, reference)) == {"d"}
    replaced = VoteTable.from_wide(new.rename(columns={"d": "e"}))
    assert changes(model, replaced, reference) == []


def test_a_mixed_panel_with_a_rescaled_confidence():
    members = [
        ("label", lambda X: (X[:, 0] > 0.5).astype(int)),
        ("sure", lambda X: [Answer(int(p > 0.5), c) for p, c in X[:, [1, 3]]]),
        (
            "proba",
            make_pipeline(FunctionTransformer(lambda X: X[:, 2:3]), GaussianNB()),
        ),
    ]
    (old, y), (new, _) = month(1, n_rows=800), month(2, n_rows=800)
    model = Combiner(members, rule=rules.Auto()).fit(old, y)
    assert changes(model, new, old) == []
    new[:, 3] *= 100
    first = changes(model, new, old)[0]
    assert (first["member"], first["what"].split()[-1]) == ("sure", "confidence")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: LeastCostClassifierCV(model, error_cost=[[0, 1], [5, 0]]),
        CascadeClassifier,
    ],
)
def test_wrappers(wrap):
    (old, y), (new, _) = month(1), month(2)
    model = wrap(SoftVoteCombiner("precomputed_binary")).fit(old, y)
    assert changes(model, new, old) == []
    new[:, 2] = 0.5
    assert named(changes(model, new, old)) == {"x2"}


def test_unlabelled_rows_count_and_each_row_is_asked_about_once():
    asked = []

    def first(X):
        asked.append(len(X))
        return [None if np.isnan(p) else int(p > 0.5) for p in X[:, 0]]

    (old, y), (new, truth) = month(1), month(2)
    members = [("first", first), ("second", lambda X: (X[:, 1] > 0.5).astype(int))]
    model = VotingCombiner(members).fit(old, y)
    new[1500:, 0] = np.nan
    asked.clear()
    found = changes(model, new, old, np.where(np.arange(3000) < 100, truth, None))
    assert sum(asked) == 6000
    assert (found[0]["member"], found[0]["after"]) == ("first", 0.5)


def test_the_report_opens_with_the_changes_and_names_stay_text():
    old, new = (pd.DataFrame(month(s)[0], columns=["<b>", *"xyz"]) for s in (1, 2))
    model = SoftVoteCombiner("precomputed_binary").fit(old, month(1)[1])
    healthy = ensemble_report(model, new, reference=old)
    assert str(healthy).splitlines()[3].startswith("No change since the reference")
    report = ensemble_report(model, new.assign(**{"<b>": 0.5}), reference=old)
    assert "member <b>." in " ".join(str(report).split("\n\n")[1].split())
    assert "&lt;b&gt;<" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_there_are_no_changes_without_a_reference():
    old = pickle.loads(Path(__file__).with_name("report-0.1.pickle").read_bytes())
    for report in old, ensemble_report(soft_vote(), *month(1, n_rows=50)):
        assert report.to_dict()["changes"] == []
        assert "reference" not in str(report)


@pytest.mark.parametrize("reference", [np.ones((9, 3)), np.ones((0, 4)), "june.csv"])
def test_a_reference_in_another_form(reference):
    with pytest.raises(ValueError, match="reference must be an earlier X"):
        ensemble_report(soft_vote(), month(1)[0], reference=reference)
