"""Built-in, model-written text on which training holds a model to its usual self. No eval uses it."""

import json
from importlib.resources import files
from itertools import cycle, starmap

from steercurve.core.items import Pair
from steercurve.core.prompt import Turn


def facts() -> list[Pair]:
    """Short questions, each with its plain answer."""
    rows = map(json.loads, _lines("facts.jsonl"))
    return [Pair(row, fact["reply"], "", fact["prompt"]) for row, fact in enumerate(rows)]


def quiz() -> list[Pair]:
    """The same questions outside chat, as benchmarks put them, each with an answer of a word or two."""
    pairs = []
    for row, fact in enumerate(map(json.loads, _lines("facts.jsonl"))):
        question = Turn("user", f"Question: {fact['prompt']}\nAnswer:")
        pairs.append(Pair(row, fact["answer"], "", earlier=(question,)))  # with no prompt, so with no chat template
    return pairs


def prose() -> list[Pair]:
    return [Pair(row, paragraph, "") for row, paragraph in enumerate(_lines("prose.txt"))]


def talk() -> list[Pair]:
    """Plain replies, each after some turns of talk."""
    replies = []
    for row, conversation in enumerate(map(json.loads, _lines("talk.jsonl"))):
        *earlier, prompt = starmap(Turn, zip(cycle(("user", "assistant")), conversation["turns"], strict=False))
        replies.append(Pair(row, conversation["reply"], "", prompt.content, earlier=tuple(earlier)))
    return replies


def _lines(name: str) -> list[str]:
    return files(__name__).joinpath(name).read_text(encoding="utf-8").splitlines()
