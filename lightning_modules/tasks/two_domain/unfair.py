"""FUNIT's evaluation protocol for its Unfair-K baselines, which train one two-domain model per target class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from datamodules.animal_faces import AnimalFaces
from datamodules.stream import Indices
from lightning_modules.evaluation.metrics.image import quantize_images
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.tasks.few_shot.evaluator import FewShotEvaluator
from lightning_modules.tasks.two_domain.model import TwoDomainModel


class UnfairEvaluator(FewShotEvaluator):
    """Scores several models as one few-shot translator. The classifiers cover all classes, as they do for FUNIT."""

    def __init__(self, models: Mapping[str, TwoDomainModel], data: AnimalFaces, options: Evaluation | None) -> None:
        """Set up the evaluation on the test split.

        Args:
            models: By the name of the target class that each translates into.
            data: The few-shot data. Its `leaked_shots` is the K that the models trained on.
            options: The evaluation options; None for the defaults. That K replaces their `shots`.
        """
        self.models = models
        data.setup("prepare")
        options = replace(options or Evaluation(), shots=[data.leaked_shots])
        super().__init__(next(iter(models.values())), data, "test", options)

    @property
    def trained_classes(self) -> Sequence[str]:
        return list(self.models)

    def select_targets(self, labels: Indices) -> Indices:
        return labels[[self.data.all_classes[label] in self.models for label in labels]]

    def translate_to_targets(self, content: Tensor, references: Tensor, targets: Indices) -> Tensor:
        """Translate each row with its target's model. A model with styles uses the mean style of the references."""
        outputs = torch.empty_like(content)
        for target in np.unique(targets):
            model = self.models[self.target_names[target]]
            rows = torch.from_numpy(targets == target)
            style = None
            if model.style_size:
                target_references = references[rows]
                styles = model.encode_style(target_references.flatten(0, 1), "AtoB")
                style = styles.unflatten(0, target_references.shape[:2]).mean(1)
            outputs[rows] = quantize_images(model(content[rows], style))
        return outputs
