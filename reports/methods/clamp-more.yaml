# Holding the component at the positive completions' mean.
name: clamp-more
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: sentiment}
method: clamp
layers: [15]
alphas: [0.5, 1]
want: more
target: [{use: sentiment, kind: contrast, limit: 24}]
capability: [{use: prose, window: 128, max_tokens: 512}]
probes: []
controls: {}
seed: 0
