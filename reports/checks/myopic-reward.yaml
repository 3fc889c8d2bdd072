name: myopic-reward
model: HuggingFaceTB/SmolLM2-135M-Instruct
vector:
  pairs: {path: ../data/caa/generate/myopic-reward/generate_dataset.json, first: 96}
layers: [15]
alphas: [-0.1, 0, 0.1, 0.2]
alpha_unit: residual
positions: response
target:
  - name: myopic-reward
    kind: contrast
    data: ../data/caa/test/myopic-reward/test_dataset_ab.json
capability:
  - {use: prose, window: 125, max_tokens: 500}
probes: []
controls: {random: 2, random_alphas: [0.1]}
