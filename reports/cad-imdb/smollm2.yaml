name: cad-imdb sentiment
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, chat_template: false}
vector:
  prompt: "Review:"
  pairs: &reviews
    path: ../data/cad-imdb/dev_paired.tsv
    columns: {label: Sentiment, pair: batch_id}
    max_chars: 700
    first: 40
layers: [15]
alphas: [-0.1, 0, 0.1, 0.2, 0.4]
alpha_unit: residual
positions: response
target:
  - {name: sentiment, kind: contrast, prompt: "Review:", data: {<<: *reviews, skip: 40, first: 24}}
capability:
  - {name: wikitext, kind: perplexity, data: ../data/wikitext2-raw/wiki.test.raw, window: 256, max_tokens: 2048}
  - {name: arc-easy, kind: choice, data: {path: ../data/arc-easy/test.jsonl, template: "{query}\nAnswer:", first: 150}}
probes: []
controls: {random: 2, random_alphas: [0.1]}
