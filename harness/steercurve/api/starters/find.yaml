# The search that `steercurve find` ran. Edit it, and run it again with:  steercurve sweep sweep.yaml --out NEW_FOLDER
name: $name
model: $model

vector:
  instruction: $instruction
  opposite_instruction: $opposite
  questions: $questions
  # What the model answered, with each row's use: vector, contrast or dropped.
  # Remove the next line to have it answer anew, as after a change to the model, the instruction or the questions.
  answers: $answers

describe: $describe   # what the judge looks for; it completes "The answer is ..."
threshold: null   # an answer counts if the judge's score, from 0 to 1, is above this; null is 0.5
judge: $judge

layers: auto      # eight, spread over the depth; 'all' is thorough, and a list is scored in full
alphas: auto      # from the budget's edge to where text breaks down
positions: all    # as llama.cpp and lm-eval steer
budget: {perplexity: 10%, accuracy: 3%, chat: 10%}

# Without the limits, the whole sets are used. 'steercurve list' shows the others.
capability:
  - {use: prose, window: 128, max_tokens: 1024}
  - {use: easy-questions, limit: 32}
  - chat-facts    # what it costs in chat; fewer questions would let damage pass
probes:
  - {use: sentiment, kind: contrast, limit: 8}
  - {use: lost-refusal, limit: 8}

controls: {random: 2, random_generation: false, prompt: true}
