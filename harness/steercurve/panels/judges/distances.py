"""DeBERTa scores every token against hundreds of relative distances, and a short text has few of them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from steercurve.engine.edits import overriding


@contextmanager
def with_distances_under(model: Any, length: int) -> Iterator[None]:
    """Leave out the distances that can't occur among `length` tokens. Other kinds of model stay as they are."""
    attentions = [module for module in model.modules() if hasattr(module, "pos_ebd_size")]
    with ExitStack() as stack:
        if model.config.model_type == "deberta-v2" and attentions and length < (middle := attentions[0].pos_ebd_size):
            encoder = model.base_model.encoder
            near = encoder.get_rel_embedding()[middle - length : middle + length]
            stack.enter_context(overriding([(encoder, lambda: near)], "get_rel_embedding"))
            for attention in attentions:
                stack.callback(setattr, attention, "pos_ebd_size", middle)
                attention.pos_ebd_size = length
        yield
