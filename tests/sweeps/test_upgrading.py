"""What an earlier release left behind: its cache and its baselines."""

import json
from dataclasses import replace

import pytest

import steercurve
from steercurve.sweeps import identity
from tiny_study import QUIZ, Study


@pytest.mark.parametrize(("shift", "status"), [(0, 0), (0.01, 3), (100, 3)])
@pytest.mark.slow
def test_a_baseline_of_the_last_format_passes_only_where_its_scores_agree(tmp_path, shift, status):
    run = Study(tmp_path).sweep({"out": tmp_path / "baseline"})
    items = run.items.assign(value=run.items.value + shift * run.items.alpha)
    items.to_parquet(tmp_path / "baseline/items.parquet")
    fields = run.manifest.model_dump(mode="json", exclude={"scoring_rules"}) | {"format_version": 2}
    fields["evals"][0]["fingerprint"] = "as that release made it"
    (tmp_path / "baseline/manifest.json").write_text(json.dumps(fields))

    comparison = steercurve.compare(tmp_path / "baseline", run)

    assert comparison.exit_status == status
    assert any("rules 2" in obstacle and "CHANGELOG.md" in obstacle for obstacle in comparison.obstacles) == (
        status == 3
    )


def test_the_first_releases_cache_entries_are_not_served(tmp_path, monkeypatch):
    study, version = Study(tmp_path), identity.version
    with monkeypatch.context() as patch:
        patch.setattr(identity, "version", lambda name: "0.1.0" if name == "steercurve" else version(name))
        study.sweep()
        assert study.sweep().manifest.computed == 0
    assert study.sweep().manifest.reused == 0


def test_a_baseline_without_the_raw_log_probabilities_still_compares(tmp_path):
    run = Study(tmp_path).sweep(capability=[QUIZ])
    newer = {"logp_positive", "logp_negative", "logp_correct"}
    evals = [
        info.model_copy(update={"metrics": [metric for metric in info.metrics if metric.name not in newer]})
        for info in run.manifest.evals
    ]
    manifest = run.manifest.model_copy(update={"format_version": 1, "evals": evals})
    older = steercurve.Run(replace(run.records, items=run.items[~run.items.metric.isin(newer)], manifest=manifest))
    assert set(run.results.metric) - set(older.results.metric) == newer
    assert steercurve.compare(older, run).outcome == "pass"
