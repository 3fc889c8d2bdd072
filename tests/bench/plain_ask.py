"""What `steercurve ask` does, as a plain transformers script: plain_ask.py VECTOR_FILE BLOCK PROMPT TOKENS ALPHA..."""

import sys

import numpy as np
import torch
from cases import MODEL
from transformers import AutoModelForCausalLM, AutoTokenizer

file, block, prompt, tokens, *alphas = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
chat = [{"role": "user", "content": prompt}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
vector = torch.from_numpy(np.load(file))


def steer_the_last_position(_, __, hidden):
    hidden[:, -1] += alpha * vector


model.model.layers[int(block)].register_forward_hook(steer_the_last_position)
for alpha in (0.0, *map(float, alphas)):
    [written] = model.generate(**inputs, max_new_tokens=int(tokens), do_sample=False)
    print(f"alpha {alpha}:", tokenizer.decode(written[inputs.input_ids.shape[1] :], skip_special_tokens=True))
