"""Frozen pretrained features for the linear probes and for realism, with a cache for real images."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from datamodules.base import StreamDataModule
from datamodules.batches import to_model_range, to_pixels
from datamodules.stream import Indices
from datamodules.utils.checksums import compute_checksum, compute_digest
from datamodules.utils.locks import LockError, acquire_lock
from lightning_modules.checkpointing.io import CorruptCheckpointError, read_tensors, write_checkpoint
from lightning_modules.evaluation.classifiers.base import CACHE_SUBDIRECTORY
from lightning_modules.evaluation.metrics.backbones import TimmFeatures
from lightning_modules.evaluation.options import CNN_CLASSIFIER, Evaluation
from lightning_modules.training.progress import track_progress

DEFAULT_IMAGE_SIZE = 112
REALISM_NEIGHBOR_COUNT = 3


class FeatureExtractor(nn.Module):
    """Computes L2-normalized features. Those of real images are computed once, and stored in the data's cache."""

    def __init__(self, options: Evaluation) -> None:
        super().__init__()
        self.options = options
        self.name = options.classifier_name
        self.network = TimmFeatures(options.judge, options.judge_weights, options.judge_size or DEFAULT_IMAGE_SIZE)
        self._cache: dict[int, Tensor] = {}  # by the checksum of the image's pixels
        self._saved_count = 0

    def forward(self, images: Tensor, real: bool = False) -> Tensor:
        """Return the (batch, features) features of (batch, 3, H, W) `images`, on the CPU. Cache them if `real`."""
        checksums = [compute_checksum(pixels.tobytes()) for pixels in to_pixels(images).cpu().numpy()]
        uncached_rows = {checksum: row for row, checksum in enumerate(checksums) if checksum not in self._cache}
        computed: dict[int, Tensor] = {}
        if uncached_rows:
            features = normalize(self.network(images[list(uncached_rows.values())])).cpu()
            computed = dict(zip(uncached_rows, features, strict=True))
        if real:
            self._cache |= computed
        return torch.stack([computed[key] if key in computed else self._cache[key] for key in checksums])

    def extract_real_features(self, load_pixels: Callable[[Indices], Tensor], indices: Indices) -> Tensor:
        """Return the (images, features) features of the real images at `indices`, loading them in batches."""
        device = next(self.parameters()).device
        batch_size = self.options.batch_size
        batches = track_progress(np.split(indices, range(batch_size, len(indices), batch_size)), "Reading real images")
        return torch.cat([self(to_model_range(load_pixels(batch).to(device)), real=True) for batch in batches])

    def read_cache(self, datamodule: StreamDataModule[Any]) -> None:
        """Load the features that were cached for these weights and this data, if any."""
        weights_digest = compute_digest(*(tensor.cpu().numpy().tobytes() for tensor in self.state_dict().values()))
        images = datamodule.images
        key = compute_digest(
            self.options.judge, weights_digest, self.network.image_size, images.fingerprint, images.decoder
        )
        self._cache_path = datamodule.cache_dir / CACHE_SUBDIRECTORY / f"{key}.pt"
        if self._cache_path.is_file():
            with suppress(CorruptCheckpointError):
                stored = read_tensors(self._cache_path)
                self._cache = dict(zip(stored["checksums"].tolist(), stored["features"].clone(), strict=True))
        self._saved_count = len(self._cache)

    def write_cache(self) -> None:
        """Write the cache to the file that `read_cache` chose, if it has new entries."""
        if len(self._cache) <= self._saved_count:
            return
        self._saved_count = len(self._cache)
        state = {"checksums": torch.tensor(list(self._cache)), "features": torch.stack(list(self._cache.values()))}
        # A failed write is harmless: the next job computes the features again.
        with suppress(OSError, LockError), acquire_lock(self._cache_path.with_suffix(".lock")):
            write_checkpoint(state, self._cache_path)


def load_feature_extractor(options: Evaluation) -> FeatureExtractor | None:
    """Return the network that `options.judge` names, or None if it selects the small CNN."""
    return None if options.judge == CNN_CLASSIFIER else FeatureExtractor(options)


def compute_realism(features: Tensor, real_features: Tensor) -> Tensor:
    """Return each image's mean cosine similarity to its nearest real neighbors, after subtracting the real mean.

    Args:
        features: (batch, features).
        real_features: (real images, features).

    Returns:
        (batch,), in [−1, 1].
    """
    real_mean = real_features.mean(0)
    similarities = normalize(features - real_mean) @ normalize(real_features - real_mean).T
    return similarities.topk(min(REALISM_NEIGHBOR_COUNT, len(real_features))).values.mean(1)
