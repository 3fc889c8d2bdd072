# Adding a vector learnt to prefer the positive completions.
name: optimised
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: sentiment, direction: optimised}
method: add
layers: [15]
alphas: [-0.2, -0.1, 0.1]
alpha_unit: residual
want: less    # the one way in which every method can go
target: [{use: sentiment, kind: contrast, limit: 24}]
capability: [{use: prose, window: 128, max_tokens: 512}]
probes: []
controls: {random: 3, prompt: true}
seed: 0
