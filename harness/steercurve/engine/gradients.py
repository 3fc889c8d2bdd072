"""Log-probabilities that carry gradients back to shifts of the residual stream, with the model frozen."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial

import torch
from more_itertools import map_reduce
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from steercurve.core.requests import Score
from steercurve.core.setting import Positions
from steercurve.engine.batching import Tuning, greedily, is_within
from steercurve.engine.edits import Site, intercepting, recording
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack, TokenSequence, pack_rows, pack_tree, run_pack

SHORTCUTS_WITH_GRADIENTS = frozenset({"batch", "resume", "tree"})

Shifts = Mapping[int, Tensor]  # by block, each [width] in float32


@contextmanager
def frozen(model: LanguageModel) -> Iterator[None]:
    """Gradients are on, but not for the weights. Their flags are put back afterwards."""
    # The backward pass of the fused attention kernels isn't deterministic.
    with torch.inference_mode(False), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), ExitStack() as stack:
        for weight in model.module.parameters():
            stack.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_(False)
        yield


class GradientPass:
    """Texts in one forward pass, which is run many times. What lies below `first_block`'s output is computed once."""

    def __init__(self, model: LanguageModel, texts: Sequence[Score], pack: Pack, first_block: int, tuning: Tuning):
        self.texts = texts
        self._model, self._pack, self._first, self._tuning = model, pack, first_block, tuning
        answers = [answer for text in texts for answer in text.continuations]
        self.lengths = [len(answer) for answer in answers]
        self.targets = model.tensor([token for answer in answers for token in answer])  # [scored tokens]
        ends = (path[-length:] for path, length in zip(pack.paths, self.lengths, strict=True))
        self._predicting = model.tensor([place for end in ends for place in end])

    def logprobs(self, shifts: Shifts) -> Tensor:
        """[scored tokens, vocabulary], in the order of the texts and their continuations."""
        model, last = self._model, len(self._model.blocks) - 1
        with (
            model.resuming_after(self._first, self._below) if self._tuning.uses("resume") else nullcontext(),
            intercepting(model.blocks, {Site(block): partial(self._shifted, shifts[block]) for block in shifts}),
            recording(model.blocks, [Site(last)]) as recorded,
        ):
            run_pack(model, self._pack, self._tuning)
        hidden = recorded[Site(last)].flatten(0, 1)
        hidden = hidden[self._predicting.to(hidden.device)]
        with model.resuming_after(last, hidden[None]):
            logits: Tensor = model(torch.ones_like(self.targets)[None]).logits[0]
        return logits.float().log_softmax(-1).to(model.device)

    def of_targets(self, logprobs: Tensor) -> list[Tensor]:
        """For each continuation, the log-probability of each of its tokens."""
        return list(logprobs.gather(1, self.targets[:, None])[:, 0].split(self.lengths))

    @cached_property
    def _below(self) -> Tensor:
        with torch.no_grad(), recording(self._model.blocks, [Site(self._first)]) as recorded:
            run_pack(self._model, self._pack, self._tuning)
        return recorded[Site(self._first)]

    def _shifted(self, shift: Tensor, hidden: Tensor) -> Tensor:
        steered = torch.from_numpy(self._pack.steered).to(hidden.device)
        return (hidden.float() + steered[..., None] * shift.to(hidden.device)).to(hidden.dtype)


def gradient_passes(
    model: LanguageModel, texts: Sequence[Score], first_block: int, positions: Positions, tuning: Tuning
) -> list[GradientPass]:
    """As few as the token budget allows. A text that is longer than it has a pass to itself."""
    tuning = replace(tuning, shortcuts=tuning.shortcuts & SHORTCUTS_WITH_GRADIENTS)
    largest_tree = min(tuning.batch_tokens, model.horizon) if tuning.uses("tree") else 0

    def fits_tree(batch: Sequence[Score]) -> bool:
        in_order = sorted(batch, key=lambda text: text.context)
        return is_within(in_order, tuning.batch_tokens, largest_tree)

    def fits(batch: list[Score]) -> bool:
        padded = sum(len(text.continuations) for text in batch) * max(text.length for text in batch)
        return fits_tree(batch) or (tuning.uses("batch") and padded <= tuning.batch_tokens)

    passes = []
    for alike in map_reduce(texts, lambda text: model.rotary_scale(text.length)).values():
        for batch in greedily(alike, fits):
            sequences = [
                TokenSequence(text.context + answer[:-1], len(text.context))
                for text in batch
                for answer in text.continuations
            ]
            pack = (pack_tree if fits_tree(batch) else pack_rows)(sequences, positions)
            passes.append(GradientPass(model, batch, pack, first_block, tuning))
    return passes
