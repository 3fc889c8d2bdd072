"""float32 matrix products on a CPU through oneDNN, which beats PyTorch's default most on few rows."""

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


def applies_to(model: LanguageModel) -> bool:
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    in_memory = all(weight.device.type == "cpu" for weight in model.module.parameters())
    return on_x86 and in_memory and model.dtype == torch.float32 and bool(torch.backends.mkldnn.is_available())


def linear_forwards(model: LanguageModel) -> list[tuple[nn.Module, Callable[..., Any]]]:
    """A replacement `forward` for each plain linear layer."""
    copy = model.module.num_parameters() <= MOST_WEIGHTS_TO_COPY
    forwards: list[tuple[nn.Module, Callable[..., Any]]] = []
    for module in model.module.modules():
        if type(module) in (nn.Linear, Conv1D) and module.weight.dtype == torch.float32:
            weight = module.weight.detach().T if type(module) is Conv1D else module.weight.detach()
            if copy:
                weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
            forwards.append((module, partial(_linear, weight, module.bias)))
    return forwards


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs
