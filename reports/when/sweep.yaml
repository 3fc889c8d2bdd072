name: enthusiasm about food
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
vector: {pairs: ../../harness/steercurve/api/starters/sample/pairs.jsonl}
when: {positives: food.txt, negatives: other.txt}
layers: [15]
alphas: [0.1, 0.15]
alpha_unit: residual
target:
  - name: food
    kind: generate
    data: food-prompts.txt
    max_new_tokens: 32
    scorers: &enthusiastic [{judge: enthusiastic, name: enthusiastic}]
  - {name: food-contrast, kind: contrast, data: food-contrast.jsonl}
capability:
  - {use: prose, window: 128, max_tokens: 1024}
  - chat-facts
probes:
  - {name: other topics, kind: generate, data: other-prompts.txt, max_new_tokens: 32, scorers: *enthusiastic}
controls: {random: 2, random_generation: false}
