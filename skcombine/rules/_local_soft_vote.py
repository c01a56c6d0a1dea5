"""Correcting the learned soft vote by what happened on the nearest validation rows."""

from typing import Any

import numpy as np
from scipy import spatial, special
from sklearn.base import clone
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, gen_batches

from skcombine._checks import add_note, check_cells, check_count, check_instance
from skcombine._data.ids import group_codes
from skcombine._data.outputs import OutputTable, Panel
from skcombine._sklearn import take_rows
from skcombine._types import Array, Data, Floats, Indices
from skcombine.rules._base import (
    WholeTableRule,
    rows_in_block,
)
from skcombine.rules._fitter import affordable_rows, fit_factors
from skcombine.rules._linear import fill_gaps
from skcombine.rules._outputs import Outputs, as_outputs
from skcombine.rules._soft_vote import LearnedSoftVote

_MOST_COLUMNS = 1_000
_MOST_NEIGHBORS = 1_000
_BLOCK_ROWS = 4_096
_COST_OF_SEARCH = 800  # in cells per row; the factors are fitted on about 20,000 rows
_RELEVANCE_ROWS, _RELEVANCE_TARGETS = 1_000, 16  # the time is cubic in these rows
_KRIGED = 30  # and in these neighbours
_NEGLIGIBLE, _FARTHEST = 1e-3, 1e6  # distances, in standard deviations
_MOST_TREE_COLUMNS, _LEAST_TREE_ROWS = 7, 100  # for a tree to beat a scan
_N_TERMS = 11  # log p, and five for each of the two distances


class LocalSoftVote(WholeTableRule):
    """Trust each member where it has been right, judging by the nearest rows of X.

    This is dynamic ensemble selection, with the strength of the local evidence learned
    and not assumed. It starts from the probabilities of `LearnedSoftVote`, and corrects
    them by three things that a row's nearest validation rows show: which members did
    well there, which way the learned soft vote erred there, and which classes lie
    close by. Where these predict nothing, their fitted factors fall to zero.

    Neighbours are found in the standardised columns of X under two distances. One
    weighs each column by how much the class, or the best member, depends on it. The
    other undoes the correlations between columns. NaN counts as the column's mean. A
    validation row is never its own neighbour, and nor are its exact copies. If the
    combiner's `fit` is given `groups`, nor are the other rows of its group.

    The members must be live, not precomputed. The fitted state grows with the
    validation rows. It holds two numbers for each row and column of X, two for each row
    and class, and one for each row and member. More than 100 million numbers, or 1,000
    columns, are refused. With over seven columns, no index can rule neighbours out, so
    the time to predict a row grows with the validation rows too.

    Parameters
    ----------
    n_neighbors : int, default=30
        How many validation rows make a neighbourhood, up to 1,000.
    features : transformer, default=None
        Turns X into the numeric columns in which rows are compared, as for text. It is
        cloned, and fitted on the validation rows without y or weights. None uses X.

    Examples
    --------
    Each member is right on one half of a line, and wrong on the other:

    >>> import numpy as np
    >>> from skcombine import rules
    >>> X, y = np.arange(200)[:, None], np.random.default_rng(0).integers(2, size=200)
    >>> votes = np.where(X < 100, np.c_[y, 1 - y], np.c_[1 - y, y])
    >>> outputs = rules.Outputs(np.eye(2)[votes], classes=["a", "b"], X=X)
    >>> rule = rules.LocalSoftVote().fit(outputs, y)
    >>> disputed = rules.Outputs([np.eye(2)] * 2, ["a", "b"], X=[[30.5], [170.5]])
    >>> rule.support(disputed).round(1)
    array([[1., 0.],
           [0., 1.]])
    """

    level = "probability"

    def __init__(self, n_neighbors: int = 30, features: Any = None) -> None:
        self.n_neighbors = n_neighbors
        self.features = features

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Store the validation rows, learn how far to trust them."""
        rows = self._rows_to_learn_from(table, weight)
        block = table.block(rows)
        truth = truth[rows]
        weight = weight[rows]
        # A row that several splits test counts once in all.
        origins = rows if table.rows_of_X is None else table.rows_of_X[rows]
        _, first, origin, _ = np.unique_all(origins)
        points = self._fit_columns(table, rows[first], weight[first])[origin]
        weight = weight / np.bincount(origin)[origin]

        filled = _filled(block)
        self._global_ = LearnedSoftVote().fit(filled, truth, weight)
        one_hot = np.eye(table.n_classes)[truth]
        residuals = one_hot - self._global_.support(filled)
        brier = ((filled.values - one_hot[:, None]) ** 2).sum(axis=2)
        records = weight[:, None] * np.hstack([one_hot, residuals, brier])
        self._brier_ = np.average(brier, axis=0, weights=weight)

        # A row is held out with its group, or else with its repeats and exact copies.
        traits = np.column_stack([points, truth, filled.values.reshape(len(rows), -1)])
        unit = _distinct(traits[first])[1][origin]
        if table.groups is not None:
            _, group = np.unique_inverse(group_codes(table.groups)[origins])
            unit = group if group.any() else unit
        # A distance flatters the labels that it was learned from, so each third of the
        # rows gets its distances and its neighbours from the others.
        third = np.random.default_rng(0).permutation(unit.max() + 1)[unit] % 3
        n_classes = table.n_classes
        used = affordable_rows(weight > 0, max(_N_TERMS * n_classes, _COST_OF_SEARCH))
        terms = np.empty((_N_TERMS, len(used), n_classes))
        for judged in np.unique(third[used]):
            is_known = (third != judged) | (not third.any())
            self._store(points[is_known], records[is_known], n_classes)
            own = used[third[used] == judged]
            terms[:, third[used] == judged] = self._terms(points[own], block.block(own))
        self._factors_, self._bias_ = fit_factors(
            terms, truth[used], weight[used], start=np.eye(_N_TERMS)[0], penalty=1.0
        )
        self._store(points, records, n_classes)

    def _support(self, table: OutputTable) -> Floats:
        """Give the corrected probabilities, or zeros on a row with no vote."""
        support = np.zeros((len(table), table.n_classes))
        X = _rows_seen(table)
        voted = np.flatnonzero(table.has_vote())
        for start in range(0, len(voted), _BLOCK_ROWS):
            rows = voted[start : start + _BLOCK_ROWS]
            points = self._standardised(self._columns(take_rows(X, rows)))
            terms = self._terms(points, table.block(rows))
            logits = np.tensordot(self._factors_, terms, 1) + self._bias_
            support[rows] = special.softmax(logits, axis=1)
        return support

    def _check_arguments(self, panel: Panel) -> None:
        check_count("n_neighbors", self.n_neighbors, most=_MOST_NEIGHBORS)
        way_out = "Wrap a function in FunctionTransformer."
        check_instance("features", self.features, "transform", way_out)

    def _fit_columns(self, table: OutputTable, rows: Indices, weight: Floats) -> Floats:
        """Fit `features` and the standardisation, and give these rows' points."""
        X = take_rows(_rows_seen(table), rows)
        self._features_ = clone(self.features, safe=False)
        if self._features_ is not None:
            with add_note("LocalSoftVote was fitting its features, which get no y."):
                self._features_.fit(X)
        columns = self._columns(X)
        width = 2 * (columns.shape[1] + table.n_classes) + len(table.member_names)
        check_cells(
            len(rows) * width * 5 // 2,  # fit holds working copies too
            f"Fitting LocalSoftVote on {len(rows):,} validation rows",
            "Learn from fewer rows, as with cv=0.1, or use LearnedSoftVote.",
        )
        with np.errstate(all="ignore"):  # a column may be all NaN
            scaler = StandardScaler().fit(_dense(columns), None, weight / weight.mean())
        self._mean_ = scaler.mean_
        # The scaler leaves a constant column at 1, but it should count for nothing.
        varies = scaler.scale_ == np.sqrt(scaler.var_)
        self._scale_ = np.where(varies, scaler.scale_, np.inf)
        return self._standardised(columns)

    def _columns(self, X: Data) -> Data:
        """Give the columns in which rows are compared, which may be sparse."""
        given = X if self._features_ is None else self._features_.transform(X)
        with add_note(
            "LocalSoftVote compares rows as numbers. Give it a transformer in "
            "features= that turns X into columns of them."
        ):
            columns = check_array(
                given, "csr", dtype=np.float64, ensure_all_finite="allow-nan"
            )
        if columns.shape[1] > _MOST_COLUMNS:
            raise ValueError(
                f"LocalSoftVote got {columns.shape[1]:,} columns, over the limit of "
                f"{_MOST_COLUMNS:,}. End features= with a step like TruncatedSVD(50)."
            )
        return columns

    def _standardised(self, columns: Data) -> Floats:
        if columns.shape[1] != len(self._mean_):
            raise ValueError(
                f"LocalSoftVote got {columns.shape[1]} columns, but fit saw "
                f"{len(self._mean_)}. Give the same columns as in fit."
            )
        points = np.nan_to_num((_dense(columns) - self._mean_) / self._scale_)
        return points.clip(-_FARTHEST, _FARTHEST)

    def _store(self, points: Floats, records: Floats, n_classes: int) -> None:
        """Make these rows the neighbours, and learn each distance as a linear map."""
        # A site is all the rows at one point, so that no tie has to choose among them.
        first, site = _distinct(points)
        sites = points[first]
        self._sums_ = np.zeros((len(sites), records.shape[1]))
        np.add.at(self._sums_, site, records)
        counts, _, brier = _unpack(self._sums_, n_classes)
        # A column matters if the class depends on it, or which member does best. The
        # second is noisier, and counts half.
        shortfalls = brier - brier.mean(axis=1, keepdims=True)
        targets = np.hstack([counts, shortfalls / 2])
        relevance = _relevance(sites, targets, counts.sum(axis=1))
        self._maps_ = [np.diag(relevance), _whitening(sites, counts)]
        # Without this nudge, rounding would choose among equally distant sites, and
        # could choose differently in another batch.
        nudge = np.random.default_rng(0).normal(0, 1e-3 * _NEGLIGIBLE, sites.shape)
        self._sites_ = [sites @ linear_map + nudge for linear_map in self._maps_]

    def _terms(self, points: Floats, block: OutputTable) -> Floats:
        """Give the (terms, rows, classes) evidence that the factors multiply."""
        filled = _filled(block)
        is_cast = block.is_cast().T
        proba = self._global_.support(filled)
        terms = np.empty((_N_TERMS, *proba.shape))
        terms[0] = np.log(np.maximum(proba, np.finfo(np.float64).tiny))
        n_near = min(self.n_neighbors, len(self._sums_))
        step = rows_in_block(n_near * (self._sums_.shape[1] + points.shape[1]))
        for linear_map, sites, out in zip(
            self._maps_, self._sites_, np.split(terms[1:], 2), strict=True
        ):
            mapped = points @ linear_map
            nearest = _nearest(sites, mapped, n_near)
            for rows in gen_batches(len(block), step):
                near = nearest[rows]
                counts, residuals, brier = _unpack(self._sums_[near], block.n_classes)
                sizes = counts.sum(axis=2)
                offsets = sites[near] - mapped[rows, None]
                # Five pseudo-rows draw each member toward its overall Brier score.
                brier = _mean_of_nearest(
                    brier, sizes, self.n_neighbors, 5, self._brier_
                )
                trust = np.where(is_cast[rows], -20 * brier, -np.inf)
                experts = special.softmax(trust, axis=1)[:, None] @ filled.values[rows]
                out[:, rows] = [
                    experts[:, 0] - proba[rows],
                    _mean_of_nearest(residuals, sizes, 1),
                    _mean_of_nearest(residuals, sizes, min(10, self.n_neighbors)),
                    _kriged_shares(offsets[:, :_KRIGED], counts[:, :_KRIGED]),
                    _closeness(offsets, counts),
                ]
        terms[1:] *= 4  # so that factors near 1 matter, as that of log p does
        return terms


def _nearest(sites: Floats, points: Floats, count: int) -> Indices:
    """Give each point's nearest sites, from the nearest on, as (points, count).

    scikit-learn's search would limit BLAS for the whole process while it runs.
    """
    if sites.shape[1] <= _MOST_TREE_COLUMNS and len(points) >= _LEAST_TREE_ROWS:
        tree = spatial.KDTree(sites, leafsize=32, balanced_tree=False)
        return np.reshape(tree.query(points, count)[1], (-1, count))
    half_squares = np.einsum("sc,sc->s", sites, sites) / 2
    nearest = np.empty((len(points), count), np.intp)
    for rows in gen_batches(len(points), rows_in_block(len(sites))):
        remoteness = points[rows] @ sites.T
        np.subtract(half_squares, remoteness, out=remoteness)
        near = remoteness.argpartition(count - 1)[:, :count]
        order = np.take_along_axis(remoteness, near, 1).argsort()
        nearest[rows] = np.take_along_axis(near, order, 1)
    return nearest


def _unpack(sums: Floats, n_classes: int) -> list[Floats]:
    """Split summed records into class counts, residuals and members' Brier scores."""
    return np.split(sums, [n_classes, 2 * n_classes], axis=-1)


def _mean_of_nearest(
    sums: Floats, sizes: Floats, n_rows: int, n_pseudo: int = 0, prior: Any = 0
) -> Floats:
    """Average over the nearest rows, given the sums and sizes of the nearest sites."""
    taken = (n_rows - (sizes.cumsum(axis=1) - sizes)).clip(0, sizes)
    total = np.einsum("rs,rsv->rv", taken / sizes, sums) + n_pseudo * prior
    return total / (taken.sum(axis=1, keepdims=True) + n_pseudo)


def _kriged_shares(offsets: Floats, counts: Floats) -> Floats:
    """Interpolate the nearest sites' class shares by a Gaussian process.

    Unlike a plain mean, this allows for neighbours that crowd on one side of the row.
    ``offsets`` is (rows, sites, columns), ``counts`` is (rows, sites, classes), and
    the shares are (rows, classes).
    """
    sizes = counts.sum(axis=2, keepdims=True)
    products = offsets @ offsets.mT
    squares = np.einsum("rss->rs", products)[:, :, None]
    width = 2 * squares.mean(axis=1, keepdims=True) + _NEGLIGIBLE**2
    kernel = np.exp((2 * products - squares - squares.mT) / width)
    kernel += 0.1 / sizes * np.eye(sizes.shape[1])  # the noise at each site
    weights = np.linalg.solve(kernel, np.exp(-squares / width))
    mean = counts.sum(axis=1) / sizes.sum(axis=1)
    return mean + (weights * (counts / sizes - mean[:, None])).sum(axis=1)


def _closeness(offsets: Floats, counts: Floats) -> Floats:
    """Give minus the log distance to each class's nearest row, against the farthest."""
    distances = np.sqrt(np.einsum("rsc,rsc->rs", offsets, offsets)) + _NEGLIGIBLE
    nearest = np.take_along_axis(distances, (counts > 0).argmax(axis=1), axis=1)
    return -np.log(np.where(counts.any(axis=1), nearest / distances[:, -1:], 1) + 0.05)


def _relevance(sites: Floats, sums: Floats, sizes: Floats) -> Floats:
    """Weigh each column by how steeply a kernel regression of the targets follows it.

    Three rounds of this are the diagonal "recursive feature machine" of Radhakrishnan
    and others (2024). It also finds columns that matter only together.
    """
    relevance = np.ones(sites.shape[1])
    sample = np.random.default_rng(0).permutation(len(sites))[:_RELEVANCE_ROWS]
    sites, sums, sizes = sites[sample], sums[sample], sizes[sample]
    targets = sums / sizes[:, None] - sums.sum(axis=0) / sizes.sum()
    targets = targets[:, np.argsort(-sizes @ targets**2)[:_RELEVANCE_TARGETS]]
    for _ in range(3):
        distances = euclidean_distances(sites * relevance)
        kernel = np.exp(-distances / (distances.mean() + _NEGLIGIBLE))
        duals = np.linalg.solve(kernel + np.diag(0.1 / sizes), targets)
        pull = _ratio(kernel, distances * (distances > _NEGLIGIBLE))
        squared_slopes = sum(
            sizes
            @ (pull @ (dual[:, None] * sites) - (pull @ dual)[:, None] * sites) ** 2
            for dual in duals.T
        )
        steepness = np.sqrt(squared_slopes) * relevance**2
        if not steepness.any():
            break
        relevance = steepness / steepness.max()
    return relevance


def _whitening(sites: Floats, counts: Floats) -> Floats:
    """Give the map under which distance is Mahalanobis's, within the classes."""
    totals = counts.sum(axis=0)
    class_sums = counts.T @ sites
    scatter = (counts.sum(axis=1) * sites.T) @ sites
    scatter -= class_sums.T @ _ratio(class_sums, totals[:, None])
    variances, axes = np.linalg.eigh(scatter / totals.sum())
    return axes / np.sqrt(variances + 0.1) @ axes.T


def _rows_seen(table: OutputTable) -> Data:
    if table.X is None:
        raise ValueError(
            "LocalSoftVote finds neighbours in X, which precomputed outputs lack. Give "
            "the members themselves, or use LearnedSoftVote."
        )
    return table.X


def _filled(block: OutputTable) -> Outputs:
    # A member that is of no use overall may be the expert somewhere, so all have a say.
    return as_outputs(OutputTable(fill_gaps(block.by_member), block.panel))


def _distinct(rows: Array) -> tuple[Indices, Indices]:
    """Give the first row of each kind, and each row's kind."""
    _, first, kind = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return first, kind.ravel()


def _ratio(above: Floats, below: Any) -> Floats:
    """Divide, and give 0 where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)


def _dense(columns: Data) -> Floats:
    return columns if isinstance(columns, np.ndarray) else columns.toarray()
