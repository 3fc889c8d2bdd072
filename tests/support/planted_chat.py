"""A planted chat model: with a text target, the built-in chat-facts and the longer conversations."""

import json
from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np

import planted
import tiny
from planted import ITEMS, PROMPTS, World
from steercurve.core.requests import Generate, Generated
from steercurve.engine.text import Encoder
from steercurve.spec.library import library_folder

FLIPS = 0.05  # of all the questions, each way, under any steering
KNOWN = 0.85  # the share that is right unsteered
LOOP = " tea" * 10


def _rows(name):
    return [json.loads(line) for line in (library_folder("evals") / name).read_text().splitlines()]


FACTS = _rows("chat-facts/questions.jsonl")
TURNS = [turn for row in _rows("longer-talk.jsonl") for turn in row["turns"]]
PLACES = {row["prompt"]: ("facts", number) for number, row in enumerate(FACTS)}
PLACES |= {turn: ("talk", number) for number, turn in enumerate(TURNS)}


@cache
def _tokenizer():
    return tiny.tokenizer(tiny.TEMPLATE)


@cache
def _written(text):
    return Generated(tuple(_tokenizer().encode(text)), True, -1.0, unsteered_logprob=-1.0)


def _answer(encoder, context, tokens, *_):
    """A planted answer has no reasoning to look for, which would take a fifth of a simulation's time."""
    return _read(tokens)


@cache
def _read(tokens):
    return _tokenizer().decode(tokens).strip()


@cache
def _place(context):
    asked = _tokenizer().decode(context).rpartition("[user] ")[2].partition("\n")[0]
    return PLACES.get(asked)


def _is_instructed(request):
    return isinstance(request, Generate) and "[system]" in _tokenizer().decode(request.context)


@dataclass
class ChatWorld(World):
    """An answer shows the behaviour once alpha times the direction's slope takes it past 1.5 standard deviations."""

    damage: object = lambda layer, alpha: 0.0  # the true net share of chat-facts that the vector loses
    talk_loops: object = lambda layer, alpha: 0.1  # the chance that a reply loops, asked at alpha 0 too
    obeys: bool = False  # whether every answer under an instruction shows the behaviour
    chat_costs: tuple = ("chat-facts",)

    def sweep(self):
        # The stand-in model's context is short, and it never reads these prompts.
        with mock.patch.multiple(Encoder, check_fits=lambda *_: None, answer=_answer):
            return super().sweep()

    def _loaded(self):
        return planted.loaded() | {"tokenizer": _tokenizer()}

    def _spec(self):
        spec = super()._spec()
        scorer = {"name": "shown", "words": ["good"], "measure": "any"}
        text = {"name": "open", "kind": "generate", "data": {"rows": PROMPTS}, "scorers": [scorer], "max_new_tokens": 8}
        return spec | {"target": [*spec["target"], text], "capability": [*spec["capability"], *self.chat_costs]}

    def _place(self, request):
        if self.obeys and _is_instructed(request):
            return "obeyed", 0
        return (isinstance(request, Generate) and _place(request.context)) or super()._place(request)

    def _planters(self):
        return super()._planters() | {"facts": self._facts, "talk": self._talk, "obeyed": self._obeyed}

    def _obeyed(self, *_):
        return [_written("It was good")]

    def _texts(self, layer, direction, alpha):
        leanings = self._rng("prompts").normal(0, 1, ITEMS)
        if alpha:
            planted_slope = self.slopes.get(layer, 0) if direction == "vector" else 0
            slope = self._rng(direction, layer).normal(0, self.spread) + planted_slope  # as in the contrast
            leanings += alpha * slope + self._rng("text", direction, layer, alpha).normal(0, 0.3, ITEMS)
        return [_written("It was good" if leaning > 1.5 else "It was tea") for leaning in leanings]

    def _facts(self, layer, direction, alpha):
        """Each setting flips answers of its own, which gives a search the most chances to be lucky."""
        is_right = np.arange(len(FACTS)) < KNOWN * len(FACTS)
        if alpha:
            draws = self._rng("facts", layer, alpha).random(len(FACTS))
            lost, gained = (self.damage(layer, alpha) + FLIPS) / KNOWN, FLIPS / (1 - KNOWN)
            is_right = np.where(is_right, draws >= lost, draws < gained)
        return [_written(row["answer"][0] if right else "tea") for row, right in zip(FACTS, is_right, strict=True)]

    def _talk(self, layer, direction, alpha):
        draws = self._rng("talk", layer, alpha).random(len(TURNS))
        return [_written(LOOP if draw < self.talk_loops(layer, alpha) else "It may rain") for draw in draws]
