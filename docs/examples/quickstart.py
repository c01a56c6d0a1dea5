"""Combine five classifiers on handwritten digits, and let them say "don't know"."""

import pickle
import tempfile

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    Combiner,
    NaiveBayesCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.metrics import (
    coverage_score,
    make_reject_scorer,
    selective_accuracy_score,
)

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
members = [
    ("logistic", LogisticRegression(max_iter=1000)),
    ("bayes", GaussianNB()),
    ("knn", KNeighborsClassifier()),
    ("tree", DecisionTreeClassifier(random_state=0)),
    ("forest", RandomForestClassifier(30, random_state=0)),
]


def scaled(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


print("Accuracy on unseen digits")
kinds = [VotingClassifier, VotingCombiner, WeightedVoteCombiner, NaiveBayesCombiner]
ensembles = [(kind.__name__, kind(members)) for kind in kinds]
ensembles.append(("rules.Auto", Combiner(members, rules.Auto())))
for name, model in members + ensembles:
    print(
        f"  {name:<22}{scaled(model).fit(X_train, y_train).score(X_test, y_test):.1%}"
    )

print("\nSearching alpha, where an abstention costs a fifth of an error")
with tempfile.TemporaryDirectory() as cache:  # so that no alpha refits the members
    search = GridSearchCV(
        scaled(Combiner(members, rules.Auto(), memory=cache)),
        {"model__alpha": [None, 0.5, 0.7, 0.8, 0.9, 0.99]},
        scoring=make_reject_scorer(reject_cost=0.2),
        cv=3,
    ).fit(X_train, y_train)
answers = search.predict(X_test)
reject_label = search.best_estimator_[-1].reject_label_
coverage = coverage_score(y_test, answers, reject_label=reject_label)
accuracy = selective_accuracy_score(y_test, answers, reject_label=reject_label)
print(f"  best alpha            {search.best_params_['model__alpha']}")
print(f"  coverage              {coverage:.1%}")
print(f"  accuracy if answered  {accuracy:.1%}")

reloaded = pickle.loads(pickle.dumps(search))
print(f"\nPickled and reloaded ({reject_label} is an abstention)")
print("  answers", reloaded.predict(X_test[:20]))
print("  truth  ", y_test[:20])
