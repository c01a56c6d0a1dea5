"""Measure how often estimate_rate's interval holds the true rate, and how wide it is.

    python benchmarks/rate.py DATA_FOLDER [N_TRIALS]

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
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from skcombine import VoteTable
from skcombine.inspection import estimate_rate

N_TRIALS = 1000


def panels(folder):
    for path in sorted(Path(folder, "judges").glob("*.csv")):
        frame = pd.read_csv(path)
        truth = frame.pop("truth").to_numpy()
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


def main(folder, n_trials=N_TRIALS):
    print(
        "| panel | label | rate | labels | coverage | width | labels alone | bias "
        "| error | warned |"
    )
    print("|---" * 10 + "|")
    for name, votes, truth, label in panels(folder):
        for n_labels in (30, 100, 300):
            rng = np.random.default_rng(n_labels)
            trials = [
                trial(votes, truth, label, n_labels, rng) for _ in range(int(n_trials))
            ]
            coverage, width, alone, bias, ours, theirs, warned = np.mean(trials, axis=0)
            print(
                f"| {name} | {label} | {np.mean(truth == label):.1%} | {n_labels} "
                f"| {coverage:.1%} | {width:.3f} | {alone:.3f} | {bias:+.3f} "
                f"| {np.sqrt(ours / theirs):.2f} | {warned:.1%} |"
            )


if __name__ == "__main__":
    main(*sys.argv[1:3] or sys.exit(__doc__))
