"""A Hugging Face text classifier as a scorer."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from steercurve.core.errors import InputError, suggestion
from steercurve.core.hashing import content_hash
from steercurve.engine.loading import explaining_failure, locate, require_all_weights
from steercurve.engine.model import context_limit, weights_digest
from steercurve.panels.pieces import mean_over, pieces_of


class Classifier:
    """The probability of one label. It runs on the CPU in float32, where it takes no memory from the steered model."""

    def __init__(self, name: str, label: str, folder: Path) -> None:
        with explaining_failure(f"classifier '{name}'"):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(locate(name, folder), trust_remote_code=False)
            self._model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
                locate(name, folder), dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        require_all_weights(f"classifier '{name}'", loading)
        config = self._model.config
        labels = {text.lower(): index for index, text in config.id2label.items()}
        if label.lower() not in labels:
            raise InputError(f"classifier '{name}' has no label '{label}'; {suggestion(label, labels)}")
        self._label = labels[label.lower()]
        self._is_exclusive = len(labels) > 1 and config.problem_type != "multi_label_classification"
        self._limit = min(self._tokenizer.model_max_length, context_limit(config) or self._tokenizer.model_max_length)
        self._known: dict[str, float] = {}  # neighbouring settings often write the same text
        self.fingerprint = content_hash(weights_digest(self._model), self._label)

    def __call__(self, texts: Sequence[str]) -> list[float]:
        for text in set(texts) - self._known.keys():
            pieces = pieces_of(text or " ", self._fits)
            self._known[text] = mean_over(pieces, list(map(self._probability, pieces))) if pieces else math.nan
        return [self._known[text] for text in texts]

    def _fits(self, text: str) -> bool:
        return bool(len(self._tokenizer.encode(text, verbose=False)) <= self._limit)

    @torch.inference_mode()
    def _probability(self, text: str) -> float:
        """One text at a time, so that a score never depends on its neighbours or on a padding token."""
        logits = self._model(**self._tokenizer(text, return_tensors="pt")).logits[0]
        return float((logits.softmax(-1) if self._is_exclusive else logits.sigmoid())[self._label])
