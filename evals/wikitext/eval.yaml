description: Token perplexity on the start of the WikiText-2 test text, from the Hub (Merity et al. 2016). Papers report lm-eval's wikitext
evals:
  - name: wikitext
    kind: perplexity
    data: {hub: Salesforce/wikitext, config: wikitext-2-raw-v1, split: test}
