"""Measure FreeFormCombiner's early stopping, its speed and its learned weights.

    python benchmarks/free_form.py [DATA_FOLDER]

Stopping is measured on simulated questions of mixed difficulty. The peer is the rule of
Aggarwal and others (2023), applied after every single sample, and a changed answer is
one that differs from the vote of all 40. The targets are no more samples and no more
changed answers than the peer, in about two rounds for the mean question.

Speed is the processor time for stored answers, ten to a question, beside a loop over
collections.Counter. The targets are seconds for a million answers, and ten times as
long for ten times as many.

The folder holds judges/mmlu_pro.csv, with a column `truth` and one for each LLM, from
the GitHub repository TIGER-AI-Lab/MMLU-Pro. Its letters are read as free-form answers.
The target is that weights learned from 200 labels beat the best single model, which is
chosen with hindsight on the other rows.
"""

import sys
import time
from collections import Counter
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd

from skcombine import FreeFormCombiner

MAX_DRAWS, PROBABILITY = 40, 0.95
N_LABELS, N_SPLITS = 200, 10


def simulate(n_questions, n_samples, accuracy=0.75):
    """Give sampled answers: the right one at each question's own rate, or a slip."""
    random, shape = np.random.default_rng(0), (n_questions, n_samples)
    rates = random.beta(1.6 * accuracy, 1.6 * (1 - accuracy), (n_questions, 1))
    is_right = random.random(shape) < rates
    slips = np.where(is_right, 0, random.geometric(0.4, shape))
    return (100 * np.arange(n_questions)[:, None] + slips).astype(str).tolist()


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


def count_votes(rows):
    return [Counter(a.strip().casefold() for a in r).most_common(1)[0][0] for r in rows]


def stopping(accuracy):
    print(f"A sample is right {accuracy:.0%} of the time")
    samples = simulate(5000, MAX_DRAWS, accuracy)
    member, full = Replay(samples), np.array(count_votes(samples))
    vote = FreeFormCombiner(
        [("model", member)], max_draws=MAX_DRAWS, stop_probability=PROBABILITY
    )
    ours = vote.predict(np.arange(len(samples)))
    drawn = [*map(one_at_a_time, samples)]
    lengths = [*map(len, drawn)]
    for name, answers, used, rounds in (
        ("skcombine", ours, member.used, member.rounds),
        ("one at a time", count_votes(drawn), lengths, lengths),
    ):
        print(
            f"  {name}: {np.mean(used):.2f} samples, {np.mean(answers != full):.2%} "
            f"changed, {np.mean(rounds):.2f} rounds (median {np.median(rounds):.0f}, "
            f"most {max(rounds)})"
        )


def seconds(function, rows):
    start = time.process_time()
    function(rows)
    return time.process_time() - start


def speed():
    for n_answers in 100_000, 1_000_000, 10_000_000:
        rows = simulate(n_answers // 10, 10)
        ours = seconds(FreeFormCombiner("precomputed").predict, rows)
        ratio = ours / seconds(count_votes, rows)
        print(f"{n_answers:,} answers: {ours:.2f} s, {ratio:.1f} times Counter's time")


def learning(folder):
    X = pd.read_csv(Path(folder) / "judges/mmlu_pro.csv")
    y, scores = X.pop("truth"), []
    for seed in range(N_SPLITS):
        order = np.random.default_rng(seed).permutation(len(X))
        train, test = ((X.iloc[r], y.iloc[r]) for r in np.split(order, [N_LABELS]))
        learned = FreeFormCombiner("precomputed", weights="learned").fit(*train)
        plain = FreeFormCombiner("precomputed")
        best = test[0].eq(test[1], axis=0).mean().max()
        scores.append([learned.score(*test), best, plain.score(*test)])
    learned, best, plain = np.transpose(scores)
    print(
        f"MMLU-Pro: learned {learned.mean():.1%}, best model {best.mean():.1%}, plain "
        f"vote {plain.mean():.1%}; ahead in {sum(learned > best)} of {N_SPLITS} splits"
    )


if __name__ == "__main__":
    for accuracy in 0.9, 0.75, 0.5:
        stopping(accuracy)
    speed()
    if sys.argv[1:]:
        learning(sys.argv[1])
