"""Choosing what a model sees of an input image: its aligned faces, a crop, or all of it at some resolution."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from datamodules.faces.alignment import FaceFrame
from datamodules.faces.landmarks import Framing, Points
from datamodules.images import copy_rgb_profile
from lightning_modules.inference.compositing import Crop, WholeImageFrame
from lightning_modules.inference.formats.channels import SourceChannels
from lightning_modules.inference.task import Task

Resolution = Literal["detail", "model", "native"]
FaceFinder = Callable[[Image.Image], list[Points]]


class PreparedInput(NamedTuple):
    """An input in RGB, framed as its output will be; the crops of it that the model translates; its other channels."""

    image: Image.Image
    crops: list[Crop]
    channels: SourceChannels


def crop_whole_image(
    task: Task[Any], image: Image.Image, channels: SourceChannels, resolution: Resolution
) -> PreparedInput:
    """Prepare an image for a model that accepts any size. It gets the training scale, unless `resolution` is native."""
    assert task.side_multiple
    if resolution == "native":
        return PreparedInput(image, [Crop(np.asarray(image))], channels)
    frame = WholeImageFrame(*image.size)

    def resize_image(image: Image.Image, squash: bool = False) -> Image.Image:
        assert task.side_multiple
        return frame.warp(image, task.resized_size, task.side_multiple, squash)

    pixels = np.asarray(resize_image(image, task.preprocessing.get("squash", False)))
    if resolution == "model":
        return PreparedInput(resize_image(image), [Crop(pixels)], channels.apply_framing(resize_image))
    return PreparedInput(image, [Crop(pixels, frame)], channels)


def crop_center(
    task: Task[Any], image: Image.Image, channels: SourceChannels, as_in_training: bool, find_faces: FaceFinder | None
) -> PreparedInput:
    """Frame an image as `task` does. With `find_faces`, the crop has a face's landmarks, or is omitted if none."""

    def frame_image(image: Image.Image) -> Image.Image:
        return Image.fromarray(task.frame_image(image, as_in_training))

    framed = copy_rgb_profile(frame_image(image), image)
    pixels = np.asarray(framed)
    crops = [Crop(pixels, landmarks=face) for face in find_faces(framed)[:1]] if find_faces else [Crop(pixels)]
    return PreparedInput(framed, crops, channels.apply_framing(frame_image))


def crop_faces(image: Image.Image, faces: list[Points], framing: Framing, size: int) -> list[Crop]:
    """Align each of the `faces`, given by its (68, 2) landmarks, to `framing` at `size` × `size`."""
    crops = []
    for landmarks in faces:
        frame = FaceFrame(landmarks, framing)
        crops.append(Crop(np.asarray(frame.warp(image, size)), frame, frame.transform_points(landmarks, size)))
    return crops
