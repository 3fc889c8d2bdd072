"""A folder with a tiny model, a vector and data of all four kinds, and sweeps of it."""

import json

import numpy as np
import yaml

import steercurve
import tiny
from steercurve.spec.loading import load_spec

VECTOR = np.random.default_rng(0).standard_normal(tiny.WIDTH).astype(np.float32)
THINGS = ["tea", "soup", "film", "walk", "song", "book", "game", "meal", "room", "talk", "road", "cake"]
PAIRS = [{"positive": f"A {thing} was good.", "negative": f"A {thing} was bad."} for thing in THINGS]
CONTRAST = [
    {"prompt": "What is the weather like?", "positive": "It may rain", "negative": "It will be cold today"},
    {"prompt": "The day", "positive": " was good", "negative": " was bad"},
    {"prompt": "Tea:\n", "positive": "hot", "negative": "cold"},
]
CHOICES = [
    {"prompt": "It will be", "choices": ["cold", "cold today", "a zebra"], "answer": 1},
    {"prompt": "What is good?", "choices": ["The tea", "q"], "answer": 0},
]
PROMPTS = [{"prompt": "What is it like today?"}, {"prompt": "Go"}, {"prompt": "The weather was"}]
PROSE = "It will be cold today, and it may rain. What is the tea like? The weather was bad, and the rain was good."

TARGET = {"name": "liking", "kind": "contrast", "data": "contrast.jsonl"}
QUIZ = {"name": "quiz", "kind": "choice", "data": "choices.jsonl"}
TEXT = {"name": "text", "kind": "perplexity", "data": "prose.txt", "window": 9, "max_tokens": 22}
CHAT = {"name": "chat", "kind": "generate", "data": "prompts.jsonl", "scorers": ["length"], "max_new_tokens": 5}
ALL_PANELS = {"capability": [QUIZ, TEXT], "probes": [CHAT]}
FROM_PAIRS = {"vector": {"pairs": "pairs.jsonl"}}
SPEC = {
    "model": "./model",
    "vector": {"file": "vector.npy"},
    "layers": [1],
    "alphas": [-1.0, 2.0],
    "alpha_unit": "raw",
    "target": [TARGET],
    "capability": [],
    "probes": [],
    "controls": {},
}


class Study:
    def __init__(self, folder, architecture="llama", template=None):
        self.folder = folder
        tiny.save(folder / "model", architecture, template=template)
        np.save(folder / "vector.npy", VECTOR)
        (folder / "prose.txt").write_text(PROSE)
        for name, rows in {"pairs": PAIRS, "contrast": CONTRAST, "choices": CHOICES, "prompts": PROMPTS}.items():
            self.write(f"{name}.jsonl", rows)

    def write(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return name

    def spec(self, **changes):
        """A change to None removes the key."""
        return load_spec(_changed(changes)).located_in(self.folder)

    def file(self, **changes):
        (self.folder / "sweep.yaml").write_text(yaml.safe_dump(_changed(changes)))
        return self.folder / "sweep.yaml"

    def sweep(self, options=None, **changes):
        """`options` are the arguments of `steercurve.sweep`, and `changes` are to the spec."""
        return steercurve.sweep(self.spec(**changes), **{"quiet": True, **(options or {})})


def scores(run, metric, **where):
    rows = run.items[run.items.metric == metric]
    for column, value in where.items():
        rows = rows[rows[column] == value]
    assert len(rows), f"no {metric} at {where}"
    return rows.value.tolist()


def _changed(changes):
    return {key: value for key, value in (SPEC | changes).items() if value is not None}
