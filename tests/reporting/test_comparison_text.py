"""What `compare` writes: in the terminal, in Markdown and in JUnit."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import synthetic
from nights import (
    PROBES,
    TARGET,
    dearer,
    edited,
    flipped,
    rounded,
    shifted,
    study,
    weakened,
    with_weights,
)
from steercurve import InputError, Run, compare
from steercurve.reporting.measures import measures
from steercurve.reporting.nightly.text import comparison_junit, comparison_markdown, comparison_text, reasons
from tiny_study import Study


@pytest.fixture(scope="module")
def base():
    return study(probes=PROBES)


def outputs(comparison):
    """JUnit has words only for checks that fail."""
    writers = [comparison_text, comparison_markdown]
    if comparison.failures:
        writers.append(comparison_junit)
    return [" ".join(write(comparison).replace("\\", "").split()) for write in writers]


def test_a_check_inside_its_margin_shows_its_bound_and_not_the_wider_interval(base):
    comparison = compare(base, rounded(shifted(base, f"{TARGET} and alpha == 0.1", 0.03, spread=0.8)))
    check = next(check for check in comparison.effects if (check.eval, check.alpha) == ("target", 0.1))
    assert check.status == "ok" and check.low < -check.tolerance < check.bound
    for text in outputs(comparison):
        assert f"at worst −{-check.bound:.2f}" in text and f"−{-check.low:.2f}" not in text


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda run: flipped(run, 1), "the items agree"),
        (lambda run: rounded(flipped(run, 3)), "put down to rounding"),
        (lambda run: weakened(run, -0.6), "limit +"),
        (lambda run: weakened(run, -0.51), "limit +"),
        (lambda run: dearer(run, 0.03, "alpha == 0.2"), "budget 10.0%"),
    ],
)
@pytest.mark.slow
def test_a_check_that_its_margin_does_not_decide_shows_what_does(change, shown):
    few = study(questions=30, accuracy_drop=synthetic.nothing)
    assert all(shown in text for text in outputs(compare(few, change(few))))


@pytest.fixture(scope="module")
def warm():
    return study(generate="first", shows=lambda _, alpha: 20 * alpha, prompts=40, questions=30)


@pytest.fixture(scope="module")
def colder(warm):
    """With other weights: 30 answers lose their mark, and two of the 30 questions turn wrong."""
    run = edited(warm, "metric == 'pirate' and alpha == 0.2 and item >= 10", lambda _: 0.0)
    run = with_weights(flipped(run, 2), "other")
    samples = run.records.samples.assign(text="[red]\x1b[2J" + "a long answer " * 40)
    return Run(replace(run.records, samples=samples), Path("nights") / ("a long name " * 10))


def test_a_share_is_shown_in_points_as_in_the_sweep(warm, colder):
    [row] = measures(warm, "target")[0].at("vector", 4).query("alpha == 0.2").itertuples()
    assert f"It was {row.change:+.1f} and is " in reasons(compare(warm, colder))[0]
    with pytest.raises(InputError, match=r"for 5 points give 0\.05"):
        compare(warm, colder, {"open.pirate": "5"})


def test_failures_stand_apart_from_too_few_items_within_a_hundred_columns(warm, colder):
    text = comparison_text(compare(warm, colder))
    _, failures, unsettled, *_ = text.split("\n\n")
    assert failures.startswith("Failed") and "open.pirate" in failures and "questions" not in failures
    assert unsettled.startswith("Too few items") and "questions.accuracy" in unsettled and "pirate" not in unsettled
    assert max(map(len, text.splitlines())) <= 100


def test_the_prompts_that_lost_their_mark_are_shown_with_both_answers_as_text(warm, colder):
    comparison = compare(warm, colder)
    assert [(item.eval, item.baseline_scores[1], item.run_scores[1]) for item in comparison.moved_items] == [
        ("open", 1, 0)
    ] * 5
    text = comparison_text(comparison)
    assert all(f"Question {item.item}?" in text and item.item >= 10 for item in comparison.moved_items)
    assert text.count("An answer at 0.2.") == text.count("[red]\ufffd[2J") == 5 and "\x1b" not in text


def test_the_prompts_of_a_likelihood_that_moved_are_shown_too(tmp_path):
    tiny = Study(tmp_path)
    baseline = tiny.sweep()
    target = baseline.manifest.panel("target")[0]
    run = edited(baseline, f"eval == {target.name!r} and alpha != 0 and item == 2", lambda rows: rows.value - 9)
    comparison = compare(baseline, run)
    row = json.loads((tmp_path / target.source).read_text().splitlines()[2])
    assert [(item.item, item.prompt) for item in comparison.moved_items] == [(2, row["prompt"])]
    assert row["prompt"] in comparison_text(comparison)
