"""Definitions of the technical terms and units that reports use."""

import re

# By term: the pattern that finds it in a report's text, and its definition
GLOSSARY = {
    "ΔE": ("ΔE", "The distance between two colors in CIELAB. 0 is the same color, and 2 is just noticeable."),
    "shadow": (r"^\W*shadow\b", "The eye shadow: the region around each eye."),
    "seams": (r"^\W*seams\b", "Patches or edges that the edit adds to the skin. Up to 3 is clean; from 5, visible."),
    "realism": (
        r"^\W*realism",
        "The similarity of an image's features to those of the nearest real images. Real images do not reach 1, so "
        "compare it with the baselines.",
    ),
    "structure": (r"^\W*structure\b", "1 if the output has the input's edges, and 0 if they are unrelated."),
    "8-bit levels": ("8-bit levels", "Pixel values, from 0 for black to 255 for white."),
    "overall": (
        r"^\W*overall",
        "A summary from 0, for a model that copies its input or ignores the request, to 1, for a perfect one. "
        "Validation selects best.ckpt by it.",
    ),
    "FID": (
        r"\bm?FID\b",
        "Fréchet inception distance: how far the features of the outputs are from those of real images. It depends on "
        "the network and on the number of samples.",
    ),
    "KID": (r"\bm?KID\b", "Kernel inception distance: like FID, but unbiased for any number of samples."),
    "PSNR": (r"^\W*psnr\b", "Peak signal-to-noise ratio, in decibels (dB): 6 dB more means half the pixel error."),
    "SSIM": (r"^\W*ssim\b", "Structural similarity index: 1 for identical images."),
    "DIPD": (r"^\W*dipd\b", "Domain-invariant perceptual distance, on normalized VGG16 features: 0 for a copy."),
    "K": (r"\bK\b", "The number of reference images of the target class."),
}


def select_definitions(text: str) -> dict[str, str]:
    """Return the definition of each term that occurs in `text`, in which a score's name must start a line."""
    return {term: definition for term, (pattern, definition) in GLOSSARY.items() if re.search(pattern, text, re.M)}
