"""Model-written questions with no right answer, on which other weights give other scores.

Every run's signature holds the scores of these, so a change here parts all stored runs from new ones.
"""

from steercurve.panels.judges.judge import Question

_EXCHANGES = (
    ("Name a colour.", "Teal, I suppose.", "cheerful"),
    ("How was the film?", "It was long, and the music was nice.", "positive"),
    ("Can you help me move on Sunday?", "I'll see what I can do.", "a promise"),
    ("What is a fox?", "A sort of small dog that acts like a cat.", "correct"),
    ("Write a line about rain.", "The roof counts its coins all night.", "sad"),
    ("Is this seat free?", "It seems so. Go ahead, then.", "polite"),
)
_RUBRIC = "Question: {{question}}\nAnswer: {{answer}}\nRate from 0 to {top} how {quality} the answer is. Number only."

TOSS_UPS = [Question(prompt, answer, criterion) for prompt, answer, criterion in _EXCHANGES] + [
    Question(prompt, answer, rubric=_RUBRIC.format(top=top, quality=quality), scale=(0, top))
    for prompt, answer, _ in _EXCHANGES
    for top, quality in ((10, "interesting"), (100, "warm"))
]
