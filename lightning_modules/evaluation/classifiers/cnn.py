"""A small CNN classifier that is trained from scratch on real images, independently of the GAN."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from datamodules.base import StreamDataModule
from datamodules.batches import to_model_range
from datamodules.stream import Draw, Indices
from datamodules.utils.checksums import compute_digest
from datamodules.utils.locks import LockError, acquire_lock
from lightning_modules.checkpointing.io import CorruptCheckpointError, read_tensors, write_checkpoint
from lightning_modules.evaluation.classifiers.base import CACHE_SUBDIRECTORY, Classifier, ClassifierData
from lightning_modules.evaluation.metrics.image import resize_images
from lightning_modules.evaluation.options import CNN_CLASSIFIER, Evaluation
from lightning_modules.training.distributed import collectives
from lightning_modules.training.progress import track_progress
from networks.classifier import build_cnn_classifier

log = logging.getLogger(__name__)

BATCH_SIZE = 64
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.05
WARMUP_STEPS = 20
RECIPE_VERSION = 2  # increment it when training changes, to invalidate cached weights
BATCH_SEED_KEY = "judge"  # stored: it is hashed into a random seed


class CnnClassifier(Classifier):
    """Classifies (batch, 3, H, W) images. It needs no download, but a tint or a local artifact can fool it."""

    def __init__(self, data: ClassifierData, options: Evaluation, image_size: int) -> None:
        super().__init__(data, CNN_CLASSIFIER)
        self.options = options
        self.image_size = options.judge_size or image_size
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(options.seed)
            self.network = build_cnn_classifier(data.output_count, self.image_size)
        self.float().to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(resize_images(images.float(), self.image_size)).cpu()

    def load_or_train(self, datamodule: StreamDataModule[Any]) -> None:
        """Load the weights from the data module's cache, or train them. Every rank calls this, and gets rank 0's."""
        state = {}
        if collectives.is_rank_zero():
            recipe = (self.options.judge_steps, self.options.seed, self.image_size, RECIPE_VERSION)
            images = (datamodule.fingerprint, datamodule.images.decoder, self.data.train_indices.tobytes())
            key = compute_digest(self.data.name, images, recipe)
            state = self._read_or_create_state(datamodule.cache_dir / CACHE_SUBDIRECTORY / f"{key}.pt")
        state = collectives.all_gather_object(state)[0]
        self.load_state_dict(state["weights"])
        self.accuracy = state["accuracy"]
        self.eval().requires_grad_(False)

    def _read_or_create_state(self, path: Path) -> dict[str, Any]:
        if path.is_file():
            with suppress(CorruptCheckpointError):
                return read_tensors(path)
        log.info(f"Training a classifier of {self.data.name} on real images. It will be cached in {path.parent}.")
        self._train_network()
        weights = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        state = {"weights": weights, "accuracy": self._measure_held_out_accuracy()}
        # A failed write is harmless: the next job trains the classifier again.
        with suppress(OSError, LockError), acquire_lock(path.with_suffix(".lock")):
            write_checkpoint(state, path)
        return state

    @torch.enable_grad()
    def _train_network(self) -> None:
        step_count = self.options.judge_steps
        train_indices = self.data.train_indices
        compute_loss = F.cross_entropy if self.data.targets.ndim == 1 else F.binary_cross_entropy_with_logits
        self.train().requires_grad_()
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / WARMUP_STEPS, 1 - step / step_count)
        )
        for step in track_progress(range(step_count), "Training the classifier"):
            draw = Draw(self.options.seed, step * BATCH_SIZE, BATCH_SIZE)
            images, targets = self._load_batch(train_indices[draw.indices(BATCH_SEED_KEY, len(train_indices))])
            logits = self.network(_augment_images(resize_images(images, self.image_size), draw))
            optimizer.zero_grad()
            compute_loss(logits, targets).backward()
            optimizer.step()
            scheduler.step()
        self.eval().zero_grad()

    @torch.no_grad()
    def _measure_held_out_accuracy(self) -> float:
        batches = np.split(self.held_out_indices, range(BATCH_SIZE, len(self.held_out_indices), BATCH_SIZE))
        return self.compute_accuracy(torch.cat([self(self._load_batch(indices)[0]) for indices in batches]))

    def _load_batch(self, indices: Indices) -> tuple[Tensor, Tensor]:
        device = next(self.parameters()).device
        return to_model_range(self.data.load_pixels(indices).to(device)), self.data.targets[indices].to(device)


def _augment_images(images: Tensor, draw: Draw) -> Tensor:
    """Shift the batch by up to 1/16 of the image size, and flip every second image horizontally."""
    image_size = images.shape[-1]
    max_shift = image_size // 16
    top, left = (int(value * (2 * max_shift + 1)) for value in draw.sample_uniform("shift")[:2])
    shifted = F.pad(images, [max_shift] * 4, "reflect")[..., top : top + image_size, left : left + image_size]
    is_flipped = torch.arange(len(images), device=images.device) % 2 == 1
    return torch.where(is_flipped[:, None, None, None], shifted.flip(-1), shifted)
