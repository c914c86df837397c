"""Captions in grids and figures."""

import os
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_modules.evaluation.reporting.plots import plot_examples
from lightning_modules.evaluation.reporting.report import Example
from lightning_modules.training import fonts
from lightning_modules.training.image_grid import CAPTION_HEIGHT, ImageGrid

needs_cjk_font = pytest.mark.skipif(
    not fonts.find_font_file("猫") and not os.environ.get("CI"), reason="needs a CJK font, such as fonts-wqy-microhei"
)


def render_caption(caption, image_size=32):
    image = ImageGrid([caption], torch.ones(1, 1, 3, image_size, image_size)).render_image()
    return np.asarray(image.convert("L"))


@pytest.mark.parametrize("characters", ["éèß", "жщя", pytest.param("猫犬고", marks=needs_cjk_font)])
def test_render_image_draws_a_distinct_glyph_for_each_character(characters):
    assert fonts.to_drawable_text(characters) == characters
    assert len({render_caption(character).tobytes() for character in characters}) == len(characters)


def test_to_drawable_text_composes_accents_and_spells_out_missing_glyphs():
    assert fonts.to_drawable_text("cafe\N{COMBINING ACUTE ACCENT}\n2") == "café 2"
    assert fonts.to_drawable_text("a\U0010ffff") == "aU+10FFFF"
    assert fonts.to_drawable_text(os.fsdecode(b"a\xe9")) == "aU+DCE9"  # a file name that is not UTF-8


@given(st.text("iW жé-", max_size=60), st.integers(1, 3))
def test_wrap_text_fits_the_width_and_marks_any_omission(text, max_line_count):
    lines = fonts.wrap_text(text, 12, 90, max_line_count)
    assert len(lines) <= max_line_count
    assert all(fonts.measure_text(line, 12) <= 90 for line in lines)
    head, ellipsis, tail = "".join(lines).replace(" ", "").partition("…")
    characters = text.replace(" ", "")
    assert characters.startswith(head)
    assert characters.endswith(tail)
    assert ellipsis or head == characters


def test_render_image_distinguishes_long_captions_that_differ_at_the_end():
    first, second = (render_caption(f"{'golden retriever ' * 500}{number}") for number in (1, 2))
    assert not np.array_equal(first, second)
    assert first[:CAPTION_HEIGHT, [0, -1]].min() == 255


def test_render_image_scales_captions_with_large_cells():
    small, large = ((render_caption("input", size) < 128).any(0).sum() for size in (128, 512))
    assert large > 3 * small


def test_render_image_keeps_the_aspect_ratio():
    assert ImageGrid(["input"], torch.ones(1, 1, 3, 24, 48)).render_image().size == (96, CAPTION_HEIGHT + 48)


@needs_cjk_font
@pytest.mark.parametrize("file_format", ["png", "pdf", "svg"])
def test_plot_examples_has_a_glyph_for_every_character(file_format):
    examples = [Example(name, name, torch.zeros(2, 3, 8, 8)) for name in ("猫", "кот")]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing")
        assert plot_examples([("Größe 日本語 $x$", examples)], file_format)
