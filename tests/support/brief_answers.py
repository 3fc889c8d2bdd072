"""A random model never ends an answer, and a tiny tokenizer makes a token of almost every letter of a prompt."""

from dataclasses import replace

from steercurve.core.requests import Generate
from steercurve.engine.engine import Engine

CONTEXT_TOKENS = 32


def install(monkeypatch, tokens=2):
    """The engine reads only the end of a prompt, and cuts answers off after `tokens`. Training takes two steps."""
    answer = Engine.answer

    def shortened(request):
        request = replace(request, context=request.context[-CONTEXT_TOKENS:])
        if isinstance(request, Generate):
            return replace(request, max_new_tokens=min(request.max_new_tokens, tokens))
        return request

    def answer_briefly(engine, requests, interventions):
        return answer(engine, list(map(shortened, requests)), interventions)

    monkeypatch.setattr(Engine, "answer", answer_briefly)
    monkeypatch.setattr("steercurve.sweeps.training.STEPS", 2)
