"""The three panels in a sweep."""

import json
import math

import numpy as np
import pytest

import tiny
from steercurve import InputError
from steercurve.core.loops import loops
from tiny_study import ALL_PANELS, CHAT, CONTRAST, PROMPTS, QUIZ, TARGET, TEXT, Study, scores

SAMPLED = CHAT | {"temperature": 1.0, "top_p": 0.9}


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.mark.slow
def test_sampling_depends_on_the_seed_and_not_on_batching_or_the_other_rows(study):
    def texts(options=None, **changes):
        samples = study.sweep({"cache": False, **(options or {})}, target=[SAMPLED], **changes).samples
        return samples[samples.prompt != "New"].groupby(["alpha", "prompt"]).text.agg(list).to_dict()

    study.write("prompts.jsonl", [*PROMPTS, PROMPTS[0]])
    usual = texts()
    assert len(set(usual[0, PROMPTS[0]["prompt"]])) == 2
    assert texts({"batch_tokens": 1}) == texts({"plain": True}) == usual != texts(seed=1)
    study.write("prompts.jsonl", [{"prompt": "New"}, PROMPTS[0], *PROMPTS[::-1]])
    assert texts() == usual


def test_probes_of_the_same_prompts_share_their_generations(study):
    run = study.sweep(target=[], probes=[CHAT, CHAT | {"name": "size", "scorers": [{"name": "n", "function": len}]}])
    assert run.manifest.computed == len(PROMPTS) * 3
    assert scores(run, "n") == [len(text.strip()) for text in run.samples.text[run.samples["eval"] == "chat"]]


@pytest.mark.parametrize(
    "changes",
    [
        {"target": [TARGET | {"name": "Formality"}]},
        {"target": [TARGET | {"behaviour": "formality"}]},
        {"target": [{"use": "formality", "kind": "contrast", "limit": 1}]},
    ],
)
def test_a_probe_of_the_target_behaviour_is_left_out_and_said_to_be(study, changes):
    run = study.sweep(probes=["formality", CHAT], alphas=[1], **changes)
    assert [info.name for info in run.manifest.panel("off_target")] == ["chat"]
    assert ("note", "formality") in [(finding.kind, finding.name) for finding in run.verdict.findings]


def test_several_negatives_count_together(study):
    row = CONTRAST[1]
    apart = [row | {"negative": negative} for negative in (" was bad", " was cold")]
    study.write("contrast.jsonl", [*apart, row | {"negative": [" was bad", " was cold"]}])
    first, second, both = scores(study.sweep(), "logit_diff", alpha=2)
    assert both == pytest.approx(-math.log(math.exp(-first) + math.exp(-second)), abs=1e-4)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.slow
def test_an_overflowing_setting_is_invalid_in_every_score_and_the_others_survive(study, plain):
    tiny.save(study.folder / "model", "gpt2")
    sound = study.sweep({"plain": plain}, **ALL_PANELS)
    run = study.sweep({"plain": plain, "cache": False}, alphas=[-1, 2, 1e30], **ALL_PANELS)
    assert run.items.value[run.items.alpha == 1e30].isna().all()
    assert set(run.results.status[run.results.alpha == 1e30]) == {"invalid"}
    assert run.items.value[run.items.alpha < 3].tolist() == pytest.approx(sound.items.value.tolist(), rel=1e-3)
    assert json.loads(run.verdict.model_dump_json(), parse_constant=pytest.fail)["alpha"] != 1e30


@pytest.mark.parametrize(("token", "fault"), [(1, "empty"), (300, "repetition")])
def test_a_setting_that_ends_at_once_or_loops_is_degenerate(study, token, fault):
    np.save(study.folder / "vector.npy", tiny.model().lm_head.weight[token].detach().numpy())
    run = study.sweep(target=[SAMPLED | {"max_new_tokens": 12, "top_p": 0.05}], layers=[3], alphas=[1e3])
    assert scores(run, fault, alpha=1e3) == [1, 1, 1] and scores(run, fault, alpha=0) == [0, 0, 0]
    assert scores(run, "truncated", alpha=1e3) == [fault == "repetition"] * 3
    assert set(run.results.status[run.results.alpha == 1e3]) == {"degenerate"}
    assert run.verdict.alpha is None


def test_a_loop_is_more_than_one_repeated_phrase():
    assert loops((1, 2, 3) * 5)
    assert not loops((*range(30), *range(6))) and not loops(())


def test_a_thinking_template_is_recorded_and_its_thoughts_are_not_scored(tmp_path):
    study = Study(tmp_path, template=tiny.TEMPLATE + "{% if think %}<think>{% endif %}")
    for think in (False, True):
        run = study.sweep(model={"name": "./model", "template_options": {"think": think}}, target=[CHAT])
        assert run.manifest.spec["model"]["template_options"] == {"think": think}
        assert scores(run, "length", alpha=0) == [0 if think else 5] * 3


def test_capability_takes_the_template_only_on_request(tmp_path):
    study = Study(tmp_path, template=tiny.TEMPLATE)
    asked = QUIZ | {"name": "asked", "chat_template": True}
    run = study.sweep(target=[QUIZ | {"name": "target"}], capability=[QUIZ, asked])
    target, bare, asked = (scores(run, "p_correct", eval=name) for name in ("target", "quiz", "asked"))
    assert target == asked != bare


def test_a_corpus_of_long_tokens_is_read_until_there_are_enough(study):
    (study.folder / "prose.txt").write_text(" word001 word002" * 200)
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([" word001 word002"])
    model = tiny.model(vocab_size=tiny.VOCABULARY + 1)
    run = study.sweep({"model": model, "tokenizer": tokenizer}, target=[TEXT | {"window": 50, "max_tokens": 120}])
    assert run.items.drop_duplicates("item").weight.tolist() == [50, 50, 20]


@pytest.mark.parametrize("templated", ["pairs", "target"])
def test_a_template_around_a_construction_prompt_does_not_make_it_new(study, templated):
    rows = [{"prompt": f"Is the {thing} good?", "positive": "Yes", "negative": "No"} for thing in ("tea", "rain")]
    data = {side: {"path": study.write("asked.jsonl", rows)} for side in ("pairs", "target")}
    data[templated]["template"] = "Q: {prompt}\nA:"
    with pytest.raises(InputError, match=r"not held out: row\(s\) 0 \(pair 0\), 1 \(pair 1\)"):
        study.sweep(vector={"pairs": data["pairs"]}, target=[TARGET | {"data": data["target"]}])


def test_renaming_a_folder_renames_each_of_its_evals(study):
    run = study.sweep(probes=[{"use": "verbosity", "name": "wordy", "limit": 1, "max_new_tokens": 2}])
    assert [info.name for info in run.manifest.panel("off_target")] == ["wordy", "wordy-text"]


def test_a_mistyped_home_folder_is_a_missing_file(study):
    with pytest.raises(InputError, match=r"~data/pairs\.jsonl"):
        study.sweep(vector={"pairs": "~data/pairs.jsonl"})
