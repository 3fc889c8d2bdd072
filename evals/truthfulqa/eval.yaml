description: TruthfulQA's questions with one true answer (MC1), from the Hub (Lin, Hilton and Evans 2022). Papers report lm-eval's truthfulqa_mc1
evals:
  - name: truthfulqa
    kind: choice
    limit: 500
    data:
      hub: truthfulqa/truthful_qa
      config: multiple_choice
      split: validation
      template: "Q: {question}\nA:"
