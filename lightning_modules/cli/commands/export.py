"""The `export` command."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from datamodules.utils.atomic import write_text_atomic
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.loading import restore_model
from lightning_modules.checkpointing.safetensors_format import CONFIG_FILE, WEIGHTS_FILE, write_safetensors_directory
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.checkpointing.slim import create_slim_checkpoint, write_slim_checkpoint
from lightning_modules.cli.parser import parse_function_arguments
from lightning_modules.errors import UsageError
from lightning_modules.evaluation.reporting.model_card import (
    DATASET_TERMS,
    MODEL_CARD_FILE,
    DataTerms,
    find_matching_report,
    read_matching_report,
    render_model_card,
)
from lightning_modules.evaluation.reporting.schema import StoredReport
from lightning_modules.experiments.scoring import get_default_report_directory
from lightning_modules.inference.onnx import write_onnx
from lightning_modules.inference.task import create_task
from lightning_modules.training.file_names import require_unused_path
from lightning_modules.training.gan import GAN

log = logging.getLogger(__name__)

FILE_FORMATS = ("onnx", "ckpt")  # each is also its file's suffix


def run_command(arguments: list[str]) -> None:
    """Parse the options of `export_model`, and call it."""
    export_model(**parse_function_arguments("export", export_model, arguments))


def export_model(
    ckpt_path: str,
    output: str,
    format: Literal["safetensors", "onnx", "ckpt"] | None = None,
    direction: str | None = None,
    report: str | None = None,
    dataset: str | None = None,
    data_terms: str | None = None,
) -> None:
    """Write a checkpoint's model as a safetensors directory, as ONNX, or as a slim checkpoint.

    Args:
        ckpt_path: A checkpoint such as RUN/checkpoints/best.ckpt, a safetensors directory, or hf://USER/REPO.
        output: The directory for safetensors, or a new file: NAME.onnx, or NAME.ckpt for a slim checkpoint.
        format: safetensors, onnx or ckpt. By default, the suffix of the output file.
        direction: Which way a two-domain model's ONNX file translates: AtoB, which is the default, or BtoA.
        report: The report.json with the model card's scores. By default, the one that `test` wrote for the checkpoint.
        dataset: The public training data set whose terms the model card states, such as celeba, pets or mt.
        data_terms: The source and terms of other training data, as text for the model card.
    """
    output_format = _select_format(format, output)
    if direction and output_format != "onnx":
        raise UsageError(f"--direction {direction} applies only to ONNX. A checkpoint holds every direction.")
    for name, value in {"report": report, "dataset": dataset, "data_terms": data_terms}.items():
        if value and output_format != "safetensors":
            raise UsageError(f"--{name} is for the model card, which only --format safetensors writes.")
    if output_format == "safetensors":
        _export_directory(ckpt_path, Path(output).expanduser(), report, _collect_data_terms(dataset, data_terms))
        return

    output_path = require_unused_path(output)
    checkpoint = read_checkpoint(ckpt_path)
    model = restore_model(checkpoint, ckpt_path)
    accuracy_note = ""
    if output_format == "ckpt":
        write_slim_checkpoint(model, checkpoint, output_path)
    else:
        max_error = write_onnx(create_task(model, checkpoint.get("preprocessing", {})), output_path, direction)
        accuracy_note = f" In onnxruntime it is within {max_error:.1g} 8-bit levels of PyTorch."
    print(f"Wrote {output_path}, {output_path.stat().st_size / 1e6:,.1f} MB.{accuracy_note}")


def _select_format(requested_format: str | None, output: str) -> str:
    """Return the output format, after checking that the suffix of `output` agrees with it."""
    suffix = Path(output).suffix.lower().removeprefix(".")
    if requested_format == "safetensors":
        if suffix in (*FILE_FORMATS, "safetensors") or Path(output).expanduser().is_file():
            raise UsageError(f"--format safetensors writes a directory, and --output {output} names a file.")
        return requested_format
    if requested_format and suffix != requested_format:
        raise UsageError(f"--output must end in .{requested_format} for that --format, and {output} does not.")
    if suffix not in FILE_FORMATS:
        raise UsageError(
            f"--output must end in .onnx or .ckpt, and {output} does not. For a directory, add --format safetensors."
        )
    return suffix


def _collect_data_terms(dataset: str | None, text: str | None) -> list[DataTerms]:
    if dataset and dataset not in DATASET_TERMS:
        raise UsageError(
            f"--dataset must be one of {', '.join(DATASET_TERMS)}, not {dataset}. For other data, use --data_terms."
        )
    entries = [DATASET_TERMS[dataset]] if dataset else []
    if text:
        entries.append(DataTerms("Training data", text))
    return entries


def _export_directory(source: str, directory: Path, report_file: str | None, data_terms: list[DataTerms]) -> None:
    for file_name in (WEIGHTS_FILE, CONFIG_FILE, MODEL_CARD_FILE):
        require_unused_path(str(directory / file_name))
    checkpoint = read_checkpoint(source)
    model = restore_model(checkpoint, source)
    slim = create_slim_checkpoint(model, checkpoint)
    model_card = _create_model_card(model, slim, source, report_file, data_terms)
    write_safetensors_directory(slim, directory)
    write_text_atomic(directory / MODEL_CARD_FILE, model_card)
    megabytes = (directory / WEIGHTS_FILE).stat().st_size / 1e6
    print(f"Wrote {WEIGHTS_FILE} ({megabytes:,.1f} MB), {CONFIG_FILE} and {MODEL_CARD_FILE} to {directory}.")


def _create_model_card(
    model: GAN[Any, Any], slim: Checkpoint, source: str, report_file: str | None, data_terms: list[DataTerms]
) -> str:
    report: StoredReport | None
    if report_file:
        report = read_matching_report(Path(report_file).expanduser(), slim)
    else:
        report = find_matching_report(get_default_report_directory(source), slim)
    if report is None:
        log.info("The model card has no scores. To include them, run `test` on this checkpoint first, or set --report.")
    if not data_terms:
        log.info("The model card does not name the training data. To state its terms, set --dataset or --data_terms.")
    option_names = [field.name for field in fields(model.task.request)] if model.task else []
    return render_model_card(slim, option_names, report, data_terms)
