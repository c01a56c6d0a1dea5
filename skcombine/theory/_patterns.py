"""How equal members can share their right answers: at best, at worst, and at all."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from skcombine._checks import check_count, check_share, show
from skcombine._types import Floats

_MOST_TABLES = 300_000
# Past this, only members that are always or never right would fit under the cap.
_MOST_MEMBERS = 19

#: The outcomes that occur, such as "101", in descending order and each with its count.
_Table: TypeAlias = tuple[tuple[str, int], ...]


class ExtremePattern(NamedTuple):
    """The best or worst case for L equal members.

    `pattern_of_success` and `pattern_of_failure` return it.

    Attributes
    ----------
    accuracy : float
        The accuracy of the majority: the sum of ``distribution[m]`` over m > L / 2.
    distribution : ndarray of shape (L + 1,)
        ``distribution[m]`` is the chance that exactly m members are right.

    Examples
    --------
    >>> from skcombine.theory import pattern_of_success
    >>> pattern = pattern_of_success(0.5, 3)
    >>> pattern.accuracy, pattern.distribution
    (0.75, array([0.25, 0.  , 0.75, 0.  ]))
    """

    accuracy: float
    distribution: Floats


def pattern_of_success(accuracy: float, n_members: int) -> ExtremePattern:
    """Arrange the errors of equal members so that their majority does best.

    No right vote is wasted: either a bare majority is right, or nobody is. For L
    members of accuracy p the majority then scores::

        min(1, 2 * p * L / (L + 1))

    Above p = (L + 1) / (2 * L) there are right votes to spare, so either a bare
    majority is right, or everybody is.

    Parameters
    ----------
    accuracy : float
        The accuracy of each member, from 0 to 1.
    n_members : int
        An odd number of members, below 100 million.

    Returns
    -------
    ExtremePattern
        The best case.

    See Also
    --------
    pattern_of_failure : The worst case.
    majority_bounds : Both cases' accuracy, for unequal members or an even number too.

    Examples
    --------
    >>> from skcombine.theory import pattern_of_success
    >>> best = pattern_of_success(0.6, 3)
    >>> round(best.accuracy, 3), best.distribution
    (0.9, array([0.1, 0. , 0.9, 0. ]))
    >>> pattern_of_success(0.75, 3)
    ExtremePattern(accuracy=1.0, distribution=array([0.  , 0.  , 0.75, 0.25]))
    """
    return _extreme_pattern(accuracy, n_members, is_best=True)


def pattern_of_failure(accuracy: float, n_members: int) -> ExtremePattern:
    """Arrange the errors of equal members so that their majority does worst.

    As many right votes as possible are wasted: either they fall one short of a
    majority, or everybody is right. For L members of accuracy p, with l = L // 2, the
    majority then scores::

        max(0, (p * L - l) / (l + 1))

    Below p = (L - 1) / (2 * L) the majority need never be right, so either l members
    are right, or nobody is.

    Parameters
    ----------
    accuracy, n_members
        As in `pattern_of_success`.

    Returns
    -------
    ExtremePattern
        The worst case.

    See Also
    --------
    pattern_of_success : The best case.
    majority_bounds : Both cases' accuracy, for unequal members or an even number too.

    Examples
    --------
    >>> from skcombine.theory import pattern_of_failure
    >>> worst = pattern_of_failure(0.6, 3)
    >>> round(worst.accuracy, 3), worst.distribution
    (0.4, array([0. , 0.6, 0. , 0.4]))
    >>> pattern_of_failure(0.25, 3)
    ExtremePattern(accuracy=0.0, distribution=array([0.25, 0.75, 0.  , 0.  ]))
    """
    return _extreme_pattern(accuracy, n_members, is_best=False)


def _extreme_pattern(accuracy: float, n_members: int, is_best: bool) -> ExtremePattern:
    """Mix a bare majority, or one member fewer, being right with none or all."""
    n_members = check_count("n_members", n_members, most=100_000_000)  # 800 MB
    if n_members % 2 == 0:
        raise ValueError(
            f"n_members must be odd, so that the vote cannot tie; got {n_members}. "
            "For an even number of members, use majority_bounds."
        )
    mean_right = check_share("accuracy", accuracy) * n_members
    n_right = n_members // 2 + int(is_best)
    unanimous = 0 if mean_right < n_right else n_members
    # A lone member's bare majority is itself unanimous, and leaves nothing to mix.
    unanimous_share = abs(mean_right - n_right) / (abs(unanimous - n_right) or 1)
    distribution = np.zeros(n_members + 1)
    distribution[unanimous] = unanimous_share
    distribution[n_right] = 1 - unanimous_share
    return ExtremePattern(float(distribution[n_members // 2 + 1 :].sum()), distribution)


class VotePattern(NamedTuple):
    """One way for members to share their right answers, as `vote_patterns` lists it.

    Attributes
    ----------
    counts : collections.Counter
        A dict from each outcome to its number of objects. An outcome has a digit for
        each member: "101" means that the first and third are right and the second is
        wrong. One that never occurs is left out, and reads as 0.
    accuracy : float
        The accuracy of the majority: the sum of the counts of the outcomes with more
        ones than zeros, divided by the number of objects.

    Examples
    --------
    >>> from skcombine.theory import vote_patterns
    >>> best = vote_patterns(3, 10, 6)[0]
    >>> best.accuracy, best.counts["101"], best.counts["111"]
    (0.9, 3, 0)
    """

    counts: Counter[str]
    accuracy: float


def vote_patterns(n_members: int, n_objects: int, n_correct: int) -> list[VotePattern]:
    """List every way in which members can each get the same number of objects right.

    A pattern counts the objects on which each set of members is right, so that::

        the sum of all counts                      = n_objects
        the sum of those where member i is right   = n_correct, for every i

    Patterns that differ only in the order of the members are merged into one.

    Their number explodes, so the search is capped at 300,000 patterns before merging.
    Whatever `n_correct` is, that allows three members on 90 objects, four on 17, or
    five on 9.

    Parameters
    ----------
    n_members : int
        The number of members, from 1 to 19.
    n_objects : int
        The number of objects that they all classify, at least 1.
    n_correct : int
        How many objects each member gets right, from 0 to `n_objects`.

    Returns
    -------
    list of VotePattern
        Each pattern's `counts` and majority `accuracy`, the most accurate first. A tie
        counts as an error.

    Raises
    ------
    ValueError
        Within seconds, if there are more patterns than the cap.

    See Also
    --------
    majority_bounds : The range of the majority's accuracy, at any size.

    Examples
    --------
    Three members that are each 60% accurate make a majority of 40% to 90%.

    >>> from skcombine.theory import vote_patterns
    >>> patterns = vote_patterns(3, 10, 6)
    >>> len(patterns)
    28
    >>> dict(patterns[0].counts), patterns[0].accuracy
    ({'110': 3, '101': 3, '011': 3, '000': 1}, 0.9)
    >>> dict(patterns[-1].counts), patterns[-1].accuracy
    ({'111': 4, '100': 2, '010': 2, '001': 2}, 0.4)
    """
    n_members = check_count("n_members", n_members, most=_MOST_MEMBERS)
    n_objects = check_count("n_objects", n_objects)
    n_correct = check_count("n_correct", n_correct, least=0, most=n_objects)

    tables: list[_Table] = [(("", n_objects),)]
    for _ in range(n_members):
        longer = (
            extended
            for table in tables
            for extended in _add_member(table, n_correct, n_objects - n_correct)
        )
        tables = list(islice(longer, _MOST_TABLES + 1))
        # Every table has an extension, so their number can only grow from here.
        if len(tables) > _MOST_TABLES:
            raise ValueError(
                f"n_members={n_members}, n_objects={show(n_objects)} and "
                f"n_correct={show(n_correct)} give more than {_MOST_TABLES:,} patterns "
                "before merging. Use fewer members or objects, or majority_bounds for "
                "the best and the worst accuracy."
            )
    patterns = [
        VotePattern(Counter(dict(table)), _majority_wins(table) / n_objects)
        for table in _merge_reorderings(tables)
    ]
    return sorted(patterns, key=lambda pattern: -pattern.accuracy)


def _add_member(table: _Table, n_right: int, n_wrong: int) -> Iterator[_Table]:
    """Yield each way to split the table's objects by a further member's answers."""
    if not table:
        yield ()
        return
    (outcome, count) = table[0]
    rest = table[1:]
    for right in range(min(count, n_right), max(0, count - n_wrong) - 1, -1):
        wrong = count - right
        halves = ((outcome + "1", right), (outcome + "0", wrong))
        head = tuple(half for half in halves if half[1])
        for tail in _add_member(rest, n_right - right, n_wrong - wrong):
            yield head + tail


def _merge_reorderings(tables: list[_Table]) -> Iterator[_Table]:
    """Yield the first of each group of tables that differ only in member order."""
    unseen = set(tables)
    for table in tables:
        if table in unseen:
            yield table
        # A swap and a rotation reach every order, without trying all L! of them.
        frontier = [table]
        while frontier:
            if (reached := frontier.pop()) in unseen:
                unseen.remove(reached)
                swapped = [(key[:2][::-1] + key[2:], count) for key, count in reached]
                rotated = [(key[1:] + key[0], count) for key, count in reached]
                for moved in swapped, rotated:
                    frontier.append(tuple(sorted(moved, reverse=True)))


def _majority_wins(table: _Table) -> int:
    return sum(n for outcome, n in table if outcome.count("1") > outcome.count("0"))
