"""Draw what theory allows a majority, beside what real members reach.

python docs/examples/theory_and_practice.py   # writes theory_and_practice.png here
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from skcombine import VotingCombiner
from skcombine.inspection import member_outputs
from skcombine.theory import majority_accuracy, majority_bounds

SIZES = range(1, 32, 2)

X, digit = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X, digit >= 5, test_size=0.5, random_state=0
)
tree = DecisionTreeClassifier(max_depth=4, max_features="sqrt")
vote = VotingCombiner([(f"tree{i}", tree) for i in range(max(SIZES))], random_state=0)
oracle = member_outputs(vote.fit(X_train, y_train), X_test, y_test, level="oracle")
accuracies = oracle.mean(axis=0)

real = [np.mean(oracle[:, :size].sum(axis=1) > size / 2) for size in SIZES]
independent = [majority_accuracy(accuracies[:size]) for size in SIZES]
lower, upper = np.transpose([majority_bounds(accuracies[:size]) for size in SIZES])
print(
    f"{max(SIZES)} trees of mean accuracy {accuracies.mean():.0%} reach "
    f"{real[-1]:.0%}; independent ones would reach {independent[-1]:.1%}"
)

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
ax.fill_between(SIZES, lower, upper, color="0.9", label="possible (Matan's bounds)")
ax.plot(SIZES, independent, "--", label="if the members were independent")
ax.plot(SIZES, real, "o-", label="real trees")
ax.set(
    xlabel="Members", ylabel="Accuracy of the majority", title="Is the digit 5 or more?"
)
ax.legend(loc="lower right")
figure.savefig("theory_and_practice.png", dpi=110)
