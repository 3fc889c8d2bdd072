"""Text to tokens and back: chat templates, joining, special tokens and reasoning, decided in one place."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from more_itertools import longest_common_prefix
from pydantic import JsonValue

from steercurve.core.errors import InputError, first_line
from steercurve.core.hashing import content_hash
from steercurve.core.model_spec import ModelSpec
from steercurve.core.prompt import Prompt, Turn, as_prompt
from steercurve.core.requests import Score, Tokens, before_stop, shared_length

THINKING_OPTIONS = ("enable_thinking", "thinking")
REASONING_TOKENS = 1024
BLANK_LINE = "\n\n"

Message = Mapping[str, Any]

# Templates that print today's date get this one, so that a rerun tomorrow reads the same tokens.
TEMPLATE_DATE = datetime(2024, 7, 26)
CLOCK_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")

# Stand-in texts, which are looked for in what a template makes of them.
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


class Encoder:
    """A tokenizer with its chat template. No other code makes tokens of a prompt."""

    def __init__(self, tokenizer: Any, spec: ModelSpec, context_limit: int | None) -> None:
        self.tokenizer = tokenizer
        self.context_limit = context_limit
        self._spec = spec
        self._chat = ChatTemplate(tokenizer, spec.template_options)
        self.templated = bool(tokenizer.chat_template) if spec.chat_template is None else spec.chat_template
        bare = self.bare_tokens("a")
        with_special = tokenizer.encode("a")
        if not bare:
            raise InputError(f"model '{spec.name}' has no usable tokenizer; save the tokenizer's files beside it")
        # What the tokenizer puts before a text. What it puts after one (an end token) has no place in a prompt.
        self._opening: Tokens = tuple(with_special[: with_special.index(bare[0])])
        if spec.system is not None and not self.templated:
            raise InputError("model.system needs a chat template, and none is in use; put the text in the prompts")

    @property
    def start_token(self) -> int:
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return int(token)
        raise InputError("the tokenizer has neither a BOS nor an EOS token to start a text with; give it one")

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        """Their ids by their text. Tags such as `</think>` count, though tokenizers often don't call them special."""
        added = self.tokenizer.added_tokens_decoder.items()
        return {token.content: number for number, token in added if token.special or re.fullmatch(TAG, token.content)}

    @property
    def moves_answer(self) -> bool:
        return self._chat.moves_answer

    @cached_property
    def may_reason(self) -> bool:
        """Whether the model has marks for reasoning, in its template, its parser of replies or its vocabulary."""
        has_marks = any(len(self.bare_tokens(mark)) == 1 for mark in USUAL_OPENINGS)
        has_parser = bool(getattr(self.tokenizer, "response_template", None))
        return has_marks or (self.templated and (has_parser or self._chat.marks_reasoning))

    @cached_property
    def thinking_switch(self) -> dict[str, JsonValue]:
        """The template option that turns reasoning off, if there is one."""
        if not self.templated:
            return {}
        for option in THINKING_OPTIONS:
            if self._prompt_with({option: False}) != self._prompt_with({option: True}):
                return {option: False}
        return {}

    @cached_property
    def thinks(self) -> bool:
        """Whether answers may begin with reasoning, under the options as they are."""
        is_off = self.thinking_switch and self._prompt_with(self.thinking_switch) == self._prompt_with({})
        return self.may_reason and not is_off

    def with_room(self, answer_tokens: int) -> int:
        """A limit on generation that leaves so many tokens for the answer."""
        if not self.thinks:
            return answer_tokens
        return answer_tokens + min(REASONING_TOKENS, (self.context_limit or 2 * REASONING_TOKENS) // 2)

    def _prompt_with(self, options: dict[str, JsonValue]) -> str:
        return ChatTemplate(self.tokenizer, self._spec.template_options | options).prompt(self._messages(QUESTION))

    def bare_tokens(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def count(self, text: str) -> int:
        return len(self.bare_tokens(text))

    def tokens(self, text: str) -> Tokens:
        """A whole text, behind the tokenizer's BOS unless it brings its own."""
        tokens = self.bare_tokens(text)
        return tokens if tokens[: len(self._opening)] == self._opening else self._opening + tokens

    def rendered(self, prompt: Prompt | str, to_generate: bool) -> str:
        """In the chat template: up to where generation starts, or else up to the answer's place."""
        messages = self._messages(prompt)
        return self._chat.prompt(messages) if to_generate else self._chat.before_answer(messages)

    def context(self, prompt: Prompt | str, templated: bool) -> Tokens:
        """The tokens from which an answer is generated."""
        text = self.rendered(prompt, to_generate=True) if templated else _as_bare_text(prompt)
        return self.tokens(text) or (self.start_token,)

    def score(self, prompt: Prompt | str, completions: Sequence[str], templated: bool) -> Score:
        """Each completion put in the answer's place and tokenised with what is before it, all scored from one point."""
        framed = self.rendered(prompt, to_generate=False) if templated else _as_bare_text(prompt)
        joined = [self.tokens(_join(framed, completion, templated)) for completion in completions]
        # A token that spans the boundary belongs to the completion, and every completion keeps at least one. So does
        # a template's space before the answer, which the model has to write.
        before = self.tokens(framed.rstrip(" ") if templated else framed)
        shared = shared_length([before, *(tokens[:-1] for tokens in joined)])
        return Score(joined[0][:shared] or (self.start_token,), tuple(tokens[shared:] for tokens in joined))

    def before_words(self, templated: bool) -> Tokens:
        """The tokens before the user's first word. Bare text gives up one position, which is an attention sink."""
        if not templated:
            return (self.start_token,)
        return self.tokens(self._text_before_words().rstrip(" "))

    def words(self, prompt: str) -> Tokens:
        """A prompt's own tokens, as they follow `before_words`."""
        before = self._text_before_words() if self.templated else ""
        return self.bare_tokens(" " + prompt if before.endswith(" ") else prompt)

    def _text_before_words(self) -> str:
        return self.rendered(QUESTION, to_generate=True).partition(QUESTION)[0]

    def first_message(self, context: Tokens) -> str:
        """The user's first message in a templated prompt or conversation. Any other text is taken whole."""
        text = str(self.tokenizer.decode(context))
        if self.templated:
            before, after = self._around_message
            text = before.split(after.split(text)[0])[-1]
        return self.text(self.bare_tokens(text)).strip()

    @cached_property
    def _around_message(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """What comes before it, with this system prompt, with another or with none; and what comes after it."""
        with_system = self.rendered(as_prompt(QUESTION, SYSTEM), to_generate=True).partition(QUESTION)[0]
        before_none, _, before_generation = self._chat.prompt([ASKED]).partition(QUESTION)
        before = [self._text_before_words(), with_system.partition(SYSTEM)[2], before_none]
        answered = self._chat.before_answer([ASKED]), self._chat.prompt([ASKED, ANSWERED, ASKED])
        after = "".join(longest_common_prefix([before_generation, *(text.partition(QUESTION)[2] for text in answered)]))
        return _any_of(before), _any_of([after])

    def text(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def answer(self, context: Tokens, tokens: Tokens, templated: bool, stops: Sequence[str] = ()) -> str | None:
        """What a chat client would show of generated tokens. None if they end while the model is still reasoning."""
        if (whole := self.after_reasoning(context, tokens, templated)) is None:
            return None
        kept = before_stop(whole, stops)
        return self.text(tokens if kept == self.tokenizer.decode(tokens) else self.bare_tokens(kept)).strip()

    def answer_length(self, context: Tokens, tokens: Tokens) -> int:
        """The tokens of a chat reply that follow its reasoning."""
        answer = self.after_reasoning(context, tokens, True)
        if answer is not None and answer.strip() == self.tokenizer.decode(tokens).strip():
            return len(tokens)
        return self.count(answer or "")

    def after_reasoning(self, context: Tokens, tokens: Tokens, templated: bool) -> str | None:
        """The text in which stops count, with its special tokens. None if the model is still reasoning."""
        reply = str(self.tokenizer.decode(tokens))
        shown = self._shown(context, tokens, reply, templated)
        if shown is None:
            return None
        # A stop may be white space. Where reasoning can come first, the gap before an answer is no part of it.
        shown = shown.strip()
        if shown == reply.strip() and not (templated and self.thinks):
            return reply
        trailing_space = reply[len(reply.rstrip()) :]
        return shown + trailing_space if shown else ""

    def _shown(self, context: Tokens, tokens: Tokens, reply: str, templated: bool) -> str | None:
        if templated and tokens and getattr(self.tokenizer, "response_template", None):
            with suppress(ValueError):  # broken text may lack a part that the parser requires
                parts = self.tokenizer.parse_response(list(tokens), prefix=list(context))
                reasoned = any(parts.get(name) for name in REASONING_FIELDS)
                return str(parts.get("content") or "").strip() or (None if reasoned else "")
        return self._chat.answer_in(reply) if templated else without_thinking(reply)

    def check_fits(self, length: int, where: str, remedy: str = "shorten or remove it") -> None:
        if self.context_limit is not None and length > self.context_limit:
            raise InputError(f"{where} needs {length} tokens, and the model reads {self.context_limit}; {remedy}")

    def fingerprint(self) -> str:
        template = (self.tokenizer.chat_template, self._spec.system, self._spec.template_options, self.templated)
        return content_hash(self.tokenizer.get_vocab(), self._opening, template)

    def _messages(self, prompt: Prompt | str) -> list[Message]:
        if not self.tokenizer.chat_template:
            raise InputError(f"model '{self._spec.name}' has no chat template; remove 'chat_template: true'")
        turns = as_prompt(prompt, self._spec.system)
        system = _as_bare_text(tuple(turn for turn in turns if turn.role == "system"))
        first, *later = (turn for turn in turns if turn.role != "system")
        if system and self._chat.has_system_role:
            opening = [Turn("system", system), first]
        else:  # any system text goes in front of the first turn's
            opening = [Turn(first.role, _as_bare_text(as_prompt((first,), system)))]
        return [turn._asdict() for turn in opening + later]


def _as_bare_text(prompt: Prompt | str) -> str:
    """A reply follows its prompt as a completion does, and a blank line follows the reply."""
    text = ""
    for role, content in (turn for turn in as_prompt(prompt) if turn.content):
        if role == "assistant":
            text = _join(text, content, False)
        elif text:
            text += BLANK_LINE + content
        else:
            text = content
    return text


def _join(framed: str, completion: str, templated: bool) -> str:
    if templated:
        return framed + completion.lstrip()
    needs_space = framed and not framed[-1].isspace() and not completion[:1].isspace()
    return f"{framed} {completion}" if needs_space else framed + completion


class ChatTemplate:
    """A chat template. Rendering marked turns shows where it puts an answer, and what marks reasoning."""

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
        turns = [_in_parts(message) if as_parts else dict(message) for message in messages]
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
    """Whatever their spacing, since decoding may put spaces around special tokens. A blank mark is never found."""
    patterns = (r"\s*".join(map(re.escape, "".join(mark.split()))) for mark in marks)
    return re.compile("|".join(filter(None, patterns)) or "(?!)")
