import timm
import torch
from torch.nn import functional as F

from networks.pretrained.efficientnet import FrozenFeatures
from networks.pretrained.loading import ImageNetInput


def test_frozen_features_are_nan_until_loaded_and_then_match_timm(random_efficientnet):
    features = FrozenFeatures(4, persistent=False).double()
    image = torch.rand(2, 3, 64, 64, dtype=torch.float64)
    assert all(feature_map.isnan().all() for feature_map in features(image))
    features.load_weights(str(random_efficientnet))

    reference = timm.create_model("efficientnet_b0", checkpoint_path=random_efficientnet).double().eval()
    x = reference.bn1(reference.conv_stem(ImageNetInput()(image)))
    expected = []
    for index, stage in enumerate(reference.blocks):
        x = stage(x)
        if index in (1, 2, 4):
            mean = sum(block.bn3.bias for block in stage)
            variance = 1e-3 + sum(block.bn3.weight**2 for block in stage)
            expected.append((x - mean[:, None, None]) / variance.sqrt()[:, None, None])
    expected.append(reference.bn2(reference.conv_head(x)))
    torch.testing.assert_close(features(image), expected, rtol=1e-3, atol=1e-3)
    assert not features.state_dict()


def test_frozen_features_have_a_similar_input_gradient_in_bf16_and_fp32(random_efficientnet):
    features = FrozenFeatures(3, persistent=False)
    features.load_weights(str(random_efficientnet))
    image = torch.rand(2, 3, 32, 32, requires_grad=True)

    def compute_gradient(bf16):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            (gradient,) = torch.autograd.grad(features(image)[-1].float().square().sum(), image)
        return gradient.flatten()

    assert F.cosine_similarity(compute_gradient(bf16=False), compute_gradient(bf16=True), dim=0) > 0.9
