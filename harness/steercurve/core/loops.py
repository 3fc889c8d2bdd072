"""Text that repeats itself."""

from steercurve.core.requests import Tokens

LOOP_NGRAM = 4
LOOP_SHARE = 0.4  # of a text's n-grams that must be repeats; one phrase said twice in a paragraph stays well under it


def repeats(tokens: Tokens) -> list[int]:
    """The places of the tokens that end an n-gram which came before."""
    first_ends: dict[Tokens, int] = {}
    ends = range(LOOP_NGRAM - 1, len(tokens))
    return [end for end in ends if first_ends.setdefault(tokens[end + 1 - LOOP_NGRAM : end + 1], end) < end]


def loops(tokens: Tokens) -> bool:
    ngrams = len(tokens) - LOOP_NGRAM + 1
    return ngrams > 0 and len(repeats(tokens)) / ngrams >= LOOP_SHARE
