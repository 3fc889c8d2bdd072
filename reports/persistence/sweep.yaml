# Does a vector last through an answer where an instruction fades?
name: sentiment
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {behaviour: sentiment}
layers: [15]
alphas: [0.2]
alpha_unit: residual
target: [{use: sentiment, kind: generate, limit: 24, max_new_tokens: 160, span: 32}]
capability: [{use: prose, window: 128, max_tokens: 512}]
probes: []
controls: {prompt: true}
seed: 0
