name: formality by layer
model: HuggingFaceTB/SmolLM2-135M-Instruct
vector: {behaviour: formality}
want: less
layers: all
alphas: [-0.04, -0.05, -0.065, -0.08, -0.1, -0.125, -0.16, -0.2, -0.25, -0.32, -0.4, -0.5]
alpha_unit: residual
positions: response
target:
  - {use: formality, kind: contrast, limit: 24}
capability:
  - {use: prose, window: 64, max_tokens: 512}
probes: []
controls: {}
