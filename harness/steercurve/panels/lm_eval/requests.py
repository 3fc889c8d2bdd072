"""A task's documents as requests for the engine, and its responses as lm-eval expects them."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from more_itertools import map_reduce

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.prompt import Turn
from steercurve.core.requests import Generate, Generated, Request, Score, Scored, before_stop
from steercurve.engine.text import BLANK_LINE, Encoder
from steercurve.panels.lm_eval.decoding import decoding_of
from steercurve.panels.lm_eval.documents import Document
from steercurve.panels.lm_eval.loading import FEWSHOT_SEED

USUAL_CONTEXT = 2048  # tokens; lm-eval's, for a model that states none
REST_OF_ANSWER = "REST-OF-ANSWER-MARK"


@dataclass(frozen=True)
class Query:
    """Some of a document's instances, the requests that answer them, and each instance's `resps` from the responses."""

    instances: Sequence[Any]
    requests: Sequence[Request]
    read: Callable[[Sequence[Any]], Sequence[list[Any]]]


@dataclass(frozen=True)
class RequestBuilder:
    encoder: Encoder
    templated: bool
    limit: int | None
    max_new_tokens: int | None
    seed: int

    def documents(self, task: Any, instruction: str | None) -> list[Document]:
        """The examples are drawn afresh from one seed, so they are always the same."""
        task.set_fewshot_seed(FEWSHOT_SEED)
        with redirect_stderr(io.StringIO()):  # its progress bar
            task.build_all_requests(
                limit=self.limit,
                system_instruction=instruction,
                apply_chat_template=self.templated,
                fewshot_as_multiturn=self.templated,
                chat_template=partial(self.rendered, task.OUTPUT_TYPE == "generate_until") if self.templated else None,
            )
        in_order = sorted(task.instances, key=lambda instance: (instance.doc_id, instance.idx))
        by_document = map_reduce(in_order, lambda instance: instance.doc_id)
        return [Document(task, instances) for instances in by_document.values()]

    def queries(self, document: Document, instruction: str | None) -> Iterator[Query]:
        for (kind, text), alike in groupby(document.instances, lambda asked: (asked.request_type, asked.args[0])):
            if kind == "loglikelihood":
                yield self._options(document.task, text, list(alike))
            elif kind == "loglikelihood_rolling":
                yield self._windows(text, list(alike), instruction)
            else:
                yield from (self._generations(document, instance) for instance in alike)

    def rendered(self, to_generate: bool, messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        """Without a generation prompt, the last message is the start of the answer."""
        *earlier, last = (Turn(**message) for message in messages)  # type: ignore[arg-type]
        if add_generation_prompt:
            # lm-eval scores after the generation prompt, which for a reasoning model may lie inside its reasoning.
            return self.encoder.rendered((*earlier, last), to_generate or not self.encoder.may_reason)
        # As in transformers' `continue_final_message`, a template that trims its turns trims this start too.
        marked = Turn(last.role, f"{last.content}{REST_OF_ANSWER} ")
        text, _, after = self.encoder.rendered((*earlier, marked), to_generate=True).partition(REST_OF_ANSWER)
        return text if after.startswith(" ") else text.rstrip()

    def _options(self, task: Any, text: str, instances: list[Any]) -> Query:
        """Cut into context and continuation where lm-eval cuts, except that every continuation keeps a token."""
        start = (self.encoder.start_token,)
        tokenised = self.encoder.tokens if text else lambda whole: start + self.encoder.bare_tokens(whole)
        before = tokenised(text.rstrip())
        wholes = [tokenised(text + instance.args[1]) for instance in instances]
        cut = min(len(before), *(len(whole) - 1 for whole in wholes))
        is_plain_choice = task.OUTPUT_TYPE == "multiple_choice" and not task.get_config("process_results")
        greedy = not is_plain_choice or "exact_match" in task.aggregation()

        def read(responses: Sequence[Scored]) -> list[list[Any]]:
            [scored] = responses
            is_greedy = scored.is_greedy or [False] * len(instances)
            return [[result] for result in zip(scored.logprobs, is_greedy, strict=True)]

        request = Score(before[:cut] or start, tuple(whole[cut:] for whole in wholes), greedy=greedy)
        return Query(instances, [request], read)

    def _windows(self, text: str, instances: list[Any], instruction: str | None) -> Query:
        from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

        size = self.encoder.context_limit or USUAL_CONTEXT
        lead = self.encoder.bare_tokens(instruction + BLANK_LINE) if instruction else ()
        windows = get_rolling_token_windows(list(self.encoder.tokens(text)), self.encoder.start_token, size, 1)
        requests = [Score(tuple(read), (tuple(scored),)) for read, scored in map(make_disjoint_window, windows)]
        if requests and requests[0].length + len(lead) <= size:  # a longer text has no room for the instruction
            requests[0] = Score(requests[0].context + lead, requests[0].continuations)

        def read(responses: Sequence[Scored]) -> list[list[Any]]:
            return [[sum(window.logprobs[0] for window in responses)]] * len(instances)

        return Query(instances, requests, read)

    def _generations(self, document: Document, instance: Any) -> Query:
        encoder, decoding = self.encoder, decoding_of(instance)
        if lacking := decoding.lacking():
            name = next(iter(lacking))
            raise InputError(f"lm-eval task '{instance.task_name}' sets '{name}', which the engine lacks; remove it")
        context = encoder.tokens(instance.args[0]) or (encoder.start_token,)
        # An answer that the task has begun is past the place for reasoning.
        thinks = self.templated and encoder.thinks and not document.task.doc_to_prefix(document.fields)
        limit = self.max_new_tokens or (encoder.with_room(decoding.max_tokens) if thinks else decoding.max_tokens)
        greedy = Generate(context, limit, stop=decoding.stops, stops_after_reasoning=thinks)

        def request(repeat: int) -> Generate:
            if not decoding.temperature:
                return greedy
            seed = int(content_hash(self.seed, instance.doc_id, repeat), 16)
            return replace(greedy, temperature=decoding.temperature, top_p=decoding.top_p, seed=seed)

        def answer(response: Generated) -> str:
            text = encoder.text(response.tokens)
            # A chat client trims an answer, but code needs its indentation.
            if thinks and encoder.answer(context, response.tokens, True) != text.strip():
                return encoder.answer(context, response.tokens, True, decoding.stops) or ""
            return before_stop(text, decoding.stops)

        requests = [request(repeat) for repeat in range(instance.repeats)]
        return Query([instance], requests, lambda responses: [list(map(answer, responses))])
