import json
import math
import pickle
from html.parser import HTMLParser

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

from skcombine import (
    Combiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.inspection import ensemble_report
from skcombine.theory import simulate_votes
from tests.inspection.ensembles import (
    KINDS,
    STORED,
    WEIGHTS,
    binary_vote,
    features,
    fit_stored,
    members,
    scores_and_votes,
)


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(report._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def sentences(report):
    return " ".join(str(report).split())


def types_in(value):
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    nested = map(types_in, parts) if isinstance(value, dict | list) else []
    return {type(value)}.union(*nested)


@pytest.mark.parametrize("template", STORED, ids=repr)
def test_numbers_match_the_combiners_own_answers(template):
    combiner, X, votes, y = fit_stored(template, alpha=0.45)
    before = X.copy()
    found = ensemble_report(combiner, X, y).to_dict()
    assert_array_equal(X, before)
    assert types_in(found) <= {dict, list, str, int, float, type(None)}
    assert json.loads(json.dumps(found, allow_nan=False)) == found

    answers = combiner.predict(X)
    is_answered = answers != "reject"
    assert found["coverage"] == pytest.approx(is_answered.mean())
    selective = np.mean(answers[is_answered] == y[is_answered])
    assert found["selective_accuracy"] == pytest.approx(selective)

    combiner.set_params(alpha=None)
    assert found["accuracy"] == combiner.score(X, y)
    plain = VotingCombiner("precomputed").fit(votes, y)
    assert found["plain_vote_accuracy"] == plain.score(votes, y)
    anyone = [label in row for label, row in zip(y, votes.tolist(), strict=True)]
    assert found["any_member_accuracy"] == np.mean(anyone)

    for i, member in enumerate(found["members"]):
        cast = [(v, t) for v, t in zip(votes[:, i], y, strict=True) if v is not None]
        n_right = sum(vote == truth for vote, truth in cast)
        assert member["accuracy"] == n_right / len(y)
        assert member["coverage"] == len(cast) / len(y)
        assert member["selective_accuracy"] == n_right / len(cast)
        muted = X.copy()
        muted[:, i] = np.nan
        assert member["ensemble_accuracy_without"] == combiner.score(muted, y)


@pytest.mark.parametrize("kind", [KINDS[0], *KINDS[3:]])
def test_without_a_member_is_a_refit_with_it_dropped(kind):
    X, y = features()
    found = ensemble_report(kind(members()).fit(X, y), X, y).to_dict()
    assert [member["name"] for member in found["members"]] == list(dict(members()))
    for member in found["members"]:
        refit = kind(members()).set_params(**{member["name"]: "drop"}).fit(X, y)
        assert member["ensemble_accuracy_without"] == refit.score(X, y)


def test_every_key_and_value_of_a_small_case():
    oracle = [[1, 1, 1]] * 5 + [[1, 0, 0]] * 3 + [[0, 1, 1], [0, 0, 0]]
    found = ensemble_report(
        *binary_vote(oracle, alpha="unanimity", tie_break="first")
    ).to_dict()
    assert found == {
        "changes": [],
        "uninformative": [],
        "combiner": "VotingCombiner",
        "n_rows": 10,
        "n_classes": 2,
        "wrapper": None,
        "n_unlabelled": 0,
        "n_votes": 30,
        "krippendorff_alpha": pytest.approx(1 - 29 * 8 / (2 * 11 * 19)),
        "scoring": None,
        "score": 0.6,
        "constant_answer": 0,
        "constant_score": 0.5,
        "best_scoring_member": {"name": "x0", "score": 0.8, "ensemble_score": 0.6},
        # Wald's lower end, and from 1 win in 4 the upper end of Clopper and Pearson.
        "gap_interval": pytest.approx(
            [-0.2 - 0.196 * math.sqrt(3.6), 0.4 * (2 * 0.80588 - 1)], abs=1e-5
        ),
        "decision": "alpha",
        "by_cost": None,
        "n_distinct_members": 2,
        "per_class": {
            0: {"n_rows": 5, "n_answers": 4, "recall": 0.6, "coverage": 0.6},
            1: {"n_rows": 5, "n_answers": 2, "recall": 0.4, "coverage": 0.6},
        },
        "accuracy": 0.6,
        "plain_vote_accuracy": 0.6,
        "any_member_accuracy": 0.9,
        "alpha": "unanimity",
        "coverage": 0.6,
        "selective_accuracy": 5 / 6,
        "best_member": {
            "name": "x0",
            "accuracy": 0.8,
            "n_only_ensemble_right": 1,
            "n_only_member_right": 3,
            "p_value": pytest.approx(2 * (1 + 4) / 2**4),
            "adjusted_p_value": 1,
        },
        "majority": {
            "accuracy": 0.6,
            "lower_bound": pytest.approx(0.5),
            "upper_bound": pytest.approx(1),
            "independent_accuracy": pytest.approx(0.36 + 2 * 0.6 * 0.4 * 0.8),
        },
        "members": [
            {
                "name": f"x{i}",
                "accuracy": accuracy,
                "coverage": 1,
                "selective_accuracy": accuracy,
                "weight": 1,
                "discount": None,
                "ensemble_accuracy_without": without,
                "ensemble_score_without": without,
                "score": accuracy,
                "n_votes": 10,
                "agreement": 0.8 if i else 0.6,
            }
            for i, (accuracy, without) in enumerate([(0.8, 0.6), *[(0.6, 0.7)] * 2])
        ],
        "near_copies": [{"members": ["x1", "x2"], "agreement": 1, "shared_errors": 1}],
    }


def test_half_of_the_members_is_no_majority():
    found = ensemble_report(*binary_vote([[1, 0], [0, 1], [1, 1], [1, 1]])).to_dict()
    assert found["majority"]["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("wins", "losses", "verdict"),
    [
        (12, 0, "beats"),
        (3, 1, "does not clearly beat"),
        (0, 0, "does not beat"),
        (2, 2, "does not beat"),
        (1, 3, "does not beat"),
        (2, 15, "does not beat"),
    ],
)
def test_verdict_and_mcnemar(wins, losses, verdict):
    oracle = [[0, 1, 1]] * wins + [[1, 0, 0]] * losses + [[1, 1, 0], [1, 0, 1]] * 20
    report = ensemble_report(*binary_vote(oracle))
    tail = sum(math.comb(wins + losses, k) for k in range(min(wins, losses) + 1))
    p_value = min(1, 2 * tail / 2 ** (wins + losses))
    assert report.to_dict()["best_member"]["p_value"] == pytest.approx(p_value)
    assert f"the ensemble {verdict} its best member, x0" in sentences(report)
    assert f"p={p_value:.2g}" in str(report)


def test_weights_and_discounts():
    def shown(template):
        combiner, X, _, y = fit_stored(template)
        report = ensemble_report(combiner, X, y)
        rows = report.to_dict()["members"]
        columns = {"weight", "discount"} & set(str(report).split())
        values = ([row[key] for row in rows] for key in ("weight", "discount"))
        return combiner, (*values, columns)

    none = [None] * 5
    _, found = shown(SoftVoteCombiner("precomputed", weights=WEIGHTS))
    assert found == (WEIGHTS, none, {"weight"})
    _, found = shown(SoftVoteCombiner("precomputed", rule="learned"))
    assert found == (none, none, set())
    bayes, found = shown(NaiveBayesCombiner("precomputed"))
    assert found == (none, list(bayes.discounts_), set())
    vote, found = shown(WeightedVoteCombiner("precomputed", calibration="discount"))
    assert found == (list(vote.weights_), list(vote.discounts_), {"weight", "discount"})


def test_a_dropped_member_takes_its_weight_along():
    X, y = features()
    vote = VotingCombiner(members(), weights=[1, 2, 3]).set_params(bayes="drop")
    found = ensemble_report(vote.fit(X, y), X, y).to_dict()["members"]
    assert {m["name"]: m["weight"] for m in found} == {"linear": 1, "tree": 3}


@pytest.mark.parametrize(
    ("alpha", "plain", "sentence"),
    [
        (None, None, "The ensemble never abstains."),
        (np.float32(0.75), 0.75, "0.75, the ensemble answers 50.0% of the rows, and"),
        ("majority", "majority", "'majority', the ensemble answers 100.0%"),
        ({np.int64(1): np.float32(1)}, {1: 1.0}, "by class, the ensemble answers 75"),
        (math.inf, math.inf, "alpha=inf, the ensemble answers 0.0% of the rows."),
    ],
)
def test_every_form_of_alpha(alpha, plain, sentence):
    oracle = [[1, 1, 1], [1, 1, 1], [1, 1, 0], [1, 1, 0]]
    report = ensemble_report(*binary_vote(oracle, alpha=alpha))
    found = report.to_dict()
    assert (found["alpha"], types_in(found["alpha"])) == (plain, types_in(plain))
    assert (found["selective_accuracy"] is None) == (alpha == math.inf)
    assert sentence in sentences(report)


def test_near_copies_share_their_errors():
    y = np.zeros(200, dtype=int)
    votes = np.zeros((200, 7))
    votes[:20, :3] = 1
    votes[20:22, 0] = 1  # a near-copy of the next two
    votes[:20, 3] = 2  # errs on the same rows, but for another class
    votes[50, 4] = votes[51, 5] = 1  # alike only in being accurate
    votes[:, 6] = np.where(np.arange(200) < 20, 1, np.nan)  # mostly silent
    vote = VotingCombiner("precomputed", classes=[0, 1, 2]).fit(votes)
    assert ensemble_report(vote, votes, y).to_dict()["near_copies"] == [
        {"members": ["x1", "x2"], "agreement": 1, "shared_errors": 1},
        {"members": ["x0", "x1"], "agreement": 0.99, "shared_errors": 20 / 22},
        {"members": ["x0", "x2"], "agreement": 0.99, "shared_errors": 20 / 22},
    ]


def test_silent_members_are_neither_best_nor_copies():
    vote = VotingCombiner("precomputed", classes=[0, 1], n_jobs=2).fit([[0] * 4])
    votes = [[None, None, 0, 0], [None, None, None, 1], [None, None, None, 1]]
    report = ensemble_report(vote, votes, [0, 1, 0])
    found = report.to_dict()
    assert found["best_member"]["name"] == "x3"
    assert found["members"][0]["selective_accuracy"] is None
    assert found["members"][0]["ensemble_accuracy_without"] == found["accuracy"]
    assert "leaves out 2 members with no vote" in sentences(report)
    assert "No two members are near-copies" in sentences(report)


def test_one_member_and_one_row():
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit([[1]])
    text = sentences(ensemble_report(vote, [[1]], [1]))
    assert text.startswith("VotingCombiner of 1 member, on 1 row =")
    assert "Leaving out any one member gains nothing." in text


def test_a_member_that_hurts_is_named():
    vote, X, y = binary_vote([[1, 1, 0]] * 6, weights=[1, 1, 5])
    text = sentences(ensemble_report(vote, X, y))
    assert "Leaving out x2 gains the most: 1 in accuracy." in text


def test_a_hundred_members_fit_on_a_screen():
    _, votes, y = scores_and_votes(n_members=100)
    votes[:, 1:5] = votes[:, :1]
    report = ensemble_report(
        WeightedVoteCombiner("precomputed").fit(votes, y), votes, y
    )
    lines = str(report).splitlines()
    assert len(lines) <= 42
    assert max(map(len, lines)) <= 80
    assert "(89 more)" in lines
    assert "closest 3 of 10 pairs" in str(report)
    ranked = sorted(report.to_dict()["members"], key=lambda m: -m["accuracy"])
    listed = {line.split()[0] for line in lines if line}
    assert {ranked[0]["name"], ranked[-1]["name"]} <= listed
    assert {member["name"] for member in ranked} <= set(Page(report).texts)


def test_names_stay_text():
    long = "a very long name that goes on and on, number 7"
    names = ["<b>x</b>", "$5_$", "two\nlines", long]
    report = ensemble_report(*binary_vote([[1, 1, 0, 0]] * 3 + [[0, 0, 1, 0]], names))
    page = Page(report)
    assert "b" not in page.tags
    assert {"<b>x</b>", "$5_$", "<b>x</b> and $5_$", long} <= set(page.texts)
    for shown in [
        "<b>x</b>",
        "$5_$",
        r"two\nlines",
        "a very long name that... on and on, number 7",
    ]:
        assert f"\n{shown} " in str(report)
    assert [member["name"] for member in report.to_dict()["members"]] == names


def test_a_report_stands_alone():
    report = ensemble_report(*binary_vote([[1, 0], [1, 1]], ["a", "b"]))
    text = repr(report)
    report.to_dict()["members"].clear()
    assert str(pickle.loads(pickle.dumps(report))) == text


@pytest.mark.parametrize(
    ("estimators", "rule", "is_said"),
    [
        ("precomputed", rules.Auto(), True),
        ([("bayes", GaussianNB())], rules.Vote(), True),
        ("precomputed", rules.Vote(), False),
    ],
)
def test_the_rows_of_fit_are_pointed_out(estimators, rule, is_said):
    X, y = simulate_votes([0.6] * 25, 120, n_classes=4, random_state=0)
    model = Combiner(estimators, rule).fit(X[:60], y[:60])
    seen, new = (
        ensemble_report(model, X[r], y[r]) for r in np.split(np.arange(120), 2)
    )
    assert ("If fit saw these rows" in " ".join(str(seen).split())) == is_said
    assert "flatter" not in str(new)
