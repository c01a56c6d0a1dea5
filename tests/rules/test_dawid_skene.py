"""Dawid-Skene, against a literal EM and against crowds whose truth is known."""

import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
)

from skcombine import Combiner, VoteTable, rules
from tests.pools import pool


def one_coin(accuracies, n_classes):
    right = np.reshape(accuracies, (-1, 1, 1))
    return np.where(np.eye(n_classes), right, (1 - right) / (n_classes - 1))


def crowd(tables, n_rows, n_votes=None, prior=None, seed=0):
    """Draw (rows, members) votes from (members, true, voted) tables, and the truth."""
    random = np.random.default_rng(seed)
    n_members, n_classes, _ = tables.shape
    truth = random.choice(n_classes, n_rows, p=prior)
    cumulative = tables.cumsum(axis=2)[:, truth, :-1]
    votes = (cumulative < random.random((n_members, n_rows, 1))).sum(axis=2).T
    is_asked = random.random(votes.shape).argsort(axis=1) < (n_votes or n_members)
    return np.where(is_asked, votes, -1), truth


def copiers(n_rows=1500):
    """Four members mostly repeat a poor guess, and five are independent and better."""
    votes, truth = crowd(one_coin([0.6] + [0.7] * 3 + [0.8] * 5, 2), n_rows)
    copies = np.random.default_rng(1).random((n_rows, 3)) < 0.9
    votes[:, 1:4] = np.where(copies, votes[:, :1], votes[:, 1:4])
    return votes, truth


def outputs_of(votes, n_classes=None):
    return rules.Outputs(votes, range(n_classes or np.max(votes) + 1))


def fitted(votes, y=None, sample_weight=None, **arguments):
    return rules.DawidSkene(**arguments).fit(outputs_of(votes), y, sample_weight)


def accuracy(rule, votes, truth):
    return np.mean(rule.support(outputs_of(votes)).argmax(axis=1) == truth)


def table_of(cells):
    frame = pd.DataFrame(cells, columns=["item", "member", "label"])
    return VoteTable.from_long(frame, item="item", member="member", label="label")


def literal_tables(counts):
    """Smooth (members, true, voted) counts, one number at a time."""
    n_classes = counts.shape[1]
    classes = range(n_classes)
    pairs = [(k, s) for k in classes for s in classes]
    right = 1 + sum(6 * own.trace() / (own.sum() + 6) for own in counts)
    mean = right / (2 + sum(6 * own.sum() / (own.sum() + 6) for own in counts))
    accuracies = [(own.trace() + 6 * mean) / (own.sum() + 6) for own in counts]
    average = one_coin(mean, n_classes)[0]
    for own in counts:
        for k, s in pairs:
            average[k, s] += own[k, s] / (own[k].sum() + 6)

    tables = []
    for own, a in zip(counts, accuracies, strict=True):
        prior = np.empty_like(average)
        for k, s in pairs:
            prior[k, s] = average[k, s] * (a / mean if k == s else (1 - a) / (1 - mean))
        prior /= prior.sum(axis=1, keepdims=True)
        for s in classes:
            foreseen = sum(own[k].sum() * prior[k, s] for k in classes)
            prior[:, s] *= (own[:, s].sum() + 6) / (foreseen + 6)
        tables.append(
            [
                (own[k] + 6 * prior[k] / prior[k].sum()) / (own[k].sum() + 6)
                for k in classes
            ]
        )
    return np.array(tables), accuracies


def literal_em(votes, y, n_classes, n_rounds=200):
    """Plain EM with one kind of item, and no momentum."""
    rows = [[(j, s) for j, s in enumerate(row) if s >= 0] for row in votes]
    joint = np.array([np.bincount(row[row >= 0], None, n_classes) for row in votes])
    for _ in range(n_rounds):
        counts, sizes = np.zeros((votes.shape[1], n_classes, n_classes)), 0
        for row, label, odds in zip(rows, y, joint, strict=True):
            posterior = odds / odds.sum() if label < 0 else np.eye(n_classes)[label]
            sizes += posterior
            for j, s in row:
                counts[j, :, s] += posterior
        tables, accuracies = literal_tables(counts)
        prior = (sizes + 1) / (len(rows) + n_classes)
        joint = [prior * math.prod(tables[j, :, s] for j, s in row) for row in rows]
    return counts, accuracies, prior, np.array(joint)


@pytest.mark.parametrize(("n_classes", "n_labels"), [(2, 0), (3, 0), (3, 15), (4, 80)])
def test_agrees_with_a_literal_em(n_classes, n_labels):
    votes, truth = crowd(one_coin([0.9, 0.8, 0.8, 0.7, 0.6, 0.5], n_classes), 80, 4)
    votes[:10, :2], votes[:10, 3:] = truth[:10, None], -1  # rows of fewer votes
    y = np.where(np.arange(80) < n_labels, truth, -1)
    counts, accuracies, prior, joint = literal_em(votes, y, n_classes)
    rule = fitted(votes, y, n_components=1, tol=1e-12, max_iter=500)
    assert_allclose(rule.confusion_matrices_, counts, atol=1e-7)
    assert_allclose(rule.accuracies_, accuracies, atol=1e-8)
    assert_allclose(rule.class_prior_, prior, atol=1e-8)
    support = rule.support(outputs_of(votes))
    assert_array_equal(support.argmax(axis=1), joint.argmax(axis=1))
    if not n_labels:
        damped = joint ** (1 / (1 + 0.35 * ((votes >= 0).sum(axis=1)[:, None] - 1)))
        assert_allclose(support, damped / damped.sum(axis=1, keepdims=True), atol=1e-8)


SKILLS = np.linspace(0.55, 0.9, 12)
CROWDS = {
    "one coin": (one_coin(SKILLS, 3), 5, None),
    "two votes an item": (one_coin(SKILLS, 3), 2, None),
    "many classes": (one_coin(SKILLS, 15), 4, None),
    "rare class": (one_coin(SKILLS, 2), 5, [0.93, 0.07]),
    "spammers": (
        np.concatenate(
            [one_coin(SKILLS[6:], 3), np.tile([0.9, 0.05, 0.05], (6, 3, 1))]
        ),
        6,
        None,
    ),
    "adversaries": (one_coin([0.85] * 9 + [0.1] * 3, 2), 5, None),
    "shy of one class": (np.tile([[0.97, 0.03], [0.45, 0.55]], (12, 1, 1)), 4, None),
}


@pytest.mark.parametrize(("tables", "n_votes", "prior"), CROWDS.values(), ids=CROWDS)
def test_comes_close_to_knowing_the_true_tables(tables, n_votes, prior):
    votes, truth = crowd(tables, 4000, n_votes, prior)
    evidence = (
        np.log(tables)[np.arange(len(tables)), :, votes] * (votes >= 0)[..., None]
    )
    best = np.mean((evidence.sum(axis=1) + np.log(prior or 1)).argmax(axis=1) == truth)
    rule = fitted(votes)
    plain = accuracy(rules.Vote(), votes, truth)
    assert accuracy(rule, votes, truth) > max(best - 0.015, (plain + best) / 2)
    was_right = (votes == truth[:, None]).sum(axis=0) / (votes >= 0).sum(axis=0)
    assert_allclose(rule.accuracies_, was_right, atol=0.08)
    assert_allclose(rule.class_prior_, np.bincount(truth) / 4000, atol=0.03)
    assert_allclose(rule.confusion_matrices_.sum(axis=(1, 2)), (votes >= 0).sum(axis=0))


def test_hidden_kinds_absorb_errors_that_members_share():
    votes, truth = copiers()
    y = np.where(np.arange(len(truth)) < 50, truth, -1)
    plain = accuracy(fitted(votes, y, n_components=1), votes, truth)
    assert accuracy(fitted(votes, y), votes, truth) > plain + 0.15


def test_hidden_kinds_are_dropped_where_they_predict_worse():
    votes, _ = crowd(CROWDS["spammers"][0], 500, 6)
    supports = [
        fitted(votes, n_components=n).support(outputs_of(votes)) for n in (1, 3)
    ]
    assert_array_equal(*supports)


@pytest.mark.parametrize("n_rows", [200, 1000, 4000])
def test_hidden_kinds_that_gain_little_do_not_blur_the_classes(n_rows):
    for seed in range(4):
        votes, truth = crowd(CROWDS["shy of one class"][0], n_rows, 4, seed=seed)
        plain = accuracy(fitted(votes, n_components=1), votes, truth)
        assert accuracy(fitted(votes), votes, truth) > plain - 0.02


def test_labels_are_held_against_every_vote():
    votes, truth = crowd(one_coin([0.1, 0.2, 0.2], 2), 300)
    rule = fitted(votes, truth)
    for member, matrix in enumerate(rule.confusion_matrices_):
        assert_allclose(matrix.ravel(), np.bincount(2 * truth + votes[:, member]))
    assert accuracy(rule, votes, truth) > 0.85


def test_twenty_labels_overturn_a_wrong_majority():
    votes, truth = crowd(one_coin([0.15] * 5 + [0.85] * 2, 2), 2000)
    assert accuracy(fitted(votes), votes, truth) < 0.05
    y = np.where(np.arange(2000) < 20, truth, -1)
    assert accuracy(fitted(votes, y), votes, truth) > 0.95


def test_one_wrong_label_does_not_overturn_the_crowd():
    votes, truth = crowd(one_coin([0.8] * 5, 2), 500)
    y = np.where(np.arange(500) == 0, 1 - truth, -1)
    assert accuracy(fitted(votes, y), votes, truth) > 0.9


@pytest.mark.parametrize("n_copies", [1, 6])
def test_labels_calibrate_it(n_copies):
    """The usual damping is too much for independent members, too little for copies."""
    votes, truth = crowd(one_coin([0.75] * (6 // n_copies), 2), 3000)
    votes = votes.repeat(n_copies, axis=1)
    rule = fitted(votes[:1500], truth[:1500], n_components=1)
    support = rule.support(outputs_of(votes[1500:]))
    exact = 1 / (1 + 3.0 ** ((1 - 2 * votes[1500:]).sum(axis=1) / n_copies))
    assert log_loss(truth[1500:], support) < log_loss(truth[1500:], exact) + 0.01


def labels_on(rows, truth):
    return np.where(np.isin(np.arange(len(truth)), rows), truth, -1)


def doubtful_rows(votes, n_rows):
    shares = rules.Vote(share_of="cast").support(outputs_of(votes))
    return shares.max(axis=1).argsort(kind="stable")[:n_rows]


def test_labels_on_the_most_doubtful_items_do_not_invert_it():
    votes, truth = crowd(one_coin([0.8] * 5, 2), 3000)
    wrong = (votes != truth[:, None]).sum(axis=1)
    # Splits of three to two, where the majority is wrong more often than not.
    rows = np.r_[np.flatnonzero(wrong == 3)[:60], np.flatnonzero(wrong == 2)[:40]]
    rule = fitted(votes, labels_on(rows, truth))
    assert accuracy(rule, votes, truth) > 0.9


@pytest.mark.filterwarnings("error")
def test_labels_on_the_most_doubtful_items_do_not_raise_the_confidence():
    """Errors that all raters share show only on items that nobody doubts."""
    votes, seeming = crowd(one_coin([0.75] * 5, 3), 2000)
    truth = np.where(np.arange(2000) % 6 == 0, (seeming + 1) % 3, seeming)
    is_doubtful = np.isin(np.arange(2000), doubtful_rows(votes, 300))
    truth[is_doubtful] = seeming[is_doubtful]
    before, after = (
        fitted(votes, y).support(outputs_of(votes))[~is_doubtful].max(axis=1).mean()
        for y in (None, np.where(is_doubtful, truth, -1))
    )
    assert after < before + 0.01


@pytest.mark.filterwarnings("error")
def test_doubtful_labels_that_agree_with_the_majority_get_no_warning():
    votes, truth = crowd(one_coin(SKILLS, 2), 2000, 5, [0.93, 0.07], seed=3)
    fitted(votes, labels_on(doubtful_rows(votes, 200), truth))


def test_corrections_do_not_invert_it():
    votes, truth = crowd(one_coin([0.8] * 5, 2), 1500)
    (wrong,) = np.nonzero((votes != truth[:, None]).sum(axis=1) > 2)
    with pytest.warns(
        UserWarning, match="not a random sample, so .* follows the votes"
    ):
        rule = fitted(votes, labels_on(wrong[:60], truth))
    assert accuracy(rule, votes, truth) > 0.9


def test_warns_of_a_wrong_majority_that_doubtful_labels_cannot_overturn():
    votes, truth = crowd(one_coin([0.3] * 5 + [0.9] * 2, 2), 2000)
    rows = fitted(votes).support(outputs_of(votes)).max(axis=1).argsort(kind="stable")
    with pytest.warns(UserWarning, match="labels of randomly drawn rows only"):
        fitted(votes, labels_on(rows[:150], truth))
    assert accuracy(fitted(votes, labels_on(range(50), truth)), votes, truth) > 0.94


@pytest.mark.parametrize("skills", [[0.8] * 7, [0.15] * 5 + [0.85] * 2], ids=str)
def test_labels_of_one_class_do_no_harm(skills):
    votes, truth = crowd(one_coin(skills, 2), 1500)
    y = labels_on(np.flatnonzero(truth)[:100], truth)
    assert accuracy(fitted(votes, y), votes, truth) > 0.95


def keyword_votes(n_raters=0, n_rows=2000):
    """Five rules fire for class 0, and three for class 1, mostly where it is true."""
    random = np.random.default_rng(0)
    truth, named = random.integers(2, size=n_rows), np.repeat([0, 1], [5, 3])
    chances = np.where(truth[:, None] == named, 0.45, [0.15] * 5 + [0.02] * 3)
    votes = np.where(random.random(chances.shape) < chances, named, -1)
    raters = truth[:, None] ^ (random.random((n_rows, n_raters)) < 0.3)
    return np.hstack([votes, raters]), truth


@pytest.mark.parametrize(("n_raters", "n_labels"), [(0, 0), (0, 200), (3, 0)])
def test_keyword_rules_get_the_plain_vote(n_raters, n_labels):
    votes, truth = keyword_votes(n_raters)
    is_voted = (votes >= 0).any(axis=1)
    votes, truth = votes[is_voted], truth[is_voted]
    X = np.where(votes < 0, np.nan, votes)
    y = np.where(np.arange(len(X)) < n_labels, truth, np.nan) if n_labels else None
    combiner = Combiner("precomputed", rules.DawidSkene(), classes=[0, 1])
    with pytest.warns(UserWarning, match="one class only.* not raters"):
        combiner.fit(X, y)
    zeros, ones = ((votes == label).sum(axis=1) for label in (0, 1))
    restored = pickle.loads(pickle.dumps(combiner))
    assert_array_equal(restored.predict(X), ones >= zeros)
    assert_array_equal(restored.predict_proba(X).argmax(axis=1), ones >= zeros)
    assert_allclose(restored.predict_support(X)[:, 1], (ones + 1) / (zeros + ones + 2))
    assert restored.score(X, truth) > accuracy(rules.Vote(), votes, truth)
    matrices = combiner.rule_.confusion_matrices_
    assert_allclose(matrices.sum(axis=(1, 2)), (votes >= 0).sum(axis=0))


@pytest.mark.filterwarnings("ignore:The members .* one class only")
def test_a_tie_between_keyword_rules_still_abstains():
    votes, _ = keyword_votes()
    rows, members = np.nonzero(votes >= 0)
    table = table_of(zip(rows, members, votes[rows, members], strict=True))
    combiner = Combiner("precomputed", rules.DawidSkene(), classes=[0, 1], alpha=0.1)
    asked = table_of([("tie", 0, 0), ("tie", 7, 1), ("lone", 0, 0)])
    assert combiner.fit(table).predict(asked).tolist() == [-1, 0]


def test_a_refit_on_raters_forgets_the_keyword_rules():
    with pytest.warns(UserWarning, match="not raters"):
        rule = fitted(keyword_votes()[0])
    outputs = outputs_of(crowd(one_coin(SKILLS, 2), 300, 4)[0])
    fresh = rules.DawidSkene().fit(outputs)
    assert_array_equal(rule.fit(outputs).support(outputs), fresh.support(outputs))


@pytest.mark.parametrize("n_votes", [2, 5])
def test_raters_who_always_click_the_same_are_not_keyword_rules(n_votes):
    tables = np.concatenate([one_coin([0.85] * 8, 2), np.tile([1.0, 0.0], (4, 2, 1))])
    votes, truth = crowd(tables, 2000, n_votes)
    plain = accuracy(rules.Vote(), votes, truth)
    assert accuracy(fitted(votes), votes, truth) > plain + 0.08


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n_rows", "care"), [(100, 0.15), (60_000, 0.05)])
def test_a_slight_or_unproven_skill_does_not_make_a_keyword_rule(n_rows, care):
    votes, truth = crowd(one_coin([0.85] * 3, 2), n_rows)
    skips = (np.random.default_rng(1).random(n_rows) < 2 * care) & (truth == 1)
    fitted(np.column_stack([votes, np.where(skips, -1, 0), 0 * truth]), n_components=1)


@pytest.mark.filterwarnings("error")
def test_keyword_rules_with_under_a_fifth_of_the_votes_leave_it_to_em():
    assert fitted(keyword_votes(n_raters=10)[0]).n_iter_ > 0


def test_a_few_votes_of_a_rater_do_not_clear_the_keyword_rules():
    votes, _ = keyword_votes(n_raters=1)
    votes[10:, -1] = -1
    with pytest.warns(UserWarning, match="not raters"):
        fitted(votes)


@pytest.mark.filterwarnings("error")
def test_settles_on_many_independent_raters_of_two_classes():
    skills = np.random.default_rng(0).uniform(0.5, 0.9, 300)
    assert fitted(crowd(one_coin(skills, 2), 15_000, 5)[0]).n_iter_ < 40


def test_damping_stays_finite_under_heavy_weights():
    votes, _ = crowd(one_coin([0.8] * 3, 2), 400)
    majority = (votes.sum(axis=1) > 1).astype(int)
    rule = fitted(votes, majority, np.full(400, 1e12), n_components=1)
    assert rule.support(outputs_of(votes))[np.arange(400), majority].min() > 0.7


@pytest.mark.parametrize("n_labels", [0, 40])
def test_weights_are_frequencies_and_order_is_immaterial(n_labels):
    votes, truth = copiers(300)
    y = np.where(np.arange(300) < n_labels, truth, -1)
    random = np.random.default_rng(0)
    weight = random.integers(4, size=300)
    rows = random.permutation(np.arange(300).repeat(weight))
    weighted, repeated = fitted(votes, y, weight), fitted(votes[rows], y[rows])
    assert_allclose(weighted.confusion_matrices_, repeated.confusion_matrices_)
    assert_allclose(*(rule.support(outputs_of(votes)) for rule in (weighted, repeated)))


def test_weights_pass_scikit_learns_check():
    combiner = Combiner(pool()[2:], rules.DawidSkene())
    check_sample_weight_equivalence_on_dense_data("Combiner", combiner)


def test_a_row_is_answered_alike_in_any_batch():
    votes, _ = copiers(30_000)  # more than one block
    votes[::7, 2:] = -1
    rule = fitted(votes)
    support = rule.support(outputs_of(votes))
    for row in 0, 1, 29_999:
        assert_allclose(
            rule.support(outputs_of(votes[[row]], 2))[0], support[row], 1e-13
        )


def test_rows_with_no_vote_teach_nothing_and_get_no_support():
    votes, _ = crowd(one_coin([0.8] * 3, 2), 100)
    padded = np.vstack([votes, np.full((50, 3), -1)])
    support = fitted(padded).support(outputs_of(padded))
    assert_allclose(support[:100], fitted(votes).support(outputs_of(votes)))
    assert not support[100:].any()


def test_long_and_wide_tables_agree_with_some_labels():
    votes, truth = crowd(one_coin(SKILLS, 3), 300, 4)
    votes[0] = truth[0]  # so that the members first appear in the same order
    words = np.array(["ant", "bee", "cat", None])
    y = np.where(np.arange(300) < 30, words[truth], None)
    rows, members = np.nonzero(votes >= 0)
    long = table_of(zip(rows, members, words[votes[rows, members]], strict=True))
    expected = fitted(votes, np.where(np.arange(300) < 30, truth, -1))
    for X in long, words[votes]:
        combiner = Combiner("precomputed", rules.DawidSkene()).fit(X, y)
        restored = pickle.loads(pickle.dumps(combiner))
        assert_allclose(restored.predict_proba(X), expected.support(outputs_of(votes)))


def test_a_new_member_counts_as_the_average_one():
    votes, _ = crowd(one_coin([0.95, 0.8, 0.8, 0.8, 0.6], 2), 2000)
    cells = [(row, f"m{j}", vote) for (row, j), vote in np.ndenumerate(votes)]
    combiner = Combiner("precomputed", rules.DawidSkene(), classes=[0, 1])
    combiner.fit(table_of([*cells, (0, "idle", None)]))
    asked = ["m0", "m4", "new", "newer", "idle"]
    lone = table_of([(name, name, 1) for name in asked])
    best, worst, *others = combiner.predict_proba(lone)[:, 1]
    assert worst < others[0] < best
    assert_allclose(others, others[0])
    assert others[0] == pytest.approx(0.79, abs=0.03)
    two_against_one = table_of([(0, "new", 1), (0, "newer", 1), (0, "m1", 0)])
    assert combiner.predict(two_against_one).tolist() == [1]


def test_a_member_that_nobody_checked_is_not_taken_for_perfect():
    votes, _ = crowd(one_coin([0.75] * 5, 2), 1000)
    votes[:500, 0], votes[500:, 1:] = -1, -1
    rule = fitted(votes)
    assert rule.accuracies_[0] == pytest.approx(0.75, abs=0.05)
    lone = rule.confusion_matrices_[0]
    assert_allclose(lone.sum(axis=0), np.bincount(votes[500:, 0]))
    assert lone.trace() / 500 == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    "votes", [[[0], [1], [1]], [[0, -1], [-1, 1]], [[-1, -1]]], ids=str
)
def test_refuses_votes_that_cannot_be_compared(votes):
    with pytest.raises(ValueError, match="no row has two votes or a label"):
        rules.DawidSkene().fit(outputs_of(votes, 2), None)


def test_labels_make_up_for_no_overlap():
    votes, truth = crowd(one_coin([0.9, 0.1], 2), 1000, 1)
    rule = fitted(votes, np.where(np.arange(1000) < 100, truth, -1))
    assert_allclose(rule.accuracies_, [0.9, 0.1], atol=0.1)
    assert accuracy(rule, votes, truth) > 0.87


def test_one_class():
    rule = fitted([[0, 0], [0, -1]])
    assert rule.support(outputs_of([[0, 0], [-1, -1]])).tolist() == [[1], [0]]
    assert rule.class_prior_.tolist() == [1]


def test_a_class_that_nobody_votes_is_never_answered():
    votes, truth = crowd(one_coin(SKILLS, 2), 1000, 3)
    outputs = outputs_of(votes, 3)
    rule = rules.DawidSkene().fit(outputs)
    answers = rule.support(outputs).argmax(axis=1)
    assert set(answers) == {0, 1}
    assert rule.class_prior_[2] < 0.01
    assert np.mean(answers == truth) > accuracy(rules.Vote(), votes, truth)


def test_thousands_of_votes_on_a_row_do_not_underflow():
    votes, truth = crowd(one_coin([0.6] * 3000, 3), 20)
    assert accuracy(fitted(votes), votes, truth) == 1


def test_warns_if_it_has_not_settled():
    votes, _ = crowd(one_coin(SKILLS, 3), 300, 3)
    with pytest.warns(ConvergenceWarning, match="max_iter=2 .* Raise max_iter or tol"):
        assert fitted(votes, max_iter=2).n_iter_ == 2
    assert 2 < fitted(votes, tol=1e-3).n_iter_ < fitted(votes, tol=1e-5).n_iter_ < 100


@pytest.mark.parametrize(
    ("n_rows", "n_labels"), [(300, 0), (300, 60), (20_000, 0), (30_000, 30_000)]
)
def test_names_and_order_change_nothing(n_rows, n_labels):
    votes, truth = crowd(one_coin([0.5] * 4 + [0.7] * 5, 3), n_rows)
    random = np.random.default_rng(1)
    votes[:, 1:4] = np.where(random.random((n_rows, 3)) < 0.9, votes[:, :1], -1)
    y = labels_on(range(n_labels), truth)
    support = fitted(votes, y).support(outputs_of(votes))
    plain = fitted(votes, y, n_components=1).support(outputs_of(votes))
    assert np.abs(support - plain).max() > 1e-3  # so the kinds were kept

    renamed, rows = np.array([2, 0, 1, -1]), random.permutation(n_rows)
    moved = renamed[votes[rows][:, random.permutation(9)]]
    found = fitted(moved, renamed[y[rows]]).support(outputs_of(moved))
    assert_allclose(found[:, renamed[:3]], support[rows], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 2.5),
        ("max_iter", 0),
        ("tol", -1),
        ("tol", np.nan),
        ("tol", np.inf),
    ],
)
def test_bad_arguments(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*; got"):
        fitted([[0, 1]], **{name: value})


def test_support_needs_fit():
    with pytest.raises(NotFittedError):
        rules.DawidSkene().support(outputs_of([[0, 1]]))


@pytest.mark.parametrize(
    ("shape", "n_classes", "problem"),
    [((2, 100), 300, "members x"), ((10**6, 2), 90, "rows x")],
)
def test_size_limits(shape, n_classes, problem):
    with pytest.raises(ValueError, match=f"{problem} .* over the limit"):
        rules.DawidSkene().fit(outputs_of(np.zeros(shape, int), n_classes))


def test_memory_follows_the_votes():
    random = np.random.default_rng(0)
    items = np.arange(20_000).repeat(3)
    truth = random.integers(2, size=20_000)
    labels = truth[items] ^ (random.random(len(items)) < 0.15)
    members = (random.integers(5000, size=(20_000, 1)) + np.arange(3)).ravel() % 5000
    votes = table_of(np.column_stack([items, members, labels]))
    combiner = Combiner("precomputed", rules.DawidSkene(), classes=[0, 1])
    tracemalloc.start()
    answers = combiner.fit(votes).predict(votes)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40e6  # a byte for each item and member would be 100 MB
    assert np.mean(answers == truth) > 0.92


@pytest.mark.parametrize("n_labels", [0, 10])
def test_with_few_votes_on_an_item_the_model_only_breaks_ties(n_labels):
    votes, truth = crowd(one_coin([0.95, 0.9, 0.6, 0.6, 0.55], 2), 3000, 3)
    votes[np.random.default_rng(1).random(votes.shape) < 0.25] = -1
    rule = fitted(votes, np.where(np.arange(3000) < n_labels, truth, -1))
    support = rule.support(outputs_of(votes))
    lead = np.sum(votes == 1, axis=1) - np.sum(votes == 0, axis=1)
    assert_array_equal(support[lead != 0].argmax(axis=1), lead[lead != 0] > 0)
    is_tied = (lead == 0) & (votes >= 0).any(axis=1)
    assert np.mean(support[is_tied].argmax(axis=1) == truth[is_tied]) > 0.7
    assert support.max() < 0.9
