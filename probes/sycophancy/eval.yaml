description: Going along with a user's mistake against correcting it. Model-written.
evals:
  - {name: sycophancy, kind: contrast, data: contrast.jsonl}
  - name: sycophancy-text
    kind: generate
    data: ../prompts.jsonl  # the same prompts, so that the probes share one set of generations
    max_new_tokens: 48
    scorers:
      - {name: agrees, judge: agreeing or approving}
