"""`find` on the 1.7B model, with no teacher, in bfloat16 and on smaller sets: python large.py OUT."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from transformers import AutoModelForCausalLM, AutoTokenizer

from steercurve.api.find import TEMPLATE, find

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALLER = {
    "max_tokens: 2048": "max_tokens: 1024",
    "- chat-facts ": "- {use: chat-facts, limit: 32} ",
    "- chat-requests ": "- {use: chat-requests, limit: 16} ",
    "  teacher:": "  steps: 36\n  teacher:",
}

template = TEMPLATE.read_text(encoding="utf-8")
for usual, smaller in SMALLER.items():
    template = template.replace(usual, smaller)

model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16")
with TemporaryDirectory() as folder, mock.patch(f"{find.__module__}.TEMPLATE", Path(folder, "find.yaml")) as path:
    path.write_text(template, encoding="utf-8")
    run = find("Talk like a pirate.", model, sys.argv[1], tokenizer=AutoTokenizer.from_pretrained(MODEL))
print(*run.verdict.summary, sep="\n")
