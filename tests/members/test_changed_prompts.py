"""A judge does not pass the replies to one prompt off as those to another."""

import pytest

from skcombine import Judge, VotingCombiner

SOURCE = '''
import functools
import string

__file__ = "/here/script.py"
SYSTEM = "be strict"
EXAMPLES = ("good", ("bad",))
FORM = string.Template("about $row")
text = "a loop variable"
n_calls = 0
last = ""
log = ["first"]


def retrying(function):
    @functools.wraps(function)
    def again(*arguments, **keywords):
        return function(*arguments, **keywords)

    return again


def prompt(row):
    return f"Is {row} spam? " + "".join([f"e.g. {e}" for e in EXAMPLES])


def make(tone, port):
    @retrying
    def ask(model, row, n_tokens=5, *, stop=".", seed=None):
        """Ask."""
        global last, n_calls
        n_calls += 1  # count it
        log.append([last, port, getattr(row, "x", 0) and row.text])
        last = str(dict(system=SYSTEM, user=prompt(row), temperature=0.7, tone=tone))
        FORM.substitute(row=row)
        return 1

    return ask


function = functools.partial(make("calm", 80), "small", seed=3)


@functools.cache
def cached(row):
    return len(["remembered", __name__, __file__])


class Client:
    def __call__(self, row):
        return len("called")

    async def ask(self, row):
        return len("awaited")
'''


def judge_of(source, folder, name="function", **options):
    scope = {"__name__": "script"}
    exec(source, scope)
    return Judge(eval(name, scope), memory=folder, **{"cache_key": "k"} | options)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        *[
            ("function", old, new)
            for old, new in [
                ("be strict", "be kind"),
                ('"bad"', '"worse"'),
                ("spam?", "ham?"),
                ("about $row", "on $row"),
                ("e.g.", "like"),
                ("0.7", "0.2"),
                ("n_tokens=5", "n_tokens=6"),
                ('stop="."', 'stop="!"'),
                ("calm", "loud"),
                ("small", "large"),
                ("seed=3", "seed=4"),
                ("Is {row} spam? ", " spam? {row}Is "),
            ]
        ],
        ("lambda row: function(row)", "small", "large"),
        ("retrying(function)", "small", "large"),
        ("lambda row: cached(row)", "remembered", "kept"),
        ("Client()", "called", "rung"),
        ("Client().ask", "awaited", "sent"),
    ],
)
def test_a_change_is_an_error_before_any_call(tmp_path, name, old, new):
    judge_of(SOURCE, tmp_path, name).predict(["a"])
    judge_of(SOURCE, tmp_path, name).predict(["a"])  # the same again is no change
    changed = judge_of(SOURCE.replace(old, new), tmp_path, name)
    with pytest.raises(ValueError, match=r"has changed.*new cache_key.*Judge.*'reuse'"):
        changed.predict(["a", "b"])
    assert changed.usage["calls"] == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Ask.", "Ask the model."),
        ("# count it", "\n\n        # count"),
        ("n_calls = 0", "n_calls = 9"),
        ("a loop variable", "its next value"),
        ('last = ""', 'last = "a reply"'),
        ("first", "second"),
        ("80", "81"),
        ("SYSTEM", "SYSTEM_PROMPT"),
    ],
)
def test_what_holds_no_prompt_may_change(tmp_path, old, new):
    judge = judge_of(SOURCE, tmp_path)
    judge.predict(["a"])
    judge.predict(["a", "b"])
    assert old in SOURCE
    edited = judge_of(SOURCE.replace(old, new), tmp_path)
    edited.predict(["a", "b"])
    assert edited.usage["calls"] == 0


def test_a_script_may_be_moved_or_imported(tmp_path):
    judge_of(SOURCE, tmp_path, "cached").predict(["a"])
    moved = '__name__ = "module"' + SOURCE.replace("/here", "/there")
    judge = judge_of(moved, tmp_path, "cached")
    judge.predict(["a"])
    assert judge.usage["calls"] == 0


def test_both_ways_out_work(tmp_path):
    judge_of(SOURCE, tmp_path).predict(["a"])
    edited = SOURCE.replace("strict", "kind")
    for options, n_calls in [
        ({"cache_key": "2"}, 1),
        ({"on_change": "reuse"}, 0),
        ({}, 0),
    ]:
        judge = judge_of(edited, tmp_path, **options)
        judge.predict(["a"])
        assert judge.usage["calls"] == n_calls
    with pytest.raises(ValueError, match="has changed"):
        judge_of(SOURCE, tmp_path).predict(["a"])


def test_a_function_that_only_failed_may_be_mended(tmp_path):
    with pytest.raises(ZeroDivisionError):
        judge_of(SOURCE.replace("0.7", "1 / 0"), tmp_path).predict(["a"])
    assert judge_of(SOURCE, tmp_path).predict(["a"]) == [1]


def test_no_judge_of_a_jury_is_asked_if_one_has_changed(tmp_path):
    judge_of(SOURCE, tmp_path).predict(["a"])
    first = Judge(len)
    jury = [("a", first), ("b", judge_of(SOURCE.replace("calm", "loud"), tmp_path))]
    with pytest.raises(ValueError, match="has changed"):
        VotingCombiner(jury, classes=[0, 1], on_error="missing").fit(["a"]).predict(
            ["a"]
        )
    assert first.usage["calls"] == 0


def test_two_prompts_that_start_together_cannot_share_a_key(tmp_path):
    def ask(row):
        return judge_of(SOURCE, tmp_path).predict(["another row"])[0]

    with pytest.raises(ValueError, match="has changed"):
        Judge(ask, memory=tmp_path, cache_key="k").predict(["a"])


def test_another_python_may_order_the_literals_otherwise(tmp_path, monkeypatch):
    reordered = SOURCE.replace("Is {row} spam? ", " spam? {row}Is ")
    with monkeypatch.context() as patch:
        patch.setattr("sys.implementation.cache_tag", "another")
        judge_of(reordered, tmp_path).predict(["a"])
    judge = judge_of(SOURCE, tmp_path)
    judge.predict(["a"])
    assert judge.usage["stored"] == 1
    with pytest.raises(ValueError, match="has changed"):  # but now on this one
        judge_of(reordered, tmp_path).predict(["a"])


def test_with_no_memory_the_order_of_a_dict_is_part_of_the_row():
    rows = [{"options": {"x": 1, "y": 2}}, {"options": {"y": 2, "x": 1}}]
    first = Judge(lambda row: next(iter(row["options"])))
    assert first.predict(rows).tolist() == ["x", "y"]


def test_the_digest_is_one_on_every_version_and_shows_no_value(tmp_path):
    judge_of(SOURCE, tmp_path, cache_key="my secret").predict(["a private row"])
    (stored,) = (path.read_bytes() for path in tmp_path.iterdir())
    assert b"cd67e303a33240e061ca3dc85e0d2a58" in stored
    assert not any(word in stored for word in [b"strict", b"secret", b"private"])
