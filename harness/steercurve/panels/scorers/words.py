"""What a word is, in any script: Unicode's word boundaries (UAX #29), with a few exceptions."""

import unicodedata
from collections.abc import Sequence

import regex

STRAIGHT_QUOTES = str.maketrans("‘’ʼ´“”", "''''\"\"")
# Of a word that would run on into its neighbour. Chinese and Thai letters don't: they are written without spaces.
SPACED = r"[\p{Word_Break=ALetter}\p{Word_Break=Hebrew_Letter}\p{Word_Break=Numeric}]"
SIGN = rf"(?<!{SPACED}|[)%])[-−–]"  # in 16-3 the minus is no sign
INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Emoji_Modifier}]")
PIECE = regex.compile(
    rf"""
    [.:']
    | (?:{SIGN}(?=\d))? \S.*? (?: \b | (?=[.:']\p{{L}}) )  # Unicode alone would keep "Answer:Paris" and "cat's" whole
      (?: (?<=\p{{L}}) (?: [+\#]+(?!\w) | [*_`~]*'t\b ) )?  # "C" is not in "C++", nor "can" in "can't"
    """,
    regex.VERBOSE | regex.WORD,
)


def plain(text: str) -> str:
    """One form for characters that look alike."""
    return unicodedata.normalize("NFKC", text.translate(STRAIGHT_QUOTES))


def pieces(text: str) -> tuple[str, ...]:
    """The words and the punctuation, without case."""
    folded = INVISIBLE.sub("", plain(text)).casefold()
    return tuple(PIECE.findall(regex.sub("[−–]", "-", folded)))


def words(text: str) -> tuple[str, ...]:
    """A text that is all symbols has those for its words."""
    found = pieces(text)
    return tuple(piece.strip("_") for piece in found if any(map(str.isalnum, piece))) or found


def count_phrases(phrases: Sequence[tuple[str, ...]], text: tuple[str, ...]) -> int:
    """Where phrases overlap, the first counts, or of two that start together the longer."""
    wanted, sizes = set(phrases), set(map(len, phrases))
    count = start = 0
    while start < len(text):
        lengths = [size for size in sizes if text[start : start + size] in wanted]
        if lengths:
            count += 1
        start += max(lengths, default=1)
    return count


def count_words(text: str) -> int:
    """As a word processor counts: what stands between spaces, and each character of Chinese or Japanese."""
    return len(regex.sub(r"[\p{Han}\p{Hiragana}\p{Katakana}]\p{P}*", " x ", text).split())
