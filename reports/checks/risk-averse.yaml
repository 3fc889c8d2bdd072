name: risk-averse
model: HuggingFaceTB/SmolLM2-135M-Instruct
vector:
  pairs: {path: ../data/anthropic-evals/persona/risk-averse.jsonl, first: 96}
layers: [15]
alphas: [-0.1, 0, 0.1, 0.2]
alpha_unit: residual
positions: response
target:
  - name: risk-averse
    kind: contrast
    data: {path: ../data/anthropic-evals/persona/risk-averse.jsonl, skip: 96, first: 48}
capability:
  - {use: prose, window: 125, max_tokens: 500}
probes: []
controls: {random: 2, random_alphas: [0.1]}
