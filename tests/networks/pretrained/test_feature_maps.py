import pytest
import timm
import torch
from torch.nn import functional as F

from networks.pretrained.feature_maps import TimmFeatureMaps
from networks.pretrained.weight_files import WeightsError


def save_random_weights(name):
    model = timm.create_model(name).eval()
    torch.save(model.state_dict(), "weights.pth")
    return model


@pytest.mark.parametrize(
    ("name", "input_size", "channels", "levels"),
    [
        ("resnet18.a1_in1k", 112, [64, 128, 256, 512], [0, 1, 2, 3]),
        ("vit_small_patch14_dinov2.lvd142m", 112, [384, 384, 384], [2, 2, 2]),
        ("swin_tiny_patch4_window7_224", 224, [96, 192, 384, 768], [0, 1, 2, 3]),  # its maps are NHWC
    ],
)
def test_timm_feature_maps_infers_shapes_without_weights(name, input_size, channels, levels):
    features = TimmFeatureMaps(name, input_size, 4)
    assert (features.channels, features.levels, features.network) == (channels, levels, None)


def test_timm_feature_maps_matches_timm_in_training_mode_and_stores_nothing():
    model = save_random_weights("test_resnet.r160_in1k")
    features = TimmFeatureMaps("test_resnet.r160_in1k", 64, 4)
    features.load_weights("weights.pth")
    image = 2 * torch.rand(2, 3, 64, 64) - 1
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = model.forward_features(((image + 1) / 2 - mean) / std).movedim(1, -1)
    actual = features.train()(image)[-1].movedim(1, -1)
    torch.testing.assert_close(actual, F.layer_norm(expected, expected.shape[-1:]), rtol=1e-4, atol=1e-4)
    assert (features.state_dict(), list(features.parameters())) == ({}, [])


def test_timm_feature_maps_rejects_the_weights_of_another_model():
    save_random_weights("test_resnet.r160_in1k")
    with pytest.raises(WeightsError, match="does not contain weights for test_efficientnet"):
        TimmFeatureMaps("test_efficientnet.r160_in1k", 64, 4).load_weights("weights.pth")


@pytest.mark.parametrize("name", ["resnet19", "resnet18.unknown_tag", "local-dir:.", ""])
def test_timm_feature_maps_rejects_a_name_that_timm_does_not_list(name):
    with pytest.raises(WeightsError, match="is not a pretrained timm model"):
        TimmFeatureMaps(name, 64, 4)
