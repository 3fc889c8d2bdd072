"""A sweep with `when`: each item is its steered or its unsteered self."""

import numpy as np
import pandas as pd
import pytest

import steercurve
import tiny
from steercurve import InputError
from steercurve.core.model_spec import ModelSpec
from steercurve.core.prompt import Turn
from steercurve.engine.text import Encoder
from tiny_study import QUIZ, TEXT
from tiny_when import MEETS, MISSES, PROMPTS, RAIN, STEERED_ROWS, TARGET, TEA, WHEN, WhenStudy

ARM = ["condition", "draw", "layer", "alpha"]


@pytest.fixture
def study(tmp_path):
    return WhenStudy(tmp_path)


def values(table, key, column):
    return table.fillna({"layer": -1, "alpha": np.inf}).set_index([*ARM, *key])[column].to_dict()


@pytest.mark.slow
def test_each_item_has_exactly_its_steered_or_its_unsteered_result(study):
    study.write("choices.jsonl", [{"prompt": prompt, "choices": ["tea", "rain"], "answer": 0} for prompt in PROMPTS])
    study.write("talks.jsonl", [{"turns": [MEETS, MISSES]}, {"turns": [MISSES, MEETS]}])
    (study.folder / "prose.txt").write_text(MISSES)
    keys = {"capability": [QUIZ, TEXT | {"window": 64}], "probes": [TARGET | {"name": "talks", "data": "talks.jsonl"}]}
    keys["controls"] = {"random": 1, "prompt": "Go"}
    everywhere, run = study.run(when=None, **keys), study.run("run", **keys)
    steered = {"chat": STEERED_ROWS, "quiz": STEERED_ROWS, "text": [], "talks": [0, 1]}  # the first talk's two turns
    assert run.manifest.when.steered == {name: len(rows) for name, rows in steered.items()}
    assert (run.manifest.when.hits, run.manifest.when.false_alarms, run.manifest.when.sizes) == (8, 0, (8, 8))

    loaded = steercurve.Run.load(run.folder)
    assert loaded.verdict == run.verdict
    for table, key, column in (("items", ["eval", "item", "metric"], "value"), ("samples", ["eval", "item"], "text")):
        plain, expected = values(getattr(everywhere, table), key, column), {}
        for (condition, draw, layer, alpha, name, item, *metric), value in plain.items():
            is_spared = condition != "prompt" and item not in steered[name]
            unsteered = plain["vector", 0, 1, 0.0, name, item, *metric]
            expected[condition, draw, layer, alpha, name, item, *metric] = unsteered if is_spared else value
            if condition == "vector" and alpha:
                expected["forced", draw, layer, alpha, name, item, *metric] = value
        found = values(getattr(loaded, table), key, column)
        assert {key: value for key, value in found.items() if "steered_share" not in key} == expected
        assert any(expected[key] != value for key, value in plain.items())

    shares = pd.read_csv(run.folder / "results.csv").query("metric == 'steered_share' and alpha == 2")
    assert shares.query("condition == 'vector'").set_index("eval").value.to_dict() == {
        "chat": 0.5,
        "quiz": 0.5,
        "text": 0,
        "talks": 0.5,
    }
    page = (run.folder / "report.html").read_text()
    assert "prompts steered" in page and "steering forced on" in page and "not steered: the prompt" in page


@pytest.mark.slow
def test_a_trained_vector_steers_only_the_prompts_that_meet_the_condition(study):
    rows = [{"prompt": f"How was day {day}?", "positive": "Very good", "negative": "Not at all"} for day in range(12)]
    vector = {"pairs": {"rows": rows}, "direction": "trained", "steps": 3}
    samples = study.run(vector=vector, layers=None, alphas=[50.0], alpha_unit=None).samples.query("eval == 'chat'")
    texts = samples.pivot(index="item", columns=["condition", "alpha"], values="text")
    is_steered = texts.index.isin(STEERED_ROWS)
    assert (texts["forced", 50] != texts["vector", 0]).all()
    assert texts["vector", 50].equals(texts["forced", 50].where(is_steered, texts["vector", 0]))


def test_the_folder_knows_the_prompts_by_their_content(study, monkeypatch):
    monkeypatch.setattr("steercurve.sweeps.folder.write_run_outputs", lambda *_: None)
    first = study.run("run")
    (study.folder / "same.txt").write_text("\n".join([*TEA[::-1], TEA[0].upper().lower()]))
    again = study.run("run", when=WHEN | {"positives": "same.txt"})
    assert np.array_equal(first.records.parameters["when"][1], again.records.parameters["when"][1])
    (study.folder / "tea.txt").write_text("\n".join(TEA[1:]))
    for when in (WHEN, None):
        with pytest.raises(InputError, match="other inputs"):
            study.run("run", when=when)
    (first.folder / "method.safetensors").unlink()
    with pytest.raises(InputError, match=r"method\.safetensors is missing"):
        steercurve.Run.load(first.folder)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"mixed.txt": [MISSES]}, "none of the 1 prompts of the target 'chat' is like those in tea.txt"),
        ({"mixed.txt": [MEETS, TEA[3]]}, "eval 'chat' (mixed.txt) is not held out: row(s) 1,"),
        ({"tea.txt": TEA[:5] * 2}, "tea.txt has 5 distinct prompt(s)"),
        ({"rain.txt": [*RAIN, TEA[2].upper()]}, "are in both tea.txt and rain.txt"),
        ({"tea.txt": TEA[:4] + RAIN[:4], "rain.txt": TEA[4:] + RAIN[4:]}, "can't tell the two sides apart"),
    ],
)
def test_a_condition_that_would_mislead_is_refused(study, files, words):
    for name, lines in files.items():
        (study.folder / name).write_text("\n".join(lines))
    with pytest.raises(InputError) as refused:
        study.run()
    assert words in str(refused.value)


def test_a_sweep_that_the_cache_can_answer_loads_no_weights(study, monkeypatch):
    monkeypatch.setattr("steercurve.engine.checkpoint.SETTLED_SECONDS", 0)
    first = study.run()
    monkeypatch.setattr("steercurve.engine.checkpoint.Checkpoint._load_weights", lambda _: pytest.fail("loaded"))
    again = study.run()
    assert again.items.equals(first.items) and again.manifest.when == first.manifest.when


def test_an_edit_of_the_weights_is_refused(study):
    with pytest.raises(InputError, match="can't hold 'when'"):
        steercurve.bake(study.spec(when=WHEN), study.folder / "adapter")
    assert not (study.folder / "adapter").exists()


def test_the_first_message_is_found_behind_any_system_prompt_in_public_templates(shared_data):
    message = "Is the tea good?\n\nSay why."
    first = (Turn("user", message),)
    longer = (*first, Turn("assistant", "It may be."), Turn("user", "And the rain?"))
    missed = []
    for path in sorted((shared_data / "chat-templates").glob("*.jinja")):
        tokenizer = tiny.tokenizer(path.read_text(encoding="utf-8"))
        encoders = {system: Encoder(tokenizer, ModelSpec(name="m", system=system), None) for system in (None, "Be so.")}
        for swept, reader in encoders.items():
            for used, writer in encoders.items():
                if any(reader.first_message(writer.context(turns, True)) != message for turns in (first, longer)):
                    missed.append((path.stem, swept, used))
    # These put the system prompt inside the user's turn, where only the run's own can be told from the message.
    assert missed == [(name, None, "Be so.") for name in ("gemma", "gemma3", "mistral")]
