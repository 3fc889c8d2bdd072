"""The unsteered model's log-probability of steered text, without computing the blocks below the steering again."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steercurve.core.requests import Generate, Generated, Score
from steercurve.engine import scoring
from steercurve.engine.batching import Tuning
from steercurve.engine.edits import UNSTEERED, Intervention, Site
from steercurve.engine.hooks import intercepting
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack
from steercurve.engine.prefill import Prefill


class Rereader:
    """Keeps what the last clean block put out while a batch was written."""

    def __init__(
        self,
        model: LanguageModel,
        prefill: Prefill,
        rows: list[tuple[Intervention, Generate]],
        block: int,
        tuning: Tuning,
    ) -> None:
        self._model, self._rows, self._block, self._tuning = model, rows, block, tuning
        self._outputs = [prefill.output_of(block)]  # each [tokens, H]
        self._count = len(self._outputs[0])
        self._places = [list(path) for _ in range(prefill.settings) for path in prefill.paths]  # of each row's tokens

    @classmethod
    def of(
        cls,
        model: LanguageModel,
        prefill: Prefill,
        requests: Sequence[Generate],
        interventions: Sequence[Intervention],
        tuning: Tuning,
    ) -> Self | None:
        """None where nothing is asked for, or nothing would be saved."""
        block = min((steering.last_clean_block for steering in interventions if steering.edits), default=-1)
        is_asked = any(request.reread_from for request in requests)
        if block < 0 or not (is_asked and tuning.uses("reread") and tuning.uses("resume")):
            return None
        return cls(model, prefill, list(product(interventions, requests)), block, tuning)

    def keeping(self) -> AbstractContextManager[None]:
        """To be entered before the edits, which may change this very output."""

        def keep(hidden: Tensor) -> Tensor:
            self._outputs.append(hidden[:, -1].clone())
            return hidden

        return intercepting(self._model.blocks, {Site(self._block): keep})

    def extend(self, rows: NDArray[np.intp]) -> None:
        """Say which rows the next pass has."""
        for place, row in enumerate(rows.tolist(), self._count):
            self._places[row].append(place)
        self._count += len(rows)

    def reread(self, responses: Sequence[Generated]) -> list[Generated]:
        """The rows' responses, with `unsteered_logprob` where it is asked for."""
        asked = {
            row: Score(request.context, (responses[row].tokens,))
            for row, (_, request) in enumerate(self._rows)
            if request.rereads(responses[row])
        }
        known = {score: responses[row].logprob for row, score in asked.items() if not self._rows[row][0].edits}
        places = {score: self._places[row][: score.length] for row, score in asked.items() if score not in known}
        outputs = torch.cat(self._outputs)

        def resuming(batch: list[Score], pack: Pack) -> AbstractContextManager[None]:
            sources = np.zeros(pack.tokens.shape, dtype=np.int64)
            for request, path in zip(batch, pack.paths, strict=True):
                sources.flat[path] = places[request]
            return self._model.resuming_after(self._block, outputs[self._model.tensor(sources).to(outputs.device)])

        scored = scoring.score(self._model, list(places), [UNSTEERED], self._tuning, resuming)
        known |= {score: answer.logprobs[0] for score, [answer] in scored.items()}
        return [
            replace(response, unsteered_logprob=known[asked[row]]) if row in asked else response
            for row, response in enumerate(responses)
        ]
