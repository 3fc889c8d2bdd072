import json
import subprocess
import sys
from base64 import b64encode
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import synthetic
from steercurve import InputError, Run, report
from steercurve.commands import main as cli
from steercurve.formats.run_folder import save_records
from steercurve.reporting.outputs import output_names, write_run_outputs

pytestmark = [pytest.mark.slow, pytest.mark.figures]
LEAN = {"items": 20, "questions": 0, "alphas": [-0.2, 0, 0.2, 0.4]}
QUICK = {"formats": ["svg"], "columns": [2]}


def saved(folder, **options):
    folder.mkdir()
    save_records(synthetic.records(**LEAN | options), folder)
    return folder


def test_a_layer_scan_writes_every_listed_file_that_needs_no_spans(tmp_path):
    run = Run(synthetic.records(**LEAN, layers=["2", "3+4"], windows=0, gate=None))
    write_run_outputs(run, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == set(output_names(run.manifest)) > {"layers.csv"}


def test_one_layer_writes_its_table_verdict_figure_and_page(tmp_path):
    run = Run(synthetic.records(**LEAN, invalid=[(4, 0.4)]))
    write_run_outputs(run, tmp_path)
    names = {"results.csv", "verdict.json", "curve.png", "curve.svg", "report.html"}
    assert {path.name for path in tmp_path.iterdir()} == names
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), run.results, check_dtype=False)
    assert json.loads((tmp_path / "verdict.json").read_text())["alpha"] == 0.2


def test_a_sweep_with_no_target_or_no_valid_score_still_gets_its_outputs(tmp_path):
    records = synthetic.records(**LEAN, layers=[2, 3])
    manifest = records.manifest.model_copy(update={"evals": records.manifest.evals[1:]})
    write_run_outputs(
        Run(replace(records, manifest=manifest, items=records.items.query("panel != 'target'"))), tmp_path
    )
    assert "not measured" in (tmp_path / "curve.svg").read_text(encoding="utf-8")
    write_run_outputs(Run(replace(records, items=records.items.assign(value=float("nan")))), tmp_path)
    assert "invalid scores" in (tmp_path / "layer-heatmaps.svg").read_text(encoding="utf-8")


def test_the_command_writes_every_format_at_both_widths_without_torch(tmp_path):
    folder = saved(tmp_path / "run")
    script = "import sys; sys.modules['torch'] = None; from steercurve.commands.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "report", folder], check=True)
    stems = [name + width for name in ("curve", "tradeoff") for width in ("", "-1col")]
    expected = {f"{stem}.{suffix}" for stem in stems for suffix in ("png", "svg", "pdf")}
    expected |= {f"{name}.{suffix}" for name in ("results", "summary") for suffix in ("csv", "md", "tex")}
    assert {path.name for path in (folder / "report").glob("[!.]*")} == expected | {"report.html"}
    for name, inches in (("curve", 6.75), ("curve-1col", 3.3)):
        with Image.open(folder / "report" / f"{name}.png") as image:
            assert image.width == round(300 * inches)


def test_several_runs_are_told_apart_by_folder_and_names_stay_text(tmp_path):
    report([saved(tmp_path / name) for name in ("=a&b", "c_d")], tmp_path / "out", **QUICK)
    assert set(pd.read_csv(tmp_path / "out" / "summary.csv").run) == {"'=a&b", "c_d"}
    latex = (tmp_path / "out" / "summary.tex").read_text(encoding="utf-8")
    assert latex.isascii() and "\n=a\\&b & likelihood-only & 4 & 0.2 & " in latex and "\nc\\_d & " in latex
    assert (tmp_path / "out" / "report.html").read_text(encoding="utf-8").count("Verdict: likelihood-only") == 2


def texts(svg):
    return {text.text for text in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")}


def test_the_command_takes_a_title_and_labels_which_stay_text(tmp_path):
    title, labels, out = r"$5 & <b>$\x", ["_a $x$", "50% | <i>"], tmp_path / "out"
    runs = [str(saved(tmp_path / name)) for name in "ab"]
    options = [f"--out={out}", "--format=svg", "--columns=2", f"--title={title}", "--layer=4"]
    assert CliRunner().invoke(cli.app, ["report", *runs, *options, *(f"--label={x}" for x in labels)]).exit_code == 0
    page = (out / "report.html").read_text(encoding="utf-8")
    for name in ("curve.svg", "tradeoff.svg"):
        assert {title, *labels} <= texts(out / name)
        assert b64encode((out / name).read_bytes()).decode() in page
    assert r"<h1>$5 &amp; &lt;b&gt;$\x</h1>" in page and "<h1>50% | &lt;i&gt;</h1>" in page
    assert list(pd.read_csv(out / "results.csv").run.unique()) == labels
    assert "\n\\_a \\$x\\$ & " in (out / "summary.tex").read_text(encoding="utf-8")
    assert "\n| 50% \\| \\<i\\> | " in (out / "summary.md").read_text(encoding="utf-8")


def test_every_target_is_in_the_tables_at_the_layer_that_is_asked_for(tmp_path):
    options = {"layers": [2, 3], "effect": lambda layer, alpha: layer**2 * alpha, "generate": "target", "questions": 20}
    run = Run(synthetic.records(**LEAN | options))
    other = 5 - run.verdict.judged.layer
    report(run, tmp_path, **QUICK, layer=other)
    results, summary = ((tmp_path / f"{name}.md").read_text(encoding="utf-8") for name in ("results", "summary"))
    for name in ("open: hedges", "open: length", "target", "prose", "questions"):
        assert f"| {name} Δ" in results and f"| {name} |" in summary
    rows = run.results.query(f"condition == 'vector' and layer == {other} and alpha == 0.4 and metric == 'logit_diff'")
    assert f"| {rows.delta.item():+.2f} \\[" in results.splitlines()[-1]
    assert f"synthetic on toy, layer {other} (of 2 swept)" in texts(tmp_path / "curve.svg")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(b64encode(path.read_bytes()).decode() in page for path in tmp_path.glob("[!t]*.svg"))
    latex = (tmp_path / "results.tex").read_text(encoding="utf-8")
    assert latex.count("\\toprule") == latex.count("\n0.4 & ") == 2  # too wide for a page, so it is folded


def test_a_report_replaces_its_own_files_but_not_an_edited_one(tmp_path):
    out = tmp_path / "out"
    report(saved(tmp_path / "a", name="first"), out, **QUICK)
    report(saved(tmp_path / "b", name="second"), out, **QUICK)
    assert "second" in (out / "summary.md").read_text(encoding="utf-8")
    (out / "results.tex").write_text("mine")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match=r"results\.tex .* --overwrite"):
        report(tmp_path / "a", out, **QUICK)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    report(tmp_path / "a", out, **QUICK, overwrite=True)
    assert "tabular" in (out / "results.tex").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formats": ["pfd"]}, "did you mean 'pdf'"),
        ({"columns": [3]}, "choose 1 or 2"),
        ({"labels": ["a", "b"]}, "one label of its own"),
        ({"labels": [" "]}, "one label of its own"),
        ({"layer": 9}, "synthetic: layer 9 was not swept in full; choose from 4"),
        ({"layer": [4, 4]}, "one layer for all runs, or one for each"),
        ({"runs": []}, "at least one run"),
        ({"runs": "nowhere"}, "not a run folder"),
        ({"out": __file__}, "is a file"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        report(**{"runs": Run(synthetic.records(**LEAN))} | options)
