"""Count how often each promise holds: a certificate, an interval or an alarm.

    python benchmarks/guarantees.py [PART ...] [--data FOLDER]

Each part's docstring gives its method. The parts real_drift, rates, chosen_rates and
means need the real votes, which loader.py names and credits.
"""

import time
import warnings
from functools import partial
from multiprocessing import Process

import loader
import numpy as np
from harness import main, show, target
from scipy.special import softmax
from scipy.stats import binomtest, ttest_1samp
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    Judge,
    LeastCostClassifierCV,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.inspection import (
    compare_rules,
    ensemble_report,
    estimate_mean,
    estimate_rate,
)
from skcombine.metrics import reject_curve
from skcombine.theory import simulate_votes

MAX_ERROR, CONFIDENCE = 0.05, 0.95
FAULTS = ["healthy", "stuck", "missing", "noise", "rescaled", "new mix"]


# The certificate


def certificate(run):
    """Certify on fresh rows of dependent members, in each trial.

    The error and coverage of the alpha that a trial picks are then read from two
    million other rows, which stand for the population.
    """
    draw = partial(
        simulate_votes, np.linspace(0.65, 0.85, 9), n_classes=3, correlation=0.4
    )
    combiner = WeightedVoteCombiner("precomputed").fit(*draw(5000, random_state=0))
    votes, y = draw(run.size(2_000_000, 2000), random_state=1)
    curve = reject_curve(y, combiner.predict_support(votes), classes=combiner.classes_)
    # One more entry, for the infinite alpha that answers nothing.
    coverage, error = np.append(curve.coverage, 0), np.append(1 - curve.accuracy, 0)
    certified = CertifiedAlphaClassifier(
        FrozenEstimator(combiner), max_error=MAX_ERROR, confidence=CONFIDENCE
    )
    rows = {}
    for n_rows in 200, 1000, 5000:
        alphas = [
            certified.fit(*draw(n_rows, random_state=2 + trial)).alpha_
            for trial in range(run.size(2000, 2))
        ]
        chosen = np.searchsorted(curve.alphas, np.multiply(alphas, 1 - 1e-7))
        rows[f"{n_rows} held-out rows"] = [
            100 * np.mean(error[chosen] > MAX_ERROR),
            100 * coverage[chosen].mean(),
            100 * coverage[error <= MAX_ERROR].max(),
        ]
    title = f"The lowest alpha errs on {error[0]:.1%}; the limit is {MAX_ERROR:.0%}"
    show(title, rows, ["% of trials over it", "mean coverage", "most possible"])


def probabilities(n_rows, rng, mix=(0.5, 0.5)):
    """Draw seven members who see the true class through noise that they half share."""
    truth = rng.choice(len(mix), n_rows, p=mix)
    noise = 0.5 * rng.normal(size=(n_rows, 1, len(mix)))
    noise = noise + 0.87 * rng.normal(size=(n_rows, 7, len(mix)))
    skill = np.linspace(1.4, 2.2, 7)[:, None]
    scores = skill * (skill * np.eye(len(mix))[truth, None] + noise) + np.log(mix)
    return softmax(scores, axis=2), truth


def wrapped_certificate(run):
    """Certify 1% on 10,000 rows, then wrap a cascade around it, or refit its combiner.

    The refit is with a far surer rule. The errors are read from 50,000 other rows.
    """
    rng, found = np.random.default_rng(0), []
    X, y = probabilities(run.size(50_000, 500), rng)
    for _ in range(run.size(100, 1)):
        train, truth = probabilities(1000, rng)
        combiner = Combiner("precomputed", rules.LearnedSoftVote()).fit(train, truth)
        certified = CertifiedAlphaClassifier(FrozenEstimator(combiner), max_error=0.01)
        before = certified.fit(*probabilities(10_000, rng)).predict(X)
        cascade = partial(CascadeClassifier, FrozenEstimator(certified), random_state=0)
        held_out, _ = probabilities(2000, rng)
        answers = [
            before,
            cascade().fit(held_out).predict(X),
            cascade(max_changed=0.01).fit(held_out).predict(X),
        ]
        combiner.set_params(rule=rules.SoftVote("product")).fit(train, truth)
        answers.append(certified.predict(X))
        errors = [np.mean((own != y)[own != -1]) for own in answers]
        changed = np.mean(np.not_equal(answers, before), axis=1)
        found.append([errors, np.greater(errors, 0.01), changed])
    cases = "alone", "in a cascade", "with max_changed=0.01", "after a refit"
    rows = dict(zip(cases, 100 * np.mean(found, axis=0).T, strict=True))
    table = show("In percent", rows, ["error", "trials over 1%", "changed"], 2)
    by_default = table.drop(cases[2]).max()
    target("% of trials over the limit", by_default["trials over 1%"], at_most=5)
    target("% of answers changed", by_default["changed"], at_most=0)


# The cascade


def rare_class(run):
    """Count the answers of a class at 2% that a cascade changes, at max_changed=0.01.

    Each trial fits the cascade on new rows, and runs it on 20,000 others. Stacking and
    the cost model stop by imitation, and the others by a forecast.
    """
    rng, rows = np.random.default_rng(0), {}

    def draw(n_rows):
        proba, truth = probabilities(n_rows, rng, mix=(0.98, 0.02))
        return proba.argmax(axis=2) if name in ("vote", "naive Bayes") else proba, truth

    stored = partial(Combiner, "precomputed")
    for name, model in {
        "vote": stored(rules.Vote()),
        "naive Bayes": stored(rules.NaiveBayes()),
        "soft vote": stored(rules.SoftVote()),
        "stacking": stored(rules.Stack()),
        "cost model": LeastCostClassifierCV(stored(), error_cost={1: 5}),
    }.items():
        cascade = CascadeClassifier(FrozenEstimator(model.fit(*draw(5000))))
        X, _ = draw(run.size(20_000, 500))
        full = model.predict(X)
        for n_rows in run.size([300, 2000, 10_000], [300]):
            found = []
            for seed in range(run.size(40, 1)):
                with warnings.catch_warnings(record=True, action="always") as caught:
                    cascade.set_params(random_state=seed).fit(draw(n_rows)[0])
                is_changed = cascade.predict(X) != full
                lost = is_changed[full == 1].mean()
                found.append(
                    [cascade.cost_share_, is_changed.mean(), lost, bool(caught)]
                )
            rows[f"{name}, {n_rows} rows"] = 100 * np.mean(found, axis=0)
    columns = ["asked", "changed", "of the rare answers", "warned"]
    table = show("In percent", rows, columns, 2)
    target("% of all answers changed", table["changed"].max(), at_most=1)
    target("% of the rare ones", table["of the rare answers"].max(), at_most=5)
    unwarned = table.loc[table["warned"] < 50, "of the rare answers"]
    target("the same, where most fits give no warning", unwarned.max(), at_most=5)


# Claims of a gain


def random_votes(n_rows, rng):
    votes, y = rng.integers(2, size=(n_rows, 7)), rng.integers(2, size=n_rows)
    return Combiner("precomputed"), votes, y


def random_rows(n_rows, rng):
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    live = Combiner([("a", GaussianNB()), ("b", LogisticRegression()), ("c", tree)])
    return live, rng.normal(size=(n_rows, 5)), rng.integers(2, size=n_rows)


def useful_votes(n_rows, rng):
    seed = int(rng.integers(2**31))
    return Combiner("precomputed"), *simulate_votes(
        [0.7] * 7, n_rows, random_state=seed
    )


def claims(run):
    """Count the trials in which some rule's interval in compare_rules lies above zero.

    On noise, the labels have nothing to do with the outputs, so every claim is false.
    Seven independent members who are each right 70% of the time have a real gain.
    """
    rows, n_trials = {}, run.size(100, 1)
    compare = partial(compare_rules, rules=run.size(None, [rules.Vote()]))
    for name, draw, n_rows in [
        ("noise, votes", random_votes, 50),
        ("noise, votes", random_votes, 300),
        ("a real gain", useful_votes, 300),
        ("noise, live members", random_rows, 150),
    ]:
        rng = np.random.default_rng(0)
        tables = (compare(*draw(n_rows, rng)) for _ in range(n_trials))
        n_claims = sum(max(table.to_dict()["gain_low"]) > 0 for table in tables)
        rows[f"{name}, {n_rows} rows"] = [100 * n_claims / n_trials]
    show(f"Over {n_trials} trials", rows, ["% that claim a gain"])


# Drift


class Panel:
    """Rows to draw from: labels, labels with confidences, probabilities or scores."""

    def __init__(self, kind, truth, outputs, confidence=None, n_rows=3000):
        self.kind, self.truth, self.n_rows = kind, truth, min(n_rows, len(truth) // 2)
        self.outputs, self.confidence = outputs, confidence
        self.model = VotingCombiner("precomputed", classes="votes")
        rows = np.arange(len(truth))
        if outputs.ndim == 3:
            rule = rules.Auto(level="score") if kind == "scores" else rules.SoftVote()
            self.model, rows = Combiner("precomputed", rule=rule), rows[:2000]
            self.model.fit(self.table(*self.take(rows)), truth[rows])
        else:
            self.model.fit(self.table(*self.take(rows)))

    def take(self, rows):
        stated = None if self.confidence is None else self.confidence[rows]
        return self.outputs[rows], stated

    def table(self, outputs, confidence):
        if self.kind in ("raters", "confidences"):
            return VoteTable.from_wide(outputs, confidence=confidence)
        return outputs

    def trial(self, fault, rng):
        """Tell if the report is right; None if the fault does not apply."""
        order = rng.permutation(len(self.truth))
        old, new = order[: self.n_rows], order[self.n_rows :]
        if fault == "new mix":
            is_last = self.truth[new] == self.truth.max()
            new = new[is_last | (rng.random(len(new)) < 1 / 3)]
        before, after = self.take(old), self.take(new[: self.n_rows])
        is_cast = ~np.isnan(self.outputs[old].reshape(*before[0].shape[:2], -1)[..., 0])
        member = rng.integers(is_cast.shape[1])
        if self.kind == "raters":  # the busiest stays, and a fifth each come and go
            member, turn = is_cast.sum(axis=0).argmax(), rng.random(is_cast.shape[1])
            turn[member] = 0.5
            before[0][:, turn < 0.2] = after[0][:, turn > 0.8] = np.nan
        if not self.damage(fault, member, *after, rng):
            return None
        X, reference = self.table(*after), self.table(*before)
        changes = ensemble_report(self.model, X, reference=reference).to_dict()
        named = {change["member"] for change in changes["changes"]}
        if fault in ("healthy", "new mix"):
            return bool(named) if fault == "healthy" else named == {None}
        return named - {None} == {f"x{member}"}

    def damage(self, fault, member, outputs, confidence, rng):
        own = outputs[:, member]
        (rows,) = np.nonzero(~np.isnan(own.reshape(len(own), -1)[:, 0]))
        if fault == "stuck":
            own[rows] = own[rng.choice(rows)]
        elif fault == "noise":
            own[rows] = own[rng.permutation(rows)]
        elif fault == "missing":
            is_lost = rng.random(len(own)) < 0.3
            own[is_lost] = np.nan
            if confidence is not None:
                confidence[is_lost, member] = np.nan
            return self.kind != "raters"
        elif fault == "rescaled" and confidence is not None:
            confidence[:, member] /= 2
        elif fault == "rescaled":
            own[:] = own / 2 + (self.kind == "probabilities") / 2 / own.shape[-1]
            return own.ndim == 2
        return True


def simulated_panel(run, kind, n_members, mix, n_rows=3000):
    """Members see the true class through noise, a part of which they share."""
    rng, size = np.random.default_rng(0), run.size(20_000, 600)
    truth = rng.choice(len(mix), size, p=mix)
    noise = 0.5 * rng.normal(size=(size, 1, len(mix)))
    noise = noise + 0.87 * rng.normal(size=(size, n_members, len(mix)))
    skill = rng.uniform(1.2, 2.2, (n_members, 1))
    scores = skill * (skill * np.eye(len(mix))[truth, None] + noise) + np.log(mix)
    proba = softmax(scores, axis=2)
    if kind in ("scores", "probabilities"):
        return Panel(kind, truth, scores if kind == "scores" else proba, None, n_rows)
    votes = scores.argmax(axis=2).astype(float)
    if kind == "raters":
        votes[rng.random(votes.shape) > rng.uniform(0.02, 0.2, n_members)] = np.nan
    stated = proba.max(axis=2) if kind == "confidences" else None
    return Panel(kind, truth, votes, stated, n_rows)


def show_drift(panels, n_trials):
    rows = {}
    for name, panel in panels.items():
        rng = np.random.default_rng(1)
        trials = [[panel.trial(f, rng) for _ in range(n_trials)] for f in FAULTS]
        rows[name] = [panel.n_rows, *100 * np.array(trials, float).mean(axis=1)]
    show(f"% of {n_trials} trials", rows, ["rows", *FAULTS], digits=0)


def drift(run):
    """Draw a reference and a month from a panel, damage the month, and ask the report.

    A member is stuck at one output, missing on 30% of the rows, replaced by noise (its
    own outputs, shuffled), or rescaled (its probabilities are pulled halfway to even,
    or its scores or confidences halved). Such a trial succeeds if that member is named
    and no other. For a new mix, the odds of the last class are tripled, and a trial
    succeeds if the report has a change and names no member. The first column is the
    share of healthy months with any change. Its target is at most 5%.
    """
    even, rare, three = [0.5, 0.5], [0.98, 0.02], [0.5, 0.3, 0.2]
    panel = partial(simulated_panel, run)
    panels = {
        "3 labels": panel("labels", 3, even),
        "5 labels, 2% class": panel("labels", 5, rare),
        "40 labels, 10 classes": panel("labels", run.size(40, 4), [0.1] * 10),
        "5 confidences": panel("confidences", 5, three),
        "3 probabilities": panel("probabilities", 3, even),
        "5 probabilities, 2% class": panel("probabilities", 5, rare),
        "5 probabilities, 100 rows": panel("probabilities", 5, [0.8, 0.2], 100),
        "4 scores": panel("scores", 4, three),
        "50 raters": panel("raters", 50, three),
    }
    show_drift(panels, run.size(20, 1))


def real_drift(run):
    """Do as in drift, on halves of real panels. Dropping rows changes the mix."""
    panels = {}
    for name, study in (
        loader.panels(run, "judges", "services") | loader.crowds(run)
    ).items():
        labels, counts = np.unique(
            study.truth[~np.isnan(study.truth)], return_counts=True
        )
        is_commonest = (study.truth == labels[counts.argmax()]).astype(int)
        kind, votes = (
            "labels" if study.confidence is None else "confidences",
            study.votes,
        )
        if study.frame is not None:
            wide = study.frame.pivot(index="task", columns="worker", values="label")
            kind, votes = "raters", wide.loc[study.votes.item_ids].to_numpy(float)
        panels[name] = Panel(kind, is_commonest, votes, study.confidence)
    show_drift(panels, run.size(10, 1))


# Intervals


def revealed(estimate, outputs, truth, n_labels, rng):
    """Reveal some random labels. Give the estimate, the labels, and if it warned."""
    rows = rng.choice(len(truth), n_labels, replace=False)
    y = np.full(len(truth), np.nan)
    y[rows] = truth[rows]
    with warnings.catch_warnings(record=True, action="always") as caught:
        return estimate(outputs, y), y[rows], bool(caught)


def rate_panels(run):
    for name, (votes, truth, *_) in loader.panels(run, "judges").items():
        if name == "judges/mmlu_pro":  # its answers are letters, which have no rate
            continue
        # The commonest label and the rarest, which are the same question for two.
        counts = np.bincount(truth)
        for label in [counts.argmax(), counts.argmin()][: len(counts) - 1]:
            yield name, votes, truth, label
    rng = np.random.default_rng(0)
    truth = (rng.random(2000) < 0.3).astype(int)
    passed = truth | (rng.random(2000) < 0.06)
    yield "shared bias", np.tile(passed[:, None], 5), truth, 1
    yield "scores", (2 * truth + rng.normal(size=2000)).round(2)[:, None], truth, 1
    rare = (np.arange(1000) < 30).astype(int)
    yield "rare label", rare[:, None], rare, 1


def rate_trial(votes, truth, label, n_labels, rng):
    estimate = partial(estimate_rate, label=label)
    (rate, low, high), labels, warned = revealed(estimate, votes, truth, n_labels, rng)
    alone = binomtest(int(sum(labels == label)), n_labels).proportion_ci(
        method="wilson"
    )
    true_rate = np.mean(truth == label)
    return (
        low <= true_rate <= high,
        high - low,
        alone.high - alone.low,
        rate - true_rate,
        warned,
        (rate - true_rate) ** 2,
        (np.mean(labels == label) - true_rate) ** 2,
    )


def rates(run):
    """Count how often estimate_rate's 95% interval holds the share among all rows.

    Three panels are simulated: five judges who all pass the same 6% of the negatives, a
    judge whose score is twice the truth plus noise, and a perfect judge of a rare
    label. The peer is Wilson's interval from the labels alone. The error is the root
    mean square, as a multiple of theirs. A warning is a false alarm.
    """
    rows = {}
    for name, votes, truth, label in rate_panels(run):
        trial = partial(rate_trial, VoteTable.from_wide(votes), truth, label)
        for n_labels in run.size([30, 100, 300], [30]):
            rng = np.random.default_rng(n_labels)
            trials = [trial(n_labels, rng) for _ in range(run.size(400, 1))]
            *means, ours, theirs = np.mean(trials, axis=0)
            case = f"{name}, rate {np.mean(truth == label):.1%}, {n_labels} labels"
            rows[case] = [*means, np.sqrt(ours / theirs)]
    columns = ["coverage", "width", "labels alone", "bias", "warned", "error"]
    show("estimate_rate", rows, columns, 3)


def chosen_rows(choice, truth, leaning, n_labels, rng):
    """Choose rows to label; ``leaning`` is positive where the judges favour 1."""
    order = rng.permutation(len(truth))
    if choice == "doubtful":
        return order[np.argsort(abs(leaning[order]), kind="stable")[:n_labels]]
    if choice == "most suspect":
        return order[np.argsort(-leaning[order], kind="stable")[:n_labels]]
    is_high = (truth == 1 if choice == "balanced labels" else leaning > 0)[order]
    return np.r_[order[is_high][: n_labels // 2], order[~is_high][: n_labels // 2]]


def chosen_panels(run, rng):
    truth = 1 * (rng.random(3000) < 0.05)
    shared = 2.4 * truth - 1.2 + rng.normal(0, 0.6, 3000)
    scores = shared[:, None] + rng.normal(0, 0.8, (3000, 5))
    yield "5 votes", 1 * (scores > 0), truth, np.mean(scores > 0, axis=1) - 0.5
    yield "5 scores", scores.round(2), truth, scores.mean(axis=1)
    grades, truth = loader.panel(run, "judges/llmjudge_trec23")[:2]
    rows = rng.integers(len(truth), size=3000)
    votes = 1 * (grades[rows, ::4] == truth.max())
    yield (
        "TREC's top grade",
        votes,
        1 * (truth[rows] == truth.max()),
        votes.mean(1) - 0.5,
    )


def chosen_rates(run):
    """Count how often estimate_rate's interval holds on 100 labels that were chosen.

    Each trial draws a new panel: five judges who share their errors on a class of 5%,
    or real judges. Coverage is counted in the trials where the choice was noticed.
    """
    choices = "balanced labels", "balanced votes", "doubtful", "most suspect"
    trials = {}
    for rng in np.random.default_rng(0).spawn(run.size(200, 1)):
        for name, votes, truth, leaning in chosen_panels(run, rng):
            table = VoteTable.from_wide(votes)
            for choice in choices:
                rows = chosen_rows(choice, truth, leaning, 100, rng)
                y = np.where(np.isin(range(len(truth)), rows), truth, np.nan)
                with warnings.catch_warnings(record=True, action="always") as caught:
                    _, low, high = estimate_rate(table, y, label=1)
                holds = low <= truth.mean() <= high if caught else np.nan
                found = bool(caught), holds, high - low
                trials.setdefault(f"{name}, {choice}", []).append(found)
    rows = {case: np.nanmean(found, axis=0) for case, found in trials.items()}
    table = show("estimate_rate", rows, ["noticed", "coverage", "width"], 3)
    target("least coverage", table["coverage"].min(), at_least=0.95)


def graded_panels(run):
    rng = np.random.default_rng(0)
    scores, truth = loader.panel(run, "judges/llmjudge_trec23")[:2]
    yield "TREC grades", scores, truth
    yield "TREC grades, first judge", scores[:, :1], truth
    a, b = rng.permutation(len(truth))[: len(truth) // 2 * 2].reshape(2, -1)
    yield "TREC differences", scores[b] - scores[a], truth[b] - truth[a]

    def judge(truth):
        noise = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 3))
        return (truth[:, None] + 0.5 + 0.5 * truth.std() * noise).round(1)

    grades = rng.choice([1, 2, 3, 4, 5], 2000, p=[0.05, 0.1, 0.25, 0.35, 0.25])
    yield "grades 1 to 5", judge(grades).round().clip(1, 5), grades
    gaps = np.where(rng.random((2000, 3)) < 0.5, np.nan, judge(grades))
    yield "grades, half the scores missing", gaps, grades
    yield "grades, useless judges", rng.permutation(judge(grades)), grades
    change = rng.normal(0.2, 1, 2000)
    yield "normal differences", judge(change), change
    wins = rng.choice([-1, 0, 1], 2000, p=[0.15, 0.6, 0.25])
    yield "win, tie or loss", judge(wins).round().clip(-1, 1), wins
    skewed = rng.lognormal(size=2000)
    yield "lognormal", judge(skewed), skewed
    yield "lognormal, useless judges", rng.permutation(judge(skewed)), skewed
    slips = np.where(rng.random(2000) < 0.02, -10, change)
    yield "differences, 2% large losses", judge(slips), slips
    # Two models' marks tie on most questions. The judge marks by a third model's
    # answers, and that is the one which sides most with the second.
    answers, truth = loader.panel(run, "judges/mmlu_pro")[:2]
    marks = 1 * (answers == truth[:, None]).T
    ties = np.mean(marks[:, None] == marks, axis=2)
    a, b = np.unravel_index(abs(ties - 0.85).argmin(), ties.shape)
    gaps = 1 * (answers == answers[:, [b]]) - (answers == answers[:, [a]])
    favour = gaps.mean(axis=0)
    favour[[a, b]] = -1
    name = f"MMLU-Pro, B - A, {ties[a, b]:.0%} ties"
    yield name, gaps[:, [favour.argmax()]], marks[b] - marks[a]
    even = rng.integers(1, 6, 2000)
    yield "even grades, useless judges", rng.permutation(judge(even)), even


def mean_trial(scores, truth, n_labels, rng):
    (_, low, high), labels, warned = revealed(
        estimate_mean, scores, truth, n_labels, rng
    )
    alone = ttest_1samp(labels, 0).confidence_interval()
    return (
        low <= truth.mean() <= high,
        alone.low <= truth.mean() <= alone.high,
        warned,
        high - low,
        alone.high - alone.low,
    )


def means(run):
    """Count how often estimate_mean's 95% interval holds the mean of all rows.

    The peer is Student's interval from the labels alone. A simulation has 2,000 rows
    and three judges, who are biased and share part of their noise. MMLU-Pro's interval
    is unbounded in the trials where all labels are ties.
    """
    rows = {}
    for name, scores, truth in graded_panels(run):
        trial = partial(mean_trial, VoteTable.from_wide(scores), truth)
        for n_labels in run.size([30, 50, 100], [30]):
            rng = np.random.default_rng(n_labels)
            trials = [trial(n_labels, rng) for _ in range(run.size(400, 1))]
            *shares, width, alone = np.mean(trials, axis=0)
            rows[f"{name}, {n_labels} labels"] = [*shares, width / alone]
    columns = ["coverage", "labels alone", "warned", "width / theirs"]
    table = show("estimate_mean", rows, columns, 3)
    target("least coverage", table["coverage"].min(), at_least=0.93)
    widths = table.filter(like="even grades", axis=0)["width / theirs"]
    target("width on even grades", widths.max(), at_most=1.1)


# Stored replies


def ask_until_killed(folder, name):
    """Note each reply in a file when it is parsed, which is once it is stored."""
    with open(folder / name, "w", buffering=1) as log:
        judge = Judge(str, memory=folder, cache_key="echo")
        judge.parse = lambda reply: log.write(f"{reply}\n")
        judge.predict([f"{name} {n}" for n in range(20_000)])


def replies(run):
    """Kill pairs of processes that are storing replies in one folder, at random times.

    A reply is lost if it was stored before the kill, and is then asked for again.
    """
    rng = np.random.default_rng(0)
    folder = run.scratch / "replies"
    folder.mkdir()
    n_pairs = run.size(20, 1)
    for pair in range(n_pairs):
        logs = [folder / f"{pair}{side}.log" for side in "ab"]
        writers = [
            Process(target=ask_until_killed, args=[folder, log.name]) for log in logs
        ]
        for writer, log in zip(writers, logs, strict=True):
            writer.start()
            while writer.is_alive() and not (log.exists() and log.stat().st_size):
                time.sleep(0.01)
        time.sleep(rng.random() / 5)
        for writer in writers:
            writer.kill()
            writer.join()
    rows = [row for log in folder.glob("*.log") for row in log.read_text().splitlines()]
    judge = Judge(str, memory=folder, cache_key="echo")
    assert judge.predict(rows).tolist() == rows
    counts = {f"{2 * n_pairs} kills": [len(rows), judge.usage["calls"]]}
    show("Replies", counts, ["stored", "lost"])


PARTS = [
    certificate,
    wrapped_certificate,
    rare_class,
    claims,
    drift,
    real_drift,
    rates,
    chosen_rates,
    means,
    replies,
]

if __name__ == "__main__":
    main(__doc__, PARTS)
