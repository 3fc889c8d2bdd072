"""PEFT adapters."""

import re
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import CHAT_TEMPLATE_FILE, cached_file, has_file

from steercurve.core.errors import InputError
from steercurve.engine.loading import processor_template

VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")


class Adapter:
    """A PEFT adapter that a sweep file names, with whatever else its folder or Hub repository brings."""

    def __init__(self, name: str, location: str) -> None:
        self._name, self._location = name, location

    @property
    def names_a_language_model(self) -> bool:
        """Whether it was trained on the class that holds a text model beside an image encoder."""
        return any(".language_model." in name for name in self._shapes)

    def tokenizer(self, config: Any, trust_remote_code: bool) -> Any:
        """None unless it brings a vocabulary."""
        if not any(has_file(self._location, name) for name in VOCABULARY_FILES):
            return None
        return transformers.AutoTokenizer.from_pretrained(
            self._location, config=config, trust_remote_code=trust_remote_code
        )

    def chat_template(self) -> Any:
        if has_file(self._location, CHAT_TEMPLATE_FILE):
            return Path(str(cached_file(self._location, CHAT_TEMPLATE_FILE))).read_text(encoding="utf-8-sig")
        return get_tokenizer_config(self._location).get("chat_template") or processor_template(self._location)

    def applied_to(self, model: Any, tokenizer: Any) -> Any:
        self._fit_vocabulary(model, tokenizer)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")  # peft would go on without them
            try:
                adapted = _peft().PeftModel.from_pretrained(model, self._location)
            except UserWarning as missing:
                lacked = re.findall(r"\['(.*?)'", str(missing))[0]
                raise InputError(f"adapter '{self._name}' lacks {lacked}; use one made for this model") from None
        # Merged into quantised weights, the change would be rounded away.
        stays_apart = adapted.active_peft_config.is_prompt_learning or getattr(model, "is_quantized", False)
        return adapted if stays_apart else adapted.merge_and_unload()

    def _fit_vocabulary(self, model: Any, tokenizer: Any) -> None:
        """An adapter that was trained with added tokens holds the whole, longer table of embeddings."""
        table = model.get_input_embeddings()
        path = next(path for path, module in model.named_modules() if module is table)
        for name in (f"base_model.model.{path}.weight", f"base_model.model.{path}.base_layer.weight"):
            if name in self._shapes and self._shapes[name][0] != len(table.weight):
                model.resize_token_embeddings(self._shapes[name][0], mean_resizing=False)
        rows = len(model.get_input_embeddings().weight)
        for token, number in tokenizer.get_added_vocab().items():
            if number >= rows and token in str(tokenizer.chat_template):
                raise InputError(
                    f"the chat template of adapter '{self._name}' uses the token {token!r}, which has no embedding; "
                    "save the adapter again with save_embedding_layers=True"
                )

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        weights = _peft().load_peft_weights(self._location, device="cpu")
        return {name: tuple(weight.shape) for name, weight in weights.items()}


def _peft() -> Any:
    try:
        import peft
    except ImportError:
        raise InputError("model.adapter needs the peft package; install steercurve's 'peft' extra") from None
    return peft
