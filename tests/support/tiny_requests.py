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
    flat = [one for row in responses for one in row]
    return [x for one in flat for x in ((*one.logprobs, *one.kl) if hasattr(one, "kl") else (*one.tokens, one.logprob))]


def plain(model, requests, interventions):
    return numbers(Engine(LanguageModel(model), shortcuts=()).answer(requests, interventions))
