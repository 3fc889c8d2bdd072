"""Keeping users' and models' text as text, in each format that we write."""

import os
import re
import shlex

import pandas as pd

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|~$&#!]|(?<![^\W_])_|_(?![^\W_])")  # "_" inside a word is inert
_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
        "−": "$-$",
        "∞": r"$\infty$",
        "×": r"$\times$",
        "α": r"$\alpha$",
        "Δ": r"$\Delta$",
        "′": "$'$",
    }
)


def one_line(text: str) -> str:
    """Text for a label, a terminal or XML: no line breaks and no control characters. Spaces stay as they are."""
    lines = (line.strip() for line in text.replace("\t", "\n").splitlines())
    return _UNPRINTABLE.sub("\ufffd", " ".join(filter(None, lines)))


def escape_shell(word: str) -> str:
    """An argument on one printable line. A name with control characters takes the $'...' of bash and zsh."""
    if one_line(quoted := shlex.quote(word)) == quoted:
        return quoted
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def escape_markdown(text: str) -> str:
    """Text for a Markdown table cell, or for part of a line."""
    return _MARKDOWN_MARKS.sub(r"\\\g<0>", one_line(text))


def escape_latex(text: str) -> str:
    return one_line(text).translate(_LATEX)


def escape_csv(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(table: pd.DataFrame) -> str:
    """The table as CSV. Numbers stay numbers."""
    escaped = table.astype(object).map(lambda cell: escape_csv(cell) if isinstance(cell, str) else _as_text(cell))
    return str(escaped.rename(columns=escape_csv).to_csv(index=False, lineterminator="\n"))


def _as_text(cell: object) -> str:
    return "" if pd.isna(cell) else str(cell)
