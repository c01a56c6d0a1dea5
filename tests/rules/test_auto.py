"""Auto, against a literal version of its formula and on awkward panels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.class_weight import compute_sample_weight

from skcombine import Answer, Combiner, Judge, VoteTable, inspection, rules
from tests.pools import noisy_data, pool
from tests.rules.panels import (
    assert_weights_are_frequencies,
    noisy_scores,
    stored,
    with_gaps,
)

pytestmark = pytest.mark.filterwarnings("error")


def panel(accuracies, n_rows, n_classes=3, missing=0.0, seed=0, prior=None):
    """Give independent members' votes, with -1 for a gap, and the truth."""
    random, shape = np.random.default_rng(seed), (n_rows, len(accuracies))
    y = random.choice(n_classes, n_rows, p=prior)
    wrong = (y[:, None] + random.integers(1, n_classes, shape)) % n_classes
    votes = np.where(random.random(shape) < accuracies, y[:, None], wrong)
    return np.where(random.random(shape) < missing, -1, votes), y


def lenient_grades(n_rows, n_members=5):
    random = np.random.default_rng(0)
    y = random.integers(5, size=n_rows)
    grades = y[:, None] + random.normal(1, 0.5, (n_rows, n_members))
    return grades.round().clip(0, 4).astype(int), y


def sureness(votes, y):
    return (votes == y[:, None]) + np.random.default_rng(1).normal(0, 0.5, votes.shape)


def as_labels(votes):
    return np.where(votes < 0, np.nan, votes)


def supporter(values, y, n_classes, confidence=None, **arguments):
    """Fit Auto, and give a function from outputs to its support."""

    def outputs(values, confidence):
        return rules.Outputs(values, range(n_classes), confidence=confidence)

    rule = rules.Auto(**arguments).fit(outputs(values, confidence), y)
    return lambda values, confidence=None: rule.support(outputs(values, confidence))


def literal_terms(values, confidence, k, level):
    """Give each kind's (rows, members, classes) terms, NaN where one is missing."""
    if level == "label":
        vote = np.where(values[:, :, None] < 0, np.nan, np.eye(k)[values])
        if confidence is None:
            return [vote]
        rank = np.empty(values.shape)
        for member, own in enumerate(confidence.T):
            seen = np.sort(own[values[:, member] >= 0])
            marks = seen[[max(0, (step * len(seen) - 1) // 30) for step in range(31)]]
            rank[:, member] = [np.mean([marks < x, marks <= x]) for x in own]
        return [vote, vote * 2 * rank[:, :, None]]
    vote = (values == values.max(axis=2, keepdims=True)) + 0 * values
    if level == "probability":
        return [vote, values, np.log(values + 0.04 / k) / 4]
    z = values - values.mean(axis=2, keepdims=True)
    z -= np.nanmean(z, axis=0)
    z /= np.sqrt(np.nanmean(z**2, axis=(0, 2)))[:, None]
    return [vote, z.clip(-3, 3) / 2]


def literal_support(values, y, k, level, confidence, silence, is_ordered):
    """Write out the objective of the manual, and minimise it with no gradient."""
    terms = np.array(literal_terms(values, confidence, k, level))
    is_cast, (n_kinds, n, m, _) = ~np.isnan(terms[0, :, :, :1]), terms.shape
    terms = np.nan_to_num(terms)
    mean = terms.sum(axis=2) / is_cast.sum(axis=1)
    share = is_cast.mean(axis=0) * (silence == "ignore")
    filled = np.where(is_cast, terms, mean[:, :, None] * share)
    step = np.arange(k) - np.arange(k)[:, None]
    shapes = [step == 1, step == -1, -2 * abs(step) / (k - 1)] * is_ordered
    spread = np.reshape([filled[0] @ shape for shape in shapes], (-1, n, m, k))
    has_proba = level == "probability"
    pooled = np.log(mean[1] + 0.001 / k) if has_proba else np.zeros((n, k))
    n_tables = {"label": n_kinds, "score": 1, "probability": 0}[level]
    counts = np.bincount(y)
    chi_square = np.sum((counts - n / k) ** 2) / (n / k)
    trust = max(0, 1 - 3 * (k - 1) / chi_square)
    prior = np.log(trust * (counts + 1) / (n + k) + (1 - trust) / k)
    unit = 1.5 / np.sqrt(votes_per_row := is_cast.sum() / n)
    sizes = [n_kinds * m, len(shapes) * m, 2, k, k * k * bool(n_tables)]

    def scores_and_penalty(x):
        a, o, (pool, by_prior), b, S, W = np.split(x, np.cumsum(sizes))
        o, W = o.reshape(-1, m), W.reshape(n_tables, m, k, k)
        scores = b + by_prior * prior + pool * pooled
        scores += np.einsum("tm,trmc->rc", a.reshape(-1, m), filled)
        scores += np.einsum("tm,trmc->rc", o, spread)
        scores += np.einsum("tmvc,trmv->rc", W, terms[:n_tables])
        scores += mean[0] @ S.reshape(k, k) if n_tables else 0
        penalty = np.sum((a - a.mean()) ** 2) / 2 + (a.sum() / m / unit - 1) ** 2
        penalty += 4 * b @ b + S @ S + m * np.sum(W**2)
        penalty += (pool**2 + (by_prior - (not has_proba)) ** 2) / 2
        for own in o:
            penalty += votes_per_row * m * own.var() + (own.mean() / unit) ** 2
        return special.log_softmax(scores, axis=1), penalty

    def objective(x):
        logs, penalty = scores_and_penalty(x)
        return penalty - logs[np.arange(n), y].sum()

    start = np.zeros(sum(sizes) + n_tables * m * k * k)
    bounds = [(0 if at < sum(sizes[:3]) else None, None) for at in range(len(start))]
    best = optimize.minimize(objective, start, bounds=bounds, tol=1e-11)
    logs = scores_and_penalty(best.x)[0]
    if not has_proba:
        return np.exp(logs)

    def with_tables(W):
        added = np.einsum(
            "mvc,rmv->rc", W.reshape(m, k, k), (terms[1] - 1 / k) * is_cast
        )
        return special.log_softmax(logs + added, axis=1)

    def second_objective(W):
        return 2000 / n * W @ W - with_tables(W)[np.arange(n), y].sum()

    return np.exp(with_tables(optimize.minimize(second_objective, [0] * m * k * k).x))


@pytest.mark.parametrize("silence", ["ignore", "evidence"])
@pytest.mark.parametrize(
    "kind", ["label", "confidence", "rare", "grades", "probability", "score"]
)
def test_against_the_literal_formula(kind, silence):
    level, k, confidence = "label", 3, None
    prior = [0.8, 0.1, 0.1] if kind == "rare" else None
    values, y = panel([0.8, 0.6, 0.5], 60, missing=0.2, prior=prior)
    if kind == "grades":
        (values, y), k = lenient_grades(60, 2), 5
        values[::7, 0] = -1
    has_vote = (values >= 0).any(axis=1)
    if kind in ("probability", "score"):
        (values, y), level = noisy_scores(60, n_members=3), kind
        values = with_gaps(values if kind == "probability" else np.log(values), 0.2)
        has_vote = ~np.isnan(values).all(axis=(1, 2))
    values, y = values[has_vote], y[has_vote]
    if kind == "confidence":
        confidence = sureness(values, y).round(1)
    found = supporter(values, y, k, confidence, silence=silence)(values, confidence)
    expected = literal_support(values, y, k, level, confidence, silence, k == 5)
    assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("kind", ["label", "grades", "probability", "score"])
def test_weights_are_frequencies(kind):
    scores, y = noisy_scores()
    values, y = {
        "label": panel([0.8, 0.6, 0.5], 200, missing=0.2),
        "grades": lenient_grades(200),
        "probability": (with_gaps(scores, 0.2), y),
        "score": (np.log(scores), y),
    }[kind]
    assert_weights_are_frequencies(rules.Auto(), values, y, atol=1e-4)


def test_weights_are_frequencies_for_confidences():
    votes, y = panel([0.7] * 3, 100, missing=0.1)
    stated, weight = sureness(votes, y), np.arange(100) % 4
    outputs, rows = rules.Outputs(votes, range(3), confidence=stated), np.arange(100)
    rows = rows.repeat(weight)
    repeated = supporter(votes[rows], y[rows], 3, stated[rows])(votes, stated)
    weighted = rules.Auto().fit(outputs, y, weight).support(outputs)
    assert_allclose(weighted, repeated, atol=1e-5)


def test_a_row_that_is_tested_twice_is_one_label():
    X, y = noisy_data(90)
    splits = list(KFold(2).split(X))
    once, twice = (
        Combiner(pool()[1:], rules.Auto(), cv=cv).fit(X, y).predict_proba(X)
        for cv in (splits, splits * 2)
    )
    assert_allclose(once, twice, atol=1e-5)


@pytest.mark.parametrize("n_labels", [1, 2, 5])
def test_few_labels_give_the_plain_vote(n_labels):
    votes, y = panel([0.75] * 5, 500)
    support = supporter(votes[:n_labels], y[:n_labels], 3)(votes)
    counts = np.eye(3)[votes].sum(axis=1)
    is_clear = counts.max(axis=1) >= 4
    assert_array_equal(support.argmax(1)[is_clear], counts.argmax(1)[is_clear])


@pytest.mark.parametrize(("n_classes", "n_labels"), [(2, 30), (3, 200)])
def test_a_class_without_a_label_can_still_win(n_classes, n_labels):
    prior = np.append(np.full(n_classes - 1, 1 / (n_classes - 1)), 0)
    votes, y = panel([0.85] * 5, n_labels, n_classes, prior=prior)
    support = supporter(votes, y, n_classes)([[n_classes - 1] * 5])
    assert support.argmax() == n_classes - 1


def test_a_rare_class_gets_its_true_posterior():
    votes, y = panel([0.8] * 5, 2000, 2, prior=[0.97, 0.03])
    odds = 0.03 / 0.97 * 4.0 ** (2 * votes.sum(axis=1) - 5)
    assert (
        np.abs(supporter(votes, y, 2)(votes)[:, 1] - odds / (1 + odds)).mean() < 0.007
    )


def test_copies_of_a_member_share_one_say():
    votes, y = panel([0.6, 0.85, 0.8], 3000)
    copied = votes[:, [0] * 6 + [1, 2]]
    alone, with_copies = (supporter(v, y, 3)(v) for v in (votes, copied))
    assert np.abs(alone - with_copies).mean() < 0.003


def test_a_member_that_is_always_wrong_is_turned_around():
    votes, y = panel([0.0, 0.6, 0.6], 300, 2)
    assert_array_equal(supporter(votes, y, 2)(votes).argmax(axis=1), y)


def test_an_offset_in_grades_is_learned_from_few_labels():
    grades, y = lenient_grades(1000)
    answers = supporter(grades[:30], y[:30], 5)(grades).argmax(axis=1)
    assert np.mean(np.median(grades, axis=1) == y) < 0.3
    assert np.mean(answers == y) > 0.65


def test_the_order_of_unordered_classes_does_not_matter():
    votes, y = panel([0.8, 0.6, 0.5], 200, 5)
    code = np.array([3, 0, 4, 2, 1])
    renamed = supporter(code[votes], code[y], 5)(code[votes])
    assert_allclose(renamed[:, code], supporter(votes, y, 5)(votes), atol=1e-5)


def test_alike_members_lose_little_to_their_mean():
    random = np.random.default_rng(0)
    logits = 8 * random.normal(size=(3000, 1, 5)) + random.normal(size=(3000, 6, 5))
    scores = special.softmax(logits, axis=2)
    y = np.argmax(scores.mean(axis=1).cumsum(axis=1) > random.random((3000, 1)), axis=1)
    learned = log_loss(y, supporter(scores[:300], y[:300], 5)(scores))
    assert learned < 1.05 * log_loss(y, scores.mean(axis=1))


def test_a_member_that_never_votes_changes_nothing():
    votes, y = panel([0.8, 0.7, 0.6], 200)
    padded = np.pad(votes, [(0, 0), (1, 0)], constant_values=-1)
    expected = supporter(votes, y, 3)(votes)
    assert_allclose(supporter(padded, y, 3)(padded), expected, atol=1e-4)


@pytest.mark.parametrize("level", ["probability", "score"])
def test_a_member_that_never_gives_scores_changes_nothing(level):
    scores, y = noisy_scores()
    padded = np.pad(scores, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    expected = supporter(scores, y, 3, level=level)(scores)
    assert_allclose(supporter(padded, y, 3, level=level)(padded), expected, atol=1e-4)


def test_silence():
    y = np.arange(200) % 2
    votes = np.where(y[:, None] * (np.arange(200) % 10 > 1)[:, None], [1, 1], -1)
    with pytest.warns(UserWarning, match="'x1' give no vote depends on the true class"):
        assert not supporter(votes, y, 2, silence="ignore")([[-1, -1]]).any()
    for silence in "evidence", "auto":
        assert supporter(votes, y, 2, silence=silence)([[-1, -1]])[0, 0] > 0.7


@pytest.mark.parametrize("silence", ["ignore", "evidence"])
@pytest.mark.parametrize("n_classes", [3, 300])  # with confusions, and without
def test_dense_and_sparse_votes_agree(silence, n_classes):
    votes, y = panel([0.8, 0.7, 0.6, 0.5], 300, n_classes, missing=0.15)
    dense, sparse = (
        stored(rules.Auto(silence=silence), classes=range(n_classes), alpha=0.5)
        for _ in range(2)
    )
    X = as_labels(votes)
    table = VoteTable.from_wide(X)
    dense.fit(X, y), sparse.fit(table, y)
    assert_allclose(dense.predict_support(X), sparse.predict_support(table), atol=1e-9)
    many = np.tile(X, (40 if n_classes > 3 else 200, 1))  # several blocks
    assert_array_equal(dense.predict(many)[-300:], sparse.predict(table))


def test_new_and_absent_members_of_a_vote_table():
    votes, y = panel([0.8] * 4, 2000)
    frame = pd.DataFrame(votes, columns=[*"abcd"])
    model = stored(rules.Auto()).fit(VoteTable.from_wide(frame[[*"abc"]]), y)
    known, with_new, absent = (
        model.predict_proba(VoteTable.from_wide(frame[[*names]]))
        for names in ("abc", "dabc", "ca")
    )
    assert log_loss(y, with_new) < 0.85 * log_loss(y, known)
    muted = frame[[*"abc"]].assign(b=np.nan)
    assert_allclose(absent, model.predict_proba(muted))
    report = inspection.ensemble_report(model, VoteTable.from_wide(frame), y)
    assert "d" in str(report)


def test_confidences_count_by_their_rank_alone():
    votes, y = panel([0.7] * 3, 600)
    stated = sureness(votes, y)
    support = supporter(votes, y, 3, stated)(votes, stated)
    assert log_loss(y, support) < 0.6 * log_loss(y, supporter(votes, y, 3)(votes))
    stretched = np.exp(stated) * [1, 100, 1e-6] - 5
    assert_allclose(supporter(votes, y, 3, stretched)(votes, stretched), support)


def test_confidences_that_vanish_count_as_middling():
    votes, y = panel([0.7] * 3, 600)
    stated = sureness(votes, y)
    support = supporter(votes, y, 3, stated)
    middling = np.broadcast_to(np.sort(stated, axis=0)[299], stated.shape)
    assert_allclose(support(votes), support(votes, middling))
    assert_allclose(support(votes), support(votes, stated * np.nan))


@pytest.mark.parametrize("in_fit", [None, 0.9, np.nan])
def test_confidences_that_fit_could_not_rank_are_not_read(in_fit):
    votes, y = panel([0.7] * 3, 100)
    stated = None if in_fit is None else np.full(votes.shape, in_fit)
    found = supporter(votes, y, 3, stated)(votes, sureness(votes, y))
    assert_allclose(found, supporter(votes, y, 3)(votes))


def test_fitted_state_does_not_grow_with_the_rows():
    def size(n_rows):
        votes, y = panel([0.7] * 3, n_rows, 2)
        outputs = rules.Outputs(votes, range(2), confidence=sureness(votes, y))
        return len(pickle.dumps(rules.Auto().fit(outputs, y)))

    assert size(100) == size(5000)


def test_each_member_may_have_its_own_scale_of_scores():
    scores, y = noisy_scores()
    logs = np.log(scores)
    logs[:, 0] = 7  # says nothing
    scaled = logs * np.array([3, 1e-200, 1e200, 5, 1])[:, None] + np.eye(5)[3, :, None]
    expected = supporter(logs, y, 3)(logs)
    assert_allclose(supporter(scaled, y, 3)(scaled), expected, atol=1e-5)


def test_a_live_panel_of_mixed_levels_reads_a_judges_confidence():
    X, y = noisy_data(300)
    votes, _ = panel([0.7], 300)
    is_right = np.random.default_rng(0).random(300) < 0.6
    said = np.where(is_right, y, votes[:, 0]).tolist()
    replies = dict(zip(X[:, 0], map(Answer, said, 1.0 * is_right), strict=True))
    members = [
        ("bayes", GaussianNB()),
        ("ridge", RidgeClassifier()),
        ("judge", Judge(lambda row: replies[row[0]])),
    ]
    model = Combiner(members, rules.Auto(), cv=2).fit(X, y)
    assert model.rule_.levels_ == ["probability", "score", "label"]
    assert model.rule_.weights_.argmax() == 2
    assert np.mean(model.predict(X)[is_right] == y[is_right]) > 0.97


@pytest.mark.parametrize("level", ["label", "probability", "score"])
@pytest.mark.parametrize("n_members", [1, 3])
def test_a_row_alone_gets_the_same_support(level, n_members):
    scores, y = noisy_scores(40, n_members=n_members)
    values = with_gaps(scores, 0.3)
    if level == "label":
        values = np.where(np.isnan(values[:, :, 0]), -1, scores.argmax(axis=2))
    support = supporter(values, y, 3, level=level)
    assert_allclose([support(row[None])[0] for row in values], support(values))


def test_bad_arguments_and_outputs():
    votes, y = panel([0.7] * 3, 20)
    with pytest.raises(ValueError, match=r"silence must be .*'evidence'"):
        supporter(votes, y, 3, silence="skip")
    with pytest.raises(ValueError, match="level must be"):
        stored(rules.Auto("labels")).fit(votes, y)
    with pytest.raises(ValueError, match="no validation row has both a vote"):
        supporter(votes * 0 - 1, y, 3)
    for other in votes[:, :2], np.eye(3)[votes]:
        with pytest.raises(ValueError, match="same kind of outputs"):
            supporter(votes, y, 3)(other)


@pytest.mark.parametrize(
    "distort",
    [lambda s: np.exp(6 * s), lambda s: np.vstack([[1e9, -1e9, 1e9], s[1:]])],
    ids=["long tail", "one stray row"],
)
def test_a_few_huge_scores_do_not_flatten_the_rest(distort):
    random = np.random.default_rng(0)
    y = random.integers(2, size=1500)
    scores = 1.5 * y[:, None] + random.normal(size=(1500, 3))
    best = np.mean((scores.mean(axis=1) > 0.75)[300:] == y[300:])
    X = distort(scores)
    combiner = Combiner("precomputed_binary", rules.Auto()).fit(X[:300], y[:300])
    assert combiner.score(X[300:], y[300:]) > best - 0.05


def test_predict_warns_when_the_confidences_are_gone():
    votes, y = panel([0.7, 0.6, 0.6], 200)
    said = pd.DataFrame(votes, columns=list("abc"))
    sure = said.eq(y, axis=0) + np.random.default_rng(0).normal(size=votes.shape)
    sure.iloc[0] = np.nan
    table = VoteTable.from_wide(said, confidence=sure)
    combiner = Combiner("precomputed", rules.Auto()).fit(table, y)
    combiner.predict(table[:1])
    with pytest.warns(UserWarning, match="confidences of 'a'.* missing"):
        combiner.predict(said[:1])
    combiner.refit_rule(said, y).predict(said)


@pytest.mark.parametrize(
    "member",
    [
        Judge(str, parse=lambda reply: {reply[0]: 1.0}),
        lambda X: np.array([[x[0] == "a", x[0] == "b"] for x in X]) * 0.8 + 0.1,
    ],
)
def test_probabilities_read_as_labels_point_to_the_level(member):
    X, y = ["a1", "b1", "a2", "b2"], list("abab")
    with pytest.raises(ValueError, match=r"Auto\(level='probability'\)"):
        Combiner([("m", member)], rules.Auto()).fit(X, y)
    combiner = Combiner([("m", member)], rules.Auto(level="probability")).fit(X, y)
    assert combiner.predict(X).tolist() == y


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 4}, {"a": 0.5, "c": 2}])
def test_class_weights_are_those_of_scikit_learn(class_weight):
    votes, y = panel([0.8, 0.7, 0.6], 400, prior=[0.7, 0.2, 0.1])
    names = np.array(["a", "b", "c"])
    votes, y = names[votes], names[y]
    weighted = Combiner("precomputed", rules.Auto(class_weight=class_weight))
    by_row = compute_sample_weight(class_weight, y)
    plain = Combiner("precomputed", rules.Auto()).fit(votes, y, sample_weight=by_row)
    assert_allclose(
        weighted.fit(votes, y).predict_proba(votes),
        plain.predict_proba(votes),
        atol=1e-4,
    )


def test_balanced_class_weights_keep_the_recall_of_balanced_members():
    random = np.random.default_rng(0)
    y = 1 * (random.random(8000) < 0.04)
    X = random.normal(size=(8000, 3)) + y[:, None]
    members = [
        ("linear", LogisticRegression(class_weight="balanced")),
        ("bayes", GaussianNB(priors=[0.5, 0.5])),
    ]

    def recall(model):
        return model.fit(X[:4000], y[:4000]).predict(X[4000:])[y[4000:] == 1].mean()

    balanced = recall(Combiner(members, rules.Auto(class_weight="balanced")))
    assert balanced == pytest.approx(recall(members[0][1]), abs=0.04)
    assert recall(Combiner(members, rules.Auto())) < balanced - 0.3


@pytest.mark.parametrize("class_weight", ["even", {7: 1}, {0: -1}, [1, 2, 3]])
def test_bad_class_weights(class_weight):
    combiner = Combiner("precomputed", rules.Auto(class_weight=class_weight))
    with pytest.raises(ValueError, match="class_weight"):
        combiner.fit(*panel([0.8, 0.7], 50))


def keyword_rules(n_rows, named=(0, 0, 1, 1, 1, 1), seed=0):
    """Give the votes of rules that fire mostly on their own class, and the truth."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=n_rows)
    chance = np.where(y[:, None] == named, 0.4, 0.05)
    return np.where(random.random(chance.shape) < chance, named, -1), y


@pytest.mark.parametrize("n_labels", [20, 500])
@pytest.mark.parametrize("named", [(0, 0, 1, 1, 1, 1), (1, 1, 1, 1)])
def test_the_silence_of_keyword_rules_is_evidence(n_labels, named):
    votes, y = keyword_rules(n_labels, named)
    assert_allclose(
        supporter(votes, y, 2)(votes), supporter(votes, y, 2, silence="evidence")(votes)
    )


def test_raters_with_a_vote_or_two_are_no_keyword_rules():
    votes, y = panel([0.8] * 100, 40, n_classes=2, missing=0.97)
    assert_allclose(
        supporter(votes, y, 2)(votes), supporter(votes, y, 2, silence="ignore")(votes)
    )


def test_silence_is_no_evidence_where_it_can_be_a_failure():
    votes, y = keyword_rules(300)
    X = as_labels(votes)
    members = [(f"m{j}", lambda X, j=j: X[:, j]) for j in range(6)]

    def support(silence, on_error):
        combiner = Combiner(members, rules.Auto(silence=silence), on_error=on_error)
        return combiner.fit(X, y).predict_support(X)

    assert_allclose(support("auto", "raise"), support("evidence", "raise"))
    ignoring = support("ignore", "missing")
    assert_allclose(support("auto", "missing"), ignoring)
    fitted = Combiner(members).fit(X, y).set_params(on_error="missing")
    with pytest.raises(ValueError, match="fit again"):
        fitted.predict(X)
    assert_allclose(fitted.fit(X, y).predict_support(X), ignoring)


def test_one_class_s_probability_is_evidence_for_another():
    random = np.random.default_rng(0)
    y = random.integers(5, size=6000)
    # Each member leans to the class after the true one, which no factor can undo.
    logits = 2 * np.eye(5)[(y + 1) % 5][:, None] + random.normal(size=(6000, 3, 5))
    proba = special.softmax(logits, axis=2)
    flat = proba.reshape(6000, -1)
    stack = LogisticRegression().fit(flat[:3000], y[:3000])
    found = supporter(proba[:3000], y[:3000], 5)(proba[3000:]).argmax(axis=1)
    assert np.mean(found == y[3000:]) > stack.score(flat[3000:], y[3000:]) - 0.01


def test_class_weights_may_cost_accuracy_without_a_warning():
    votes, y = panel([0.75, 0.75, 0.75], 3000, n_classes=2, prior=[0.95, 0.05])
    votes[:, 0] &= votes[:, 1]  # it seldom names the rare class, and so is accurate
    votes[:, 0] &= votes[:, 2]
    combiner = Combiner("precomputed", rules.Auto(class_weight="balanced"))
    assert combiner.fit(votes, y).score(votes, y) < np.mean(votes[:, 0] == y) - 0.05


@pytest.mark.parametrize("weights", [{0: 0, 1: 0}, "balanced"])
def test_class_weights_that_leave_no_labelled_row(weights):
    outputs = rules.Outputs([[0, 0], [1, 1], [2, 2]], range(3))
    sample_weight = [0, 0, 1] if weights == "balanced" else None
    with pytest.raises(ValueError, match=r"no validation row has .* positive weight"):
        rules.Auto(class_weight=weights).fit(outputs, [0, 1, -1], sample_weight)


@pytest.mark.parametrize("seed", [17, 18])  # on which the first steps are very short
def test_the_fit_goes_on_under_huge_and_uneven_weights(seed):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=40)
    X = special.expit(2 * y[:, None] - 1 + 2 * random.normal(size=(40, 3)))
    weight = random.lognormal(7, 3, 40)
    ours, peers = (
        log_loss(y, fitted.predict_proba(X), sample_weight=weight)
        for model in (Combiner("precomputed_binary"), LogisticRegression())
        for fitted in [model.fit(X, y, sample_weight=weight)]
    )
    assert ours < peers + 0.02
