"""The text target that `describe` gives a sweep."""

from dataclasses import replace
from pathlib import Path

from steercurve.core.items import ContrastItem, ItemSet, PromptItem
from steercurve.core.source import DataSource
from steercurve.data.heldout import Origins, text_key
from steercurve.data.load import load_prompts
from steercurve.data.selection import sample
from steercurve.directions.audit import answer_label
from steercurve.spec.library import LocatedEval
from steercurve.spec.sections import EvalSpec, ScorerSpec

EVAL_NAME, SCORER_NAME = "answers", "described"
OPEN_PROMPTS = DataSource(path=Path(__file__).with_name("open_prompts.jsonl"))  # model-written
FEWEST_OWN, MOST_OWN = 16, 48  # prompts


def with_description(located: LocatedEval, description: str) -> LocatedEval:
    """A generate eval whose first scorer looks for the description."""
    scorers = located.spec.scorers
    first = next((one for one in scorers if one.judge == description), ScorerSpec(judge=description, name=SCORER_NAME))
    rest = [one for one in scorers if one is not first]
    return replace(located, spec=located.spec.model_copy(update={"scorers": [first, *rest]}))


def described_eval(description: str, folder: Path) -> LocatedEval:
    scorers = [ScorerSpec(judge=description, name=SCORER_NAME)]
    spec = EvalSpec(name=EVAL_NAME, kind="generate", data=OPEN_PROMPTS, scorers=scorers)
    return LocatedEval(EVAL_NAME, spec, folder, (EVAL_NAME,))


def described_prompts(held_out: list[ItemSet[ContrastItem]], origins: Origins, seed: int) -> ItemSet[PromptItem]:
    """The sweep's own held-out prompts if it has enough that invite prose, and otherwise open ones that are new."""
    for items in held_out:
        rows = {one.prompt: one.row for one in items.items if not answer_label(one.positive, one.negatives)}
        if len(rows) >= FEWEST_OWN:
            return ItemSet(items.source, sample([PromptItem(row, text) for text, row in rows.items()], MOST_OWN, seed))
    shipped = load_prompts(OPEN_PROMPTS, Path()).items
    return ItemSet("the built-in open prompts", tuple(one for one in shipped if text_key(one.prompt) not in origins))
