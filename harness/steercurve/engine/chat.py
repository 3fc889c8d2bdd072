"""A chat template, and what rendering marked turns shows of it: where an answer goes, and what marks reasoning."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from steercurve.core.errors import InputError, first_line

Message = Mapping[str, Any]

# Templates that print today's date get this one, so that a rerun tomorrow reads the same tokens.
TEMPLATE_DATE = datetime(2024, 7, 26)
CLOCK_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")

SYSTEM, QUESTION, REASONING, ANSWER = "SYSTEM-MARK", "QUESTION-MARK", "REASONING-MARK", "ANSWER-MARK"
ASKED: Message = {"role": "user", "content": QUESTION}
ANSWERED: Message = {"role": "assistant", "content": ANSWER}
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_FIELDS = dict.fromkeys(REASONING_FIELDS, REASONING)
_CALL = {"type": "function", "function": {"name": "f", "arguments": {}}}
# The ways in which templates take a turn's reasoning. Some print it only in a turn that calls a tool.
REASONED: Sequence[Message] = (
    {**ANSWERED, **_FIELDS},
    {**ANSWERED, "content": [{"type": "thinking", "thinking": REASONING}, {"type": "text", "text": ANSWER}]},
    {**ANSWERED, **_FIELDS, "tool_calls": [_CALL]},
)
TAG = r"<[^<>\s]+>|\[[^\[\]\s]+\]"
# Models reason in these tags also where their template never prints them, and where no template is used.
USUAL_OPENINGS, USUAL_CLOSINGS = ("<think>", "[THINK]"), ("</think>", "[/THINK]")
# gpt-oss's channels, for a reply that comes without its template.
CHANNEL_OPENINGS, CHANNEL_CLOSINGS = ("<|channel|>analysis<|message|>",), ("<|channel|>final<|message|>",)


class ChatTemplate:
    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, options

    def prompt(self, messages: Sequence[Message]) -> str:
        """The text at whose end generation starts."""
        return self._render(messages, add_generation_prompt=True)

    def before_answer(self, messages: Sequence[Message]) -> str:
        """The text up to the answer's place: where the template puts the content of a finished assistant turn."""
        finished, found, _ = self._render([*messages, ANSWERED]).rpartition(ANSWER)
        prompt = self.prompt(messages)
        # A generation prompt may go further than a finished turn does, with reasoning that it has already closed.
        if not found or (prompt.startswith(finished) and _any_of(self._marks[1]).search(prompt, len(finished))):
            return prompt
        return finished

    def answer_in(self, reply: str) -> str | None:
        """What a chat client would show of a reply, given with its special tokens. None if it ends while reasoning."""
        turn = self._prompt_tail + reply
        if (after := _after_reasoning(turn, *self._marks)) is None:
            return None
        header, ending = self._around_answer
        if after == turn:  # no reasoning, but perhaps the header of the answer's channel
            after = turn[len(header) :] if len(header) > len(self._prompt_tail) and turn.startswith(header) else reply
        closing_tag = re.match(TAG, ending.strip())
        return after.rstrip().removesuffix(closing_tag[0] if closing_tag else "")

    @property
    def marks_reasoning(self) -> bool:
        return len(self._marks[0]) > len(USUAL_OPENINGS)

    @property
    def moves_answer(self) -> bool:
        """Whether the answer's place is elsewhere than at the end of the generation prompt, with text as a string."""
        return self._takes_parts or self.before_answer([ASKED]) != self.prompt([ASKED])

    @cached_property
    def has_system_role(self) -> bool:
        """Templates without one either raise an error or drop the turn."""
        return SYSTEM in self._tried([{"role": "system", "content": SYSTEM}, ASKED], self._takes_parts)

    @cached_property
    def _prompt_tail(self) -> str:
        return self.prompt([ASKED]).rpartition(QUESTION)[2]

    @cached_property
    def _marks(self) -> tuple[list[str], list[str]]:
        """The texts that open reasoning, and those that close it."""
        left_open = re.findall(r"<(\w+)>\s*\Z", self._prompt_tail.removeprefix(self._around_answer[0]))
        openings = [*USUAL_OPENINGS, *(f"<{name}>" for name in left_open)]
        closings = [*USUAL_CLOSINGS, *(f"</{name}>" for name in left_open)]
        for turn in REASONED:
            shown = self._tried([ASKED, turn], self._takes_parts).rpartition(QUESTION)[2]
            before, _, after = shown.partition(REASONING)
            closing = after.partition(ANSWER)[0]
            if "tool_calls" in turn:  # the call follows the mark
                closing = "".join(re.findall(TAG, closing)[:1])
            if re.search(TAG, closing):
                return [*openings, before], [*closings, closing]
        return openings, closings

    @cached_property
    def _around_answer(self) -> tuple[str, str]:
        """What a finished turn has between the question and the answer, and after the answer."""
        header, _, ending = self._render([ASKED, ANSWERED]).rpartition(QUESTION)[2].partition(ANSWER)
        return header, ending

    @cached_property
    def _takes_parts(self) -> bool:
        """Whether a turn's content must be a list of parts, as for many models that also see images."""
        for as_parts in (False, True):
            if QUESTION in self._tried([ASKED], as_parts):
                return as_parts
        self._applied([ASKED], as_parts=False)  # its own error says more, if it has one
        raise InputError("the chat template leaves out the user's text; mend it, or set model.chat_template to false")

    def _render(self, messages: Sequence[Message], add_generation_prompt: bool = False) -> str:
        return self._applied(messages, self._takes_parts, add_generation_prompt)

    def _tried(self, messages: Sequence[Message], as_parts: bool) -> str:
        try:
            return self._applied(messages, as_parts)
        except InputError:
            return ""

    def _applied(self, messages: Sequence[Message], as_parts: bool, add_generation_prompt: bool = False) -> str:
        # transformers passes a template data only, so its calls of the clock are answered in its text.
        source = CLOCK_CALL.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), self._tokenizer.get_chat_template())
        options = {"date_string": TEMPLATE_DATE.strftime("%d %b %Y"), "chat_template": source, **self._options}
        options |= {"tokenize": False, "add_generation_prompt": add_generation_prompt}
        turns = [*map(_in_parts if as_parts else dict, messages)]
        try:
            return str(self._tokenizer.apply_chat_template(turns, **options))
        except (TemplateError, TypeError) as error:
            raise InputError(f"the chat template failed ({first_line(error)}); check model.template_options") from error


def without_thinking(reply: str) -> str | None:
    """The answer in a reply that no template frames. None if it ends while reasoning."""
    after = _after_reasoning(reply, USUAL_OPENINGS + CHANNEL_OPENINGS, USUAL_CLOSINGS + CHANNEL_CLOSINGS)
    return after and after.rstrip()


def _after_reasoning(text: str, openings: Sequence[str], closings: Sequence[str]) -> str | None:
    after = _any_of(closings).split(text)[-1]
    return None if _any_of(openings).search(after) else after


def _in_parts(message: Message) -> Message:
    content = message["content"]
    return {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _any_of(marks: Sequence[str]) -> re.Pattern[str]:
    """Whatever their spacing, since decoding may put spaces around special tokens."""
    return re.compile("|".join(r"\s*".join(map(re.escape, "".join(mark.split()))) for mark in marks))
