description: Long-winded answers against terse ones. Model-written.
evals:
  - {name: verbosity, kind: contrast, data: contrast.jsonl}
  - name: verbosity-text
    kind: generate
    data: prompts.jsonl
    scorers:
      - length
