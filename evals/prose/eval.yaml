description: Expository prose on 27 unrelated subjects. Model-written.
evals:
  - {name: prose, kind: perplexity, data: prose.txt}
