import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skcombine import Combiner, VoteTable, VotingCombiner, WeightedVoteCombiner, rules
from skcombine.inspection import ensemble_report, krippendorff_alpha
from tests.inspection.ensembles import (
    STORED,
    features,
    fit_stored,
    members,
    scores_and_votes,
)
from tests.inspection.report.test_report import sentences


def test_without_labels():
    vote, X, votes, y = fit_stored(STORED[0], alpha=0.4)
    report = ensemble_report(vote, X)
    found = report.to_dict()
    assert found.keys() == ensemble_report(vote, X, y).to_dict().keys()
    assert found["accuracy"] is found["best_member"] is None
    assert found["krippendorff_alpha"] == pytest.approx(krippendorff_alpha(votes))
    assert f"alpha of {found['krippendorff_alpha']:.2f}" in sentences(report)
    assert found["coverage"] == np.mean(vote.predict(X) != "reject")
    for i, member in enumerate(found["members"]):
        rows = [row for row in votes if row[i]]
        same = [row[i] == v for row in rows for v in np.delete(row, i) if v]
        assert (member["n_votes"], member["agreement"]) == (len(rows), np.mean(same))


def test_no_overlap_and_classes_never_answered():
    votes = [[0, None], [None, 0]]
    report = ensemble_report(
        VotingCombiner("precomputed", classes=range(6)).fit(votes), votes
    )
    assert report.to_dict()["krippendorff_alpha"] is None
    assert report.to_dict()["members"][0]["agreement"] is None
    assert "never answered: 1, 2, 3 and 2 more." in sentences(report)


def test_a_vote_table_reports_as_the_dense_table_does():
    _, votes, y = scores_and_votes()
    vote = WeightedVoteCombiner("precomputed").fit(votes, y)
    table, expected = (
        VoteTable.from_wide(votes),
        ensemble_report(vote, votes, y).to_dict(),
    )
    assert ensemble_report(vote, table, y).to_dict() == expected
    grown = VoteTable.from_wide(np.column_stack([votes, y]))
    assert ensemble_report(vote, grown, y).to_dict()["best_member"]["name"] == "x5"


def test_rows_with_no_label_are_left_out_and_counted():
    vote, X, _, y = fit_stored(STORED[0])
    report = ensemble_report(vote, X, [*y[:100], *[None] * 20])
    expected = ensemble_report(vote, X[:100], y[:100]).to_dict()
    assert report.to_dict() == expected | {"n_unlabelled": 20}
    assert "leaves out 20 rows with no true label" in sentences(report)


def test_a_rule_that_reads_x_gets_the_labelled_rows_beside_a_reference():
    X, y = features()
    model = Combiner(members(), rules.LocalSoftVote(), cv=2).fit(X, y)
    some = np.where(np.arange(len(y)) % 3, None, y)
    found = ensemble_report(model, X, some, reference=X).to_dict()
    expected = ensemble_report(model, X[::3], y[::3]).to_dict()
    assert found == expected | {"n_unlabelled": 100}


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_the_best_rater_is_neither_the_busiest_nor_the_luckiest(scoring):
    rng, y = np.random.default_rng(0), np.arange(1000) % 2
    votes = pd.DataFrame(
        {"coin": rng.integers(2, size=1000), "lucky": y, "good": y}, dtype=float
    )
    votes.loc[2:, "lucky"] = votes.loc[60:, "good"] = np.nan
    votes.loc[:2, "good"] = 1 - y[:3]
    vote = VotingCombiner("precomputed").fit(votes, y)
    report = ensemble_report(vote, votes, y, scoring=scoring)
    found, is_right = report.to_dict(), (vote.predict(votes) == y)[:60]
    assert (
        found["best_member"]["name"] == found["best_scoring_member"]["name"] == "good"
    )
    assert found["best_member"]["n_only_ensemble_right"] == is_right[:3].sum()
    assert found["best_member"]["n_only_member_right"] == (~is_right[3:]).sum()
    assert found["best_scoring_member"]["ensemble_score"] == pytest.approx(
        is_right.mean()
    )
    shown = "0.950" if scoring else "95.0%"
    assert f"best member (good), on its 60 rows {shown}" in sentences(report)


def test_a_crowd_takes_memory_by_its_votes_and_its_copy_is_found():
    rng, n_items, n_raters = np.random.default_rng(0), 30_000, 1000
    y, items = rng.integers(3, size=n_items), np.arange(n_items).repeat(3)
    raters = (
        rng.integers(n_raters, size=(n_items, 1)) + np.array([0, 7, 99])
    ) % n_raters
    labels = np.where(
        rng.random(len(items)) < 0.6, y[items], rng.integers(3, size=len(items))
    )
    long = pd.DataFrame({"i": items, "m": raters.ravel(), "l": labels})
    long = pd.concat([long, long[long.m == 5].iloc[1:].assign(m="twin")])
    table = VoteTable.from_long(long, item="i", member="m", label="l")
    vote = VotingCombiner("precomputed").fit(table, y)
    tracemalloc.start()
    report = ensemble_report(vote, table, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_items * n_raters
    assert [pair["members"] for pair in report.to_dict()["near_copies"]] == [
        ["5", "twin"]
    ]
    assert "member, most needed first accuracy votes" in sentences(report)


def test_a_report_pickled_by_the_first_release_still_prints():
    report = pickle.loads(Path(__file__).with_name("report-0.1.pickle").read_bytes())
    assert "score" not in report.to_dict()
    assert "does not beat its best member, x0" in sentences(report)
    assert "x0 100.0% 3 1 50.0%" in sentences(report)
    assert "<table" in report._repr_html_()


@pytest.mark.parametrize("y", [None, [0, 1]])
def test_raters_who_did_not_vote_are_not_ranked(y):
    frame = pd.DataFrame(
        [(n, f"r{2 * n + k}", n % 2) for n in range(20) for k in (0, 1)],
        columns=["item", "rater", "label"],
    )
    votes = VoteTable.from_long(frame, item="item", member="rater", label="label")
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit(votes)
    report = ensemble_report(vote, votes[:2], y)
    assert "leaves out 36 members with no vote" in sentences(report)
    assert "r39" not in str(report)
    assert len(report.to_dict()["members"]) == 40
