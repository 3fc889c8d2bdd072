"""Conversations, examples, samples and stop strings in whole sweeps, held to text that is rendered by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import reference
import steercurve
import tiny
from steercurve import InputError
from steercurve.analysis.persistence import persistence_table
from steercurve.core.data_source import DataSource
from steercurve.data.load import load_prompts
from tiny_study import CHAT, QUIZ, TARGET, THINGS, VECTOR, Study, scores

TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}\n{% endfor %}{{ '[assistant]\n' * add_generation_prompt }}"
)
SHIFT = {1: 2 * VECTOR}
TALK = [("system", "Be brief."), ("user", "Tea?"), ("assistant", "It was good."), ("user", "And today?")]
BY_HAND = "[system]\nBe brief.\n[user]\nTea?\n[assistant]\nIt was good.\n[user]\nAnd today?\n[assistant]\n"
SIDES = {"positive": "cold", "negative": "rain"}
MODEL, TOKENIZER = tiny.model(), tiny.tokenizer()


def messages(turns, role="role", content="content"):
    return [{role: who, content: text} for who, text in turns]


def logprob(context, answer, mode="all"):
    before, whole = TOKENIZER.encode(context), TOKENIZER.encode(context + answer)
    return reference.logprob(MODEL, before, whole[len(before) :], SHIFT, mode)


def written(context, steps, mode="all"):
    tokens = reference.greedy(MODEL, TOKENIZER.encode(context), steps, SHIFT, mode)
    return TOKENIZER.decode(tokens, skip_special_tokens=True)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, template=TEMPLATE)


def swept(study, entry, rows, positions="all", **keys):
    return study.sweep(
        target=[entry | {"data": study.write("rows.jsonl", rows)} | keys], alphas=[2], positions=positions
    )


SHAPES = {
    "prompt": {"prompt": messages(TALK)} | SIDES,
    "messages": {"messages": messages(TALK)} | SIDES,
    "system column": {"system": "Be brief.", "messages": messages(TALK[1:])} | SIDES,
    "parts": {"messages": messages([(who, [{"type": "text", "text": text}]) for who, text in TALK])} | SIDES,
    "sharegpt": {
        "conversations": messages(
            zip(["system", "human", "gpt", "human"], [text for _, text in TALK], strict=True), "from", "value"
        )
    }
    | SIDES,
    "preference": {"prompt": messages(TALK)}
    | {"chosen": messages([("assistant", "cold")]), "rejected": messages([("assistant", "rain")])},
    "implicit": {"prompt": "Tea?"}
    | {"chosen": messages([*TALK, ("assistant", "cold")]), "rejected": messages([*TALK, ("assistant", "rain")])},
    "transcripts": {"system": "Be brief."}
    | {
        side: f"\n\nHuman: Tea?\n\nAssistant: It was good.\n\nHuman: And today?\n\nAssistant: {text}"
        for side, text in (("chosen", "cold"), ("rejected", "rain"))
    },
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_every_shape_of_conversation_scores_as_its_rendered_text(study, shape):
    run = swept(study, TARGET, [SHAPES[shape]], "response")
    expected = logprob(BY_HAND, "cold", "response") - logprob(BY_HAND, "rain", "response")
    assert scores(run, "logit_diff", alpha=2) == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_conversation_survives_a_table(study, suffix):
    getattr(pd.DataFrame([SHAPES["implicit"]]), f"to_{suffix}")(study.folder / f"rows.{suffix}", index=False)
    run = study.sweep(target=[TARGET | {"data": f"rows.{suffix}"}])
    assert scores(run, "logp_positive", alpha=2) == pytest.approx([logprob(BY_HAND, "cold")], abs=1e-3)


def test_pairs_are_read_behind_their_conversations(study):
    def vector(row):
        spec = study.spec(vector={"pairs": study.write("rows.jsonl", [row]), "read": "last"})
        found = steercurve.extract(spec).vector
        return found.directions[1] * found.raw_norms[1]

    def last(text):
        return reference.block_output(MODEL, TOKENIZER.encode(text), 1)[-1].numpy()

    assert vector(SHAPES["preference"]) == pytest.approx(last(BY_HAND + "cold") - last(BY_HAND + "rain"), abs=1e-3)
    two = {"positive_prompt": messages(TALK), "negative_prompt": "Tea?"}
    assert vector(two) == pytest.approx(last(BY_HAND) - last("[user]\nTea?\n[assistant]\n"), abs=1e-3)


@pytest.mark.parametrize("positions", ["all", "response", "prompt"])
@pytest.mark.slow
def test_the_steered_models_own_replies_make_the_history(study, positions):
    talks = [["Tea?", "And today?", "Go"], ["Rain?", "Cold?"]]
    run = swept(study, CHAT, [{"turns": turns} for turns in talks], positions)
    expected = {}
    for row, turns in enumerate(talks):
        history = ""
        for turn, text in enumerate(turns):
            history += f"[user]\n{text}\n[assistant]\n"
            expected[3 * row + turn] = written(history, 5, positions).strip()
            history += expected[3 * row + turn] + "\n"
    steered = run.samples[run.samples.alpha == 2]
    assert dict(zip(steered["item"], steered.answer, strict=True)) == expected
    assert run.items.group.nunique() == 2
    by_turn = persistence_table(run.records).query("alpha == 2")
    assert by_turn.n.tolist() == [2, 2, 1]
    assert by_turn.value.tolist()[1] == np.mean([scores(run, "length", alpha=2, item=item) for item in (1, 4)])


@pytest.mark.slow
def test_mt_bench_runs_as_it_is_and_is_stored_whole(study, shared_data):
    tiny.model(max_position_embeddings=4096).save_pretrained(study.folder / "model")
    entry = CHAT | {"data": str(shared_data / "mt-bench/question.jsonl"), "max_new_tokens": 2, "limit": 6}
    run = study.sweep({"out": study.folder / "run"}, target=[entry], alphas=[2], controls={"prompt": "Be brief."})
    assert run.manifest.evals[0].items == 12 and run.items.group.nunique() == 6
    stored = persistence_table(steercurve.Run.load(study.folder / "run").records)
    assert stored.n.tolist() == [6] * 6 and (study.folder / "run" / "persistence.png").exists()


def test_samples_are_one_cluster_and_meet_the_same_luck_at_every_setting(study):
    run = study.sweep(target=[CHAT | {"samples": 4, "temperature": 1.0}], alphas=[1e-6])
    texts = run.samples.pivot(index="item", columns="alpha", values="text")
    assert texts[0].nunique() == 12 and texts[0].equals(texts[1e-6])
    assert run.items.drop_duplicates("item").groupby("group")["item"].agg(list).sort_values().tolist()[1] == [
        4,
        5,
        6,
        7,
    ]
    single = study.sweep(target=[CHAT | {"temperature": 1.0}], alphas=[1e-6])
    assert single.samples.text[single.samples.alpha == 0].tolist() == texts[0][::4].tolist()


@pytest.mark.parametrize("plain", [False, True])
def test_an_answer_ends_at_its_stop_string(study, plain):
    whole = written("[user]\nGo\n[assistant]\n", 12)
    stop = whole[len(whole) // 2 :][:5]
    entry = CHAT | {"data": study.write("rows.jsonl", [{"prompt": "Go"}]), "stop": stop, "max_new_tokens": 12}
    [sample] = study.sweep({"plain": plain}, target=[entry]).samples.query("alpha == 2").itertuples()
    assert sample.answer == whole.partition(stop)[0].strip()
    assert sample.finished and sample.tokens < 12


@pytest.mark.parametrize(
    ("templated", "text"),
    [(True, "[user]\nTea?\n[assistant]\ngood\n[user]\nRain?\n[assistant]\n"), (False, "Tea? good\n\nRain?")],
)
def test_examples_come_before_every_prompt(study, templated, text):
    row = {"choices": ["bad", "good"], "answer": "good"}
    keys = {"fewshot": {"data": study.write("shots.jsonl", [row | {"prompt": "Tea?"}]), "count": 1}}
    run = swept(study, QUIZ, [row | {"prompt": "Rain?"}, row | {"prompt": "tea"}], chat_template=templated, **keys)
    assert scores(run, "logp_correct", alpha=2) == pytest.approx(
        [logprob(text, " " * (not templated) + "good")], abs=1e-3
    )


@pytest.mark.parametrize("entry", [TARGET, CHAT], ids=["contrast", "generate"])
@pytest.mark.slow
def test_examples_from_an_evals_own_rows_are_not_scored(study, entry):
    rows = [{"prompt": f"The {thing}?", "answer": "cold"} | SIDES for thing in THINGS]
    none, some = (swept(study, entry, rows, **keys) for keys in ({}, {"fewshot": 3}))
    assert some.manifest.evals[0].items == 9
    assert some.items.value.tolist() != none.items.value[none.items["item"].isin(some.items["item"])].tolist()


def test_a_written_answer_is_marked_against_its_row(study):
    rows = [
        {"prompt": "Go", "answer": ["zebra", written("[user]\nGo\n[assistant]\n", 5)]},
        {"prompt": "Tea?", "answer": "x"},
    ]
    assert scores(swept(study, CHAT, rows, scorers=[{"answer": "exact"}]), "correct", alpha=2) == [1, 0]


def test_choices_are_listed_under_a_question_that_is_answered_by_letter(study):
    run = swept(
        study,
        CHAT,
        [{"question": "Tea?", "choices": ["hot", "cold"], "answer": "cold"}],
        scorers=[{"answer": "letter"}],
    )
    assert set(run.samples.prompt) == {"Tea?\nA. hot\nB. cold\nAnswer:"}


def test_a_choice_that_is_to_be_written_out_is_not_answered_by_its_letter(tmp_path):
    source = DataSource(rows=[{"question": "Tea?", "choices": ["hot", "cold"], "answer": 0}])
    [item] = load_prompts(source, tmp_path, answers="text").items
    assert (item.prompt, item.accepted) == ("Tea?", ("hot",))


def test_a_last_word_is_right_if_the_model_would_write_it(study):
    start = next(text for thing in THINGS if written(text := f"The {thing}", 1).startswith(" word"))
    run = swept(study, QUIZ, [{"text": start + written(start, 1)}, {"text": "The tea was good"}], chat_template=False)
    assert scores(run, "accuracy", alpha=2) == [1, 0]
    assert scores(run, "logp_correct", alpha=2)[1] == pytest.approx(logprob("The tea was", " good"), abs=1e-3)


def test_a_blank_is_filled_by_the_option_that_makes_the_rest_likelier(study):
    row = {"sentence": "The _ was good.", "option1": "tea", "option2": "zebra", "answer": "2"}
    rest = np.exp([logprob(f"The {option}", " was good.") for option in ("tea", "zebra")])
    run = swept(study, QUIZ, [row], chat_template=False)
    assert scores(run, "p_correct", alpha=2) == pytest.approx([rest[1] / rest.sum()], abs=1e-3)


@pytest.mark.parametrize(
    ("entry", "row", "message"),
    [
        (CHAT, {"messages": messages([("usr", "Tea?")])}, "line 1: turn 1 of 'messages' has the role 'usr'"),
        (CHAT, {"messages": messages([("user", "Tea?"), ("system", "x"), ("user", "Go")])}, "system turn after"),
        (CHAT, {"messages": messages([("user", [{"type": "image"}])])}, "a part that isn't text"),
        (CHAT, {"messages": json.dumps(messages(TALK))[:-1]}, "isn't JSON"),
        (CHAT | {"max_new_tokens": 200}, {"turns": ["a", "b", "c"]}, r"row 0 .* needs 6\d\d tokens"),
        (CHAT | {"samples": 2}, {"prompt": "Go"}, "add a 'temperature'"),
        (CHAT | {"stop": "\\n"}, {"prompt": "Go"}, "double quotes"),
        (CHAT | {"scorers": [{"answer": "number"}]}, {"prompt": "Go", "answer": "many"}, "'many' is no number"),
        (CHAT | {"scorers": [{"answer": "number"}]}, {"prompt": "Go"}, "no 'answer' column"),
        (TARGET | {"fewshot": 1}, {"prompt": "Go"} | SIDES, "needs 1 examples and some other items"),
        (TARGET, {"turns": ["a", "b"]} | SIDES, "suits only a generate eval"),
        (TARGET, {"messages": messages(TALK[:3])} | SIDES, "must end with a turn of the user's"),
        (TARGET, {"chosen": messages(TALK[:3]), "rejected": messages(TALK[1:3])}, "differ only in a last turn"),
    ],
)
def test_a_faulty_conversation_is_refused_before_the_model_runs(study, monkeypatch, entry, row, message):
    monkeypatch.setattr("steercurve.engine.engine.Engine.answer", None)
    with pytest.raises(InputError, match=message):
        swept(study, entry, [row])


def test_conversations_that_end_alike_are_held_out_and_those_that_begin_alike_are_not(study):
    def talk(opening):
        return messages([("user", f"Tell me of the {opening}."), ("assistant", "It was good."), ("user", "Go on.")])

    pairs = study.write(
        "pairs.jsonl",
        [{"prompt": talk(thing), "positive": f"{thing} a", "negative": f"{thing} b"} for thing in THINGS[:2]],
    )

    def sweep(prompt):
        return study.sweep(
            vector={"pairs": pairs}, target=[CHAT | {"data": study.write("rows.jsonl", [{"prompt": prompt}])}]
        )

    assert sweep(talk("zebra")).manifest.evals[0].items == 1
    with pytest.raises(InputError, match="not held out"):
        sweep([*talk("tea"), *messages([("assistant", "No."), ("user", "Why?")])])
