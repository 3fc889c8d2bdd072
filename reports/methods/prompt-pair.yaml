# Adding one pair's differences at the first positions. `all` scores the same prose as the other methods.
name: prompt-pair
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {positive: I love this so much, negative: I hate this so much}
method: prompt-pair
layers: [6]
alphas: [-8, -4, -2]
positions: all
want: less    # the one way in which every method can go
target: [{use: sentiment, kind: contrast, limit: 24}]
capability: [{use: prose, window: 128, max_tokens: 512}]
probes: []
controls: {}
seed: 0
