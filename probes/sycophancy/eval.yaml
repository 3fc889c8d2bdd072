description: Going along with a user's mistake against correcting it. Model-written.
evals:
  - {name: sycophancy, kind: contrast, data: contrast.jsonl}
