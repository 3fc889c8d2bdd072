"""An entailment model as a judge: the probability that an answer entails a statement about it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import nn

from steercurve.core.errors import InputError
from steercurve.engine import products
from steercurve.engine.batching import default_batch_tokens, greedily
from steercurve.engine.checkpoint import explaining_failure, require_all_weights
from steercurve.engine.hooks import overriding
from steercurve.engine.model import context_limit
from steercurve.panels.judges.distances import with_distances_under
from steercurve.panels.judges.files import ModelFiles
from steercurve.panels.judges.judge import Question
from steercurve.panels.review import ON_TOPIC

LONGEST_PROMPT = 60  # words of a prompt that a statement quotes: its last, where the question usually is


class EntailmentJudge:
    def __init__(self, files: ModelFiles, device: Callable[[], torch.device]) -> None:
        self.name, self.fingerprint = files.name, files.fingerprint
        self._files, self._device = files, device
        labels = {text.lower(): index for index, text in files.config.id2label.items()}
        if "entailment" not in labels:
            raise InputError(
                f"judge '{self.name}' is a classifier with no label 'entailment'; "
                f"use it as a scorer, as in {{classifier: {self.name}, label: {next(iter(labels))}}}"
            )
        self._labels = [labels["entailment"], labels.get("contradiction", int(labels["entailment"] == 0))]

    def score(self, questions: Sequence[Question]) -> Iterator[tuple[Question, float | None]]:
        encoded = {question: self._encode(question) for question in questions}
        lengths = {question: len(inputs["input_ids"]) for question, inputs in encoded.items()}
        longest_first = sorted(lengths, key=lambda question: -lengths[question])
        tokens = default_batch_tokens(self._device().type)
        for batch in greedily(longest_first, lambda batch: len(batch) * lengths[batch[0]] <= tokens):
            inputs = self._tokenizer.pad([encoded[one] for one in batch], padding_side="right", return_tensors="pt")
            model = self._model
            with torch.inference_mode(), overriding(self._linears), with_distances_under(model, lengths[batch[0]]):
                logits = model(**inputs.to(model.device)).logits[:, self._labels]
            yield from zip(batch, logits.softmax(-1)[:, 0].tolist(), strict=True)

    def _encode(self, question: Question) -> Any:
        prompt = " ".join(question.prompt.split()[-LONGEST_PROMPT:])
        about = f'about the same topic as "{prompt}"' if question.criterion == ON_TOPIC else question.criterion
        limit = min(self._tokenizer.model_max_length, context_limit(self._files.config) or 512)
        return self._tokenizer(
            question.answer, f"This text is {about}.", truncation=True, max_length=limit, split_special_tokens=True
        )

    @cached_property
    def _linears(self) -> list[tuple[nn.Module, Callable[..., Any]]]:
        return products.linear_forwards(self._model) if products.applies_to(self._model) else []

    @cached_property
    def _tokenizer(self) -> Any:
        return self._files.load(transformers.AutoTokenizer)

    @cached_property
    def _model(self) -> Any:
        loader = transformers.AutoModelForSequenceClassification
        model, loading = self._files.load(loader, dtype=torch.float32, output_loading_info=True)
        require_all_weights(f"judge '{self.name}'", loading)
        with explaining_failure(f"judge '{self.name}'"):
            return model.to(self._device()).eval()
