"""AttGAN: STGAN's predecessor (He et al., IEEE TIP 2019)."""

from typing import Any

from lightning_modules.attribute_editor import Conditioning
from lightning_modules.stgan import STGAN
from networks.stgan import SkipUnitType


class AttGAN(STGAN):
    """STGAN's networks and losses, but with an identity skip connection, and conditioned on the target attributes."""

    def __init__(
        self,
        attributes: list[str],
        unit: SkipUnitType = "raw",
        skips: int | None = 1,
        injections: int | None = 1,
        conditioning: Conditioning = "target",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            attributes: The attribute names. Set by the data module.
            unit: The layer on each skip connection; raw is the identity.
            skips: Number of skip connections, counted from the deepest.
            injections: Number of decoder layers after the first that receive the attributes.
            conditioning: Whether the generator receives the target attributes, or their difference from the source's.
        """
        super().__init__(attributes, unit=unit, skips=skips, injections=injections, conditioning=conditioning, **kwargs)
