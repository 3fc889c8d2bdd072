from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import synthetic
from steercurve import InputError, Run
from steercurve.methods.addition import Addition
from steercurve.reporting.curve import curve_figure
from steercurve.reporting.outputs import run_figures
from steercurve.reporting.style import FIGURE_FORMATS, ONE_COLUMN, figure_bytes
from steercurve.reporting.tradeoff import tradeoff_figure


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


def test_panels_that_were_off_say_so_and_an_unbounded_interval_fills_its_panel():
    figure = curve_figure(run_of(windows=0, questions=0, items=1, alphas=[0, 1, 2], band_draws=0, rank_draws=0))
    assert figure_bytes(figure, "svg").count(b"not measured") == 3
    target = titled(figure, "Target")
    band = target.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == target.get_ylim()
    assert "recommended" not in legend(figure)


def test_an_unswept_layer_is_refused(run):
    with pytest.raises(InputError, match="layer 9 was not swept in full; choose from 4"):
        curve_figure(run, layer=9)


def test_the_same_records_give_the_same_bytes_whatever_the_users_settings(run, monkeypatch):
    first = tradeoff_figure([run], ONE_COLUMN)
    expected = {name: figure_bytes(first, name) for name in FIGURE_FORMATS}
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"font.size": 30, "savefig.bbox": "tight"}):
        second = tradeoff_figure([Run(run.records)], ONE_COLUMN)
        assert {name: figure_bytes(second, name) for name in reversed(FIGURE_FORMATS)} == expected
        assert matplotlib.rcParams["font.size"] == 30
    assert b"/FontFile2" in expected["pdf"] and b"/Type3" not in expected["pdf"]


def test_names_stay_real_text():
    name = r"_$5 <a> & $\b"
    svg = ElementTree.fromstring(figure_bytes(tradeoff_figure([run_of(name=name)]), "svg"))
    assert f"{name}, layer 4" in [text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_an_overlay_names_each_method_and_its_unit_and_shares_one_prompt_baseline(run):
    ablation = run_of(alphas=[0, 0.5, 1], prompt=(1.0, 0.03), manifest={"method": "ablate", "alpha_unit": "fraction"})
    figure = tradeoff_figure([run, ablation])
    names = ["synthetic (add), layer 4\nα (× residual norm)", "synthetic (ablate), layer 4\nα (fraction)"]
    assert {*names, "prompt baseline", "random directions (range)"} <= set(legend(figure))
    assert len(figure.axes) == 1


def test_runs_in_different_units_never_share_axes(run):
    figure = tradeoff_figure([run, run_of(name="b", generate="first"), run_of(name="c", windows=0, questions=0)])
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
