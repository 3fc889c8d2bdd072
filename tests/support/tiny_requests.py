"""Requests and interventions for the engine's tests, and the plain path's answers to them."""

import numpy as np

from steercurve.core.requests import Generate, Score
from steercurve.engine.edits import Intervention, Shift, Site
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from tiny_study import VECTOR

CONTEXT = tuple(range(5, 15))
SCORE = Score(CONTEXT, ((20, 21, 22), (23, 24, 25)))
REQUESTS = [SCORE, Score((7, 8), ((30,), (31, 32))), Score((0,), (CONTEXT,), (0,)), Generate(CONTEXT, 4)]


def steering(alpha, layers=(1,), mode="all"):
    return Intervention(tuple(Shift(Site(layer), np.roll(VECTOR, layer - 1) * alpha) for layer in layers), mode)


def numbers(responses):
    flat = [answer for row in responses for answer in row]
    return [
        x
        for answer in flat
        for x in ((*answer.logprobs, *answer.kl) if hasattr(answer, "kl") else (*answer.tokens, answer.logprob))
    ]


def plain(model, requests, interventions):
    return numbers(Engine(LanguageModel(model), shortcuts=()).answer(requests, interventions))
