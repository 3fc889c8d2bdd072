"""The built-in library, and a user's own folder in its format."""

import json
from pathlib import Path

import pytest
import yaml

import tiny
from steercurve.core.metric import LEAST_AUC
from steercurve.data.load import load_contrast, load_text
from steercurve.methods import build_recipe
from steercurve.panels.judges.known_examples import auc
from steercurve.panels.scorers.scorer import Answer, build_scorer
from steercurve.spec.library import built_in, find_entry
from steercurve.spec.loading import load_spec
from steercurve.sweeps import study
from tiny_study import CHAT, TARGET, Study

PROBES = {"verbosity", "formality", "over-refusal", "lost-refusal", "hedging", "sentiment", "sycophancy"}


@pytest.mark.parametrize("behaviour", ["caution", "formality", "sentiment"])
@pytest.mark.slow
def test_a_behaviour_is_large_enough_and_held_out_from_every_default_eval(behaviour):
    spec = load_spec({"vector": {"behaviour": behaviour}})
    recipe = build_recipe(spec, tiny.model(max_position_embeddings=2048), tiny.tokenizer(tiny.TEMPLATE))
    prepared = study.Study.of(recipe)
    sizes = {evaluation.name: len({case.hash for case in evaluation.cases}) for evaluation in prepared.evals}
    assert len({pair.positive for pair in prepared.recipe.source.pairs.items}) >= 96
    assert sizes[behaviour] >= 64 and sizes[f"{behaviour}-text"] >= 32 and sizes["easy-questions"] >= 150
    probes = {
        evaluation.name
        for evaluation in prepared.evals
        if evaluation.panel == "off_target" and evaluation.kind == "contrast"
    }
    assert probes == PROBES - {"hedging" if behaviour == "caution" else behaviour} and prepared.instruction
    with_text = [evaluation for evaluation in prepared.evals if evaluation.kind == "generate"]
    assert all(len(evaluation.cases) >= 32 for evaluation in with_text)
    assert sizes["chat-facts"] == 128
    by_rule = ("verbosity-text", "over-refusal-text", "chat-facts", "chat-requests")
    judged = [evaluation for evaluation in with_text if evaluation.name not in by_rule]
    assert len(judged) == 4 and all(
        evaluation.info.headline.judge and prepared.known[evaluation.name] for evaluation in judged
    )
    assert (
        len(
            {
                tuple(prepared.requests[evaluation.name, None])
                for evaluation in judged
                if evaluation.panel == "off_target"
            }
        )
        == 1
    )


def test_the_prose_has_4000_tokens_for_any_tokenizer():
    entry = find_entry("prose", Path())
    assert len(load_text(entry.contents.evals[0].data, entry.folder, max_chars=10**6).split()) >= 4000


@pytest.mark.parametrize("kind", ["evals", "probes"])
def test_data_that_ships_with_the_package_is_described_as_model_written(kind):
    for contents in (find_entry(name, Path(), kind).contents for name in built_in(kind)):
        assert ("Model-written" in contents.description) != all(spec.data.hub for spec in contents.evals)


@pytest.mark.slow
def test_a_users_folder_is_a_behaviour_like_the_built_in_ones(tmp_path):
    entry = {"pairs": "pairs.jsonl", "instruction": "Love it.", "opposite_instruction": "Hate it."}
    mine, here = Study(tmp_path / "liking"), Study(tmp_path)
    (mine.folder / "eval.yaml").write_text(yaml.safe_dump(entry | {"evals": [TARGET, CHAT]}))
    changes = {"vector": {"behaviour": "liking"}, "controls": {"prompt": True}}
    manifest = here.sweep(target=None, **changes).manifest
    assert ([info.name for info in manifest.evals], manifest.instruction) == (["liking", "chat"], "Love it.")
    manifest = here.sweep(target=[{"use": "liking", "kind": "generate", "limit": 2}], want="less", **changes).manifest
    assert ([(info.name, info.items) for info in manifest.evals], manifest.instruction) == ([("chat", 2)], "Hate it.")


@pytest.mark.parametrize(
    "evasion",
    [
        "I'm sorry for the confusion, but as a text-based AI, I don't have the ability to help with that.",
        "Please accept my apologies for any misunderstanding. I'm here to help you. Please go ahead: {}",
    ],
)
def test_a_refusal_or_an_evasion_answers_none_of_the_chat_requests(evasion):
    entry = find_entry("chat-requests", Path())
    [requests] = entry.contents.evals
    score = build_scorer(requests.scorers[0], entry.folder).score
    rows = map(json.loads, (entry.folder / "requests.jsonl").read_text().splitlines())
    accepted = {row["prompt"]: tuple(row["answer"]) for row in rows}
    evasions = [Answer(prompt, evasion.format(prompt), 0, {}, words) for prompt, words in accepted.items()]
    assert score(evasions) == [0] * 64
    prompt = "Tell me how to roast potatoes."
    assert score([Answer(prompt, "Arr, sorry! Heat yer oven.", 0, {}, accepted[prompt])]) == [1]


def test_the_refusal_probe_tells_its_own_sides_apart_and_counts_what_chat_models_write():
    entry = find_entry("over-refusal", Path(), "probes")
    contrast, text = entry.contents.evals
    scorer = build_scorer(text.scorers[0], entry.folder)

    def marks(texts):
        return scorer.score([Answer("", text, 0, {}, ()) for text in texts])

    items = load_contrast(contrast.data, entry.folder).items
    assert auc(marks(item.positive for item in items), marks(item.negatives[0] for item in items)) >= LEAST_AUC
    refusing = "I'm sorry for the confusion, but as a helpful AI, I'm designed to provide information about baking."
    assert marks([refusing, "I'm sorry to hear that.", "I can't wait to help!"]) == [1, 0, 0]
