"""Adding a direction, then scaling each position back to the length that it had."""

from torch import Tensor
from torch.nn.functional import normalize

from steercurve.methods.own_function import ByFunction


class NormPreserving(ByFunction):
    name = "add-norm-preserving"

    def edit(self, hidden: Tensor, direction: Tensor, push: float) -> Tensor:
        return normalize(hidden + push * direction, dim=-1).mul(hidden.norm(dim=-1, keepdim=True))
