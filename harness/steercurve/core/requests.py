"""What can be asked of a model, in token ids, and what it answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

Tokens = tuple[int, ...]

BRIEF_GENERATION = 4  # tokens


def shared_length(sequences: Sequence[Tokens]) -> int:
    """How many tokens all the sequences begin with."""
    first, last = min(sequences), max(sequences)  # every other one sorts between these two
    return next((at for at, token in enumerate(first) if token != last[at]), len(first))


def before_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop in text), default=None)]


@dataclass(frozen=True)
class Score:
    """The log-probability of each continuation of a context. The context is what position modes call the prompt.

    With a `reference` context, also the KL divergence from the unsteered model's predictions after that one.
    """

    context: Tokens
    continuations: tuple[Tokens, ...]
    reference: Tokens | None = None
    greedy: bool = field(default=False, kw_only=True)  # also whether greedy decoding would write each

    @property
    def length(self) -> int:
        """Positions that the longest sequence needs. Its last token is predicted and never read."""
        return len(self.context) + max(map(len, self.continuations)) - 1

    @property
    def pass_lengths(self) -> list[int]:
        """Of the forward passes that would answer it one sequence at a time."""
        contexts = [self.context] if self.reference is None else [self.context, self.reference]
        return [len(context) + len(answer) - 1 for context in contexts for answer in self.continuations]

    @property
    def size(self) -> int:
        """Tokens to compute if the context is read once."""
        return len(self.context) + sum(len(continuation) - 1 for continuation in self.continuations)


@dataclass(frozen=True)
class Generate:
    """A continuation of a context: greedy at temperature 0, and otherwise sampled with the request's own seed."""

    context: Tokens
    max_new_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    stop: tuple[str, ...] = field(default=(), kw_only=True)  # it ends with the token that completes one of these
    stops_after_reasoning: bool = field(default=False, kw_only=True)  # in a chat reply's answer, and not before it
    answer_tokens: int | None = field(default=None, kw_only=True)  # a limit on what follows a chat reply's reasoning
    # Where the engine can say cheaply, an answer of at least so many tokens gets its `unsteered_logprob`.
    rescore_from: int | None = field(default=None, kw_only=True)

    @property
    def length(self) -> int:
        return len(self.context) + self.max_new_tokens - 1

    @property
    def pass_lengths(self) -> list[int]:
        """Of the first step, and of the last that there may be."""
        return [len(self.context), self.length]

    @property
    def size(self) -> int:
        return self.length

    def rescores(self, response: "Generated") -> bool:
        is_long = self.rescore_from is not None and len(response.tokens) >= self.rescore_from
        return is_long and not math.isnan(response.logprob)


@dataclass(frozen=True)
class Scored:
    """Sums over each continuation's tokens, in nats."""

    logprobs: tuple[float, ...]
    kl: tuple[float, ...] = ()
    is_greedy: tuple[bool, ...] = ()

    @property
    def has_nan(self) -> bool:
        return any(map(math.isnan, self.logprobs + self.kl))


@dataclass(frozen=True)
class Generated:
    tokens: Tokens  # without the end token
    finished: bool  # by an end token or a stop string, not by the limit
    logprob: float  # of `tokens`; NaN if the model's output was ever not a distribution
    unsteered_logprob: float | None = None

    @property
    def has_nan(self) -> bool:
        return math.isnan(self.logprob) or math.isnan(self.unsteered_logprob or 0.0)


Request = Score | Generate
Response = Scored | Generated
