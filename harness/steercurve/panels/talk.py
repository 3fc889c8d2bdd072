"""The longer conversations that a setting must hold up in, before it is recommended."""

from collections.abc import Callable

from steercurve.data.load import load_prompts
from steercurve.panels.base import EvalSetup
from steercurve.panels.generate import Generation
from steercurve.spec.library import LocatedEval, library_folder
from steercurve.spec.sections import EvalSpec

TALK_NAME = "longer-talk"
REPLY_TOKENS = 128


def longer_talk(set_up: Callable[[LocatedEval], EvalSetup]) -> Generation:
    """Only its faults decide anything."""
    folder = library_folder("evals")
    keys = {"name": TALK_NAME, "kind": "generate", "data": f"{TALK_NAME}.jsonl", "scorers": ["length"]}
    spec = EvalSpec.model_validate(keys | {"max_new_tokens": REPLY_TOKENS, "chat_template": True})
    assert spec.data is not None
    located = LocatedEval(TALK_NAME, spec, folder, (TALK_NAME,), inherits_length=True)
    return Generation(set_up(located), load_prompts(spec.data, folder))
