"""float32 matrix products on an x86 CPU, each by the quickest of the kernels that PyTorch brings.

The choice follows from shapes and the kind of CPU, never from a timing, so that a rerun rounds as the first run did.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from steercurve.engine.model import LanguageModel

# oneDNN reads weights from a second copy in its own layout, which is worth its memory only for small models.
MOST_WEIGHTS_TO_COPY = 1_000_000_000
TYPICAL_ROWS = 256
FEW_ROWS = 192  # below this, the default kernel spends more on rearranging the weights than on using them


def applies_to(model: LanguageModel) -> bool:
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and model.is_on_cpu and model.dtype == torch.float32 and bool(torch.backends.mkldnn.is_available())


def linear_forwards(model: LanguageModel) -> list[tuple[nn.Module, Callable[..., Any]]]:
    """A replacement `forward` for each plain linear layer."""
    # With AVX-512 on an AMD CPU, oneDNN is ahead everywhere. With AVX2, only on an output as wide as the head's.
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    head = model.module.get_output_embeddings()
    copy = model.module.num_parameters() <= MOST_WEIGHTS_TO_COPY
    forwards: list[tuple[nn.Module, Callable[..., Any]]] = []
    for module in model.module.modules():
        if type(module) in (nn.Linear, Conv1D) and module.weight.dtype == torch.float32:
            weight = module.weight.detach().T if type(module) is Conv1D else module.weight.detach()  # [out, in]
            product = _through_onednn if has_avx512 or module is head else _through_blas
            if product is _through_onednn and copy:
                weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
            forwards.append((module, partial(product, weight, module.bias)))
    return forwards


def _through_onednn(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


def _through_blas(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) >= FEW_ROWS:
        return nn.functional.linear(inputs, weight, bias)
    outputs = (weight @ rows.T).T.contiguous().view(*inputs.shape[:-1], len(weight))
    return outputs if bias is None else outputs.add_(bias)
