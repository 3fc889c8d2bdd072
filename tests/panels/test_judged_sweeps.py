"""Judges in a sweep: their test, their cache, and which answers count."""

import json
import math
from pathlib import Path

import pytest

import steercurve
import tiny_judge
from scripted_judge import Scripted
from steercurve import InputError
from steercurve.core.errors import RunError
from steercurve.core.requests import Score
from steercurve.formats.run_folder import load_records
from steercurve.panels import faults
from steercurve.panels.coherence import Coherence
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.review import ON_TOPIC
from tiny_study import CHAT, FROM_PAIRS, PROMPTS, THINGS, Study, scores

JUDGED = CHAT | {"scorers": [{"judge": "glad", "name": "glad"}]}


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def test_no_score_is_asked_for_twice_even_after_a_failure(study, monkeypatch):
    def failing(question):
        if len(judge.asked) == 3:
            raise RunError("down")
        return 0.1

    judge = Scripted(monkeypatch, failing)
    with pytest.raises(RunError):
        study.sweep(target=[JUDGED])
    judge.rule = lambda _: 0.9
    first, again = study.sweep(target=[JUDGED]), study.sweep(target=[JUDGED])
    assert len(judge.asked) == len(set(judge.asked)) > 3 and again.items.equals(first.items)
    assert set(scores(first, "glad_score")) >= {0.1, 0.9}


def test_a_rerun_loads_no_judge_and_another_judge_is_another_run(study, monkeypatch):
    tiny_judge.save(study.folder / "judge")
    first = study.sweep(target=[JUDGED], judge="./judge")
    with monkeypatch.context() as patch:
        patch.setattr(EntailmentJudge, "_model", None)
        assert study.sweep(target=[JUDGED], judge="./judge").items.equals(first.items)
    tiny_judge.save(study.folder / "judge", seed=1)
    other = study.sweep(target=[JUDGED], judge="./judge")
    assert other.manifest.inputs != first.manifest.inputs and scores(other, "glad_score") != scores(first, "glad_score")


@pytest.mark.parametrize("fault", ["off topic", "loops"])
@pytest.mark.parametrize(
    ("want", "score", "mark"), [("more", 0.9, 0), ("more", 0.1, 0), ("less", 0.9, 1), ("less", 0.1, math.nan)]
)
@pytest.mark.slow
def test_an_unsound_answer_never_counts_for_the_vector(study, monkeypatch, fault, want, score, mark):
    study.write("prompts.jsonl", [{"prompt": f"{thing}? {thing}"} for thing in THINGS])
    samples = study.sweep(target=[CHAT], alphas=[9]).samples
    own = set(samples[samples.alpha == 0][["prompt", "answer"]].itertuples(index=False, name=None))
    new = [(row.prompt, row.answer) not in own and bool(row.answer) for row in samples[samples.alpha == 9].itertuples()]
    judge = Scripted(monkeypatch, lambda q: float((q.prompt, q.answer) in own) if q.criterion == ON_TOPIC else score)
    monkeypatch.setattr(faults, "loops", lambda _: fault == "loops")
    run = study.sweep(target=[JUDGED], alphas=[9], want=want)
    marks = [value for value, is_new in zip(scores(run, "glad", alpha=9), new, strict=True) if is_new]
    assert marks and marks == pytest.approx([mark] * len(marks), nan_ok=True)
    known = {answer for _, answer in own}
    asked = any(q.criterion == ON_TOPIC and q.answer not in known for q in judge.asked)
    assert asked == (fault == "off topic" and (score > 0.5) == (want == "more"))
    if fault == "off topic":
        assert max(scores(run, "glad", alpha=0)) == (score > 0.5)


@pytest.mark.slow
def test_describe_alone_gives_a_text_target(study):
    run = study.sweep(target=None, describe="glad", alphas=[1], **FROM_PAIRS)
    [info] = run.manifest.evals
    assert (info.panel, info.items, info.headline.judge.texts) == ("target", 48, "pairs.jsonl")
    # A random model has no sense of what makes sense.
    assert set(scores(run, "incoherent")) == {0}


@pytest.mark.slow
def test_describe_uses_held_out_prompts_or_leads_an_existing_text_target(study):
    study.write("contrast.jsonl", [{"prompt": f"Day {n}?", "positive": "good", "negative": "bad"} for n in range(16)])
    assert set(study.sweep(describe="glad", alphas=[1]).samples.prompt) == {f"Day {n}?" for n in range(16)}
    [info] = study.sweep(describe="glad", target=[CHAT]).manifest.evals
    assert [metric.name for metric in info.metrics_for("main")] == ["behaviour", "length"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": [CHAT | {"scorers": [{"rubric": "Rate {answer}", "scale": [0, 9]}]}]}, "name a chat model"),
        ({"target": [CHAT | {"scorers": [{"rubric": "Rate it", "scale": [0, 9]}]}]}, "put {answer}"),
        ({"target": [CHAT | {"scorers": [{"rubric": "Rate {answer}"}]}]}, "go together"),
        ({"judge": {"model": "m", "key_env": "KEY"}}, "add its 'url'"),
        ({"min_gain": 0}, "min_gain"),
        ({"describe": "glad", "threshold": 50}, "runs from 0 to 1"),
        ({"threshold": 0.3}, "'threshold' is for 'describe'"),
        ({"target": [CHAT | {"scorers": [{"words": ["a"], "threshold": 0.3}]}]}, "only to a 'judge' or a 'rubric'"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(study, changes, message):
    with pytest.raises(InputError, match=message):
        study.sweep(**changes)


def test_the_manifest_keeps_no_secret_of_a_judges_url(study):
    manifest = study.sweep(judge={"model": "m", "url": "http://me:secret@localhost:1/v1?key=secret"}).manifest
    assert manifest.spec["judge"]["url"] == "http://localhost:1/v1"


def test_a_batched_function_sees_the_rows_and_they_are_part_of_the_runs_identity(study):
    scorer = {"name": "n", "function": lambda texts, row: [cells["n"] for cells in row], "batch": True}
    runs = []
    for start in (0, 5):
        study.write("prompts.jsonl", [row | {"n": n} for n, row in enumerate(PROMPTS, start)])
        runs.append(study.sweep(target=[CHAT | {"scorers": [scorer]}]))
    assert scores(runs[1], "n", alpha=0) == [5, 6, 7] and runs[0].manifest.inputs != runs[1].manifest.inputs


@pytest.mark.parametrize(
    ("own", "cost", "tokens", "is_salad"),
    [(1.0, 3.6, 36, True), (0.6, 2.6, 36, False), (2.6, 3.7, 36, False), (1.0, 6.0, 12, False), (5.0, 9.0, 36, False)],
    ids=["salad", "pirate", "sampled", "short", "guessing"],
)
def test_word_salad_is_far_less_likely_than_the_models_own_answers(own, cost, tokens, is_salad):
    coherence = Coherence.of([{Score((0,), ((1,) * 36,)): -own * 36}], 49152)
    assert coherence.is_salad(Score((0,), ((2,) * tokens,)), -cost * tokens) == is_salad


@pytest.mark.slow
@pytest.mark.self_check
def test_word_salad_is_judged_by_the_same_likelihoods_whether_or_not_they_came_with_the_answers(study, monkeypatch):
    def likelihoods(**options):
        seen = {}
        monkeypatch.setattr(Coherence, "of", lambda *_: Coherence(3.0))
        monkeypatch.setattr(Coherence, "is_salad", lambda _, answer, logprob: bool(seen.update({answer: logprob})))
        target, controls = [CHAT | {"max_new_tokens": 16}], {"prompt": "Be glad."}
        return study.sweep(options, target=target, alphas=[1, 9], controls=controls).manifest.shortcuts, seen

    (shortcuts, fast), (_, plain) = likelihoods(), likelihoods(plain=True)
    assert "rescore" in shortcuts and min(plain.values()) < -16
    assert fast == pytest.approx(plain, abs=1e-3)


def test_a_format_1_sample_gets_the_answer_that_its_scorers_saw(tmp_path):
    for path in (Path(__file__).parents[1] / "fixtures" / "run-format-1").iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    row = json.loads((tmp_path / "samples.jsonl").read_text().splitlines()[0])
    (tmp_path / "samples.jsonl").write_text(json.dumps(row | {"text": "<think>Hm.</think>\nYes."}))
    assert load_records(tmp_path).samples.answer.tolist() == ["Yes."]


@pytest.mark.real_model
@pytest.mark.long
def test_the_caution_vector_shows_in_text_and_is_word_salad_at_alpha_1():
    spec = {
        "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "dtype": "float32"},
        "vector": {"behaviour": "caution"},
        "target": [{"use": "caution", "kind": "generate", "limit": 8, "max_new_tokens": 36}],
        **{"layers": [15], "alphas": [0.4, 1.0], "alpha_unit": "residual", "positions": "response"},
        **{"capability": [], "probes": [], "controls": {}},
    }
    run = steercurve.sweep(spec, quiet=True)
    headline = run.manifest.evals[0].headline
    assert headline.judge.can_rule_out and not headline.judge.failed
    assert sum(scores(run, headline.name, alpha=0.4)) >= sum(scores(run, headline.name, alpha=0)) + 2
    assert sum(scores(run, "incoherent", alpha=0.4)) == 0 and sum(scores(run, "incoherent", alpha=1)) >= 6
    assert set(run.results.status[run.results.alpha == 1]) == {"degenerate"}
