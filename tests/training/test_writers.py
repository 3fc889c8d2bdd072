"""Examples from a teacher or from a few of the user's, and what `find` has a model write."""

import gc
import json
import weakref
import zlib
from pathlib import Path

import pytest
import yaml

import obedient
import steercurve
import tiny
from command_line import assert_refused
from stand_in_server import StandIn, fails, says
from steercurve import InputError
from steercurve.api import find as find_api
from steercurve.core.items import Pair
from steercurve.sweeps import instructed_answers, training
from steercurve.sweeps.answerer import Answerer
from steercurve.sweeps.briefing import written_description, written_questions
from tiny_study import Study

PIRATE = {"instruction": "Talk like a pirate.", "max_new_tokens": 30}
SWEEP = {"target": None, "alphas": [1.0]}
EXAMPLES = [{"prompt": "How do tides work?", "answer": "Arr, the moon"}, {"prompt": "Tea?", "answer": "Aye, tea"}]
KEY = "sk-teacher-secret"


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, template=tiny.TEMPLATE)


@pytest.fixture
def judge(monkeypatch):
    return obedient.install(monkeypatch, lambda context: "[assistant] Arr" in context)  # only with examples


def as_teacher(request):
    last = request.body["messages"][-1]["content"]
    if "Describe its answer" in last:
        return says("The answer is written in pirate speech.")
    if "List five" in last:
        return says(f'Sure:\n1. "Why {zlib.crc32(last.encode())}?"\n2. How {len(last)}?')
    question, _, instruction = last.partition("\n\n")
    words = f"{'Arr' if instruction else 'Hm'}, yes to {question[::-1]}"
    return says(f'"{words}', finish_reason="length")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    stand_in = StandIn()
    stand_in.reply = as_teacher
    yield stand_in
    stand_in.stop()


def on(server):
    return {"teacher": {"url": server.url, "model": "big", "key_env": "TEACHER_KEY"}}


def answers_of(run):
    [answers] = run.manifest.answers.values()
    return answers


@pytest.mark.slow
def test_examples_are_earlier_turns_of_the_instructed_side_and_test_the_judge(study, judge):
    with pytest.raises(InputError, match=r"(?s)(  'Well it may.*){3}--teacher.*--examples.*--describe.*--judge"):
        study.sweep(**SWEEP, vector=PIRATE)
    judge.contexts.clear()
    run = study.sweep(**SWEEP, vector=PIRATE | {"examples": study.write("examples.jsonl", EXAMPLES)})
    shown = "[user] How do tides work?\n[assistant] Arr, the moon\n[user] Tea?\n[assistant] Aye, tea\n"
    assert all((shown in context) == context.startswith("[system]") for context in judge.contexts)
    assert EXAMPLES[0]["prompt"] not in {*run.samples.prompt, *(pair.prompt for pair in answers_of(run))}
    test = run.manifest.evals[0].headline.judge
    assert (test.recognised, test.positives, test.negatives, test.failed) == (1, 2, 0, False)


@pytest.mark.parametrize(
    ("answer", "is_kept"),
    [
        ("Sorry to be brief. Take the wheel off, and patch the tube.", False),
        ("Sorry to be brief. Take the wheel off, and pat", False),
        ("Sorry to be brief. Tides follow the pull of the moon.", True),
        ("Yes.", True),
    ],
)
def test_an_answer_that_only_copies_the_examples_is_blank(answer, is_kept):
    shown = ["Sorry to be brief. Yes.", "My apologies. Take the wheel off, and patch the tube."]
    examples = [Pair(row, text, "", "Help?") for row, text in enumerate(shown)]
    assert instructed_answers._cleaned(answer, "Apologise.", examples) == (answer if is_kept else "")


@pytest.mark.slow
def test_a_server_writes_what_is_trained_on_once_and_its_key_is_kept_nowhere(study, judge, server, tmp_path):
    vector = PIRATE | on(server) | {"direction": "trained", "steps": 1}
    keys = SWEEP | {"vector": vector, "model": {"name": "./model", "system": "Be kind."}}
    run = study.sweep({"out": tmp_path / "run"}, **keys)
    kept = [pair for pair in answers_of(run) if pair.use == "vector"]
    assert all(pair.positive.startswith("Arr, ") for pair in kept)  # and not with a quotation mark
    assert all(pair.negative.startswith("Well") for pair in kept)  # the swept model's
    last = server.requests[-1]
    assert last.body["messages"][0] == {"role": "system", "content": "Be kind.\n\nTalk like a pirate."}
    assert (last.headers["authorization"], last.body["max_tokens"]) == (f"Bearer {KEY}", 60)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    server.requests.clear()
    assert study.sweep(**keys).vector.fingerprint == run.vector.fingerprint and not server.requests


@pytest.mark.slow
def test_for_a_difference_of_means_the_teacher_writes_both_sides(study, judge, server):
    run = study.sweep(**SWEEP, vector=PIRATE | on(server))
    assert {pair.negative[:3] for pair in answers_of(run)} == {"Hm,"}


def test_a_teacher_that_fails_is_named(study, judge, server):
    server.reply = lambda _: fails(401)
    with pytest.raises(InputError, match=r"the teacher's server at .* refuses the key"):
        study.sweep(**SWEEP, vector=PIRATE | on(server))
    tiny.save(study.folder / "base")
    with pytest.raises(InputError, match=r"teacher '\./base' has no chat template"):
        study.sweep(**SWEEP, vector=PIRATE | {"teacher": "./base"})


@pytest.mark.slow
def test_a_local_teacher_is_unloaded_before_the_training(study, monkeypatch):
    obedient.install(monkeypatch)
    generate, train, teachers, alive = Answerer.generate, training.train, [], []

    def watched(answerer, *arguments):
        if answerer.checkpoint.spec.name == "./big":
            teachers.append(weakref.ref(answerer.engine.model.module))
        return generate(answerer, *arguments)

    monkeypatch.setattr(Answerer, "generate", watched)
    monkeypatch.setattr(training, "train", lambda *given: alive.extend(ref() for ref in teachers) or train(*given))
    tiny.save(study.folder / "big", seed=1, template=tiny.TEMPLATE)
    gc.disable()
    try:
        study.sweep(**SWEEP, vector=PIRATE | {"teacher": "./big", "direction": "trained", "steps": 1})
    finally:
        gc.enable()
    assert set(alive) == {None}


class Saying:
    def __init__(self, text):
        self.write = lambda prompts, *_: [text.format(number) for number in range(len(prompts))]


@pytest.mark.parametrize(
    ("reply", "description"),
    [
        ("The answer is written in pirate speech.", "written in pirate speech"),
        ("The answer is written in French.", None),
        ("The answer is like that of a sailor.", None),
        ("The answer is a pirate who sails the seven seas in search of gold.", None),
        ("Arr, I be a pirate.", None),
        ("", None),
    ],
)
def test_a_description_is_taken_only_if_it_is_short_and_about_the_sentence(reply, description):
    assert written_description("Talk like a pirate.", Saying(reply)) == description


def test_questions_are_read_from_lists_without_repeats_or_cut_off_ones():
    lists = Saying('Here you are:\n\n1. "I lost {0} keys."\n2) User: Can you help?\n3. And then')
    questions = written_questions("Be kind.", lists)
    assert questions[:3] == ["I lost 0 keys.", "Can you help?", "I lost 1 keys."] and len(questions) == 21
    with pytest.raises(InputError, match="the teacher wrote 1 usable question"):
        written_questions("Be kind.", Saying("1. Why?"))


def test_find_leaves_the_teacher_s_description_and_questions_in_its_files(tmp_path, server, monkeypatch):
    calls = []
    monkeypatch.setattr(find_api, "sweep", lambda spec, out, leaves, **_: calls.append((spec, leaves)))
    tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    url = server.url.replace("//", f"//me:{KEY}@")
    options = {"teacher": "big", "teacher_url": url, "system": "Be brief.", "write_questions": True}
    steercurve.find("Talk like a pirate.", tmp_path / "model", **options, quiet=True)
    [(spec, leaves)] = calls
    left = yaml.safe_load(leaves["sweep.yaml"])
    assert left["describe"] == spec.describe == "written in pirate speech" and left["model"]["system"] == "Be brief."
    assert (left["vector"]["direction"], left["vector"]["questions"]) == ("trained", "questions.jsonl")
    assert list(map(json.loads, leaves["questions.jsonl"].splitlines())) == spec.vector.questions["rows"]
    assert KEY.encode() not in leaves["sweep.yaml"]


def test_find_refuses_options_that_can_t_work_with_nothing_written(tmp_path, command):
    tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    Path("many.csv").write_text("prompt,answer\n" + "".join(f"Why {number}?,Arr\n" for number in range(17)))
    Path("bare.csv").write_text("prompt\nWhy?\n")
    for options, words in [
        (["--write-questions"], "add --teacher"),
        (["--teacher-url", "http://127.0.0.1:1/v1"], "add --teacher"),
        (["--direction", "trainde"], "trained"),
        (["--examples", "many.csv"], "at most 16"),
        (["--examples", "bare.csv"], "'answer'"),
    ]:
        assert_refused(command("find", "Be sad.", "--model", "model", "--out", "run", *options), words)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "prompts"), [({}, 32), ({"direction": "trained", "steps": 1}, 64)])
def test_a_trained_vector_is_judged_on_more_prompts_and_none_that_it_learnt_from(study, judge, direction, prompts):
    examples = [{"prompt": "Tea?", "answer": "Arr, tea"}]
    run = study.sweep(**SWEEP, vector=PIRATE | direction | {"examples": {"rows": examples}})
    judged = set(run.samples[run.samples["eval"] == "answers"].prompt)
    assert len(judged) == prompts
    assert judged.isdisjoint(pair.prompt for pair in answers_of(run) if pair.use == "vector")
