"""ClassGuidedGAN's changes to FUNIT's networks, which let narrow ones train in minutes."""

from torch import Tensor, nn

from networks import funit
from networks.layers.normalization import instance_norm


class AdaptiveUpsampler(funit.Upsampler):
    """An upsampler whose instance norm is modulated by the class code (AdaIN), so that color is learned sooner."""

    def __init__(self, in_channels: int, out_channels: int, code_size: int) -> None:
        super().__init__(in_channels, out_channels)
        self.modulation = nn.Linear(code_size, 2 * out_channels)

    def normalize_features(self, x: Tensor, class_code: Tensor) -> Tensor:
        shift, scale = self.modulation(class_code).chunk(2, 1)
        return instance_norm(x, 1 + scale, shift)


class AdaptiveGenerator(funit.Generator):
    """FUNIT's generator with AdaIN in the upsampling layers too."""

    def build_upsampler(self, in_channels: int, out_channels: int, code_size: int) -> nn.Module:
        return AdaptiveUpsampler(in_channels, out_channels, code_size)

    def initialize_parameters(self) -> None:
        """Keep PyTorch's default initialization. Kaiming's weights are larger, and make training diverge."""


class ClassifyingDiscriminator(funit.Discriminator):
    """FUNIT's discriminator with a classification head, `to_logits`, for the mean features that `forward` returns."""

    def __init__(self, class_count: int, width: int, stage_count: int) -> None:
        super().__init__(class_count, width, stage_count)
        self.to_logits = nn.Linear(self.to_classes.in_features, class_count)
