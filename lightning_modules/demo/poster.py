"""The demo's summary image: each model's translations of held-out synthetic images."""

import torch
from PIL import Image, ImageDraw

from lightning_modules.demo.ground_truth import DemoResult
from lightning_modules.training.fonts import draw_centered_text
from lightning_modules.training.image_grid import ImageGrid

ROW_COUNT = 4
PANEL_GAP = 24
TITLE_HEIGHT = 30
TITLE_FONT_SIZE = 16
TITLES = {
    "stgan": "RetouchGAN: edit an attribute",
    "funit": "ClassGuidedGAN: an unseen species",
    "beautygan": "PaletteGAN: makeup",
}


def draw_poster(results: dict[str, DemoResult]) -> Image.Image:
    """Render ROW_COUNT samples of each result as a titled panel, side by side. The keys are those of TITLES."""
    panels = [_build_grid(result).render_image() for result in results.values()]
    width = sum(panel.width + PANEL_GAP for panel in panels) - PANEL_GAP
    poster = Image.new("RGB", (width, TITLE_HEIGHT + panels[0].height), "white")
    left = 0
    for name, panel in zip(results, panels, strict=True):
        title_center = (left + panel.width / 2, TITLE_HEIGHT / 2)
        draw_centered_text(ImageDraw.Draw(poster), title_center, TITLES[name], TITLE_FONT_SIZE)
        poster.paste(panel, (left, TITLE_HEIGHT))
        left += panel.width + PANEL_GAP
    return poster


def _build_grid(result: DemoResult) -> ImageGrid:
    if result.references is None:
        columns = {"input": result.inputs, "output": result.outputs, "ground truth": result.targets}
    else:
        columns = {"input": result.inputs, "reference": result.references, "output": result.outputs}
    return ImageGrid(list(columns), torch.stack(list(columns.values()), 1)[1 : ROW_COUNT + 1])
