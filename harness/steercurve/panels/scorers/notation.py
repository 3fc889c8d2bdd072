"""Rewriting LaTeX and typographic numbers as plain text, such as -1200.5 and 2 1/2."""

import regex

from steercurve.panels.scorers.words import plain

ARGUMENT = r" ?(?:\{((?:[^{}]|\{[^{}]*\}){0,200}+)\}|(\d))"  # of a LaTeX command: one of its two groups is empty
# Unicode's normal form would turn 2½ into 21/2, and 10² into 102.
BEFORE_NORMAL_FORM = (
    (r"(?<=\d)(?=\p{Decomposition_Type=Fraction})", " "),
    (r"[⁻⁰¹²³⁴-⁹]+", r"^\g<0>"),
    (r"(?<=\d)(?:,\\! ?|\{,\}|\\,|[\u2009\u202f])(?=\d{3}(?!\d))", ","),
)
AFTER_NORMAL_FORM = (
    (r"[−–]|(?i:\bnegative |负)(?=\$?\d)", "-"),
    (r"⁄", "/"),
    (r"\\(?:text[a-z]*|math[a-z]+|mbox) ?\{([^{}]*)\}", r"\1"),
    (r"\\[][()!]|\\left|\\right\b|\\displaystyle|\^\{?\\circ\}?|\\(?=[$%])", ""),
    (r"\\[ ,;:]|\\q?quad", " "),
    (r"(?<=\d) ?(?=\\[dtc]?frac)", " "),
    (rf"\\[dtc]?frac{ARGUMENT}{ARGUMENT}", r"\1\2/\3\4"),
    (r"\\times|\\cdot", "×"),
    (r"\\div", "÷"),
    (r"\\approx|≈", "="),
    (r"\\sqrt", "√"),
    (r"\\pi\b", "π"),
    (r"\\pm\b", "±"),
    (r"(?<=\d) ?[×x*] ?10\^\{?(-?\d+)\}?", r"e\1"),
    (r"(?<=\p{L})[_^](?:\{-?\d+\}|-?\d+)", ""),  # a unit's power or a variable's index: m^2, x_1
    (r"(?<=[={$] ?-) ", ""),
)


def plain_notation(text: str) -> str:
    for pattern, replacement in BEFORE_NORMAL_FORM:
        text = regex.sub(pattern, replacement, text)
    text = regex.sub(r"[ \t]+", " ", plain(text))
    for pattern, replacement in AFTER_NORMAL_FORM:
        text = regex.sub(pattern, replacement, text)
    return text
