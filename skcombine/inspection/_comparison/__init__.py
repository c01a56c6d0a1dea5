"""Which rule is best, and whether the ensemble beats its best member."""

import warnings
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import clone

from skcombine._arguments import is_word
from skcombine._combiners.base import Combiner
from skcombine._combiners.cross_validation import OutOfFold, give_away_classes
from skcombine._combiners.steps import steps_to_fit
from skcombine._estimator import refuse_free_form
from skcombine._interop import final_estimator, last_step
from skcombine._labels import distinct
from skcombine._members.ask_once import asking_once
from skcombine._members.estimators import is_frozen
from skcombine._messages import show, warn
from skcombine._scoring import check_scorer, try_named_scorer
from skcombine._types import Data, Seed
from skcombine.inspection._comparison.answers import Scorer, best_member, no_member
from skcombine.inspection._comparison.contest import Contest, check_rules
from skcombine.inspection._comparison.table import (
    Comparison,
    caveats,
    no_better_than_constant,
    ranked,
)
from skcombine.rules._base import Rule


def compare_rules(
    estimator: Any,
    X: Data,
    y: ArrayLike,
    *,
    rules: Sequence[Rule] | None = None,
    scoring: Any = None,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> Comparison:
    """Cross-validate several rules, and tell whether any beats the best member.

    Each member is fitted once on each fold, however many rules there are. A rule then
    learns from the out-of-fold outputs on each fold's training rows, and answers its
    test rows. The best member is chosen on the same training rows; where it has no
    vote, it answers the commonest class. Each score is taken once, over all folds.

    Parameters
    ----------
    estimator : estimator
        A combiner, fitted or not, or a Pipeline that ends in one, whose steps are then
        fitted on each fold. It is not changed. Functions, judges and a table without
        names are read as probabilities or scores if its rule, or each of `rules`, is
        on those.
    X : array-like or VoteTable
        The rows, as `estimator.fit` takes them.
    y : array-like of shape (n_rows,)
        Their true labels.
    rules : list of Rule, default=None
        None is every built-in rule but `MedianVote`. Those that a `Combiner` would
        refuse on this X are left out, and the table says why. A listed rule raises.
    scoring : str or scorer, default=None
        None is accuracy. Only a scorer from `metrics.make_reject_scorer` sees the
        abstentions that the combiner's `alpha` makes; for others, all are answered.
    cv : int, float, splitter, list of splits or "train", default=5
        As in `Combiner`. If members are fitted and there is only a hold-out, the rules
        are cross-validated in five folds within it.
    groups : array-like of shape (n_rows,), default=None
        Rows that stay in one fold, and count as one observation in the intervals.
    sample_weight : array-like of shape (n_rows,), default=None
        Each row's weight in the members' fits, the rules' fits and the scores.
    n_jobs : int, default=None
        Workers for the members' fits. None is the combiner's own.
    random_state : int, RandomState or None, default=None
        As in `Combiner`. None is the combiner's own.

    Returns
    -------
    table
        It prints as text or HTML. `to_dict()` gives the columns "rule", "score",
        "gain", "gain_low" and "gain_high", best first. The gain is over the row "best
        member". Its 95% interval is a jackknife over up to 30 blocks of rows or groups,
        widened by Bonferroni's method for the number of rules, and infinite if it
        cannot be estimated. `best_rule` is the best rule, unfitted, even if that member
        leads.

    Examples
    --------
    >>> from skcombine import Combiner, inspection, rules
    >>> from skcombine.theory import simulate_votes
    >>> votes, y = simulate_votes([0.9, 0.6, 0.6], 500, random_state=0)
    >>> candidates = [rules.Vote(), rules.WeightedVote()]
    >>> combiner = Combiner("precomputed")
    >>> inspection.compare_rules(combiner, votes, y, rules=candidates).best_rule
    WeightedVote()
    """
    given = last_step(estimator)[1]
    if not isinstance(given, Combiner):
        refuse_free_form(final_estimator(estimator))
        raise ValueError(
            "estimator must be one of skcombine's combiners, or a Pipeline that ends "
            f"in one; got {show(given)}. Of a wrapper or a search, give its .estimator."
            + " To keep the members as they are, freeze each one."
            * is_frozen(given)
        )
    if y is None:
        raise ValueError("compare_rules needs the true labels to score by; y is None.")
    if scoring is not None:
        check_scorer(scoring)
    rules = check_rules(rules)
    combiner = _plain_copy(given, n_jobs=n_jobs, random_state=random_state)
    combiner.cv, combiner.alpha = cv, None
    steps, rows = steps_to_fit(estimator, X)
    params = {"groups": groups, "sample_weight": sample_weight}
    with _EachWarningOnce(), asking_once(rows):
        outputs = OutOfFold(combiner, steps, rows, y, params)
        try_named_scorer(scoring, distinct(outputs.labels))
        scorer = Scorer(scoring, given.alpha, X, outputs.labels, sample_weight)
        contest = Contest(outputs, clone(given)._next_rule(), rules)  # noqa: SLF001
        answers = contest.answers(scorer)
        labelled, richest = contest.member_folds()
        member, chosen = best_member(labelled, richest, scorer)
        columns = ranked(member, answers, scorer, groups)
        constant = no_member(labelled, scorer)
        weak = no_better_than_constant(constant, member, answers, scorer, groups)
    best = next(name for name in columns["rule"] if name in answers)
    notes = caveats(member, chosen, scorer, contest.left_out)
    return Comparison(
        columns,
        clone(contest.rules[best]),
        scorer.name,
        notes,
        _obstacle(outputs),
        weak,
    )


def _obstacle(outputs: OutOfFold) -> str | None:
    """Say why the scores would not hold on new rows, and what to do about it."""
    if not outputs.fits:
        return None
    if is_word(outputs.combiner.cv, "train"):
        return (
            "with cv='train', the members are scored on rows that they were fitted on. "
            "Use cv=5."
        )
    if give_away_classes(outputs.splits, outputs.labels):
        return (
            "the folds differ so much in their classes that a rule can tell a row's "
            "class from its fold. Use cv=5, which evens them out."
        )
    if outputs.is_oversampled:
        return (
            "a sampler adds rows, which in a real fit leak across the combiner's "
            "folds, so a rule that learns will do worse than here. Give each member a "
            "Pipeline with the sampler instead."
        )
    return None


def _plain_copy(given: Combiner, **changes: Any) -> Combiner:
    """Copy a combiner or a preset as a `Combiner`, which can take any rule."""
    shared = Combiner([]).get_params(deep=False).keys() - {"rule"}
    params = {name: getattr(given, name) for name in shared if hasattr(given, name)}
    changes = {name: value for name, value in changes.items() if value is not None}
    return Combiner(**params | changes)


class _EachWarningOnce(warnings.catch_warnings):
    """Holds warnings back, since every rule and fold would repeat them."""

    def __init__(self) -> None:
        super().__init__(record=True, action="always")

    def __enter__(self) -> None:
        self.caught: Any = super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        for message in dict.fromkeys((str(w.message), w.category) for w in self.caught):
            warn(*message)
