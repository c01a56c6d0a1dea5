"""Members that the stored estimators refer to by name, so this file stays put."""

import numpy as np


class Nearest:
    """Scores each class by how near one column is to its mean there."""

    def __init__(self, column):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means = np.array([X[y == k, self.column].mean() for k in self.classes_])
        return self

    def predict_proba(self, X):
        closeness = np.exp(-((X[:, [self.column]] - self.means) ** 2))
        return closeness / closeness.sum(axis=1, keepdims=True)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
