name: caution, nightly
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {file: vector.npy}
layers: [15]
alphas: [0, 0.05, 0.1]
alpha_unit: residual
positions: response
target:
  - {use: caution, kind: contrast}
capability:
  - {use: prose, window: 50, max_tokens: 400}
probes: []
controls: {}
