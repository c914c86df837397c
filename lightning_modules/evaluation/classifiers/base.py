"""The interface of the evaluation classifiers."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from datamodules.stream import Draw, Indices

CACHE_SUBDIRECTORY = "judges"  # stored: existing caches have this name
HELD_OUT_SEED_KEY = "held out"  # stored: it is hashed into a random seed


@dataclass
class ClassifierData:
    """A classification problem on the real images of a data set.

    Attributes:
        name: What is classified, such as "attributes". It is stored, as a key of the report and of the cache.
        load_pixels: Returns the images at the given indices, as uint8 (batch, H, W, 3).
        targets: For every image of the data set, a class index, (images,), or binary labels, (images, output_count).
        output_count: The number of classes or of binary labels.
        train_indices: The images to fit on.
        held_out_indices: The images to measure the accuracy on.
    """

    name: str
    load_pixels: Callable[[Indices], Tensor]
    targets: Tensor
    output_count: int
    train_indices: Indices
    held_out_indices: Indices


class Classifier(nn.Module):
    """Maps the result of `ClassifierCollection.encode_images` to (batch, output_count) logits on the CPU.

    Attributes:
        backbone_name: The network's name in reports.
        held_out_indices: A fixed sample of at most `max_held_out_count` held-out images.
        accuracy: The accuracy on that sample.
    """

    max_held_out_count = 5000

    def __init__(self, data: ClassifierData, backbone_name: str) -> None:
        super().__init__()
        self.data = data
        self.backbone_name = backbone_name
        self.accuracy = 0.0
        available_count = len(data.held_out_indices)
        draw = Draw(0, 0, min(available_count, self.max_held_out_count))
        self.held_out_indices = data.held_out_indices[draw.indices(HELD_OUT_SEED_KEY, available_count)]

    def compute_accuracy(self, held_out_logits: Tensor) -> float:
        """Return the accuracy of (images, output_count) logits, which are in the order of `held_out_indices`."""
        targets = self.data.targets[self.held_out_indices]
        predictions = held_out_logits.argmax(1) if targets.ndim == 1 else held_out_logits > 0
        return float((predictions == targets).float().mean())
