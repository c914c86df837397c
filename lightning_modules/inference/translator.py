"""A model as a function from images to images: load → crop → edit in batches → composite."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from datamodules.batches import to_pixels
from datamodules.faces.detection import FaceDetectorError, find_faces, load_face_detector
from datamodules.faces.landmarks import Framing
from datamodules.images import Pixels, copy_rgb_profile
from datamodules.utils.devices import choose_device
from datamodules.utils.errors import UnusableImage
from lightning_modules.errors import RunError
from lightning_modules.inference.batching import BatchedEditor, get_max_batch_size, iter_batches
from lightning_modules.inference.clips.tracking import FaceTracker
from lightning_modules.inference.compositing import Crop, composite_edit, stack_crops
from lightning_modules.inference.cropping import (
    FaceFinder,
    PreparedInput,
    Resolution,
    crop_center,
    crop_faces,
    crop_whole_image,
)
from lightning_modules.inference.formats.arrays import Array, convert_like_input, is_batch, stack_like_input
from lightning_modules.inference.formats.reading import ImageInput, read_input
from lightning_modules.inference.loading import load_inference_model
from lightning_modules.inference.request import ImageInputs, list_images
from lightning_modules.inference.task import RequestOptions, create_task
from lightning_modules.inference.tiling.statistics import SharedStatistics, share_statistics
from lightning_modules.inference.tiling.tiles import translate_in_tiles
from lightning_modules.training.gan import GAN

ALIGN_HINT = "If the image is already framed like the training images, use --align false."
CALL_OPTIONS = ("align", "bf16", "resolution", "keep_grayscale")  # of the constructor, which a call may override
# For each input, its outputs or the reason why it has none. An output is an array if its input is, or else an Image.
Results = Iterator[list[Any] | UnusableImage]
# Maps the crops of a batch of inputs to their (3, H, W) outputs in [−1, 1]; at native resolution, to their pixels.
CropEditor = Callable[[list[Crop]], Iterable[Tensor | Pixels]]


class FaceNotFoundError(UnusableImage):
    """An image that must show a face has none. `image_name` is its path, if it has one."""

    def __init__(self, message: str, image_name: str = "") -> None:
        super().__init__(message)
        self.image_name = image_name


class Translator:
    """Translates images with a model: `Translator("best.ckpt")(photo, add=["Eyeglasses"])`.

    A call's keyword arguments are the options of the task's request, plus those of CALL_OPTIONS. An image is a PIL
    image, a path, or an array or a tensor as `formats.arrays` describes.
    """

    def __init__(
        self,
        checkpoint: str | Path | GAN[Any, Any],
        align: bool = True,
        averaged: bool = True,
        device: str | None = None,
        bf16: bool = False,
        resolution: Resolution | None = None,
        keep_grayscale: bool | None = None,
    ) -> None:
        """Load the model.

        Args:
            checkpoint: A full or slim checkpoint, or a model, whose current weights are copied.
            align: Frame images as in training; a model of faces then edits each detected face in place.
            averaged: Use the EMA generator, instead of the weights of the last step.
            device: Such as "cpu" or "cuda:1". By default, a GPU if there is one.
            bf16: Compute in bfloat16.
            resolution: For a model that accepts any image size. "detail", the default, translates at the training
                scale and restores the input's size and detail. "model" returns the output at the training scale.
                "native" translates without resizing, in tiles.
            keep_grayscale: Return a grayscale output for a grayscale input. By default, the built-in models do, unless
                they trained between a gray domain and a colored one.
        """
        model, preprocessing = load_inference_model(checkpoint, averaged)
        self.model = model.to(choose_device(device))
        self.task = create_task(self.model, preprocessing)
        self.align = align
        self.bf16 = bf16
        self.resolution = resolution
        self.keep_grayscale = keep_grayscale
        self._check_resolution()
        self.max_batch_size = get_max_batch_size(self.model.device, self.task.image_size)

    @property
    def framing(self) -> Framing | None:
        """How faces are aligned, or None if they are not."""
        return self.task.preprocessing.get("framing") if self.align else None

    @property
    def value_range(self) -> list[float] | None:
        """The training data's `value_range`."""
        return self.task.preprocessing.get("value_range")

    @property
    def preserves_size(self) -> bool:
        """Whether an output has its input's size, instead of the model's."""
        return self.resolution != "model" if self.task.side_multiple else bool(self.framing)

    def __call__(self, photo: ImageInput | Sequence[ImageInput], **request: Any) -> Any:
        """Translate one image, a batch of shape (batch, ...), or a list of images.

        Returns:
            A PIL image for a PIL image or a path. An array or a tensor like `photo`. A list for a list.

        Raises:
            UnusableImage: If an image is unreadable, or shows no face where one is required.
        """
        (output,) = self._translate_all(photo, None, request)
        return output

    def sweep(self, photo: ImageInput, fractions: Sequence[float], **request: Any) -> list[Any]:
        """Return one translation for each of the `fractions` of the strength, or of the blend to a second reference."""
        return self._translate_all(photo, fractions, request)

    def many(
        self,
        photos: ImageInputs | Iterable[ImageInput],
        fractions: Sequence[float] | None = None,
        max_size: int | None = None,
        **request: Any,
    ) -> Results:
        """Translate several images lazily, with only one batch in memory.

        Args:
            photos: Images, a batch, or one directory.
            fractions: If given, each image gets a sweep, as in `sweep`.
            max_size: A limit on the longer side of full-size outputs.
            request: The task's options, plus those of CALL_OPTIONS for this call only.

        Returns:
            An iterator with, for each image, the list of its outputs or an UnusableImage error.
        """
        translator, options = self._apply_call_options(request)
        requests = [options]
        if fractions is not None:
            requests = [self.task.get_sweep_options(options, fraction) for fraction in fractions]
        if isinstance(photos, str | Path):
            photos = list_images(photos)
        elif isinstance(photos, ImageInput) and not is_batch(photos):
            photos = [photos]
        return translator.crossed(photos, requests, max_size)  # type: ignore[arg-type]

    @torch.no_grad()
    def crossed(
        self, photos: Iterable[ImageInput], requests: Sequence[RequestOptions], max_size: int | None = None
    ) -> Results:
        """Translate every image by every request.

        Args:
            photos: Images, or a batch.
            requests: Dictionaries of the task's options.
            max_size: A limit on the longer side of full-size outputs.

        Yields:
            For each image, a list with one output per request, or an UnusableImage error.
        """
        editors, needs_landmarks = self._create_editors(requests)
        prepare = partial(self._try_prepare_input, needs_landmarks=needs_landmarks)
        with ThreadPoolExecutor() as pool:
            for batch in iter_batches(photos, self.max_batch_size):
                yield from self._translate_batch(batch, list(pool.map(prepare, batch)), editors, max_size)

    @torch.no_grad()
    def translate_frames(self, frames: Iterable[ImageInput], **request: Any) -> Iterator[Any]:
        """Translate the consecutive frames of a clip lazily, and track its faces from one frame to the next.

        Args:
            frames: Images, or a batch.
            request: As in a call.

        Yields:
            Each frame's output. A frame without a face is not edited.

        Raises:
            FaceNotFoundError: After the last frame, if the model requires a face and no frame had one.
        """
        translator, options = self._apply_call_options(request)
        editors, needs_landmarks = translator._create_editors([options])
        tracker = FaceTracker()
        has_crops = None

        def track_faces(image: Image.Image) -> list[Any]:
            return tracker.update_tracks(find_faces(image, str(self.model.device)))

        for batch in iter_batches(frames, self.max_batch_size):
            prepared = [translator._crop_input(frame, needs_landmarks, track_faces) for frame in batch]
            has_crops = has_crops or any(item.crops for item in prepared)
            yield from (_unwrap_result(each)[0] for each in translator._translate_batch(batch, prepared, editors, None))
        if has_crops is False:
            raise FaceNotFoundError(f"No face was found in any frame. {ALIGN_HINT}")

    def load_framed_input(self, source: ImageInput) -> Image.Image:
        """Return the input image in RGB, framed as its output will be."""
        return self._crop_input(source, False, lambda _: []).image

    def check_face_detector(self) -> None:
        """Raise FaceDetectorError if faces must be aligned and the detector cannot be loaded."""
        if self.framing:
            try:
                load_face_detector(str(self.model.device))
            except FaceDetectorError as error:
                raise FaceDetectorError(f"{error}\n{ALIGN_HINT}") from error

    def prepare_input(self, source: ImageInput, needs_landmarks: bool) -> PreparedInput:
        """Load an image, and crop it for the model. Aligned faces are ordered from the largest.

        Args:
            source: An image or an image file.
            needs_landmarks: Detect a face's landmarks even if the image is not aligned.

        Raises:
            UnusableImage: If the file is unreadable.
            FaceNotFoundError: If alignment or `needs_landmarks` requires a face, and none is detected.
        """
        prepared = self._crop_input(source, needs_landmarks, partial(find_faces, device=str(self.model.device)))
        if prepared.crops:
            return prepared
        name = str(source) if isinstance(source, str | Path) else "the image"
        if self.framing:
            message = f"No face was found in {name} ({prepared.image.width} × {prepared.image.height} px). {ALIGN_HINT}"
        else:
            message = f"No face was found in {name}. A reference for a single region requires the face's landmarks."
        raise FaceNotFoundError(message, name)

    def _check_resolution(self) -> None:
        if self.resolution not in (None, *get_args(Resolution)):
            raise RunError(f"resolution must be one of {', '.join(get_args(Resolution))}, not {self.resolution}.")
        if self.resolution and not self.task.side_multiple:
            raise RunError(
                f"--resolution {self.resolution} does not apply to {self.task.name}, which takes only images of "
                f"{self.task.image_size} × {self.task.image_size} px."
            )

    def _apply_call_options(self, request: dict[str, Any]) -> tuple["Translator", RequestOptions]:
        """Return a copy of this translator with the request's CALL_OPTIONS, and the request's other options."""
        for name in ("averaged", "device"):
            if name in request:
                raise RunError(f"{name} is set when the model loads: Translator(checkpoint, {name}={request[name]!r}).")
        translator = copy(self)
        options = dict(request)
        for name in CALL_OPTIONS:
            setattr(translator, name, options.pop(name, getattr(self, name)))
        translator._check_resolution()
        return translator, self._convert_array_references(options)

    def _convert_array_references(self, options: RequestOptions) -> RequestOptions:
        """Replace arrays by lists of images, because a task tests the truth value of a reference."""
        names = [name for name in self.task.request.get_image_fields() if isinstance(options.get(name), Array)]
        return options | {name: list_images(options[name]) for name in names}

    def _translate_all(self, photos: Any, fractions: Sequence[float] | None, request: dict[str, Any]) -> list[Any]:
        """Return an output in the form of `photos` for each fraction, or only one if `fractions` is None."""
        is_single = isinstance(photos, ImageInput) and not is_batch(photos)
        results = [_unwrap_result(each) for each in self.many([photos] if is_single else photos, fractions, **request)]
        if is_single:
            return results[0]
        outputs = [[each[index] for each in results] for index in range(1 if fractions is None else len(fractions))]
        return [stack_like_input(each, photos) for each in outputs] if is_batch(photos) else outputs

    def _crop_input(self, source: ImageInput, needs_landmarks: bool, face_finder: FaceFinder) -> PreparedInput:
        image, channels = read_input(source, self.value_range)
        if self.task.side_multiple:
            return crop_whole_image(self.task, image, channels, self.resolution or "detail")
        if self.framing:
            crops = crop_faces(image, face_finder(image), self.framing, self.task.image_size)
            return PreparedInput(image, crops, channels)
        return crop_center(self.task, image, channels, self.align, face_finder if needs_landmarks else None)

    def _try_prepare_input(self, source: ImageInput, needs_landmarks: bool) -> PreparedInput | UnusableImage:
        try:
            return self.prepare_input(source, needs_landmarks)
        except UnusableImage as error:
            return copy(error)  # the copy has no traceback, which would keep the image in memory

    def _create_editors(self, requests: Sequence[RequestOptions]) -> tuple[list[CropEditor], bool]:
        """Return a function for each request, and whether any of them needs landmarks."""
        self.check_face_detector()
        task = self.task
        statistics = SharedStatistics()
        if self.resolution == "native":
            task = create_task(share_statistics(self.model, statistics), task.preprocessing)
        parsed_requests = [task.parse_request(self._convert_array_references(options)) for options in requests]
        read_references = partial(self._read_references, {})
        batched_editor = BatchedEditor(self.model.device, self.max_batch_size, self.bf16)
        editors: list[CropEditor] = []
        for request in parsed_requests:
            edit = task.edit(request, read_references)
            if self.resolution == "native":
                edit_batch = partial(batched_editor.edit_batch, edit, strength=request.strength)
                editors.append(partial(map, partial(self._edit_in_tiles, edit_batch, statistics)))
            else:
                editors.append(partial(batched_editor.edit_crops, edit, strength=request.strength))
        return editors, any(task.needs_landmarks(request) for request in parsed_requests)

    def _edit_in_tiles(
        self, edit_batch: Callable[[list[Crop]], Tensor], statistics: SharedStatistics, crop: Crop
    ) -> Pixels:
        def translate_tiles(tiles: Pixels) -> Pixels:
            return to_pixels(edit_batch(list(map(Crop, tiles)))).numpy()

        assert self.task.side_multiple
        return translate_in_tiles(crop.pixels, translate_tiles, statistics, self.task.side_multiple)

    def _read_references(self, cache: dict[Path | int, tuple[object, Crop]], references: ImageInputs) -> Tensor:
        """Stack each image's first crop (its largest face). `cache` saves a sweep from repeating the detection."""
        translator = copy(self)
        translator.resolution = None  # a style is encoded at the training scale
        crops = []
        for source in list_images(references):
            key = source if isinstance(source, Path) else id(source)
            if key not in cache:  # it holds `source`, so that no other image gets the same id
                cache[key] = (source, translator.prepare_input(source, False).crops[0])
            crops.append(cache[key][1])
        return stack_crops(crops).to(self.model.device)

    def _translate_batch(
        self,
        sources: Sequence[ImageInput],
        batch: Sequence[PreparedInput | UnusableImage],
        editors: list[CropEditor],
        max_size: int | None,
    ) -> Results:
        crops = [crop for item in batch if isinstance(item, PreparedInput) for crop in item.crops]
        outputs_by_edit = [iter(edit_crops(crops)) for edit_crops in editors]
        for source, item in zip(sources, batch, strict=True):
            if isinstance(item, PreparedInput):
                images = (self._build_output_image(item, outputs, max_size) for outputs in outputs_by_edit)
                yield [convert_like_input(image, source) for image in images]
            else:
                yield item

    def _build_output_image(self, prepared: PreparedInput, outputs: Iterator[Any], max_size: int | None) -> Image.Image:
        """Consume one of `outputs` for each crop, and return the final image."""
        if prepared.crops and prepared.crops[0].frame is None:
            output = next(outputs)
            image = Image.fromarray(output if isinstance(output, np.ndarray) else to_pixels(output).numpy())
            if self.task.side_multiple:  # restores the aspect ratio of a squashed image
                image = image.resize(prepared.image.size, Image.Resampling.BICUBIC)
            copy_rgb_profile(image, prepared.image)
        else:
            image = prepared.image.copy()
            for crop in prepared.crops:
                composite_edit(image, crop, next(outputs), self.task.changes_shapes)
        keep_grayscale = self.keep_grayscale
        if keep_grayscale is None:
            keep_grayscale = self.task.keeps_grayscale and self.task.preprocessing.get("keep_grayscale", True)
        image = prepared.channels.restore_channels(image, prepared.image, keep_grayscale)
        if max_size and self.preserves_size and max(image.size) > max_size:
            return ImageOps.contain(image, (max_size, max_size))
        return image


def _unwrap_result(result: list[Any] | UnusableImage) -> list[Any]:
    if isinstance(result, UnusableImage):
        raise result
    return result
