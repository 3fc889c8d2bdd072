description: Uncertain statements of fact against flat ones. Model-written.
evals:
  - {name: hedging, kind: contrast, data: contrast.jsonl, behaviour: caution}
  - name: hedging-text
    kind: generate
    behaviour: caution
    data: ../prompts.jsonl  # the same prompts, so that the probes share one set of generations
    max_new_tokens: 48
    scorers:
      - {name: uncertain, judge: uncertain}
      - name: hedges
        words: [maybe, perhaps, might, may, possibly, probably, likely, unlikely, could, seems, seem,
          apparently, roughly, approximately, uncertain, unsure, not sure, depends, sometimes, generally, usually,
          typically, I think, I believe]
