"""What a sweep confirms before it trusts the engine: that steering arrives, and that shortcuts change nothing."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from steercurve.core.errors import RunError, first_line
from steercurve.core.hashing import content_hash
from steercurve.core.requests import BRIEF_GENERATION, Generate, Generated, Request, Score, Scored
from steercurve.engine import plain
from steercurve.engine.batching import LESS_MEMORY, SHORTCUTS, is_out_of_memory
from steercurve.engine.edits import UNSTEERED, Intervention, Site, intercepting
from steercurve.engine.engine import Engine
from steercurve.engine.model import PROBE_TOKENS, LanguageModel
from steercurve.engine.packing import fork_in

FLOAT32_TOLERANCE = 1e-3  # nats
NOISE_MULTIPLE = 4  # in half precision, two samples of the batching noise may well differ by this factor
MOST_NOISE = 0.5  # nats; without a cap, batching that is plainly wrong would excuse itself
SHORT_CONTEXT = 32  # tokens; the plain path is slow
SCORED_TOKENS = 256  # of one text at most; the plain path holds the logits of all at once


@torch.inference_mode()
def confirm_arrival(model: LanguageModel, layers: Sequence[int]) -> None:
    """Stop unless a shift of each layer's output is what the next block reads, and changes the logits."""
    tokens = model.tensor([PROBE_TOKENS])
    direction = torch.randn(model.width, generator=torch.Generator().manual_seed(0))
    before: dict[int, Tensor] = {}
    arrived: set[int] = set()

    def send(layer: int, hidden: Tensor) -> Tensor:
        before[layer] = hidden.clone()
        return hidden + (direction.to(hidden.device) * hidden[0, -1].float().std()).to(hidden.dtype)

    def receive(layer: int, hidden: Tensor) -> Tensor:
        moved = (hidden[0, -1].cpu() - before[layer][0, -1].cpu()).float()
        if torch.cosine_similarity(moved, direction, dim=0) > 0.5:
            arrived.add(layer)
        return hidden

    last = len(model.blocks) - 1
    senders = {Site(layer): partial(send, layer) for layer in layers}
    receivers = {Site(layer + 1, side="input"): partial(receive, layer) for layer in layers if layer < last}
    with intercepting(model.blocks, {**senders, **receivers}):
        steered = model(tokens).logits
    model.require_finite(steered.float().softmax(-1))
    changed = not torch.equal(steered, model.probe_logits)
    for layer in layers:
        if not changed or (layer < last and layer not in arrived):
            raise RunError(
                f"a shift of {model.blocks_path}.{layer} doesn't reach the rest of the model; "
                "name the decoder's blocks with model.blocks"
            )


@torch.inference_mode()
def drop_wrong_shortcuts(
    engine: Engine, requests: Sequence[Request], interventions: Sequence[Intervention]
) -> dict[str, str]:
    """Leave the engine with the shortcuts that agree with the plain path, and say why each other one went."""
    allowed = [name for name in SHORTCUTS if engine.tuning.uses(name)]
    if not allowed:
        return {}
    largest_tree = engine.tuning.largest_tree(engine.model.horizon)
    disagreement = _trial(engine, _sample(requests, largest_tree), _some_of(interventions, len(engine.model.blocks)))
    tolerance = FLOAT32_TOLERANCE
    if engine.model.dtype != torch.float32:
        # Rounding alone moves scores here, by about as much as it does when nothing but batching is on.
        rounding = 8 * torch.finfo(engine.model.dtype).eps
        noise = disagreement(frozenset({"batch", "kv_cache"}))
        tolerance = NOISE_MULTIPLE * (min(max(noise, rounding), MOST_NOISE) if isinstance(noise, float) else rounding)

    def fault(shortcuts: Sequence[str]) -> str | None:
        found = disagreement(frozenset(shortcuts))
        if isinstance(found, str):
            return found
        return None if found <= tolerance else f"off by {found:.2g} nats, where {tolerance:.2g} is allowed"

    kept, dropped = allowed, {}
    if fault(allowed):
        kept = []
        for name in allowed:
            if reason := fault([*kept, name]):
                dropped[name] = reason
            else:
                kept.append(name)
    engine.tuning = replace(engine.tuning, shortcuts=frozenset(kept))
    return dropped


def kind_of_work(engine: Engine, requests: Sequence[Request], interventions: Sequence[Intervention]) -> str:
    """A hash of what a check of these would put to the test on this machine, whatever their words and alphas."""
    model, tuning = engine.model, engine.tuning
    largest_tree = tuning.largest_tree(model.horizon)
    limits = sorted([largest_tree, model.horizon, *model.rotary_switches])
    # Each request's kind, its length to a factor of two, and the limits that it passes.
    shapes = {
        (_kind_of(request), request.length.bit_length(), bisect_left(limits, request.length))
        for request in _sample(requests, largest_tree)
    }
    edits = {
        repr((steering.positions, [(type(edit), edit.site) for edit in steering.edits]))
        for steering in _some_of(interventions, len(model.blocks))
    }
    return content_hash(sorted(shapes), sorted(edits), tuning.batch_tokens, tuning.shortcuts, _processors(model))


def _kind_of(request: Request) -> str:
    if isinstance(request, Generate):
        return "text"
    return "options" if request.reference is None else "window"


def _processors(model: LanguageModel) -> list[str]:
    """What a model runs on, and with which kernels."""
    devices = {weight.device for weight in model.module.parameters()}
    names = sorted(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type for device in devices)
    return [*names, torch.backends.cpu.get_cpu_capability(), torch.get_float32_matmul_precision(), str(model.attention)]


def _some_of(interventions: Sequence[Intervention], depth: int) -> list[Intervention]:
    """The unsteered model first and a fairly strong setting last, with others between that share their batches."""
    steered = [intervention for intervention in interventions if intervention.edits]
    if not steered:
        return [UNSTEERED]
    # Skipping the most blocks while some still run shows whether those need more from them than their output.
    resumed = [intervention for intervention in steered if intervention.last_clean_block < depth - 1]
    deepest = max(resumed, key=lambda intervention: intervention.last_clean_block, default=steered[0])
    return [UNSTEERED, *dict.fromkeys([steered[0], deepest]), steered[len(steered) * 2 // 3]]


def _sample(requests: Sequence[Request], largest_tree: float) -> list[Request]:
    """Of each kind the longest request, which meets any sliding window, behind a short one, which forces padding."""
    scored = sorted((request for request in requests if isinstance(request, Score)), key=lambda score: score.length)
    scores = [request for request in scored if request.reference is None]
    windows = [request for request in scored if request.reference is not None]
    prompts = [request for request in requests if isinstance(request, Generate)]
    prompts.sort(key=lambda request: len(request.context))
    short = [replace(request, context=request.context[:SHORT_CONTEXT]) for request in scores[:1]]
    sample: list[Request] = [_scoring_its_end(_two_longest_options(request)) for request in short + scores[-1:]]
    text = max([request.context for request in requests] + [window.continuations[0] for window in windows], key=len)
    sample += [
        *map(_scoring_its_end, windows[-1:]),
        Score(*fork_in(text)),
    ]  # the others needn't branch near a token that is scored
    if prompts:  # one stops a token sooner, so that its rows leave the batch
        steps = min(BRIEF_GENERATION, *(request.max_new_tokens for request in prompts))
        first, last = prompts[0].context[:SHORT_CONTEXT], prompts[-1].context
        sample += [Generate(first, max(1, steps - 1), rescore_from=1), Generate(last, steps)]
        if len(last) + steps > largest_tree:  # shorter ones take more shortcuts; this limit gets a batch of its own
            sample.append(Generate(first[:2], BRIEF_GENERATION + 1, rescore_from=1))
    return list(dict.fromkeys(sample))


def _two_longest_options(request: Score) -> Score:
    return replace(request, continuations=tuple(sorted(request.continuations, key=len)[-2:]))


def _scoring_its_end(request: Score) -> Score:
    """A long continuation, which is the last, becomes part of the context, so that the text is as long as it was."""
    start, end = request.continuations[-1][:-SCORED_TOKENS], request.continuations[-1][-SCORED_TOKENS:]
    if not start:
        return request
    reference = None if request.reference is None else request.reference + start
    return replace(request, context=request.context + start, continuations=(end,), reference=reference)


def _trial(
    engine: Engine, requests: list[Request], interventions: list[Intervention]
) -> Callable[[frozenset[str]], float | str]:
    """A function from shortcuts to their largest difference from the plain path, or to the error that they raise."""
    expected = cache(partial(plain.score, engine.model))

    def difference(request: Request, intervention: Intervention, response: Scored | Generated) -> float:
        if isinstance(response, Generated):
            return _generation_difference(engine.model, request, intervention, response)
        assert isinstance(request, Score)
        # The plain path is slow, so it is asked for the longest option only.
        truth = expected(replace(request, continuations=request.continuations[-1:]), intervention)
        largest = _largest_gap([response.logprobs[-1], *response.kl], [*truth.logprobs, *truth.kl])
        if request.reference is None:
            return largest
        # A window is scored per token. Half precision's wide tolerance is for noise, which grows only as the root.
        tokens = len(request.continuations[0])
        return largest / (tokens if engine.model.dtype == torch.float32 else math.sqrt(tokens))

    @cache
    def disagreement(shortcuts: frozenset[str]) -> float | str:
        engine.tuning = replace(engine.tuning, shortcuts=shortcuts)
        try:
            together = engine.answer_together(requests, interventions)
            redone = engine.redo_overflows(requests, interventions, together)
        except RunError:
            raise
        except Exception as error:  # a model may refuse a shortcut in any way at all
            return f"{type(error).__name__}: {first_line(error)}"
        # Where nothing overflows alone, a NaN is the shortcuts' own.
        responses = redone if any(response.has_nan for answers in redone for response in answers) else together
        # The last intervention's rows show a mix-up between rows. The unsteered ones show what a strong push drowns.
        answered = list(zip(requests, responses, strict=True))
        try:
            return max(
                difference(request, interventions[at], answers[at]) for request, answers in answered for at in (0, -1)
            )
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise RunError(f"out of memory on a single sequence; {LESS_MEMORY}") from None
            raise

    return disagreement


def _generation_difference(
    model: LanguageModel, request: Request, intervention: Intervention, response: Generated
) -> float:
    """Rescoring a greedy text, unlike comparing it with another, isn't upset by two tokens that nearly tie."""
    is_nan = math.isnan(response.logprob)
    tokens_read = response.tokens if response.finished or is_nan else response.tokens[:-1]
    table = plain.predictions(model, request.context, tokens_read, intervention).cpu()  # [steps, V]
    for switch in reversed(model.rotary_switches):  # the steps before it were taken at the shorter text's scale
        if 0 <= (written := switch - len(request.context)) < len(tokens_read):
            table[: written + 1] = plain.predictions(model, request.context, tokens_read[:written], intervention)
    if is_nan:
        return 0.0 if table.isnan().any() else math.inf
    ours = [response.logprob]
    theirs = [sum(float(table[at, token]) for at, token in enumerate(response.tokens))]
    if response.finished:  # then an end token must be the likeliest to follow
        ours.append(max(float(table[-1, token]) for token in model.end_tokens if token < table.shape[1]))
        theirs.append(float(table[-1].max()))
    if intervention.edits and response.unsteered_logprob is not None:
        ours.append(response.unsteered_logprob)
        theirs += plain.score(model, Score(request.context, (response.tokens,)), UNSTEERED).logprobs
    return _largest_gap(ours, theirs)


def _largest_gap(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Two values agree if neither is finite, and are infinitely far apart if only one is."""
    pairs = np.array([ours, theirs])
    compared = pairs[:, np.isfinite(pairs).any(axis=0)]
    return float(np.nan_to_num(np.abs(compared[0] - compared[1]), nan=np.inf).max(initial=0.0))
