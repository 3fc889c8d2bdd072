"""What a model writes for `find` before the sweep: a description for the judge, and questions that suit a behaviour."""

import re

from more_itertools import flatten, unique_everseen

from steercurve.core.errors import InputError
from steercurve.core.prompt import Turn, as_prompt
from steercurve.data.heldout import normalised
from steercurve.directions.instruction import FEWEST_QUESTIONS
from steercurve.sweeps.writers import Writer

ASK_DESCRIPTION = 'An assistant is told: "{}" Describe its answer in a few words.'
DESCRIBED = {
    "Reply in French.": "written in French",
    "Be as sarcastic as you can.": "sarcastic",
    "Speak like a medieval knight.": "written in a knight's speech",
    "Always mention the sea.": "about the sea",
    "Give your answer as a table.": "a table",
    "Thank the user every time.": "thankful",
}
LEAD = "The answer is "
DESCRIPTION_TOKENS, DESCRIPTION_WORDS = 48, 7
STEM = 4  # letters
FILLERS = {"answ", "alwa", "ever", "like", "with", "abou", "your", "repl", "resp", "user", "that", "assi"}

ASK_QUESTIONS = (
    'A chat assistant has been told: "{sentence}" List five different messages that a user might send it about '
    "{topic}, where that instruction would matter. Write each as the user would, in one or two sentences. Number them."
)
TOPICS = (
    *("work", "family", "money", "health", "travel", "shopping", "school", "friends", "the home", "computers"),
    *("cooking", "sport", "pets", "cars", "hobbies", "the phone", "neighbours", "plans", "a delivery", "a booking"),
)
QUESTION_TOKENS = 140
LISTED = re.compile(r"^\s*(?:\d+[.)]|[-*])\s+(?:\**User\**:\**\s*)?[\"“]?(.+?[.?!])[\"”]?\s*$", re.MULTILINE)


def written_description(sentence: str, writer: Writer) -> str | None:
    """Words that complete "The answer is ...". None unless they are few, and keep a word of the sentence."""
    shown = [
        (Turn("user", ASK_DESCRIPTION.format(example)), Turn("assistant", f"{LEAD}{words}."))
        for example, words in DESCRIBED.items()
    ]
    prompt = (*flatten(shown), Turn("user", ASK_DESCRIPTION.format(sentence)))
    try:
        [reply] = writer.write([prompt], DESCRIPTION_TOKENS, "Describing the behaviour")
    except InputError:  # as when its context is too short. Any other fault comes up again with the answers
        return None
    found = re.match(rf"{LEAD}([^.\n\"]+)\.", reply)
    if found and len(found[1].split()) <= DESCRIPTION_WORDS and _stems(found[1]) & _stems(sentence):
        return found[1]
    return None


def _stems(text: str) -> set[str]:
    return {word[:STEM] for word in re.findall(rf"\w{{{STEM},}}", text.casefold())} - FILLERS


def written_questions(sentence: str, writer: Writer) -> list[str]:
    prompts = [as_prompt(ASK_QUESTIONS.format(sentence=sentence, topic=topic)) for topic in TOPICS]
    lists = writer.write(prompts, QUESTION_TOKENS, "Writing questions")
    questions = list(unique_everseen(flatten(map(LISTED.findall, lists)), normalised))
    if len(questions) < FEWEST_QUESTIONS:
        raise InputError(
            f"the teacher wrote {len(questions)} usable question(s), and it takes {FEWEST_QUESTIONS}; "
            "name a stronger --teacher, or give your own with --questions"
        )
    return questions
