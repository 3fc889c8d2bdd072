"""The parts of a block that methods act on, found by running the model and not by their names."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from steercurve.engine.edits import Site
from steercurve.engine.hooks import intercepting
from steercurve.engine.model import PROBE_TOKENS, LanguageModel
from steercurve.errors import InputError
from steercurve.vectors.vector import Float32Array

SMALLEST_WRITE = 0.01  # some models scale what they add to the stream, but none by less than this


@dataclass(frozen=True)
class Call:
    """What a module read and gave at the last position of a short text."""

    input: Tensor | None
    output: Tensor


Trace = list[dict[str, Call]]  # by block and path, in the order in which the calls ended; the block's own path is ""


class Anatomy:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._block_inputs: dict[int, Tensor] = {}

    def attention_output(self, block: int) -> Site:
        """The first linear map to read anything of earlier tokens."""
        usual, altered = self._usual[block], self._altered[block]
        for path in self._linears(block):
            first, second = usual[path].input, altered.get(path, usual[path]).input
            if first is not None and second is not None and (first - second).norm() > 1e-3 * first.norm():
                owner = self._module(Site(block, path.rpartition(".")[0]))
                if len(usual[path].output) == self._model.width and _is_dense(owner):
                    return Site(block, path)
                break
        raise InputError(f"block {block} has no attention with an output projection; use other layers or 'ablate'")

    def mlp_output(self, block: int) -> Site:
        """The last linear map to the stream's width, after attention's."""
        linears = self._linears(block)
        later = linears[linears.index(self.attention_output(block).module) + 1 :]
        writing = [path for path in later if len(self._usual[block][path].output) == self._model.width]
        if not writing or not _is_dense(self._model.blocks[block]):
            raise InputError(
                f"block {block} has no single MLP output weight, as in a mixture of experts; "
                "use the method 'ablate-everywhere'"
            )
        return Site(block, writing[-1])

    def projections(self) -> list[Site]:
        """Every block's attention output and MLP output."""
        blocks = range(len(self._model.blocks))
        return [site for block in blocks for site in (self.attention_output(block), self.mlp_output(block))]

    def writers(self, block: int) -> list[Site]:
        """The two modules whose outputs are what the block adds to the stream: norms, where it normalises those."""
        calls = self._usual[block]
        after = calls[""].output
        added = after - self._block_inputs[block].reshape(-1, len(after))[-1].double().cpu()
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
            raise InputError(f"block {block} doesn't add two parts' outputs to its input; use the method 'ablate'")
        return [Site(block, path) for path in min(fits)[1]]

    def head_count(self, site: Site) -> int:
        heads, read = (
            getattr(self._model.config, "num_attention_heads", None),
            self._usual[site.block][site.module].input,
        )
        if not isinstance(heads, int) or read is None or len(read) % heads:
            raise InputError(f"block {site.block}'s attention doesn't split into equal heads; use another method")
        return heads

    def is_transposed(self, site: Site) -> bool:
        return isinstance(self._module(site), Conv1D)

    def weight(self, site: Site) -> Float32Array:
        """[out, in]."""
        module = self._module(site)
        with align_module_device(module):
            if not isinstance(module, nn.Linear | Conv1D) or not module.weight.is_floating_point():
                raise InputError(f"{site.module} is quantised or carries an adapter; load the plain or merged model")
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
    def _trace(self, changes: Iterable[Callable[[Tensor], Tensor]]) -> Trace:
        """One pass, with each block's input going through its own change."""
        blocks = self._model.blocks
        trace: Trace = [{} for _ in blocks]

        def note(calls: dict[str, Call], path: str, _: nn.Module, args: tuple[Any, ...], output: Any) -> None:
            if (given := _last_position(output)) is not None:
                calls[path] = Call(_last_position(args), given)

        with ExitStack() as stack:
            for block, change in enumerate(changes):
                stack.enter_context(intercepting(blocks, Site(block, side="input"), change))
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


def _is_dense(module: nn.Module) -> bool:
    """Experts come as a list of modules or a stack of matrices, and a state-space mixer has a convolution."""
    has_list = any(isinstance(part, nn.ModuleList) for part in module.modules())
    return not has_list and all(weight.ndim <= 2 for weight in module.parameters())
