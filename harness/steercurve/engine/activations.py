"""Reading activations from the unsteered model."""

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import torch

from steercurve.engine.batching import default_batch_tokens, greedily
from steercurve.engine.edits import Site
from steercurve.engine.hooks import recording
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Strand, pack_rows
from steercurve.engine.requests import Tokens
from steercurve.engine.text import Encoder
from steercurve.vectors.vector import Float32Array

Reading = tuple[Tokens, int]  # a text, and how many of its last tokens are averaged


@torch.inference_mode()
def read_means(
    model: LanguageModel, readings: Sequence[Reading], sites: Sequence[Site], batch_tokens: int | None = None
) -> Float32Array:
    """Activations [readings, sites, width], in batched passes that stop at the deepest site."""
    budget = batch_tokens or default_batch_tokens(model.device.type)
    longest_first = sorted(range(len(readings)), key=lambda index: -len(readings[index][0]))
    means = []
    for batch in greedily(longest_first, lambda batch: len(batch) * len(readings[batch[0]][0]) <= budget):
        tokens = pack_rows([Strand(readings[index][0], 0) for index in batch], "all").tokens
        weights = np.zeros(tokens.shape, dtype=np.float32)
        for row, (text, averaged) in enumerate(readings[index] for index in batch):
            weights[row, len(text) - averaged : len(text)] = 1 / averaged
        with recording(model.blocks, sites) as recorded:
            model(model.tensor(tokens), attention_mask=model.tensor(np.ones_like(tokens)))
        hidden = (recorded[site].to(model.device).float().reshape(*tokens.shape, -1) for site in sites)
        means.append(torch.stack([torch.einsum("rt,rth->rh", model.tensor(weights), h) for h in hidden], dim=1).cpu())
    return torch.cat(means).numpy()[np.argsort(longest_first)]


@torch.inference_mode()
def residual_norms(model: LanguageModel, encoder: Encoder, layers: Sequence[int]) -> dict[int, float]:
    """The median norm of each layer's output over a fixed text: the unit of a `residual` alpha."""
    text = files("steercurve.vectors").joinpath("neutral/reference.txt").read_text(encoding="utf-8").strip()
    with recording(model.blocks, map(Site, layers)) as recorded:
        model(model.tensor([encoder.tokens(text)[: encoder.context_limit]]))
    # The first position is an attention sink, whose norm can be a hundred times the others'.
    return {layer: float(recorded[Site(layer)][0, 1:].float().norm(dim=-1).quantile(0.5)) for layer in layers}
