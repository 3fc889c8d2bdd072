"""Perplexity and KL divergence over consecutive windows of a corpus."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.metric import PERPLEXITY_METRICS
from steercurve.core.requests import Score, Scored, Tokens
from steercurve.data.heldout import corpus_texts
from steercurve.data.load import load_text
from steercurve.panels.base import Case, Eval, EvalSetup

CHARACTERS_PER_TOKEN = 8  # a generous first guess at how much text to read
SPARE_TOKENS = 32  # cutting a text can change its last few tokens


class Perplexity(Eval):
    kind = "perplexity"
    metrics = PERPLEXITY_METRICS

    def __init__(self, setup: EvalSetup, data: DataSource) -> None:
        super().__init__(setup)
        self.source = data.label
        tokens, decode = self._first_tokens(data), self.encoder.tokenizer.decode
        if not tokens:
            raise InputError(f"{self.source} holds no text; add some")
        self._text = decode(tokens)
        self._windows: list[tuple[Tokens, Tokens]] = []  # (read but not scored, scored)
        self.cases = []
        for row, start in enumerate(range(0, len(tokens), self.spec.window)):
            window = tokens[start : start + self.spec.window]
            unscored = len(window) // 2 if setup.positions == "prompt" else 0
            self._windows.append((window[:unscored], window[unscored:]))
            digest = content_hash(decode(window), unscored)[:16]
            self.cases.append(Case(row, digest, digest, weight=len(window) - unscored))

    def requests(self, instruction: str | None) -> Sequence[Score]:
        start = (self.encoder.start_token,)
        lead = self.encoder.bare_tokens(instruction + "\n\n") if instruction else ()
        requests = [Score(start + lead + read, (scored,), start + read) for read, scored in self._windows]
        where = f"a window of '{self.name}'{' behind the instruction' if instruction else ''}"
        self.encoder.check_fits(requests[0].length, where, "lower 'window'")
        return requests

    @np.errstate(over="ignore")
    def scores(self, responses: Sequence[Scored]) -> Mapping[str, Sequence[float]]:
        tokens = np.array([case.weight for case in self.cases])
        return {
            "perplexity": np.exp(-np.array([response.logprobs[0] for response in responses]) / tokens).tolist(),
            "kl": (np.array([response.kl[0] for response in responses]) / tokens).tolist(),
        }

    def texts(self) -> Iterable[tuple[int, list[str]]]:
        return corpus_texts(self._text)

    def _first_tokens(self, data: DataSource) -> Tokens:
        wanted = self.spec.max_tokens
        characters = (wanted + SPARE_TOKENS) * CHARACTERS_PER_TOKEN
        while True:
            text = load_text(data, self.setup.located.folder, max_chars=characters)
            tokens = self.encoder.bare_tokens(text)
            if len(tokens) >= wanted + SPARE_TOKENS or len(text) < characters:
                return tokens[:wanted]
            characters *= 2
