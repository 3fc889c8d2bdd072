"""The parts of a block that methods act on, found by running the model and not by their names."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from steercurve.core.errors import InputError
from steercurve.core.vector import Float32Array
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Change, Site, intercepting
from steercurve.engine.model import PROBE_TOKENS, LanguageModel

SMALLEST_WRITE = 0.01  # some models scale what they add to the stream, but none by less than this
ADD_INSTEAD = "sweep with 'method: add' and no 'alphas'"  # addition's have another unit


@dataclass(frozen=True)
class Call:
    """What a module read and gave at the last position of a short text."""

    input: Tensor | None
    output: Tensor


Trace = list[dict[str, Call]]  # by block and path, in the order in which the calls ended; the block's own path is ""


class Anatomy:
    def __init__(self, subject: LanguageModel | Checkpoint) -> None:
        """A checkpoint's weights are loaded only once a part is asked for."""
        self._subject = subject
        self._block_inputs: dict[int, Tensor] = {}

    @property
    def _model(self) -> LanguageModel:
        return self._subject.model if isinstance(self._subject, Checkpoint) else self._subject

    def attention_output(self, block: int) -> Site:
        if site := self._attention_output(block):
            return site
        others = [other for other in range(len(self._model.blocks)) if self._attention_output(other)]
        remedy = f"choose layers from {others}" if others else ADD_INSTEAD
        raise InputError(f"block {block} has no attention with an output projection; {remedy}")

    def mlp_output(self, block: int) -> Site | None:
        """None in a block with no MLP, or with a mixture of experts."""
        mixer = self._mixer_output(block)
        return mixer and self._mlp_output(mixer)

    def projections(self) -> list[Site]:
        """Every block's two output weights: of its attention, or what a hybrid has in its place, and of its MLP."""
        sites = []
        for block in range(len(self._model.blocks)):
            # Some hybrids run attention beside the other mixer, and then a block has a third output weight.
            mixer = self._attention_output(block) or (self._writers(block) and self._mixer_output(block))
            if not mixer:
                raise self._no_weight_edit(f"block {block} has no attention or like part with one output weight")
            if not (mlp := self._mlp_output(mixer)):
                raise self._no_weight_edit(f"block {block} has no single MLP output weight, as in a mixture of experts")
            sites += [mixer, mlp]
        return sites

    @cached_property
    def biases(self) -> dict[Site, Float32Array]:
        return {site: self.output_of(site) for site in self.projections()}

    @cached_property
    def writers(self) -> list[Site]:
        """For each block, the two modules whose outputs it adds to the stream: norms, where it normalises those."""
        found = [self._writers(block) for block in range(len(self._model.blocks))]
        if [] in found:
            block = found.index([])
            raise InputError(f"block {block} doesn't add two parts' outputs to its input; sweep with 'method: ablate'")
        return [site for sites in found for site in sites]

    def head_count(self, site: Site) -> int:
        heads = getattr(self._model.config, "num_attention_heads", None)
        read = self._usual[site.block][site.module].input
        if not isinstance(heads, int) or read is None or len(read) % heads:
            raise InputError(f"block {site.block}'s attention has no equal heads; {ADD_INSTEAD}")
        return heads

    def is_transposed(self, site: Site) -> bool:
        return isinstance(self._module(site), Conv1D)

    def weight(self, site: Site) -> Float32Array:
        """[out, in]."""
        module = self._module(site)
        with align_module_device(module):
            if not isinstance(module, nn.Linear | Conv1D) or not _is_plain(module.weight):
                raise InputError(
                    f"{site.module} is quantised or carries an adapter; "
                    "use the unquantised model, with any adapter merged into it"
                )
            weight: Float32Array = module.weight.detach().float().cpu().numpy()
        return weight.T if self.is_transposed(site) else weight

    @torch.inference_mode()
    def output_of(self, site: Site, values: Float32Array | None = None) -> Float32Array:
        """What a projection makes of `values` [in]. With none it gives its bias."""
        read = self._usual[site.block][site.module].input
        assert read is not None
        given = self._model.tensor(np.zeros(len(read)) if values is None else values).to(self._model.dtype)
        output: Float32Array = self._module(site)(given[None])[0].float().cpu().numpy()
        return output

    def _no_weight_edit(self, cause: str) -> InputError:
        has_writers = all(map(self._writers, range(len(self._model.blocks))))
        method = "ablate-everywhere" if has_writers else "ablate"
        return InputError(f"{cause}, so the weights can't be edited; sweep with 'method: {method}'")

    def _mixer_output(self, block: int) -> Site | None:
        """The first linear map to read anything of earlier tokens, if it is its part's last and writes the stream."""
        usual, altered, linears = self._usual[block], self._altered[block], self._linears(block)
        for path, following in pairwise([*linears, ""]):
            first, second = usual[path].input, altered.get(path, usual[path]).input
            if first is not None and second is not None and (first - second).norm() > 1e-3 * first.norm():
                is_last = not following.startswith(f"{_owner(path)}.")
                return Site(block, path) if is_last and len(usual[path].output) == self._model.width else None
        return None

    def _attention_output(self, block: int) -> Site | None:
        site = self._mixer_output(block)
        return site if site and _is_dense(self._module(Site(block, _owner(site.module))).modules()) else None

    def _mlp_output(self, mixer: Site) -> Site | None:
        """The last linear map to the stream's width, after the mixer's."""
        block, linears = mixer.block, self._linears(mixer.block)
        later = linears[linears.index(mixer.module) + 1 :]
        writing = [path for path in later if len(self._usual[block][path].output) == self._model.width]
        parts = self._model.blocks[block].named_modules()
        rest = (part for path, part in parts if not path.startswith(f"{_owner(mixer.module)}."))
        return Site(block, writing[-1]) if writing and _is_dense(rest) else None

    def _writers(self, block: int) -> list[Site]:
        calls = self._usual[block]
        after = calls[""].output
        added = after - self._block_inputs[block].reshape(-1, len(after))[-1].cpu().double()
        # Of the modules that pass one output along, the first made it. A later one may be a dropout that runs twice.
        paths = {
            call.output.numpy().tobytes(): path
            for path, call in reversed(calls.items())
            if call.output.shape == after.shape
        }
        fits = []
        for pair in combinations(filter(None, paths.values()), 2):
            parts = torch.stack([calls[path].output for path in pair], dim=1)
            factors = parts.pinverse() @ added
            if factors.min() > SMALLEST_WRITE:
                fits.append((float((parts @ factors - added).norm()), pair))
        if not fits or min(fits)[0] > max(1e-4, 2 * torch.finfo(self._model.dtype).eps) * after.norm():
            return []
        return [Site(block, path) for path in min(fits)[1]]

    def _module(self, site: Site) -> nn.Module:
        return self._model.blocks[site.block].get_submodule(site.module)

    def _linears(self, block: int) -> list[str]:
        """In the order in which they ran. A LoRA layer counts as one, without its parts."""
        weights = {path: getattr(self._module(Site(block, path)), "weight", None) for path in self._usual[block]}
        paths = [path for path, weight in weights.items() if weight is not None and weight.ndim == 2]
        return [path for path in paths if not any(path.startswith(f"{outer}.") for outer in paths)]

    @cached_property
    def _usual(self) -> Trace:
        def keep(block: int, hidden: Tensor) -> Tensor:
            self._block_inputs[block] = hidden.clone()
            return hidden

        return self._trace(partial(keep, block) for block in range(len(self._model.blocks)))

    @cached_property
    def _altered(self) -> Trace:
        """Each block gets its usual input at the last position, and other ones before it."""

        def alter(usual: Tensor, _: Tensor) -> Tensor:
            return torch.cat([usual[:, :-1].flip(-1), usual[:, -1:]], dim=1)

        return self._trace(partial(alter, self._block_inputs[block]) for block in range(len(self._usual)))

    @torch.inference_mode()
    def _trace(self, changes: Iterable[Change]) -> Trace:
        """One pass, with each block's input going through its own change."""
        blocks = self._model.blocks
        trace: Trace = [{} for _ in blocks]

        def note(calls: dict[str, Call], path: str, _: nn.Module, args: tuple[Any, ...], output: Any) -> None:
            if (given := _last_position(output)) is not None:
                calls[path] = Call(_last_position(args), given)

        with ExitStack() as stack:
            for block, change in enumerate(changes):
                stack.enter_context(intercepting(blocks, {Site(block, side="input"): change}))
                for path, module in blocks[block].named_modules():
                    stack.enter_context(module.register_forward_hook(partial(note, trace[block], path)))
            self._model(self._model.tensor([PROBE_TOKENS]))
        return trace


def _last_position(values: Any) -> Tensor | None:
    """Of a tensor with a row for each token, or of a tuple that starts with one."""
    first = values[0] if isinstance(values, tuple) and values else values
    if not isinstance(first, Tensor) or first.shape[:-1].numel() != len(PROBE_TOKENS):
        return None
    return first.reshape(len(PROBE_TOKENS), -1)[-1].cpu().to(torch.float64, copy=True)


def _owner(path: str) -> str:
    return path.rpartition(".")[0]


def _is_dense(parts: Iterable[nn.Module]) -> bool:
    """Experts come as a list of modules or a stack of matrices, and a state-space mixer has a convolution."""
    return not any(
        isinstance(part, nn.ModuleList) or any(weight.ndim > 2 for weight in part.parameters(recurse=False))
        for part in parts
    )


def _is_plain(weight: Tensor) -> bool:
    """An FP8 weight means nothing without its scales, and bitsandbytes can pack its codes into a column of floats."""
    return weight.is_floating_point() and weight.element_size() > 1 and weight.shape[-1] > 1
