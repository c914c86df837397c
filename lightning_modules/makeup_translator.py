"""The base class of models that transfer makeup."""

from torch import Tensor, nn

from datamodules.batches import MakeupBatch
from lightning_modules.tasks.makeup import MakeupTask
from lightning_modules.training.gan import GAN
from lightning_modules.training.image_grid import ImageGrid, build_reference_grid


class MakeupTranslator[Generator: nn.Module](GAN[MakeupBatch, Generator]):
    """Transfers makeup between faces. Only the losses receive the region masks; inference does not."""

    task = MakeupTask

    def forward(self, source: Tensor, reference: Tensor) -> Tensor:
        """Apply the makeup of `reference` to `source` with the EMA generator.

        Args:
            source: Faces without makeup, (batch, 3, H, W).
            reference: Faces with makeup, (batch or 1, 3, H, W).

        Returns:
            The source faces with makeup, (batch, 3, H, W).
        """
        raise NotImplementedError

    def remove_makeup(self, face: Tensor, bare: Tensor) -> Tensor:
        """Remove the makeup from `face` with the EMA generator.

        Args:
            face: Faces with makeup, (batch, 3, H, W).
            bare: Reference faces without makeup, (batch or 1, 3, H, W).

        Returns:
            The faces without their makeup, (batch, 3, H, W).
        """
        raise NotImplementedError

    def predict_step(self, batch: MakeupBatch) -> Tensor:
        """Apply each reference's makeup to its source."""
        batch = self.prepare_batch(batch)
        return self(batch.source, batch.reference)

    def preview(self, batch: MakeupBatch) -> ImageGrid:
        """Build a grid with a row for each source and a column for each reference."""
        captions = [f"reference {index + 1}" for index in range(len(batch.reference))]
        return build_reference_grid(self, batch.source, [batch.reference], batch.reference, ["source", *captions])
