"""CycleGAN: unpaired translation by cycle consistency (Zhu et al., ICCV 2017)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from datamodules.batches import to_model_range
from datamodules.two_domains import compute_crop_shape
from datamodules.utils.validation import check_minimum
from lightning_modules.errors import RunError, check_downsampling_count
from lightning_modules.tasks.two_domain import Direction
from lightning_modules.training.distributed import collectives
from lightning_modules.training.gan import Losses
from lightning_modules.two_domain_translator import DOMAINS, TwoDomainTranslator
from networks.cyclegan import Discriminator, Generator
from networks.layers.batching import forward_batches


class PooledBatch(NamedTuple):
    """The fields of a `DomainBatch`, and the fakes that the image pools supply to the discriminators."""

    a: Tensor
    b: Tensor
    seed_a: Tensor
    seed_b: Tensor
    fake_a: Tensor
    fake_b: Tensor


class CycleGAN(TwoDomainTranslator[PooledBatch]):
    """Trains one generator for each direction, constrained to invert the other."""

    generator_first = True

    def __init__(
        self,
        image_size: int = 256,
        width: int = 64,
        blocks: int = 9,
        discriminator_width: int = 64,
        discriminator_depth: int = 3,
        cycle_weight: float = 10.0,
        identity_weight: float = 5.0,
        pool_size: int = 50,
        learning_rate: float = 2e-4,
        decay_step: int = 133_400,
        one_way: bool = False,
        crop_aspect: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            image_size: Height and width of the images. Set by the data module.
            width: Channels of each generator's first layer.
            blocks: Number of residual blocks in each generator.
            discriminator_width: Channels of each discriminator's first layer.
            discriminator_depth: Number of downsampling layers in each discriminator.
            cycle_weight: Weight of the L1 cycle-consistency loss.
            identity_weight: Weight of the L1 identity loss of a generator on images from its target domain.
            pool_size: Number of earlier fakes in each discriminator's image pool.
            learning_rate: Adam's learning rate, for the generators and the discriminators.
            decay_step: The step from which the learning rate decays linearly, to 0 at twice this step. The paper's is
                100 epochs.
            one_way: Build only the generator from A to B, as in a published weights file. Such a model cannot train.
            crop_aspect: Width of the training images over their height. Set by the data module.
        """
        check_minimum("model", 1, width=width, blocks=blocks, decay_step=decay_step)
        check_minimum("model", 1, discriminator_width=discriminator_width, discriminator_depth=discriminator_depth)
        check_downsampling_count(image_size, 2)
        min_image_size = 3 * 2**discriminator_depth
        if image_size < min_image_size:
            raise RunError(
                f"data.image_size must be at least {min_image_size} for model.discriminator_depth="
                f"{discriminator_depth}, not {image_size}. Increase the size, or reduce the depth."
            )
        super().__init__(**kwargs)
        if one_way:
            self.directions = self.directions[:1]
        self.hold(
            nn.ModuleDict({direction: Generator(width, blocks) for direction in self.directions}),
            self.make_discriminator(discriminator_width, discriminator_depth),
        )
        crop_shape = compute_crop_shape(image_size, crop_aspect)
        self.pool_a = ImagePool(pool_size, crop_shape)
        self.pool_b = ImagePool(pool_size, crop_shape)
        self.learning_rate = learning_rate
        self.decay_step = decay_step
        self.weights |= {"real": 0.5, "fake": 0.5, "cycle": cycle_weight, "identity": identity_weight}

    def make_discriminator(self, width: int, depth: int) -> nn.Module:
        """Build one PatchGAN discriminator for each domain."""
        return nn.ModuleDict({domain: Discriminator(width, depth) for domain in DOMAINS})

    def get_learning_rate_factor(self, step: int) -> float:
        return min(1.0, max(0.0, 2 - step / self.decay_step))

    def training_batch(self, batch: Any) -> PooledBatch:
        """Extend a `DomainBatch` with placeholders for the fakes."""
        if len(self.directions) == 1:
            raise RunError("model.one_way=true builds one generator, but training needs both. Set it to false.")
        dtype = self.pool_a.images.dtype
        return PooledBatch(*batch, *(to_model_range(pixels, dtype) for pixels in batch[:2]))

    def generator_losses(self, batch: PooledBatch) -> Losses:
        """Compute the adversarial, cycle-consistency and identity losses, and return the fakes with them."""
        to_b, to_a = self.generator.values()  # G, F
        if self.weights["identity"]:
            fake_b, identity_b = forward_batches(to_b, batch.a, batch.b)
            fake_a, cycled_a, identity_a = forward_batches(to_a, batch.b, fake_b, batch.a)
        else:
            fake_b = to_b(batch.a)
            fake_a, cycled_a = forward_batches(to_a, batch.b, fake_b)
            identity_a = batch.a
            identity_b = batch.b
        return {
            **self.compute_translation_terms(batch, fake_a, fake_b),  # L_GAN
            "cycle": l1_loss(cycled_a, batch.a) + l1_loss(to_b(fake_a), batch.b),  # L_cyc
            "identity": l1_loss(identity_a, batch.a) + l1_loss(identity_b, batch.b),
            "fake_a": fake_a,
            "fake_b": fake_b,
        }

    def hand_over(self, outputs: dict[str, Tensor], batch: PooledBatch, step: int) -> dict[str, Tensor]:
        """Pass the new fakes through the image pools, on their way to the discriminators."""
        return {
            "fake_a": self.pool_a.exchange_images(outputs["fake_a"], batch.seed_a, step),
            "fake_b": self.pool_b.exchange_images(outputs["fake_b"], batch.seed_b, step),
        }

    def discriminator_losses(self, batch: PooledBatch) -> Losses:
        """Compute the adversarial losses of the real images and of the pooled fakes."""
        return self.compute_discriminator_terms(batch.a, batch.b, batch.fake_a, batch.fake_b)

    def forward(self, image: Tensor, style: Tensor | None = None, direction: Direction = "AtoB") -> Tensor:
        return self.averaged_generator[direction](image)


class ImagePool(nn.Module):
    """A replay buffer of earlier fakes, which is saved with the weights.

    Every rank stores the fakes of all ranks, so a run does not depend on the world size.
    """

    images: Tensor

    def __init__(self, pool_size: int, crop_shape: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(pool_size, 3, *crop_shape))

    def exchange_images(self, fakes: Tensor, seeds: Tensor, step: int) -> Tensor:
        """Store new fakes, and return those that the discriminator trains on.

        Until the pool is full, each fake is stored and returned. After that, it is swapped with a random stored one
        with probability 1/2.

        Args:
            fakes: This rank's new fakes, (batch, 3, H, W).
            seeds: One random integer for each fake, (batch,).
            step: The number of completed steps, from which the number of earlier fakes follows.

        Returns:
            This rank's fakes for the discriminator, (batch, 3, H, W).
        """
        pool_size = len(self.images)
        if pool_size == 0:
            return fakes
        all_fakes = collectives.all_gather_tensor(fakes)
        choices = collectives.all_gather_tensor(seeds) % (2 * pool_size)
        first_index = step * len(all_fakes)
        outputs = []
        for index, (fake, choice) in enumerate(zip(all_fakes.split(1), choices.split(1), strict=True), first_index):
            if index < pool_size:
                self.images[index] = fake[0]
                outputs.append(fake)
            else:  # torch.where, because a branch on `choice` would synchronize the host with the GPU
                slot = choice % pool_size
                should_swap = choice < pool_size
                stored = self.images[slot]
                self.images[slot] = torch.where(should_swap, fake, stored)
                outputs.append(torch.where(should_swap, stored, fake))
        rank, world_size = collectives.get_rank_and_world_size()
        return torch.cat(outputs).chunk(world_size)[rank]
