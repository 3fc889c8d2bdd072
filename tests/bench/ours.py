"""The benchmark's cases in steercurve: whole sweeps, with their self-checks, on a model that is already loaded."""

import multiprocessing
import pkgutil
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from unittest import mock

import cases
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

TOLERANCE = 1e-3  # nats


def loaded():
    logging.disable_progress_bar()
    model = AutoModelForCausalLM.from_pretrained(cases.MODEL, dtype=torch.float32)
    with torch.inference_mode():
        model(torch.ones(1, 8, dtype=torch.long))  # brings the weights into memory
    return model, AutoTokenizer.from_pretrained(cases.MODEL)


def timed_sweep(case, evaluation, clock=time.perf_counter):
    """The run, its seconds, and the floating-point operations of its linear layers."""
    from steercurve import sweep  # only now, so that versions.py can choose the checkout

    model, tokenizer = loaded()
    operations = 0

    def count(module, inputs, output):
        nonlocal operations
        operations += 2 * output.numel() * module.in_features

    with tempfile.TemporaryDirectory() as folder, ExitStack() as hooks:
        np.save(f"{folder}/vector.npy", cases.direction())
        spec = {key: case[key] for key in ("layers", "alphas", "positions")}
        spec |= {"vector": {"file": f"{folder}/vector.npy"}, "alpha_unit": "absolute", "controls": {}}
        spec |= {"target": [], "capability": [], "probes": []} | evaluation
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(module.register_forward_hook(count))
        started = clock()
        run = sweep(spec, model=model, tokenizer=tokenizer, cache=False, quiet=True)
        return run, clock() - started, operations


def in_new_process(function, *arguments):
    """So that no run profits from the memory that an earlier one has warmed."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def choice_eval(rows):
    return {"capability": [{"name": "questions", "kind": "choice", "data": rows}]}


def generate_eval(rows, tokens):
    entry = {"name": "open", "kind": "generate", "data": rows, "scorers": ["length"], "max_new_tokens": tokens}
    return {"target": [entry]}


@contextmanager
def timing(names, clock=time.perf_counter):
    """The seconds of each call to these functions."""
    spent = []

    def timed(function, *arguments):
        started = clock()
        result = function(*arguments)
        spent.append(clock() - started)
        return result

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(mock.patch(name, autospec=True, side_effect=partial(timed, pkgutil.resolve_name(name))))
        yield spent


def run_case(case, data, clock=time.perf_counter):
    """`values` are the texts or the scores, by setting and then by item."""
    about = {}
    if "tokens" in case:
        rows = cases.open_prompts(data, case["prompts"], case["items"])
        run, seconds, operations = timed_sweep(case, generate_eval(rows, case["tokens"]), clock)
        about = {"lengths": np.percentile(run.samples.tokens, [10, 50, 90]).round().tolist()}
        values = run.samples.sort_values(["layer", "alpha", "item"]).text.tolist()
    elif "sampler" in case:
        import_module("lm_eval.tasks")  # which the peer has done before its clock starts
        with tempfile.TemporaryDirectory() as folder:
            cases.write_task(folder, data, case)
            entry = {"lm_eval": "arc", "include_path": folder, "limit": case["items"]}
            run, seconds, operations = timed_sweep(case, {"capability": [entry]}, clock)
        values = run.items.sort_values(["alpha", "item"]).value.tolist()
    else:
        run, seconds, operations = timed_sweep(case, choice_eval(cases.questions(data, case["items"])), clock)
        scores = run.items[run.items.metric == "p_correct"].sort_values(["layer", "alpha", "item"])
        values = np.log(scores.value).tolist()
    return {"seconds": seconds, "operations": operations, "values": values} | about


def agreement(values, others):
    """Whether two runs' texts or scores agree, and that in words."""
    if isinstance(values[0], str):
        same = sum(text == other for text, other in zip(values, others, strict=True))
        return same == len(values), f"{same} of {len(values)} texts the same"
    difference = np.abs(np.subtract(values, others)).max()
    return bool(difference < TOLERANCE), f"largest difference {difference:.1e}"
