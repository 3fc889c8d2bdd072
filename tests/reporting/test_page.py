import re
import shutil
from base64 import b64decode
from dataclasses import replace

import pytest

import synthetic
from browser import open_tab
from steercurve import Run
from steercurve.reporting.outputs import write_run_outputs
from steercurve.reporting.page import RunSection, render_page
from steercurve.reporting.views import views_of

pytestmark = pytest.mark.slow
MARKUP = "</script><!-- <b id=x>\"bold\"</b><script>document.title='changed'</script> &amp; {{ 7 * 7 }} é"


@pytest.fixture(scope="module")
def run():
    records = synthetic.records(
        name=MARKUP,
        probes={MARKUP: lambda layer, alpha: 9 * alpha},
        generate="target",
        prompts=3,
        truncated=0,
        loops=lambda layer, alpha: alpha == -0.4,
        prompt=(1, 0.02),
        manifest={"instruction": MARKUP, "spec": {"name": MARKUP}},
    )
    samples = records.samples
    texts = samples.condition.astype(str) + " " + samples.alpha.map(str).astype(str) + MARKUP
    return Run(replace(records, samples=samples.assign(prompt=samples.prompt + MARKUP, text=texts)))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("put chromium on PATH to test report.html in a browser")
    with open_tab(executable, tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    write_run_outputs(run, folder)
    return shutil.move(folder / "report.html", tmp_path_factory.mktemp("alone") / "report.html")


@pytest.fixture
def tab(browser, page):
    browser.open(page)
    return browser


def test_the_page_stands_alone_and_opens_with_the_verdict(run, page, tab):
    sections = ["Curves", "Controls", "Probes", "Audit", "Provenance", "Generations"]
    assert tab.texts("h2") == ["Verdict: likelihood-only", *sections]  # three answers confirm nothing
    assert tab.texts(".verdict p") == run.verdict.summary
    assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
    requested = {event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")}
    assert {url for url in requested if not url.startswith("data:")} == {page.as_uri()}
    assert tab.seen("Runtime.exceptionThrown") == tab.seen("Log.entryAdded") == []


def test_the_slider_moves_through_the_alphas_beside_the_unsteered_texts(tab):
    assert tab.texts("output") == ["α = 0.2, judged"]
    tab.evaluate("document.querySelector('input').focus()")
    for key, alpha, label in [("ArrowLeft", 0.1, "α = 0.1"), ("Home", -0.4, "α = −0.4, degenerate")]:
        tab.press(key)
        assert tab.texts("output") == [label]
        assert tab.texts(".steered") == [f"vector {alpha}{MARKUP}"] * 3
        assert tab.texts(".unsteered") == [f"vector 0.0{MARKUP}"] * 3
        assert tab.texts(".instructed") == [f"prompt nan{MARKUP}"] * 3


def test_text_that_looks_like_markup_stays_text(tab):
    assert tab.texts("b") == []
    assert len(tab.texts("script")) == 2
    assert tab.evaluate("document.title").startswith(MARKUP)
    assert tab.texts(".prompt")[0] == f"Question 0?{MARKUP}"
    for selector in ("h1", ".verdict li", "td", "caption"):
        assert any(MARKUP in text for text in tab.texts(selector))


def test_a_layer_scan_embeds_one_layers_texts_and_at_most_forty_prompts():
    records = synthetic.records(layers=[2, 3], generate="target", prompts=50, truncated=0, band_draws=1)
    run = Run(replace(records, samples=records.samples.assign(text=records.samples.layer.astype(str))))
    (shown,) = RunSection(*views_of([run]), {}).generations()["sets"]
    assert (len(shown["prompts"]), shown["total"]) == (40, 50)
    assert {text for prompt in shown["prompts"] for text in prompt["steered"]} == {str(run.verdict.judged.layer)}


def test_the_page_shows_every_figure_that_it_is_given_once(run):
    names = ["curve", "layer-ranking", "layer-tradeoff", "layer-heatmaps", "persistence", "tradeoff", "yet another"]
    page = render_page([RunSection(*views_of([run]), {name: name.encode() for name in names})])
    assert sorted(b64decode(each).decode() for each in re.findall('base64,(.*?)"', page)) == sorted(names)
