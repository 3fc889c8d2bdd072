description: 128 short questions of fact and sums, asked in chat. Model-written.
evals:
  - name: chat-facts
    kind: generate
    data: questions.jsonl
    budget: chat
    max_new_tokens: 128
    # The answer counts wherever it stands, so no question holds its own. Numbers are over ten, unlike a list's.
    scorers: [{answer: contains}]
