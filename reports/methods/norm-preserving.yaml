# Adding the mean difference, then restoring each position's length.
name: norm-preserving
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: sentiment}
method: add-norm-preserving
layers: [15]
alphas: [-0.2, -0.1, -0.05]
alpha_unit: residual
want: less    # the one way in which every method can go
target: [{use: sentiment, kind: contrast, limit: 24}]
capability: [{use: prose, window: 128, max_tokens: 512}]
probes: []
controls: {}
seed: 0
