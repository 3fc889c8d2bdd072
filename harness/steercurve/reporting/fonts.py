"""Installed fonts for the characters that matplotlib's own lacks."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.text import Text

FONT = "DejaVu Sans"


def add_fallback_fonts(artist: Artist) -> None:
    own = font_manager.get_font(font_manager.findfont(FONT))
    for text in artist.findobj(Text):
        lacking = [sign for sign in text.get_text() if not sign.isspace() and not own.get_char_index(ord(sign))]
        if families := list(filter(None, map(_family_with, lacking))):
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))


@cache
def _family_with(character: str) -> str | None:
    """The system is asked afresh, since matplotlib's own list misses fonts that were installed after it was made."""
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("sans" not in path.lower(), path)):
        with suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
            font = font_manager.get_font(path)
            if font.get_char_index(ord(character)):
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None
