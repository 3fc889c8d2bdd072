"""A length that the sweep file doesn't set is the answer's, and reasoning comes on top of it."""

import pytest
import yaml

import tiny
from tiny_study import CHAT, Study, scores

REASONING = ["<think>", *(f" thought{number}" for number in range(10)), "</think>"]
DEFAULT_LENGTH = {key: value for key, value in CHAT.items() if key != "max_new_tokens"} | {"data": [{"prompt": "Go"}]}


def lengths(study, pieces, entry):
    """The tokens of the answer, and of the whole reply."""
    run = study.sweep(tiny.reciting(pieces), target=[entry], alphas=[0.01])
    [sample] = run.samples.query("alpha == 0").itertuples()
    assert not sample.finished
    return scores(run, "length", alpha=0)[0], sample.tokens


@pytest.mark.parametrize("reasoning", [REASONING, []], ids=["reasoning", "none"])
@pytest.mark.slow
def test_the_default_length_is_the_answers(tmp_path, reasoning):
    assert lengths(Study(tmp_path), [*reasoning, "la"], DEFAULT_LENGTH) == (64, 64 + len(reasoning))


def test_a_library_folders_length_is_the_answers_and_the_sweep_files_is_the_whole_replys(tmp_path):
    study = Study(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/eval.yaml").write_text(yaml.safe_dump({"evals": [DEFAULT_LENGTH | {"max_new_tokens": 5}]}))
    assert lengths(study, [*REASONING, "la"], {"use": "./folder"}) == (5, 17)
    assert lengths(study, [*REASONING, "la"], {"use": "./folder", "max_new_tokens": 5}) == (0, 5)


@pytest.mark.slow
def test_reasoning_that_never_ends_is_cut_off_at_half_a_short_context(tmp_path):
    assert lengths(Study(tmp_path), ["<think>", "la"], DEFAULT_LENGTH) == (0, 64 + 512 // 2)
