"""How a generate eval asks: of each prompt several samples, and of each sample every turn."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ItemSet, PromptItem
from steercurve.core.prompt import Prompt, Turn
from steercurve.core.requests import Generate, Generated, Request, Score, Tokens
from steercurve.engine.text import BLANK_LINE
from steercurve.panels.base import EvalSetup, PromptedEval
from steercurve.panels.coherence import FEWEST_TOKENS
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.scorers.correctness import settling_texts
from steercurve.panels.scorers.scorer import Answer

MOST_ANSWERS = 250_000  # for one setting; they are all held in memory


@dataclass(frozen=True)
class Step:
    """One reply that is asked for."""

    item: PromptItem  # with the user's turns so far, and none of the model's replies
    number: int  # (row * samples + sample) * most turns + turn
    turn: int  # from 0
    first: int  # the index of its conversation's first step
    previous: int | None  # and of the step whose reply it follows


def steps_of(items: Sequence[PromptItem], samples: int) -> list[Step]:
    """In order of turn, so that each step comes after the one that it needs."""
    answers = samples * sum(1 + len(item.later) for item in items)
    if answers > MOST_ANSWERS:
        raise InputError(
            f"{len(items):,} prompts with their samples and turns make {answers:,} answers for each setting, "
            f"and the limit is {MOST_ANSWERS:,}; lower the eval's 'limit' or 'samples'"
        )
    turns = 1 + max(len(item.later) for item in items)
    copies = [(item, item.row * samples + sample) for item in items for sample in range(samples)]
    steps = [Step(item, number * turns, 0, index, None) for index, (item, number) in enumerate(copies)]
    for index, step in enumerate(steps):  # which grows
        if later := step.item.later:
            earlier = (*step.item.earlier, Turn("user", step.item.prompt))
            item = replace(step.item, prompt=later[0], earlier=earlier, later=later[1:])
            steps.append(Step(item, step.number + 1, step.turn + 1, step.first, index))
    return steps


class Dialogue(PromptedEval[PromptItem]):
    """The half of a generate eval that makes requests and reads the responses as text. Each step is an item."""

    too_long = "shorten it, or lower 'max_new_tokens'"

    def __init__(self, setup: EvalSetup, items: ItemSet[PromptItem], examples: Prompt = ()) -> None:
        self.steps = steps_of(items.items, setup.located.spec.samples)
        super().__init__(setup, ItemSet(items.source, tuple(step.item for step in self.steps)), examples)
        # The turns of a conversation depend on each other, so they are resampled together.
        self.cases = [
            replace(case, row=step.number, group=self.cases[step.first].group)
            for case, step in zip(self.cases, self.steps, strict=True)
        ]
        self.turns = self.steps[-1].turn + 1
        self.is_chat_cost = self.spec.budget == "chat" and self.panel == "capability"
        # In a chat cost, word salad is a wrong answer already, and looking for it would add a third to the work.
        self.looks_for_salad = not self.is_chat_cost
        self.stops = self._stop_strings()
        self.token_limit = self._token_limit()
        self._seeds = _sampling_seeds(self.items, setup.seed)
        self._context = cache(partial(self.encoder.context, templated=self.templated))

    def requests(self, instruction: str | None) -> Sequence[Request]:
        """The first turns. Later ones must fit even if every reply before them is as long as it may be."""
        for index, prompt in enumerate(self._prompts(instruction, lambda *_: ".")):
            step = self.steps[index]
            self.checked(step.item, self._request(index, prompt, instruction), step.turn * self.spec.max_new_tokens)
        return self.follow_ups(instruction, [])

    def first_requests(self) -> Sequence[Request]:
        first_turns = self.requests(None)
        return [first_turns[step.first] for step in self.steps]

    def follow_ups(self, instruction: str | None, responses: Sequence[Generated]) -> Sequence[Request]:
        if len(responses) == len(self.steps):
            return []
        prompts = self._prompts(instruction, partial(self._reply, responses))
        return [
            self.checked(self.items[index], self._request(index, prompts[index], instruction))
            for index in range(len(responses), len(prompts))
        ]

    def answers(self, responses: Sequence[Generated]) -> list[Answer]:
        """What scorers see. An invalid generation's is blank, so that nothing is spent on it."""
        answers = []
        for item, context, response in zip(self.items, self._contexts(responses), responses, strict=True):
            text, tokens = ("", ()) if math.isnan(response.logprob) else self._answer(context, response)
            answers.append(Answer(item.subject, text, len(tokens), item.cells, item.accepted))
        return answers

    def exchanges(self, answers: Sequence[Answer]) -> list[Exchange]:
        """What judges see: each answer behind its conversation, without the instruction or the worked examples."""
        exchanges: list[Exchange] = []
        for step, answer in zip(self.steps, answers, strict=True):
            turns = step.item.turns
            if step.previous is not None:
                before = exchanges[step.previous]
                turns = (*before.turns, Turn("assistant", before.answer), turns[-1])
            exchanges.append(Exchange.of(turns, answer.text))
        return exchanges

    def spans(self, responses: Sequence[Generated]) -> list[list[Answer] | None]:
        """Each answer in whole pieces of `span` tokens. None for an invalid one, and where the eval has no `span`."""
        size = self.spec.span
        spans: list[list[Answer] | None] = []
        for item, context, response in zip(self.items, self._contexts(responses), responses, strict=True):
            if size is None or math.isnan(response.logprob):
                spans.append(None)
                continue
            _, tokens = self._answer(context, response)
            texts = (self.encoder.text(tokens[end - size : end]).strip() for end in range(size, len(tokens) + 1, size))
            spans.append([Answer(item.subject, text, size, item.cells, item.accepted) for text in texts])
        return spans

    def as_scored(self, responses: Sequence[Generated]) -> list[Score]:
        """Requests for the likelihood of each generation, after its prompt alone."""
        return [
            Score(context, (() if math.isnan(response.logprob) else response.tokens,))
            for context, response in zip(self._contexts(responses), responses, strict=True)
        ]

    def still_reasoning(self, responses: Sequence[Generated]) -> list[bool]:
        """Which generations ran out of tokens before the answer began."""
        if not self.encoder.may_reason:
            return [False] * len(responses)
        return [
            not response.finished and self.encoder.answer(context, response.tokens, self.templated) is None
            for context, response in zip(self._contexts(responses), responses, strict=True)
        ]

    def _stop_strings(self) -> tuple[str, ...]:
        if self.spec.stop is not None:
            return tuple(self.spec.stop)
        # Left alone, a model goes on from bare examples to invent the next one.
        worked_answers = self.examples[1::2]
        if self.examples and not self.templated and not any(BLANK_LINE in turn.content for turn in worked_answers):
            return (BLANK_LINE,)
        return ()

    def _settling(self, item: PromptItem) -> tuple[str, ...]:
        """A chat cost's answer ends once it is right, which changes no mark and saves about half of the work."""
        is_settled = self.spec.budget == "chat" and all(scorer.answer == "contains" for scorer in self.spec.scorers)
        return settling_texts(item.accepted) if is_settled and self.templated and self.spec.stop is None else ()

    def is_whole(self, item: PromptItem, response: Generated) -> bool:
        """Whether the model had no more to say."""
        text = self.encoder.text(response.tokens)
        return response.finished and not any(settling in text for settling in self._settling(item))

    def _token_limit(self) -> int:
        """A length that the sweep file doesn't set is the answer's, and reasoning comes on top of it."""
        is_default = self.setup.located.inherits_length or "max_new_tokens" not in self.spec.model_fields_set
        if is_default and self.templated and self.encoder.thinks:
            return self.encoder.with_room(self.spec.max_new_tokens)
        return self.spec.max_new_tokens

    def _request(self, index: int, prompt: Prompt, instruction: str | None) -> Generate:
        spec = self.spec
        sampling = (spec.temperature, spec.top_p, self._seeds[index]) if spec.temperature else ()
        settling = self._settling(self.items[index])
        # A stop string in the reasoning ends nothing.
        after_reasoning = self.templated and bool(settling or (self.stops and self.encoder.thinks))
        # Word salad is looked for without the instruction.
        rescore_from = FEWEST_TOKENS if self.looks_for_salad and instruction is None else None
        return Generate(
            self._context(prompt),
            self.token_limit,
            *sampling,
            answer_tokens=spec.max_new_tokens if self.token_limit > spec.max_new_tokens else None,
            stop=self.stops or settling,
            stops_after_reasoning=after_reasoning,
            rescore_from=rescore_from,
        )

    def _prompts(self, instruction: str | None, reply: Callable[[int, Prompt], str | None]) -> list[Prompt]:
        """Of each step, as far as the replies that they follow are known. `reply` takes a step's index and prompt."""
        prompts: list[Prompt] = []
        for step in self.steps:
            if step.previous is None:
                prompts.append(self.prompt(step.item, instruction))
                continue
            text = reply(step.previous, prompts[step.previous]) if step.previous < len(prompts) else None
            if text is None:
                break
            prompts.append((*prompts[step.previous], Turn("assistant", text), Turn("user", step.item.prompt)))
        return prompts

    def _reply(self, responses: Sequence[Generated], index: int, prompt: Prompt) -> str | None:
        if index >= len(responses):
            return None
        text, _ = self._answer(self._context(prompt), responses[index])
        return text

    def _contexts(self, responses: Sequence[Generated]) -> list[Tokens]:
        """Without the instruction, if the responses had one."""
        return list(map(self._context, self._prompts(None, partial(self._reply, responses))))

    def _answer(self, context: Tokens, response: Generated) -> tuple[str, Tokens]:
        """The text that a chat client would show, and its tokens."""
        text = self.encoder.answer(context, response.tokens, self.templated, self.stops) or ""
        is_whole = text == self.encoder.text(response.tokens).strip()
        return text, response.tokens if is_whole else self.encoder.bare_tokens(text)


def _sampling_seeds(items: Sequence[PromptItem], seed: int) -> list[int]:
    """They follow the prompt and not its row, so that editing the file changes no other prompt's luck."""
    copies: Counter[str] = Counter()
    seeds = []
    for item in items:
        copies[item.subject] += 1
        seeds.append(int(content_hash(seed, item.subject, copies[item.subject]), 16))
    return seeds
