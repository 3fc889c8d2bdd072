"""Building a vector from pairs, in a tiny model."""

import numpy as np
import pytest
import torch

import reference
import steercurve
import tiny
from steercurve.core.layers import layer_groups
from steercurve.directions.extraction import half_flipped
from steercurve.directions.nuisance import without
from tiny_study import FROM_PAIRS, PAIRS, THINGS, Study

SIDES = ("positive", "negative")
ASKED = [{"prompt": f"How is the {thing}?", "positive": f"A good {thing}", "negative": "Bad"} for thing in THINGS[:4]]
TOLD = [{"positive_prompt": f"Praise the {thing}", "negative_prompt": f"Do mock a {thing}"} for thing in THINGS[:4]]


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def extract(study, rows, layers=(1,), model=None, **vector):
    spec = study.spec(vector={"pairs": study.write("pairs.jsonl", rows), **vector}, layers=list(layers))
    return steercurve.extract(spec, model=model, tokenizer=model and tiny.tokenizer())


def read_tokens(tokenizer, row, side):
    """A side's tokens, and how many at the end a mean covers."""
    templated = bool(tokenizer.chat_template)
    if "prompt" in row:
        context, answer = reference.joined(tokenizer, row["prompt"], row[side], templated)
        return context + answer, len(answer)
    tokens = tokenizer.encode(row.get(side) or reference.framed(tokenizer, row[f"{side}_prompt"], templated))
    return tokens, len(tokens) - 1


@pytest.mark.parametrize(("architecture", "template"), [("gpt2", None), ("llama", tiny.TEMPLATE), ("bloom", None)])
@pytest.mark.parametrize(
    ("rows", "read", "rule"),
    [
        (PAIRS[:4], None, "last"),
        (PAIRS[:4], "mean", "mean"),
        (ASKED, None, "mean"),
        (ASKED, "last", "last"),
        (TOLD, None, "last"),
    ],
    ids=["bare", "bare-mean", "prompted", "prompted-last", "two-prompts"],
)
@pytest.mark.slow
def test_the_vector_is_the_difference_of_means(tmp_path, architecture, template, rows, read, rule):
    vector = extract(Study(tmp_path, architecture, template), rows, [0, -1], read=read).vector
    model, tokenizer = tiny.model(architecture), tiny.tokenizer(template)

    def mean(side, block):
        texts = [read_tokens(tokenizer, row, side) for row in rows]
        read = [reference.block_output(model, tokens, block)[-own if rule == "mean" else -1 :] for tokens, own in texts]
        return np.mean([hidden.mean(0).numpy() for hidden in read], axis=0)

    assert (vector.layers, vector.read) == ([0, 3], rule)
    for block, unit in vector.directions.items():
        assert np.linalg.norm(unit) == pytest.approx(1)
        assert unit * vector.raw_norms[block] == pytest.approx(mean(SIDES[0], block) - mean(SIDES[1], block), abs=1e-4)


def test_the_last_blocks_vector_is_read_before_the_final_norm(study):
    scaled = tiny.model()
    with torch.no_grad():
        scaled.model.norm.weight.mul_(torch.linspace(1, 9, tiny.WIDTH))
    assert extract(study, PAIRS, [3], scaled).vector.fingerprint == extract(study, PAIRS, [3]).vector.fingerprint


def test_negative_layers_count_from_the_end_and_repeats_are_one_layer():
    assert layer_groups([3, -1, [3, -1], [-4, 2], [2, 0]], 4) == [(3,), (0, 2)]
    for layer in (4, -5):
        with pytest.raises(steercurve.InputError, match=f"{layer} is out of range"):
            layer_groups([layer], 4)


@pytest.mark.parametrize(
    ("positive", "negative", "names"),
    [
        ("A {} was good.", "A {} was bad.", set()),
        ("A {} was good, as it very nearly always is.", "A {} was bad.", {"length"}),
        ("A {} was good?", "A {} was bad.", {"question-form"}),
        (" Yes", " No", {"answer-label"}),
    ],
)
@pytest.mark.nuisances
@pytest.mark.slow
def test_a_planted_confound_is_named_in_the_verdict(study, positive, negative, names):
    rows = [{"prompt": f"And {t}?", "positive": positive.format(t), "negative": negative.format(t)} for t in THINGS]
    findings = study.sweep(vector={"pairs": study.write("pairs.jsonl", rows)}).verdict.findings
    found = {finding.name for finding in findings if finding.kind == "confound"}
    assert found & {"length", "question-form", "answer-label"} == names


@pytest.mark.nuisances
def test_projecting_out_removes_the_nuisance_direction_and_nothing_else(study):
    rows = [{"positive": f"A {thing} was good, as it nearly always is.", "negative": "Bad."} for thing in THINGS]
    whole, rest = extract(study, rows), extract(study, rows, project_out=["length"]).vector
    cosine = whole.info.nuisance_cosines["length"][1]
    assert abs(cosine) > 0.05
    assert rest.raw_norms[1] / whole.vector.raw_norms[1] == pytest.approx(np.sqrt(1 - cosine**2), abs=1e-5)
    assert rest.directions[1] @ whole.vector.directions[1] == pytest.approx(np.sqrt(1 - cosine**2), abs=1e-5)


def test_a_nuisance_that_is_absent_or_repeated_removes_nothing_more():
    """A tokenizer that ignores case has a case direction of zero."""
    activations, direction = np.float32([[[1, 2, 3]]]), np.float32([[0, 0.6, 0.8]])
    assert without(activations, [0 * direction]) == pytest.approx(activations)
    assert without(activations, [direction, direction]) == pytest.approx(activations - 3.6 * direction, abs=1e-5)


@pytest.mark.parametrize("pairs", [8, 9])
def test_shuffling_flips_exactly_half_of_the_labels(pairs):
    activations = np.stack([np.eye(pairs), np.zeros((pairs, pairs))], axis=1)[:, :, None]
    signs = [-np.diff(half_flipped(activations, (seed,)), axis=1).sum(axis=0).ravel() for seed in range(5)]
    assert all(sorted(row) == [-1] * 4 + [0] * (pairs - 8) + [1] * 4 for row in signs)
    assert len(set(map(tuple, signs))) > 1


def test_a_pair_written_twice_counts_once(study):
    study.write("twice.jsonl", PAIRS[:2] * 2)
    built = steercurve.extract(study.spec(vector={"pairs": "twice.jsonl", "direction": "probe"}))
    assert built.info.pairs == 2


def test_a_group_of_one_text_is_refused_a_shuffled_control(study):
    study.write("one.jsonl", [{"text": PAIRS[0]["positive"]}])
    study.write("many.jsonl", [{"text": pair["negative"]} for pair in PAIRS])
    with pytest.raises(steercurve.InputError, match="needs at least 2"):
        study.sweep(vector={"positives": "one.jsonl", "negatives": "many.jsonl"}, controls={"shuffled": 2})


def test_extract_builds_the_sweeps_vector_and_its_file_remembers_the_texts(study):
    study.write(
        "pairs.jsonl", [{"prompt": f"On the {thing}:", **pair} for thing, pair in zip(THINGS, PAIRS, strict=True)]
    )
    run = study.sweep(target=None, **FROM_PAIRS)
    built = steercurve.extract(study.spec(target=None, **FROM_PAIRS), study.folder / "v.safetensors")
    assert built.vector.fingerprint == run.vector.fingerprint
    assert built.info.pairs + run.manifest.evals[0].items == len(PAIRS)
    with pytest.raises(steercurve.InputError, match="is not held out"):
        study.sweep(vector={"file": "v.safetensors"}, target=[{"name": "t", "kind": "contrast", "data": "pairs.jsonl"}])
