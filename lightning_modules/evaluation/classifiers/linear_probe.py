"""The default classifier of `test`: a linear probe on frozen pretrained features, fitted in closed form."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from datamodules.stream import Draw, Indices
from lightning_modules.evaluation.classifiers.base import Classifier, ClassifierData
from lightning_modules.evaluation.classifiers.features import FeatureExtractor

RIDGE_PENALTY = 1.0
TEMPERATURE = 0.07  # as in DINO's nearest-neighbor classifier
MAX_FULL_CLASS_COUNT = 10  # a larger number of classes shares the total number of examples that this many would get
SHUFFLE_SEED_KEY = "judge's examples"  # stored: it is hashed into a random seed


class LinearProbe(Classifier):
    """Classifies (batch, features) features: binary labels by ridge regression, and classes by the nearest mean.

    Attributes:
        train_features: The features of all images that it was fitted on, (images, features).
        features_by_label: For each label or class, the features of the training images that have it.
        mean_features: The mean of each of those, (output_count, features); zero for a class with no image.
    """

    max_held_out_count = 300

    def __init__(self, data: ClassifierData, extractor: FeatureExtractor) -> None:
        super().__init__(data, extractor.name)
        groups = _sample_training_groups(data, extractor.options.judge_examples, extractor.options.seed)
        train_indices = np.unique(np.concatenate(groups))
        self.train_features = extractor.extract_real_features(data.load_pixels, train_indices)
        features_by_group = [self.train_features[np.searchsorted(train_indices, group)] for group in groups]
        self.features_by_label = features_by_group[: data.output_count]
        self.mean_features = torch.stack([features.mean(0).nan_to_num() for features in self.features_by_label])
        if data.targets.ndim == 1:
            self.weight = normalize(self.mean_features) / TEMPERATURE
            self.bias = torch.zeros(data.output_count)
        else:
            fits = list(map(_fit_ridge_regression, self.features_by_label, features_by_group[data.output_count :]))
            self.weight = torch.stack([weight for weight, _ in fits])
            self.bias = torch.stack([bias for _, bias in fits])
        held_out_features = extractor.extract_real_features(data.load_pixels, self.held_out_indices)
        self.accuracy = self.compute_accuracy(self(held_out_features))

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias


def shuffle_indices(indices: Indices, seed: int) -> Indices:
    """Return a permutation of `indices` that depends only on `seed` and their number."""
    return indices[Draw(seed, 0, len(indices)).indices(SHUFFLE_SEED_KEY, len(indices))]


def _sample_training_groups(data: ClassifierData, group_size: int, seed: int) -> list[Indices]:
    """Return the image indices of each class; or each binary label's positives, followed by each one's negatives."""
    shuffled = shuffle_indices(np.unique(data.train_indices), seed)
    targets = data.targets[shuffled].numpy()
    if targets.ndim > 1:
        return [shuffled[column == value][:group_size] for value in (1, 0) for column in targets.T]
    shared_size = group_size * MAX_FULL_CLASS_COUNT // max(MAX_FULL_CLASS_COUNT, data.output_count)
    class_size = max(group_size // 10, 1, shared_size)
    return [shuffled[targets == label][:class_size] for label in range(data.output_count)]


def _fit_ridge_regression(positives: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weight and bias for targets of ±1. The boundary is midway between the means, even if unbalanced."""
    features = torch.cat([positives, negatives]).double()
    targets = torch.cat([torch.ones(len(positives)), -torch.ones(len(negatives))]).double()
    features = features - features.mean(0)
    gram = features.T @ features + RIDGE_PENALTY * torch.eye(features.shape[1])
    weight = torch.linalg.solve(gram, features.T @ targets).float()
    return weight, -weight @ (positives.mean(0) + negatives.mean(0)) / 2
