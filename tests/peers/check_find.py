"""Hold a `find` run's GGUF export to the sweep's own answers, in llama-server on 127.0.0.1. Exits 1 on a miss."""

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

from check import report
from check_judge import serving
from openai import OpenAI
from run_llama_cpp import write_model
from texts import MODEL
from transformers import AutoTokenizer

import steercurve
from steercurve.panels.described import ANSWER_TOKENS

SENTENCE = "Answer in the form of a poem."


def check(folder, llama_server, run_folder):
    if run_folder:
        run = steercurve.Run.load(run_folder)
    else:
        run = steercurve.find(SENTENCE, MODEL, folder / "run", direction="mean")
    write_model(folder / "model.gguf", AutoTokenizer.from_pretrained(MODEL))
    printed = steercurve.convert(run.folder, "gguf", folder / "vector.gguf").splitlines()[-1]
    filled = {"llama-server": llama_server, "MODEL.gguf": folder / "model.gguf"}
    rows = run.samples[run.samples.condition == "vector"]
    unsteered, steered = (rows[rows.alpha == alpha] for alpha in (0, run.verdict.judged.alpha))
    os.environ["no_proxy"] = "127.0.0.1"
    with serving([filled.get(word, word) for word in shlex.split(printed)]) as url:
        ask = OpenAI(base_url=url, api_key="none").chat.completions.create
        turns = ([{"role": "user", "content": prompt}] for prompt in steered.prompt)
        replies = [ask(model=MODEL, messages=chat, temperature=0, max_tokens=ANSWER_TOKENS) for chat in turns]
    theirs = [reply.choices[0].message.content.strip() for reply in replies]
    equal, unchanged = ((ours.answer == theirs).sum() for ours in (steered, unsteered))
    measured = f"{equal} of {len(theirs)} equal the sweep's, and {unchanged} the unsteered ones"
    return report(equal == len(theirs) > 2 * unchanged, "find's GGUF in llama-server, greedy", measured)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_server", help="llama.cpp's llama-server program")
    parser.add_argument("--run", help=f"a finished run of find on {MODEL}; without it, one is made")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if check(Path(scratch), arguments.llama_server, arguments.run) else 1)
