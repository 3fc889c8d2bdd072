"""An entailment model as a judge: the probability that an answer entails a statement about it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from steercurve.core.errors import InputError
from steercurve.core.vector import Floats
from steercurve.engine import onednn
from steercurve.engine.batching import default_batch_tokens, greedily
from steercurve.engine.edits import overriding
from steercurve.engine.loading import explaining_failure, require_all_weights
from steercurve.engine.model import context_limit
from steercurve.engine.self_check import FLOAT32_TOLERANCE
from steercurve.panels.judges.distances import with_distances_under
from steercurve.panels.judges.files import ModelFiles
from steercurve.panels.judges.judge import Question
from steercurve.panels.pieces import mean_over, pieces_of
from steercurve.panels.review import ON_TOPIC

LONGEST_PROMPT = 60  # words of a prompt that a statement quotes: its last, where the question usually is
SAME_TOPIC = 'This text is about the same topic as "{}".'
STATE_DEPTHS = 4  # layers whose hidden states a corrected judge reads
SHORTCUTS = frozenset({"batch", "distances", "onednn"})
TRIAL = ("The tea was good, and it rained all day.", "No.")  # for checking them; the second gets padded


class EntailmentJudge:
    def __init__(self, files: ModelFiles, device: Callable[[], torch.device], plain: bool = False) -> None:
        self.name, self.fingerprint = files.name, files.fingerprint
        self._files, self._device, self._plain = files, device, plain
        labels = {text.lower(): index for index, text in files.config.id2label.items()}
        if "entailment" not in labels:
            raise InputError(
                f"judge '{self.name}' is a classifier with no label 'entailment'; "
                f"use it as a scorer, as in {{classifier: {self.name}, label: {next(iter(labels))}}}"
            )
        self._labels = [labels["entailment"], labels.get("contradiction", int(labels["entailment"] == 0))]

    def score(self, questions: Sequence[Question]) -> Iterator[tuple[Question, float | None]]:
        def chances(rows: Sequence[Any]) -> Tensor:
            return self._logits(rows, self._shortcuts).softmax(-1)[:, 0]

        for question, pieces, values in self._read(questions, chances):
            yield question, mean_over(pieces, values) if pieces else None

    def states(self, questions: Sequence[Question]) -> Iterator[tuple[Question, Floats]]:
        """How it reads each answer, for a corrected judge: [STATE_DEPTHS * width]."""
        for question, pieces, values in self._read(questions, self._mean_states):
            if not pieces:
                raise InputError(f"'{question.criterion}' leaves judge '{self.name}' no room for an answer; shorten it")
            yield question, np.average(values, axis=0, weights=[len(piece) or 1 for piece in pieces])

    def _read(
        self, questions: Sequence[Question], measure: Callable[[Sequence[Any]], Tensor]
    ) -> Iterator[tuple[Question, list[str], list[Any]]]:
        """Each question as soon as it is done, with its answer's pieces and what `measure` gives for each."""
        pieces = {question: self._pieces(question) for question in questions}
        yield from ((question, [], []) for question in pieces if not pieces[question])
        parts = [(question, piece) for question in pieces for piece in dict.fromkeys(pieces[question])]
        encoded = {(question, piece): self._encode(piece, self._statement(question)) for question, piece in parts}
        lengths = {part: len(encoded[part].input_ids) for part in parts}
        parts.sort(key=lambda part: -lengths[part])
        tokens = default_batch_tokens(self._device().type)
        values: dict[Question, dict[str, Any]] = {question: {} for question in pieces}
        for batch in greedily(parts, lambda batch: len(batch) * lengths[batch[0]] <= tokens):
            measured = measure([encoded[part] for part in batch]).tolist()
            for (question, piece), value in zip(batch, measured, strict=True):
                known, needed = values[question], pieces[question]
                known[piece] = value
                if known.keys() == set(needed):
                    del values[question]
                    yield question, needed, [known[text] for text in needed]

    def _pieces(self, question: Question) -> list[str]:
        statement = self._statement(question)
        return pieces_of(question.answer, lambda text: self._length(text, statement) <= self._limit)

    def _statement(self, question: Question) -> str:
        if question.criterion is None:  # a rubric's answers, for their states
            return ""
        if question.criterion != ON_TOPIC:
            return f"This text is {question.criterion}."
        prompt = " ".join(question.prompt.split()[-LONGEST_PROMPT:])
        # In a script without spaces, so many words may leave no room for the answer.
        while prompt and self._crowds_out(SAME_TOPIC.format(prompt), question.answer):
            prompt = prompt[len(prompt) // 4 + 1 :]
        return SAME_TOPIC.format(prompt)

    def _crowds_out(self, statement: str, answer: str) -> bool:
        return self._length(answer, statement) > self._limit and self._length("", statement) > self._limit // 2

    def _encode(self, text: str, statement: str) -> Any:
        return self._tokenizer(text, statement, split_special_tokens=True, verbose=False)

    def _length(self, text: str, statement: str) -> int:
        return len(self._encode(text, statement).input_ids)

    def _logits(self, rows: Sequence[Any], shortcuts: frozenset[str]) -> Tensor:
        """[rows, 2]: of entailment and of its opposite."""
        return torch.cat([output.logits[:, self._labels] for output, _ in self._forward(rows, shortcuts)])

    def _mean_states(self, rows: Sequence[Any]) -> Tensor:
        """[rows, STATE_DEPTHS * width]: the mean over tokens, at evenly spaced layers up to the last."""
        means = []
        for output, mask in self._forward(rows, self._shortcuts, output_hidden_states=True):
            depth = len(output.hidden_states) - 1
            layers = [math.ceil(depth * step / STATE_DEPTHS) for step in range(1, STATE_DEPTHS + 1)]
            states = torch.cat([output.hidden_states[layer] for layer in layers], dim=-1)
            means.append((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
        return torch.cat(means)

    @torch.inference_mode()
    def _forward(self, rows: Sequence[Any], shortcuts: frozenset[str], **options: bool) -> list[tuple[Any, Tensor]]:
        """The model's output for each batch, with its attention mask."""
        if len(rows) > 1 and "batch" not in shortcuts:
            return [self._forward([row], shortcuts, **options)[0] for row in rows]
        inputs = self._tokenizer.pad(list(rows), padding_side="right", return_tensors="pt").to(self._model.device)
        with ExitStack() as stack:
            if "onednn" in shortcuts:
                stack.enter_context(overriding(self._linears))
            if "distances" in shortcuts:
                stack.enter_context(with_distances_under(self._model, inputs.input_ids.shape[1]))
            return [(self._model(**inputs, **options), inputs.attention_mask)]

    @cached_property
    def _shortcuts(self) -> frozenset[str]:
        """Those that agree with the plain path."""
        kept: frozenset[str] = frozenset()
        if self._plain:
            return kept
        rows = [self._encode(text, "This text is glad.") for text in TRIAL]
        expected = self._logits(rows, kept)
        for name in sorted(SHORTCUTS):
            with suppress(Exception):  # they reach into other libraries' internals, which may change in any way
                if torch.allclose(self._logits(rows, kept | {name}), expected, rtol=0, atol=FLOAT32_TOLERANCE):
                    kept |= {name}
        return kept

    @cached_property
    def _limit(self) -> int:
        return int(min(self._tokenizer.model_max_length, context_limit(self._files.config) or 512))

    @cached_property
    def _linears(self) -> list[tuple[nn.Module, Callable[..., Any]]]:
        return onednn.linear_forwards(self._model) if onednn.applies_to(self._model) else []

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
