"""The classifiers of one evaluation: linear probes on one shared feature extractor, or small CNNs without one."""

from typing import Any

import torch
from torch import Tensor

from datamodules.base import StreamDataModule
from lightning_modules.evaluation.classifiers.base import Classifier, ClassifierData
from lightning_modules.evaluation.classifiers.cnn import CnnClassifier
from lightning_modules.evaluation.classifiers.features import FeatureExtractor, compute_realism, load_feature_extractor
from lightning_modules.evaluation.classifiers.linear_probe import LinearProbe
from lightning_modules.evaluation.loading import PretrainedLoader
from lightning_modules.evaluation.options import CNN_CLASSIFIER, DINOV2, Evaluation
from lightning_modules.training.distributed import collectives

MISSING_EXTRACTOR_KEY = "The pretrained judge"  # stored: it is a key under `missing` in report.json


class ClassifierCollection:
    """Fits classifiers on every rank, and encodes images for them.

    Attributes:
        extractor: The pretrained feature extractor, or None if the classifiers are small CNNs.
        real_features: The features of the real images that realism is measured against, (images, features).
    """

    def __init__(
        self,
        extractor: FeatureExtractor | None,
        datamodule: StreamDataModule[Any],
        options: Evaluation,
        device: torch.device,
    ) -> None:
        self.extractor = extractor
        self.real_features: Tensor | None = None
        self._datamodule = datamodule
        self._options = options
        self._device = device
        self._classifiers: list[Classifier] = []

    @property
    def backbone_name(self) -> str | None:
        """The name of the classifiers' network, or None if no classifier was added."""
        return self._classifiers[0].backbone_name if self._classifiers else None

    def add_classifier(self, data: ClassifierData) -> Classifier:
        """Fit and return a classifier. Every rank must call this.

        A linear probe's training images replace `real_features`.
        """
        classifier: Classifier
        if self.extractor:
            classifier = LinearProbe(data, self.extractor)
            self.real_features = classifier.train_features
        else:
            classifier = CnnClassifier(data, self._options, self._datamodule.image_size)
            classifier.to(self._device).load_or_train(self._datamodule)
        self._classifiers.append(classifier)
        return classifier

    def encode_images(self, images: Tensor, real: bool = False) -> Tensor:
        """Return the classifiers' input.

        Args:
            images: (batch, 3, H, W) in [−1, 1].
            real: Whether the images are from the data set, so that their features are worth caching.

        Returns:
            (batch, features) on the CPU if there is an extractor, and otherwise `images`.
        """
        return self.extractor(images, real) if self.extractor else images

    def measure_realism(self, encoded: Tensor) -> dict[str, Tensor]:
        """Return the (batch,) measurement "realism" of encoded images, or no measurement without `real_features`."""
        return {} if self.real_features is None else {"realism": compute_realism(encoded, self.real_features)}

    def save_feature_cache(self) -> None:
        """Write the cached features of real images to disk, on rank 0."""
        if self.extractor and collectives.is_rank_zero():
            self.extractor.write_cache()

    def describe_classifiers(self) -> dict[str, dict[str, Any]]:
        """Return each classifier's network and held-out accuracy, for the report."""
        return {
            classifier.data.name: {
                "backbone": classifier.backbone_name,
                "accuracy": classifier.accuracy,
                "samples": len(classifier.held_out_indices),
            }
            for classifier in self._classifiers
        }


def load_cached_feature_extractor(
    loader: PretrainedLoader, datamodule: StreamDataModule[Any]
) -> FeatureExtractor | None:
    """Load the feature extractor and its cache on every rank, or return None and record why in `loader.missing`."""
    if loader.options.judge == CNN_CLASSIFIER:
        loader.missing[MISSING_EXTRACTOR_KEY] = f"For realism and publishable scores, use --evaluation.judge {DINOV2}."
        return None
    extractor = loader.load_network(MISSING_EXTRACTOR_KEY, load_feature_extractor)
    if extractor:
        extractor.read_cache(datamodule)
    else:
        loader.missing[MISSING_EXTRACTOR_KEY] += " Scores that end in _small come from a small CNN classifier instead."
    return extractor
