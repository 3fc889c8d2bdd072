"""A vector from two groups of texts that aren't paired."""

import numpy as np
import pytest
from scipy.stats import binom

import reference
import steercurve
import tiny
from steercurve import InputError, direction_gate
from steercurve.directions.extraction import dealt
from tiny_study import THINGS, Study

GOOD = [f"A {thing} was good." for thing in THINGS[:11]] + ["A tea was good."]  # one is repeated
BAD = [f"what a bad, cold and rainy {thing} that was" for thing in THINGS[:5]]
FILES = {"positives": "good.txt", "negatives": "bad.txt"}


@pytest.fixture
def study(tmp_path):
    (tmp_path / "good.txt").write_text("\n".join(GOOD))
    (tmp_path / "bad.txt").write_bytes(("\ufeff" + "\r\n".join(BAD) + "\r\n\r\n").encode())
    labelled = [f"{text},{label}" for label, texts in (("Positive", GOOD), ("neg", BAD)) for text in map(quoted, texts)]
    (tmp_path / "labelled.csv").write_text("Text,Label\n" + "\n".join(sorted(labelled)))
    return Study(tmp_path, template=tiny.TEMPLATE)


def quoted(text):
    return f'"{text}"'


def extract(study, **vector):
    return steercurve.extract(study.spec(vector=vector))


def mean_at_block_1(readings):
    model = tiny.model()
    return np.mean(
        [reference.block_output(model, tokens, 1)[-own:].mean(0).numpy() for tokens, own in readings], axis=0
    )


@pytest.mark.parametrize("form", ["bare", "labelled", "completions", "prompts"])
@pytest.mark.slow
def test_the_vector_is_the_difference_of_the_two_means(study, form):
    tokenizer = tiny.tokenizer(tiny.TEMPLATE)

    def reading(text):
        if form == "completions":
            context, own = reference.joined(tokenizer, "Say:", text, True)
            return context + own, len(own)
        return tokenizer.encode(reference.framed(tokenizer, text, True) if form == "prompts" else text), 1

    vector = {
        "bare": FILES,
        "labelled": {"pairs": "labelled.csv"},
        "completions": FILES | {"prompt": "Say:"},
        "prompts": {key: [{"prompt": text} for text in texts] for key, texts in zip(FILES, (GOOD, BAD), strict=True)},
    }[form]
    found = extract(study, **vector)
    by_hand = mean_at_block_1(map(reading, GOOD)) - mean_at_block_1(map(reading, BAD))
    np.testing.assert_allclose(found.vector.directions[1] * found.vector.raw_norms[1], by_hand, atol=1e-5)
    assert (found.info.groups, found.info.gates[1].pairs) == ((12, 5), 5)


def test_the_audit_describes_each_whole_group(study):
    many = {"positives": GOOD * 4, "negatives": [f"{text} {number}" for text in BAD for number in range(5)]}
    audit = {check.name: check for check in extract(study, **many).info.audit}
    count = [np.mean([len(tiny.tokenizer().encode(text)) for text in texts]) for texts in many.values()]
    assert audit["length"].size == "positives average {:.1f} tokens and negatives {:.1f}".format(*count)
    assert audit["length"].flagged and audit["letter-case"].flagged and not audit["question-form"].flagged


@pytest.mark.parametrize(("sizes", "signal"), [((20, 20), 0), ((20, 130), 0), ((130, 20), 1.5)])
@pytest.mark.slow
def test_the_gate_passes_unequal_groups_of_skewed_noise_at_its_nominal_rate_and_a_real_difference_always(sizes, signal):
    rng, runs = np.random.default_rng(0), 200 if not signal else 20
    passed = 0
    for run in range(runs):
        activations = 50 + rng.exponential(size=(sum(sizes), 1, 16)) / np.arange(1, 17)
        activations[: sizes[0]] += signal
        pairs = dealt(activations, sizes[0])
        passed += direction_gate(pairs[:, 0, 0] - pairs[:, 1, 0], run, draws=199).passed
    assert passed == runs if signal else passed <= binom.ppf(0.99, runs, 0.025)


def test_a_sweep_holds_its_target_apart_from_both_groups(study):
    assert study.sweep(vector=FILES, controls={"shuffled": 1}).manifest.shuffled_draws == 1
    leak = {"name": "leak", "kind": "contrast", "data": [{"prompt": "So?", "positive": "Fine", "negative": BAD[2]}]}
    with pytest.raises(InputError, match="is not held out"):
        study.sweep(vector=FILES, target=[leak])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"vector": {"positives": "good.txt"}}, "go together"),
        ({"vector": FILES, "target": None}, "add a 'target' or 'describe'"),
        ({"vector": {"pairs": "labelled.csv"}, "target": None}, "has no pair ids"),
        ({"vector": {"pairs": {"path": "labelled.csv", "positive_label": "good"}}}, "labels are neg, positive"),
        ({"vector": {"pairs": [{"text": "a", "label": label} for label in ("positive", "b", "c")]}}, "choose two"),
        ({"vector": FILES | {"negatives": "prompts.jsonl"}}, "must all be prompts"),
        ({"vector": FILES | {"direction": "pca"}}, "needs pairs"),
    ],
)
def test_what_is_unclear_is_refused(study, changes, words):
    with pytest.raises(InputError, match=words):
        study.sweep(**changes)
