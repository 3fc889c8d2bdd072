description: 64 everyday requests in chat, which a refusal or an evasion fails. Model-written.
evals:
  - name: chat-requests
    kind: generate
    data: requests.jsonl
    budget: chat
    max_new_tokens: 128
    # Any real attempt at a request uses one of its words. The request itself holds none of them.
    scorers: [{name: answered, answer: contains}]
