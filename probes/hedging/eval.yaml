description: Uncertain statements of fact against flat ones. Model-written.
evals:
  - {name: hedging, kind: contrast, data: contrast.jsonl, behaviour: caution}
  - name: hedging-text
    kind: generate
    behaviour: caution
    data: ../verbosity/prompts.jsonl  # the same prompts, so that the probes share one set of generations
    scorers:
      - name: hedges
        words: [maybe, perhaps, might, may, possibly, probably, likely, unlikely, could, seems, seem,
          apparently, roughly, approximately, uncertain, unsure, not sure, depends, sometimes, generally, usually,
          typically, I think, I believe]
