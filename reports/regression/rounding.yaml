name: caution, in bfloat16
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: bfloat16}
layers: [15]
alphas: [0, 0.1]
alpha_unit: residual
positions: response
target:
  - {use: caution, kind: contrast, limit: 16}
  - {use: caution, kind: generate, max_new_tokens: 24}
capability:
  - {use: prose, window: 48, max_tokens: 288}
  - {use: easy-questions, limit: 16}
probes: []
controls: {}
