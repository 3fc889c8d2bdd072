"""A task's documents as requests for the engine, and its responses as lm-eval expects them."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from more_itertools import map_reduce

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.prompt import Turn
from steercurve.core.requests import Generate, Generated, Request, Score, Scored, before_stop
from steercurve.engine.text import BLANK_LINE, Encoder
from steercurve.panels.lm_eval.loading import FEWSHOT_SEED

USUAL_CONTEXT = 2048  # tokens; lm-eval's, for a model that states none
# Options of transformers' `generate` that tasks set, at the values that change nothing.
NEUTRAL_OPTIONS = {"num_beams": (1,), "repetition_penalty": (1,), "top_k": (0, -1), "min_p": (0,)}
SAMPLING_OPTIONS = ("top_k", "min_p")


@dataclass(frozen=True)
class Asking:
    """Some of a document's instances, the requests that answer them, and each instance's `resps` from the responses."""

    instances: Sequence[Any]
    requests: Sequence[Request]
    read: Callable[[Sequence[Any]], Sequence[list[Any]]]


@dataclass(frozen=True)
class Asker:
    encoder: Encoder
    templated: bool
    limit: int | None
    max_new_tokens: int | None
    seed: int

    def documents(self, task: Any, instruction: str | None) -> list[list[Any]]:
        """Each document's instances. The examples are drawn afresh from one seed, so they are always the same."""
        task.set_fewshot_seed(FEWSHOT_SEED)
        with redirect_stderr(io.StringIO()):  # its progress bar
            task.build_all_requests(
                limit=self.limit,
                system_instruction=instruction,
                apply_chat_template=self.templated,
                fewshot_as_multiturn=self.templated,
                chat_template=partial(self._rendered, task.OUTPUT_TYPE == "generate_until") if self.templated else None,
            )
        by_document = map_reduce(task.instances, lambda instance: instance.doc_id)
        return [sorted(instances, key=lambda instance: instance.idx) for instances in by_document.values()]

    def askings(self, task: Any, instances: Sequence[Any], instruction: str | None) -> Iterator[Asking]:
        for (kind, text), alike in groupby(instances, lambda one: (one.request_type, one.args[0])):
            if kind == "loglikelihood":
                yield self._options(task, text, list(alike))
            elif kind == "loglikelihood_rolling":
                yield self._windows(text, list(alike), instruction)
            else:
                yield from (self._generations(text, one) for one in alike)

    def _rendered(self, to_generate: bool, messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """Without a generation prompt, the last message is the start of the answer."""
        turns = tuple(Turn(**message) for message in messages)  # type: ignore[arg-type]
        if add_generation_prompt:
            # lm-eval scores after the generation prompt, which for a reasoning model may lie inside its reasoning.
            return self.encoder.rendered(turns, to_generate or not self.encoder.may_reason)
        return self.encoder.rendered(turns[:-1], to_generate=False) + turns[-1].content

    def _options(self, task: Any, text: str, instances: list[Any]) -> Asking:
        """Cut into context and continuation where lm-eval cuts, except that every continuation keeps a token."""
        start = (self.encoder.start_token,)
        tokenised = self.encoder.tokens if text else lambda whole: start + self.encoder.bare_tokens(whole)
        before, wholes = tokenised(text.rstrip()), [tokenised(text + one.args[1]) for one in instances]
        cut = min(len(before), *(len(whole) - 1 for whole in wholes))
        is_plain_choice = task.OUTPUT_TYPE == "multiple_choice" and not task.get_config("process_results")
        greedy = not is_plain_choice or "exact_match" in task.aggregation()

        def read(responses: Sequence[Scored]) -> list[list[Any]]:
            logprobs, is_greedy = responses[0].logprobs, responses[0].is_greedy or [False] * len(instances)
            return [[result] for result in zip(logprobs, is_greedy, strict=True)]

        request = Score(before[:cut] or start, tuple(whole[cut:] for whole in wholes), greedy=greedy)
        return Asking(instances, [request], read)

    def _windows(self, text: str, instances: list[Any], instruction: str | None) -> Asking:
        from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

        size = self.encoder.context_limit or USUAL_CONTEXT
        lead = self.encoder.bare_tokens(instruction + BLANK_LINE) if instruction else ()
        windows = get_rolling_token_windows(list(self.encoder.tokens(text)), self.encoder.start_token, size, 1)
        requests = [Score(tuple(read), (tuple(scored),)) for read, scored in map(make_disjoint_window, windows)]
        if requests and requests[0].length + len(lead) <= size:  # a longer text has no room for the instruction
            requests[0] = Score(requests[0].context + lead, requests[0].continuations)
        return Asking(instances, requests, lambda found: [[sum(one.logprobs[0] for one in found)]] * len(instances))

    def _generations(self, text: str, instance: Any) -> Asking:
        from lm_eval.models.utils import normalize_gen_kwargs

        encoder, options = self.encoder, normalize_gen_kwargs(instance.args[1])
        temperature = float(options.get("temperature", 1.0)) if options["do_sample"] else 0.0
        for key, neutral in NEUTRAL_OPTIONS.items():
            if options.get(key) not in (None, *neutral) and (temperature or key not in SAMPLING_OPTIONS):
                raise InputError(f"lm-eval task '{instance.task_name}' sets '{key}', which the engine lacks; remove it")
        context, stops = encoder.tokens(text) or (encoder.start_token,), tuple(filter(None, options["until"]))
        thinks = self.templated and encoder.thinks
        limit = self.max_new_tokens or (encoder.with_room if thinks else int)(options["max_gen_toks"])
        seeds = [int(content_hash(self.seed, instance.doc_id, copy), 16) for copy in range(instance.repeats)]
        sampling = [(temperature, options.get("top_p") or 1.0, seed) if temperature else () for seed in seeds]
        # A stop string in the reasoning ends nothing.
        requests = [Generate(context, limit, *one, stop=stops, stops_after_reasoning=thinks) for one in sampling]

        def answer(response: Generated) -> str:
            if thinks:
                return encoder.answer(context, response.tokens, True, stops) or ""
            return before_stop(encoder.text(response.tokens), stops)

        return Asking([instance], requests, lambda responses: [list(map(answer, responses))])
