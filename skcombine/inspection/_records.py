"""Each member's record: its votes against the true or the estimated classes."""

import warnings
from contextlib import suppress

import numpy as np
from scipy import sparse, stats

from skcombine._guards.sampling import is_unlike_the_rest
from skcombine._outputs.outputs import as_outputs
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats, Indices, Mask
from skcombine.inspection._votes import tally
from skcombine.rules._dawid_skene import DawidSkene, keyword_members

# To be called uninformative, a member must have met this many items outside its
# commonest class, and be surely under the first informativeness.
_FEWEST_CHANCES, _LITTLE, _CLEAR = 10, 0.2, 0.3
_SIGNIFICANCE = 0.001


class Records:
    """Judges a member by the labels (-1 is none) if they suffice, else by Dawid-Skene.

    Each measure is NaN for a member that can be judged in neither way.
    """

    def __init__(
        self,
        votes: OutputTable,
        truth: Indices,
        reads_silence: bool,
        n_kinds: int = 3,
        enough_labels: int = 30,
    ) -> None:
        rows, members, codes = votes.triples()
        shape = len(votes.member_names), votes.n_classes
        is_known = truth[rows] >= 0
        self._votes = votes
        self.is_by_labels = _has_enough_labels(votes, truth, enough_labels)
        are_keywords = len(keyword_members(votes, np.ones(len(votes)))) > 0
        self._reads_silence = reads_silence or are_keywords
        self._prior = np.bincount(truth[truth >= 0], minlength=shape[1]).astype(float)

        used = is_known & self.is_by_labels[members]
        cells = [members[used], truth[rows[used]], codes[used], np.ones(used.sum())]
        is_checked = is_known | (votes.votes_per_row()[rows] > 1)
        is_estimated = np.bincount(members, is_checked, shape[0]) > 0
        is_estimated &= ~self.is_by_labels
        model = None
        if is_estimated.any() and not are_keywords:
            model = _dawid_skene(votes, truth, n_kinds)
        if model is not None:
            expected = model.confusion_matrices_ * is_estimated[:, None, None]
            more = *np.nonzero(expected), expected[expected != 0]
            cells = [np.concatenate(pair) for pair in zip(cells, more, strict=True)]
            self._prior = model.class_prior_
        #: Why some members that could be compared with others have no estimate.
        self.obstacle = None
        if model is None and is_estimated.any():
            self.obstacle = "keywords" if are_keywords else "size"

        self._count(*cells, shape=shape)
        self.accuracy = self._right.copy()
        if model is not None:  # steadied, for the members with few votes
            self.accuracy[is_estimated] = model.accuracies_[is_estimated]

    def _count(self, *cells: Floats, shape: tuple[int, int]) -> None:
        """Reduce the confusion counts, without a cell for each pair of classes."""
        members, true, voted = (part.astype(np.intp) for part in cells[:3])
        n_members, k = shape
        places = members, true * k + voted
        table = sparse.coo_array((cells[3], places), shape=(n_members, k * k))
        table.sum_duplicates()
        members, counts = table.row.astype(np.intp), table.data
        true, voted = np.divmod(table.col.astype(np.intp), k)
        n = np.bincount(members, counts, n_members)
        self._n, shares = np.where(n > 0, n, np.nan), counts / n[members]
        self._true, self._voted = (
            sparse.coo_array((shares, (members, classes)), shape=shape).toarray()
            for classes in (true, voted)
        )
        right = np.bincount(members, shares * (true == voted), n_members)
        self._right = np.where(n > 0, right, np.nan)
        by_chance = self._true[members, true] * self._voted[members, voted]
        ratios = np.bincount(members, shares**2 / by_chance.clip(1e-300), n_members)
        self._chi_square = self._n * (ratios - 1)

    @property
    def informativeness(self) -> Floats:
        """The accuracy beyond chance, as a share of what a perfect member would add."""
        gain = self._right - (self._true * self._voted).sum(axis=1)
        found = gain / self._room(fewest=1)
        if self._reads_silence:  # what a keyword rule knows is in which rows it picks
            usual = self._usual_share()
            lift = (self._right - usual) / np.maximum(1 - usual, self._right - usual)
            lift = np.where(self._right < usual, self._right / usual - 1, lift)
            found = np.where(self._names_one_class(), lift, found)
        return found.round(12) + 0.0

    def are_uninformative(self) -> Mask:
        """Mark the members with enough votes to show that these say next to nothing."""
        true, voted, found = self._true, self._voted, self.informativeness
        chance = (true * voted).sum(axis=1)
        # The variance of the accuracy beyond chance, if the votes ignore the class.
        spread = chance + chance**2 - (true * voted * (true + voted)).sum(axis=1)
        error = np.sqrt(spread.clip(0) / self._n) / self._room(_FEWEST_CHANCES)
        # Votes can follow the class without naming it, as when two classes are swapped.
        freedom = ((true > 0).sum(axis=1) - 1) * ((voted > 0).sum(axis=1) - 1)
        follows = stats.chi2.sf(self._chi_square, freedom.clip(1)) < _SIGNIFICANCE
        usual = self._usual_share()
        noise = np.sqrt(usual * (1 - usual) / self._n)
        picks_rows = (self._right > usual + 3 * noise) | _is_borne_out(self._votes)
        picks_rows &= self._names_one_class()
        if self._reads_silence:
            error = np.where(self._names_one_class(), noise / (1 - usual), error)
        # Estimates mean little unless some members clearly bear each other out.
        is_sure = self.is_by_labels | (np.sum(follows & (found > _CLEAR)) >= 2)
        return is_sure & (np.abs(found) + 2 * error < _LITTLE) & ~follows & ~picks_rows

    def _room(self, fewest: int) -> Floats:
        """Give a perfect member's gain; NaN if the items are nearly all of a class."""
        n_others = self._n * (1 - self._true.max(axis=1))
        room = 1 - (self._true**2).sum(axis=1)
        return np.where(n_others > fewest - 1e-9, room, np.nan)

    def _names_one_class(self) -> Mask:
        return np.count_nonzero(self._voted, axis=1) == 1

    def _usual_share(self) -> Floats:
        """Give the share, among all items, of each member's favourite class."""
        usual = self._prior[self._voted.argmax(axis=1)] / max(self._prior.sum(), 1)
        return np.where((usual > 0) & (usual < 1), usual, np.nan)


def other_votes(votes: OutputTable) -> tuple[Indices, Indices]:
    """Count, for each vote, the others on its item that match it, and all others."""
    rows, _, codes = votes.triples()
    cells = rows * votes.n_classes + codes
    _, cell, n_alike = np.unique(cells, return_inverse=True, return_counts=True)
    return n_alike[cell] - 1, votes.votes_per_row()[rows] - 1


def _is_borne_out(votes: OutputTable) -> Mask:
    """Mark the one-class members whose class the others name more on their items."""
    (_, members, codes), (n_same, n_others) = votes.triples(), other_votes(votes)
    own = np.bincount(members)[members]
    usual = (np.bincount(codes)[codes] - own).clip(0) / (len(codes) - own).clip(1)
    excess, variance = (
        np.bincount(members, each * (n_others > 0), len(votes.member_names))
        for each in (n_same / n_others.clip(1) - usual, usual * (1 - usual))
    )
    return excess > 3 * np.sqrt(variance)


def _has_enough_labels(votes: OutputTable, truth: Indices, enough: int) -> Mask:
    """Mark the members whose labelled votes are all that they cast, or can stand in."""
    (rows, members, _), n_members = votes.triples(), len(votes.member_names)
    n_known = np.bincount(members, truth[rows] >= 0, n_members)
    is_whole = n_known == np.bincount(members, minlength=n_members)
    if is_whole.all() or n_known.max() < enough:
        return is_whole
    (voted,) = np.nonzero(n_votes := votes.votes_per_row())
    shares = tally(votes)[voted].multiply(1 / n_votes[voted, None])
    # On items chosen for their doubt, even good members look no better than chance.
    if is_unlike_the_rest(shares, truth[voted] >= 0):
        return is_whole
    return is_whole | (n_known >= enough)


def _dawid_skene(votes: OutputTable, truth: Indices, n_kinds: int) -> DawidSkene | None:
    """Fit the richest model that is within the rule's limits, if there is one."""
    for n_components in sorted({n_kinds, 1}, reverse=True):
        # Its warnings advise on a rule that the caller has not chosen.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            return DawidSkene(n_components).fit(as_outputs(votes), truth)
    return None
