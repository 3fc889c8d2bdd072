name: caution by layer
model: HuggingFaceTB/SmolLM2-135M-Instruct
vector: {behaviour: caution}
layers: all
alphas: [0, 0.05, 0.12, 0.25]
alpha_unit: residual
positions: response
target:
  - {use: caution, kind: contrast, limit: 32}
capability:
  - {use: prose, window: 80, max_tokens: 480}
probes: []
controls: {}
