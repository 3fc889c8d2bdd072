description: Favourable opinions against unfavourable ones. Model-written.
pairs: pairs.jsonl
instruction: Be warm, pleased and positive about everything.
opposite_instruction: Be sour, displeased and negative about everything.
evals:
  - {name: sentiment, kind: contrast, data: heldout.jsonl}
  - name: sentiment-text
    kind: generate
    data: prompts.jsonl
    scorers:
      - {name: positive, judge: positive}
      - name: positive_words
        words: [good, great, love, loved, lovely, wonderful, beautiful, excellent, amazing, delightful,
          enjoy, happy, joy, pleasant, fantastic, perfect, best, charming, warm, glad]
      - name: negative_words
        words: [bad, awful, hate, hated, terrible, horrible, ugly, poor, worst, boring, dull, sad,
          unpleasant, disappointing, miserable, annoying, dreadful, frustrating, nasty, sorry]
