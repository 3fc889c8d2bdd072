import math
import re
import shutil
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import synthetic
from browser import open_tab
from steercurve import Run
from steercurve.core.marks import ANSWER_KEY
from steercurve.reporting import answers
from steercurve.reporting.outputs import write_run_outputs
from steercurve.reporting.page import RunSection, render_page
from steercurve.reporting.views import views_of

pytestmark = [pytest.mark.slow, pytest.mark.figures]
PROMPTS = 50
MARKUP = "</script><!-- <b id=x>\"bold\"</b><script>document.title='changed'</script> &amp; {{ 7 * 7 }} é"


@pytest.fixture(scope="module")
def run():
    records = synthetic.records(
        name=MARKUP,
        probes={MARKUP: lambda layer, alpha: 9 * alpha},
        generate="target",
        prompts=PROMPTS,
        shows=lambda layer, alpha: 10 * alpha,
        judge={"description": MARKUP},
        truncated=0,
        loops=lambda layer, alpha: {-0.4: 0.5, 0.2: 0.02}.get(alpha, 0),
        prompt=(1, 0.02),
        manifest={"instruction": MARKUP, "spec": {"name": MARKUP}},
    )
    items, samples = records.items, records.samples
    loops = items.query("metric == 'repetition' and value == 1")[ANSWER_KEY]
    items.loc[items.reset_index().merge(loops).query("metric == 'pirate'")["index"], "value"] = 0
    marks = items[items.metric == "pirate"]
    raw = marks.assign(metric="pirate_score", value=0.125 + 0.75 * marks.value)
    texts = [text_of(*answer) for answer in zip(samples.condition, samples.alpha, samples["item"], strict=True)]
    samples = samples.assign(prompt=samples.prompt + MARKUP, text=texts)
    return Run(replace(records, items=pd.concat([items, raw], ignore_index=True), samples=samples))


def text_of(condition, alpha, item):
    return f"{condition} {alpha} #{item}.{MARKUP}"


def marked(run, alpha, metric="pirate"):
    """The items that count at an alpha, or with None when asked. It reads the scores, and not the samples."""
    rows = run.items.query("`eval` == 'open' and metric == @metric and value == 1")
    at = rows.condition == "prompt" if alpha is None else (rows.condition == "vector") & (rows.alpha == alpha)
    return sorted(rows["item"][at])


def listed(tab):
    return [int(re.match(r"Question (\d+)", prompt)[1]) for prompt in tab.texts(".prompt")]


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
    write_run_outputs(replace(run, folder=Path("my <run>")), folder)
    return shutil.move(folder / "report.html", tmp_path_factory.mktemp("alone") / "report.html")


@pytest.fixture
def tab(browser, page):
    browser.open(page)
    return browser


def test_the_page_stands_alone_and_opens_with_the_verdict(run, page, tab):
    sections = ["Curves", "Answers skip", "Numbers", "Probes", "Audit", "Provenance"]
    assert tab.texts("h2") == ["Verdict: works", *sections]
    advice, figures, next_step = run.verdict.summary
    next_step = next_step.replace("RUN_FOLDER", "'my <run>'").replace("`", "")
    assert tab.texts(".verdict p") == [advice, figures, next_step]
    assert tab.texts(".verdict code") == ["steercurve label 'my <run>'"]
    assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
    requested = {event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")}
    assert {url for url in requested if not url.startswith("data:")} == {page.as_uri()}
    assert tab.seen("Runtime.exceptionThrown") == tab.seen("Log.entryAdded") == []


def test_every_answer_is_listed_with_its_mark_and_score_and_they_add_up_to_the_verdicts_counts(run, tab):
    for side, condition, alpha in [("unsteered", "vector", 0.0), ("steered", "vector", 0.2), ("asked", "prompt", None)]:
        yes, strength = marked(run, alpha), math.nan if alpha is None else alpha
        assert tab.texts(f".{side} .text") == [text_of(condition, strength, item) for item in range(PROMPTS)]
        assert tab.texts(f".{side} .mark") == ["yes" if item in yes else "no" for item in range(PROMPTS)]
        scores = [note.split()[1] for note in tab.texts(f".{side} .note")]
        assert scores == ["0.875" if item in yes else "0.125" for item in range(PROMPTS)]
        assert f"{side} {len(yes)} of {PROMPTS}" in tab.texts("output")[0]
        assert f"{len(yes)} of {PROMPTS}" in tab.texts(".evidence td")[:4]


def test_answers_are_filtered_by_setting(tab):
    tab.choose("[name=setting]", "layer 4, α = −0.4 (degenerate)")
    assert tab.texts(".steered .text") == [text_of("vector", -0.4, item) for item in range(PROMPTS)]
    assert tab.texts(".unsteered .text") == [text_of("vector", 0.0, item) for item in range(PROMPTS)]
    tab.choose("[name=setting]", "layer 4, α = −0.4 (random vector 1)")
    assert tab.texts(".steered .text")[0] == text_of("random", -0.4, 0)


def test_answers_are_filtered_by_mark(run, tab):
    steered, unsteered = set(marked(run, 0.2)), set(marked(run, 0))
    expected = {
        "steered: yes": steered,
        "steered: no": set(range(PROMPTS)) - steered,
        "unsteered: yes": unsteered,
        "asked: yes": marked(run, None),
        "changed by steering": steered ^ unsteered,
        "steered: broken or off topic": marked(run, 0.2, "repetition"),
    }
    for label, items in expected.items():
        tab.choose("[name=mark]", label)
        assert listed(tab) == sorted(items) and 0 < len(items) < PROMPTS
    assert tab.texts(".steered .note") == ["score 0.125 · loops"]


def test_answers_are_filtered_by_text_together_with_the_other_filters(run, tab):
    for words, items in [("question 7?", [7]), ("0.1 #7.", []), ("PROMPT nan #7.</script>", [7]), (".*", [])]:
        tab.type("[name=words]", words)
        assert listed(tab) == items
    tab.type("[name=words]", "vector 0.1 #1")
    tab.choose("[name=setting]", "layer 4, α = 0.1")
    tab.choose("[name=mark]", "steered: yes")
    items = [item for item in marked(run, 0.1) if str(item).startswith("1")]
    assert items and listed(tab) == items
    assert tab.texts("output")[0].startswith(f"Showing {len(items)} of {PROMPTS} prompts")


def test_another_evals_answers_bring_their_own_settings(browser, tmp_path):
    records = synthetic.records(generate="target", prompts=3, truncated=0, band_draws=0, rank_draws=0)
    items, samples, manifest = records.items, records.samples, records.manifest
    talk = [
        table[(table["eval"] == "open") & table.alpha.isin([0, 0.4])].assign(eval="talk") for table in (items, samples)
    ]
    records = replace(
        records,
        manifest=manifest.model_copy(update={"talk": manifest.evals[1].model_copy(update={"name": "talk"})}),
        items=pd.concat([items, talk[0]], ignore_index=True),
        samples=pd.concat([samples, talk[1].assign(turn=2)], ignore_index=True),
    )
    (tmp_path / "page.html").write_text(render_page([RunSection(*views_of([Run(records)]), {})]), encoding="utf-8")
    browser.open(tmp_path / "page.html")
    assert len(browser.texts("[name=setting] option")) == 6
    browser.choose("[name=set]", "talk")
    assert browser.texts("[name=setting] option") == ["layer 4, α = 0.4 (over budget)"]
    assert browser.texts(".prompt")[0] == "Turn 2: Question 0?"
    assert browser.texts(".steered .text") == ["An answer at 0.4."] * 3 and not browser.texts(".asked")


def test_text_that_looks_like_markup_stays_text(tab):
    assert tab.texts("b") == []
    assert len(tab.texts("script")) == 2
    assert tab.evaluate("document.title").startswith(MARKUP)
    assert tab.texts(".prompt")[0] == f"Question 0?{MARKUP}"
    for selector in ("h1", ".verdict p", ".key", "td", "caption"):
        assert any(MARKUP in text for text in tab.texts(selector))


def test_a_phone_needs_no_sideways_scrolling(tab):
    tab.call("Emulation.setDeviceMetricsOverride", width=375, height=700, deviceScaleFactor=1, mobile=False)
    overflow = tab.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")
    tab.call("Emulation.clearDeviceMetricsOverride")
    assert overflow == 0


def test_a_page_that_would_be_too_large_keeps_the_verdicts_setting_and_counts_the_rest(monkeypatch):
    run = Run(synthetic.records(layers=[2, 3], generate="target", truncated=0, band_draws=1))
    [whole] = answers.answer_sets(run, run.verdict.judged.layer)
    assert (len(whole["settings"]), whole["leftOut"]) == (2 * 6 * 2, 0)  # layers, alphas and directions
    monkeypatch.setattr(answers, "MOST_CHARACTERS", 0)
    [cut] = answers.answer_sets(run, run.verdict.judged.layer)
    assert (cut["settings"], cut["leftOut"]) == ([whole["settings"][whole["start"]]], 23)


def test_the_page_shows_every_figure_that_it_is_given_once(run):
    names = ["curve", "layer-ranking", "layer-tradeoff", "layer-heatmaps", "persistence", "tradeoff", "yet another"]
    page = render_page([RunSection(*views_of([run]), {name: name.encode() for name in names})])
    assert sorted(b64decode(each).decode() for each in re.findall('base64,(.*?)"', page)) == sorted(names)
