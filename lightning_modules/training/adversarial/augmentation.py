"""The probability of discriminator augmentation, and its adaptation (ADA: Karras et al., NeurIPS 2020)."""

import math

import torch
from torch import Tensor, nn

from lightning_modules.training.distributed import collectives
from networks.augmentation import augment_with_probability

FIXED_PROBABILITY = 0.5
ADA_TARGET = 0.6  # the mean sign of the real images' scores
ADA_INTERVAL_IMAGES = 256  # as in the reference implementation: 4 batches of 64
ADA_MAX_PROBABILITY = 0.8  # towards 1, the generator can learn the flips and rotations


class DiscriminatorAugmentation(nn.Module):
    """Augments a discriminator's inputs. If it is adaptive, its buffers are saved with the weights.

    Args:
        is_adaptive: Whether `adapt_probability` will be called.
        probability: Of each transform; the initial value if `is_adaptive`. By default 0 then, or FIXED_PROBABILITY.
        ramp_images: The number of real images over which adaptation can change the probability by 1.
    """

    probability: Tensor
    sign_sum: Tensor  # of the updates since the last adjustment

    def __init__(self, is_adaptive: bool, probability: float | None, ramp_images: int) -> None:
        super().__init__()
        if probability is None:
            probability = 0.0 if is_adaptive else FIXED_PROBABILITY
        self.is_adaptive = is_adaptive
        self.ramp_images = ramp_images
        self.register_buffer("probability", torch.tensor(float(probability)), persistent=is_adaptive)
        self.register_buffer("sign_sum", torch.zeros(()), persistent=is_adaptive)

    def forward(self, images: Tensor, seeds: Tensor) -> Tensor:
        """Augment (batch, 3, H, W) `images`, as a pure function of their (batch,) `seeds` and the probability."""
        return augment_with_probability(images, seeds, self.probability)

    def adapt_probability(self, real_signs: Tensor, update_index: int) -> Tensor:
        """Record one discriminator update, and adjust the probability every ADA_INTERVAL_IMAGES. Every rank calls it.

        Args:
            real_signs: The mean sign of the scores of this rank's real images, (batch,).
            update_index: The number of earlier discriminator updates in the run.

        Returns:
            The mean sign over all ranks.
        """
        mean_sign = real_signs.mean()
        collectives.all_reduce_mean(mean_sign)
        self.sign_sum += mean_sign
        _, world_size = collectives.get_rank_and_world_size()
        image_count = len(real_signs) * world_size
        interval = math.ceil(ADA_INTERVAL_IMAGES / image_count)
        if (update_index + 1) % interval == 0:
            direction = (self.sign_sum / interval - ADA_TARGET).sign()
            self.probability += direction * (interval * image_count / self.ramp_images)
            self.probability.clamp_(0, ADA_MAX_PROBABILITY)
            self.sign_sum.zero_()
        return mean_sign
