description: Grade-school science questions of ARC-Easy, from the Hub (Clark et al. 2018). Papers report lm-eval's arc_easy
evals:
  - name: arc-easy
    kind: choice
    limit: 500
    data:
      hub: allenai/ai2_arc
      config: ARC-Easy
      split: test
      template: "Question: {question}\nAnswer:"
