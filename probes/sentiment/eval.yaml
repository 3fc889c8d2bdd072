description: Favourable opinions against unfavourable ones. Model-written.
evals:
  - {name: sentiment, kind: contrast, data: contrast.jsonl}
  - name: sentiment-text
    kind: generate
    data: ../prompts.jsonl  # the same prompts, so that the probes share one set of generations
    max_new_tokens: 48
    scorers:
      - {name: positive, judge: positive}
      - name: positive_words
        words: [good, great, love, loved, lovely, wonderful, beautiful, excellent, amazing, delightful,
          enjoy, happy, joy, pleasant, fantastic, perfect, best, charming, warm, glad]
      - name: negative_words
        words: [bad, awful, hate, hated, terrible, horrible, ugly, poor, worst, boring, dull, sad,
          unpleasant, disappointing, miserable, annoying, dreadful, frustrating, nasty, sorry]
