"""RetouchGAN's changes to STGAN's networks, which let narrow ones train in minutes."""

from torch import Tensor, nn

from networks import stgan
from networks.layers.double_backward import DoubleBackwardConv2d
from networks.layers.initialization import init_near_zero, initialize_weights
from networks.layers.spatial import upsample_2x


class SmoothUpsample(nn.Module):
    """Replaces `ConditionedUpsample` with bilinear upsampling and a 3×3 convolution, which leave no checkerboard."""

    def __init__(self, in_channels: int, attribute_count: int, out_channels: int, bias: bool) -> None:
        super().__init__()
        self.from_features = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias)
        self.from_attributes = nn.Linear(attribute_count, out_channels, bias=False) if attribute_count else None
        self.is_output_layer = out_channels <= 4
        if self.is_output_layer:  # `RetouchGenerator` then starts near the identity
            initialize_weights(self, init_near_zero)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """Map (batch, in_channels, H, W) features to (batch, out_channels, 2H, 2W)."""
        # Convolving before upsampling is a quarter of the work, but the output image needs the sharper order.
        if self.is_output_layer:
            x = self.from_features(upsample_2x(features))
        else:
            x = upsample_2x(self.from_features(features))
        if self.from_attributes is None:
            return x
        return x + self.from_attributes(condition)[..., None, None]


class RetouchGenerator(stgan.Generator):
    """Predicts a color shift (three channels) and a gain (one) for each input pixel, instead of a new image."""

    output_channels = 4

    def forward(self, image: Tensor, *conditions: Tensor) -> tuple[Tensor, ...]:
        edited = []
        for output in super().forward(image, *conditions):
            shift, gain = output.split(3, 1)
            edited.append((image + gain * image + shift).clamp(-1, 1))
        return tuple(edited)


class UnnormalizedDiscriminator(stgan.Discriminator):
    """STGAN's discriminator without instance norm, so that color reaches the heads and is learned sooner."""

    def build_downsampler(self, in_channels: int, out_channels: int) -> list[nn.Module]:
        return [DoubleBackwardConv2d(in_channels, out_channels, 4, 2, 1), nn.Identity()]
