"""Measure what stopping early saves, and how many answers that changes.

    python benchmarks/cascade.py [PART ...] [--cache FOLDER] [--data FOLDER]

"Asked" is the share of (member, row) pairs on new rows, and "changed" the share of
answers that differ from the full ensemble's, both in percent. loader.py names and
credits the data.
"""

from collections import Counter
from functools import partial
from math import comb

import loader
import numpy as np
from harness import main, show, target
from scipy import stats
from sklearn.frozen import FrozenEstimator

from skcombine import (
    Answer,
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    FreeFormCombiner,
    LeastCostClassifierCV,
    TunedAlphaClassifierCV,
    rules,
)

MAX_CHANGED = 0.01
MAX_DRAWS, PROBABILITY = 40, 0.95
SAVINGS = ["asked", "changed", "its standard error"]

# Accuracy on rafdb by budget, from the stored results of FrugalML (Chen, Zaharia and
# Zou, 2020). The curve is taken to be straight between them.
FRUGAL_ML = {1: 65.8, 2: 67.9, 3: 69.6, 4.5: 72, 6: 73.2, 10: 76.1, 15: 77.7, 25: 77.7}


class TrimmedMean(rules.Rule):
    """A user's rule: the mean without each class's highest and lowest probability."""

    level = "probability"

    def support(self, outputs):
        return np.sort(outputs.values, axis=1)[:, 1:-1].mean(axis=1)


def trial(rule, alpha, outputs, y, parts, max_changed=MAX_CHANGED, wrap=None):
    """Fit the rule, fit the cascade and test it, each on its own part of the rows."""
    if outputs.ndim == 3 and rule.level == "label":
        outputs = outputs.argmax(axis=2)
    members = [loader.Stored(column) for column in outputs.swapaxes(0, 1)]
    named = [(f"m{index}", member) for index, member in enumerate(members)]
    train, held_out, new = (rows[:, None] for rows in parts)
    combiner = Combiner(named, rule, alpha=alpha, classes=np.unique(y))
    combiner = wrap(combiner) if wrap else combiner
    full = combiner.fit(train, y[parts[0]]).predict(new)
    cascade = CascadeClassifier(
        FrozenEstimator(combiner), max_changed=max_changed, random_state=0
    ).fit(held_out)
    before = sum(member.n_asked for member in members)
    changed = np.mean(cascade.predict(new) != full)
    n_asked = sum(member.n_asked for member in members) - before
    return n_asked / (len(new) * len(members)), changed


def savings(rule, alpha, splits, **options):
    """Give the SAVINGS over splits, each of which is (outputs, y, parts)."""
    trials = [trial(rule, alpha, *split, **options) for split in splits]
    asked, changed = 100 * np.transpose(trials)
    return asked.mean(), changed.mean(), stats.sem(changed)


def show_savings(title, cases, splits):
    rows = {}
    for rule, alpha in cases:
        asked, changed, _ = savings(rule, alpha, splits, max_changed=0)
        assert not changed, "max_changed=0 changed an answer"
        rows[f"{rule}, alpha={alpha}"] = [*savings(rule, alpha, splits), asked]
    show(title, rows, [*SAVINGS, "asked at max_changed=0"], 2)


def keel_splits(run):
    """Take the sets of 1,000 rows or more. Of a test fold, 2/3 fit the cascade."""
    folds = [fold for folds in loader.keel_folds(run).values() for fold in folds]
    folds = [f for f in folds if len(f.y) + len(f.y_test) >= run.size(1000, 0)]
    splits = []
    for seed, fold in enumerate(folds):
        scores = np.concatenate([fold.validation, fold.scores])
        n_train, n_test = len(fold.y), len(fold.y_test)
        test = n_train + np.random.default_rng(seed).permutation(n_test)
        parts = np.arange(n_train), *np.split(test, [2 * n_test // 3])
        splits.append((scores, np.append(fold.y, fold.y_test), parts))
    return splits


def keel(run):
    others = rules.LearnedSoftVote(), rules.Borda(), rules.Vote(), rules.NaiveBayes()
    cases = [(rules.SoftVote(), None), (rules.SoftVote(), 0.7)]
    cases += [(rule, None) for rule in others]
    show_savings("KEEL's larger sets, three folds each", cases, keel_splits(run))


def wrappers(run):
    splits = keel_splits(run)
    rows = {
        repr(rule): savings(rule, None, splits)
        for rule in (rules.Stack(), rules.Auto(), TrimmedMean())
    }
    for wrap in [
        partial(TunedAlphaClassifierCV, min_coverage=0.9, random_state=0),
        partial(CertifiedAlphaClassifier, max_error=run.size(0.1, 0.6), random_state=0),
        partial(LeastCostClassifierCV, reject_cost=0.2, random_state=0),
    ]:
        rows[wrap.func.__name__] = savings(rules.SoftVote(), None, splits, wrap=wrap)
    show("KEEL's larger sets. The wrappers hold a soft vote.", rows, SAVINGS, 2)


def judges(run):
    votes, y = loader.panel(run, "judges/llmjudge_trec23")[:2]
    orders = (
        np.random.default_rng(s).permutation(len(y)) for s in range(run.size(20, 1))
    )
    cuts = run.size([200, 2200], [100, 300])
    splits = [(votes, y, np.split(order, cuts)) for order in orders]
    vote, bayes = rules.Vote(), rules.NaiveBayes()
    cases = [(vote, None), (vote, "majority"), (bayes, None), (bayes, 0.6)]
    show_savings("TREC: 200 rows fit the rule, and 2,000 the cascade", cases, splits)


def bound(run):
    random = np.random.default_rng(0)
    scores, y = loader.simulate_probabilities(run.size(200_000, 500), random)
    votes = scores.argmax(axis=2)
    cases = [
        (rules.Vote(), votes),
        (rules.NaiveBayes(), votes),
        (rules.SoftVote(), scores),
    ]
    for n_rows, n_draws in run.size({300: 300, 10_000: 60}, {300: 2}).items():
        rows, sizes = {}, (500, n_rows, 3000)
        for rule, outputs in cases:
            for alpha in None, 0.7:
                splits = (
                    (outputs, y, [random.integers(len(y), size=size) for size in sizes])
                    for _ in range(n_draws)
                )
                rows[f"{rule}, alpha={alpha}"] = savings(rule, alpha, splits)
        show(
            f"Simulated members, from {n_rows:,} rows, {n_draws} draws",
            rows,
            SAVINGS,
            2,
        )


def budget_curve(run, name, budgets):
    """Give the mean accuracy and cost at each budget, and the best service's accuracy.

    Half of the rows are for testing. Of the rest, 70% fit Auto and 30% the cascade.
    """
    panel, prices = loader.panel(run, name), loader.prices(run, name)
    said = np.empty(panel.votes.shape, object)
    for cell, vote in np.ndenumerate(panel.votes):
        said[cell] = (
            None if np.isnan(vote) else Answer(int(vote), panel.confidence[cell])
        )
    members = dict(zip(prices, map(loader.Stored, said.T), strict=True))
    y, best = panel.truth, best_service(panel)
    found, of_best = [], []
    for seed in range(run.size(5, 1)):
        rows = np.random.default_rng(seed).permutation(len(y))
        train, held_out, new = np.split(rows, [len(y) * 35 // 100, len(y) // 2])
        combiner = Combiner([*members.items()], rules.Auto(), classes=panel.classes)
        frozen = FrozenEstimator(combiner.fit(train[:, None], y[train]))
        of_best.append(100 * np.mean(panel.votes[new, best] == y[new]))
        for budget in budgets:
            cascade = CascadeClassifier(
                frozen, member_costs=prices, budget=budget, random_state=seed
            ).fit(held_out[:, None])
            for member in members.values():
                member.n_asked = 0
            accuracy = 100 * np.mean(cascade.predict(new[:, None]) == y[new])
            paid = sum(prices[name] * own.n_asked for name, own in members.items())
            found.append((accuracy, paid / len(new)))
    accuracy, cost = np.reshape(found, (-1, len(budgets), 2)).mean(axis=0).T
    return accuracy, cost, np.mean(of_best)


def best_service(panel):
    return np.mean(panel.votes == panel.truth[:, None], axis=0).argmax()


def services(run):
    budgets = np.arange(1.0, 26, run.size(1, 12))
    accuracy, cost, _ = budget_curve(run, "services/rafdb", budgets)
    gains = accuracy - np.interp(budgets, [*FRUGAL_ML], [*FRUGAL_ML.values()])
    rows = dict(zip(budgets, np.transpose([cost, accuracy, gains]), strict=True))
    show("RAF-DB, by budget", rows, ["cost", "accuracy", "over FrugalML"], 2)
    most_spent, rows = max(cost / budgets), {}
    for name, panel in loader.panels(run, "services").items():
        price = [*loader.prices(run, name).values()][best_service(panel)]
        budgets = price * np.arange(1, 13, run.size(1, 6)) / 10
        accuracy, cost, best = budget_curve(run, name, budgets)
        most_spent = max(most_spent, *(cost / budgets))
        # A set on which no budget is enough counts as the service's own price.
        share = 100 * min(cost[accuracy >= best], default=price) / price
        rows[name] = [best, accuracy.max(), share]
    columns = ["best service", "cascade at most", "% of its price to match it"]
    shares = show("Accuracy", rows, columns)[columns[-1]]
    target("points over FrugalML, on average", gains.mean(), at_least=1)
    target("points over FrugalML, at worst", gains.min(), at_least=-0.4)
    target("% over a budget, at worst", 100 * (most_spent - 1), at_most=5)
    target("% of the best service's price", shares.mean(), at_most=55)


class Replay:
    """Gives each question's next sample, and counts the samples and the rounds."""

    def __init__(self, samples):
        self.samples = samples
        self.used, self.rounds = np.zeros((2, len(samples)), int)

    def predict(self, questions):
        self.rounds[np.unique(questions)] += 1
        answers = []
        for question in questions:
            answers.append(self.samples[question][self.used[question]])
            self.used[question] += 1
        return answers


def one_at_a_time(samples):
    """Give the samples that the peer draws."""
    for n in range(1, len(samples) + 1):
        a, b, *_ = *sorted(Counter(samples[:n]).values(), reverse=True), 0
        chance = sum(comb(a + b + 1, k) for k in range(a + 1)) / 2 ** (a + b + 1)
        if chance >= PROBABILITY or a - b > len(samples) - n:
            break
    return samples[:n]


def commonest(rows):
    return np.array([Counter(row).most_common(1)[0][0] for row in rows])


def sampling(run):
    """Stop FreeFormCombiner's sampling, on simulated questions of mixed difficulty.

    The peer is the rule of Aggarwal and others (2023), applied after every single
    sample. A changed answer differs from the vote of all 40.
    """
    for accuracy in 0.9, 0.75, 0.5:
        samples = loader.simulate_answers(run.size(5000, 20), MAX_DRAWS, accuracy)
        member, full = Replay(samples), commonest(samples)
        ours = FreeFormCombiner(
            [("model", member)], max_draws=MAX_DRAWS, stop_probability=PROBABILITY
        ).predict(np.arange(len(samples)))
        drawn = [*map(one_at_a_time, samples)]
        lengths = np.array([*map(len, drawn)])
        rows = {
            name: [
                used.mean(),
                100 * np.mean(answers != full),
                rounds.mean(),
                max(rounds),
            ]
            for name, answers, used, rounds in [
                ("skcombine", ours, member.used, member.rounds),
                ("one at a time", commonest(drawn), lengths, lengths),
            ]
        }
        columns = ["samples", "changed", "mean rounds", "most rounds"]
        show(f"A sample is right {accuracy:.0%} of the time", rows, columns, 2)


PARTS = [keel, wrappers, judges, bound, services, sampling]

if __name__ == "__main__":
    main(__doc__, PARTS)
