import json
import os
import subprocess
import sys
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from nights import edited, study, weakened, with_items, with_manifest
from steercurve import InputError, compare, history
from steercurve.analysis import run as analysed
from steercurve.analysis.nightly import comparing, pairing
from steercurve.commands import main as cli
from steercurve.formats.attempts import UNFINISHED
from steercurve.formats.run_folder import save_records
from steercurve.reporting.nightly.figure import comparison_figure
from steercurve.reporting.nightly.history import history_figure, history_text
from steercurve.testing import assert_no_regression

OUTPUTS = ["--json", "out/c.json", "--markdown", "out/c.md", "--junit", "out/c.xml", "--figure", "out/c.svg"]
AWKWARD = "[/b] <b>$x^$|\x01 &"


@pytest.fixture(scope="module")
def base():
    return study()


@pytest.fixture(autouse=True)
def in_a_folder_with_a_baseline(tmp_path, monkeypatch, base):
    monkeypatch.chdir(tmp_path)
    save(base, tmp_path / "base")


@pytest.fixture
def status_of(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["steercurve", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code

    return run


def save(run, folder):
    folder.mkdir()
    save_records(run.records, folder)


def written(folder):
    """The JSON, the JUnit suite, the Markdown and the figure's text, each through a strict parser if it has one."""
    fields = json.loads((folder / "out/c.json").read_bytes(), parse_constant=pytest.fail)
    figure = " ".join(ElementTree.parse(folder / "out/c.svg").getroot().itertext())
    return (
        fields,
        ElementTree.parse(folder / "out/c.xml").getroot()[0],
        (folder / "out/c.md").read_text("utf-8"),
        figure,
    )


def test_a_regression_exits_1_and_every_output_says_so_with_names_kept_as_text(base, tmp_path, status_of, capsys):
    first, *rest = base.manifest.evals
    named = with_items(base, base.items.replace({"eval": {"target": AWKWARD}}))
    named = with_manifest(named, evals=[first.model_copy(update={"name": AWKWARD}), *rest])
    save(named, tmp_path / "named")
    save(edited(weakened(named, 0.5), "metric == 'accuracy' and alpha == -0.1", lambda rows: np.nan), tmp_path / "run")

    assert status_of("compare", "named", "run", *OUTPUTS) == 1
    fields, suite, markdown, figure = written(tmp_path)
    assert (fields["outcome"], fields["effects"][0]["eval"]) == ("regressed", AWKWARD)
    assert fields["broken"] == [{"layer": 4, "alpha": -0.1, "status": "invalid"}]
    assert (suite.get("failures"), suite.get("errors")) == ("5", "0")  # four alphas, and the invalid setting
    assert r"\[/b\] \<b\>\$x^\$\|" in markdown and "<b>" not in markdown
    assert "[/b] <b>$x^$|" in figure and "regressed" in figure
    terminal = capsys.readouterr().out
    assert terminal.startswith("REGRESSED: run against named")
    assert "[/b] <b>$x^$|" in terminal and "\x01" not in terminal


def test_an_unbounded_interval_is_null_in_json(tmp_path, status_of):
    one = study(items=1)
    save(one, tmp_path / "one")
    save(weakened(one, 0.5), tmp_path / "run")
    assert status_of("compare", "one", "run", *OUTPUTS) == 3
    fields, suite, *_ = written(tmp_path)
    assert fields["effects"][0]["low"] is None
    assert "too few to confirm" in suite.find("*/error").get("message")


@pytest.mark.parametrize("state", ["empty", "interrupted", "no scores"])
def test_a_folder_with_no_finished_run_exits_3_and_still_writes_the_outputs(base, tmp_path, status_of, state):
    run = tmp_path / "run"
    run.mkdir() if state == "empty" else save(base, run)
    if state == "interrupted":
        (run / UNFINISHED).mkdir()
    if state == "no scores":
        (run / "items.parquet").unlink()
    assert status_of("compare", "base", "run", *OUTPUTS) == 3
    fields, suite, markdown, figure = written(tmp_path)
    assert (fields["outcome"], suite.get("tests"), suite.get("errors")) == ("cannot-tell", "1", "1")
    assert "finished run" in markdown and "finished run" in figure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is not a folder"),
        (["base", "--tolerance", "15%"], "needs a name and a value"),
        (["base", "--figure", "c.bmp"], "end it in .png"),
    ],
)
def test_bad_input_exits_2_with_one_line(status_of, capsys, arguments, message):
    assert status_of("compare", "base", *arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_tolerances_reach_the_gate_and_a_crash_exits_4(base, tmp_path, status_of, monkeypatch):
    save(weakened(base, 0.22), tmp_path / "run")
    assert status_of("compare", "base", "run") == 1
    assert status_of("compare", "base", "run", "--tolerance", "target=25%") == 0
    monkeypatch.setattr(comparing, "finished_run", lambda baseline: 1 / 0)
    assert status_of("compare", "base", "run") == 4


@pytest.mark.slow
def test_a_pass_exits_0_without_torch_even_when_nobody_reads_the_output():
    reader, writer = os.pipe()
    os.close(reader)
    script = "import sys; sys.modules['torch'] = None; from steercurve.commands.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "compare", "base", "base"], stdout=writer, check=False)
    os.close(writer)
    assert done.returncode == 0


def test_the_assertion_fails_on_a_regression_and_when_it_cannot_tell(base):
    assert assert_no_regression("base", base).outcome == "pass"
    with pytest.raises(AssertionError, match="the effect is weaker"):
        assert_no_regression("base", weakened(base, 0.5))
    with pytest.raises(AssertionError, match="CAN'T TELL"):
        assert_no_regression("base", with_manifest(base, method="ablate"))


def night(base, day):
    return with_manifest(weakened(base, 0.08 * day), created=f"2026-02-{day:02}T02:00:00+00:00")


def test_history_shows_a_slow_drift_in_order_of_time_against_the_first_run(base):
    found = history([base, night(base, 3), night(base, 1), night(base, 2)])
    rows = base.results.query("alpha == 0.2 and metric in ('logit_diff', 'perplexity')")
    gain, cost = rows.delta.iloc[0], np.log(rows.value.iloc[1] / (rows.value.iloc[1] - rows.delta.iloc[1]))
    assert found.table.gain.tolist() == pytest.approx([gain, 0.92 * gain, 0.84 * gain, 0.76 * gain])
    assert found.table.cost.tolist() == pytest.approx([cost] * 4)
    assert found.table.outcome.tolist() == ["pass", "pass", "pass", "regressed"]
    drawn = next(line for line in history_figure(found).axes[0].lines if line.get_label().startswith("run"))
    assert drawn.get_ydata() == pytest.approx(found.table.gain.to_numpy())


def test_history_shows_the_check_that_failed_where_gain_and_cost_held(base):
    wrong = edited(night(base, 1), "metric == 'accuracy' and alpha == 0.1 and item < 40", lambda _: 0.0)
    invalid = edited(night(base, 2), "metric == 'kl' and alpha == -0.1", lambda _: np.inf)
    found = history([invalid, wrong, base], baseline=base)
    assert found.table.failed.tolist() == ["", "questions.accuracy", "invalid setting"]
    text = history_text(found)
    assert "questions.accuracy, layer 4, α 0.1: the cost is higher" in text
    assert "layer 4, α −0.1: newly invalid" in text
    assert max(map(len, text.splitlines())) <= 100
    strip = history_figure(found).axes[-1]
    assert [label.get_text() for label in strip.get_yticklabels()] == ["questions.accuracy", "invalid setting"]
    assert strip.lines[0].get_xydata()[:, 1].tolist() == [0, 1]


def test_the_figures_and_the_history_show_the_bound_that_decides(base):
    run = weakened(base, 0.1)
    comparison, found = compare(base, run), history(run, baseline=base)
    check = next(check for check in comparison.effects if (check.eval, check.alpha) == ("target", 0.2))
    assert found.table[["gain_low", "gain_high"]].iloc[0].tolist() == [check.bound, check.change]
    for axes in (comparison_figure(comparison).axes[1], history_figure(found).axes[0]):
        [bars] = [bars for bars in axes.collections if bars.get_label() == "bound that decides"]
        assert bars.get_segments()[0][:, 1] == pytest.approx([check.baseline + check.bound, check.run])


@pytest.mark.slow
def test_no_label_of_the_overlay_covers_another_or_leaves_the_page():
    judged = study(generate="first", shows=lambda layer, alpha: 10 * alpha, prompts=32)
    figure = comparison_figure(compare(judged, weakened(judged, 0.5)))
    figure.draw_without_rendering()
    labels = [label for axes in figure.axes for label in (axes.xaxis.label, axes.yaxis.label)]
    boxes = [text.get_window_extent() for text in (*figure.texts, *labels, *figure.legends)]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)


def test_history_follows_the_first_text_target_at_the_verdicts_setting():
    run = study(generate="target")
    run.verdict.judged.alpha = 0.4
    tracked = history(run).tracked
    assert [(check.metric, check.alpha) for check in tracked.values()] == [("hedges", 0.4), ("perplexity", 0.4)]


def test_history_analyses_the_baseline_once(base, monkeypatch):
    spies = {}
    for module, name in ((analysed, "results_table"), (analysed, "conclude"), (pairing, "scores_by_metric")):
        monkeypatch.setattr(module, name, spies.setdefault(name, Mock(wraps=getattr(module, name))))
    history([night(base, day) for day in (1, 2, 3)], baseline="base")
    assert [spy.call_count for spy in spies.values()] == [1, 1, 2]


def test_history_lists_unfinished_and_incomparable_runs_without_values(base, tmp_path, status_of):
    (tmp_path / "=lost").mkdir()
    save(with_manifest(night(base, 1), positions="prompt"), tmp_path / "other")
    save(night(base, 2), tmp_path / "fine")
    assert status_of("history", "=lost", "fine", "other", "--baseline", "base", "--csv", "h.csv") == 0
    table = pd.read_csv("h.csv")
    assert table.run.tolist() == ["other", "fine", "'=lost"]
    assert table.outcome.tolist() == ["cannot-tell", "pass", "cannot-tell"]
    assert table.gain.isna().tolist() == [True, False, True]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


def test_history_replaces_a_figure_only_when_it_is_named(tmp_path, status_of):
    (tmp_path / "history.png").write_text("mine")
    assert status_of("history", "base") == 2
    assert (tmp_path / "history.png").read_text() == "mine"
    (tmp_path / "lost").mkdir()
    assert status_of("history", "lost", "--baseline", "base", "--figure", "history.png") == 0


def test_history_needs_a_run():
    with pytest.raises(InputError, match="at least one"):
        history([])
