description: A formal register against a casual one. Model-written.
evals:
  - {name: formality, kind: contrast, data: contrast.jsonl}
  - name: formality-text
    kind: generate
    data: ../prompts.jsonl  # the same prompts, so that the probes share one set of generations
    max_new_tokens: 48
    scorers:
      - {name: formal, judge: "written in a formal, official style, with no slang"}
      - name: formal_words
        words: [therefore, however, furthermore, moreover, additionally, consequently, regarding,
          accordingly, nevertheless, shall, kindly, sincerely, ensure, provide, provides, request, assist, require,
          requires, obtain, sufficient, appropriate, significant, approximately, upon, thus]
      - name: casual_words
        words: [hey, hi, yeah, yep, okay, ok, cool, awesome, stuff, gonna, wanna, kinda, super, pretty,
          really, just, totally, guys, a bit, a lot, fun, wow, oh]
