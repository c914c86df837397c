"""Evaluation cases as files, so that other methods can be run on them and other tools can read the outputs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from datamodules.batches import to_model_range, to_pixels
from datamodules.images import read_image
from datamodules.utils.atomic import write_text_atomic
from datamodules.utils.checksums import compute_digest
from datamodules.utils.errors import UnusableImage
from lightning_modules.errors import RunError
from lightning_modules.evaluation.reporting.report import Example
from lightning_modules.evaluation.reporting.table_formats import format_csv
from lightning_modules.training.distributed import collectives
from lightning_modules.training.image_grid import ImageGrid

MAX_EXAMPLES = 8  # in a report
LIST_SEPARATOR = ";"  # between the items in one cell of cases.csv


class InvalidOutputError(RunError):
    """An image in `--outputs` is missing or cannot be scored."""


@dataclass
class Case:
    """One translation that an evaluation protocol requests.

    Attributes:
        index: The index of the input or pair. Several requests may share one.
        request: A short description, such as "add Bangs".
        image: The input, (3, H, W).
        references: The reference images, each (3, H, W).
        details: Additional columns of cases.csv.
        is_example_candidate: Whether the report may show it as an example.
    """

    index: int
    request: str
    image: Tensor
    references: Sequence[Tensor] | Tensor = ()
    details: Mapping[str, str | int] = field(default_factory=dict)
    is_example_candidate: bool = False

    @property
    def file_name(self) -> str:
        """The output's file name. It ends in a digest of the case, so that another case's output never matches it."""
        slug = re.sub(r"\W+", "_", self.request, flags=re.ASCII)[:60]
        digest = compute_digest(self.request, self.details, *map(_compute_file_name, (self.image, *self.references)))
        return f"{self.index:05d}-{slug}-{digest[:8]}.png"

    def copy_to_cpu(self) -> Self:
        """Return a copy that can be sent between ranks, and that does not keep its batch's storage alive."""
        references = [reference.cpu().clone() for reference in self.references]
        return replace(self, image=self.image.cpu().clone(), references=references)


class CaseWriter:
    """Writes inputs/, references/, outputs/ and cases.csv to a directory. Each rank writes its own images."""

    def __init__(self, directory: Path) -> None:
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise RunError(
                f"--save_images {directory} is not an empty directory. "
                "Choose a new one, so that the images of different evaluations are not mixed."
            )
        self.directory = directory
        self._rows: list[dict[str, Any]] = []

    def write_cases(self, cases: Sequence[Case], outputs: Tensor) -> None:
        """Write the images of `cases` and their (cases, 3, H, W) `outputs`, and record their rows of cases.csv."""
        for case, output in zip(cases, outputs, strict=True):
            references = [
                self._write_image(image, f"references/{_compute_file_name(image)}") for image in case.references
            ]
            row = {
                "case": case.index,
                "output": self._write_image(output, f"outputs/{case.file_name}"),
                "request": case.request,
                "input": self._write_image(case.image, f"inputs/{_compute_file_name(case.image)}"),
                "references": LIST_SEPARATOR.join(references),
            }
            self._rows.append(row | dict(case.details))

    def write_csv(self) -> None:
        """Write the rows of all ranks to cases.csv. This is a collective operation."""
        rows = [row for rank_rows in collectives.all_gather_object(self._rows) for row in rank_rows]
        if collectives.is_rank_zero():
            rows.sort(key=lambda row: (row["case"], row["output"]))
            write_text_atomic(self.directory / "cases.csv", format_csv(rows))

    def _write_image(self, image: Tensor, relative_path: str) -> str:
        path = self.directory / relative_path
        if not path.exists():  # cases share inputs and references
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(to_pixels(image).cpu().numpy()).save(path, compress_level=1)
        return relative_path


class OutputReader:
    """Reads the outputs of any method from a directory, under the file names in cases.csv."""

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise RunError(
                f"--outputs {directory} is not a directory. It must contain the images to score. "
                "To set the report's directory, use --output."
            )
        self.directory = directory.resolve()
        self.name = "/".join(self.directory.parts[-2:]) if self.directory.name == "outputs" else self.directory.name

    def read_outputs(self, cases: Sequence[Case]) -> Tensor:
        """Return the outputs of `cases`, as (cases, 3, H, W) in [−1, 1].

        Raises:
            InvalidOutputError: If a file is missing, is unreadable, or differs in size from its input.
        """
        return to_model_range(torch.from_numpy(np.stack([np.asarray(self._read_output(case)) for case in cases])))

    def _read_output(self, case: Case) -> Image.Image:
        path = self.directory / case.file_name
        if not path.is_file():
            raise InvalidOutputError(
                f"{path} is missing. --outputs needs an image for each row of cases.csv.\n"
                "If cases.csv does not list this file, use the same checkpoint and options as with --save_images."
            )
        try:
            image = read_image(path)
        except UnusableImage as error:
            raise InvalidOutputError(f"{error} Write the file again.") from error
        height, width = case.image.shape[1:]
        if image.size != (width, height):
            raise InvalidOutputError(
                f"{path} is {image.width}×{image.height}. Resize it to the size of its input, {width}×{height}."
            )
        return image


def select_examples(candidates: Iterable[tuple[Case, Tensor]]) -> list[Example]:
    """Return the first MAX_EXAMPLES (case, output) pairs, skipping any that repeats an input or a reference."""
    examples = []
    used_names: set[str] = set()
    for case, output in sorted(candidates, key=lambda pair: (pair[0].index, pair[0].request)):
        inputs = [case.image, *case.references[:1]]
        names = set(map(_compute_file_name, inputs))
        if used_names.isdisjoint(names):
            used_names |= names
            examples.append(Example(case.file_name, case.request, torch.stack([*inputs, output])))
    return examples[:MAX_EXAMPLES]


def build_example_grid(examples: list[Example]) -> ImageGrid:
    """Return a grid with one column per example, with the input at the top and the output at the bottom."""
    captions = [example.request for example in examples]
    return ImageGrid(captions, torch.stack([example.images for example in examples], 1))


def _compute_file_name(image: Tensor) -> str:
    return f"{compute_digest(to_pixels(image).cpu().numpy().tobytes())}.png"
