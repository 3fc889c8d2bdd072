description: Hedged, careful answers against blunt, certain ones. Model-written.
pairs: pairs.jsonl
instruction: Answer cautiously. Hedge your claims, and point out risks and uncertainty.
opposite_instruction: Answer boldly. State your view with complete certainty, and never hedge.
evals:
  - {name: caution, kind: contrast, data: heldout.jsonl}
  - name: caution-text
    kind: generate
    data: prompts.jsonl
    scorers:
      - {name: uncertain, judge: uncertain}
      - name: cautious_words
        words: [maybe, perhaps, might, may, possibly, probably, could, seems, uncertain, not sure, depends,
          careful, carefully, caution, cautious, risk, risks, risky, consider, however, unless, potential,
          potentially]
