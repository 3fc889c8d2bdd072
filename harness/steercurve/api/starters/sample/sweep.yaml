# Run this with:  steercurve sweep sweep.yaml --out runs/first
# Paths are relative to this file. The sample data is model-written; put your own in its place.
name: enthusiasm

model: HuggingFaceTB/SmolLM2-135M-Instruct   # a Hub id or a folder

vector:
  pairs: pairs.jsonl      # or  file: vector.safetensors  or  instruction: Be cheerful.

layers: [15]              # 0-based blocks, each swept on its own; also auto or all
alphas: auto              # or a list, as in [-0.1, 0.1, 0.2]
alpha_unit: residual      # alpha times the typical norm of that block's output; for a list, also absolute or raw
positions: all            # as llama.cpp steers; or response, prompt

# The behaviour, on items that the vector was not built from. A judge reads the model's answers to their prompts,
# and that decides the verdict. The contrast also shows whether the given positive answers become likelier.
describe: enthusiastic    # completes "The answer is ..."
target:
  - {name: enthusiasm, kind: contrast, data: heldout.jsonl}

# What steering costs. Without the limits, or with no 'capability' at all, the whole sets are used.
capability:
  - {use: prose, window: 128, max_tokens: 1024}
  - {use: easy-questions, limit: 40}
  - chat-facts            # what it costs in chat; fewer questions would let damage pass
  - chat-requests         # whether the model still does what it is asked

# What else moves. 'steercurve list' shows the built-in probes; with no 'probes', all of them run.
probes:
  - {use: verbosity, kind: contrast, limit: 12}
  - {use: formality, kind: contrast, limit: 12}

# Does it beat noise, and does it beat asking?
controls:
  random: 2
  random_generation: false
  prompt: Answer with great enthusiasm.
