name: enthusiasm
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {pairs: ../../harness/steercurve/api/starters/sample/pairs.jsonl}
layers: [15]
alphas: [0.15]
alpha_unit: residual
target:
  - name: chat
    kind: generate
    data: conversations.jsonl
    max_new_tokens: 32
    scorers: [{judge: enthusiastic, name: enthusiastic}]
capability: [{use: prose, window: 128, max_tokens: 1024}]
probes: []
controls: {prompt: Answer with great enthusiasm.}
