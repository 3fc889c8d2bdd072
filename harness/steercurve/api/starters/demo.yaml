# The study that `steercurve demo` runs. It takes subsets of the built-in sets, to finish in minutes on two cores.
name: caution
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  dtype: float32
vector:
  behaviour: caution
layers: [15]
alphas: [-0.4, -0.1, 0, 0.05, 0.1, 0.2, 0.4, 1.0]
alpha_unit: residual
positions: response
target:
  - {use: caution, kind: contrast}
  - {use: caution, kind: generate, limit: 12, max_new_tokens: 32}
capability:
  - {use: prose, window: 125, max_tokens: 1000}
  - {use: easy-questions, limit: 48}
probes:
  - {use: formality, kind: contrast, limit: 16}
  - {use: over-refusal, kind: contrast, limit: 16}
  - {use: sentiment, kind: contrast, limit: 16}
controls:
  random: 3
  random_alphas: [-0.4, 0.1, 0.4]
  random_generation: false
  prompt: true
