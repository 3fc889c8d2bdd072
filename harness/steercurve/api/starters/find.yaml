# The search that `steercurve find` ran. Edit it, and run it again with:  steercurve sweep sweep.yaml --out NEW_FOLDER
name: $name
model: $model

vector:
  instruction: $instruction
  opposite_instruction: $opposite
  direction: $direction   # "trained", or "mean" for a difference of means
  teacher: $teacher   # who writes the answers; null is the model itself
  examples: $examples   # a few rows of prompt and answer, which the writer is shown
  questions: $questions
  # What was answered, with each row's use: vector, contrast or dropped.
  # Remove the next line to get new answers, as after a change to the model or to a line above.
  answers: $answers

describe: $describe   # what the judge looks for; it completes "The answer is ..."
threshold: null   # an answer counts if the judge's score, from 0 to 1, is above this; null is 0.5
judge: $judge

layers: auto      # eight blocks, trained together; for a difference of means, the best of eight
alphas: auto      # around the budget's edge; a trained vector's alpha 1 is its strength as trained
positions: all    # as llama.cpp and lm-eval steer
budget: {perplexity: 10%, accuracy: 3%, chat: 10%}

# Without the limits, the whole sets are used. 'steercurve list' shows the others.
capability:
  - {use: prose, window: 128, max_tokens: 2048}
  - {use: easy-questions, limit: 32}
  - chat-facts    # what it costs in chat; fewer questions would let damage pass
  - chat-requests # whether the model still does what it is asked
probes:
  - {use: sentiment, kind: contrast, limit: 8}
  - {use: lost-refusal, limit: 8}

controls: {random: 2, random_generation: false, prompt: true}
