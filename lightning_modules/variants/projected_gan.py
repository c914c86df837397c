"""The base class of the models that train against the projected discriminator."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.batches import Tensors
from datamodules.utils.validation import check_minimum
from lightning_modules.training.gan import GAN
from networks.pretrained.efficientnet import EFFICIENTNET, FrozenFeatures
from networks.projected import ProjectedDiscriminator


class ProjectedGAN[Batch: Tensors, Generator: nn.Module](GAN[Batch, Generator]):
    """Trains against small heads on frozen ImageNet features, without a gradient penalty.

    The generator is updated first, and its losses return the `fake` images for the discriminator's update. A
    subclass's batch has the fields `fake` and `seed`. The losses are in `training.adversarial.projected_losses`.
    """

    generator_first = True
    training_backbones = (EFFICIENTNET,)
    path_options: ClassVar[tuple[str, ...]] = (*GAN.path_options, "feature_weights")
    discriminator: ProjectedDiscriminator

    def __init__(
        self,
        discriminator_width: int = 64,
        discriminator_size: int = 112,
        learning_rate: float = 1e-3,
        feature_weights: str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            discriminator_width: Channels of each of the discriminator's heads.
            discriminator_size: Height and width to which the discriminator resizes an image.
            learning_rate: Adam's learning rate, for the generator and the discriminator.
            feature_weights: A local file of timm's efficientnet_b0.ra_in1k, to use instead of the download.
        """
        check_minimum("model", 1, discriminator_width=discriminator_width)
        check_minimum("model", 32, discriminator_size=discriminator_size)
        self.discriminator_sizes = (discriminator_width, discriminator_size)
        super().__init__(**kwargs)
        self.learning_rate = learning_rate
        self.feature_weights = feature_weights

    def get_adversarial_defaults(self) -> None:
        """Reject the options of adversarial training: this discriminator has its own loss and augmentation."""

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, self.learning_rate, (0.0, 0.99), fused=True)

    def load_frozen_networks(self) -> None:
        for module in self.modules():
            if isinstance(module, FrozenFeatures):
                module.load_weights(self.feature_weights)

    def sample_seeds(self, like: Tensor) -> Tensor:
        """Derive a 32-bit seed for each sample of this rank's batch, from the data's seed and its index in the stream.

        Args:
            like: A tensor of shape (batch, …), which gives the per-rank batch size and the device.

        Returns:
            The seeds, (batch,), int64.
        """
        first_seed = 0
        if self._trainer:
            first_seed = (self.global_step * self.trainer.world_size + self.global_rank) * len(like)
            if self._data:
                first_seed += self._data.seed * 2**27
        return (torch.arange(len(like), device=like.device) + first_seed % 2**32) % 2**32
