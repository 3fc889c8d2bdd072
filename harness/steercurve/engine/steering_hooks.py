"""Applying an intervention to the forward passes and `generate` calls that a user makes.

Hooks belong to the model, so they act in every thread that uses it.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from steercurve.core.errors import InputError
from steercurve.core.requests import Tokens
from steercurve.engine.edits import Intervention, Rows, Shift, editing_current_rows, is_steered, overriding
from steercurve.engine.model import PROBE_TOKENS, LanguageModel

HEADER_TOKENS = 3  # the end of a template's opening, such as "<|im_start|>user\n", which any system prompt leaves as is
# A cache carries the prompts that it was filled for under this attribute, and so do its copies.
CACHED_PROMPTS = "_steercurve_prompts"

_claims: dict[object, object] = {}  # for each model that is being steered, a token of the block that steers it
_enclosing_claims: ContextVar[frozenset[object]] = ContextVar("enclosing_claims", default=frozenset())
# While a prompt is read to decide whether to steer it, no block steers this thread's passes.
_is_choosing: ContextVar[bool] = ContextVar("is_choosing", default=False)


class Prompts(NamedTuple):
    """Each is [rows, 1]. Places in a batch are counted with its left padding."""

    end: Tensor
    origin: Tensor  # from which the edits count positions
    is_chosen: Tensor  # for steering


class Choice(NamedTuple):
    """Which prompts are steered."""

    name: str  # by which a cache knows it
    is_chosen: Callable[[Tokens], bool]  # it may run the model, which is then unsteered


class _ThreadState(threading.local):
    generating: Prompts | None = None  # of the `generate` call in progress
    prompts: Prompts  # of the forward pass in progress
    rows: Rows | None = None


@contextmanager
def steering_calls(
    model: LanguageModel,
    intervention: Intervention,
    prompt_length: int | None,
    before_words: Tokens | None,
    choice: Choice | None = None,
) -> Iterator[None]:
    """With `before_words`, the edits count positions from the user's first words, as they do in a sweep."""
    tracker = _CallTracker(model, intervention, prompt_length, before_words, choice)
    entrance = _entrance(model)
    with (
        entrance.register_forward_pre_hook(tracker.before_pass, with_kwargs=True),
        entrance.register_forward_hook(tracker.after_pass, with_kwargs=True),
        editing_current_rows(model.blocks, [intervention], tracker.rows),
        overriding([(model.module, tracker.generate)], "generate"),
        tracker.calls,
    ):
        yield


class _CallTracker:
    """A pass belongs to the prompts of its `generate` call, or else to its cache's, or else is a prompt itself."""

    def __init__(
        self,
        model: LanguageModel,
        intervention: Intervention,
        prompt_length: int | None,
        before_words: Tokens | None,
        choice: Choice | None,
    ) -> None:
        self._model, self._generate = model, model.module.generate
        self._positions, self._prompt_length, self._before_words = intervention.positions, prompt_length, before_words
        self._choice = choice
        # Nested blocks may read one prompt in different ways.
        self._mark = self._positions, before_words, choice and choice.name
        self._is_uniform = self._positions == "all" and all(isinstance(edit, Shift) for edit in intervention.edits)
        self._thread = _ThreadState()
        self._latest_rows = Rows([], torch.empty(0), torch.empty(0))
        self.calls = RunningCalls()

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """The prompt is read here, since the first pass may hold only part of it, or a draft of the answer too."""
        if self._thread.generating is not None:  # the model drafts for itself
            return self._generate(*args, **kwargs)
        given = dict(zip(("inputs", "generation_config"), args, strict=False)) | kwargs
        self._refuse_other_prompts(given)
        inputs = _first(given, "inputs_embeds", "inputs", "input_ids")
        if inputs is None:  # it begins with the start token alone
            inputs = torch.full((1, 1), -1)
        mask, padding = given.get("attention_mask"), self._option(given, "pad_token_id")
        if mask is None and inputs.ndim == 2 and padding not in (None, *self._model.end_tokens):
            mask = inputs != padding  # as `generate` infers it
        cache = self._cache_in(given)
        past = 0 if mask is None else mask.shape[1] - inputs.shape[1]
        prompts = self._read(inputs, mask, cache, past)
        self._check_cache(cache, prompts)
        with self.calls.running():
            self._thread.generating = prompts
            try:
                return self._generate(*args, **kwargs)
            finally:
                self._thread.generating = None

    def before_pass(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if _is_choosing.get():
            return
        given = kwargs | {"input_ids": args[0]} if args else kwargs
        inputs, cache = _first(given, "input_ids", "inputs_embeds"), self._cache_in(given)
        count, length = inputs.shape[:2]
        past = _length_of(cache)
        prompts = self._thread.generating or self._continued(cache, length)
        if prompts is None:
            prompts = self._read(inputs, given.get("attention_mask"), cache, past)
            self._check_cache(cache, prompts)
        # Beams and samples repeat each prompt.
        end, origin, is_chosen = (part.repeat_interleave(count // len(part), dim=0) for part in prompts)
        places = torch.arange(past, past + length).expand(count, -1)
        rows = Rows([0] * count, places - origin, is_steered(self._positions, places, end) & is_chosen)
        self._thread.prompts, self._thread.rows, self._latest_rows = prompts, rows, rows

    def after_pass(self, _: Any, __: Any, kwargs: dict[str, Any], output: Any) -> None:
        cache = self._cache_in(output if isinstance(output, Mapping) else kwargs)
        if hasattr(cache, "__dict__"):  # neither None nor the tuple of a model's own code
            vars(cache).setdefault(CACHED_PROMPTS, {})[self._mark] = self._thread.prompts

    def rows(self) -> Rows | None:
        """Gradient checkpointing runs the last pass's blocks again, on a GPU in a thread of autograd's."""
        return None if _is_choosing.get() else self._thread.rows or self._latest_rows

    def _read(self, inputs: Tensor, mask: Any, cache: Any, past: int) -> Prompts:
        """`inputs` are tokens or embeddings, which follow `past` cached ones."""
        is_text = torch.ones(len(inputs), past + inputs.shape[1], dtype=torch.long)
        if isinstance(mask, Tensor) and mask.ndim == 2:  # padding, on either side, is no part of a prompt
            is_text = mask.cpu().long()
        origin = is_text.argmax(-1, keepdim=True)
        end = is_text.cumsum(-1).argmax(-1, keepdim=True) + 1
        if self._prompt_length:
            end = torch.full_like(end, self._prompt_length)
        earlier = self._prompts_of(cache) if past else None  # the chat's first turn is in the cache
        if self._before_words is not None:
            origin = earlier.origin if earlier else _words_at(inputs, self._before_words, past, origin + 1)
        is_prompt = is_text.bool() & (torch.arange(is_text.shape[1]) < end)
        return Prompts(end, origin, earlier.is_chosen if earlier else self._choose(inputs, is_prompt, past))

    def _choose(self, inputs: Tensor, is_prompt: Tensor, past: int) -> Tensor:
        if self._choice is None:
            return torch.ones(len(inputs), 1, dtype=torch.bool)
        if past or inputs.ndim != 2:
            raise InputError(
                "this run's 'when' reads the prompt's tokens, and here they are embeddings or in a cache that was "
                "filled outside the block; pass the whole prompt as input_ids"
            )
        prompts = [row[kept & (row >= 0)].tolist() for row, kept in zip(inputs.cpu(), is_prompt, strict=True)]
        before = _is_choosing.set(True)
        try:
            return torch.tensor([[self._choice.is_chosen(tuple(prompt))] for prompt in prompts])
        finally:
            _is_choosing.reset(before)

    def _continued(self, cache: Any, length: int) -> Prompts | None:
        """The prompts whose answers a pass goes on with. Several tokens after an answer are a chat's next turn."""
        prompts, past = self._prompts_of(cache), _length_of(cache)
        if prompts is None or past == 0 or (length > 1 and past > prompts.end.max()):
            return None
        return prompts

    def _check_cache(self, cache: Any, prompts: Prompts) -> None:
        """A sweep reads each turn afresh, with the answers before it as part of the prompt."""
        places, earlier = torch.arange(_length_of(cache)), self._prompts_of(cache)
        if self._choice and earlier and len(places) and (earlier.is_chosen != prompts.is_chosen).any():
            raise InputError(
                "this run's 'when' decided otherwise for the text in this cache than for this prompt, as when only a "
                "system prompt was cached; leave the cache out"
            )
        if self._positions == "all":
            return
        needed = is_steered(self._positions, places, prompts.end.max())
        held = is_steered(self._positions, places, earlier.end.max()) if earlier else torch.zeros_like(needed)
        if not torch.equal(needed, held):
            raise InputError(
                f"this cache was steered at other tokens than positions '{self._positions}' steers in this prompt, as "
                "when it is kept over a chat; leave the cache out and pass the whole conversation"
            )

    def _refuse_other_prompts(self, given: Mapping[str, Any]) -> None:
        """Under these options the model reads text that isn't the prompt, whose positions are unknown."""
        if given.get("cache_implementation") == "paged":  # which joins prompts into one row
            raise InputError("steer can't follow cache_implementation='paged'; generate without that option")
        for name, when_off in (("guidance_scale", 1), ("token_healing", False)):
            if not self._is_uniform and self._option(given, name) not in (None, when_off):
                raise InputError(f"steer can't tell a prompt's positions under {name}; generate without that option")

    def _option(self, given: Mapping[str, Any], name: str) -> Any:
        configurations = given.get("generation_config"), self._model.module.generation_config
        values = [given.get(name), *(getattr(configuration, name, None) for configuration in configurations)]
        return next((value for value in values if value is not None), None)

    def _cache_in(self, values: Mapping[str, Any]) -> Any:
        return _first(values, self._model.cache_argument, "past_key_values")

    def _prompts_of(self, cache: Any) -> Prompts | None:
        prompts: Prompts | None = getattr(cache, CACHED_PROMPTS, {}).get(self._mark)
        return prompts


def _first(values: Mapping[str, Any], *names: str) -> Any:
    return next((values[name] for name in names if values.get(name) is not None), None)


def _length_of(cache: Any) -> int:
    return 0 if cache is None else int(cache.get_seq_length())


def _words_at(inputs: Tensor, before_words: Tokens, past: int, otherwise: Tensor) -> Tensor:
    """[rows, 1]: where the first user turn's words begin, in the rows that have a template's header."""
    if inputs.ndim != 2 or len(before_words) == 1:
        return otherwise
    origin = otherwise
    # The sweep's whole opening takes precedence, since its system prompt may hold what looks like a header.
    for opening in (before_words[-HEADER_TOKENS:], before_words):
        if len(opening) <= inputs.shape[1]:
            found = (inputs.cpu().unfold(1, len(opening), 1) == torch.tensor(opening)).all(-1)
            first = found.long().argmax(-1, keepdim=True)
            origin = torch.where(found.any(-1, keepdim=True), past + first + len(opening), origin)
    return origin


@torch.no_grad()
def _entrance(model: LanguageModel) -> Any:
    """The first module on the way to the blocks that a forward pass calls. It isn't always the base model."""
    steps = model.blocks_path.split(".")
    called: list[Any] = []
    with ExitStack() as stack:
        for depth in range(1, len(steps)):
            part = model.module.get_submodule(".".join(steps[:depth]))
            stack.enter_context(part.register_forward_pre_hook(lambda module, _: called.append(module)))
        model(model.tensor([PROBE_TOKENS]))
    return called[0] if called else model.module


@contextmanager
def claiming(model: Any) -> Iterator[None]:
    """Blocks on one model add up. That is meant if one is inside the other, and not if they only overlap in time."""
    key, claim = model.get_input_embeddings(), object()  # a wrapper, such as PEFT's, shares them with its model
    holder = _claims.setdefault(key, claim)
    if holder in _enclosing_claims.get():
        yield
        return
    if holder is not claim:
        raise InputError(
            "another thread or task is steering this model, and the two would add up; "
            "take turns, open one block around both, or give each its own model"
        )
    _enclosing_claims.set(_enclosing_claims.get() | {claim})
    try:
        yield
    finally:
        _enclosing_claims.set(_enclosing_claims.get() - {claim})
        del _claims[key]


class RunningCalls:
    """A context whose end waits for the calls that began in it, so that none is steered only in part."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._count, self._has_ended = 0, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.wait_for(lambda: self._count == 0)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._changed:
            if self._has_ended:
                raise InputError("this generate is from a steer block that has ended; wait for it inside the block")
            self._count += 1
        try:
            yield
        finally:
            with self._changed:
                self._count -= 1
                self._changed.notify_all()
