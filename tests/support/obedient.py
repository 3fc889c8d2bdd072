"""Stand-ins for a model that follows an instruction and a judge that can see it, since a random model does neither."""

import zlib

import tiny
from steercurve.core.requests import Generated
from steercurve.sweeps.answerer import Answerer

MARK = "Arr"


class MarkJudge:
    name = fingerprint = "mark"

    def __init__(self):
        self.asked = []

    def score(self, questions):
        self.asked += questions
        return ((question, float(MARK in question.answer)) for question in questions)


def answer(context, obeys):
    """Four in five of the answers under a system prompt have the mark. Every answer differs from every other."""
    number = zlib.crc32(context.encode())
    return f"{MARK if obeys(context) and number % 5 else 'Well'} it may be {number}"


def install(monkeypatch, obeys=lambda context: context.startswith("[system]") and "plainly" not in context):
    """The judge, with the contexts that the model is given in `contexts`."""
    judge, tokenizer = MarkJudge(), tiny.tokenizer()
    judge.contexts = []

    def generate(self, requests, title):
        judge.contexts += (contexts := [tokenizer.decode(request.context) for request in requests])
        return [Generated(tuple(tokenizer.encode(answer(context, obeys))), True, -1.0) for context in contexts]

    monkeypatch.setattr(Answerer, "generate", generate)
    monkeypatch.setattr("steercurve.sweeps.study.choose_judge", lambda *_: judge)
    return judge
