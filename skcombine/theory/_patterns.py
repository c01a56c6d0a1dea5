"""Every way in which equal members can share their right answers."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

from skcombine._arguments import check_count
from skcombine._messages import show

_MOST_TABLES = 300_000
# Past this, only members that are always or never right would fit under the cap.
_MOST_MEMBERS = 19

#: The outcomes that occur, such as "101", in descending order and each with its count.
_Table: TypeAlias = tuple[tuple[str, int], ...]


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
    (outcome, count), rest = table[0], table[1:]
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
                frontier += _reorder(reached, _swap), _reorder(reached, _rotate)


def _reorder(table: _Table, move: Callable[[str], str]) -> _Table:
    moved = [(move(outcome), count) for outcome, count in table]
    return tuple(sorted(moved, reverse=True))


def _swap(outcome: str) -> str:
    return outcome[:2][::-1] + outcome[2:]


def _rotate(outcome: str) -> str:
    return outcome[1:] + outcome[0]


def _majority_wins(table: _Table) -> int:
    return sum(n for outcome, n in table if outcome.count("1") > outcome.count("0"))
