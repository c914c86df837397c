"""Running a model in batches, sized by the input files and by the measured memory use per image."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from datamodules.images import open_image
from datamodules.utils.errors import UnusableImage
from lightning_modules.inference.acceleration.convolution import FastConvolutionMode
from lightning_modules.inference.compositing import Crop, stack_crops
from lightning_modules.inference.formats.arrays import Array
from lightning_modules.inference.formats.reading import ImageInput
from lightning_modules.inference.task import EditFunction

GPU_BATCH_SIZE = 16
GPU_BATCH_BYTES = 2**30
CPU_BATCH_PIXELS = 2**18  # a CPU is fastest with a batch that fits in its caches
CPU_BATCH_BYTES = 2**28
MAX_DECODED_PIXELS = 64_000_000  # of the full-size images in one batch; Pillow uses 4 bytes per pixel


class PeakMemoryCounter(TorchDispatchMode):
    """Measures `peak_bytes`: the maximum memory held at once by tensors that were allocated inside the block."""

    def __init__(self) -> None:
        super().__init__()
        self.peak_bytes = 0
        self._live_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def get_transient_bytes(self) -> int:
        """Return the peak without what is still allocated, such as caches, which does not grow with the batch."""
        return self.peak_bytes - self._count_live_bytes()

    def _count_live_bytes(self) -> int:
        return sum(storage.nbytes() for storage in self._live_storages)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # A view shares an argument's storage, and allocates nothing.
        self._live_storages.update(set(_get_storages(result)) - set(_get_storages((args, kwargs))))
        self.peak_bytes = max(self.peak_bytes, self._count_live_bytes())
        return result


class BatchedEditor:
    """Runs edit functions on crops, in batches that fit a memory budget. It serves one call of a Translator."""

    def __init__(self, device: torch.device, max_batch_size: int, bf16: bool) -> None:
        self.device = device
        self.bf16 = bf16
        self.is_cpu = device.type == "cpu"
        self.max_batch_size = max_batch_size
        self._bytes_per_pixel: dict[EditFunction, float] = {}
        self._convolution_mode = FastConvolutionMode() if self.is_cpu and not bf16 else nullcontext()

    def edit_crops(self, edit: EditFunction, crops: list[Crop], strength: float) -> list[Tensor]:
        """Return each crop's (3, H, W) output on the CPU. Consecutive crops of one size share a batch."""
        outputs: list[Tensor] = []
        for (height, width, _), group in groupby(crops, lambda crop: crop.pixels.shape):
            pending = list(group)
            while pending:
                batch_size = self._choose_batch_size(edit, height * width)
                batch = pending[:batch_size]
                del pending[:batch_size]
                should_measure_memory = bool(pending) and edit not in self._bytes_per_pixel
                with PeakMemoryCounter() if should_measure_memory else nullcontext() as counter:
                    outputs += self.edit_batch(edit, batch, strength)
                if counter:
                    self._bytes_per_pixel[edit] = counter.get_transient_bytes() / (height * width)
        return outputs

    def edit_batch(self, edit: EditFunction, crops: list[Crop], strength: float) -> Tensor:
        """Return the outputs for crops of one size, (batch, 3, H, W) on the CPU, from a single call of `edit`."""
        with (
            # TF32's rounding depends on the kernel, and therefore on the batch size.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            torch.autocast(self.device.type, torch.bfloat16, self.bf16),
            self._convolution_mode,
        ):
            return edit(stack_crops(crops).to(self.device), crops, strength).cpu()

    def _choose_batch_size(self, edit: EditFunction, pixel_count: int) -> int:
        """Run an edit's first image alone to measure its memory use, which may grow with the number of references."""
        if edit not in self._bytes_per_pixel:
            return 1
        budget_bytes = CPU_BATCH_BYTES if self.is_cpu else GPU_BATCH_BYTES
        bytes_per_image = max(1, self._bytes_per_pixel[edit] * pixel_count)
        return max(1, min(self.max_batch_size, int(budget_bytes / bytes_per_image)))


def get_max_batch_size(device: torch.device, image_size: int) -> int:
    """Return the fastest batch size for `device`, before any limit on memory."""
    return max(1, CPU_BATCH_PIXELS // image_size**2) if device.type == "cpu" else GPU_BATCH_SIZE


def iter_batches(images: Iterable[ImageInput], max_batch_size: int) -> Iterator[list[ImageInput]]:
    """Yield batches of at most `max_batch_size` images and MAX_DECODED_PIXELS pixels. A larger image goes alone."""
    batch: list[ImageInput] = []
    batch_pixel_count = 0
    for image in images:
        pixel_count = _count_pixels(image)
        if batch and (len(batch) == max_batch_size or batch_pixel_count + pixel_count > MAX_DECODED_PIXELS):
            yield batch
            batch = []
            batch_pixel_count = 0
        batch.append(image)
        batch_pixel_count += pixel_count
    if batch:
        yield batch


def _count_pixels(image: ImageInput) -> int:
    """Read only a file's header. Return 0 for an unreadable file, whose error is reported when it is decoded."""
    if isinstance(image, Image.Image):
        return image.width * image.height
    if isinstance(image, Array):
        return prod(image.shape[-2:] if isinstance(image, Tensor) else image.shape[:2])
    with suppress(UnusableImage), open_image(Path(image).expanduser()) as header:
        return header.width * header.height
    return 0


def _get_storages(values: Any) -> Iterator[torch.UntypedStorage]:
    return (value.untyped_storage() for value in tree_leaves(values) if isinstance(value, Tensor))
