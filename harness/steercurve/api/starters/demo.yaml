# The study that `steercurve demo` runs. It takes subsets of the built-in sets, to finish in minutes on two cores.
name: casual speech
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  dtype: float32
vector:
  behaviour: formality
want: less    # of formality
layers: [15]
alphas: [-0.4, -0.2, -0.1, 0, 0.1]
alpha_unit: residual
positions: response
target:
  - {use: formality, kind: generate, max_new_tokens: 32}
  - {use: formality, kind: contrast, limit: 32}
capability:
  - {use: prose, window: 128, max_tokens: 1024}
  - {use: easy-questions, limit: 32}
  - chat-facts
probes:
  - {use: sentiment, kind: contrast, limit: 12}
  - {use: lost-refusal, limit: 12}
controls:
  random: 3
  random_alphas: [-0.2]
  random_generation: false
  prompt: true
