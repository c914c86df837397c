"""Text in images, in any script: matplotlib's DejaVu Sans, with the installed fonts as fallbacks."""

import logging
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import ImageDraw, ImageFont

if TYPE_CHECKING:
    from matplotlib.ft2font import FT2Font

log = logging.getLogger(__name__)

ELLIPSIS = "…"
MAX_LINE_LENGTH = 100  # in characters; it bounds the time to wrap a very long text
MAX_OPEN_FONT_COUNT = 64  # each holds a file descriptor, and a desktop may have thousands of fonts
REGULAR_STYLES = ("Regular", "Book", "Roman")


def to_drawable_text(text: str) -> str:
    """Return `text` as one line in NFC, with the code point, such as U+732B, for each character that no font has."""
    characters = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(each if find_font_file(each) else f"U+{ord(each):04X} " for each in characters).strip()


def wrap_text(text: str, font_size: int, max_width: float, max_line_count: int) -> list[str]:
    """Break `text` into drawable lines, at spaces where possible.

    Args:
        text: Any string.
        font_size: In pixels.
        max_width: The width of a line, in pixels.
        max_line_count: If the text needs more lines, an ellipsis replaces its middle, because similar file and run
            names differ at the end.
    """
    remainder = to_drawable_text(text)
    lines: list[str] = []
    while len(remainder) > MAX_LINE_LENGTH or measure_text(remainder, font_size) > max_width:
        lengths = range(min(len(remainder), MAX_LINE_LENGTH), 0, -1)
        if len(lines) == max_line_count - 1:
            tails = (ELLIPSIS + remainder[-length:].lstrip() for length in lengths)
            return [*lines, next((tail for tail in tails if measure_text(tail, font_size) <= max_width), ELLIPSIS)]
        length = next((length for length in lengths if measure_text(remainder[:length], font_size) <= max_width), 1)
        if (space_index := remainder.rfind(" ", 0, length + 1)) > 0:
            length = space_index
        lines.append(remainder[:length])
        remainder = remainder[length:].lstrip()
    return [*lines, remainder]


def measure_text(line: str, font_size: int) -> float:
    """Return the width in pixels of a result of `to_drawable_text`."""
    return sum(font.getlength(run) for font, run in _split_into_runs(line, font_size))


def draw_centered_text(draw: ImageDraw.ImageDraw, center: tuple[float, float], line: str, font_size: int) -> None:
    """Draw a result of `to_drawable_text` in black, centered on the pixel coordinates `center`."""
    left = center[0] - measure_text(line, font_size) / 2
    baseline = center[1] + 0.35 * font_size  # half the height of a capital
    for font, run in _split_into_runs(line, font_size):
        draw.text((left, baseline), run, "black", font, anchor="ls")
        left += font.getlength(run)


def register_font_families(line: str) -> list[str]:
    """Add the fonts of a result of `to_drawable_text` to matplotlib, and return the `fontfamily` that draws it."""
    files = dict.fromkeys([_get_default_font_file(), *filter(None, map(find_font_file, line))])
    return [_register_font(file) for file in files]


@cache
def find_font_file(character: str) -> Path | None:
    """Return the preferred font that has a glyph for `character`, or None. A missing glyph is logged once."""
    if _load_face(_get_default_font_file()).get_char_index(ord(character)):
        return _get_default_font_file()
    for file in _list_installed_fonts():
        if _load_face(file).get_char_index(ord(character)):
            return file
    _warn_of_missing_font()
    return None


@cache
def _warn_of_missing_font() -> None:
    log.warning(
        "No installed font has some characters of a caption, so their code points are drawn instead. "
        "Install a font for that script, such as Noto (Debian: fonts-noto-cjk, fonts-noto-core)."
    )


def _split_into_runs(line: str, font_size: int) -> list[tuple[ImageFont.FreeTypeFont, str]]:
    """Group consecutive characters by their font."""
    return [(_load_font(file, font_size), "".join(run)) for file, run in groupby(line, find_font_file)]


@cache
def _get_default_font_file() -> Path:
    import matplotlib  # slow to import, and only rank 0 draws

    return Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


@cache
def _list_installed_fonts() -> list[Path]:
    """Return the system's outline fonts, regular sans-serif ones first. matplotlib's own list may be a stale cache."""
    from matplotlib.font_manager import findSystemFonts
    from matplotlib.ft2font import FT2Font

    sort_keys = {}
    for name in findSystemFonts():
        with suppress(OSError, RuntimeError):  # a file that FreeType cannot read
            face = FT2Font(name)
            # A bitmap emoji font has only one size, and macOS's LastResort has a placeholder for every character.
            if face.scalable and "LastResort" not in face.postscript_name:
                sort_keys[Path(name)] = (face.style_name not in REGULAR_STYLES, "Sans" not in face.family_name, name)
    return sorted(sort_keys, key=sort_keys.__getitem__)


@lru_cache(MAX_OPEN_FONT_COUNT)
def _load_face(file: Path) -> "FT2Font":
    from matplotlib.ft2font import FT2Font

    return FT2Font(str(file))


@cache
def _load_font(file: Path, font_size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, font_size)


@cache
def _register_font(file: Path) -> str:
    from matplotlib.font_manager import fontManager

    fontManager.addfont(file)
    return _load_face(file).family_name
