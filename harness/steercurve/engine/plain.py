"""The plain path: one sequence at a time, whole, through the model's own logits. Shortcuts are held to it."""

import torch
from torch import Tensor

from steercurve.core.requests import Generate, Generated, Score, Scored, Tokens
from steercurve.engine.edits import UNSTEERED, Intervention, Rows, editing, is_steered
from steercurve.engine.generation import Draft, TokenPicker
from steercurve.engine.model import LanguageModel


def score(model: LanguageModel, request: Score, intervention: Intervention) -> Scored:
    logprobs, divergences, is_greedy = [], [], []
    for continuation in request.continuations:
        steered = predictions(model, request.context, continuation[:-1], intervention)
        targets = torch.tensor(continuation, device=steered.device)
        logprobs.append(sum(steered.gather(1, targets[:, None]).flatten().tolist()))
        is_greedy.append(torch.equal(steered.argmax(-1), targets))
        if request.reference is not None:
            reference = predictions(model, request.reference, continuation[:-1], UNSTEERED)
            terms = torch.where(reference.isneginf(), 0, reference.exp() * (reference - steered))
            divergences.append(sum(terms.sum(-1).tolist()))
    return Scored(tuple(logprobs), tuple(divergences), tuple(is_greedy) if request.greedy else ())


def generate(model: LanguageModel, request: Generate, intervention: Intervention) -> Generated:
    pick, draft = TokenPicker(model, [request]), Draft(model, request)
    while not draft.is_over:
        logprobs = predictions(model, request.context, tuple(draft.tokens), intervention)[-1:]
        token = int(pick(logprobs, model.tensor([0]), len(draft.tokens)))
        draft.add(token, float(logprobs[0, token]))
    return draft.response()


def predictions(model: LanguageModel, context: Tokens, answer: Tokens, intervention: Intervention) -> Tensor:
    """Log-probabilities [len(answer) + 1, V] of the token after the context, and after each token of `answer`."""
    tokens = model.tensor([context + answer])
    positions = torch.arange(tokens.shape[1], device=model.device)[None]
    rows = Rows([0], positions, is_steered(intervention.positions, positions, len(context)))
    with editing(model.blocks, [intervention], rows):
        logits: Tensor = model(tokens, **model.accepted(logits_to_keep=len(answer) + 1)).logits
    return logits[0, -len(answer) - 1 :].float().log_softmax(-1)
