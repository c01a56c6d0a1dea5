import io
import math
import subprocess
import sys
from itertools import pairwise
from statistics import NormalDist
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcombine import LeastCostClassifierCV, SoftVoteCombiner, VotingCombiner
from skcombine.inspection import (
    CostCurveDisplay,
    DiversityDisplay,
    MemberDisplay,
    RejectCurveDisplay,
    pairwise_diversity,
)
from skcombine.metrics import make_reject_scorer, reject_cost_score, reject_curve
from tests.inspection.ensembles import (
    STORED,
    binary_vote,
    fit_stored,
    rare_positives,
    scores_and_votes,
)

ONE_OF_EACH = list({type(combiner): combiner for combiner in STORED}.values())
ORACLE = [[1, 1, 1], [1, 1, 0], [0, 1, 0], [1, 0, 0], [0, 1, 1]]
NUMBERS = {
    CostCurveDisplay: {"reviewed": [0, 1], "cost": [3, 0.5]},
    RejectCurveDisplay: {"coverage": [1, 0.5], "accuracy": [0.8, 0.9]},
    DiversityDisplay: {"matrix": [[0, 0.02], [0.02, 0]]},
    MemberDisplay: {
        "accuracies": [0.6, 0.7],
        "intervals": [[0.5, 0.7], [0.6, 0.8]],
        "ensemble_accuracy": 0.8,
        "ensemble_interval": (0.7, 0.9),
    },
}
each_display = pytest.mark.parametrize("kind", NUMBERS)


def drawn_texts(figure):
    """Render the figure, and read back what it says; a formula comes out in pieces."""
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    texts = ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")
    return [text.text.lstrip("\N{ZERO WIDTH SPACE}") for text in texts]


def texts_of(artists):
    return [artist.get_text() for artist in artists]


def wilson(n_right, n, confidence):
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    spread = z * math.sqrt(n_right * (n - n_right) / n + z**2 / 4)
    return [(n_right + z**2 / 2 + side * spread) / (n + z**2) for side in (-1, 1)]


@pytest.mark.parametrize("template", ONE_OF_EACH, ids=repr)
def test_reject_curve_and_its_ring(template):
    combiner, X, _, y = fit_stored(template, alpha=0.45)
    weight = np.arange(len(y)) % 3
    display = RejectCurveDisplay.from_estimator(combiner, X, y, sample_weight=weight)
    support, classes = combiner.predict_support(X), combiner.classes_
    curve = reject_curve(y, support, classes=classes, sample_weight=weight)
    assert_allclose(display.line_.get_data(), curve[1:])
    answers, truth = combiner.predict(X).repeat(weight), y.repeat(weight)
    coverage = np.mean(answers != "reject")
    point = [coverage, np.mean(answers == truth) / coverage]
    assert_allclose(display.marker_.get_xydata(), [point])


def test_several_curves_share_axes():
    ax = plt.subplots()[1]
    first, second, _ = (
        RejectCurveDisplay.from_estimator(*binary_vote(ORACLE, alpha=a), ax=ax, name=n)
        for a, n in [(None, None), ("unanimity", "all"), (math.inf, "mute")]
    )
    assert texts_of(ax.get_legend().get_texts()) == [
        "VotingCombiner (ring: alpha=None)",
        "all (ring: alpha='unanimity')",
        "mute (alpha=inf answers no row)",
    ]
    assert first.line_.get_color() != second.line_.get_color()
    assert second.marker_.get_color() == second.line_.get_color()


def test_a_curve_of_ties_alone_is_empty():
    display = RejectCurveDisplay.from_estimator(*binary_vote([[1, 0], [0, 1]]))
    assert not len(display.line_.get_xdata())
    assert display.current_point == (1, 0.5)


def test_a_bare_curve_has_no_ring_and_no_legend():
    display = RejectCurveDisplay(**NUMBERS[RejectCurveDisplay]).plot(c="red", ls=":")
    assert (display.marker_, display.ax_.get_legend()) == (None, None)
    assert (display.line_.get_color(), display.line_.get_linestyle()) == ("red", ":")


@pytest.mark.parametrize("measure", ["disagreement", "q"])
def test_heat_map(measure):
    vote, X, y = binary_vote([*ORACLE, [1, 0, 1], [0, 0, 0]], ["a", "b", "c"])
    display = DiversityDisplay.from_estimator(vote, X, y, measure=measure)
    expected = pairwise_diversity(y[:, None] == X, measure=measure)
    assert_array_equal(display.matrix, expected)
    shown, pairs = display.image_.get_array(), ~np.eye(3, dtype=bool)
    assert_array_equal(shown.mask, ~pairs)
    assert_array_equal(shown[pairs], expected[pairs])
    assert texts_of(display.ax_.texts) == [f"{v:.2g}" for v in expected[pairs]]
    assert texts_of(display.ax_.get_xticklabels()) == ["a", "b", "c"]
    assert measure in display.image_.colorbar.ax.get_ylabel()
    # By either measure, a and c are more alike than a and b.
    brightness = display.image_.to_rgba(expected).sum(axis=2)
    assert brightness[0, 2] < brightness[0, 1]


def test_undefined_pairs_stay_blank():
    display = DiversityDisplay.from_estimator(
        *binary_vote([[1, 1], [1, 0]]), measure="q"
    )
    assert display.image_.get_array().mask.all()
    assert "nan" not in drawn_texts(display.figure_)


def test_one_member_has_no_diversity():
    with pytest.raises(ValueError, match="two or more members"):
        DiversityDisplay.from_estimator(*binary_vote([[1], [0]]))


@pytest.mark.parametrize("template", ONE_OF_EACH, ids=repr)
def test_members_beside_the_ensemble(template):
    combiner, X, votes, y = fit_stored(template, alpha=0.9)
    display = MemberDisplay.from_estimator(combiner, X, y, confidence=0.8)
    n_right = (votes == y[:, None]).sum(axis=0)
    n_cast = np.not_equal(votes, None).sum(axis=0)
    order = sorted(range(5), key=lambda i: -n_right[i] / n_cast[i])
    assert_allclose(display.points_.get_xdata(), (n_right / n_cast)[order])
    bars = np.array(display.ax_.collections[0].get_segments())[:, :, 0]
    assert_allclose(bars, [wilson(n_right[i], n_cast[i], 0.8) for i in order])
    assert texts_of(display.ax_.get_yticklabels()) == [
        f"x{i} (voted on {n_cast[i] / len(y):.1%})" for i in order
    ]
    accuracy = combiner.set_params(alpha=None).score(X, y)
    assert_allclose(display.line_.get_xdata(), accuracy)
    assert_allclose(display.ensemble_interval, wilson(accuracy * len(y), len(y), 0.8))


def test_a_silent_member_comes_last_with_no_point():
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit([[0, 0]])
    display = MemberDisplay.from_estimator(vote, [[None, 0], [None, 0]], [0, 1], ms=9)
    assert_array_equal(display.points_.get_xdata(), [0.5, np.nan])
    assert texts_of(display.ax_.get_yticklabels()) == ["x1", "x0 (voted on 0.0%)"]
    assert display.points_.get_markersize() == 9


@pytest.mark.parametrize("confidence", [95, 1, 0, "high"])
def test_bad_confidence(confidence):
    with pytest.raises(ValueError, match="confidence must be a share"):
        MemberDisplay.from_estimator(*binary_vote(ORACLE), confidence=confidence)


@pytest.mark.parametrize("kind", [DiversityDisplay, MemberDisplay])
@pytest.mark.parametrize("has_own_figure", [True, False])
def test_a_hundred_names_do_not_overlap(kind, has_own_figure):
    _, votes, y = scores_and_votes(n_members=100)
    vote = VotingCombiner("precomputed").fit(votes, y)
    ax = None if has_own_figure else plt.subplots()[1]
    display = kind.from_estimator(vote, votes, y, ax=ax)
    display.figure_.draw_without_rendering()
    labels = display.ax_.get_yticklabels()
    assert (len(labels) == 100) == has_own_figure
    boxes = [label.get_window_extent() for label in labels]
    assert not any(upper.overlaps(lower) for upper, lower in pairwise(boxes))


@each_display
def test_the_display_pattern(kind):
    display = kind(**NUMBERS[kind], name="first")
    assert not hasattr(display, "ax_")
    figure, ax = plt.subplots()
    assert display.plot(ax) is display
    assert (display.ax_, display.figure_) == (ax, figure)
    assert "first" in drawn_texts(figure)
    assert display.plot(name="second").figure_ is not figure
    assert "second" in drawn_texts(display.figure_)
    assert "None" not in drawn_texts(kind(**NUMBERS[kind]).plot().figure_)


@each_display
@pytest.mark.parametrize("parse_math", [True, False])
def test_names_stay_text(kind, parse_math):
    names = ["<b>x</b>", "$5_$", r"_\$x$"]
    with plt.rc_context({"text.parse_math": parse_math}):
        display = kind.from_estimator(*binary_vote(ORACLE, names), name="_$5_$")
        if display.ax_.get_legend():
            display.ax_.legend(loc="upper left")
        texts = drawn_texts(display.figure_)
    assert any(text.startswith("_$5_$") for text in texts)
    assert kind in (RejectCurveDisplay, CostCurveDisplay) or set(names) <= set(texts)


@pytest.mark.parametrize(
    ("kind", "argument", "value"),
    [
        (DiversityDisplay, "measure", "Q"),
        (DiversityDisplay, "member_names", ["a"]),
        (MemberDisplay, "member_names", "ab"),
    ],
)
def test_bad_arguments_open_no_figure(kind, argument, value):
    figures = plt.get_fignums()
    with pytest.raises(ValueError, match=f"^{argument} must"):
        kind(**NUMBERS[kind] | {argument: value}).plot()
    assert plt.get_fignums() == figures


@pytest.mark.parametrize(
    ("kind", "argument", "value"),
    [
        (DiversityDisplay, "matrix", [[0, 1, 1], [1, 0, 1]]),
        (MemberDisplay, "intervals", [0.1, 0.1]),
        (MemberDisplay, "coverages", [1]),
        (RejectCurveDisplay, "accuracy", [0.8]),
    ],
)
def test_numbers_of_another_shape_are_not_drawn(kind, argument, value):
    with pytest.raises((ValueError, IndexError)):
        kind(**NUMBERS[kind] | {argument: value}).plot()


@each_display
def test_several_axes_are_refused(kind):
    with pytest.raises(ValueError, match="ax must be one matplotlib Axes"):
        kind(**NUMBERS[kind]).plot(plt.subplots(2)[1])


@each_display
def test_without_matplotlib(kind, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ImportError, match="pip install matplotlib"):
            kind.from_estimator(*binary_vote(ORACLE))
        with pytest.raises(ImportError, match="pip install matplotlib"):
            kind(**NUMBERS[kind]).plot()


def test_importing_leaves_matplotlib_alone():
    code = "import sys, skcombine.inspection; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_cost_curve_is_what_each_alpha_costs():
    combiner, X, _, y = fit_stored(STORED[0], alpha=0.4)
    costs = {"error_cost": {"ant": 5, ("bee", "cat"): 3}, "reject_cost": 0.4}
    weight, ax = np.arange(len(y)) % 3 + 1, plt.subplots()[1]
    for _ in range(2):
        display = CostCurveDisplay.from_estimator(
            combiner, X, y, sample_weight=weight, ax=ax, **costs
        )

    def point(answers):
        score = reject_cost_score(
            y, answers, reject_label="reject", sample_weight=weight, **costs
        )
        return np.average(answers == "reject", weights=weight), 1 - score

    alphas = [None, 0.2, 0.4, 0.6, 0.8, 1, math.inf]
    points = [point(combiner.set_params(alpha=alpha).predict(X)) for alpha in alphas]
    assert_allclose(display.line_.get_xydata(), sorted(set(points)))
    assert_allclose(display.marker_.get_xydata(), [points[2]])
    constants = [point(np.full(len(y), label))[1] for label in combiner.classes_]
    assert display.constant_cost == pytest.approx(min(constants))
    assert len(ax.get_legend().get_texts()) == 3


def test_a_least_cost_wrapper_brings_its_costs_and_lies_on_its_curve():
    (X, y), costs = rare_positives(), {"error_cost": {1: 20}, "reject_cost": 0.5}
    model = LeastCostClassifierCV(SoftVoteCombiner("precomputed_binary"), cv=2, **costs)
    display = CostCurveDisplay.from_estimator(model.fit(X, y), X, y)
    reviewed, cost = display.current_point
    assert cost == pytest.approx(1 - make_reject_scorer(**costs)(model, X, y))
    assert np.interp(reviewed, display.reviewed, display.cost) == pytest.approx(cost)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_cost": {2: 5}}, "error_cost names 2"),
        ({"reject_cost": -1}, "reject_cost must be"),
        ({"y": [0, 1, 2, 1, 0]}, "y has 2 on 1"),
    ],
)
def test_bad_costs(options, message):
    vote, X, y = binary_vote(ORACLE)
    with pytest.raises(ValueError, match=message):
        CostCurveDisplay.from_estimator(vote, X, **{"y": y} | options)


def test_three_panels_keep_clear_of_each_other():
    names = ["gradient_boosting", "random_forest", "logistic_regression"]
    figure, axes = plt.subplots(1, 3, figsize=(14, 4))
    for kind, ax in zip(
        [RejectCurveDisplay, DiversityDisplay, MemberDisplay], axes, strict=True
    ):
        kind.from_estimator(*binary_vote(ORACLE, names), ax=ax)
    figure.draw_without_rendering()
    boxes = [ax.get_tightbbox() for ax in axes]
    assert not any(left.overlaps(right) for left, right in pairwise(boxes))
    assert all(
        figure.bbox.contains(*corner) for box in boxes for corner in box.corners()
    )


@pytest.mark.parametrize("is_adjusted", [False, True])
def test_a_layout_that_the_user_chose_is_kept(is_adjusted):
    figure, axes = plt.subplots(
        1, 2, gridspec_kw={} if is_adjusted else {"wspace": 0.01}
    )
    if is_adjusted:
        figure.subplots_adjust(wspace=0.01)
    MemberDisplay(**NUMBERS[MemberDisplay]).plot(axes[1])
    assert figure.get_layout_engine() is None
