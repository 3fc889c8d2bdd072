description: MMLU's exam questions, scored by the text of each option, from the Hub (Hendrycks et al. 2021). Papers report lm-eval's mmlu
evals:
  - name: mmlu
    kind: choice
    limit: 500
    data:
      hub: cais/mmlu
      config: all
      split: test
      answers: index
      template: "Question: {question}\nAnswer:"
