"""Combine a table of judges' votes that has gaps. The judges are simulated.

python docs/examples/judges_with_gaps.py   # writes judges_with_gaps.png here
"""

import matplotlib.pyplot as plt
import numpy as np

from skcombine import NaiveBayesCombiner, VotingCombiner
from skcombine.inspection import MemberDisplay
from skcombine.theory import simulate_votes

VERDICTS = np.array(["fail", "pass", "unclear"], dtype=object)
N_LABELLED = 300

codes, truth = simulate_votes(
    [0.85, 0.75, 0.7, 0.6, 0.55, 0.4],
    3000,
    n_classes=3,
    correlation=0.2,
    random_state=0,
)
votes, y = VERDICTS[codes], VERDICTS[truth]
chance = np.random.default_rng(0).random(votes.shape)
votes[chance < 0.15] = None  # not asked
votes[chance > 0.97] = "TIMEOUT"  # asked, but no verdict came
votes[votes == "pass"] = "Pass "  # as a model might type it

known, rest = slice(N_LABELLED), slice(N_LABELLED, None)
for kind in VotingCombiner, NaiveBayesCombiner:
    combiner = kind("precomputed", handle_unknown="missing").fit(votes[known], y[known])
    print(f"{kind.__name__}: {combiner.score(votes[rest], y[rest]):.1%}")

figure, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
MemberDisplay.from_estimator(combiner, votes[rest], y[rest], name="naive Bayes", ax=ax)
figure.suptitle("Six simulated judges, each with gaps")
figure.savefig("judges_with_gaps.png", dpi=110)
