import io
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

import synthetic
from steercurve import Run
from steercurve.core.manifest import Confound
from steercurve.reporting.measures import number_text, ratio_text
from steercurve.reporting.terminal import print_run, print_vector


def printed(show, *arguments, width=80):
    console = Console(file=io.StringIO(), width=width)
    show(*arguments, console)
    return console.file.getvalue()


def print_all(run, console):
    print_run(run, console, verbose=True)


def rows(text, first):
    return [" ".join(line.split()) for line in text.splitlines() if line.split()[:1] == [first]]


def test_a_row_has_the_change_its_interval_the_band_and_the_status():
    run = Run(synthetic.records(generate="first", loops=lambda layer, alpha: 0.9 * (alpha == 0.4), prompt=(1, 0.02)))
    text = printed(print_all, run)
    hedges = run.results.query("metric == 'hedges' and alpha == 0.4 and draw < 4")
    own, band = hedges.iloc[0], hedges.delta[1:]
    expected = f"0.4 {own.delta:+.2f} [{own.delta_low:+.2f}, {own.delta_high:+.2f}]"
    expected += f" {number_text(band.min())} to {number_text(band.max())} 90%, 0% degenerate"
    assert rows(text, "0.4")[0] == expected
    assert rows(text, "−0.4")[0].endswith("over budget")
    assert len(rows(text.partition("first answers")[0], "prompt")) == len(rows(text, "0.4"))
    assert "Off-target: not measured" in text
    assert all(line in " ".join(text.split()) for line in run.verdict.summary)


@pytest.mark.parametrize(("rank_draws", "word"), [(19, "recommended"), (0, "judged")])
def test_a_setting_is_recommended_only_once_it_has_passed_its_controls(rank_draws, word):
    text = printed(print_all, Run(synthetic.records(rank_draws=rank_draws)))
    assert rows(text, "0.2")[0].endswith(word)


def test_the_alphas_that_give_the_opposite_effect_are_not_called_usable():
    text = " ".join(printed(print_all, Run(synthetic.records())).split())
    assert "Usable alphas at this layer: +0.1 to +0.2." in text
    assert "For the opposite effect: -0.1 to -0.2." in text


@pytest.mark.parametrize("width", [80, 100])
@pytest.mark.slow
def test_thirty_layers_and_ten_probes_fit_with_no_number_cut(width):
    probes = {f"over-refusal-{number}": lambda layer, alpha: alpha for number in range(10)}
    run = Run(synthetic.records(layers=range(30), probes=probes, items=12, questions=10, band_draws=1, rank_draws=0))
    text = printed(print_all, run, width=width)
    assert len(text.partition("\nAt layer")[0].splitlines()) < 125
    assert len(printed(print_run, run, width=width).splitlines()) < 40
    assert all(line.count("[") == line.count("]") for line in text.partition("\nAt layer")[0].splitlines())
    assert all(name in text for name in probes)
    assert "20 more in layers.csv" in text


@pytest.mark.parametrize("show", [print_run, print_all])
@pytest.mark.slow
def test_the_three_lines_come_last_with_the_runs_own_folder(show):
    run = Run(synthetic.records(generate="target", shows=lambda _, alpha: 15 * alpha), Path("my run"))
    ending = printed(show, run, width=200).rpartition("Verdict: works")[2]
    numbered = " ".join(f"{number}. {line}" for number, line in enumerate(run.verdict.summary, 1))
    assert " ".join(ending.split()) == numbered.replace("RUN_FOLDER", "'my run'") != numbered
    assert max(map(len, ending.splitlines())) <= 100


@pytest.mark.parametrize("width", [60, 100])
def test_the_next_steps_command_is_never_broken_over_lines(width):
    folder = "runs/" + "a-long-name-" * 6
    run = Run(synthetic.records(generate="target", shows=lambda _, alpha: 15 * alpha), Path(folder))
    assert f"`steercurve label {folder}`" in printed(print_run, run, width=width)


def test_answers_and_descriptions_are_neither_markup_nor_escape_codes():
    awkward = "[red]a[/red]\x1b[2J:smile:{run}"
    records = synthetic.records(generate="target", shows=lambda _, alpha: 15 * alpha, judge={"description": awkward})
    samples = records.samples.assign(prompt=awkward, text=awkward, answer=awkward)
    text = printed(print_all, Run(replace(records, samples=samples)), width=200)
    # The first three prompts with both answers, the table and two of the three lines.
    assert "\x1b" not in text and text.count(awkward.replace("\x1b", "\ufffd")) == 3 * 3 + 1 + 2


def test_names_are_not_markup():
    name = "[/bold] :smile:"
    text = printed(print_all, Run(synthetic.records(name=name, probes={name: lambda layer, alpha: 9 * alpha})))
    assert text.count(name) >= 4


def test_a_vector_shows_its_lengths_gate_audit_and_cosines():
    records = synthetic.records(layers=[2, 3])
    audit = [Confound(name="length", flagged=True, size="+4 tokens", example="[red]a")]
    info = records.manifest.vector.model_copy(update={"audit": audit, "nuisance_cosines": {"case": {2: -0.25}}})
    text = printed(print_vector, info, records.vector)
    assert rows(text, "2") == [f"2 {records.vector.raw_norms[2]:.4g} 100 0.90 0.30 1.00 3.00 passed", "2 −0.25"]
    assert rows(text, "length") == ["length flagged +4 tokens [red]a"]


@pytest.mark.parametrize(
    ("log_ratio", "text"),
    [(0, "0"), (0.0953, "+10.0%"), (2.3026, "×10.0"), (-float("inf"), "−100%"), (1e4, "×∞"), (float("nan"), "n/a")],
)
def test_ratios_read_as_percentages_and_then_factors(log_ratio, text):
    assert ratio_text(log_ratio) == text
