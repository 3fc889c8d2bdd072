# Shifting the best 8 of the 54 attention heads of six blocks.
name: heads
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: sentiment}
method: {name: heads, top: 8}
layers: [[13, 14, 15, 16, 17, 18]]
alphas: [-8, -4, -2]
want: less    # the one way in which every method can go
target: [{use: sentiment, kind: contrast, limit: 24}]
capability: [{use: prose, window: 128, max_tokens: 512}]
probes: []
controls: {}
seed: 0
