"""Reading the number that a written answer gives. None stands for an answer that is unread."""

from decimal import Decimal
from fractions import Fraction

import regex

from steercurve.panels.scorers.notation import plain_notation
from steercurve.panels.scorers.words import SIGN, SPACED

SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8}
DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d++)(?:\.\d++)?(?:e[-+]?\d{1,3}\b)?|(?<![\w.])\.\d++"
NUMBER = (
    rf"(?P<sign>{SIGN})?\p{{Sc}}?(?:(?P<whole>\d++) (?=\d++/\d))?(?P<digits>{DIGITS})"
    rf"(?: ?/ ?(?P<divisor>-?(?:{DIGITS})))?(?: ?(?P<scale>{'|'.join(SCALES)}))?"
)
UNIT = r"(?: ?(?:%|[\p{L}/]++))?"
OPERATOR = r"[-+*×x·÷/^±]|plus|minus|times|divided by|and|或|到"
OR = r"[*$]*,? or (?:maybe |perhaps )?[*$]*"
# What makes two numbers one sum, range, list or time.
JOINS = (
    rf"{UNIT}(?:\)? ?(?:{OPERATOR}) ?[({{√]*|{OR})",  # 9 eggs * $2
    r"[ .,:'√{(]{1,2}(?<![.,:] | \()",  # 3,5 and 1 200 and 3:30
    r" to | of |, (?=\d++(?:,| and| or|\.?\Z|\.\s))",
    r" ?(?:hours?|minutes?|feet|years?),? ",  # 2 hours 30 minutes
)
# What makes a number part of something else: not 4, √2, 3x, 18k, or a sum that was cut off.
BEFORE = r"\bnot |n't |\bthan |-(?=-\d)|[√/^π<>≤≥] ?[({]?|\\(?:log|ln|sin|cos|tan)[_ ({]*"
AFTER = r" ?[-+*×/]? ?[π√]|(?-i:[xyk])\b| ?[+×÷^]| [-*/] ?\Z|!\}"
# A number with all that is joined to it. Only a number alone has a value.
QUANTITY = rf"(?:(?:{BEFORE}|(?<!{SPACED}))(?>{NUMBER})(?:(?:{'|'.join(JOINS)})(?>{NUMBER}))*+(?:{AFTER})?)"
QUANTITIES = regex.compile(QUANTITY, regex.IGNORECASE)

BOX = r"\\(?:boxed|fbox) ?(\{(?:[^{}]|\{[^{}]*\})*+\})"
SENTENCE_END = r"\n|[.!?][*_$]{0,3} |。"
FILLER = r"(?:[\s*_`:=$\"(]|about|approximately|therefore){0,30}?"  # between a mark and its number
SPELT = r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty)\b"
# What announces the answer.
MARKS = (
    rf"(?:\banswer (?:is|would be)|答案[是为為])(?={FILLER}(?:{QUANTITY}|{SPELT}\W*\Z))",
    r"final answer\**[:\n]",
    r"\banswer\**:(?=[^\n.=]*\*\*\$?\d)",  # a sentence with its number in bold
    # These may as well open a heading or some working, so the number must stand alone.
    rf"(?:####|\banswer\W{{0,2}}[:>]|答案:)(?={FILLER}{NUMBER}{UNIT}[*_$\"]*+ ?(?:{SENTENCE_END}|\.?\Z|[,(]\D|[<}}]))",
    rf"\A(?={FILLER}{NUMBER}[*%.]*+ ?\n)",
)
STEP_NUMBER = r"(?m)^[ *#]{0,9}\d\d?[.)]\**(?= \S)"
AFTERTHOUGHT = r"(?i)\b(?:explanation|check|verification|note)\**:|\b(?:to|let's) (?:check|verify)|\bthis is because"
# What to leave out of a sentence, in this order, so long as a number is left.
BESIDE_THE_POINT = (
    r"(?<= )\([^()]*\)(?! ?[-+*×/=])",  # a remark in brackets
    r"(?:\b(?:because|since|if|when|not)\b|因为)(?:[^,;]|,\d)*|\b\d++(?:st|nd|rd|th)\b",  # a reason, or an ordinal
    r"\A[^=]*:\*\*",  # a heading
    r"\A.*(?:(?<! (?:or|and) \p{L} ?)=|(?:[,;]| and) (?:so|therefore|thus)\b)",  # the working, but not a second root
    r"\*\*[^* ][^*]*\*\*(*SKIP)(*FAIL)|.",  # all that isn't in bold
    r"\A.*(?:\b(?:is|are|was|were|be|equals)|是):?(?=[ *$]*-?\p{Sc}?\d)",  # the subject
)


def final_number(text: str, question: str = "") -> Fraction | None:
    """The number that is boxed or said to be the answer, and otherwise that of the last sentence which has one."""
    text = _without_step_numbers(plain_notation(text))
    given = {_value(number[0]) for number in regex.finditer(NUMBER, plain_notation(question))} - {None}
    if boxed := [sentence for sentence in regex.split(SENTENCE_END, text) if regex.search(BOX, sentence)]:
        return _only({_of_sentence(box, set()) for box in regex.findall(BOX, boxed[-1])})
    if marks := list(regex.finditer("|".join(MARKS), text, regex.IGNORECASE)):
        return _of_statement(text[marks[-1].end() :], given)
    # What follows "Check:" may be the conclusion or an aside, so it must agree with what came before.
    parts = regex.split(AFTERTHOUGHT, text, maxsplit=1)
    return _only({_of_sentence(sentences[-1], given) for sentences in map(_numeric_sentences, parts) if sentences})


def accepted_number(text: str) -> Fraction | None:
    """Stricter with a spreadsheet's cell, where (3.25) may be negative and 5-Jan was something else once."""
    cell = plain_notation(text).strip()
    is_written_out = regex.search(rf"[=\n]|####|{BOX}|\p{{Han}}|\p{{L}}:? ", cell)
    if is_written_out or regex.fullmatch(rf"(?i)[$+]? ?{NUMBER}{UNIT} ?[\p{{Sc}}°]?[CF]?\.?", cell):
        return final_number(text)
    return None


def _without_step_numbers(text: str) -> str:
    text = regex.sub(r"(?i)\bstep \d++", "", text)
    steps = regex.findall(STEP_NUMBER, text)
    # Without a first step, "18. She sells 9 eggs" opens with its answer.
    return regex.sub(STEP_NUMBER, "" if steps and _values(steps[0]) == [1] else r"\g<0>\n", text)


def _numeric_sentences(text: str) -> list[str]:
    return [sentence for sentence in regex.split(SENTENCE_END, text) if QUANTITIES.search(sentence)]


def _of_statement(text: str, given: set[Fraction | None]) -> Fraction | None:
    """Of the text after a mark: the number that opens it, unless that begins a calculation."""
    sentences = _numeric_sentences(text)
    if not sentences:
        return None
    opening = regex.match(rf"{FILLER}(?>{QUANTITY})(?!{UNIT} ?=)", sentences[0], regex.IGNORECASE)
    if opening and (value := _values(opening[0])[0]) is not None:
        return value
    return _of_sentence(sentences[0], given)


def _of_sentence(sentence: str, given: set[Fraction | None]) -> Fraction | None:
    """`given` are the numbers of the question."""
    for pattern in BESIDE_THE_POINT:
        shorter = regex.sub(pattern, " ", sentence, flags=regex.IGNORECASE)
        if QUANTITIES.search(shorter):
            sentence = shorter
    values = set(_values(sentence))
    # "She pays $64 for 16 glasses" repeats the 16 of the question.
    return _only(values if len(values) == 1 else values - given)


def _only(values: set[Fraction | None]) -> Fraction | None:
    return next(iter(values)) if len(values) == 1 else None


def _values(text: str) -> list[Fraction | None]:
    """Of each quantity. Alternatives that agree, as in "3/4, or 0.75", are one number."""
    quantities = (found[0] for found in QUANTITIES.finditer(text))
    return [_only(set(map(_value, regex.split(OR, quantity)))) for quantity in quantities]


def _value(quantity: str) -> Fraction | None:
    number = regex.fullmatch(NUMBER, quantity, regex.IGNORECASE)
    if number is None:
        return None
    # Through Decimal, since int refuses thousands of digits.
    whole, digits, divisor = (
        Fraction(Decimal(part.replace(",", "")))
        for part in (number["whole"] or "0", number["digits"], number["divisor"] or "1")
    )
    if divisor == 0:
        return None
    size = (whole + digits / divisor) * SCALES.get((number["scale"] or "").lower(), 1)
    return -size if number["sign"] else size
