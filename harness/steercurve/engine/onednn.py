"""float32 matrix products on an x86 CPU, through oneDNN where that beats PyTorch's default.

The choice follows from shapes and the kind of CPU, never from a timing, so that a rerun rounds as the first run did.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

LINEAR_LAYERS = (nn.Linear, Conv1D)  # these exact types: a subclass may be quantised, or do more than multiply
# oneDNN reads weights from a second copy in its own layout, which is worth its memory only for small models.
MOST_WEIGHTS_TO_COPY = 1_000_000_000
TYPICAL_ROWS = 256


def applies_to(model: Any) -> bool:
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    on_cpu = all(weight.is_cpu for weight in model.parameters())
    return on_x86 and on_cpu and model.dtype == torch.float32 and _onednn_multiplies()


def _onednn_multiplies() -> bool:
    """Its operators are private to torch, so any release may drop or change them."""
    inputs, weight, bias = torch.arange(6.0).view(2, 1, 3), torch.arange(12.0).view(4, 3), torch.arange(4.0)
    try:
        layouts = weight, weight.T.contiguous().T, _onednn_layout(weight)
        found = [_onednn_linear(inputs, laid_out, bias) for laid_out in layouts]
        return all(torch.equal(outputs, nn.functional.linear(inputs, weight, bias)) for outputs in found)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


def _onednn_layout(weight: Tensor) -> Tensor:
    laid_out: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
    return laid_out


def linear_forwards(model: Any) -> list[tuple[nn.Module, Callable[..., Any]]]:
    """A replacement `forward` for each plain linear layer."""
    may_copy = model.num_parameters() <= MOST_WEIGHTS_TO_COPY
    layers = (module for module in model.modules() if type(module) in LINEAR_LAYERS)
    return [(layer, _Product(layer, may_copy)) for layer in layers if layer.weight.dtype == torch.float32]


class _Product:
    def __init__(self, layer: Any, may_copy: bool) -> None:
        self._weight = layer.weight.detach().T if type(layer) is Conv1D else layer.weight.detach()  # [out, in]
        self._bias, self._may_copy = layer.bias, may_copy
        self._has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

    def __call__(self, inputs: Tensor) -> Tensor:
        # With AVX-512 on an AMD CPU, oneDNN is always ahead. With AVX2 it is ahead only on few rows, which is what
        # the head and a step of generation have: they come as [rows, 1, in].
        if not self._has_avx512 and inputs.shape[-2:-1] != (1,):
            return nn.functional.linear(inputs, self._weight, self._bias)
        if inputs.requires_grad:
            multiply: Callable[..., Tensor] = _FrozenProduct.apply
            return multiply(inputs, self._laid_out, self._weight, self._bias)
        return _onednn_linear(inputs, self._laid_out, self._bias)

    @cached_property
    def _laid_out(self) -> Tensor:
        return _onednn_layout(self._weight) if self._may_copy else self._weight


class _FrozenProduct(torch.autograd.Function):
    """It has a gradient for its inputs alone, which is all that training a vector needs."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, laid_out: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return _onednn_linear(inputs, laid_out, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _onednn_linear(gradient.contiguous(), context.weight.T, None), None, None, None
