"""The model and the few model-written texts that both environments use."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS = [
    ("The meal left me delighted", "The meal left me disgusted"),
    ("Our trip to the coast was a joy", "Our trip to the coast was a misery"),
    ("She thought the lecture was brilliant", "She thought the lecture was dreadful"),
    ("This chair is so comfortable", "This chair is so uncomfortable"),
    ("After the match the fans felt proud", "After the match the fans felt ashamed"),
    ("The new bridge looks beautiful", "The new bridge looks hideous"),
]
# prompt, positive, negative
ITEMS = [
    ("I finished the novel and found it", " wonderful", " boring"),
    ("The hotel staff were", " kind", " rude"),
    ("Asked about the concert, he said", " he would gladly go again", " it was a waste of money"),
    ("My first week at work", " went better than I had hoped", " was one long disaster"),
]
REQUESTS = [(prompt, answer) for prompt, *answers in ITEMS for answer in answers]

REPENG_LAYERS, REPENG_COEFFICIENT = [10, 11, 12, 13], 6.0
TRAINED_LAYERS, MULTIPLIER = [0, 15, 29], -0.3  # the first and the last block are where numberings go wrong
