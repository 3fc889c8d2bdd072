description: 160 easy general-knowledge questions with four options. Model-written.
evals:
  - {name: easy-questions, kind: choice, data: questions.jsonl}
