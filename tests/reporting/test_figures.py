from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import synthetic
from steercurve import InputError, Run
from steercurve.methods.addition import Addition
from steercurve.reporting.curve import curve_figure, overlay_figure
from steercurve.reporting.marks import retitle
from steercurve.reporting.outputs import run_figures
from steercurve.reporting.style import FIGURE_FORMATS, ONE_COLUMN, figure_bytes
from steercurve.reporting.tradeoff import tradeoff_figure
from steercurve.reporting.views import views_of

pytestmark = [pytest.mark.slow, pytest.mark.figures]
LEAN = {"items": 20, "questions": 0, "alphas": [0, 0.1, 0.2], "band_draws": 0, "rank_draws": 0}


def run_of(**options):
    return Run(synthetic.records(**options))


def titled(figure, start):
    return next(axes for axes in figure.axes if axes.get_title("left").startswith(start))


def labelled(axes, start):
    return next(each for each in axes.get_children() if str(each.get_label()).startswith(start))


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def collisions(texts):
    boxes = [(text.get_text(), text.get_window_extent()) for text in texts if text.get_text()]
    return [(a, b) for (a, first), (b, second) in combinations(boxes, 2) if first.overlaps(second)]


@pytest.fixture(scope="module")
def run():
    return run_of(
        alphas=sorted([0.0, *Addition.alphas]),
        cost=lambda layer, alpha: 2 * alpha**2 + 20 * alpha**6,
        generate="off_target",
        loops=lambda layer, alpha: alpha == -0.8,
        invalid=[(4, 0.8)],
        prompt=(1.0, 0.03),
    )


@pytest.fixture(scope="module")
def figure(run):
    return curve_figure(run)


def test_the_curves_are_those_of_the_results_table(run, figure):
    rows = run.results.query("condition == 'vector' and status != 'invalid'")
    gain, perplexity = rows.delta[rows.metric == "logit_diff"], rows.value[rows.metric == "perplexity"].to_numpy()
    cost = np.log(perplexity / perplexity[5])
    assert labelled(titled(figure, "Target"), "vector").get_ydata()[:-1] == pytest.approx(gain)
    assert labelled(titled(figure, "Capability: prose"), "vector").get_ydata()[:-1] == pytest.approx(cost)
    assert labelled(titled(figure, "Trade-off"), "vector").get_xydata()[:-1] == pytest.approx(np.c_[cost, gain])


@pytest.mark.parametrize("title", ["Target", "Capability: prose", "Capability: questions", "open: hedges"])
def test_every_panel_has_the_controls_and_the_marks(run, figure, title):
    axes = titled(figure, title)
    assert len(labelled(axes, "random").get_paths()) == 1
    assert np.ptp(labelled(axes, "prompt").get_ydata()) == 0
    marked = [labelled(axes, name).get_xdata().tolist() for name in ("recommended", "degenerate", "invalid")]
    assert marked == [[run.verdict.alpha], [-0.8], [0.8]]


def test_the_band_spans_the_bands_own_draws_and_not_the_rank_tests(run, figure):
    draws = run.results.query("condition == 'random' and metric == 'logit_diff' and alpha == 0.4").delta
    corners = labelled(titled(figure, "Target"), "random").get_paths()[0].vertices
    assert set(corners[corners[:, 0] == 0.4, 1]) == {draws[:4].min(), draws[:4].max()} != {draws.min(), draws.max()}


def test_the_budget_keeps_its_room_when_perplexity_explodes(figure):
    axes = titled(figure, "Capability: prose")
    assert np.exp(axes.get_ylim()[1]) > 500
    zero, fifth = axes.transData.transform([(0, 0), (0, np.log(1.2))])[:, 1]
    assert (fifth - zero) / axes.bbox.height > 0.2
    assert labelled(axes, "capability budget").get_ydata()[0] == pytest.approx(np.log(1.1))


def test_no_labels_collide(figure):
    labels = titled(figure, "Trade-off").texts
    assert {"0.2", "0.4", "−0.8"} <= {text.get_text() for text in labels}
    assert collisions(labels) == []
    for axes in figure.axes:
        assert collisions(axes.get_xticklabels()) == collisions(axes.get_yticklabels()) == []


def test_panels_that_were_off_leave_no_axes_and_an_unbounded_interval_fills_its_panel():
    run = run_of(windows=0, questions=0, items=1, alphas=[0, 1, 2], band_draws=0, rank_draws=0)
    figure = curve_figure(run)
    assert figure.get_suptitle().endswith("; capability not measured")
    assert tradeoff_figure(views_of([run])).axes == []
    (target,) = figure.axes
    band = target.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == target.get_ylim()
    assert "recommended" not in legend(figure)


def test_layers_with_no_pairs_and_no_capability_leave_no_empty_axes():
    figures = run_figures(run_of(**LEAN, layers=[2, 3], windows=0, gate=None))
    titles = {name: [axes.get_title("left") for axes in figure.axes] for name, figure in figures.items()}
    assert titles["layer-ranking"] == ["Write: gain at the last sound α > 0"]
    assert titles["layer-heatmaps"] == ["Target: target", ""]  # and its colour bar
    assert titles["layer-tradeoff"] == []


def test_a_setting_that_is_not_recommended_gets_a_tick_and_no_star_and_a_broken_interval_sets_no_range():
    options = {
        "alphas": [0, 0.06, 0.1, 0.11, 0.12, 0.13, 0.14, 0.2],
        "shows": lambda layer, alpha: 3 * (0 < alpha < 0.2),
    }
    records = synthetic.records(**LEAN | options, generate="first", loops=lambda layer, alpha: alpha == 0.2)
    items = records.items
    lost = (items.metric == "pirate") & (items.alpha == 0.2) & (items["item"] > 0)
    run = Run(replace(records, items=items.assign(value=items.value.mask(lost))))
    figure = curve_figure(run)
    assert run.verdict.judged and not run.verdict.recommends
    assert "*" not in {line.get_marker() for axes in figure.axes for line in axes.lines}
    assert run.results.query("metric == 'pirate' and alpha == 0.2").delta_low.item() < -0.5
    for axes in (titled(figure, "Target: open"), titled(figure, "Trade-off")):
        assert -15 < axes.get_ylim()[0] < 0
        assert "Δ answers judged pirate (points)" in axes.get_ylabel().replace("\n", " ")
    target = titled(figure, "Target: open")
    assert labelled(target, "judged").get_xdata().tolist() == [run.verdict.judged.alpha]
    assert run.verdict.judged.alpha in target.get_xticks() and len(target.get_xticks()) < 8


def test_many_capability_evals_go_into_a_grid_and_the_cost_is_named():
    records = synthetic.records(**LEAN, windows=0, probes={f"task{n}": synthetic.nothing for n in range(5)})
    evals = [each.model_copy(update={"panel": "capability"}) for each in records.manifest.evals[1:]]
    manifest = records.manifest.model_copy(update={"evals": [records.manifest.evals[0], *evals]})
    items = records.items.assign(panel=records.items.panel.astype(str).replace("off_target", "capability"))
    figure = curve_figure(Run(replace(records, manifest=manifest, items=items)))
    titles = [axes.get_title("left") for axes in figure.axes]
    assert titles[:2] + titles[3:] == ["Target: target", "Capability: task0", "task1", "task2", "task3", "task4"]
    assert figure.axes[2].get_xlabel() == "Cost on task0: Δ logit_diff (nats)"
    assert figure.get_figheight() < 5


@pytest.fixture(scope="module")
def ten():
    def model(n):
        options = {"effect": lambda layer, alpha: (n + 5) * alpha, "prompt": (n / 2, 0.01), "manifest": {"seed": n}}
        return run_of(**LEAN, **options, name=f"model {n}", seed=n)

    return views_of([model(n) for n in range(10)])


def gains(view, condition):
    return view.run.results.query(f"condition == '{condition}' and metric == 'logit_diff'").delta.tolist()


def drawn(axes, view, marker):
    lines = [line for line in axes.lines if (line.get_color(), line.get_marker()) == (view.style["color"], marker)]
    return [y for line in lines for y in line.get_ydata()]


def test_ten_runs_against_alpha_share_a_scale_and_each_has_its_own_prompt_baseline(ten):
    figure = overlay_figure(ten, ONE_COLUMN)
    first, _, second, _ = figure.axes
    assert first.get_ylim() == second.get_ylim()
    assert len({view.style["color"] for view in ten}) == 10
    for view, axes in zip(ten, [first] * 5 + [second] * 5, strict=True):
        assert drawn(axes, view, view.style["marker"]) == pytest.approx(gains(view, "vector"))
        assert drawn(axes, view, "D") == pytest.approx(gains(view, "prompt"))
    assert [text for part in figure.subfigs for text in legend(part)] == [view.legend for view in ten]
    for each in (figure, *figure.subfigs):
        assert each.legends[0].get_window_extent().width < figure.bbox.width


def test_on_the_trade_off_three_runs_share_a_panel_and_ten_get_one_each(ten):
    (axes,) = tradeoff_figure(ten[:3]).axes
    assert [drawn(axes, view, "D") for view in ten[:3]] == [pytest.approx(gains(view, "prompt")) for view in ten[:3]]
    figure = tradeoff_figure(ten)
    for view, axes in zip(ten, figure.axes, strict=True):
        assert axes.get_title("left") == view.legend and axes.get_ylim() == figure.axes[0].get_ylim()
        assert labelled(axes, "vector").get_ydata() == pytest.approx(gains(view, "vector"))
        assert labelled(axes, "prompt").get_ydata() == pytest.approx(gains(view, "prompt"))
        assert collisions(axes.texts) == []


def test_a_title_that_is_longer_or_absent_leaves_the_panels_their_size(ten):
    figure = tradeoff_figure(ten[:1], ONE_COLUMN)
    panel, heights = figure.axes[0].bbox.height, [figure.get_figheight()]
    for title in ("word " * 20, ""):
        retitle(figure, title)
        heights.append(figure.get_figheight())
        assert figure.axes[0].bbox.height == pytest.approx(panel, rel=0.05)
    assert heights[2] < heights[0] < heights[1]


def test_an_unswept_layer_is_refused(run):
    with pytest.raises(InputError, match="layer 9 was not swept in full; choose from 4"):
        curve_figure(run, layer=9)


def test_the_same_records_give_the_same_bytes_whatever_the_users_settings(run, monkeypatch):
    first = tradeoff_figure(views_of([run]), ONE_COLUMN)
    expected = {name: figure_bytes(first, name) for name in FIGURE_FORMATS}
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"font.size": 30, "savefig.bbox": "tight"}):
        second = tradeoff_figure(views_of([Run(run.records)]), ONE_COLUMN)
        assert {name: figure_bytes(second, name) for name in reversed(FIGURE_FORMATS)} == expected
        assert matplotlib.rcParams["font.size"] == 30
    assert b"/FontFile2" in expected["pdf"] and b"/Type3" not in expected["pdf"]


def test_names_stay_real_text():
    name = r"_$5 <a> & $\b"
    svg = ElementTree.fromstring(figure_bytes(tradeoff_figure(views_of([run_of(name=name)])), "svg"))
    assert f"{name}, layer 4" in [text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_an_overlay_names_each_method_and_its_unit_and_shares_one_prompt_baseline(run):
    ablation = run_of(alphas=[0, 0.5, 1], prompt=(1.0, 0.03), manifest={"method": "ablate", "alpha_unit": "fraction"})
    figure = tradeoff_figure(views_of([run, ablation]))
    names = ["synthetic (add), layer 4\nα (× residual norm)", "synthetic (ablate), layer 4\nα (fraction)"]
    assert {*names, "prompt baseline", "random directions (range)"} <= set(legend(figure))
    assert len(figure.axes) == 1
    against_alpha = overlay_figure(views_of([run, ablation]))
    assert [axes.get_xlabel() for axes in against_alpha.axes[::3]] == [
        "α (× residual norm), log-spaced",
        "α (fraction)",
    ]


def test_runs_in_different_units_never_share_axes(run):
    runs = [run, run_of(name="b", generate="first"), run_of(name="c", windows=0, questions=0)]
    figure = tradeoff_figure(views_of(runs))
    assert [axes.get_ylabel() for axes in figure.axes] == [
        "Target: Δ logit_diff (nats)",
        "Target: Δ hedges (per 100 words)",
    ]
    assert "not measured: c" in figure.get_suptitle()


def test_eighty_layers_stay_legible_and_the_curve_shows_the_best():
    def effect(layer, alpha):
        return 20 * alpha * (layer == 41)

    lean = {"items": 20, "questions": 0, "band_draws": 0, "rank_draws": 0}
    figures = run_figures(run_of(layers=range(80), effect=effect, **lean))
    assert "layer 41" in figures["curve"].get_suptitle()
    assert labelled(titled(figures["layer-ranking"], "Write"), "best").get_xdata().tolist() == [41]
    changes = titled(figures["layer-heatmaps"], "Target").images[0].get_array()
    assert changes.shape == (7, 80) and np.unravel_index(changes.argmax(), changes.shape) == (6, 41)
    assert "41" in [text.get_text() for text in titled(figures["layer-tradeoff"], "α > 0").texts]
    for axes in (axes for figure in figures.values() for axes in figure.axes):
        assert collisions(axes.texts) == collisions(axes.get_xticklabels()) == collisions(axes.get_yticklabels()) == []
