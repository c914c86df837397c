"""Migrations from earlier format versions.

Version 1 stored our variants as options of the papers' classes, identified data by its file sizes, and used another
split. Version 2 had no zoom or squash in its preprocessing, and its validation score had no control.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from datamodules.animal_faces import ZOOM
from lightning_modules.checkpointing.schema import FORMAT_VERSION, REQUIRED_KEY_TYPES, Checkpoint
from lightning_modules.errors import RunError

Options = dict[str, Any]


class Variant(NamedTuple):
    """A model that version 1 stored under a paper's class name."""

    class_name: str
    paper_values: Options  # the options that only the variant has, at the values that give the paper's model


_RETOUCH_GAN = Variant(
    "RetouchGAN", {"retouch": False, "smooth_upsampling": False, "discriminator_norm": True, "edit_weight": 0.0}
)
VARIANTS = {
    "STGAN": _RETOUCH_GAN,
    "AttGAN": _RETOUCH_GAN,
    "FUNIT": Variant("ClassGuidedGAN", {"adaptive_upsampling": False, "class_weight": 0.0, "optimizer": "rmsprop"}),
    "BeautyGAN": Variant("PaletteGAN", {"palette_regions": 0, "background_weight": 0.0}),
}
# The options that a paper's class fixes, and that its variant must be given
IMPLIED_OPTIONS = {"AttGAN": {"unit": "raw", "skips": 1, "injections": 1, "conditioning": "target"}}


def upgrade_checkpoint(contents: Any, source: object = "The checkpoint") -> Checkpoint:
    """Check that this release can read a checkpoint, and migrate it to the current format.

    Args:
        contents: What `torch.load` returned. It is modified in place, because Lightning keeps using that dictionary.
        source: The checkpoint's path, for error messages.

    Returns:
        `contents`.

    Raises:
        RunError: If it has a later format version, or is not a checkpoint of this project.
    """
    stored = contents if isinstance(contents, dict) else {}
    version = stored.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise RunError(
            f"{source} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade to load it."
        )
    if not all(isinstance(stored.get(key), value_type) for key, value_type in REQUIRED_KEY_TYPES.items()):
        raise RunError(f"{source} is not a checkpoint of this project.")
    checkpoint = cast(Checkpoint, stored)
    if checkpoint["format_version"] == 1:
        _migrate_version_1(checkpoint)
    if checkpoint["format_version"] == 2:
        _migrate_version_2(checkpoint)
    return checkpoint


def migrate_recipe(recipe: Options) -> Options:
    """Return the recipe of a version 1 run.json in the current format."""
    stored = {key.removeprefix("model."): value for key, value in recipe.items() if key.startswith("model.")}
    class_name, options = _migrate_model(recipe["model"], stored)
    model_options = {f"model.{name}": value for name, value in options.items()}
    other_options = {key: value for key, value in recipe.items() if not key.startswith("model.")}
    return other_options | model_options | {"model": class_name, "data.split_version": 1}


def migrate_config(config: Options) -> Options:
    """Return a version 1 run's config.yaml in the current format, and any other config unchanged.

    A run's config.yaml lists every option, so the presence of a variant's options identifies version 1.
    """
    model = config.get("model")
    if not isinstance(model, dict) or not isinstance(model.get("init_args"), dict):
        return config
    stored = model["init_args"]
    package, _, class_name = str(model.get("class_path")).rpartition(".")
    if not package.startswith("lightning_modules") or class_name not in VARIANTS:
        return config
    if VARIANTS[class_name].paper_values.keys() - stored.keys():
        return config
    class_name, options = _migrate_model(class_name, stored)
    return config | {"model": {"class_path": f"lightning_modules.{class_name}", "init_args": options}}


def _migrate_version_1(checkpoint: Checkpoint) -> None:
    stored = {name: value for name, value in checkpoint["hyper_parameters"].items() if not name.startswith("_")}
    checkpoint["model"], checkpoint["hyper_parameters"] = _migrate_model(checkpoint["model"], stored)
    checkpoint.update({"format_version": 2, "migrated_from": 1, "module": None, "trained_on": None})
    checkpoint["accepted_options"] = list(checkpoint["hyper_parameters"])
    if "data" in checkpoint:
        data_options = dict(checkpoint["datamodule_hyper_parameters"]) | {"split_version": 1}
        checkpoint["datamodule_hyper_parameters"] = data_options
        checkpoint["data"].update({"module": None, "accepted_options": list(data_options)})


def _migrate_version_2(checkpoint: Checkpoint) -> None:
    checkpoint["format_version"] = 3
    data_options = checkpoint.get("datamodule_hyper_parameters", {})
    has_two_domains = "zoom" in data_options or "target_class" in data_options  # TwoDomains or UnfairK
    if "preprocessing" in checkpoint and has_two_domains:
        checkpoint["preprocessing"]["zoom"] = data_options.get("zoom", ZOOM)
        checkpoint["preprocessing"]["squash"] = data_options.get("squash", False)
        checkpoint["preprocessing"]["keep_grayscale"] = False  # whether the model adds color is unknown
    if "validation" in checkpoint:
        checkpoint["validation"]["score"] = None  # not comparable with new scores


def _migrate_model(class_name: str, options: Mapping[str, Any]) -> tuple[str, Options]:
    """Return the current class name and options of a version 1 model."""
    variant = VARIANTS.get(class_name, Variant(class_name, {}))
    if any(options.get(name, value) != value for name, value in variant.paper_values.items()):
        return variant.class_name, IMPLIED_OPTIONS.get(class_name, {}) | variant.paper_values | dict(options)
    return class_name, {name: value for name, value in options.items() if name not in variant.paper_values}
