"""Fitting layers and vectors to a model."""

from collections.abc import Sequence
from dataclasses import replace

from steercurve.errors import InputError
from steercurve.manifest import LayerLabel
from steercurve.vectors.vector import BareVector, SteeringVector

Layers = tuple[int, ...]  # blocks that are steered together


def layer_groups(entries: Sequence[int | Sequence[int]], depth: int) -> list[Layers]:
    """A sweep's layers with negative numbers resolved and repeats removed."""
    groups = []
    for entry in entries:
        layers = [entry] if isinstance(entry, int) else entry
        for layer in layers:
            if not -depth <= layer < depth:
                raise InputError(f"layers: {layer} is out of range; this model's {depth} blocks are 0 to {depth - 1}")
        groups.append(tuple(sorted({layer % depth for layer in layers})))
    return list(dict.fromkeys(groups))


def layer_labels(groups: Sequence[Layers]) -> dict[Layers, LayerLabel]:
    """Numbers, or text throughout if any blocks are steered together."""
    if all(len(group) == 1 for group in groups):
        return {group: group[0] for group in groups}
    return {group: "+".join(map(str, group)) for group in groups}


def place(vector: SteeringVector | BareVector, layers: Sequence[int], width: int, source: str) -> SteeringVector:
    """The vector's directions for `layers`, checked against the model."""
    if isinstance(vector, BareVector):
        if vector.values.ndim != 1:
            raise InputError(f"{source} has shape {list(vector.values.shape)}; give one direction of width {width}")
        vector = vector.at(layers)
    if vector.width != width:
        raise InputError(f"{source} has width {vector.width}, and the model {width}; use a vector made for this model")
    if missing := [layer for layer in layers if layer not in vector.directions]:
        raise InputError(f"{source} has no direction for layer {missing[0]}; choose from {vector.layers}")
    return replace(
        vector,
        directions={layer: vector.directions[layer] for layer in layers},
        raw_norms={layer: vector.raw_norms[layer] for layer in layers},
        residual_norms={layer: norm for layer, norm in vector.residual_norms.items() if layer in layers},
    )
