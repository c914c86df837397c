"""STGAN, FUNIT and BeautyGAN as LightningModules, with their baselines and our variants."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

# Every model's class name, and the submodule that defines it
_MODEL_MODULES = {
    "FUNIT": "funit",
    "MUNIT": "munit",
    "STGAN": "stgan",
    "UNIT": "unit",
    "AttGAN": "attgan",
    "BeautyGAN": "beautygan",
    "BrushGAN": "variants.brush_gan",
    "ClassGuidedGAN": "variants.class_guided_gan",
    "CollageGAN": "variants.collage_gan",
    "CycleGAN": "cyclegan",
    "FewShotStarGAN": "stargan",
    "GlazeGAN": "variants.glaze_gan",
    "PaletteGAN": "variants.palette_gan",
    "ProjectedCycleGAN": "variants.projected_cyclegan",
    "RetouchGAN": "variants.retouch_gan",
    "StarGAN": "stargan",
}
_SIBLING_PACKAGES = ("datamodules", "losses", "networks")

__all__ = list(_MODEL_MODULES)


class _SiblingPackageFinder:
    """Imports this project's other top-level packages from the directory that contains this one.

    `python -m` puts the working directory first on sys.path, and a networks.py or losses.py there would shadow them.
    """

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        if name not in _SIBLING_PACKAGES:
            return None
        return PathFinder.find_spec(name, [str(Path(__file__).parents[1])])


sys.meta_path.insert(0, _SiblingPackageFinder())


def __getattr__(name: str) -> Any:
    """Import a model class on first use, so that `--help` does not import PyTorch.

    A type checker infers Any for these names. For static types, import the class from its submodule.
    """
    if name not in _MODEL_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODEL_MODULES[name]}"), name)
