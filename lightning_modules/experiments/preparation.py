"""Preparing a run's inputs: downloading, checking and caching its data, and fetching pretrained weights."""

import logging
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo
from rich.console import Console
from rich.table import Table

from datamodules.base import StreamDataModule
from datamodules.batches import to_model_range
from datamodules.downloads.fetching import download_dataset
from datamodules.files import EXCLUSIONS_FILE_PREFIX
from datamodules.images import OUTPUT_MARKER
from datamodules.manifests.inventory import group_by_reason
from datamodules.manifests.writing import check_manifest_path, write_manifest
from datamodules.stream import SPLITS
from datamodules.utils.atomic import open_atomic
from datamodules.utils.errors import format_option, format_suggestion
from lightning_modules.errors import UsageError
from lightning_modules.experiments.config.run_config import ClassConfig, RunConfig
from lightning_modules.experiments.experiment import Experiment, build_experiment
from lightning_modules.experiments.run_directory import DEFAULT_RUNS_DIRECTORY
from lightning_modules.experiments.trainer import resolve_device
from lightning_modules.training.image_grid import ImageGrid
from networks.pretrained.weight_files import WeightsError

log = logging.getLogger(__name__)

PREVIEW_MAX_LABELS = 14
PREVIEW_TARGET_COLUMNS = 8  # with fewer labels, each gets several columns
PREVIEW_ROWS = 4
PREVIEW_IMAGE_SIZE = 128
MAX_NAMES_PER_REASON = 5


def prepare_inputs(
    config: RunConfig,
    output_directory: str | None = None,
    download_name: str | None = None,
    manifest_file: str | None = None,
) -> None:
    """Cache the data, print its sample counts and exclusions, write a preview, and fetch pretrained weights.

    Args:
        config: The config of a later `fit`.
        output_directory: Receives the preview. By default `trainer.default_root_dir`, or else runs/.
        download_name: A data set to download into `data.root` first: one of the data module's `downloads`.
        manifest_file: A new CSV, JSON Lines or Parquet file that receives the detected manifest.
    """
    manifest_path = Path(manifest_file).expanduser() if manifest_file else None
    if manifest_path:
        check_manifest_path(manifest_path)
    if download_name:
        _download_data(config.data, download_name)
    experiment = build_experiment(config)
    data = experiment.data
    if manifest_path:  # before decoding, so that a row whose image fails there can be corrected
        _write_manifest(data, manifest_path)
    data.device = str(resolve_device(config.trainer["accelerator"]) or "cpu")
    data.setup("prepare")
    print(data.format_summary().partition("\n")[0])
    _print_sample_counts(data)
    directory = Path(output_directory or config.trainer["default_root_dir"] or DEFAULT_RUNS_DIRECTORY).expanduser()
    data_name = data.root.resolve().name
    _report_exclusions(data.get_exclusions(), directory / f"{EXCLUSIONS_FILE_PREFIX}-{data_name}.txt")
    preview_file = directory / f"preview-{data_name}.png"
    metadata = PngInfo()
    metadata.add_text("comment", OUTPUT_MARKER)  # so that it is never read as data
    with open_atomic(preview_file) as stream:
        _build_preview(data).render_image().save(stream, "png", pnginfo=metadata)
    print(f"Check the labels in {preview_file}.")
    _fetch_weights(experiment)


def _download_data(config: ClassConfig, name: str) -> None:
    module_name, _, class_name = config.class_path.rpartition(".")
    available_names = getattr(import_module(module_name), class_name).downloads
    if name not in available_names:
        choices = ", ".join(available_names) or "none; docs/data.md says where to get its data"
        suggestion = format_suggestion(name, available_names)
        raise UsageError(f"there is no download {name} for {class_name}.{suggestion} It has: {choices}.")
    download_dataset(name, Path(config.init_args["root"]).expanduser())


def _write_manifest(data: StreamDataModule[Any], path: Path) -> None:
    if data.manifest is None:
        raise UsageError(f"{type(data).__name__} lists its own files, so there is no manifest to write.")
    write_manifest(data.manifest, data.table_options.label_type, path)
    options = f"{format_option('root', str(data.root))} {format_option('manifest', str(path))}"
    print(f"Wrote {len(data.manifest):,} rows to {path}. To train from them: {options}")


def _print_sample_counts(data: StreamDataModule[Any]) -> None:
    table = Table("Images", *SPLITS, box=None)
    split_masks = [data.split_names == split for split in SPLITS]
    for label, label_mask in ({"all": np.True_} | data.get_label_masks()).items():
        table.add_row(label, *(f"{np.count_nonzero(split_mask & label_mask):,}" for split_mask in split_masks))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _report_exclusions(reasons_by_name: dict[str, str], path: Path) -> None:
    """Print a few names for each reason. If there are more, write all of them to `path`."""
    is_truncated = False
    for reason, names in group_by_reason(reasons_by_name):
        examples = "; ".join(names[:MAX_NAMES_PER_REASON])
        if len(names) > MAX_NAMES_PER_REASON:
            examples += "; …"
            is_truncated = True
        print(f"Excluded {len(names):,} ({reason}): {examples}")
    if is_truncated:
        with open_atomic(path) as stream:
            stream.writelines(os.fsencode(f"{name}\t{reason}\n") for name, reason in reasons_by_name.items())
        print(f"All are named in {path}.")


def _build_preview(data: StreamDataModule[Any]) -> ImageGrid:
    """Return columns of examples for up to PREVIEW_MAX_LABELS evenly spaced labels. No image appears twice."""
    is_used = data.split_names != ""
    indices_by_label = {label: np.flatnonzero(mask & is_used) for label, mask in data.get_label_masks().items()}
    labels = [label for label, indices in indices_by_label.items() if len(indices)]
    labels = [labels[index] for index in np.unique(np.linspace(0, len(labels) - 1, PREVIEW_MAX_LABELS).astype(int))]
    columns_per_label = max(1, PREVIEW_TARGET_COLUMNS // len(labels))
    captions = [label for label in labels for _ in range(columns_per_label)]
    rng = np.random.default_rng(0)
    shown_indices = np.empty(0, int)
    tiles = np.full((PREVIEW_ROWS, len(captions), PREVIEW_IMAGE_SIZE, PREVIEW_IMAGE_SIZE, 3), 255, np.uint8)
    rarest_first = sorted(range(len(captions)), key=lambda column: len(indices_by_label[captions[column]]))
    for column in rarest_first:
        indices = rng.permutation(np.setdiff1d(indices_by_label[captions[column]], shown_indices))[:PREVIEW_ROWS]
        shown_indices = np.union1d(shown_indices, indices)
        for row, index in enumerate(indices.tolist()):
            image = Image.fromarray(data.render_sample(index))
            tiles[row, column] = np.asarray(ImageOps.fit(image, (PREVIEW_IMAGE_SIZE, PREVIEW_IMAGE_SIZE)))
    return ImageGrid(captions, to_model_range(torch.from_numpy(tiles)))


def _fetch_weights(experiment: Experiment) -> None:
    """Training requires its weights. Scoring does not, so a failure there is only a warning."""
    model = experiment.model
    model.load_frozen_networks()
    if not model.task or not model.task.evaluator:
        return
    for load_network in model.task.evaluator.pretrained_factories:
        try:
            load_network(experiment.evaluation)
        except WeightsError as error:
            log.warning(f"Some scores will be missing. {error}")
