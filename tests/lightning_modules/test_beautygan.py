import os

import pytest
import timm
import torch

from lightning_modules import BeautyGAN
from networks.pretrained.weight_files import WeightsError


def test_load_frozen_networks_rejects_a_missing_vgg_file():
    with pytest.raises(WeightsError, match=r"missing\.pth does not exist"):
        BeautyGAN(32, 4, 1, vgg_weights="missing.pth").load_frozen_networks()


def test_perceptual_network_is_vgg16_relu4_1_and_not_in_the_state_dict():
    model = BeautyGAN(32, 4, 1)
    try:
        model.load_frozen_networks()
    except WeightsError:
        if os.environ.get("CI"):
            raise
        pytest.skip("VGG16's weights cannot be downloaded")
    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True, features_only=True)
    image = torch.rand(1, 3, 32, 32)
    mean = torch.tensor(vgg.pretrained_cfg["mean"]).view(3, 1, 1)
    std = torch.tensor(vgg.pretrained_cfg["std"]).view(3, 1, 1)
    expected = (image - mean) / std
    for layer in list(vgg.children())[:19]:
        expected = layer(expected)
    assert expected.shape == (1, 512, 4, 4)
    torch.testing.assert_close(model.vgg(2 * image - 1), expected, rtol=1e-3, atol=1e-3)
    assert not any(key.startswith("vgg") for key in model.state_dict())
