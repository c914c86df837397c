"""Converting CycleGAN generators that were trained with other options than the defaults."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

from lightning_modules.checkpointing.loading import load_model


class ResidualBlock(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.conv_block = nn.Sequential(*layers)

    def forward(self, x):
        return x + self.conv_block(x)


def build_reference_generator(input_nc=3, output_nc=3, norm=nn.InstanceNorm2d, dropout=False, reflect=True):
    """A generator of stock layers, with the state dict keys of the reference implementation."""
    bias = norm is nn.InstanceNorm2d

    def build_block_layers():
        padding = [nn.ReflectionPad2d(1)] if reflect else []
        return [*padding, nn.Conv2d(16, 16, 3, padding=int(not reflect), bias=bias), norm(16)]

    layers = [nn.ReflectionPad2d(3), nn.Conv2d(input_nc, 4, 7, bias=bias), norm(4), nn.ReLU()]
    for width in (4, 8):
        layers += [nn.Conv2d(width, 2 * width, 3, 2, 1, bias=bias), norm(2 * width), nn.ReLU()]
    dropout_layers = [nn.Dropout()] if dropout else []
    layers.append(ResidualBlock(*build_block_layers(), nn.ReLU(), *dropout_layers, *build_block_layers()))
    for width in (8, 4):
        layers += [nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1, bias=bias), norm(width), nn.ReLU()]
    layers += [nn.ReflectionPad2d(3), nn.Conv2d(4, output_nc, 7), nn.Tanh()]
    return nn.ModuleDict({"model": nn.Sequential(*layers)}).eval()


@pytest.mark.parametrize(("channels_a", "channels_b", "dropout"), [(1, 1, False), (1, 3, False), (3, 3, True)])
@torch.no_grad()
def test_convert_reproduces_grayscale_and_dropout_generators(channels_a, channels_b, dropout, cli):
    torch.manual_seed(0)
    generators = {
        "AtoB": build_reference_generator(channels_a, channels_b, dropout=dropout),
        "BtoA": build_reference_generator(channels_b, channels_a, dropout=dropout),
    }
    for direction, generator in generators.items():
        torch.save(generator.state_dict(), f"net_G_{direction[0]}.pth")
    cli("convert", "--input=net_G_A.pth", "--output=model.ckpt")
    model = load_model("model.ckpt")
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
    rgb = to_tensor(image)[None] * 2 - 1
    luma = torch.from_numpy(np.array(image.convert("F")))[None, None] / 127.5 - 1  # Pillow's, without rounding
    for direction, generator in generators.items():
        expected = generator.model(luma if generator.model[1].in_channels == 1 else rgb)
        torch.testing.assert_close(model(rgb, direction=direction), expected.expand_as(rgb), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"norm": nn.BatchNorm2d}, "--norm batch"),
        ({"norm": nn.Identity}, "--norm none"),
        ({"reflect": False}, "zero padding"),
        ({"input_nc": 4}, "--input_nc 4"),
        ({"input_nc": 1, "output_nc": 2}, "--output_nc 2"),
        (None, "U-Net"),
    ],
)
def test_convert_names_the_unsupported_option(options, expected, cli):
    unet_state_dict = {"model.model.0.weight": torch.zeros(4, 3, 4, 4)}
    torch.save(build_reference_generator(**options).state_dict() if options else unet_state_dict, "net_G.pth")
    printed = cli("convert", "--input=net_G.pth", "--output=model.ckpt", code=1)
    assert "net_G.pth" in printed
    assert expected in printed
    assert not Path("model.ckpt").exists()
