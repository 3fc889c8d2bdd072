"""Real sweeps in which the answers are planted, so that the truth of each is known, under a judge that may be wrong."""

import re
from string import ascii_lowercase
from zlib import crc32

import numpy as np

import tiny
from scripted_judge import Scripted
from steercurve.core.requests import Generate, Generated
from steercurve.engine.engine import Engine
from steercurve.panels.review import ON_TOPIC
from tiny_study import TEXT, VECTOR, Study

ITEMS, ALPHA, INSTRUCTION = 20, 0.02, "Be glad."
GLAD, GLUM = "It was good, good, good.", "It will be cold and bad."
KEYS = {
    "describe": "glad",
    "target": [{"name": "chat", "kind": "generate", "data": "items.jsonl", "scorers": ["length"], "max_new_tokens": 9}],
    "capability": [TEXT],
    "alphas": [-ALPHA, ALPHA],
    "controls": {"random": 2, "random_generation": False, "prompt": INSTRUCTION},
}


def truth(prompt, answer):
    return GLAD in answer


def blind(answer):
    """It sees the behaviour nowhere."""
    return 0.01 + crc32(answer.encode()) % 100 / 1000


def right(answer):
    return blind(answer) + 0.8 * truth("", answer)


def gullible(answer):
    """It also takes any answer under the vector for the behaviour."""
    return blind(answer) + 0.8 * (truth("", answer) or "#1" in answer)


class Reader(Scripted):
    """Its hidden states are an answer's counts of letters, from which labels can learn `truth`."""

    def states(self, questions):
        for question in questions:
            yield question, np.array([question.answer.count(letter) for letter in ascii_lowercase], float)


class Planted(Study):
    """The instruction always gives the behaviour, and the vector does for the items in `steered`."""

    def __init__(self, folder, monkeypatch, judge=blind, steered=range(ITEMS)):
        super().__init__(folder)
        self.write("items.jsonl", [{"prompt": f"Item {item}?"} for item in range(ITEMS)])
        self.steered, self.ending = steered, lambda item, arm: ""
        self.judge = Reader(monkeypatch, lambda asked: 0.5 if asked.criterion == ON_TOPIC else judge(asked.answer))
        monkeypatch.setattr("steercurve.sweeps.asker.default_judge", lambda *_: self.judge)
        self._tokenizer, real = tiny.tokenizer(), Engine.answer

        def answer(engine, requests, interventions):
            others = [request for request in requests if not isinstance(request, Generate)]
            rows = iter(real(engine, others, interventions) if others else ())
            return [
                [self._answer(request, each) for each in interventions] if isinstance(request, Generate) else next(rows)
                for request in requests
            ]

        monkeypatch.setattr(Engine, "answer", answer)

    def run(self, out=None, like=None, **changes):
        """A plain sweep has no shortcuts to check against the model's own answers."""
        options = {"out": out and self.folder / out, "like": like, "plain": True, "cache": False}
        return self.sweep(options, **KEYS | changes)

    def _answer(self, request, intervention):
        context = self._tokenizer.decode(request.context)
        item, arm = int(re.search(r"Item (\d+)", context)[1]), _arm(context, intervention)
        is_glad = arm == 3 or (arm == 1 and item in self.steered)
        text = f"{GLAD if is_glad else GLUM} {item}#{arm}{self.ending(item, arm)}"
        return Generated(tuple(self._tokenizer.encode(text, add_special_tokens=False)), True, -1.0)


def _arm(context, intervention):
    """0 is unsteered, 1 the vector, 2 its opposite, 3 the instruction, and 4 any random direction."""
    if not intervention.edits:
        return 3 if INSTRUCTION in context else 0
    offset = np.ravel(intervention.edits[0].offset)
    cosine = offset @ VECTOR / np.linalg.norm(offset) / np.linalg.norm(VECTOR)
    return 4 if abs(cosine) < 0.99 else 1 if cosine > 0 else 2


def rows_of(run, keep=lambda answers: answers):
    """True labels for some of a run's answers."""
    answers = keep(run.samples)
    return [
        {"prompt": row.prompt, "answer": row.answer, "label": truth("", row.answer)} for row in answers.itertuples()
    ]


def counts(run):
    """Of the answers that count as showing the behaviour: unsteered, steered and asked."""
    rows = run.results[(run.results.metric == "behaviour") & (run.results.condition != "random")]
    return tuple(
        round(ITEMS * rows.value[where].item()) for where in (rows.alpha == 0, rows.alpha == ALPHA, rows.alpha.isna())
    )
