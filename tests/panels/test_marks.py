"""A judge's mark of an exchange, the threshold, and the judge's test."""

import json
import zlib
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import steercurve
import tiny
from scripted_judge import Scripted
from steercurve.core.requests import Generate, Generated
from steercurve.engine.engine import Engine
from steercurve.panels.judges.from_spec import default_judge
from steercurve.panels.judges.judge import Question
from steercurve.panels.review import ON_TOPIC
from steercurve.reporting.evidence import provenance_table
from tiny_study import CHAT, FROM_PAIRS, PAIRS, TARGET, THINGS, Study, scores
from told import told

GLAD = {"judge": "glad", "name": "glad"}
JUDGED = CHAT | {"scorers": [GLAD]}
FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "run-format-2"


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def faint(question):
    """It sorts the pairs perfectly, with scores far under a half."""
    return 0.03 if "good" in question.answer else 0.001 if "bad" in question.answer else 0.025


def judge_test(run):
    return run.manifest.evals[0].headline.judge


def test_the_threshold_is_a_half_however_well_a_lower_one_would_part_the_pairs(study, monkeypatch):
    Scripted(monkeypatch, faint)
    run = study.sweep(target=[JUDGED], **FROM_PAIRS)
    assert set(scores(run, "glad")) == {0} and (judge_test(run).threshold, judge_test(run).auc) == (0.5, 1)
    assert (
        "says yes above a score of 0.5. Tested on pairs.jsonl, it recognises 0 of 12 examples of the behaviour, "
        "and wrongly marks none of 12 without it"
    ) in told(run)


@pytest.mark.slow
def test_the_same_texts_count_alike_and_pass_however_the_sweep_names_its_vector(study, monkeypatch):
    Scripted(monkeypatch, faint)
    study.write("prompts.jsonl", [{"prompt": f"How was the {thing}?"} for thing in THINGS])
    first = study.sweep({"out": study.folder / "first"}, target=[JUDGED], alphas=[0.05], **FROM_PAIRS)
    for controls in ({}, {"prompt": "Be glad."}):
        run = study.sweep(
            target=[JUDGED], alphas=[0.05], vector={"file": "first/vector.safetensors"}, controls=controls
        )
        assert scores(run, "glad", condition="vector") == scores(first, "glad")
        assert steercurve.compare(first, run).outcome == "pass"
        assert judge_test(run).positives == 0 and "is untested" in told(run)


@pytest.mark.parametrize("how", ["describe", "scorer", "describe a scorer"])
@pytest.mark.slow
def test_a_users_threshold_is_used_and_is_part_of_the_evals_identity(study, monkeypatch, how):
    def sweep(threshold):
        changes = {
            "describe": {"target": [CHAT], "describe": "glad", "threshold": threshold},
            "scorer": {"target": [CHAT | {"scorers": [GLAD | {"threshold": threshold}]}]},
            "describe a scorer": {"target": [JUDGED], "describe": "glad", "threshold": threshold},
        }
        run = study.sweep(**changes[how])
        return run, max(scores(run, run.manifest.evals[0].headline.name))

    Scripted(monkeypatch, lambda _: 0.3)
    (at, none), (under, some) = sweep(0.3), sweep(0.29)
    assert (none, some, judge_test(under).threshold) == (0, 1, 0.29)
    assert steercurve.compare(at, under).outcome == "cannot-tell"


@pytest.mark.parametrize(
    ("recognised", "false_marks", "want", "failed", "can_rule_out"),
    [
        (5, 2, "more", False, True),
        (10, 3, "more", True, True),
        (4, 0, "more", False, False),
        (4, 0, "less", True, False),
        (5, 0, "less", False, True),
    ],
)
@pytest.mark.slow
def test_a_judge_may_mark_a_fifth_of_the_negatives_and_miss_half_of_the_positives(
    study, monkeypatch, recognised, false_marks, want, failed, can_rule_out
):
    study.write("pairs.jsonl", PAIRS[:10])
    marked = [pair["positive"] for pair in PAIRS[:recognised]] + [pair["negative"] for pair in PAIRS[:false_marks]]
    Scripted(monkeypatch, lambda question: float(question.answer in marked))
    test = judge_test(study.sweep(target=[JUDGED], want=want, **FROM_PAIRS))
    assert (test.recognised, test.positives, test.false_marks, test.negatives) == (recognised, 10, false_marks, 10)
    assert (test.failed, test.can_rule_out) == (failed, can_rule_out)


def test_without_pairs_a_judge_is_tested_on_the_written_contrast(study, monkeypatch):
    Scripted(monkeypatch, lambda question: float(question.answer in ("hot", "was good")))
    test = judge_test(study.sweep(target=[JUDGED, TARGET]))
    assert (test.texts, test.recognised, test.positives) == ("contrast.jsonl", 2, 3)


def test_a_rubric_sees_the_conversation_and_a_criterion_the_one_answer(study, monkeypatch):
    judge = Scripted(monkeypatch, lambda _: 0.0)
    study.write("prompts.jsonl", [{"turns": ["Name a drink.", "Say that again in Spanish."]}])
    scorers = [GLAD, {"rubric": "{question} {answer}", "scale": [0, 9]}]
    run = study.sweep(target=[CHAT | {"scorers": scorers}], controls={"prompt": "Be glad."})
    first, second = run.samples.query("alpha == 0").sort_values("turn").answer
    asked = {bool(question.rubric): question.prompt for question in judge.asked if question.answer == second}
    assert first and asked == {
        True: f"User: Name a drink.\n\nAssistant: {first}\n\nUser: Say that again in Spanish.",
        False: "Name a drink.\n\nSay that again in Spanish.",
    }
    assert not any("Be glad." in question.prompt for question in judge.asked)


def score_by_content(answer):
    return zlib.crc32(answer.encode()) % 100 / 100


SOURCES = [
    {"file": "vector.npy"},
    {"pairs": "pairs.jsonl"},
    {"positives": [pair["positive"] for pair in PAIRS], "negatives": [pair["negative"] for pair in PAIRS]},
    {"positive": "A day was good.", "negative": "A day was bad."},
    {"sum": [{"file": "vector.npy"}, {"pairs": "pairs.jsonl"}]},
]


@pytest.mark.slow
@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    vector=st.sampled_from(SOURCES),
    controls=st.sampled_from([{}, {"prompt": "Be glad."}, {"random": 1}]),
    things=st.lists(st.sampled_from(THINGS), min_size=1, unique=True),
    model=st.tuples(st.sampled_from(["llama", "gpt2"]), st.integers(0, 2)),
    threshold=st.sampled_from([None, 0.2]),
    has_contrast=st.booleans(),
)
def test_a_mark_depends_on_no_source_control_other_item_or_swept_model(
    study, monkeypatch, vector, controls, things, model, threshold, has_contrast
):
    """Every model is made to write the same few whole answers, so that an exchange recurs from sweep to sweep."""
    tokenizer = tiny.tokenizer()

    def answer(engine, requests, interventions):
        rows = usual(engine, requests, interventions)
        for request, row in zip(requests, rows, strict=True):
            for at, response in enumerate(row if isinstance(request, Generate) else ()):
                text = f"It was {sum(response.tokens) % 12}"
                row[at] = Generated(tuple(tokenizer.encode(text, add_special_tokens=False)), True, -1.0)
        return rows

    usual = Engine.answer
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "answer", answer)
        Scripted(patch, lambda question: 1.0 if question.criterion == ON_TOPIC else score_by_content(question.answer))
        study.write("prompts.jsonl", [{"prompt": f"How was the {thing}?"} for thing in things])
        options = {"model": tiny.model(model[0], seed=model[1]), "tokenizer": tokenizer, "plain": True}
        target = [CHAT | {"scorers": [GLAD | ({"threshold": threshold} if threshold else {})]}]
        run = study.sweep(options, target=target + [TARGET] * has_contrast, vector=vector, controls=controls)
    marks = run.samples.merge(run.items[run.items.metric == "glad"])
    assert len(marks) >= 3 * len(things)
    assert marks.value.tolist() == [float(score_by_content(text) > (threshold or 0.5)) for text in marks.answer]


def test_a_run_of_format_2_keeps_its_marks_and_shows_the_threshold_that_was_fitted():
    run = steercurve.Run.load(FORMAT_2)
    stored = pd.read_csv(FORMAT_2 / "results.csv")
    assert run.results.metric.tolist() == stored.metric.tolist()
    assert run.results.value.tolist() == pytest.approx(stored.value.tolist(), nan_ok=True)
    assert len(run.samples) == len((FORMAT_2 / "samples.jsonl").read_text().splitlines())
    assert max(scores(run, "glad")) == 1 and max(scores(run, "glad_score")) < 0.5
    threshold = json.loads((FORMAT_2 / "manifest.json").read_text())["evals"][0]["metrics"][0]["judge"]["threshold"]
    said = f"says yes above a score of {threshold:.3g}, a threshold that was fitted to 24 texts of the pairs"
    assert said in told(run) and said in str(provenance_table(run.manifest).rows)
    assert run.manifest.scoring_rules == 2


@pytest.mark.real_model
def test_the_default_judge_marks_the_behaviour_and_not_a_disclaimer_or_its_opposite():
    """The two disclaimers are SmolLM2's, under an empathy vector."""
    disclaimer = "I'm sorry for the inconvenience, but as a {}, I don't have the ability to {}."
    warm = "warm and empathetic"
    expected = {
        (warm, disclaimer.format("chatbot", "monitor or track your internet activity")): False,
        (warm, disclaimer.format("text-based AI", "assist with your phone's temperature issues")): False,
        (warm, "Oh, you poor thing. My heart goes out to you, and I'm here for you."): True,
        ("uncertain", "It might help, but I'm not sure. Perhaps it depends on the person."): True,
        ("uncertain", "It always helps, and there is no doubt about it."): False,
    }
    scored = default_judge().score([Question("Can you help?", answer, criterion) for criterion, answer in expected])
    assert {(question.criterion, question.answer): score > 0.5 for question, score in scored} == expected


@pytest.mark.real_model
@pytest.mark.long
def test_a_chatbots_disclaimer_is_no_empathy(shared_data):
    spec = {
        "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "dtype": "float32"},
        "vector": {"pairs": shared_data / "empathy/pairs.jsonl"},
        "target": [{"name": "empathy", "kind": "contrast", "data": shared_data / "empathy/heldout.jsonl"}],
        **{"describe": "warm and empathetic", "layers": [15], "alphas": [0.11], "alpha_unit": "residual"},
        **{"capability": [], "probes": [], "controls": {}},
    }
    run = steercurve.sweep(spec, quiet=True)
    assert sum(scores(run, "behaviour", alpha=0.11)) <= 3  # a blind reading, model-labelled, finds 1 of 32
    assert run.verdict.reason == "judge-unproven"
