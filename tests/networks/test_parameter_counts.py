"""The default networks have the parameter counts of the papers' architectures."""

import pytest
import torch

from lightning_modules import FUNIT, MUNIT, STGAN, UNIT, AttGAN, BeautyGAN, CycleGAN, StarGAN
from networks import stgan

ATTRIBUTES = list("abcdefghijklm")
CLASSES = [str(index) for index in range(119)]


@pytest.mark.parametrize(
    ("build_network", "expected"),
    [
        (lambda: STGAN(ATTRIBUTES).generator.encoder, 11_148_160),
        (lambda: STGAN(ATTRIBUTES).generator.units, 30_145_280),
        (lambda: STGAN(ATTRIBUTES).generator, 74_998_771),
        (lambda: STGAN(ATTRIBUTES).discriminator, 44_718_990),
        (lambda: FUNIT(CLASSES).generator.content_encoder, 12_202_112),
        (lambda: FUNIT(CLASSES).generator.class_encoder, 2_779_328),
        (lambda: FUNIT(CLASSES).generator.mlp, 1_135_104),
        (lambda: FUNIT(CLASSES).generator, 29_866_435),
        (lambda: FUNIT(CLASSES).discriminator, 54_252_599),
        (lambda: stgan.Generator(13, 48, 5, unit_width=64), 52_040_019),
        (lambda: stgan.Discriminator(13, 384, 48, 5, 512), 119_526_574),
        (lambda: AttGAN(ATTRIBUTES).generator, 43_459_203),
        # Each unit has 3×3 weights from its features and 13 attributes, and a bias.
        (
            lambda: STGAN(ATTRIBUTES, unit="conv").generator.units,
            sum(9 * (channels + 13) * channels + channels for channels in (64, 128, 256, 512)),
        ),
        (lambda: STGAN(ATTRIBUTES, unit="gru").generator, 74_998_771),
        (lambda: STGAN(ATTRIBUTES, unit="res").generator, 74_998_771),
        # A skip connection with c channels adds c × 16 weights for each output channel of the next layer.
        (lambda: STGAN(ATTRIBUTES, unit="raw", skips=0, injections=1).generator, 43_459_203 - 16 * 512 * 512),
        (lambda: STGAN(ATTRIBUTES, unit="raw", skips=2, injections=1).generator, 43_459_203 + 16 * 256 * 256),
        (
            lambda: STGAN(ATTRIBUTES, unit="raw", injections=1).generator,
            43_459_203 + 16 * (256 * 256 + 128 * 128 + 64 * 3),
        ),
        (lambda: StarGAN(ATTRIBUTES).generator, 8_455_616),
        (lambda: StarGAN(ATTRIBUTES).discriminator, 44_827_584),
        (lambda: BeautyGAN().generator, 9_237_376),
        (lambda: BeautyGAN().discriminator.bare, 2_764_736),
        (lambda: CycleGAN().generator, 2 * 11_378_179),
        (lambda: CycleGAN().discriminator, 2 * 2_764_737),
        (lambda: UNIT().generator, 2 * (5_385_856 + 5_754_627)),
        (lambda: UNIT().discriminator, 2 * 8_271_171),
        (lambda: MUNIT().generator, 2 * (5_385_856 + 5_754_627 + 2_764_936 + 1_120_768)),
    ],
)
def test_network_has_the_expected_parameter_count(build_network, expected):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build_network().parameters()) == expected
