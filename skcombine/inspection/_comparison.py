"""Which rule is best, and whether the ensemble beats its best member."""

import copy
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import clone

from skcombine import rules as built_in
from skcombine._checks import check_sample_weight, is_word, muting_warnings, show
from skcombine._core.asking import METHODS, asking_once
from skcombine._core.classes import check_target
from skcombine._core.combiner import Combiner, checked_rule, rule_of
from skcombine._core.cross_validation import (
    CrossValidation,
    Fold,
    ending_in,
    skip_frozen_steps,
    splits_for,
    steps_of,
)
from skcombine._core.fitting import FitData
from skcombine._core.members import (
    active_members,
    draw_seed,
    is_precomputed,
    is_trained,
    needs_fitting,
    seeded,
)
from skcombine._core.routing import groups_for
from skcombine._core.splits import (
    check_cv,
    find_originals,
    inherited_cv,
)
from skcombine._core.training import Training, Validation
from skcombine._core.view import floors_at
from skcombine._data.ids import group_codes
from skcombine._decision import Lead, decide
from skcombine._estimator import refuse_free_form
from skcombine._sklearn import final_estimator, labelled_part, last_step
from skcombine._types import Array, Data, Indices, Seed
from skcombine.inspection._predictions import Member, split_by_member
from skcombine.inspection._rendering import Block, Result, count, records, short_name
from skcombine.inspection._scores import Answers, Scorer, joined, margin_of, verdict
from skcombine.rules import Auto, Rule, SoftVote, Stack, Vote
from skcombine.rules._base import abilities_of, engine_of

_BEST_MEMBER = "best member"
_MOST_CANDIDATES = 50  # members that a scorer is applied to, on each fold
_SOFT = "probability", "score"
_NOT_BY_NAME = "Auto", "MedianVote", "Outputs", "Rule", "Vote"


def compare_rules(
    estimator: Any,
    X: Data,
    y: ArrayLike,
    *,
    rules: Sequence[Rule] | None = None,
    scoring: Any = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> "Comparison":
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
        Their true labels. If no member has to be fitted, a row may have None or NaN.
        Only the labelled rows are then split by `cv` and scored, and a rule on stored
        outputs also sees the others, as it does in `fit`.
    rules : list of Rule, default=None
        None is every built-in rule but `MedianVote`, and the combiner's own. Those that
        a `Combiner` would refuse on this X are left out, and the table says why. A
        listed rule raises.
    scoring : str or scorer, default=None
        None is accuracy. Only a scorer from `metrics.make_reject_scorer` sees the
        abstentions that the combiner's `alpha` makes; for others, all are answered.
    cv : "auto", int, float, splitter, list of splits or "train", default=None
        As in `Combiner`. None is the combiner's count, splitter or list, and otherwise
        "auto", with all five folds. If members are fitted and there is only a hold-out,
        the rules are cross-validated in five folds within it.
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
        widened by Bonferroni's method for the number of rules, and further if the folds
        differ on the best member. It is infinite if it cannot be estimated. `best_rule`
        is the best rule, unfitted, even if that member leads.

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
            f"in one; got {show(given)}. Of a wrapper or a search, give its "
            ".estimator. To keep the members as they are, freeze each one."
        )
    rules = _check_rules(rules)
    # A plain Combiner can take any rule, which a preset cannot.
    shared = Combiner([]).get_params(deep=False).keys() - {"rule", "alpha"}
    params = {name: getattr(given, name) for name in shared if hasattr(given, name)}
    if n_jobs is not None:
        params["n_jobs"] = n_jobs
    if random_state is not None:
        params["random_state"] = random_state
    steps, rows = skip_frozen_steps(estimator, X)
    allow_gaps = y is None or not needs_fitting(active_members(given.estimators))
    labels, is_labelled = check_target(given, rows, y, allow_gaps)
    if labels is None:
        raise ValueError("compare_rules needs the true labels to score by; y has none.")
    with_gaps = None
    if not is_labelled.all():
        if is_precomputed(given.estimators) and not steps_of(steps):
            with_gaps = FitData(rows, y, {"sample_weight": sample_weight})
        X, rows, groups, sample_weight = (
            labelled_part(own, is_labelled) for own in (X, rows, groups, sample_weight)
        )
    fit_params = {"groups": groups, "sample_weight": sample_weight}
    with _each_warning_once(), asking_once(rows):
        weight = None
        if sample_weight is not None:
            weight = check_sample_weight(sample_weight, len(labels))
        scorer = Scorer(scoring, X, labels, weight, drops_classes=True)
        alpha = given.alpha if scorer.sees_abstentions else None
        plain = ending_in(steps, Combiner(**params))
        own = rule_of(clone(given))
        folds = _Folds(plain, rows, labels, fit_params, cv, own, rules)
        answers = folds.rule_answers(scorer, alpha, with_gaps)
        scorer.score(next(iter(answers.values())))  # shows what the scorer reads
        member, constant, wavering, notes = folds.member_answers(scorer, alpha)
        units = None if groups is None else group_codes(groups)
        columns = _gains(member, answers, scorer, units, wavering)
        # A rule can beat the best member just by knowing the class mix.
        like_constant = set()
        if scorer.if_defined(constant) > scorer.score(member):
            lines = records(_gains(constant, answers, scorer, units, 0))
            like_constant = {line["rule"] for line in lines if line["gain_low"] <= 0}
    if given.alpha is not None and alpha is None:
        notes.append(
            "alpha is ignored, and every row is answered. To count abstentions, give "
            "scoring=make_reject_scorer(...)."
        )
    best = next(name for name in columns["rule"] if name in answers)
    metric = scoring or "accuracy"
    return Comparison(
        columns,
        clone(folds.rules[best]),
        metric if isinstance(metric, str) else show(metric),
        [*notes, *folds.left_out()],
        folds.obstacle(),
        like_constant,
    )


def _check_rules(rules: Any) -> list[Rule] | None:
    """Refuse what is neither None nor some rules."""
    if rules is None:
        return None
    listed = rules if isinstance(rules, list | tuple) else []
    if not (listed and all(isinstance(rule, Rule) for rule in listed)):
        raise ValueError(
            "rules must be a list of instances of rules.Rule, such as [rules.Auto(), "
            f"rules.Vote()], or None; got {show(rules)}."
        )
    return [checked_rule(rule) for rule in listed]


def _each_warning_once() -> AbstractContextManager[None]:
    """Mute the repeats of a warning, which every rule and fold would give."""
    seen: defaultdict[str, Any] = defaultdict(itertools.count)
    return muting_warnings(lambda message: next(seen[message]) > 0)


class _Folds:
    """Tries rules and members on the same fits. Of the default rules, any may drop out.

    Only this class and the three functions on a `Fold` know how out-of-fold outputs
    are made and laid out.
    """

    def __init__(
        self,
        estimator: Any,
        X: Data,
        y: Array,
        params: dict[str, Any],
        cv: Any,
        own: Rule,
        rules: list[Rule] | None,
    ) -> None:
        self.combiner = combiner = last_step(estimator)[1]
        seed = draw_seed(combiner.random_state)
        groups = params["groups"]
        splitter = {} if groups is None else {"groups": groups}
        self.cv = inherited_cv(cv, combiner)
        check_cv(self.cv)
        splits = splits_for(estimator, self.cv, X, y, splitter, seed)
        steps = seeded("steps", clone(ending_in(estimator, Combiner([]))), seed)
        to_steps = groups_for(ending_in(steps, "passthrough"), groups)
        with config_context(enable_metadata_routing=False):  # they are addressed
            self.outputs = CrossValidation(
                steps, X, y, to_steps, splits, splitter, seed, combiner.n_jobs
            )
        self.X = self.outputs.inputs[0].whole if self.outputs.inputs else X
        self.params = params
        self.is_default = rules is None
        self.errors: dict[str, Exception] = {}
        self.read: dict[Hashable, list[Fold]] = {}
        self.given: str | None = None  # the level of stored outputs and of functions
        richest = self._richest(own, rules)
        self.rules: dict[str, Rule] = {}
        self.trainings: dict[str, Training] = {}
        for number, rule in enumerate(rules or self._defaults(richest, own), start=1):
            name = re.sub(r"\s+", " ", repr(rule)).removesuffix("()")
            if name in (*self.rules, _BEST_MEMBER):
                name += f" #{number}"
            self.rules[name] = rule
        for name, rule in self.rules.items():
            with self._trying(name):
                self.trainings[name] = self._prepare(rule)
        # The best member is read in the same way whichever rules it is compared with.
        self.readings = []
        for rule in (Vote(), SoftVote(), richest):
            with suppress(ValueError):
                self.readings.append(self._prepare(rule))
        trainings = [*self.trainings.values(), *self.readings]
        levels = sorted({training.rule.level for training in trainings})
        self.outputs.fit_members(trainings[0], levels, refit=False)

    def rule_answers(
        self, scorer: Scorer, alpha: Any, with_gaps: FitData | None
    ) -> dict[str, Answers]:
        """Fit each rule on each fold, and let it answer the test rows.

        ``with_gaps`` has all the stored outputs, if the folds hold only the labelled.
        """
        found = {}
        for name, training in self.trainings.items():
            with self._trying(name):
                floors = floors_at(alpha, training.panel.classes, training.rule)
                folds = self._folds(training)
                sources = folds
                if with_gaps is not None:
                    sources = _with_unlabelled(folds, training, with_gaps)
                found[name] = joined(
                    [
                        _answers_on(fold, source, training.rule, floors, scorer)
                        for fold, source in zip(folds, sources, strict=True)
                    ]
                )
        return found

    def member_answers(
        self, scorer: Scorer, alpha: Any
    ) -> tuple[Answers, Answers, float, list[str]]:
        """Let the best member on each fold's training rows answer its test rows.

        Also give the answers of a member that never votes, the share of the folds that
        did not choose the usual member, and notes for the reader.
        """
        parts = []
        constants = []
        chosen = Counter[str]()
        n_cast = 0
        for fold in self._member_folds(scorer.has_read_proba or alpha is not None):
            best = _best_member(fold.part(fold.taught), scorer, alpha)
            test = fold.part(fold.tested)
            [member] = split_by_member(test.table, test.table.as_votes(), best)
            parts.append(_alone(member, test, alpha))
            nobody = Member._make(column[:0] for column in member)
            constants.append(_alone(nobody, test, alpha))
            chosen[test.table.member_names[best[0]]] += 1
            n_cast += len(member.rows)
        answers = joined(parts)
        [(name, n_won)] = chosen.most_common(1)
        note = (
            f"The best member is chosen anew for each fold, and was {name!r} on "
            f"{n_won} of {count(len(parts), 'fold')}."
        )
        if share := 1 - n_cast / len(answers.rows):
            instead = "answers the commonest class" if alpha is None else "abstains"
            note += f" It has no vote on {share:.1%} of the rows, and {instead} there."
        caution = (
            f"The scores rest on {count(len(set(answers.rows)), 'labelled row')}. The "
            "winner's own score is flattered, since it was picked on these rows, and "
            "with few labels that can be several points. The intervals allow for that "
            "pick."
        )
        return answers, joined(constants), 1 - n_won / len(parts), [note, caution]

    def left_out(self) -> list[str]:
        """Say which rules dropped out, and why."""
        reasons: dict[str, list[str]] = {}
        for rule, error in self.errors.items():
            reason = short_name(re.split(r"\n|\. ", str(error))[0], 200)
            reasons.setdefault(reason.rstrip(".:"), []).append(rule)
        return [
            f"Left out: {', '.join(names)}. {why}." for why, names in reasons.items()
        ]

    def obstacle(self) -> str | None:
        """Say why the scores would not hold on new rows, and what to do about it."""
        outputs = self.outputs
        if not outputs.members:
            return None
        if is_word(self.cv, "train"):
            return (
                "with cv='train', the members are scored on rows that they were fitted "
                "on. Use cv='auto'."
            )
        for given, (train, _) in zip(outputs.inputs, outputs.splits, strict=False):
            n_rows = len(given.y)
            if n_rows > len(train) and is_word(self.combiner.cv, "auto"):
                n_rows = len(np.unique(find_originals(given.X, given.y)))
            if n_rows > len(train):
                return (
                    "a sampler adds rows, which in a real fit leak across the "
                    "combiner's folds, so a rule that learns will do worse than here. "
                    "Give each member a Pipeline with the sampler instead."
                )
        return None

    def _member_folds(self, needs_numbers: bool) -> list[Fold]:
        """Read the members' richest outputs, or their own labels, which may differ."""
        for training in self.readings[::-1] if needs_numbers else self.readings:
            with suppress(ValueError):
                return self._folds(training)
        return next(iter(self.read.values()))

    def _richest(self, own: Rule, rules: list[Rule] | None) -> Rule:
        """Settle how to read the outputs that do not say what they are."""
        estimators = self.combiner.estimators
        if rules and own.level not in _SOFT and all(r.level in _SOFT for r in rules):
            own = rules[0]
        stated = own.level if own.level in _SOFT else "label"
        if is_precomputed(estimators):
            with suppress(ValueError):
                self.given = self._prepare(Auto()).levels()[0]
            if self.given in _SOFT and stated != "probability":
                return Auto()
            self.given = stated
        elif any(map(_is_bare, active_members(estimators).values())):
            self.given = stated
        return Auto(level=stated) if self.given in _SOFT else Auto()

    def _defaults(self, richest: Rule, own: Rule) -> list[Rule]:
        names = [name for name in built_in.__all__ if name not in _NOT_BY_NAME]
        rules = {name: getattr(built_in, name)() for name in names}
        with suppress(ValueError):
            levels = self._prepare(richest).levels()
            if "score" in levels and "label" not in levels:
                rules["Stack"] = Stack(level="score")
        defaults = [richest, Vote(), *rules.values()]
        return defaults if repr(own) in map(repr, defaults) else [*defaults, own]

    def _prepare(self, rule: Rule) -> Training:
        # A 0 or a 1 passes for a label and for a probability, so trying is not enough.
        suited = {"auto", self.given or rule.level}
        if self.given == "probability":
            suited.add("score")
        if is_word(self.combiner.estimators, "precomputed_binary"):
            suited.add("label")
        if rule.level not in suited:
            raise ValueError(
                f"The members are read at the level {self.given!r}, not "
                f"{rule.level!r}. If that is wrong, give the combiner a rule that "
                "reads what they give."
            )
        return Training(self.combiner, rule, self.X).prepare(
            self.outputs.y, self.params
        )

    def _folds(self, training: Training) -> list[Fold]:
        """Read the outputs once for all the rules that take them in the same form."""
        mixes = abilities_of(training.rule).mixes_levels
        if (self.given, training.rule.level, mixes) == ("probability", "score", False):
            training = self._prepare(SoftVote())  # a judge is paid only once
        key = training.rule.level, mixes, tuple(training.panel.classes)
        if key not in self.read:
            self.read[key] = self.outputs.folds(
                training, self.outputs.validate(training)
            )
        return self.read[key]

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (self.is_default and isinstance(error, ValueError | TypeError)):
                error.add_note(f"compare_rules was trying {name}.")
                raise
            self.errors[name] = error
        if len(self.errors) == len(self.rules):
            # So the input is at fault, and the most tolerant rule says how.
            raise self.errors[next(iter(self.rules))]


def _is_bare(member: Any) -> bool:
    """Tell a function or a judge, whose one method may give any kind of output."""
    said = "classes_", *METHODS["score"]
    return is_trained(member) and not any(hasattr(member, name) for name in said)


def _with_unlabelled(
    folds: list[Fold], training: Training, data: FitData
) -> list[Fold]:
    """Place folds of the labelled rows among all rows, and teach the others in each."""
    own = Training(training.combiner, training.rule, data.X)
    whole = own.prepare(data.y, data.params).validate({}, [], {})
    known = np.flatnonzero(whole.truth >= 0)
    unknown = np.flatnonzero(whole.truth < 0)
    return [
        fold._replace(
            validation=whole,
            taught=np.union1d(known[fold.taught], unknown),
            tested=known[fold.tested],
        )
        for fold in folds
    ]


def _answers_on(
    fold: Fold, source: Fold, rule: Rule, floors: Any, scorer: Scorer
) -> Answers:
    """Fit a rule on the training rows of ``source``, to answer the fold's test rows."""
    rule, table = source.fit(rule)
    engine = engine_of(rule, table)
    lead = engine.lead(table)
    rows = fold.validation.rows[fold.tested]
    proba = np.empty(0) if scorer.is_accuracy else engine.probabilities(table)
    return Answers(table.classes, rows, decide(lead, floors), lead.winner, proba.view)


def _best_member(train: Validation, scorer: Scorer, alpha: Any) -> Indices:
    """Choose on a fold's training rows, among those who add most to a constant.

    The member's position comes in an array of length 1.
    """
    votes = train.table.as_votes()
    rows, members, codes = votes.triples()
    panel = train.table.panel
    truth = train.truth[rows]
    gains = 1 * (codes == truth) - (panel.class_counts.argmax() == truth)
    lifts = np.bincount(members, gains * train.weight[rows], len(panel.names))
    order = np.argsort(-lifts, kind="stable")
    order = order[: 1 if scorer.is_accuracy else _MOST_CANDIDATES]
    candidates = split_by_member(train.table, votes, order)
    alone = (_alone(member, train, alpha) for member in candidates)
    scores = np.array([*map(scorer.if_defined, alone)])
    return order[np.argsort(-scores, kind="stable")[:1]]


def _alone(member: Member, part: Validation, alpha: Any) -> Answers:
    """Give one member's answers, with the classes' shares where it has no vote."""
    panel = part.table.panel
    rows = part.rows
    forced = np.full(len(rows), panel.class_counts.argmax(), member.votes.dtype)
    forced[member.rows] = member.votes

    def proba() -> Array:
        found = np.tile(panel.frequencies, (len(rows), 1))
        found[member.rows] = member.proba(len(panel.classes))
        return found

    codes = forced
    if alpha is not None:
        # A named alpha is a share of the votes, and a member alone has them all.
        floors = floors_at(
            0 if isinstance(alpha, str) else alpha, panel.classes, Vote()
        )
        has_vote = np.isin(range(len(rows)), member.rows)
        codes = decide(Lead(forced, has_vote, proba().max(axis=1)), floors)
    return Answers(panel.classes, rows, codes, forced, proba)


def _gains(
    baseline: Answers,
    rules: dict[str, Answers],
    scorer: Scorer,
    groups: Array | None,
    wavering: float,
) -> dict[str, list[Any]]:
    """Give the table's columns, best first. The baseline wins a tie."""
    every = {_BEST_MEMBER: baseline, **rules}
    scores = np.array([*map(scorer.score, every.values())])
    rows = baseline.rows
    counted = slice(None) if scorer.weight is None else scorer.weight[rows] > 0
    n_units = len(np.unique((rows if groups is None else groups[rows])[counted]))
    base, *others = (scorer.jackknife(a.take(counted), groups) for a in every.values())
    # Two that never differed here may yet differ on the next row.
    margins = [margin_of(own - base, 0.025 / len(rules), 1 / n_units) for own in others]
    margin = np.nan_to_num([0, *margins], nan=np.inf, posinf=np.inf)
    # A choice of member that changes with the fold ties each fold's score to the other
    # folds' rows, which can up to double the variance. The jackknife cannot see that.
    margin *= np.sqrt(1 + wavering)
    gains = scores - scores[0]
    columns = {
        "rule": np.array([*every]),
        "score": scores,
        "gain": gains,
        "gain_low": gains - margin,
        "gain_high": gains + margin,
    }
    order = np.argsort(-scores.round(12), kind="stable")
    return {name: column[order].tolist() for name, column in columns.items()}


class Comparison(Result):
    """Prints as text, renders as HTML in a notebook, and has `to_dict`."""

    _most_lines = np.inf

    def __init__(
        self,
        columns: dict[str, list[Any]],
        best_rule: Rule,
        metric: str,
        notes: list[str],
        obstacle: str | None,
        like_constant: set[str],
    ) -> None:
        self.best_rule = best_rule
        self._columns = columns
        self._metric = metric
        self._notes = notes
        self._obstacle = obstacle
        self._like_constant = like_constant

    def to_dict(self) -> dict[str, list[Any]]:
        """Give the columns that `compare_rules` describes, best first."""
        return copy.deepcopy(self._columns)

    def _page(self, is_html: bool) -> Iterator[Block]:
        lines = records(self._columns)

        def gains(form: str) -> list[str]:
            return [
                "" if x["rule"] == _BEST_MEMBER else form.format_map(x) for x in lines
            ]

        yield f"Rules compared by {self._metric}"
        yield self._verdict([line for line in lines if line["rule"] != _BEST_MEMBER])
        yield {
            "rule": self._columns["rule"],
            "score": [f"{line['score']:.3f}" for line in lines],
            "gain": gains("{gain:+.3f}"),
            "95% interval": gains("{gain_low:+.3f} to {gain_high:+.3f}"),
        }
        yield from self._notes

    def _verdict(self, rules: list[dict[str, Any]]) -> str:
        if self._obstacle:
            return (
                f"This cannot tell whether the ensemble is worth it: {self._obstacle}"
            )
        if all(rule["gain_high"] < 0 for rule in rules):
            return (
                "The ensemble is not worth it: every rule loses to the best member by "
                "more than chance."
            )
        verbs = {r["rule"]: verdict(r["gain"], [r["gain_low"]]) for r in rules}
        ahead = [name for name, verb in verbs.items() if verb == "beats"]
        sure = [name for name in ahead if name not in self._like_constant]
        name = [*sure, *ahead, *verbs][0]
        found = f"{name} {verbs[name]} the best member"
        if sure:
            return f"The ensemble is worth it: {found} by more than chance."
        if ahead:
            found += (
                ", but so does one answer for every row, and it is not clearly better "
                "than that. If a class is rare, try scoring='roc_auc_ovr'"
            )
        return f"The ensemble is not shown to be worth it: {found}."
