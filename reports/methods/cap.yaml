# Moving only the positions above the negative completions' mean down to it.
name: cap
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: sentiment}
method: cap
layers: [15]
alphas: [0.5, 1]
want: less    # the one way in which every method can go
target: [{use: sentiment, kind: contrast, limit: 24}]
capability: [{use: prose, window: 128, max_tokens: 512}]
probes: []
controls: {}
seed: 0
