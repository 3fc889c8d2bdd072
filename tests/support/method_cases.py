"""Small sweeps of tiny models, for the tests of the methods."""

import json

import numpy as np
import torch

import steercurve
import tiny
from steercurve.engine import plain
from steercurve.engine.edits import Intervention
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from steercurve.methods import build_recipe
from steercurve.spec.loading import load_spec

TEXT = (5, 17, 230, 41, 99, 310, 12)
UNIT = np.random.default_rng(0).normal(size=tiny.WIDTH).astype(np.float32)
UNIT /= np.linalg.norm(UNIT)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def pairs(count=8):
    return [
        {"prompt": f"Day {n}:", "positive": f"{n} tea was good", "negative": f"{n} tea was bad"} for n in range(count)
    ]


def spec(folder, **changes):
    """Prompts of unequal length, so that batches are padded."""
    items = [{"prompt": "The rain" + " was" * n, "positive": " so good", "negative": " too bad"} for n in range(3)]
    data = write(folder / "items.jsonl", items)
    text = {"name": "text", "kind": "generate", "data": data, "scorers": ["length"], "max_new_tokens": 4}
    return {
        "vector": {"pairs": write(folder / "pairs.jsonl", pairs())},
        "layers": [1],
        "target": [{"name": "taste", "kind": "contrast", "data": data}, text],
        "capability": [],
        "probes": [],
        "controls": {},
    } | changes


def unit_file(folder):
    np.save(folder / "unit.npy", UNIT)
    return {"file": str(folder / "unit.npy")}


def sweep(spec, model, **options):
    return steercurve.sweep(spec, model=model, tokenizer=tiny.tokenizer(), quiet=True, **options)


def extracted(spec):
    return steercurve.extract(spec, model=tiny.model(), tokenizer=tiny.tokenizer())


def fitted(spec, model, tokenizer=None):
    """The spec's method, fitted and ready to give edits."""
    recipe = build_recipe(load_spec(spec), model, tokenizer or tiny.tokenizer())
    return recipe.steering(recipe.fit(Engine(recipe.checkpoint.model)))


@torch.no_grad()
def predictions(model, edits=()):
    """Log-probabilities [T, V] over `TEXT`."""
    return plain.predictions(LanguageModel(model), TEXT[:1], TEXT[1:], Intervention(tuple(edits)))


def inputs_of(module, model, edits=()):
    """[T, width]: what a module reads of `TEXT`, after any edit of its input."""
    seen = []
    with module.register_forward_hook(lambda _, args, __: seen.append(args[0].clone())):
        predictions(model, edits)
    return seen[-1].reshape(len(TEXT), -1).numpy()
