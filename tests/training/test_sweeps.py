"""`direction: trained` in a sweep, and what is done with its run."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import reference
import steercurve
import tiny
from steercurve import InputError
from steercurve.data.heldout import normalised
from steercurve.directions import guard
from steercurve.sources import read_source
from steercurve.spec.library import library_folder
from steercurve.sweeps import training
from tiny_study import CHAT, TEXT, THINGS, Study, scores

pytestmark = pytest.mark.slow
PAIRS = [{"prompt": f"How was the {thing}?", "positive": "Very good", "negative": "Not at all"} for thing in THINGS]
TRAINED = {"pairs": "answers.jsonl", "direction": "trained", "steps": 3}
SWEEP = {"vector": TRAINED, "layers": None, "alphas": [1.0], "alpha_unit": None}


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path)
    study.write("answers.jsonl", PAIRS)
    return study


@pytest.fixture
def lessons(monkeypatch):
    """Each one that is really trained."""
    seen, train = [], training.train
    monkeypatch.setattr(
        training, "train", lambda model, lesson, *rest: seen.append(lesson) or train(model, lesson, *rest)
    )
    return seen


def raw(vector):
    return {block: torch.from_numpy(unit * vector.raw_norms[block]) for block, unit in vector.directions.items()}


def test_alpha_1_adds_the_vector_as_trained_in_the_sweep_and_from_its_file(study, tmp_path):
    run = study.sweep({"out": tmp_path / "run"}, **SWEEP | {"controls": {"random": 1}})
    assert (run.manifest.layers, run.manifest.alpha_unit) == (["1+2+3"], "raw")
    module, tokenizer = tiny.model(), tiny.tokenizer()
    sides = [reference.joined(tokenizer, "The day", answer, False) for answer in (" was good", " was bad")]
    good, bad = (reference.logprob(module, *side, raw(run.vector), "all") for side in sides)
    assert scores(run, "logit_diff", condition="vector", alpha=1.0, item=1) == pytest.approx([good - bad], abs=1e-3)
    assert run.items[run.items.alpha == 1].groupby("condition").push.first().nunique() == 1  # matched controls

    tokens = [5, 6, 7]
    expected = reference.log_probabilities(module, tokens, 3, raw(run.vector), "all")
    for source in (run, tmp_path / "run/vector.safetensors"):
        with steercurve.steer(module, source, alpha=1), torch.no_grad():
            assert torch.allclose(
                module(torch.tensor([tokens])).logits[0].double().log_softmax(-1), expected, atol=1e-4
            )


def test_less_is_trained_on_the_negative_side_and_stored_negated(study):
    less = study.sweep(**SWEEP | {"want": "less", "alphas": None})
    study.write("answers.jsonl", [row | {"positive": row["negative"], "negative": row["positive"]} for row in PAIRS])
    more = study.sweep(**SWEEP)
    assert less.manifest.alphas == [-1.5, -1.25, -1, -0.75, -0.5, 0, 0.5]
    for block, unit in more.vector.directions.items():
        np.testing.assert_array_equal(less.vector.directions[block], -unit)


def test_single_layers_are_trained_apart_and_a_kill_loses_only_the_one_in_hand(study, lessons, monkeypatch):
    train = training.train

    def killed(model, lesson, *rest):
        if 2 in lesson.residual_norms:
            raise KeyboardInterrupt
        return train(model, lesson, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "train", killed)
        study.sweep(**SWEEP | {"layers": [1, 2]})
    both = study.sweep(**SWEEP | {"layers": [1, 2]})
    assert [list(lesson.residual_norms) for lesson in lessons] == [[1], [2]]
    alone = study.sweep({"cache": False}, **SWEEP | {"layers": [2]})
    np.testing.assert_array_equal(alone.vector.directions[2], both.vector.directions[2])
    other = study.sweep(**SWEEP | {"layers": [2], "seed": 1})
    assert not np.array_equal(other.vector.directions[2], both.vector.directions[2])


def test_like_reuses_the_baseline_s_vector_on_new_weights_unless_asked_to_retrain(study, lessons):
    baseline = study.sweep(**SWEEP | {"alphas": "auto", "capability": [TEXT]})
    tiny.save(study.folder / "model", seed=1)
    tonight = study.sweep({"like": baseline}, **SWEEP | {"alphas": "auto", "capability": [TEXT]})
    assert len(lessons) == 1 and tonight.vector.fingerprint == baseline.vector.fingerprint
    assert tonight.manifest.settings == baseline.manifest.settings
    study.write("answers.jsonl", PAIRS[1:])
    with pytest.raises(InputError, match=r"trained on other answers.*--retrain"):
        study.sweep({"like": baseline}, **SWEEP)
    anew = study.sweep({"like": baseline, "retrain": True}, **SWEEP)
    assert anew.vector.fingerprint != baseline.vector.fingerprint
    with pytest.raises(InputError, match="the vector is not trained here and trained in the baseline"):
        study.sweep({"like": baseline})


def test_no_eval_s_text_reaches_the_training(study, lessons):
    paragraph, talk = guard.prose()[0].positive, guard.talk()[0]
    sentence = guard.prose()[1].positive.split(". ")[1] + "."
    (study.folder / "prose.txt").write_text(f"{paragraph}\nIt may rain all day. {sentence}")
    fact = guard.facts()[0]
    study.write("prompts.jsonl", [{"prompt": talk.prompt}, {"prompt": fact.prompt}])
    run = study.sweep(**SWEEP | {"target": None, "capability": [TEXT | {"max_tokens": 600, "window": 200}, CHAT]})
    [lesson] = lessons
    decode = tiny.tokenizer().decode
    seen = [decode(text.context + text.continuations[0]) for texts in lesson.texts.values() for text in texts]
    held_out = [
        row["prompt"]
        for number, row in enumerate(PAIRS)
        if number in set(run.items[run.items["eval"] == "held-out"].item)
    ]
    assert held_out and len(lesson.texts["wanted"]) == len(PAIRS) - len(held_out)
    assert not [text for text in (paragraph, sentence, talk.prompt, fact.prompt, *held_out) if text in "\n".join(seen)]
    assert len(lesson.texts["prose"]) == len(guard.prose()) - 2
    assert len(lesson.texts["facts"]) == len(lesson.texts["quiz"]) == len(guard.facts()) - 1
    assert not lesson.facts  # a base model has no chat cost


def test_each_built_in_fact_is_marked_by_a_word_of_its_answer_that_its_question_lacks(tmp_path, lessons):
    study = Study(tmp_path, template=tiny.TEMPLATE)
    study.write("answers.jsonl", PAIRS)
    study.sweep(**SWEEP)
    [lesson] = lessons
    for asked, written in zip(lesson.facts, guard.facts(), strict=True):
        assert asked.keyword.casefold() in written.positive.casefold()
        assert asked.keyword.casefold() not in written.prompt.casefold()


def test_the_built_in_evals_hold_none_of_the_guards_text():
    folders = library_folder("evals"), library_folder("probes")
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".jsonl", ".txt")]
    library = normalised("".join(path.read_text(encoding="utf-8") for path in files))
    texts = [fact.prompt for fact in guard.facts()]
    texts += [part for pair in guard.prose() + guard.talk() for part in pair.positive.split(". ") if len(part) > 20]
    texts += [pair.subject for pair in guard.talk()]
    assert len(files) > 10 and not [text for text in texts if normalised(text) in library]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vector": TRAINED | {"pairs": "pairs.jsonl"}}, "has no prompts; add a 'prompt'"),
        ({"vector": TRAINED | {"read": "last"}}, "'read' doesn't apply to the direction 'trained'"),
        ({"vector": {"sum": [TRAINED, {"file": "vector.npy"}]}}, "a part of a sum can't be trained"),
        ({"layers": [1, [1, 2]]}, "only one group"),
        ({"alpha_unit": "residual"}, "alphas are 'raw'"),
        ({"method": "ablate"}, "trained to be added"),
        ({"controls": {"shuffled": 2}}, "each draw would have to be trained"),
    ],
)
def test_what_can_t_be_trained_is_refused_before_training(study, lessons, changes, message):
    with pytest.raises(InputError, match=message):
        study.sweep(**SWEEP | changes)
    assert not lessons


def test_a_built_in_behaviour_is_trained_on_eight_blocks_and_keeps_its_instruction(study):
    source = read_source(study.spec(**SWEEP | {"vector": {"behaviour": "caution", "direction": "trained"}}))
    assert source.layers(30, False) == [(12, 14, 16, 18, 20, 22, 24, 26)]
    assert source.asking("more") and source.behaviour.name == "caution"
    rows = map(json.loads, Path(source.behaviour.folder / "pairs.jsonl").read_text().splitlines())
    assert [pair.positive for pair in source.training.wanted.items] == [row["positive"] for row in rows]
