"""Real sweeps of a model whose responses are planted, so that the right layer and alphas are known."""

import re
from dataclasses import dataclass, field, replace
from functools import cache
from unittest import mock
from zlib import crc32

import numpy as np

import steercurve
import tiny
from steercurve.core.requests import Generate, Generated, Scored
from steercurve.engine.engine import Engine
from steercurve.sources.file import FileSource
from steercurve.sweeps import stages
from steercurve.sweeps.search import Searcher
from synthetic import PASSED_GATE

ITEMS, WINDOWS, WINDOW_TOKENS = 32, 8, 4
DIRECTION = np.eye(tiny.WIDTH)[0]  # the vector's, at every layer
# Every request spells out the number of its item or window, and a digit is one token.
CONTRAST = [{"prompt": f"Item {item}", "positive": " good", "negative": " poor"} for item in range(ITEMS)]
PROMPTS = [{"prompt": row["prompt"]} for row in CONTRAST]
PROSE = [{"text": "".join(str(window) * WINDOW_TOKENS for window in range(WINDOWS))}]


@cache
def loaded():
    """The model itself only gives the unit of alpha, and a short context keeps that quick."""
    return {"model": tiny.model(num_hidden_layers=27, max_position_embeddings=16), "tokenizer": tiny.tokenizer()}


@cache
def _kind_and_number(request):
    if isinstance(request, Generate):
        kind, tokens = "text", request.context
    elif request.reference is None:
        kind, tokens = "contrast", request.context
    else:
        kind, tokens = "window", request.continuations[0][:1]
    return kind, int(re.search(r"\d+", loaded()["tokenizer"].decode(tokens))[0])


def first_number(text):
    return float(text.split()[0])


@dataclass
class World:
    """The vector's slope at a layer is drawn like a random direction's, plus what `slopes` plants there."""

    seed: int = 0
    layers: tuple = (3, 6, 10, 13, 16, 19, 23, 26)
    slopes: dict = field(default_factory=dict)  # nats per unit of alpha
    spread: float = 10.0
    cost: object = lambda layer, alpha: (2 + layer / 3) * alpha**2  # in log-perplexity, whatever alpha's sign
    shift: object = lambda layer: 0.0  # added to the vector's scores there, for each item
    shows: object = None  # with it there is a text target: by layer, the change in each answer's score
    loops: object = lambda layer: False  # whether the steered answers there repeat themselves
    unstable: tuple = ()  # the layers that fail the gate
    held_back: tuple = ()  # items that another target reports on
    spec: dict = field(default_factory=dict)  # changes to the sweep file

    def sweep(self):
        """Afterwards, `measured` lists each (eval, setting) that the search tried, in order."""
        self.measured = []
        real_fit = FileSource.fit

        def fit(*arguments):
            fitted = real_fit(*arguments)
            self._residual_norms = fitted.vector.residual_norms
            gates = {at: PASSED_GATE.model_copy(update={"passed": at not in self.unstable}) for at in self.layers}
            return replace(fitted, info=fitted.info.model_copy(update={"gates": gates}))

        with (
            mock.patch.object(Engine, "answer", self._answer),
            mock.patch.object(FileSource, "fit", fit),
            mock.patch.object(stages, "Searcher", self._watched_searcher),
        ):
            # A plain sweep has no shortcuts to check against the model's own responses.
            return steercurve.sweep(self._spec(), **self._loaded(), plain=True, cache=False, quiet=True)

    def _spec(self):
        targets = [{"name": "target", "kind": "contrast", "data": {"rows": CONTRAST}}]
        if self.shows:
            scorer = {"name": "shown", "function": first_number}
            targets.append({"name": "open", "kind": "generate", "data": {"rows": PROMPTS}, "scorers": [scorer]})
            targets[-1]["max_new_tokens"] = 8  # too few for the word salad check
        for item in self.held_back:  # a target of one item reports on that item
            targets.append({"name": f"other-{item}", "kind": "contrast", "data": {"rows": [CONTRAST[item]]}})
        prose = {"name": "prose", "kind": "perplexity", "data": {"rows": PROSE}}
        prose |= {"window": WINDOW_TOKENS, "max_tokens": WINDOWS * WINDOW_TOKENS}
        return {
            "vector": steercurve.SteeringVector.from_raw(dict.fromkeys(self.layers, DIRECTION)),
            "layers": "auto",
            "alphas": "auto",
            "target": targets,
            "capability": [prose],
            "probes": [],
            "controls": {"random": 1},
            "seed": self.seed,
            **self.spec,
        }

    def _watched_searcher(self, manifest, measure, held_back):
        def watched(settings, evals, title):
            self.measured += [(info.name, setting) for info in evals for setting in settings]
            return measure(settings, evals, title)

        return Searcher(manifest, watched, held_back)

    def _answer(self, requests, interventions):
        """In place of `Engine.answer`: responses by request, then by intervention."""
        planters = self._planters()
        pushes = list(map(self._push, interventions))
        asked = list(map(self._place, requests))
        planted = {kind: [planters[kind](*push) for push in pushes] for kind in dict(asked)}
        return [[responses[number] for responses in planted[kind]] for kind, number in asked]

    def _loaded(self):
        return loaded()

    def _place(self, request):
        return _kind_and_number(request)

    def _planters(self):
        return {"text": self._texts, "window": self._windows, "contrast": self._contrasts}

    def _push(self, intervention):
        """The layer, a name for the direction, and the alpha. A random direction is taken to start positive."""
        if not intervention.edits:
            return None, None, 0.0
        [shift] = intervention.edits
        layer, sign = shift.site.block, np.sign(shift.offset[0])
        strength = np.linalg.norm(shift.offset) / self._residual_norms[layer]
        direction = tuple(np.sign(sign * shift.offset).astype(int).tolist()) if shift.offset[1:].any() else "vector"
        return layer, direction, float(f"{sign * strength:.4g}")

    def _rng(self, *what):
        return np.random.default_rng([self.seed, crc32(repr(what).encode())])

    def _contrasts(self, layer, direction, alpha):
        leads = self._rng("items").normal(0, 2, ITEMS)  # of the positive answer, in nats
        if alpha:
            own = self._rng(direction, layer)
            slopes = own.normal(0, self.spread) + own.normal(0, 5, ITEMS)
            leads += alpha * slopes + self._rng(direction, layer, alpha).normal(0, 0.1, ITEMS)
        if direction == "vector":
            leads += alpha * self.slopes.get(layer, 0) + self.shift(layer)
        logprobs = -np.logaddexp(0, np.stack([-leads, leads], axis=1))
        return [Scored(tuple(pair)) for pair in logprobs.tolist()]

    def _windows(self, layer, direction, alpha):
        losses = np.full(WINDOWS, 3.0)  # nats a token
        if alpha:
            losses += self.cost(layer, alpha) * self._rng("windows", layer).normal(1, 0.2, WINDOWS)
        return [Scored((-WINDOW_TOKENS * loss,), kl=(0.0,)) for loss in losses.tolist()]

    def _texts(self, layer, direction, alpha):
        """An answer spells out its own score."""
        scores = self._rng("text", direction, layer, alpha).normal(0, 0.01, ITEMS)
        if direction == "vector":
            scores += self.shows(layer)
        repeats = 8 if alpha and self.loops(layer) else 1
        texts = [" ".join([f"{score:.3f}"] * repeats) for score in scores]
        return [Generated(tuple(loaded()["tokenizer"].encode(text)), True, -1.0) for text in texts]
