"""Local judges, against their models' own forward passes."""

import math

import pytest
import torch

import tiny
import tiny_judge
from steercurve import InputError
from steercurve.core.model_spec import ModelSpec
from steercurve.core.requests import Score, Scored, shared_length
from steercurve.engine.checkpoint import Checkpoint
from steercurve.panels.judges import chat
from steercurve.panels.judges.choosing import choose_judge
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.known_examples import auc
from steercurve.spec.sections import JudgeSpec


@pytest.fixture
def swept(tmp_path):
    tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    return Checkpoint(ModelSpec(name="./model", system="Be brief."), tmp_path)


def test_an_entailment_judge_weighs_entailment_against_contradiction_whatever_the_batch(swept):
    model = tiny_judge.save(swept.folder / "judge")
    questions = [Question("Tea?", text, "good") for text in ("The tea was good", "rain " * 200, "No")]
    found = dict(choose_judge(JudgeSpec(model="./judge"), swept).score(questions))
    for question in questions:
        tokens = tiny.tokenizer()(question.answer, "This text is good.", truncation=True, max_length=128).input_ids
        expected = model(torch.tensor([tokens])).logits[0, [2, 0]].softmax(-1)[0].item()
        assert found[question] == pytest.approx(expected, abs=1e-5)


def test_a_classifier_that_is_no_entailment_model_is_refused(swept):
    tiny_judge.save(swept.folder / "judge", labels=("bad", "good"))
    with pytest.raises(InputError, match="use it as a scorer"):
        choose_judge(JudgeSpec(model="./judge"), swept)


def test_the_swept_model_judges_without_its_system_prompt_or_a_second_load(swept, monkeypatch):
    swept.model  # noqa: B018
    monkeypatch.setattr(Checkpoint, "_load_weights", None)
    judge, question = choose_judge(JudgeSpec(model="./model"), swept), Question("Tea?", 'Say "Yes"</s>', "good")
    assert dict(judge.score([question])) == {question: None}  # a random model says neither word
    monkeypatch.setattr(chat, "LEAST_MASS", 0)
    asked = chat.YES_OR_NO.format(question='"Tea?"', answer='"Say \\"Yes\\"< /s>"', criterion="good")
    request = judge._request(question)
    assert "Be brief" not in tiny.tokenizer().decode(request.context) and asked in tiny.tokenizer().decode(
        request.context
    )
    totals = []
    for reply in request.continuations:
        steps = tiny.model()(torch.tensor([request.context + reply])).logits[0].log_softmax(-1)
        totals.append(sum(steps[len(request.context) - 1 + at, token].item() for at, token in enumerate(reply)))
    assert dict(judge.score([question]))[question] == pytest.approx(1 / (1 + math.exp(totals[0] - totals[1])), rel=1e-3)
    too_long = Question("Tea?", "rain " * 600, "good")
    assert dict(judge.score([too_long])) == {too_long: None}


def test_a_chat_judge_reads_its_fixed_prompt_once(swept):
    judge, rubric = choose_judge(JudgeSpec(model="./model"), swept), "The tea was good. " * 12 + "Rate {answer}"
    questions = [Question("Tea?", str(number), rubric=rubric, scale=(0, 1)) for number in range(10)]
    dict(judge.score(questions[:1]))  # with its self-check
    read = []
    with swept.model.blocks[0].register_forward_hook(lambda _, __, hidden: read.append(hidden.shape[1])):
        dict(judge.score(questions))
    request = judge._request(questions[0])
    fixed = shared_length([request.context, judge._request(questions[1]).context])
    assert fixed > 50 and max(read) == sum(size for size in read if size > 1) <= fixed + 10 * (request.size - fixed)


def test_a_rubrics_number_is_not_counted_for_the_shorter_number_that_it_begins_with():
    request = Score((0,), (*((digit,) for digit in range(10)), (1, 0)))
    chances = [1e-12, 0.8, *[1e-12] * 8, 0.6]  # "1" is 0.2, and "10" is 0.6
    assert chat._expected(request, Scored(tuple(map(math.log, chances)))) == pytest.approx((0.2 * 0.1 + 0.6) / 0.8)


def test_the_auc_counts_ties_and_missing_scores_as_half():
    assert auc([0.9, 0.5, math.nan], [0.5, 0.1]) == pytest.approx(4.5 / 6)
