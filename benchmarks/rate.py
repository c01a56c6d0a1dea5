"""Measure how often the intervals of estimate_rate and estimate_mean hold the truth.

    python benchmarks/rate.py DATA_FOLDER [N_TRIALS [rates | means]]

The folder holds judges/*.csv, each with a column `truth` and one column for each LLM
judge. The panels are from the GitHub repositories princeton-nlp/LLMBar,
llm4eval/LLMJudge-benchmark and TIGER-AI-Lab/MMLU-Pro. Three more are simulated: five
judges who all pass the same 6% of the negatives and make no other error, a perfect
judge of a rare label, and a judge whose score is twice the truth plus normal noise.

Each trial reveals the true labels of some rows, drawn at random. The true rate is the
share among all rows. The widths are compared with Wilson's interval from those labels
alone. The targets are 93% coverage at 95% confidence, and a narrower interval than the
labels alone from 100 labels on. The error is the root mean square, as a multiple of
that of the labels' own share. The last column is the share of false alarms that the
rows were chosen.

The second table is for estimate_mean, beside Student's interval from the labels alone.
Its truths are TREC's grades, the differences between random pairs of them, and
simulations of 2,000 rows with three judges who are biased and share part of their
noise. The last two are skewed, to show where the interval fails.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest, ttest_1samp

from skcombine import VoteTable
from skcombine.inspection import estimate_mean, estimate_rate

N_TRIALS = 1000


def panels(folder):
    for path in sorted(Path(folder, "judges").glob("*.csv")):
        frame = pd.read_csv(path)
        truth = frame.pop("truth").to_numpy()
        if truth.dtype.kind not in "if":  # a panel that answers in letters has no rate
            continue
        # The commonest label and the rarest, which are the same question for two.
        labels = pd.Series(truth).value_counts().index
        for label in labels[[0, -1]] if len(labels) > 2 else labels[:1]:
            yield path.stem, VoteTable.from_wide(frame), truth, label
    rng = np.random.default_rng(0)
    truth = (rng.random(2000) < 0.3).astype(int)
    passed = truth | (rng.random(2000) < 0.06)
    yield "shared bias", VoteTable.from_wide(np.tile(passed[:, None], 5)), truth, 1
    scores = (2 * truth + rng.normal(size=2000)).round(2)
    yield "scores", VoteTable.from_wide(scores[:, None]), truth, 1
    rare = (np.arange(1000) < 30).astype(int)
    yield "rare label", VoteTable.from_wide(rare[:, None]), rare, 1


def trial(votes, truth, label, n_labels, rng):
    rows = rng.choice(len(truth), n_labels, replace=False)
    y = np.full(len(truth), np.nan)
    y[rows] = truth[rows]
    with warnings.catch_warnings(record=True, action="always") as caught:
        rate, low, high = estimate_rate(votes, y, label=label)
    alone = binomtest(int(np.sum(y == label)), n_labels).proportion_ci(method="wilson")
    true_rate = np.mean(truth == label)
    return (
        low <= true_rate <= high,
        high - low,
        alone.high - alone.low,
        rate - true_rate,
        (rate - true_rate) ** 2,
        (np.mean(y[rows] == label) - true_rate) ** 2,
        bool(caught),
    )


def measure_rates(folder, n_trials):
    print(
        "| panel | label | rate | labels | coverage | width | labels alone | bias "
        "| error | warned |"
    )
    print("|---" * 10 + "|")
    for name, votes, truth, label in panels(folder):
        for n_labels in (30, 100, 300):
            rng = np.random.default_rng(n_labels)
            trials = [
                trial(votes, truth, label, n_labels, rng) for _ in range(n_trials)
            ]
            coverage, width, alone, bias, ours, theirs, warned = np.mean(trials, axis=0)
            print(
                f"| {name} | {label} | {np.mean(truth == label):.1%} | {n_labels} "
                f"| {coverage:.1%} | {width:.3f} | {alone:.3f} | {bias:+.3f} "
                f"| {np.sqrt(ours / theirs):.2f} | {warned:.1%} |"
            )


def graded_panels(folder):
    rng = np.random.default_rng(0)
    frame = pd.read_csv(Path(folder, "judges", "llmjudge_trec23.csv"))
    truth, scores = frame.pop("truth").to_numpy(), frame.to_numpy()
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
    slips = np.where(rng.random(2000) < 0.02, -10, change)
    yield "differences, 2% large losses", judge(slips), slips


def mean_trial(scores, truth, n_labels, rng):
    rows = rng.choice(len(truth), n_labels, replace=False)
    y = np.full(len(truth), np.nan)
    y[rows] = truth[rows]
    with warnings.catch_warnings(record=True, action="always") as caught:
        _, low, high = estimate_mean(scores, y)
    alone = ttest_1samp(y[rows], 0).confidence_interval()
    return (
        low <= truth.mean() <= high,
        alone.low <= truth.mean() <= alone.high,
        high - low,
        alone.high - alone.low,
        bool(caught),
    )


def measure_means(folder, n_trials):
    print("| truth | labels | coverage | labels alone | width / theirs | warned |")
    print("|---" * 6 + "|")
    for name, scores, truth in graded_panels(folder):
        table = VoteTable.from_wide(scores)
        for n_labels in (30, 100):
            rng = np.random.default_rng(n_labels)
            trials = [mean_trial(table, truth, n_labels, rng) for _ in range(n_trials)]
            coverage, theirs, width, alone, warned = np.mean(trials, axis=0)
            print(
                f"| {name} | {n_labels} | {coverage:.1%} | {theirs:.1%} "
                f"| {width / alone:.2f} | {warned:.1%} |"
            )


def main(folder, n_trials=N_TRIALS, only=None):
    tables = {"rates": measure_rates, "means": measure_means}
    for name in [only] if only else tables:
        tables[name](folder, int(n_trials))
        print()


if __name__ == "__main__":
    main(*sys.argv[1:4] or sys.exit(__doc__))
