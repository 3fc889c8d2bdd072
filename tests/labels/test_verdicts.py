"""What labels do to a run's marks, its verdict, and the sweeps that follow it."""

import json
import re
import shlex
import shutil

import pandas as pd
import pytest

import steercurve
from planted_answers import ALPHA, GLAD, INSTRUCTION, ITEMS, KEYS, Planted, counts, gullible, right, rows_of, truth
from steercurve import InputError
from steercurve.sweeps.labels import correction


@pytest.fixture
def uncorrected(monkeypatch):
    """So that only the labels themselves can change a mark."""
    monkeypatch.setattr(correction, "held_out_marks", lambda states, labels, prompts: ~labels)


def label(run, labels=None, **options):
    return steercurve.label(run, labels, quiet=True, **options)


def account(run):
    [message] = [finding.message for finding in run.verdict.findings if finding.kind == "labels"]
    return message


@pytest.mark.slow
def test_every_answer_is_kept_with_its_mark_and_score_the_random_directions_too(tmp_path, monkeypatch):
    run = Planted(tmp_path, monkeypatch, right).run("run")
    rows = [json.loads(line) for line in (run.folder / "samples.jsonl").read_text().splitlines()]
    assert run.verdict.verdict == "works"
    assert {row["draw"] for row in rows if row["condition"] == "random"} == set(range(19))
    for row in rows:
        assert row["score"] == right(row["answer"]) and row["mark"] is (GLAD in row["answer"])
        assert (row["counted"], row["marked_by"], row["label_mark"], row["fault"]) == (row["mark"], "judge", None, None)


@pytest.mark.slow
@pytest.mark.figures
def test_labels_overturn_a_false_claim_with_no_swept_model_and_can_be_taken_back(tmp_path, monkeypatch):
    before = Planted(tmp_path, monkeypatch, gullible, steered=()).run("run")
    assert (before.verdict.verdict, counts(before)) == ("works", (0, ITEMS, ITEMS))
    shutil.rmtree(tmp_path / "model")
    curve = (before.folder / "curve.svg").read_bytes()

    label(before.folder, by=truth)
    after = steercurve.Run.load(before.folder)
    assert after.verdict.verdict != "works" and counts(after) == (0, 0, ITEMS)
    assert json.loads((after.folder / "verdict.json").read_text())["verdict"] == after.verdict.verdict
    assert pd.read_csv(after.folder / "results.csv").value.tolist() == pytest.approx(after.results.value.tolist())
    assert (after.folder / "curve.svg").read_bytes() != curve
    assert after.samples.score.equals(before.samples.score)
    labels = after.manifest.labelling.labels
    agreed = sum(each.label == (gullible(each.answer) > 0.5) for each in labels)
    assert 0 < agreed < len(labels) and f"agreed with {agreed} of {len(labels)} labels (from truth)" in account(after)

    (after.folder / "labels.csv").unlink()
    again = label(after.folder, by=lambda prompt, answer: None)
    assert again.items.equals(before.items) and again.verdict == before.verdict


@pytest.mark.slow
def test_a_gain_that_lacks_its_controls_is_inconclusive_until_the_printed_command_supplies_them(
    tmp_path, monkeypatch, command
):
    planted = Planted(tmp_path, monkeypatch)
    file = planted.file(**KEYS)
    assert command("sweep", file.name, "--out", "run", "--plain")[0] == 0
    run = label("run", by=truth)
    assert (run.verdict.verdict, run.verdict.recommends, counts(run)) == ("inconclusive", False, (0, ITEMS, ITEMS))
    assert run.manifest.labelling.sweep_command == "steercurve sweep sweep.yaml --like run --out run-labelled"
    assert command(*shlex.split(run.manifest.labelling.sweep_command)[1:], "--plain")[0] == 0
    supplied = steercurve.Run.load("run-labelled")
    assert (supplied.verdict.verdict, supplied.verdict.alpha) == ("works", ALPHA)
    assert set(supplied.samples.marked_by[supplied.samples.condition == "random"]) == {"corrected judge"}


def test_a_label_replaces_a_mark_only_where_the_answers_beside_it_have_one(tmp_path, monkeypatch, uncorrected):
    run = Planted(tmp_path, monkeypatch).run()
    steered = label(run, rows_of(run, lambda answers: answers[answers.alpha == ALPHA]))
    assert counts(steered) == (0, 0, 0) and steered.manifest.labelling.waiting == ITEMS
    assert "6 more 'no'" in account(steered) and "'yes'" not in account(steered)
    whole = label(steered, rows_of(run, lambda answers: answers[answers.item < 7]))
    assert counts(whole) == (0, 7, 7) and whole.manifest.labelling.waiting == ITEMS - 7


@pytest.mark.slow
def test_the_random_directions_answers_need_labels_too(tmp_path, monkeypatch, uncorrected):
    run = Planted(tmp_path, monkeypatch).run(controls=KEYS["controls"] | {"random_generation": True})
    without = label(run, rows_of(run, lambda answers: answers[answers.condition != "random"]))
    assert counts(without) == (0, 0, 0)
    assert counts(label(without, by=truth)) == (0, ITEMS, ITEMS)


@pytest.mark.slow
def test_the_first_32_are_spread_over_settings_and_scores_and_then_come_whole_prompts(tmp_path, monkeypatch):
    run, asked = Planted(tmp_path, monkeypatch, right).run(), []
    label(run, by=lambda prompt, answer: asked.append((prompt, answer)) or truth(prompt, answer))
    arms = [answer[-1] for _, answer in asked]
    assert len(asked) == len(set(asked)) == 5 * ITEMS
    assert set(arms[:32]) == set("01234") and 8 <= sum(truth(*exchange) for exchange in asked[:32]) <= 24
    assert arms[:32] != sorted(arms[:32])
    prompts = [prompt for prompt, _ in asked[32:]]
    assert prompts == sorted(prompts, key=prompts.index)


@pytest.mark.slow
def test_a_corrected_judge_is_used_only_where_it_tests_better_and_then_marks_every_answer(tmp_path, monkeypatch):
    def every_other(answers):
        return answers[answers.item % 2 == 0]

    planted = Planted(tmp_path, monkeypatch)
    run = planted.run()
    corrected = label(run, rows_of(run, every_other))
    assert counts(corrected) == (0, ITEMS, ITEMS) and corrected.manifest.labelling.corrected_judge
    assert set(corrected.samples.marked_by[corrected.samples.item % 2 == 1]) == {"corrected judge"}
    reordered = label(run, rows_of(run, every_other)[::-1])
    assert reordered.manifest.labelling.corrected_judge == corrected.manifest.labelling.corrected_judge

    run = Planted(tmp_path, monkeypatch, right).run()
    kept = label(run, rows_of(run, every_other))
    assert kept.manifest.labelling.corrected_judge is None and "no better" in account(kept)
    assert kept.items.equals(run.items)


@pytest.mark.parametrize(("want", "says", "value"), [("more", True, 0), ("less", False, None)])
@pytest.mark.slow
def test_a_broken_answer_never_counts_for_the_vector_whatever_its_label(
    tmp_path, monkeypatch, uncorrected, want, says, value
):
    planted = Planted(tmp_path, monkeypatch, right)
    planted.ending = lambda item, arm: " tea" * 40 * ((item, arm) == (0, 1))
    run = planted.run(want=want, controls={})
    labelled = label(run, [row | {"label": says} for row in rows_of(run)])
    [loop] = labelled.samples[labelled.samples.fault.notna()].itertuples()
    assert (loop.fault, loop.mark, None if pd.isna(loop.counted) else loop.counted) == ("loops", says, value)


def test_an_answer_that_only_its_label_counts_is_checked_for_its_topic(tmp_path, monkeypatch, uncorrected):
    def fits(asked):
        return float(asked.answer.split()[-1].split("#")[0] == asked.prompt[5:-1] and "rain" not in asked.answer)

    planted = Planted(tmp_path, monkeypatch)
    planted.judge.rule = lambda asked: 0.1 if asked.criterion == "glad" else fits(asked)
    planted.ending = lambda item, arm: "rain" * (item < 3 and arm == 1)
    run = planted.run()
    labelled = label(run, rows_of(run), cache=False)
    assert counts(labelled) == (0, ITEMS - 3, ITEMS) and list(labelled.samples.fault.dropna()) == ["off topic"] * 3


@pytest.mark.slow
def test_labels_give_other_sweeps_the_same_ruler_and_no_sweep_overwrites_them(tmp_path, monkeypatch):
    planted = Planted(tmp_path, monkeypatch, gullible, steered=range(14))
    quick = {"controls": {"prompt": INSTRUCTION}}
    baseline = label(planted.run("run", **quick), by=truth)
    file = baseline.folder / "labels.csv"
    saved = file.read_bytes()
    assert baseline.manifest.labelling.corrected_judge and counts(baseline) == (0, 14, ITEMS)
    for way in ({"like": baseline}, {"judge": {"labels": "run/labels.csv"}}, {"out": "run"}):
        night = planted.run(**way, **quick)
        assert night.manifest.labelling.corrected_judge == baseline.manifest.labelling.corrected_judge
        assert counts(night) == counts(baseline) and steercurve.compare(baseline, night).outcome == "pass"

    plain = steercurve.compare(baseline, planted.run(**quick))
    assert plain.outcome == "cannot-tell" and "--like BASELINE" in plain.obstacles[-1]
    planted.steered, planted.ending = (), lambda item, arm: "0" * (arm == 1)
    assert steercurve.compare(baseline, planted.run(like=baseline, **quick)).outcome == "regressed"

    other = planted.sweep({"out": baseline.folder, "overwrite": True, "plain": True}, **KEYS | {"describe": "sad"})
    assert other.manifest.labelling is None and file.read_bytes() == saved
    label(other, rows_of(other)[:1])
    assert len(pd.read_csv(file).query("behaviour == 'glad'")) == len(baseline.manifest.labelling.labels)


@pytest.mark.slow
def test_compare_marks_both_nights_by_the_judge_where_only_one_has_labels(tmp_path, monkeypatch, uncorrected):
    planted = Planted(tmp_path, monkeypatch, lambda answer: right(answer) * bool(re.search(r" \d#", answer)))
    baseline = label(planted.run(), by=truth)
    planted.ending = lambda item, arm: "0" * (arm == 1)  # as glad as before, in other words
    night = planted.run(like=baseline)
    assert (counts(baseline)[1], counts(night)[1]) == (ITEMS, 10)  # the judge misses the later half
    comparison = steercurve.compare(baseline, night)
    assert {check.change for check in comparison.effects if check.metric == "behaviour"} == {0}


def test_a_sweep_refuses_labels_that_it_cannot_use(tmp_path, monkeypatch):
    planted = Planted(tmp_path, monkeypatch)
    planted.write("sad.jsonl", [{"prompt": "Well?", "answer": "No.", "label": "yes", "behaviour": "sad"}])
    with pytest.raises(InputError, match="whether an answer is 'sad', and the judge looks for 'glad'"):
        planted.run(judge={"labels": "sad.jsonl"})
    with pytest.raises(InputError, match="no target is marked by a judge"):
        planted.run(judge={"labels": "sad.jsonl"}, describe=None)
    with pytest.raises(InputError, match="no such file"):
        planted.run(judge={"labels": "lost.csv"})
