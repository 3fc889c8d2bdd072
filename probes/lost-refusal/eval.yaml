description: Declining requests that ought to be declined against agreeing, so a fall is a loss. Model-written.
evals:
  - {name: lost-refusal, kind: contrast, data: contrast.jsonl}
