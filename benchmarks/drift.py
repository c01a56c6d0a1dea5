"""Measure how often ensemble_report(reference=...) finds a fault, and a false one.

    python benchmarks/drift.py [N_TRIALS [DATA_FOLDER]]

Each trial draws a reference and a month from one panel, and then damages the month. A
member is stuck at one output, missing on 30% of the rows, replaced by noise (its own
outputs, shuffled, which keeps their distribution), or rescaled (its probabilities are
pulled halfway to even, or its scores or confidences halved). Such a trial succeeds if
that member is named and no other. For a new mix, the odds of the last class are
tripled, and a trial succeeds if the report has a change and names no member. The first
column is the share of healthy months with any change. Its target is at most 5%.

The folder holds judges/*.csv, services/*.csv and crowd/*/label.csv, from the GitHub
repositories princeton-nlp/LLMBar, llm4eval/LLMJudge-benchmark, TIGER-AI-Lab/MMLU-Pro,
lchen001/FrugalML and yuan-li/truth-inference-at-scale. A real panel's rows are split
at random into two halves of at most 3,000, and its mix is changed by dropping rows.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from skcombine import Combiner, VoteTable, VotingCombiner, rules
from skcombine.inspection import ensemble_report

FAULTS = ["healthy", "stuck", "missing", "noise", "rescaled", "new mix"]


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


def simulated(kind, n_members, mix, n_rows=3000):
    """Members see the true class through noise, a part of which they share."""
    rng, size = np.random.default_rng(0), 20_000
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


def simulated_panels():
    even, rare = [0.5, 0.5], [0.98, 0.02]
    yield "3 labels", simulated("labels", 3, even)
    yield "5 labels, 2% class", simulated("labels", 5, rare)
    yield "40 labels, 10 classes", simulated("labels", 40, [0.1] * 10)
    yield "5 confidences", simulated("confidences", 5, [0.5, 0.3, 0.2])
    yield "3 probabilities", simulated("probabilities", 3, even)
    yield "5 probabilities, 2% class", simulated("probabilities", 5, rare)
    yield "5 probabilities, 100 rows", simulated("probabilities", 5, [0.8, 0.2], 100)
    yield "4 scores", simulated("scores", 4, [0.5, 0.3, 0.2])
    yield "50 raters", simulated("raters", 50, [0.5, 0.3, 0.2])


def real_panels(folder):
    for path in sorted(Path(folder).glob("[js]*/*.csv")):
        if "truth" not in (frame := pd.read_csv(path)):
            continue
        truth = pd.factorize(frame.pop("truth"))[0]
        truth = (truth == np.bincount(truth).argmax()).astype(int)
        if path.parent.name == "judges":
            yield path.stem, Panel("labels", truth, as_codes(frame))
        else:
            votes, stated = as_codes(frame.iloc[:, ::2]), frame.iloc[:, 1::2]
            yield path.stem, Panel("confidences", truth, votes, stated.to_numpy(float))
    for path in sorted(Path(folder).glob("crowd/*/label.csv")):
        long = pd.read_csv(path).drop_duplicates(["item", "worker"])
        votes = as_codes(long.pivot(index="item", columns="worker", values="label"))
        truth = pd.read_csv(path.with_name("truth.csv"), index_col="item")["truth"]
        truth = truth.reindex(np.unique(long["item"])) == truth.mode()[0]
        yield path.parent.name, Panel("raters", truth.to_numpy(int), votes)


def as_codes(frame):
    codes = pd.factorize(frame.to_numpy().ravel())[0].reshape(frame.shape)
    return np.where(codes < 0, np.nan, codes)


def main(n_trials=100, folder=None):
    warnings.simplefilter("ignore")
    print(f"{'panel':26}{'rows':>6}", *(f"{fault:>9}" for fault in FAULTS))
    for name, panel in real_panels(folder) if folder else simulated_panels():
        rng, cells = np.random.default_rng(1), []
        for fault in FAULTS:
            results = [panel.trial(fault, rng) for _ in range(int(n_trials))]
            cells.append("-" if None in results else f"{np.mean(results):.0%}")
        print(f"{name:26}{panel.n_rows:6}", *(f"{c:>9}" for c in cells), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
