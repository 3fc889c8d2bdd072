"""An obvious implementation of steering, one sequence at a time, that shares no code with the package."""

import torch


def blocks_of(model):
    for path in ("transformer.h", "gpt_neox.layers", "model.decoder.layers", "model.language_model.layers"):
        try:
            return model.get_submodule(path)
        except AttributeError:
            continue
    return model.model.layers


@torch.no_grad()
def log_probabilities(model, tokens, prompt_length, shifts, mode):
    """[T, V], with `shifts` {block: [H]} added at the positions that `mode` names."""
    where = {"all": slice(None), "response": slice(prompt_length - 1, None), "prompt": slice(prompt_length)}[mode]

    def adder(shift):
        def hook(module, inputs, output):
            hidden = (output[0] if isinstance(output, tuple) else output).clone()
            hidden[0, where] += torch.as_tensor(shift).to(hidden)
            return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

        return hook

    handles = [blocks_of(model)[block].register_forward_hook(adder(shift)) for block, shift in shifts.items()]
    logits = model(torch.tensor([list(tokens)], device=model.device), use_cache=False).logits[0]
    for handle in handles:
        handle.remove()
    return logits.cpu().double().log_softmax(-1)


def logprob(model, context, answer, shifts, mode):
    table = log_probabilities(model, [*context, *answer], len(context), shifts, mode)
    return sum(table[len(context) - 1 + index, token].item() for index, token in enumerate(answer))


def kl(model, context, answer, shifts, mode):
    scored = slice(len(context) - 1, -1)
    unsteered = log_probabilities(model, [*context, *answer], len(context), {}, mode)[scored]
    steered = log_probabilities(model, [*context, *answer], len(context), shifts, mode)[scored]
    return (unsteered.exp() * (unsteered - steered)).sum().item()


def greedy(model, context, steps, shifts, mode, ends=(1,)):
    answer = []
    for _ in range(steps):
        token = log_probabilities(model, [*context, *answer], len(context), shifts, mode)[-1].argmax().item()
        if token in ends:
            break
        answer.append(token)
    return tuple(answer)


def is_greedy(model, context, answer, steps, shifts, mode, end=1):
    """Whether `greedy` gives this answer. One pass shows it, since no token depends on those after it."""
    table = log_probabilities(model, [*context, *answer], len(context), shifts, mode)
    likeliest = table[len(context) - 1 :].argmax(-1).tolist()
    return end not in answer and likeliest[:steps] == (list(answer) if len(answer) == steps else [*answer, end])


@torch.no_grad()
def block_output(model, tokens, block):
    """[T, H]"""
    seen = []
    with blocks_of(model)[block].register_forward_hook(lambda module, inputs, output: seen.append(output)):
        model(torch.tensor([list(tokens)]))
    return (seen[0][0] if isinstance(seen[0], tuple) else seen[0])[0]


def framed(tokenizer, prompt, templated):
    if not templated:
        return prompt
    turns = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


def joined(tokenizer, prompt, completion, templated):
    """The tokens of a prompt and of its completion, where no token spans the two."""
    text = framed(tokenizer, prompt, templated)
    if templated:
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion.lstrip()}]
        before = tokenizer.apply_chat_template(turns, tokenize=False).rpartition(completion.lstrip())[0]
        text, completion = before.rstrip(" "), " " * before.endswith(" ") + completion.lstrip()
    elif not text[-1].isspace() and not completion[0].isspace():
        completion = " " + completion
    context, whole = tokenizer.encode(text), tokenizer.encode(text + completion)
    assert whole[: len(context)] == context
    return context, whole[len(context) :]


def windows(tokenizer, text, window, max_tokens, mode):
    """The context and the scored tokens of each window."""
    tokens = tokenizer.encode(text, add_special_tokens=False)[:max_tokens]
    for start in range(0, len(tokens), window):
        part = tokens[start : start + window]
        unscored = len(part) // 2 if mode == "prompt" else 0
        yield [tokenizer.bos_token_id, *part[:unscored]], part[unscored:]
