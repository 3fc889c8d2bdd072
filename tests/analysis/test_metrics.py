"""What a metric declares decides how it is treated, and its name decides nothing."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import synthetic
from nights import edited, study, with_manifest
from steercurve import Run, compare
from steercurve.analysis.verdict.selection import Pick
from steercurve.formats.run_folder import save_records
from steercurve.reporting.measures import measures
from steercurve.reporting.nightly.text import reasons
from tiny_study import ALL_PANELS, CHAT, Study
from told import told

FORMAT_1 = Path(__file__).parent.parent / "fixtures" / "run-format-1"


def renamed_in_format_1(folder, name):
    """The fixture, with its scorer under another name."""
    run = Run.load(FORMAT_1)
    folder.mkdir()
    save_records(replace(run.records, items=run.items.replace({"metric": {"length": name}})), folder)
    (folder / "manifest.json").write_text((FORMAT_1 / "manifest.json").read_text().replace('"length"', f'"{name}"'))
    return Run.load(folder)


def assert_alike_but_for_names(run, other):
    assert run.results.drop(columns="metric").equals(other.results.drop(columns="metric"))
    checks = [
        [check.model_dump(exclude={"metric"}) for check in compare(night, night).effects] for night in (run, other)
    ]
    assert checks[0] == checks[1]


@pytest.mark.parametrize("name", ["perplexity", "kl", "accuracy", "logit_diff"])
@pytest.mark.slow
def test_a_scorers_name_changes_nothing(tmp_path, name):
    def sweep(name):
        scorers = [{"function": lambda text: 1 + sum(map(ord, text)), "name": name}]
        return tiny.sweep(capability=[CHAT | {"scorers": scorers}])

    tiny = Study(tmp_path)
    assert_alike_but_for_names(sweep(name), sweep("mine"))
    assert_alike_but_for_names(renamed_in_format_1(tmp_path / "old", name), Run.load(FORMAT_1))


def test_a_built_in_metrics_name_changes_nothing_either():
    run = study(generate="target", loops=lambda _, alpha: alpha > 0.3)
    evals = []
    for info in run.manifest.evals:
        names = (
            {"name": f"x{metric.name}", "smooth": metric.smooth and f"x{metric.smooth}"} for metric in info.metrics
        )
        metrics = [metric.model_copy(update=new) for metric, new in zip(info.metrics, names, strict=True)]
        evals.append(info.model_copy(update={"metrics": metrics}))
    other = with_manifest(Run(replace(run.records, items=run.items.assign(metric="x" + run.items.metric))), evals=evals)
    assert_alike_but_for_names(run, other)
    assert re.sub(r"\bx(?=[a-z])", "", told(other)) == told(run)


def test_a_format_1_run_gets_the_metrics_that_a_new_one_declares_and_is_saved_in_format_3(tmp_path):
    old, new = Run.load(FORMAT_1), Study(tmp_path).sweep(**ALL_PANELS)
    newer = {"logp_positive", "logp_negative", "logp_correct", "incoherent"}
    declared = [[metric for metric in info.metrics if metric.name not in newer] for info in new.manifest.evals]
    assert [info.metrics for info in old.manifest.evals] == declared
    save_records(old.records, tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["format_version"] == 3
    assert Run.load(tmp_path).manifest.evals == old.manifest.evals


def with_generated_capability(unsteered, steered, **options):
    run = Run(synthetic.records(generate="capability", prompts=100, **options))
    return edited(run, "metric == 'hedges'", lambda rows: np.where(rows.alpha == 0, unsteered(rows), steered(rows)))


def right_on(count):
    return lambda rows: 1.0 * (rows["item"] < count)


@pytest.mark.parametrize(
    ("unsteered", "steered", "outcome", "budget"),
    [
        (right_on(25), right_on(0), "too-costly", -0.03),
        (right_on(25), right_on(22), "likelihood-only", -0.03),
        (lambda _: 80.0, lambda _: 77.0, "too-costly", -2.4),
        (lambda _: 80.0, lambda _: 78.0, "likelihood-only", -2.4),
    ],
)
@pytest.mark.slow
def test_a_fall_in_generated_answers_counts_against_the_budget(unsteered, steered, outcome, budget):
    run = with_generated_capability(unsteered, steered)
    assert (
        run.verdict.verdict == outcome
        and f'on "open" (from {run.verdict.costs[0].unsteered:.3g} to' in run.verdict.summary[1]
    )
    assert [each.budget for each in measures(run, "capability")[:2]] == [pytest.approx(budget), None]  # then a length


def test_answers_that_are_all_wrong_unsteered_are_no_budget():
    verdict = with_generated_capability(right_on(0), right_on(0), windows=0, questions=0).verdict
    assert (verdict.reason, [finding.kind for finding in verdict.findings]) == ("no-budget", ["at-chance"])


@pytest.mark.parametrize(("fault", "reason"), [("repetition", "passed"), ("empty", "passed"), ("none", "like-random")])
def test_a_random_direction_cannot_win_with_broken_text(fault, reason):
    rivals = "condition == 'random' and draw in (1, 7, 12) and alpha > 0"
    run = edited(Run(synthetic.records(generate="first", items=0)), f"{rivals} and metric == 'hedges'", lambda _: 100.0)
    verdict = edited(run, f"{rivals} and metric == '{fault}'", lambda _: 1.0).verdict
    assert (verdict.reason, verdict.random.draws, verdict.random.matched) == (reason, 19, 3 * (fault == "none"))


def test_a_random_direction_may_choose_a_setting_at_which_only_the_vector_loops():
    run = Run(synthetic.records(generate="first", items=0))
    run = edited(run, "condition == 'vector' and alpha == 0.2 and metric == 'repetition'", lambda _: 1.0)
    run = edited(run, "condition == 'random' and draw == 18 and alpha == 0.2 and metric == 'hedges'", lambda _: 100.0)
    assert synthetic.with_needed_draws(run.records)[1]["open"] == (19, [0.1, 0.2, 0.4])
    assert (run.verdict.reason, run.verdict.random.matched) == ("near-random", 1)


def test_the_rank_tests_draws_are_scored_for_broken_text(tmp_path, monkeypatch):
    monkeypatch.setattr(Pick, "is_gain", True)
    run = Study(tmp_path).sweep(target=[CHAT], alphas=[0.01], controls={"random": 1})
    faults = {metric.name for metric in run.manifest.evals[0].metrics_for("broken")}
    assert set(run.items.query("draw == 5").metric) == {"length", *faults} >= {"repetition", "empty"}


def test_a_half_precision_run_is_said_to_give_other_unsteered_scores_only_if_it_does():
    run = study()
    run = with_manifest(run, model=run.manifest.model.model_copy(update={"dtype": "bfloat16"}))
    assert len(reasons(compare(run, run))) == 1 and not compare(run, run).noisy
    for rows, is_said in (("alpha == 0.2", False), ("alpha == 0", True)):
        other = edited(run, f"metric == 'logit_diff' and {rows}", lambda rows: rows.value + 0.01)
        assert ("other unsteered scores" in reasons(compare(run, other))[-1]) == is_said
