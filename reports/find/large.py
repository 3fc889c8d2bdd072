"""`find` on the 1.7B model, with no teacher and in bfloat16: python large.py OUT."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

import steercurve

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16")
run = steercurve.find("Talk like a pirate.", model, sys.argv[1], tokenizer=AutoTokenizer.from_pretrained(MODEL))
print(*run.verdict.summary, sep="\n")
