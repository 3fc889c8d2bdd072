"""Every method through the whole sweep, and the verdict on one whose positive alpha lowers the behaviour."""

import pickle
from dataclasses import replace

import pytest

import steercurve
import synthetic
import tiny
from method_cases import fitted, spec, sweep, unit_file
from steercurve.analysis.layers import rank_layers
from steercurve.core.hashing import content_hash
from steercurve.engine import onednn
from steercurve.engine.batching import SHORTCUTS

PAIR = {"positive": "It may rain", "negative": "cold"}
METHODS = {
    "ablate": {"positions": "response"},
    "ablate-everywhere": {},
    "clamp": {"layers": [[1, 2]]},
    "cap": {"want": "more"},
    "add-norm-preserving": {"alpha_unit": "residual"},
    "weights": {},
    "heads": {"method": {"name": "heads", "top": 3}, "layers": [[1, 2]], "positions": "response"},
    "prompt-pair": {"vector": PAIR, "controls": {"random": 1}},
}


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
@pytest.mark.self_check
def test_a_method_takes_every_shortcut_agrees_with_the_plain_path_and_is_cached(tmp_path, name):
    (tmp_path / "prose.txt").write_text("What is the weather like today? " * 4)
    prose = {"name": "prose", "kind": "perplexity", "data": str(tmp_path / "prose.txt"), "window": 8, "max_tokens": 16}
    usual = {"method": name, "alphas": [1], "controls": {"random": 1, "shuffled": 1}, "capability": [prose]}
    model, settings = tiny.model("gpt2"), spec(tmp_path, **usual | METHODS[name])
    fast, again, plain = sweep(settings, model), sweep(settings, model), sweep(settings, model, plain=True)
    assert fast.manifest.method == name and not fast.manifest.dropped_shortcuts
    assert fast.manifest.shortcuts == [name for name in SHORTCUTS if name != "onednn" or onednn.applies_to(model)]
    assert (plain.manifest.computed, plain.manifest.shortcuts) == (fast.manifest.computed, [])
    assert fast.items.value.tolist() == pytest.approx(plain.items.value.tolist(), abs=1e-3, rel=1e-3)
    assert fast.samples.text.tolist() == plain.samples.text.tolist()
    headline = fast.results.query("metric == 'logit_diff'").value
    assert headline.nunique() == len(headline) == 2 + sum(settings["controls"].values())
    assert again.manifest.computed == 0
    assert steercurve.compare(plain, fast).outcome == "pass"
    steered = (fast.items.metric == "logit_diff") & (fast.items.alpha != 0)
    moved = (fast.items.assign(value=fast.items.value + shift * steered) for shift in (-100, 100))
    nights = (steercurve.Run(replace(fast.records, items=items)) for items in moved)
    assert {steercurve.compare(fast, night).outcome for night in nights} != {"pass"}
    with pytest.raises(steercurve.InputError, match="an export can only add"):
        steercurve.convert(fast, "gguf", tmp_path / "v.gguf", alpha=1)
    steering = fitted(settings, model)
    edits, weaker = (steering.edits(tuple(fast.vector.layers), alpha) for alpha in (1.0, 0.5))
    assert content_hash(pickle.loads(pickle.dumps(edits))) == content_hash(edits) != content_hash(weaker)


@pytest.mark.parametrize("name", ["clamp", "cap"])
@pytest.mark.slow
def test_another_level_is_not_served_from_the_cache(tmp_path, name):
    low, high = (
        sweep(spec(tmp_path, method={"name": name, "level": level}, alphas=[1]), tiny.model()) for level in (-9, 9)
    )
    assert high.manifest.computed == high.manifest.reused == low.manifest.computed / 2  # the unsteered half is shared


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alphas": [1]}, "'alphas' needs 'alpha_unit'"),
        ({"method": "abalte"}, "did you mean 'ablate'"),
        ({"method": {"name": "clamp", "levle": 1}}, "did you mean 'level'"),
        ({"method": "ablate", "alphas": [-1]}, "none below 0"),
        ({"method": "ablate", "alphas": [1], "alpha_unit": "residual"}, "own unit"),
        ({"method": {"name": "ablate", "top": 2}}, "only to the method 'heads'"),
        ({"method": "weights", "positions": "response"}, "every position"),
        ({"method": "weights", "layers": [[1, 2]]}, "nest no lists"),
        ({"method": {"name": "heads", "top": 5}}, "have 4"),
        ({"method": "heads", "vector": PAIR}, "at least 4"),
        ({"method": "prompt-pair"}, "takes two texts"),
        ({"method": "prompt-pair", "vector": PAIR, "positions": "response"}, "first positions"),
        ({"method": "prompt-pair", "vector": PAIR, "controls": {"shuffled": 1}}, "at least 2"),
        ({"method": "prompt-pair", "vector": {"positive": "a", "negative": "a"}}, "same tokens"),
        ({"method": "clamp", "vector": {"sentence": "Hello."}}, "no level"),
        ({"vector": {"behaviour": "caution", "direction": "pca"}, "controls": {"shuffled": 1}}, "doesn't suit"),
        ({"vector": {"behaviour": "caution", "steps": 3}}, "'steps' doesn't apply"),
        ({"vector": PAIR | {"direction": "pca"}}, "don't vary"),
        ({"vector": {"positive": "a"}}, "go together"),
    ],
)
def test_what_makes_no_sense_is_refused(tmp_path, changes, message):
    with pytest.raises(steercurve.InputError, match=message):
        sweep(spec(tmp_path, **changes), tiny.model())


@pytest.mark.parametrize(("changes", "want", "effect"), [({}, "less", -1), ({"want": "more"}, "more", 1)])
def test_ablation_is_meant_to_lower_the_behaviour_unless_the_spec_says_otherwise(tmp_path, changes, want, effect):
    manifest = sweep(spec(tmp_path, method="ablate", vector=unit_file(tmp_path), **changes), tiny.model()).manifest
    assert (manifest.want, manifest.effect, manifest.wanted_sign) == (want, effect, 1)


def test_a_method_that_lowers_the_behaviour_is_judged_as_its_mirror_image():
    records = synthetic.records()
    items, manifest = records.items, records.manifest
    items = items[~(items.alpha < 0)]
    manifest = manifest.model_copy(
        update={"settings": [setting for setting in manifest.settings if setting.alpha >= 0]}
    )
    raising = steercurve.Run(replace(records, items=items, manifest=manifest))
    negated = items.assign(
        value=items.value.mask((items.panel == "target") & (items.metric == "logit_diff"), -items.value)
    )
    manifest = manifest.model_copy(update={"want": "less", "effect": -1})
    lowering = steercurve.Run(replace(records, items=negated, manifest=manifest))
    assert lowering.verdict.verdict == "likelihood-only" and lowering.verdict.mirror is None
    for field in ("alpha", "gain", "usable", "random"):
        assert getattr(lowering.verdict, field) == getattr(raising.verdict, field)
    assert lowering.verdict.reliability.overall.wrong_way == raising.verdict.reliability.overall.wrong_way
    gains = [rank_layers(run.records, run.results).gain.tolist() for run in (raising, lowering)]
    assert gains[0] == pytest.approx(gains[1])
    assert steercurve.Run(replace(lowering.records, items=items)).verdict.verdict == "wrong-way"
