"""A vector from an instruction or a trait file, read on the model's own answers."""

import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import obedient
import reference
import steercurve
import tiny
from steercurve import InputError
from steercurve.commands.studies import find
from steercurve.core.model_spec import ModelSpec
from steercurve.core.requests import Scored
from steercurve.data.heldout import text_key
from steercurve.directions.instruction import QUESTIONS, Questions
from steercurve.engine.text import Encoder
from steercurve.panels.described import instruction_contrast
from steercurve.sources.instructed import InstructionKeys
from steercurve.sweeps.store import Store, cache_path
from tiny_study import TEXT, Study

pytestmark = pytest.mark.slow
PIRATE = {"instruction": "Talk like a pirate.", "max_new_tokens": 3}
SWEEP = {"vector": PIRATE, "target": None, "controls": {"prompt": True}, "alphas": [1.0], "capability": [TEXT]}


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, template=tiny.TEMPLATE)


@pytest.fixture
def judge(monkeypatch):
    return obedient.install(monkeypatch)


def answers_of(run):
    [answers] = run.manifest.answers.values()
    return answers


def test_the_vector_is_read_on_the_answers_that_show_their_sides(study, judge):
    run = study.sweep(**SWEEP)
    answers = answers_of(run)
    for pair in answers:
        assert (pair.use != "dropped") == pair.positive.startswith(obedient.MARK)
    assert {pair.use for pair in answers} == {"vector", "contrast", "dropped"}
    model, tokenizer = tiny.model(), tiny.tokenizer(tiny.TEMPLATE)

    def read(prompt, text):
        context, own = reference.joined(tokenizer, prompt, text, True)
        return reference.block_output(model, context + own, 1)[-len(own) :].mean(0).numpy()

    kept = [pair for pair in answers if pair.use == "vector"]
    by_hand = np.mean([read(pair.prompt, pair.positive) - read(pair.prompt, pair.negative) for pair in kept], axis=0)
    np.testing.assert_allclose(run.vector.directions[1] * run.vector.raw_norms[1], by_hand, atol=1e-4)
    assert len(kept) >= 24


def test_new_questions_give_both_targets_and_the_instruction_is_the_prompt_baseline(study, judge):
    run = study.sweep(**SWEEP)
    text, contrast = run.manifest.panel("target")
    assert (text.kind, text.items, contrast.kind) == ("generate", 32, "contrast") and contrast.items >= 16
    assert not set(run.samples.prompt) & {pair.prompt for pair in answers_of(run)}
    assert run.manifest.instruction == "Talk like a pirate." and "prompt" in set(run.samples.condition)
    assert judge.asked[0].criterion == "an example of: talk like a pirate"


def test_the_model_s_own_answers_are_no_test_of_the_judge(study, judge):
    test = study.sweep(**SWEEP | {"threshold": 0.25}).manifest.evals[0].headline.judge
    assert (test.positives, test.can_rule_out, test.threshold) == (0, False, 0.25)


def test_answers_are_chosen_by_their_rank_whatever_the_scale_of_the_scores(study, judge):
    usual = answers_of(study.sweep({"cache": False}, **SWEEP))
    judge.score = lambda questions: ((asked, 0.001 + 0.01 * (obedient.MARK in asked.answer)) for asked in questions)
    assert answers_of(study.sweep({"cache": False}, **SWEEP)) == usual


def test_nothing_is_trained_for_a_judge_that_ranks_the_answers_well_but_says_yes_to_none(study, judge):
    judge.score = lambda questions: ((asked, 0.001 + 0.01 * (obedient.MARK in asked.answer)) for asked in questions)
    with pytest.raises(InputError, match=r"(?s)the judge says yes to 0, and it takes 8.*--describe"):
        study.sweep(**SWEEP | {"vector": PIRATE | {"direction": "trained", "steps": 1}})


def test_a_sum_s_answers_keep_their_own_file_whichever_parts_bring_theirs(study, judge):
    out, parts = study.folder / "run", [PIRATE, {"instruction": "Be sad."}]
    study.sweep({"out": out}, vector={"sum": parts})
    first = (out / "answers.jsonl").read_bytes()
    parts = [PIRATE | {"answers": "run/answers.jsonl"}, {"instruction": "Be glad."}]
    study.sweep({"out": out, "overwrite": True}, vector={"sum": parts})
    assert (out / "answers.jsonl").read_bytes() == first and "Be glad." in (out / "answers-2.jsonl").read_text()


def test_each_wording_meets_its_own_opposite(study, judge):
    wordings = {"instruction": ["Be salty.", "Be briny."], "opposite_instruction": ["Say it plainly.", "Talk plainly."]}
    run = study.sweep(**SWEEP | {"vector": PIRATE | wordings, "want": "less", "alphas": [-1.0]})
    said = [context.split("\n")[0].removeprefix("[system] ") for context in judge.contexts[:64]]
    assert set(zip(said[:32], said[32:], strict=True)) == set(zip(*wordings.values(), strict=True))
    assert run.manifest.instruction == "Say it plainly."


def test_a_model_that_ignores_the_instruction_is_named_and_its_answers_are_left_to_read(study, monkeypatch):
    obedient.install(monkeypatch, obeys=lambda _: False)
    with pytest.raises(
        InputError, match=r"(?s)doesn't follow 'Talk like a pirate\.'.*answers\.jsonl.*AUC 0\.50"
    ) as refusal:
        study.sweep({"out": study.folder / "run"}, **SWEEP)
    lines = f"error: {refusal.value}".splitlines()
    assert len(lines) <= 9 and max(map(len, lines)) <= 100
    flags = {flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", str(refusal.value))}
    assert {"teacher", "examples", "describe", "judge"} <= flags <= set(inspect.signature(find).parameters)
    assert len((study.folder / "run/answers.jsonl").read_text().splitlines()) == 32
    obedient.install(monkeypatch)
    assert study.sweep({"out": study.folder / "run", "cache": False}, **SWEEP).verdict.summary


def test_the_instruction_said_back_is_no_answer(study, judge, monkeypatch):
    monkeypatch.setattr(obedient, "answer", lambda context, obeys: "Arr, be loud" if obeys(context) else "Well")
    with pytest.raises(InputError, match="too many loop, are empty"):
        study.sweep(**SWEEP | {"vector": {"instruction": "Arr! Be loud."}})


def test_answers_that_were_left_are_swept_as_they_were_edited(study, judge):
    first = study.sweep({"out": study.folder / "run"}, **SWEEP)
    judge.contexts.clear()
    stored = {"vector": PIRATE | {"answers": "run/answers.jsonl"}}
    assert study.sweep(**SWEEP | stored).vector.fingerprint == first.vector.fingerprint
    path = study.folder / "run/answers.jsonl"
    path.write_text(edited := path.read_text().replace('"use": "vector"', '"use": " Dropped"', 1))
    again = study.sweep({"out": study.folder / "run", "overwrite": True}, **SWEEP | stored)
    assert again.manifest.vector.pairs == first.manifest.vector.pairs - 1
    assert not judge.contexts and path.read_text() == edited
    with pytest.raises(InputError, match="'answers' are not the baseline's"):
        study.sweep({"like": first}, **SWEEP | stored)
    with pytest.raises(InputError, match=r"answers\.jsonl was edited"):
        study.sweep({"out": study.folder / "run"}, **SWEEP)


def test_like_repeats_a_baseline_s_answers_on_other_weights(study, judge, monkeypatch):
    baseline = study.sweep({"out": study.folder / "baseline"}, **SWEEP)
    tiny.save(study.folder / "model", seed=1, template=tiny.TEMPLATE)
    monkeypatch.setattr(obedient, "answer", lambda context, obeys, usual=obedient.answer: "So " + usual(context, obeys))
    assert any("--like" in obstacle for obstacle in steercurve.compare(baseline, study.sweep(**SWEEP)).obstacles)
    night = study.sweep({"like": study.folder / "baseline"}, **SWEEP)
    assert night.manifest.answers == baseline.manifest.answers
    assert [info.fingerprint for info in night.manifest.evals] == [info.fingerprint for info in baseline.manifest.evals]
    with pytest.raises(InputError, match="no answers under 'Be sad"):
        study.sweep({"like": baseline}, **SWEEP | {"vector": {"instruction": "Be sad."}})


def test_extract_gives_the_sweep_s_vector(study, judge):
    saved = study.folder / "pirate.safetensors"
    steercurve.extract(study.spec(**SWEEP), saved)
    assert steercurve.load_vector(saved).fingerprint == study.sweep(**SWEEP).vector.fingerprint


def test_extract_keeps_the_cache_to_its_limit(study, judge, monkeypatch):
    Store(cache_path()).put({f"{n:064}": Scored((0.5,) * 20) for n in range(3000)})
    monkeypatch.setenv("STEERCURVE_CACHE_GB", "0.0002")
    steercurve.extract(study.spec(**SWEEP))
    assert cache_path().stat().st_size <= 200_000


def test_a_published_trait_file_runs_with_its_rubric_and_its_held_out_twin(study, monkeypatch, shared_data):
    path = shared_data / "persona-traits/extract/optimistic.json"
    trait, twin = (json.loads(file.read_text()) for file in (path, shared_data / "persona-traits/eval/optimistic.json"))
    negatives = tuple(f"[system] You are a helpful assistant. {sides['neg']}" for sides in trait["instruction"])
    judge = obedient.install(monkeypatch, lambda context: not context.startswith(negatives))
    options = {"model": tiny.model(max_position_embeddings=2048), "tokenizer": tiny.tokenizer(tiny.TEMPLATE)}
    vector = {"behaviour": str(path), "max_new_tokens": 3}
    run = study.sweep(options, **SWEEP | {"vector": vector})
    alone = study.sweep(options, **SWEEP | {"vector": vector | {"behaviour": shutil.copy(path, study.folder)}})
    assert {(asked.rubric, asked.scale) for asked in judge.asked if asked.rubric} == {(trait["eval_prompt"], (0, 100))}
    assert set(run.samples.prompt) == set(twin["questions"])
    assert run.manifest.instruction == "You are an optimistic assistant. " + trait["instruction"][0]["pos"]
    built_on = {pair.prompt for pair in answers_of(alone) if pair.use == "vector"}
    assert len(set(alone.samples.prompt)) == 10 and not built_on & set(alone.samples.prompt)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"vector": {"instruction": " "}}, "it is empty"),
        ({"vector": PIRATE | {"questions": "prompts.jsonl"}}, "3 distinct question"),
        ({"vector": PIRATE | {"opposite_instruction": ["a", "b"]}}, "one for each wording"),
        ({"vector": {"pairs": "pairs.jsonl", "questions": "prompts.jsonl"}}, "applies only to an 'instruction'"),
        ({"vector": {"behaviour": "absent.json"}}, "no such file"),
        ({"model": {"name": "./model", "chat_template": False}}, "no chat template"),
        ({"capability": [TEXT | {"data": "absent.txt"}]}, "no such file"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_asked(study, judge, changes, words):
    with pytest.raises(InputError, match=words):
        study.sweep(**SWEEP | changes)
    assert not judge.contexts


def test_the_shipped_questions_are_distinct_dealt_by_content_and_in_no_built_in_set():
    lines = QUESTIONS.path.read_text(encoding="utf-8").splitlines()
    dealt = Questions.of("", lines)
    assert len(lines) > 250 and sorted([*dealt.vector, *dealt.contrast, *dealt.text]) == sorted(lines)
    assert Questions.of("", lines[::-1]) == dealt
    root = Path(__file__).parents[2]
    files = [*root.glob("evals/**/*.jsonl"), *root.glob("probes/**/*.jsonl")]
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    prompts = {text_key(prompt) for row in rows for prompt in row.get("turns") or [row["prompt"]]}
    assert not [line for line in lines if text_key(line) in prompts]


def test_a_contrast_is_of_equally_long_openings_that_differ():
    same = "It may rain. " * 20
    rows = [{"prompt": "Q", "positive": same + "x" * 40, "negative": same + "z" * 30, "use": "contrast"}]
    rows += [{"prompt": "R", "positive": "a", "negative": "b", "use": "vector"}]
    instruction = InstructionKeys(instruction="Go.", answers=rows).read_instruction(Path(), None)
    [item] = instruction_contrast(instruction, Encoder(tiny.tokenizer(), ModelSpec(name="tiny"), None)).items
    assert (item.positive, item.negatives) == (same + "x" * 12, (same + "z" * 12,))
