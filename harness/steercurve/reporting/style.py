"""The look of every figure, and saving one so that the same figure always gives the same bytes."""

from contextlib import AbstractContextManager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.text import Text

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.writing import write_file

ONE_COLUMN = 3.3  # inches
TWO_COLUMNS = 6.75

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers and dashes do the same in grey.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, INK, GREY = "#E69F00", "#56B4E9", "#1A1A1A", "#808080"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, "#882255", "#999933", "#332288", INK)  # with three of Tol's
MARKERS = ("o", "s", "^", "v", "P", "<", ">", "p")
DASHES = ("-", "--", "-.", ":")

_PARAMETERS: dict[str, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # placing titles automatically measures every tick at every draw
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "figure.titlesize": 8.5,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.2,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "savefig.dpi": 300,
    "text.parse_math": False,  # a "$" in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "steercurve",  # element ids are otherwise random
    "pdf.fonttype": 42,  # TrueType, since many venues refuse Type 3
}
_UNDATED: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
FIGURE_FORMATS = tuple(_UNDATED)
FONT = "DejaVu Sans"  # matplotlib's own


def paper_style(layout: bool = True) -> AbstractContextManager[None]:
    """Build figures inside this. The user's own matplotlib settings are ignored there, and restored afterwards."""
    return matplotlib.style.context(["default", _PARAMETERS, {"figure.constrained_layout.use": layout}])


def is_wide(width: float) -> bool:
    """Whether a figure has room for panels side by side."""
    return width > (ONE_COLUMN + TWO_COLUMNS) / 2


def series_style(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of one of several lines."""
    return {
        "color": PALETTE[index % len(PALETTE)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
    }


def fix_layout(figure: Figure) -> Figure:
    """Lay the figure out for good. Its layout engine would otherwise move things slightly at every save."""
    add_fallback_fonts(figure)
    if engine := figure.get_layout_engine():
        with paper_style(layout=False):
            engine.execute(figure)
            figure.set_layout_engine(None)
    return figure


def figure_bytes(figure: Figure, file_format: str) -> bytes:
    """The figure as png, svg or pdf."""
    buffer = BytesIO()
    with paper_style(layout=False):  # with any layout engine at all, matplotlib draws a figure twice for each save
        fix_layout(figure).savefig(buffer, format=file_format, metadata=_UNDATED[file_format])
    return buffer.getvalue()


def figure_format(path: Path) -> str:
    if (name := path.suffix.lower().removeprefix(".")) not in FIGURE_FORMATS:
        raise InputError(f"{path} names no figure format; end it in .png, .svg or .pdf")
    return name


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write the figure in the format that the path's suffix names."""
    path = typed_path(path)
    write_file(path, figure_bytes(figure, figure_format(path)))


def add_fallback_fonts(artist: Artist) -> None:
    """Use installed fonts for the characters that matplotlib's own lacks."""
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
