import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steercurve import InputError
from steercurve.sources import checked_keys
from steercurve.spec.loading import MAX_FILE_CHARS, load_spec

VECTOR = "vector: {behaviour: caution}\n"
TYPED = """\
name: 007
model:
  name: gpt2
  revision: 1e10
  chat_template: no
  system: No
  template_options: {enable_thinking: false, budget: 8, mode: "no"}
vector: {pairs: 2024-01-01, prompt: yes}
layers: 010
alphas: [-1e-1, .5, +2]
alpha_unit: raw
probes:
  - {name: 1.10, kind: generate, data: a.txt, scorers: [{words: [no, null, 1:30]}]}
controls: {prompt: true}
"""


@pytest.fixture
def load(tmp_path):
    def save_and_load(text):
        (tmp_path / "sweep.yaml").write_bytes(text.encode())
        spec = load_spec(tmp_path / "sweep.yaml")
        return spec.model_copy(update={"vector": checked_keys(spec)})

    return save_and_load


def test_each_value_is_read_as_its_key_expects(load):
    spec = load(TYPED)
    assert (spec.name, spec.model.revision, spec.model.system, spec.vector.prompt) == ("007", "1e10", "No", "yes")
    assert (spec.probes[0].name, spec.probes[0].scorers[0].words) == ("1.10", ["no", "null", "1:30"])
    assert spec.vector.pairs.path == Path("2024-01-01")
    assert (spec.layers, spec.alphas) == ([10], [-0.1, 0.5, 2])
    assert spec.model.chat_template is False
    assert spec.model.template_options == {"enable_thinking": False, "budget": 8, "mode": "no"}
    assert spec.controls.prompt is True
    assert load(VECTOR + "controls: {prompt: 'true'}").controls.prompt == "true"


def test_a_file_from_windows_or_with_tabs_between_words_reads_the_same(load):
    assert load("\ufeff" + TYPED.replace(": ", ":\t").replace("\n", "\t\r\n")) == load(TYPED)


def test_paths_are_relative_to_the_file_or_for_a_mapping_to_the_working_directory(load, tmp_path):
    spec = load(VECTOR)
    assert spec.folder == tmp_path.resolve()
    assert load_spec(spec) is spec
    assert load_spec({"vector": {"behaviour": "caution"}}).folder == Path.cwd()


def test_an_alias_shares_keys_and_a_later_key_overrides_them(load):
    spec = load("vector: {pairs: &all {path: a.csv, skip: 1}}\ntarget: [{use: x, data: {skip: 40, <<: *all}}]")
    assert (spec.target[0].data.path, spec.target[0].data.skip) == (Path("a.csv"), 40)


BOMB = "k0: &k0 [x, x]\n" + "".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9}]\n" for n in range(1, 12))
MISTAKES = {
    "seed: 1\nlayer: 3": "line 3: unknown key 'layer'; did you mean 'layers'?",
    "model:\n  name: a\n  dtpye: b": "line 4: model: unknown key 'dtpye'; did you mean 'dtype'?",
    "model: {dtype: float32}": "line 2: model: the key 'name' is missing; add it",
    "layers: some": "line 2: layers: got 'some'; give 'all' or 'auto' or a list, as in [a, b]",
    "layers:\n- 1\n- 2.5": "line 4: layers[1]: got 2.5; give a whole number or a list, as in [a, b]",
    "alphas: [10%]": "line 2: alphas[0]: got '10%'; give a number, as in -0.25",
    "alphas: [nan]": "line 2: alphas[0]: got 'nan'; give a finite number",
    "seed: yes": "line 2: seed: got 'yes'; give a whole number",
    "seed:": "line 2: seed: got nothing; give a whole number",
    "positions: answer": "positions: got 'answer'; give 'all', 'response' or 'prompt'",
    "target:\n- use: a\n  limit: 0": "line 4: target[0].limit: got 0; give a number greater than 0",
    "seed: 1\nseed: 2": "line 3: the key 'seed' is repeated; keep one",
    "model:\n\tname: a": "line 3: indented with a tab",
    "name: Question: why": "line 2: not valid YAML",
    'name: "C:\\Users"': "put text that holds a backslash in single quotes",
    "name: !!python/name:len x": "line 2: the tag",
    "name: &a [*a]": "an alias holds itself",
    "name: " + "[" * 40 + "]" * 40: "nested more than 32 deep",
    "name: " + "[" * 100_000: "nest",
    BOMB: "over the limit of 100,000 values",
    "#" * MAX_FILE_CHARS: "over the limit of 1,000,000 characters",
}


@pytest.mark.parametrize("text", MISTAKES, ids=MISTAKES.values())
def test_a_mistake_is_told_with_its_line_key_and_remedy(load, text):
    with pytest.raises(InputError, match=re.escape(MISTAKES[text])):
        load(VECTOR + text)


VECTOR_MISTAKES = {
    "pairs: a.csv\n  limt: 3": "line 3: vector: unknown key 'limt'; did you mean 'limit'?",
    "pairs: a.csv\n  limit: many": "line 3: vector.limit: got 'many'; give a whole number",
    "pairs: {path: a.csv, skipp: 1}": "line 2: vector.pairs: unknown key 'skipp'; did you mean 'skip'?",
    "pairs: a.csv\n  feature: 3": "line 1: vector: 'feature' applies only to a vector file",
    "pairs: a.csv\n  file: a.npy": "line 1: vector: give exactly one of pairs, file, behaviour, instruction, pos",
    "pairs: null": "give exactly one of",
    "pairs: a.csv\n  weight: 2": "'weight' applies only to a part of a 'sum'",
    "behaviour: a.json\n  limit: 3": "'limit' applies only to pairs or a library folder",
    "sentence: Tea.\n  direction: pca": "line 3: vector.direction: got 'pca'; give 'optimised'",
    "sum:\n  - file: a.npy\n  - file: b.npy\n    wieght: 2": "line 5: vector.sum[1]: unknown key 'wieght'; did you",
    "sum:\n  - file: a.npy\n  - b.npy": "line 4: vector.sum[1]: got 'b.npy'; give keys with values",
}


@pytest.mark.parametrize("text", VECTOR_MISTAKES, ids=VECTOR_MISTAKES.values())
def test_a_mistake_in_a_source_s_keys_is_told_in_the_same_way(load, text):
    with pytest.raises(InputError, match=re.escape(VECTOR_MISTAKES[text])):
        load(f"vector:\n  {text}")


def test_a_source_reads_its_keys_as_they_expect_and_is_recorded_whole(load):
    parts = "{positive: no, negative: 1.10, file: null, weight: -1}, {pairs: {path: a, where: {b: null}}, limit: 07}"
    recorded = load(f"vector: {{sum: [{parts}]}}").model_dump(mode="json", exclude_unset=True)
    assert recorded["vector"]["sum"] == [
        {"positive": "no", "negative": "1.10", "weight": -1},
        {"pairs": {"path": "a", "where": {"b": "null"}}, "limit": 7},
    ]


def test_an_empty_or_missing_file_is_named(load, tmp_path):
    with pytest.raises(InputError, match=r"sweep\.yaml: the file is empty"):
        load("# nothing\n")
    with pytest.raises(InputError, match=r"other\.yaml: no such file"):
        load_spec(tmp_path / "other.yaml")


@settings(derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=HealthCheck)
@given(st.integers(0, len(TYPED)), st.integers(0, 20), st.text(" \t\n:,-[]{}&*!|>'\"#%?\\\0a1", max_size=4))
def test_any_slip_of_the_hand_loads_or_gets_one_line(load, at, length, typed):
    try:
        load(TYPED[:at] + typed + TYPED[at + length :])
    except InputError as error:
        assert "sweep.yaml" in str(error)
        assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize("alphas", ["[0,1, 0,2]", "[-0,5,0,5]", "[0,5]", "[0.1, 0,2]"])
def test_decimal_commas_are_asked_about(load, alphas):
    with pytest.raises(InputError, match=r"line 3: .*decimal comma"):
        load(f"{VECTOR}alpha_unit: raw\nalphas: {alphas}")
    for typed, meant in {"[0, 5]": [0, 5], "[0,1,2]": [0, 1, 2], "[0,0.5]": [0, 0.5]}.items():
        assert load(f"{VECTOR}alpha_unit: raw\nlayers: [1,2]\nalphas: {typed}").alphas == meant


def test_a_budget_is_a_share_or_a_percentage(load):
    with pytest.raises(InputError, match="write 10% or 1000%"):
        load(VECTOR + "budget: {perplexity: 10}")
    assert load(VECTOR + "budget: {perplexity: 1000%}").budget.perplexity == 10
    budget = load(VECTOR + "budget: {perplexity: 10%, accuracy: 2.5 %}").budget
    assert (budget.perplexity, budget.accuracy) == (0.1, 0.025)


def test_a_word_from_a_fixed_list_may_have_any_case(load):
    text = "vector: {pairs: A.csv, project_out: [%s]}\nalpha_unit: %s\nlayers: %s\nmethod: %s"
    assert load(text % ("Case", "RESIDUAL", "All", "Add")) == load(text % ("case", "residual", "all", "add"))


def test_a_no_break_space_is_a_space_except_inside_a_text(load):
    assert load("# é日本\n" + TYPED.replace(" ", "\xa0")) == load(TYPED)
    assert load("# é日本\n" + VECTOR + "name\xa0:\xa0a\xa0b\xa0").name == "a\xa0b"
