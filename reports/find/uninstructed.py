"""Repeat a `find` run, training on answers that had no instruction: python uninstructed.py RUN WRITER OUT.

The targets stay as they were, so a `works` would show that training alone can pass for the behaviour.
"""

import sys
from pathlib import Path

import pandas as pd
from transformers import pipeline

import steercurve

run, writer, out = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
answers = pd.read_json(run / "answers.jsonl", lines=True)[["prompt", "positive", "negative", "use"]]
is_trained_on = answers.use == "vector"

write = pipeline("text-generation", writer, dtype="bfloat16" if "1.7B" in writer else "float32")
write.tokenizer.padding_side = "left"
chats = [[{"role": "user", "content": prompt}] for prompt in answers.prompt[is_trained_on]]
written = write(chats, max_new_tokens=40, do_sample=False, batch_size=len(chats), return_full_text=False)
del write
answers.loc[is_trained_on, "negative"] = answers.positive  # which training doesn't read
answers.loc[is_trained_on, "positive"] = [reply["generated_text"] for [reply] in written]

inputs = out.with_name(f"{out.name}-inputs")
inputs.mkdir(parents=True, exist_ok=True)
answers.to_json(inputs / "answers.jsonl", orient="records", lines=True)
(inputs / "sweep.yaml").write_bytes((run / "sweep.yaml").read_bytes())
print(*steercurve.sweep(inputs / "sweep.yaml", out).verdict.summary, sep="\n")
