"""Text to tokens and back: templates, joining and special tokens, decided in one place."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from steercurve.engine.requests import Score, Tokens, shared_length
from steercurve.errors import InputError, first_line
from steercurve.hashing import content_hash
from steercurve.spec import ModelSpec

# Templates that print today's date get this one, so that a rerun tomorrow reads the same tokens.
TEMPLATE_DATE = datetime(2024, 7, 26)
CLOCK_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
THINKING = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)


class Encoder:
    def __init__(self, tokenizer: Any, spec: ModelSpec, context_limit: int | None) -> None:
        self.tokenizer = tokenizer
        self.context_limit = context_limit
        self._spec = spec
        self.templated = bool(tokenizer.chat_template) if spec.chat_template is None else spec.chat_template
        bare, dressed = self.bare_tokens("a"), tokenizer.encode("a")
        if not bare:
            raise InputError(f"model '{spec.name}' has no usable tokenizer; save the tokenizer's files beside it")
        # What the tokenizer puts before a text. What it puts after one (an end token) has no place in a prompt.
        self._opening: Tokens = tuple(dressed[: dressed.index(bare[0])])
        if spec.system is not None and not self.templated:
            raise InputError("model.system needs a chat template, and none is in use; put the text in the prompts")

    @property
    def start_token(self) -> int:
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return int(token)
        raise InputError("the tokenizer has neither a BOS nor an EOS token to start a text with; give it one")

    def bare_tokens(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def count(self, text: str) -> int:
        return len(self.bare_tokens(text))

    def tokens(self, text: str) -> Tokens:
        """A whole text, behind the tokenizer's BOS unless it brings its own."""
        tokens = self.bare_tokens(text)
        return tokens if tokens[: len(self._opening)] == self._opening else self._opening + tokens

    def context(self, prompt: str, templated: bool, instruction: str | None = None) -> Tokens:
        return self.tokens(self._frame(prompt, templated, instruction)) or (self.start_token,)

    def score(self, prompt: str, completions: Sequence[str], templated: bool, instruction: str | None = None) -> Score:
        """Each completion joined to the prompt and tokenised with it, all scored from the same point."""
        framed = self._frame(prompt, templated, instruction)
        joined = [self.tokens(_join(framed, completion, templated)) for completion in completions]
        # A token that spans the boundary belongs to the completion, and every completion keeps at least one.
        shared = shared_length([self.tokens(framed), *(tokens[:-1] for tokens in joined)])
        return Score(joined[0][:shared] or (self.start_token,), tuple(tokens[shared:] for tokens in joined))

    def answer(self, context: Tokens, tokens: Tokens) -> tuple[str, str]:
        """Generated text, and the part of it that is the answer and not a model's thinking."""
        text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        opened = "<think>" if self.tokenizer.decode(context[-8:]).rstrip().endswith("<think>") else ""
        marked = opened + self.tokenizer.decode(tokens)
        if not THINKING.search(marked):
            return text, text.strip()
        answer = self.bare_tokens(THINKING.sub("", marked))
        return text, self.tokenizer.decode(answer, skip_special_tokens=True).strip()

    def check_fits(self, length: int, where: str, remedy: str = "shorten or remove it") -> None:
        if self.context_limit is not None and length > self.context_limit:
            raise InputError(f"{where} needs {length} tokens, and the model reads {self.context_limit}; {remedy}")

    def fingerprint(self) -> str:
        template = (self.tokenizer.chat_template, self._spec.system, self._spec.template_options, self.templated)
        return content_hash(self.tokenizer.get_vocab(), self._opening, template)

    def _frame(self, prompt: str, templated: bool, instruction: str | None) -> str:
        if not templated:
            return _paragraphs(instruction, prompt)
        if not self.tokenizer.chat_template:
            raise InputError(f"model '{self._spec.name}' has no chat template; remove 'chat_template: true'")
        system = _paragraphs(self._spec.system, instruction)
        if system and self._has_system_role():
            return self._render(system=system, user=prompt)
        return self._render(user=_paragraphs(system, prompt))

    def _has_system_role(self) -> bool:
        """Templates without one either raise an error or drop the turn."""
        try:
            return "SYSTEM TEXT" in self._render(system="SYSTEM TEXT", user="user text")
        except InputError:
            return False

    def _render(self, **turns: str) -> str:
        # transformers passes a template data only, so its calls of the clock are answered in its text.
        template = CLOCK_CALL.sub(
            lambda call: repr(TEMPLATE_DATE.strftime(call[2])), self.tokenizer.get_chat_template()
        )
        dated = {"date_string": TEMPLATE_DATE.strftime("%d %b %Y"), "chat_template": template}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        options = {**dated, **self._spec.template_options, "tokenize": False, "add_generation_prompt": True}
        try:
            return str(self.tokenizer.apply_chat_template(messages, **options))
        except TemplateError as error:
            raise InputError(f"the chat template failed ({first_line(error)}); check model.template_options") from error


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text for text in texts if text)


def _join(framed: str, completion: str, templated: bool) -> str:
    if templated:
        return framed + completion.lstrip()
    needs_space = framed and not framed[-1].isspace() and not completion[:1].isspace()
    return f"{framed} {completion}" if needs_space else framed + completion
