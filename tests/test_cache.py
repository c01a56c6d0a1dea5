"""The cache saves fits, and never gives a stale result."""

import os
import subprocess
import sys
import threading
from functools import partial
from importlib import import_module
from types import ModuleType

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeClassifier

from skcombine import SoftVoteCombiner, VotingCombiner, WeightedVoteCombiner
from skcombine.metrics import make_reject_scorer
from tests.pools import STEPS, Column, Spy, noisy_data, pool

Y = STEPS.ravel()
FIT_IN_A_PROCESS = """
import os, sys
from sklearn.naive_bayes import GaussianNB
from skcombine import WeightedVoteCombiner
from tests.pools import noisy_data, pool

if sys.argv[2] == "die":
    fit, calls = GaussianNB._partial_fit, iter(range(3))
    GaussianNB._partial_fit = lambda *a, **k: (
        os._exit(9) if next(calls, None) is None else fit(*a, **k)
    )
print(WeightedVoteCombiner(pool(), memory=sys.argv[1]).fit(*noisy_data()).weights_)
"""


@pytest.mark.parametrize(
    "form", [str, lambda path: path, lambda p: joblib.Memory(p, verbose=0)]
)
def test_a_search_fits_each_member_once_a_fold(tmp_path, form, fits):
    weighted = WeightedVoteCombiner([("a", Spy())], cv=2, memory=form(tmp_path))
    grid = {"alpha": [None, 0.5, 0.9], "smoothing": [1, 2]}
    search = GridSearchCV(
        weighted, grid, cv=3, scoring=make_reject_scorer(reject_cost=0.1)
    )
    search.fit(np.arange(30)[:, None], Y)
    assert len(fits) == (3 + 1) * (2 + 1)


@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({}, {"X": noisy_data()[0][::-1]}),
        ({}, {"y": noisy_data()[1][::-1]}),
        ({}, {"sample_weight": np.arange(200)}),
        ({}, {"groups": np.arange(200) % 7}),
        ({"cv": KFold(5, shuffle=True, random_state=0)}, {}),
        ({"tree__max_depth": 1}, {}),
        ({"random_state": 1}, {}),
        ({"classes": [-5]}, {}),
    ],
    ids=["X", "y", "weights", "groups", "splits", "member", "seed", "classes"],
)
def test_a_change_is_never_served_from_the_cache(tmp_path, params, data):
    X, y = noisy_data()
    members = [*pool()[1:], ("extra", ExtraTreeClassifier())]
    cached = WeightedVoteCombiner(members, memory=tmp_path, random_state=0).fit(X, y)
    before = cached.predict_support(X)
    cached.set_params(**params).fit(**{"X": X, "y": y} | data)
    fresh = clone(cached).set_params(memory=None).fit(**{"X": X, "y": y} | data)
    assert_array_equal(cached.predict_support(X), fresh.predict_support(X))
    assert not np.array_equal(cached.predict_support(X), before)


def test_labels_and_probabilities_do_not_share_fold_entries(tmp_path):
    X, y = noisy_data()
    WeightedVoteCombiner(pool(), memory=tmp_path).fit(X, y)
    cached, fresh = (
        SoftVoteCombiner(pool(), rule="learned", memory=memory).fit(X, y)
        for memory in (tmp_path, joblib.Memory(None))
    )
    assert_array_equal(cached.predict_support(X), fresh.predict_support(X))


class Editable(Spy):
    def predict(self, X):
        return np.zeros(len(X))


def test_edited_code_is_not_served_from_the_cache(tmp_path, monkeypatch):
    weighted = WeightedVoteCombiner([("a", Editable())], memory=tmp_path)
    y = np.minimum(Y, 1)
    assert weighted.fit(STEPS, y).accuracies_[0] == 1 / 3
    monkeypatch.setattr(Editable, "predict", lambda self, X: np.ones(len(X)))
    assert weighted.fit(STEPS, y).accuracies_[0] == 2 / 3


def test_trained_members_are_never_cached(tmp_path):
    judge = Column(0)
    weighted = WeightedVoteCombiner([("judge", judge), ("a", Spy())], memory=tmp_path)
    weighted.fit(STEPS, Y).fit(STEPS, Y)
    assert judge.rows_asked == [30, 30]


def test_equal_unseeded_trees_stay_different(tmp_path):
    X, y = noisy_data()
    vote = VotingCombiner(
        [(f"t{i}", ExtraTreeClassifier()) for i in range(9)], memory=tmp_path
    )
    first, again = (vote.fit(X[:99], y[:99]).transform(X) for _ in range(2))
    assert len(np.unique(first.T, axis=0)) == 9
    assert_array_equal(first, again)


def test_what_cannot_be_pickled_is_fitted_with_a_warning(tmp_path):
    member = make_pipeline(FunctionTransformer(lambda X: X), ExtraTreeClassifier())
    with pytest.warns(UserWarning, match="memory is not used for member 'a'"):
        vote = VotingCombiner([("a", member)], memory=tmp_path).fit(STEPS, Y)
    assert_array_equal(vote.predict(STEPS), Y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pattern", ["*.pkl", "*.*"])
@pytest.mark.parametrize("kept", [0, 0.5, 13])
def test_a_truncated_entry_is_made_again(tmp_path, pattern, kept):
    X, y = noisy_data()
    weighted = WeightedVoteCombiner(pool(), cv=2, memory=tmp_path)
    expected = weighted.fit(X, y).predict_support(X)
    files = [path for path in tmp_path.rglob(pattern) if path.is_file()]
    assert len(files) >= 9
    for path in files:
        os.truncate(path, int(path.stat().st_size * kept) if kept < 1 else kept)
    assert_array_equal(clone(weighted).fit(X, y).predict_support(X), expected)


def test_processes_share_a_cache_that_a_killed_fit_left(tmp_path, pytestconfig):
    def start(fate):
        command = [sys.executable, "-c", FIT_IN_A_PROCESS, tmp_path, fate]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=pytestconfig.rootpath
        )

    with start("die") as killed:
        assert killed.wait() == 9
    assert 0 < len(list(tmp_path.rglob("*.pkl"))) < 18
    expected = f"{WeightedVoteCombiner(pool()).fit(*noisy_data()).weights_}\n"
    assert [process.communicate()[0] for process in [start("a"), start("b")]] == [
        expected
    ] * 2
    assert len(list(tmp_path.rglob("*.pkl"))) == 18


COLUMN = 0


def helper():
    return COLUMN


def pick(X, shift=0):
    return X[:, [helper() + shift]]


@pytest.mark.parametrize("function", [pick, partial(pick)])
@pytest.mark.parametrize(
    ("target", "value"),
    [("COLUMN", 1), ("helper", lambda: 1), ("pick.__defaults__", (1,))],
)
def test_what_a_function_depends_on_is_in_the_key(
    tmp_path, monkeypatch, function, target, value
):
    X = np.column_stack([Y, -Y])
    member = make_pipeline(FunctionTransformer(function), ExtraTreeClassifier())
    vote = VotingCombiner([("a", member)], memory=tmp_path).fit(X, Y)
    monkeypatch.setattr(f"{__name__}.{target}", value)
    assert vote.score(X, Y) < 1
    assert vote.fit(X, Y).score(X, Y) == 1


class Keeper(Spy):
    def fit(self, X, y):
        self.kept_ = threading.Lock() if self.tag else lambda: 0
        return super().fit(X, y)


@pytest.mark.parametrize(("tag", "n_fits"), [(0, 1), (1, 2)], ids=["lambda", "lock"])
def test_a_member_that_pickles_only_before_its_fit(tmp_path, fits, tag, n_fits):
    vote = VotingCombiner([("a", Keeper(tag))], memory=tmp_path)
    assert not vote.fit(STEPS, Y).fit(STEPS, Y).predict(STEPS).any()
    assert len(fits) == n_fits


def test_a_scripts_own_class_is_cached_by_workers(tmp_path):
    script = (
        "from sklearn.naive_bayes import GaussianNB\n"
        "from skcombine import VotingCombiner\n"
        "class Own(GaussianNB): pass\n"
        "vote = VotingCombiner([('a', Own()), ('b', Own())], memory='.', n_jobs=2)\n"
        "print([vote.fit([[0], [1]], [0, 1]).score([[0], [1]], [0, 1]) for _ in 'ab'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert printed.strip() == b"[1.0, 1.0]"


OWN_CODE = {
    "__init__.py": "",
    "settings.py": "SETTING = 0",
    "late.py": "def column(): return 0",
    "helpers.py": "from .settings import SETTING\ndef f(): return 0 + SETTING",
    "parts.py": """
import dataclasses, functools, threading
from sklearn.base import BaseEstimator, TransformerMixin
from . import helpers

GLOBAL = 0
TABLE = {"column": [0], "words": frozenset("abcdef")}
FITS = []

def hiding(method):
    return lambda self, X, y: method(self, X, y)

@functools.cache
def memoised(): return 0

class Passed:
    def column(self): return 0

@dataclasses.dataclass
class Options:
    def __call__(self): return 0

class Base(TransformerMixin, BaseEstimator):
    @staticmethod
    def inherited(): return 0

class Pick(Base):
    CONSTANT = 0
    LISTED = [0]

    def __init__(self, kind=Passed, options=None):
        self.kind, self.options = kind, options

    @property
    def shift(self): return 0

    @functools.cached_property
    def once(self): return 0

    @hiding
    def fit(self, X, y):
        from .late import column
        FITS.append(len(X))
        self.decorated_ = 0
        self.column_ = sum([
            self.decorated_, self.CONSTANT, *self.LISTED, self.shift, self.once,
            self.inherited(), self.kind().column(), self.options(), helpers.f(),
            column(), memoised(), GLOBAL, *TABLE["column"],
        ])
        return self

    def transform(self, X):
        return X[:, [self.column_ + 0]]
""",
}
EDITS = {
    "transform": ("parts", "self.column_ + 0"),
    "decorated fit": ("parts", "self.decorated_ = 0"),
    "property": ("parts", "def shift(self): return 0"),
    "cached property": ("parts", "def once(self): return 0"),
    "class constant": ("parts", "CONSTANT = 0"),
    "class list": ("parts", "LISTED = [0"),
    "base class": ("parts", "def inherited(): return 0"),
    "class as parameter": ("parts", "def column(self): return 0"),
    "object as parameter": ("parts", "def __call__(self): return 0"),
    "memoised function": ("parts", "def memoised(): return 0"),
    "global": ("parts", "GLOBAL = 0"),
    "global table": ("parts", '"column": [0'),
    "module's function": ("helpers", "def f(): return 0"),
    "imported constant": ("settings", "SETTING = 0"),
    "import in a method": ("late", "def column(): return 0"),
}


class Project:
    """A user's package, whose member is right unless it picks the wrong column."""

    X = np.column_stack([Y, -Y])

    def __init__(self, folder):
        self.folder, self.memory = folder / "own", folder / "memory"
        self.folder.mkdir()
        for name, source in OWN_CODE.items():
            (self.folder / name).write_text(source)

    def forget(self):
        for name in [name for name in sys.modules if name.split(".")[0] == "own"]:
            del sys.modules[name]

    def load(self):
        self.forget()
        import_module("own.late")
        self.parts = import_module("own.parts")

    def edit(self, module, text, digit):
        file = self.folder / f"{module}.py"
        file.write_text(OWN_CODE[file.name].replace(text, f"{text[:-1]}{digit}"))

    def refits(self):
        n_before = len(self.parts.FITS)
        pick = self.parts.Pick(options=self.parts.Options())
        member = make_pipeline(pick, ExtraTreeClassifier())
        vote = VotingCombiner([("a", member)], memory=self.memory).fit(self.X, Y)
        assert vote.score(self.X, Y) == 1
        return len(self.parts.FITS) > n_before


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    project.load()
    assert project.refits()
    yield project
    project.forget()


def test_unchanged_code_is_served_from_the_cache(project):
    assert not project.refits()
    project.load()
    (project.folder / "unused.py").write_text("UNUSED = 1")
    assert not project.refits()


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("where", ["disk", "memory"])
def test_every_kind_of_edit_is_noticed(project, edit, where):
    project.edit(*edit, 1)
    if where == "memory":
        project.load()
        project.edit(*edit, 0)
    assert project.refits()
    assert not project.refits()


def test_a_fit_by_old_code_is_not_kept_for_the_edited_file(project):
    project.edit(*EDITS["imported constant"], 1)
    assert project.refits()
    project.load()
    assert project.refits()


def test_a_constant_changed_in_place_is_noticed(project):
    project.parts.Pick.LISTED.append(1)
    assert project.refits()


def test_a_file_that_is_not_imported_yet_is_in_the_key(project):
    for digit, expected in [(0, True), (0, False), (1, True)]:
        project.edit(*EDITS["import in a method"], digit)
        project.forget()
        project.parts = import_module("own.parts")
        assert project.refits() == expected


def test_a_broken_or_deleted_file_means_a_refit(project):
    (project.folder / "helpers.py").write_text("def f(:")
    assert project.refits()
    (project.folder / "helpers.py").unlink()
    assert project.refits()


def test_what_cannot_be_hashed_is_only_equal_to_itself(project):
    locks = threading.Lock(), threading.Lock()
    for lock in locks:
        project.parts.Pick.lock = lock
        assert project.refits()
        assert not project.refits()


def test_own_code_has_the_same_key_in_another_process(project, pytestconfig):
    script = (
        "import own.late, own.parts, sys\n"
        "from tests.test_cache import Project, Spy, VotingCombiner\n"
        # joblib misses its first look-up, if the writer knew another folder before.
        "VotingCombiner([('b', Spy())], memory=sys.argv[1]).fit([[0], [1]], [0, 1])\n"
        "project = object.__new__(Project)\n"
        "project.parts, project.memory = own.parts, sys.argv[1]\n"
        "print(project.refits())"
    )
    paths = os.pathsep.join(map(str, [project.folder.parent, pytestconfig.rootpath]))
    command = [sys.executable, "-B", "-c", script, project.memory]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths})
    assert printed.strip() == b"False"


def test_an_edit_in_a_notebook_is_noticed(tmp_path, monkeypatch, fits):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    for constant, n_fits in [(0, 1), (0, 1), (1, 2)]:
        cell = f"from tests.pools import Spy\nclass Own(Spy): CONSTANT = {constant}"
        exec(cell, vars(notebook))
        VotingCombiner([("a", notebook.Own())], memory=tmp_path).fit(STEPS, Y)
        assert len(fits) == n_fits


def test_a_new_version_of_a_package_means_a_refit(project, monkeypatch):
    monkeypatch.setattr("sklearn.__version__", "99.0")
    assert project.refits()


class Heavy(Spy):
    def fit(self, X, y):
        self.weights_ = np.ones(10_000)
        return super().fit(X, y)


def test_an_entry_damaged_inside_is_replaced(tmp_path, fits):
    vote = VotingCombiner([("a", Heavy())], memory=tmp_path).fit(STEPS, Y)
    (entry,) = tmp_path.rglob("*.pkl")
    with entry.open("r+b") as file:
        file.seek(40_000)
        file.write(bytes(4096))
    for _ in range(2):
        assert vote.fit(STEPS, Y).estimators_[0].weights_.all()
        assert len(fits) == 2
