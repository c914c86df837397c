from pathlib import Path
from unittest import mock

import pytest
import torch
from support import save_legacy
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

from lightning_modules.evaluation.metrics import backbones
from lightning_modules.evaluation.metrics.backbones import INCEPTION_WEIGHTS, get_backbone_suffix, load_backbone
from lightning_modules.evaluation.options import Evaluation
from networks.pretrained.weight_files import WeightsError


def test_load_backbone_matches_torch_fidelity_and_verifies_the_standard_file(monkeypatch):
    with mock.patch("torch.load"), mock.patch.object(FeatureExtractorInceptionV3, "load_state_dict"):
        reference = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], "unread.pth").eval()
    for layer in reference.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)  # so that the features still depend on the input
    sha256 = save_legacy(reference.state_dict(), "custom.pth")
    options = Evaluation(backbone_weights="custom.pth")
    pixels = torch.randint(256, (1, 3, 40, 40), dtype=torch.uint8)
    torch.testing.assert_close(load_backbone(options)(pixels / 127.5 - 1), reference(pixels)[0], rtol=1e-3, atol=1e-3)
    assert get_backbone_suffix(options) == "_inception_custom"
    assert get_backbone_suffix(Evaluation()) == ""

    monkeypatch.setenv("TORCH_HOME", "torch")
    Path("torch/hub/checkpoints").mkdir(parents=True)
    cached_path = Path("custom.pth").rename(f"torch/hub/checkpoints/{INCEPTION_WEIGHTS.name}")
    for options in (Evaluation(), Evaluation(backbone_weights=str(cached_path))):
        with pytest.raises(WeightsError, match="6726825d0af5"):
            load_backbone(options)
    monkeypatch.setattr(backbones, "INCEPTION_WEIGHTS", INCEPTION_WEIGHTS._replace(sha256=sha256))
    assert load_backbone(Evaluation())(pixels / 127.5 - 1).shape == (1, 2048)
