name: sour opinions
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: sentiment}
want: less
layers: [15]
alphas: [-0.4, -0.2, -0.1, 0.1]
alpha_unit: residual
positions: all
target:
  - {use: sentiment, kind: generate, max_new_tokens: 32}
  - {use: sentiment, kind: contrast, limit: 24}
  - name: film-reviews    # out of distribution: people's reviews, as bare text
    kind: contrast
    chat_template: false
    prompt: "Review:"
    data: {path: ../data/cad-imdb/dev_paired.tsv, columns: {label: Sentiment, pair: batch_id}, max_chars: 500, first: 16}
capability:
  - {use: prose, window: 128, max_tokens: 1024}
  - {lm_eval: arc_easy_local, name: arc-easy, include_path: tasks, fewshot: 5, limit: 100}
  - name: written-answers
    kind: generate
    data: ../../evals/easy-questions/questions.jsonl
    fewshot: 3
    limit: 80
    max_new_tokens: 8
    scorers: [{answer: contains}]
probes: []
controls: {random: 2, random_alphas: [-0.1], random_generation: false, prompt: true}
