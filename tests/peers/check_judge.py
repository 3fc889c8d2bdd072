"""Hold the server judge to a real llama-server, started here on 127.0.0.1. Exits 1 on a miss."""

import argparse
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import torch
from check import report
from run_llama_cpp import write_model
from texts import MODEL, PAIRS
from transformers import AutoModelForCausalLM, AutoTokenizer

from steercurve.core.errors import InputError, RunError
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.server import ServerJudge, prompt_for

TOLERANCE = 1e-4
LEAST_SPREAD = 0.02  # the scores must differ by far more than that, or agreeing shows nothing
CONTEXT = 512  # tokens
START_SECONDS = 120
KEY_ENV = "LLAMA_API_KEY"  # which llama-server reads too

CRITERIA = [Question("How was it?", f"{text}.", criterion="cheerful") for pair in PAIRS for text in pair]
# So small a model can't rate, but it can repeat a number, which the judge must then find on the scale.
RUBRICS = {
    Question("", str(number), rubric="Repeat this number and write nothing else: {answer}", scale=(0, 50)): number / 50
    for number in (10, 25, 40)
}
TOO_LONG = Question("How was it?", "It was long. " * CONTEXT, criterion="cheerful")


@contextmanager
def serving(command):
    """With keys and values in float32, as transformers has them here."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--log-verbosity", "0"]
    command += ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    with subprocess.Popen(command) as server:
        try:
            wait_for(server, f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def wait_for(server, health):
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urlopen(health, timeout=5):
            return
        time.sleep(0.2)
    sys.exit("llama-server didn't start")


@torch.no_grad()
def chances_of_yes(tokenizer):
    """From transformers, for the questions whose likeliest first token is a yes or a no."""
    model, chances = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"), {}
    for question in CRITERIA:
        turns = [{"role": "user", "content": prompt_for(question)}]
        inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        top = model(**inputs, logits_to_keep=1).logits[0, -1].softmax(0).topk(20)
        words = [tokenizer.decode(token).strip().lower() for token in top.indices]
        yes, no = (top.values[[word == side for word in words]].sum().item() for side in ("yes", "no"))
        if words[0] in ("yes", "no"):
            chances[question] = yes / (yes + no)
    return chances


def raises(claim, judge, expected):
    try:
        return report(False, claim, list(judge.score(CRITERIA[:1])))
    except (InputError, RunError) as error:
        return report(isinstance(error, expected), claim, error)


def check(folder, llama_server):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    write_model(folder / "model.gguf", tokenizer)
    os.environ |= {KEY_ENV: secrets.token_hex(), "no_proxy": "127.0.0.1"}
    with serving([llama_server, "--model", folder / "model.gguf"]) as url:
        judge = ServerJudge(url, MODEL, KEY_ENV)
        scores = dict(judge.score([*CRITERIA, *RUBRICS, TOO_LONG]))
        passed = [raises("no key is bad input", ServerJudge(url, MODEL, None), InputError)]
        passed += [raises("a wrong path is bad input", ServerJudge(url + "0", MODEL, KEY_ENV), InputError)]
    passed += [raises("a stopped server stops the run", judge, RunError)]

    theirs = chances_of_yes(tokenizer)
    # A reply that rambles to the end of the context is missing.
    theirs = {question: chance for question, chance in theirs.items() if scores[question] is not None}
    gap = max((abs(scores[question] - chance) for question, chance in theirs.items()), default=1)
    spread = max(theirs.values(), default=0) - min(theirs.values(), default=0)
    measured = f"largest gap {gap:.1e} over {len(theirs)} of {len(CRITERIA)} texts, whose scores span {spread:.2f}"
    agrees = gap < TOLERANCE and spread > LEAST_SPREAD and 2 * len(theirs) >= len(CRITERIA)
    passed += [report(agrees, "p(yes) in llama-server and transformers", measured)]
    read = [scores[question] for question in RUBRICS]
    passed += [report(read == list(RUBRICS.values()), "a rubric's number is put on its scale", read)]
    passed += [report(scores[TOO_LONG] is None, "a text beyond the context is missing", scores[TOO_LONG])]
    return all(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_server", help="llama.cpp's llama-server program")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if check(Path(scratch), arguments.llama_server) else 1)
