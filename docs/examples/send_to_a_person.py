"""Send doubtful cases to a person, when that costs a known share of an error.

python docs/examples/send_to_a_person.py   # writes send_to_a_person.png here
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skcombine import SoftVoteCombiner, TunedAlphaClassifierCV, VotingCombiner
from skcombine.inspection import RejectCurveDisplay
from skcombine.metrics import make_reject_scorer

REVIEW_COST = 0.1  # a person's look costs a tenth of a wrong answer

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, train_size=400, stratify=y, random_state=0
)
members = [
    ("logistic", make_pipeline(StandardScaler(), LogisticRegression())),
    ("bayes", GaussianNB()),
    ("knn", KNeighborsClassifier()),
    ("tree", DecisionTreeClassifier(random_state=0)),
]
scorer = make_reject_scorer(reject_cost=REVIEW_COST)

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for name, combiner in [
    ("plain vote", VotingCombiner(members)),
    ("learned soft vote", SoftVoteCombiner(members, rule="learned", cv=3)),
]:
    tuned = TunedAlphaClassifierCV(combiner, reject_cost=REVIEW_COST, cv=3)
    tuned.fit(X_train, y_train)
    to_review = tuned.predict(X_test) == tuned.reject_label_
    before, after = (1 - scorer(m, X_test, y_test) for m in (tuned.estimator_, tuned))
    print(
        f"{name}: alpha={tuned.alpha_:.2f} sends {to_review.mean():.0%} to a person, "
        f"which takes the cost per case from {before:.3f} to {after:.3f}"
    )
    RejectCurveDisplay.from_estimator(tuned, X_test, y_test, name=name, ax=ax)
ax.set_title("Digits: the fewer answers, the better they are")
figure.savefig("send_to_a_person.png", dpi=110)
