"""Local judges, against their models' own forward passes."""

import math

import pytest
import torch

import tiny
import tiny_judge
from steercurve import InputError
from steercurve.core.model_spec import ModelSpec
from steercurve.core.requests import Score, Scored, shared_length
from steercurve.engine import onednn
from steercurve.engine.checkpoint import Checkpoint
from steercurve.panels.judges import chat, entailment
from steercurve.panels.judges.from_spec import choose_judge
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.known_examples import auc
from steercurve.panels.review import ON_TOPIC
from steercurve.panels.scorers.classifier import Classifier
from steercurve.spec.sections import JudgeSpec
from tiny_study import CHAT, Study


@pytest.fixture
def swept(tmp_path):
    tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    return Checkpoint(ModelSpec(name="./model", system="Be brief."), tmp_path)


def test_an_entailment_judge_weighs_entailment_against_contradiction_whatever_the_batch(swept):
    model = tiny_judge.save(swept.folder / "judge")
    questions = [Question("Tea?", text, "good") for text in ("The tea was good", "rain " * 20, "No")]
    found = dict(choose_judge(JudgeSpec(model="./judge"), swept).score(questions))
    for question in questions:
        tokens = tiny.tokenizer()(question.answer, "This text is good.").input_ids
        expected = model(torch.tensor([tokens])).logits[0, [2, 0]].softmax(-1)[0].item()
        assert found[question] == pytest.approx(expected, abs=1e-5)


FIRST_HALF, SECOND_HALF = (" ".join([word] * 22) for word in ("rain", "snow"))


def test_an_entailment_judge_scores_all_of_a_long_answer_as_the_mean_of_its_pieces(swept):
    tiny_judge.save(swept.folder / "judge")
    questions = [Question("Tea?", text, "good") for text in (FIRST_HALF, SECOND_HALF, f"{FIRST_HALF} {SECOND_HALF}")]
    assert len(tiny.tokenizer().encode(questions[2].answer)) > 128
    first, second, both = map(dict(choose_judge(JudgeSpec(model="./judge"), swept).score(questions)).get, questions)
    assert both == pytest.approx((first + second) / 2, abs=1e-5) and abs(first - second) > 1e-3


def test_a_classifier_scores_all_of_a_long_answer_as_the_mean_of_its_pieces(tmp_path):
    tiny_judge.save(tmp_path / "judge")
    classifier = Classifier("./judge", "neutral", tmp_path)
    first, second, both = classifier([FIRST_HALF, SECOND_HALF, f"{FIRST_HALF} {SECOND_HALF}"])
    assert both == pytest.approx((first + second) / 2, abs=1e-5) and abs(first - second) > 1e-3


def test_a_long_prompt_is_quoted_in_part_and_a_criterion_beyond_the_context_gives_no_score(swept):
    tiny_judge.save(swept.folder / "judge")
    topic, endless = Question("茶" * 500, "No", ON_TOPIC), Question("Tea?", "No", "good " * 500)
    found = dict(choose_judge(JudgeSpec(model="./judge"), swept).score([topic, endless]))
    assert 0 < found[topic] < 1 and found[endless] is None


def without_its_operators(monkeypatch):
    def missing(inputs):
        raise AttributeError("mkldnn has no attribute '_linear_pointwise'")

    monkeypatch.setattr(onednn, "applies_to", lambda model: True)
    monkeypatch.setattr(onednn, "linear_forwards", lambda model: [(model.classifier, missing)])


def with_a_renamed_method(monkeypatch):
    def renamed(model, length):
        return model.base_model.encoder.get_relative_embedding()

    monkeypatch.setattr(entailment, "with_distances_under", renamed)


def with_a_method_that_means_something_else(monkeypatch):
    def changed(model, length):
        return model.classifier.register_forward_hook(lambda _, __, logits: logits.flip(-1))

    monkeypatch.setattr(entailment, "with_distances_under", changed)


@pytest.mark.parametrize(
    "change", [without_its_operators, with_a_renamed_method, with_a_method_that_means_something_else]
)
def test_an_entailment_judge_drops_a_shortcut_that_fails_or_is_wrong(swept, monkeypatch, change):
    model, question = tiny_judge.save_deberta(swept.folder / "judge"), Question("Tea?", "The tea was good", "good")
    expected = model(torch.tensor([tiny.tokenizer()(question.answer, "This text is good.").input_ids])).logits
    change(monkeypatch)
    [(_, score)] = choose_judge(JudgeSpec(model="./judge"), swept).score([question])
    assert score == pytest.approx(expected.softmax(-1)[0, 0].item(), abs=1e-5)


def test_an_entailment_judge_keeps_the_shortcuts_that_are_right(swept):
    tiny_judge.save_deberta(swept.folder / "judge")
    assert choose_judge(JudgeSpec(model="./judge"), swept)._shortcuts == entailment.SHORTCUTS


def test_an_entailment_judge_multiplies_through_onednn_where_that_applies(swept, monkeypatch):
    model, calls = tiny_judge.save(swept.folder / "judge"), []
    head = model.classifier
    monkeypatch.setattr(entailment.EntailmentJudge, "_model", model)
    monkeypatch.setattr(onednn, "applies_to", lambda _: True)
    replacement = (head, lambda inputs: calls.append(len(inputs)) or type(head).forward(head, inputs))
    monkeypatch.setattr(onednn, "linear_forwards", lambda _: [replacement])
    list(choose_judge(JudgeSpec(model="./judge"), swept).score([Question("Tea?", text, "good") for text in "abc"]))
    assert calls[-1] == 3  # the three answers, after the two of the self-check


def test_a_plain_sweeps_entailment_judge_takes_no_shortcut_and_no_score_from_one(tmp_path, monkeypatch):
    study, target = Study(tmp_path), [CHAT | {"scorers": [{"judge": "glad"}]}]
    model, batches, taken = tiny_judge.save(tmp_path / "judge"), [], []
    study.sweep(target=target, judge="./judge")
    model.register_forward_hook(lambda _, __, output: batches.append(len(output.logits)))
    monkeypatch.setattr(entailment.EntailmentJudge, "_model", model)
    monkeypatch.setattr(entailment, "with_distances_under", lambda *_: taken.append("distances"))
    monkeypatch.setattr(onednn, "linear_forwards", lambda _: taken.append("onednn"))
    study.sweep({"plain": True}, target=target, judge="./judge")
    assert set(batches) == {1} and not taken


def test_a_plain_sweeps_chat_judge_takes_no_shortcut(tmp_path, monkeypatch):
    study, taken, answer = Study(tmp_path), [], chat.Engine.answer
    tiny.save(tmp_path / "judge", template=tiny.TEMPLATE)

    def recorded(engine, *arguments):
        taken.append(engine.tuning.shortcuts)
        return answer(engine, *arguments)

    monkeypatch.setattr(chat.Engine, "answer", recorded)
    study.sweep({"plain": True}, target=[CHAT | {"scorers": [{"judge": "glad"}]}], judge="./judge")
    assert set(taken) == {frozenset()}


def test_a_chat_judges_shortcuts_are_checked_on_its_longest_text(swept, monkeypatch):
    judge, checked = choose_judge(JudgeSpec(model="./model"), swept), []
    monkeypatch.setattr(chat, "drop_wrong_shortcuts", lambda _, requests, __: checked.extend(requests))
    questions = [Question("Tea?", "rain " * words, "good") for words in (1, 30)]
    for question in questions:
        dict(judge.score([question]))
    assert judge._request(questions[1]) in checked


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
