"""Detection of three failure modes that the losses do not reveal: copying, collapse, and ignoring the condition."""

from torch import Tensor

from lightning_modules.training.image_grid import ImageGrid

MIN_VISIBLE_DIFFERENCE = 8 / 127.5  # eight 8-bit levels
MIN_EDITED_FRACTION = 0.01  # of the pixels; about the area of the lips in a portrait
COLLAPSE_STD_RATIO = 0.15  # the standard deviation across outputs, relative to that across inputs
TROUBLESHOOTING_PAGE = "docs/troubleshooting.md"


def detect_failure_modes(grid: ImageGrid) -> list[str]:
    """Return a warning for each failure mode that the sample grid shows."""
    rows = grid.images[1:] if grid.has_reference_row else grid.images
    inputs = rows[:, :1].float()
    outputs = rows[:, 1:].float()
    if _is_indistinguishable(outputs, inputs):
        return [
            "The output only copies the input. That is normal early in a run; "
            f"if it persists, see {TROUBLESHOOTING_PAGE}."
        ]
    warnings = []
    if len(rows) > 1 and outputs.std(0).mean() < COLLAPSE_STD_RATIO * inputs.std(0).mean():
        warnings.append(
            f"The output has collapsed: different inputs give nearly the same image. See {TROUBLESHOOTING_PAGE}."
        )
    if outputs.shape[1] > 1 and _is_indistinguishable(outputs[:, 1:], outputs[:, :1]):
        condition = "reference" if grid.has_reference_row else "requested change"
        warnings.append(f"The output ignores the {condition}. If that persists, see {TROUBLESHOOTING_PAGE}.")
    return warnings


def _is_indistinguishable(columns: Tensor, baseline: Tensor) -> bool:
    """Return whether, in every column, even the pixels that differ most from `baseline` do not differ visibly."""
    differences = (columns - baseline).abs().amax(2).flatten(2)
    largest_differences = differences.topk(max(1, int(differences.shape[2] * MIN_EDITED_FRACTION))).values
    return bool(largest_differences.mean((0, 2)).max() < MIN_VISIBLE_DIFFERENCE)
