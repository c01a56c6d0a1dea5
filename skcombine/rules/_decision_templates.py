"""Decision templates: the class whose typical outputs are nearest wins."""

import numpy as np
from scipy import special

from skcombine._checks import check_cells
from skcombine._data.outputs import OutputTable, Panel
from skcombine._types import Floats, Indices
from skcombine.rules._base import Engine, FormulaEngine, LearningRule
from skcombine.rules._fitter import fit_temperature

_LEAST_VARIANCE = 1e-6  # below this, rounding in the distances would break ties


class DecisionTemplates(LearningRule):
    """Compare the members' probabilities with those that each class usually gets.

    A class's template is the mean of the members' probabilities over its validation
    rows (Kuncheva, Bezdek and Duin, 2001). The template nearest in squared distance
    wins, however rare its class is. The support is a softmax of the negative
    distances, with a fitted temperature. A missing member is left out of the distance.

    The templates take members x classes^2 numbers, and more than 250 million are
    refused.

    Attributes
    ----------
    templates_ : ndarray of shape (n_classes, n_members, n_classes)
        The mean probabilities, by true class, member and scored class. A member that
        scored no row of a class is taken to give that class a probability of 1.

    Examples
    --------
    This member always prefers "a", but less so when the truth is "b":

    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[[0.9, 0.1]], [[0.6, 0.4]]], classes=["a", "b"])
    >>> rule = rules.DecisionTemplates().fit(outputs, [0, 1])
    >>> rule.templates_[:, 0]
    array([[0.9, 0.1],
           [0.6, 0.4]])
    >>> rule.support(outputs).argmax(axis=1)
    array([0, 1])
    """

    level = "probability"

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Average each class's outputs, fit the temperature."""
        rows = np.flatnonzero(table.shared_rows() & (weight > 0))
        truth, weight = truth[rows], weight[rows]
        block = table.block(rows)
        scores = np.fmax(block.by_member, 0)
        is_cast = block.is_cast()
        n_members, _, n_classes = scores.shape

        self.templates_ = np.eye(n_classes)[:, None].repeat(n_members, axis=1)
        for code, template in enumerate(self.templates_):
            own = truth == code
            sums = weight[own] @ scores[:, own]
            totals = (is_cast[:, own] @ weight[own])[:, None]
            np.divide(sums, totals, out=template, where=totals > 0)

        # The warmest fit allowed reads the members as independent and Gaussian around
        # the templates. One pseudo-row at a typical distance keeps few rows modest.
        distances = self._distances(block)
        typical = weight @ distances.mean(axis=0) / weight.sum() if len(rows) else 1
        spread = weight @ distances[truth, np.arange(len(rows))] + typical
        variance = max(spread / (weight.sum() + 1), _LEAST_VARIANCE) / n_classes
        sharpness = float(n_members / (2 * variance))
        self._sharpness_ = sharpness * fit_temperature(
            -sharpness * distances, truth, weight, n_members
        )

    def _check_arguments(self, panel: Panel) -> None:
        check_cells(
            len(panel.names) * len(panel.classes) ** 2,
            "Templates of members x classes^2",
            "LearnedSoftVote needs far fewer.",
        )

    def _engine(self, table: OutputTable) -> Engine:
        engine = FormulaEngine(self._nearness, table, self.templates_[0].size)
        engine.forecasts = False
        return engine

    def _nearness(self, block: OutputTable) -> Floats:
        return special.softmax(-self._sharpness_ * self._distances(block), axis=0)

    def _distances(self, block: OutputTable) -> Floats:
        """Give the (classes, rows) squared distances, averaged over present members."""
        templates = self.templates_
        scores = np.fmax(block.by_member, 0)  # which also makes NaN 0
        is_cast = block.is_cast()
        squares = np.einsum("tmk,tmk->tm", templates, templates) @ is_cast
        squares += np.einsum("mrk,mrk->r", scores, scores)
        squares -= 2 * np.tensordot(templates, scores, ([1, 2], [0, 2]))
        return squares / is_cast.sum(axis=0).clip(1)
