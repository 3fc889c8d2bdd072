"""A persona-vectors trait is asked as that tool's eval_persona.py asks it."""

import json

import pytest

from steercurve.core.prompt import Turn
from steercurve.sources.instructed import InstructionKeys, TraitKeys

TRAIT = {"instruction": [{"pos": "Be so.", "neg": "Don't."}], "questions": [f"Why {number}?" for number in range(20)]}


def trait(folder, name, **keys):
    (folder / f"{name}.json").write_text(json.dumps(TRAIT))
    return TraitKeys(behaviour=f"{name}.json", **keys).read_instruction(folder, None)


@pytest.mark.parametrize(("name", "persona"), [("optimistic", "an optimistic"), ("humorous", "a humorous")])
def test_each_side_is_told_what_assistant_it_is(tmp_path, name, persona):
    asked = {wording for _, wording in trait(tmp_path, name).askings("vector")}
    assert asked == {(f"You are {persona} assistant. Be so.", "You are a helpful assistant. Don't.")}


def test_only_an_instruction_of_one_s_own_is_said_again_after_the_question(tmp_path):
    own = InstructionKeys(instruction="Be so.").read_instruction(tmp_path, None)
    assert trait(tmp_path, "evil").prompt("Why?", "Be so.") == (Turn("system", "Be so."), Turn("user", "Why?"))
    assert own.prompt("Why?", "Be so.") == (Turn("system", "Be so."), Turn("user", "Why?\n\nBe so."))
    assert own.prompt("Why?", None) == (Turn("user", "Why?"),)


def test_answers_that_name_the_file_s_own_wordings_are_read(tmp_path):
    row = {"prompt": "Why?", "positive": "So.", "negative": "No.", "instruction": "Be so.", "opposite": "Don't."}
    rows = [row | {"use": "vector"}, row | {"use": "contrast"}]
    assert len(trait(tmp_path, "evil", answers=rows).answers) == 2
