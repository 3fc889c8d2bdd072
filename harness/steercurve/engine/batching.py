"""How much work goes into one forward pass, and which shortcuts it may take."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from steercurve.core.requests import Generate, Request, Score, shared_length

T = TypeVar("T")

# In the order in which they are tried, each after those that it needs. One that disagrees with the plain path goes.
SHORTCUTS = (
    "batch",  # score many sequences and settings in one pass
    "kv_cache",  # generate from cached keys and values
    "batch_generation",  # generate for many prompts and settings at once
    "resume",  # start a setting's pass at the first block that it changes
    "tree",  # compute a prefix that sequences share once
    "tiles",  # on a CPU, attend over a tree without the keys that a token can't see
    "pages",  # on a CPU, decode from a cache whose rows share their prompts' pages
    "rescore",  # score steered text under the unsteered model without running the unchanged blocks again
    "onednn",  # on a CPU, multiply matrices through oneDNN
)
# Behind a long shared start, such as few-shot examples, a batch grows to this many times that start, so that the start
# is a small part of the work. A tree grows to at most LARGEST_TREE times its usual size.
SHARED_START_MULTIPLE, LARGEST_TREE = 16, 4
GENERATED_MULTIPLE = 4  # likewise, the prompts of a generation batch add this many times the start that they share
FEWEST_SETTINGS = 4  # that are then left in a batch, to share its unsteered pass
PAGE = 32  # tokens whose keys and values lie together, with `pages`
CACHE_BYTES = 2**31  # where memory is the whole machine's, and running out of it may kill and not raise
LESS_MEMORY = "set a smaller model.dtype, or model.device: auto to use all GPUs"


@dataclass(frozen=True)
class Tuning:
    """Choices that change the speed and the memory of a sweep, and not its results."""

    batch_tokens: int
    shortcuts: frozenset[str]
    cached_per_batch_token: float  # positions whose keys and values a generation batch may hold, for each of those

    def uses(self, shortcut: str) -> bool:
        return shortcut in self.shortcuts

    @property
    def tree_tokens(self) -> int:
        """Without tiles, attention in a tree costs the square of its size, so trees stay well under the budget."""
        return self.batch_tokens if self.uses("tiles") else max(1, self.batch_tokens // 4)

    def largest_tree(self, horizon: float) -> float:
        """A tree's mask knows nothing of sliding windows, so a tree must be too small for one to matter."""
        return min(horizon, LARGEST_TREE * self.tree_tokens)

    @property
    def head_rows(self) -> int:
        """Positions whose logits exist at one time."""
        return max(1, self.batch_tokens // 8)

    @property
    def attended_tokens(self) -> int:
        """Keys and values that one block may hold in a pass."""
        return self.batch_tokens * 32

    def generation_rows(self, requests: Sequence[Generate], shared: int = 0) -> int:
        """As many as the cache has room for, up to where more rows make a step no cheaper for each.

        The whole pages among the first `shared` tokens are held once for all these prompts under a setting.
        """
        held = PAGE * math.ceil(span_of(requests) / PAGE) if self.uses("pages") else span_of(requests)
        held -= PAGE * (shared // PAGE) * (len(requests) - 1) // len(requests)
        fitting = int(self.batch_tokens * self.cached_per_batch_token) // held
        return max(1, min(fitting, self.batch_tokens // 4))

    def generation_prompts(self, requests: Sequence[Generate], settings: int) -> int:
        """Those that fit a batch under all settings, or more if each setting must first read a long shared start."""
        rows = self.generation_rows(requests)
        shared = shared_start(requests)
        enough = math.ceil(GENERATED_MULTIPLE * shared / (span_of(requests) - shared))
        return max(1, rows // settings, min(enough, rows // FEWEST_SETTINGS))


def span_of(requests: Sequence[Generate]) -> int:
    """The positions that a batch of these may come to hold, padding included."""
    return max(len(request.context) for request in requests) + max(request.max_new_tokens for request in requests) - 1


def shared_start(requests: Sequence[Request]) -> int:
    """How many tokens all their contexts begin with. A context's last token is its own, since it may be steered."""
    return shared_length([request.context[:-1] for request in requests])


def cache_bytes(device: torch.device) -> int:
    """For a generation batch's keys and values. A power of two, so that a rerun batches, and rounds, alike."""
    if device.type != "cuda":
        return CACHE_BYTES
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(2 ** math.floor(math.log2(max(free / 2, 1))))


def default_batch_tokens(device_kind: str) -> int:
    """A CPU is fastest while activations fit its cache; a GPU wants as many as fit its memory."""
    return {"cpu": 1024, "mps": 2048}.get(device_kind, 8192)


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA has an error class for it, while MPS and the CPU say so in a plain RuntimeError."""
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)


def is_within(requests: Sequence[Request], tokens: int, at_most: float = math.inf) -> bool:
    """Whether requests, in order of context, are few enough for a batch of usually so many tokens."""
    shared = shared_start([requests[0], requests[-1]])
    size = shared  # an upper bound
    for request in requests:
        size += request.size - shared
        if isinstance(request, Score) and request.reference not in (None, request.context):
            size += request.size
    return size <= min(at_most, max(tokens, SHARED_START_MULTIPLE * shared))


def evenly(items: Sequence[T], at_most: int) -> Iterator[Sequence[T]]:
    """The fewest runs of at most `at_most` items (and at least one), of nearly equal length."""
    runs = math.ceil(len(items) / max(1, at_most))
    for run in range(runs):
        yield items[run * len(items) // runs : (run + 1) * len(items) // runs]


def greedily(items: Sequence[T], fits: Callable[[list[T]], bool]) -> Iterator[list[T]]:
    """Consecutive runs, each as long as `fits` allows, and of at least one item."""
    run: list[T] = []
    for item in items:
        if run and not fits([*run, item]):
            yield run
            run = []
        run.append(item)
    if run:
        yield run
