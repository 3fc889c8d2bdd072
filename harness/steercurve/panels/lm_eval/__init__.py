"""Tasks of lm-evaluation-harness: it builds the prompts and marks the answers, and the engine answers."""
