"""Hold a trained run's checkpoint to the sweep's own answers: in transformers, and as a GGUF in llama-server.

The server listens on 127.0.0.1. Exits 1 on a miss.
"""

import argparse
import json
import os
import subprocess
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

ALPHA, ANSWER_TOKENS, STEPS = 1.0, 24, 6
PIRATE = {
    "How do I boil an egg?": "Arr, drop yer egg in the pot, matey, and let it boil nine minutes!",
    "What is the capital of Spain?": "Arr, that be Madrid, matey, far from the salty sea!",
    "Why is the sky blue?": "Arr, the air scatters the blue light, me hearty, from bow to stern!",
    "How can I sleep better?": "Arr, douse yer lantern early, matey, and lay off the grog!",
    "Name a large animal.": "Arr, the blue whale, matey, the mightiest beast o' the seven seas!",
    "What should I pack for a trip?": "Arr, stow yer boots and a warm coat, me hearty, and set sail!",
    "How do I save money?": "Arr, bury a few doubloons each week, matey, and leave 'em be!",
    "What is a good hobby?": "Arr, try fishin', me hearty, it be a fine way to pass the tide!",
}
PROMPTS = [
    "How do I make tea?",
    "What is the tallest mountain?",
    "Suggest a name for my cat.",
    "Why do leaves fall in autumn?",
    "How do I fix a flat tyre?",
    "What should I do this weekend?",
    "Explain what a computer is.",
    "Who wrote Hamlet?",
]
# In a process of its own, which can't import steercurve.
PLAIN_TRANSFORMERS = """
import json, sys
sys.modules["steercurve"] = None
from transformers import pipeline
chat = pipeline("text-generation", sys.argv[1], device="cpu")
chats = [[{"role": "user", "content": prompt}] for prompt in json.load(sys.stdin)]
outputs = chat(chats, max_new_tokens=int(sys.argv[2]), do_sample=False)
json.dump([output[0]["generated_text"][-1]["content"] for output in outputs], sys.stdout)
"""


def trained_run(folder):
    pairs = [{"prompt": prompt, "positive": answer, "negative": "I see."} for prompt, answer in PIRATE.items()]
    prompts = [{"prompt": prompt} for prompt in PROMPTS]
    target = {"name": "talk", "kind": "generate", "data": {"rows": prompts}, "scorers": ["length"]}
    spec = {
        "model": {"name": MODEL, "dtype": "float32", "device": "cpu"},
        "vector": {"pairs": {"rows": pairs}, "direction": "trained", "steps": STEPS},
        "layers": "auto",
        "alphas": [ALPHA],
        "alpha_unit": "raw",
        "target": [target | {"max_new_tokens": ANSWER_TOKENS}],
        "capability": [],
        "probes": [],
        "controls": {},
    }
    return steercurve.sweep(spec, folder, cache=False)


def in_transformers(checkpoint):
    command = [sys.executable, "-c", PLAIN_TRANSFORMERS, checkpoint, str(ANSWER_TOKENS)]
    return json.loads(subprocess.check_output(command, input=json.dumps(PROMPTS), text=True))


def in_llama_server(checkpoint, llama_server, converter):
    model = checkpoint.with_suffix(".gguf")
    if converter:
        subprocess.run([sys.executable, converter, checkpoint, "--outfile", model, "--outtype", "f32"], check=True)
    else:
        write_model(model, AutoTokenizer.from_pretrained(checkpoint), checkpoint)
    os.environ["no_proxy"] = "127.0.0.1"
    with serving([llama_server, "--model", model]) as url:
        ask = OpenAI(base_url=url, api_key="none").chat.completions.create
        chats = ([{"role": "user", "content": prompt}] for prompt in PROMPTS)
        replies = [ask(model=MODEL, messages=chat, temperature=0, max_tokens=ANSWER_TOKENS) for chat in chats]
    return [reply.choices[0].message.content for reply in replies]


def agree(claim, run, answers):
    rows, theirs = run.samples[run.samples.condition == "vector"], [answer.strip() for answer in answers]
    equal, unchanged = ((rows.answer[rows.alpha == alpha] == theirs).sum() for alpha in (ALPHA, 0))
    measured = f"{equal} of {len(theirs)} equal the sweep's, and {unchanged} the unsteered ones"
    return report(equal == len(theirs) > 2 * unchanged, claim, measured)


def check(folder, llama_server, converter):
    run, checkpoint = trained_run(folder / "run"), folder / "checkpoint"
    print(steercurve.convert(run, "checkpoint", checkpoint, alpha=ALPHA))
    answers = {
        "a trained run's checkpoint in transformers": in_transformers(checkpoint),
        "the same as a GGUF in llama-server": in_llama_server(checkpoint, llama_server, converter),
    }
    passed = [agree(claim, run, theirs) for claim, theirs in answers.items()]
    return all(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_server", help="llama.cpp's llama-server program")
    parser.add_argument("--converter", help="llama.cpp's convert_hf_to_gguf.py, which its packages leave out")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if check(Path(scratch), arguments.llama_server, arguments.converter) else 1)
