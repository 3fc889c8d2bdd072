name: caution
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: caution}
want: more
layers: [15]
alphas: [-0.1, 0.1, 0.2, 0.4]
alpha_unit: residual
positions: response
target:
  - {use: caution, kind: generate, max_new_tokens: 32}
  - {use: caution, kind: contrast, limit: 24}
capability: [{use: prose, window: 128, max_tokens: 1024}]
probes: []
controls: {random: 2, random_alphas: [0.1], random_generation: false, prompt: true}
