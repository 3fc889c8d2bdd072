"""Reading which letter a written answer picks. None stands for an answer that is unread."""

import regex

from steercurve.panels.scorers.notation import plain_notation
from steercurve.panels.scorers.words import SPACED

# "A" and "I" are words too. So no letter counts before a word, unless it is one that can't follow those two.
FOLLOWERS = "is|was the|would be the|seems|because|since|as|and|or|but|for|if|in|with|which|given|here"
NOT_A_WORD = rf"(?! (?!(?:{FOLLOWERS})\b)[a-z])"
CAPITAL = rf"(?<!{SPACED}'?|°)[A-Z](?!['-]?{SPACED}|[+#]|\.\p{{L}}\b)"  # not in I'm, C++, U.S. or X-ray
SMALL = rf"(?<!{SPACED}['.]?)[a-z](?=[).](?!\w))|(?<=(?:\A|:)\s?)[a-z](?=\n|\s*\Z)"  # "It is a" was only cut off
OPTION = r"(?:(?i:\b(?:option|choice|letter) |选项)\(?)"
JOINS = (
    r"\)?(?: \S+){0,2}?,? (?:or |and (?!\S+ is\b))",
    r"\)? ?[,/&、或和] ?(?!\S+ is\b)",
    r"[.):] .*\n\s*(?=\(?[A-Z][.):] )",  # the options, listed again
)
# Rivals that are joined to the letter, as in "A or B", are captured with it.
RIVAL = rf"(?:{'|'.join(JOINS)})(?:{OPTION}|\()?(?P<letter>{CAPITAL}){NOT_A_WORD}"
LETTER = rf"(?P<letter>{CAPITAL}|{SMALL})(?:{RIVAL}){{0,9}}+"
GAP = r"[\s:(\[{\"'$-]{0,9}"
PICK = rf"{GAP}(?:{OPTION}{LETTER}|{LETTER}{NOT_A_WORD})"
LABEL = rf"[ (\[\"#-]{{0,9}}{LETTER}"  # at the start of a line

DENIAL = r"(?i:\b(?:not|never|neither|nor|cannot|wrong|incorrect|false|eliminate|rules? out)\b|n't\b|不|错)"
CLAUSE_END = r"([,;\n。]|(?<!\b[A-Z])[.!?] |(?<=\w \w)\. | (?:but|because|since|as|so|and) )"
ANSWER = r"(?i:\b(?:answer|(?:correct|best|right) (?:option|choice|letter|one)))"
IS = rf"(?: (?!{DENIAL})[a-z]+){{0,4}}? (?:is|be)(?: (?:clearly|definitely|probably|therefore|most likely|likely))?"
STATED = (
    rf"(?<!{DENIAL} (?:(?:think|believe|that|the) )*)"
    rf"(?:{ANSWER}(?:{IS}|\"?[:>]| -)|答案[是为為:]|\\boxed){PICK}(?!\)? is {DENIAL})"
)
LEAD_IN = r"(?:(?i:\b(?:is|it's|be|say|think|probably|so|therefore|thus|hence)\b),?|是)"
# Surest first. The first that is found decides, and must name one letter.
HINTS = (
    rf"{LETTER}\)? (?:is|would be|seems) (?:the )?(?:correct|right|best|answer)\b",
    rf"(?:(?i:\b(?:pick|choose|select|go with))|选择?){GAP}{OPTION}?{LETTER}",
    rf"(?m)^{LABEL}[)\].\"]{{0,3}} ?$",
    rf"\A\s*+{LABEL}(?:[.):\]]| -|,? (?:because|since))",
    rf"{OPTION}{LETTER}|\({LETTER}\)|(?m:^){LABEL}[.):] |{LEAD_IN}{PICK}",
)


def chosen_letter(text: str) -> str | None:
    """The letter that is last said to be the answer, since a model may correct itself, or else the one hinted at."""
    text = regex.sub(r"\*\*([A-Z])\*\*", r"(\1)", plain_notation(text))
    text = regex.sub(r"[*_`]", "", text)
    if stated := list(regex.finditer(STATED, text)):
        return _only(stated[-1].captures("letter"))
    affirmed = "".join(clause for clause in regex.split(CLAUSE_END, text) if not _denies(clause))
    for hint in HINTS:
        if letters := [letter for found in regex.finditer(hint, affirmed) for letter in found.captures("letter")]:
            return _only(letters)
    return None


def _denies(clause: str) -> bool:
    """In "B. It does not melt", the denial is the option's own text."""
    return bool(regex.search(DENIAL, clause)) and not regex.match(rf"{LABEL}[.):]", clause)


def _only(letters: list[str]) -> str | None:
    return letters[0].upper() if len({letter.upper() for letter in letters}) == 1 else None
