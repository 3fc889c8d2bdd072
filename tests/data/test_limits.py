"""A count that would never finish is refused at once, with its limit."""

from pathlib import Path

import pytest

from steercurve import InputError
from steercurve.core.data_source import DataSource
from steercurve.core.items import PromptItem
from steercurve.data.load import load_prompts
from steercurve.panels.dialogue import steps_of
from steercurve.sources import checked_keys
from steercurve.spec.loading import load_spec

PART = {"file": "a.npy"}
CHAT = {"name": "chat", "kind": "generate", "data": "a.txt", "scorers": ["length"], "temperature": 1}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": [CHAT | {"samples": 10**8}]}, "samples: .* 10000$"),
        ({"target": [CHAT | {"max_new_tokens": 10**8}]}, "max_new_tokens: .* 200000$"),
        ({"target": [{"use": "prose", "max_tokens": 10**12}]}, "max_tokens: .* 10000000$"),
        ({"vector": {"instruction": "Rhyme.", "max_new_tokens": 10**8}}, "max_new_tokens: .* 200000$"),
        ({"vector": {"sentence": "Tea.", "steps": 10**8}}, "steps: .* 100000$"),
        ({"vector": {"sum": [PART] * 3000}}, "3,000 parts, and the limit is 50"),
        ({"vector": {"sum": [{"sum": [PART] * 40}] * 40}}, "1,600 parts, and the limit is 50"),
    ],
)
def test_a_count_in_the_sweep_file_has_a_limit(keys, message):
    with pytest.raises(InputError, match=message):
        checked_keys(load_spec({"vector": PART} | keys))


@pytest.mark.parametrize(
    ("column", "turn", "limit"), [("turns", "Go on.", 100), ("messages", {"role": "user", "content": "Go on."}, 1000)]
)
def test_a_conversation_has_a_limit(column, turn, limit):
    [item] = load_prompts(DataSource(rows=[{column: [turn] * limit}]), Path()).items
    assert len(item.turns + item.later) == limit
    with pytest.raises(InputError, match=f"20,000 turns, and the limit is {limit:,}"):
        load_prompts(DataSource(rows=[{column: [turn] * 20_000}]), Path())


def test_prompts_samples_and_turns_have_a_limit_together():
    items = [PromptItem(row, "Tea?", later=("Go on.",)) for row in range(13)]
    with pytest.raises(InputError, match=r"260,000 answers .* the limit is 250,000"):
        steps_of(items, 10_000)
