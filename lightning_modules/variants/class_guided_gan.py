"""ClassGuidedGAN: our few-shot translator."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_modules.funit import FUNIT
from lightning_modules.training.gan import Losses
from networks.funit import Discriminator, Generator
from networks.variants.class_guided import AdaptiveGenerator, ClassifyingDiscriminator


class ClassGuidedGAN(FUNIT):
    """FUNIT's objective, with an auxiliary classifier in the discriminator, and AdaIN in every decoder layer."""

    label_layers = (*FUNIT.label_layers, "to_logits")

    def __init__(
        self,
        classes: list[str],
        adaptive_upsampling: bool = True,
        class_weight: float = 1.0,
        optimizer: Literal["rmsprop", "adam"] = "adam",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            classes: The names of the training classes. Set by the data module.
            adaptive_upsampling: Use AdaIN in the upsampling layers too.
            class_weight: Weight of the classification loss of the translations; 0 removes the classifier.
            optimizer: Adam with betas (0.5, 0.99), which is stable at higher learning rates, or FUNIT's RMSprop.
        """
        # FUNIT's constructor builds the networks, so these are set first.
        self.adaptive_upsampling = adaptive_upsampling
        self.class_weight = class_weight
        self.optimizer_name = optimizer
        super().__init__(classes, **kwargs)
        if class_weight:
            self.weights["class"] = class_weight

    def make_generator(self, *sizes: int) -> Generator:
        generator_class = AdaptiveGenerator if self.adaptive_upsampling else Generator
        return generator_class(*sizes)

    def make_discriminator(self, *sizes: int) -> nn.Module:
        discriminator_class = ClassifyingDiscriminator if self.class_weight else Discriminator
        return discriminator_class(*sizes)

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer_name == "rmsprop":
            return super().make_optimizer(parameters)
        return torch.optim.Adam(parameters, self.learning_rate, (0.5, 0.99), weight_decay=self.weight_decay, fused=True)

    def auxiliary_losses(self, features: Tensor, label: Tensor, real: bool) -> Losses:
        """Compute the classifier's cross-entropy, as "classification" for real images and "class" for translations."""
        if not self.class_weight:
            return {}
        logits = self.discriminator.get_submodule("to_logits")(features)
        loss_name = "classification" if real else "class"
        return {loss_name: cross_entropy(logits, label)}
