"""Stop strings, on a model that can reason and whose reply is known."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import tiny
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import UNSTEERED
from steercurve.engine.engine import Engine
from steercurve.panels.lm_eval.requests import RequestBuilder
from tiny_study import CHAT, Study, scores

OPENS_REASONING = tiny.TEMPLATE.replace("\n{% endif", "\n<think>{% endif")


def outcome(folder, options, stop):
    """The answer, the tokens that were written, and the faults that they count as."""
    study = Study(folder)
    entry = CHAT | {"data": [{"prompt": "Go"}], "stop": stop, "max_new_tokens": 24}
    run = study.sweep(options, target=[entry], alphas=[0.01])
    [sample] = run.samples.query("alpha == 0").itertuples()
    faults = {name for name in ("repetition", "truncated", "still_reasoning") if any(scores(run, name))}
    return sample.answer, sample.tokens, faults


@pytest.mark.parametrize(
    ("pieces", "stop", "answer", "written"),
    [
        (["Yes.", " la"], ".", "Yes", 1),
        (["<think>", "Hm.", "</think>", "Yes.", " la"], ".", "Yes", 4),
        (["<think>", "Hm\n", "</think>", "\n\n", "Yes", " \n", " la"], "\n", "Yes", 6),
        (["\n\n", "<think>", "Hm", "</think>", "Yes", " \n", " la"], "\n", "Yes", 6),
    ],
    ids=["no reasoning", "reasoning", "a gap after reasoning", "a gap before reasoning"],
)
@pytest.mark.slow
def test_a_stop_ends_the_answer_and_not_the_reasoning(tmp_path, pieces, stop, answer, written):
    assert outcome(tmp_path, tiny.reciting(pieces), stop) == (answer, written, set())


def test_a_stop_waits_for_reasoning_that_the_template_opened_on_the_plain_path_too(tmp_path):
    options = tiny.reciting(["Hm.", "</think>", "Yes.", " la"], OPENS_REASONING) | {"plain": True}
    assert outcome(tmp_path, options, ".") == ("Yes", 3, set())


@pytest.mark.parametrize(
    ("pieces", "stop", "answer", "written"),
    [
        (["<think>", "Hm", "</think>", "Yes", "<|done|>", " la"], "<|done|>", "Yes", 4),
        (["Yes", "<|done|>", "Next", " la"], "<|done|>Next", "Yes", 3),
        (["<think>", "Hm", "<|done|>", " la"], "<|done|>", "", 2),
        (["<think>", "Hm", "</think>", " la"], "</think>", "", 2),
    ],
    ids=["after the answer", "as part of a stop", "while reasoning", "the end of reasoning"],
)
@pytest.mark.slow
def test_a_special_token_stops_a_model_that_reasons(tmp_path, pieces, stop, answer, written):
    assert outcome(tmp_path, tiny.reciting(pieces), stop) == (answer, written, set())


def test_a_stop_in_the_tokenizers_own_kind_of_reasoning_ends_nothing(tmp_path):
    options = tiny.reciting(["((", "Hm.", "))", "Yes.", " la"])
    fields = {"thinking": {"open": "((", "close": "))"}, "content": {}}
    options["tokenizer"].response_template = {"start_anchor": "[assistant]\n", "fields": fields}
    assert outcome(tmp_path, options, ".") == ("Yes", 4, set())


def test_an_lm_eval_task_stops_at_a_special_token_after_reasoning():
    pytest.importorskip("lm_eval")
    checkpoint = Checkpoint(None, Path(), **tiny.reciting(["<think>", "Hm.", "</think>", "Yes", "<|done|>", " la"]))
    text = checkpoint.encoder.rendered("Go", True)
    instance = SimpleNamespace(
        request_type="generate_until", args=(text, {"until": [".", "<|done|>"]}), doc_id=0, repeats=1
    )
    task = SimpleNamespace(doc_to_prefix=lambda fields: None)
    document = SimpleNamespace(task=task, instances=[instance], fields={})
    [query] = RequestBuilder(checkpoint.encoder, True, None, 24, 0).queries(document, None)
    [responses] = Engine(checkpoint.model).answer(query.requests, [UNSTEERED])
    assert query.read(responses) == [["Yes"]]
