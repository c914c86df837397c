"""The `predict` command."""

import errno
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_type_hints

import docstring_parser
import numpy as np
from PIL import Image

from datamodules.files import scan_directory
from datamodules.utils.errors import UnusableImage
from lightning_modules.checkpointing.arguments import get_model_spec
from lightning_modules.checkpointing.classes import find_subclasses
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.cli.arguments import scan_arguments
from lightning_modules.cli.parser import CommandParser, create_function_parser
from lightning_modules.errors import RunError
from lightning_modules.experiments.config.validation import reject_url
from lightning_modules.inference import Translator, outputs
from lightning_modules.inference.clips.files import get_clip_suffix, translate_clip
from lightning_modules.inference.clips.video import get_video_suffix
from lightning_modules.inference.cropping import Resolution
from lightning_modules.inference.grid import draw_grid
from lightning_modules.inference.request import AttributeNames, ImageInputs, Request, list_images
from lightning_modules.inference.task import Column
from lightning_modules.training.gan import GAN
from lightning_modules.training.progress import track_progress

log = logging.getLogger(__name__)

SWEEP_FRAME_COUNTS = {"strip": 5, "gif": 12}
MAX_SKIPPED_NAMES = 10
# Errors that concern one output path, unlike a full disk
PATH_ERRNOS = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EEXIST, errno.ELOOP)


def run_command(arguments: list[str]) -> None:
    """Parse the options of `predict_images` and of every task's request, and call it."""
    overrides = scan_arguments(arguments, takes_config=False).overrides
    model_classes = find_subclasses(GAN)
    if ckpt_paths := overrides.get_values("ckpt_path"):  # where tasks share an option, its own task's type comes first
        reject_url("ckpt_path", ckpt_paths[-1])
        model_class, _ = get_model_spec(read_checkpoint(ckpt_paths[-1], verify=False), GAN, ckpt_paths[-1])
        model_classes.insert(0, model_class)
    parser = create_function_parser("predict", predict_images)
    _add_request_options(parser, [cls.task.request for cls in model_classes if cls.task])
    predict_images(**parser.parse_args(overrides.to_arguments()).as_dict())


def predict_images(
    ckpt_path: str,
    input: str,
    output: str,
    sweep: Literal["strip", "gif"] | None = None,
    samples: int | None = None,
    grid: bool = False,
    align: bool = True,
    averaged: bool = True,
    device: str | None = None,
    bf16: bool = False,
    resolution: Resolution | None = None,
    keep_grayscale: bool | None = None,
    **request: Any,
) -> None:
    """Translate images as `request` specifies, and write the results.

    Args:
        ckpt_path: A checkpoint, such as RUN/checkpoints/best.ckpt.
        input: An image, an animation or a video, or a directory of them.
        output: The directory for the results.
        sweep: strip or gif: show the strength rising from 0. With a second reference and no blend, interpolate from
            the first reference to the second.
        samples: Write this many results for each image, as NAME-1.png and so on, if the model is stochastic.
        grid: Write one figure, with a row for each image and a column for each reference, attribute or sample.
        align: Detect each face and edit it in place, or crop an animal as in training. False only resizes.
        averaged: Use the generator's EMA weights, rather than the last step's.
        device: Such as cpu or cuda:1. By default, a GPU if there is one.
        bf16: Compute in bfloat16: faster on recent hardware, and slightly less exact.
        resolution: For a two-domain model. detail, the default, translates at the training scale and restores the
            input's size and detail. model writes the generator's output at that scale. native translates without
            resizing, in tiles.
        keep_grayscale: Write a grayscale result for a grayscale input, as the built-in models do by default, unless
            they trained between a gray domain and a colored one.
    """
    if grid and sweep:
        raise RunError("Give either --grid or --sweep.")
    input_path = Path(input).expanduser()
    output_directory = Path(output).expanduser()
    input_files = _list_input_files(input_path, output_directory, include_videos=not (grid or sweep))
    translator = Translator(ckpt_path, align, averaged, device, bf16, resolution, keep_grayscale)
    references = [path for path in translator.task.parse_request(request).list_images() if isinstance(path, Path)]
    protected_paths = {os.path.realpath(path) for path in (*input_files, *references)}
    requests_by_suffix = {"": request}  # the suffix follows the input's name
    if samples is not None:
        if samples < 1:
            raise RunError(f"samples must be at least 1, not {samples}.")
        sample_requests = translator.task.get_sample_options(request, samples)
        requests_by_suffix = {f"-{number}": each for number, each in enumerate(sample_requests, 1)}
    if not grid:
        _write_results(
            translator, input_files, input_path, output_directory, requests_by_suffix, sweep, protected_paths
        )
        return
    if samples:
        columns = [Column(f"sample {number}", each) for number, each in enumerate(requests_by_suffix.values(), 1)]
    else:
        columns = translator.task.get_grid_columns(request)
    grid_file = output_directory / f"{input_path.resolve().stem}-grid.png"
    _save_result([draw_grid(translator, input_files, columns)], input_path, grid_file, protected_paths)
    log.info(f"Wrote {grid_file}.")


def _add_request_options(parser: CommandParser, request_classes: list[type[Request]]) -> None:
    """Add an option for each field. One that several tasks have gets the first one's type, and each one's help."""
    field_types: dict[str, Any] = {}
    descriptions: defaultdict[str, list[str]] = defaultdict(list)
    for request_class in request_classes:
        field_types = get_type_hints(request_class) | field_types
        for base in request_class.__mro__:
            for parameter in docstring_parser.parse(base.__doc__ or "").params:
                descriptions[parameter.arg_name].append(parameter.description or "")
    group = parser.add_argument_group("Request options")
    for name, field_type in field_types.items():
        help_text = " Or: ".join(dict.fromkeys(descriptions[name])).replace("%", "%%")
        if field_type in (AttributeNames, ImageInputs):
            group.add_argument(f"--{name}", help=help_text, nargs="+", action="extend")
        else:
            group.add_argument(f"--{name}", help=help_text, type=field_type | None)


def _list_input_files(input_path: Path, output_directory: Path, include_videos: bool) -> list[Path]:
    """Return the files to translate. If the results go inside the input directory, earlier ones are excluded."""
    if not input_path.is_dir():
        if get_video_suffix(input_path) and not include_videos:
            raise RunError(f"--grid and --sweep apply only to images, and {input_path} is a video.")
        return [path for path in list_images(input_path) if isinstance(path, Path)]
    image_names, skipped = scan_directory(input_path)
    video_names = [name for name in skipped if include_videos and get_video_suffix(Path(name)) and name[-1] != "/"]
    files = [input_path / name for name in image_names + video_names]
    if not files:
        raise RunError(f"{input_path} contains no images.")
    for name in video_names:
        del skipped[name]
    if skipped:
        examples = ", ".join(f"{name} ({reason})" for name, reason in list(skipped.items())[:MAX_SKIPPED_NAMES])
        if len(skipped) > MAX_SKIPPED_NAMES:
            examples += ", …"
        log.info(f"Skipping {len(skipped):,} in {input_path}: {examples}")
    if output_directory.resolve().is_relative_to(input_path.resolve()):
        files = [path for path in files if outputs.read_source_hashes(path) is None]
    if not files:
        raise RunError(f"{input_path} holds only earlier results. To edit them again, choose an --output outside it.")
    return files


def _write_results(
    translator: Translator,
    input_files: list[Path],
    input_path: Path,
    output_directory: Path,
    requests_by_suffix: dict[str, dict[str, Any]],
    sweep: str | None,
    protected_paths: set[str],
) -> None:
    """Write a file for each input and request. An unusable input is skipped, and reported at the end."""
    input_root = input_path if input_path.is_dir() else input_path.parent
    clip_suffixes = {} if sweep else {path: suffix for path in input_files if (suffix := get_clip_suffix(path))}
    extensions = [clip_suffixes.get(path, ".gif" if sweep == "gif" else ".png") for path in input_files]
    output_files = [
        path
        for suffix in requests_by_suffix
        for path in outputs.get_output_paths(
            input_files, input_root, output_directory, [suffix + extension for extension in extensions]
        )
    ]
    sweep_fractions = np.linspace(0, 1, SWEEP_FRAME_COUNTS[sweep]).tolist() if sweep else None
    max_size = outputs.SWEEP_MAX_SIZE if sweep else None
    image_files = [path for path in input_files if path not in clip_suffixes]
    image_results = (
        result
        for request in requests_by_suffix.values()
        for result in translator.many(image_files, sweep_fractions, max_size, **request)
    )
    failure_count = 0
    jobs = [(path, request) for request in requests_by_suffix.values() for path in input_files]
    for (input_file, request), output_file in zip(jobs, track_progress(output_files, "Translating"), strict=True):
        # Outside `try`: it raises for an unusable reference, which every input needs.
        result = None if input_file in clip_suffixes else next(image_results)
        try:
            if result is None:
                with _check_output_file(input_file, output_file, protected_paths):
                    translate_clip(translator, input_file, output_file, **request)
            else:
                _save_result(result, input_file, output_file, protected_paths)
        except UnusableImage as error:
            if len(input_files) == 1:
                raise
            log.warning(f"Skipped: {error}")
            failure_count += 1
    if failure_count:
        raise RunError(
            f"{failure_count:,} of the {len(output_files):,} images were skipped. The others are in {output_directory}."
        )
    if len(output_files) == 1:
        log.info(f"Wrote {output_files[0]}.")
    else:
        log.info(f"Wrote {len(output_files):,} images to {output_directory}.")


def _save_result(
    frames: list[Image.Image] | UnusableImage, input_path: Path, output_file: Path, protected_paths: set[str]
) -> None:
    if isinstance(frames, UnusableImage):
        raise frames
    with _check_output_file(input_path, output_file, protected_paths) as source_hashes:
        outputs.write_frames(frames, output_file, source_hashes)


@contextmanager
def _check_output_file(input_path: Path, output_file: Path, protected_paths: set[str]) -> Iterator[list[str]]:
    """Yield the input's hashes if `output_file` may be written, and report an invalid path as UnusableImage."""
    try:
        source_hashes = outputs.compute_source_hashes(input_path)
        outputs.check_replaceable(output_file, source_hashes, protected_paths)
        yield source_hashes
    except OSError as error:
        if error.errno not in PATH_ERRNOS:
            raise
        raise UnusableImage(
            f"The result of {input_path} cannot be written to {output_file.parent}: {error.strerror}."
        ) from error
