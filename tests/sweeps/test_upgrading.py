"""What an earlier release left behind: its cache and its baselines."""

from dataclasses import replace

import pytest

import steercurve
import tiny
from steercurve.sweeps import identity
from tiny_study import FROM_PAIRS, QUIZ, THINGS, Study

ENDS_AT_THE_ANSWER = tiny.TEMPLATE.replace("] {{", "]\n{{")


def as_if_older_and_stronger(run):
    """The same run in format 1, with five times the effect."""
    unsteered = run.items[run.items.alpha == 0].set_index(["metric", "item"]).value
    before = unsteered.loc[list(zip(run.items.metric, run.items.item, strict=True))].to_numpy()
    items = run.items.assign(value=before + 5 * run.items.alpha * (run.items.metric == "logit_diff"))
    manifest = run.manifest.model_copy(update={"format_version": 1, "versions": {"steercurve": "0.1.0"}})
    return steercurve.Run(replace(run.records, items=items, manifest=manifest))


@pytest.mark.parametrize(
    ("template", "changes", "rule"),
    [
        (tiny.TEMPLATE, {}, "where the chat template puts a finished answer"),
        (None, {"method": "prompt-pair", "vector": {"positive": "a", "negative": "b"}}, "on the user's words"),
        (ENDS_AT_THE_ANSWER, FROM_PAIRS, None),
    ],
)
def test_a_changed_rule_is_named_instead_of_a_regression_where_it_applies(tmp_path, template, changes, rule):
    study = Study(tmp_path, template=template)
    study.write("contrast.jsonl", [{"prompt": thing, "positive": "good", "negative": "bad"} for thing in THINGS])
    run = study.sweep(alphas=[2], **changes)
    comparison = steercurve.compare(as_if_older_and_stronger(run), run)
    assert comparison.outcome == ("cannot-tell" if rule else "regressed")
    assert [rule in obstacle and "Renew it" in obstacle for obstacle in comparison.obstacles] == [True] * bool(rule)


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
