import os

import timm
import torch
from safetensors.torch import save_file

from datamodules import CelebA
from lightning_modules.evaluation.classifiers.features import FeatureExtractor
from lightning_modules.evaluation.options import Evaluation


def test_feature_cache_is_keyed_by_the_weights_content(synthetic_root):
    data = CelebA(str(synthetic_root / "celeba"), image_size=32, cache_dir="cache")
    split = data.splits["val"]
    options = Evaluation(judge="test_resnet", judge_weights="weights.safetensors", judge_size=32)
    features = []
    for _ in range(2):
        save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
        os.utime("weights.safetensors", ns=(0, 0))
        extractor = FeatureExtractor(options)
        extractor.read_cache(data)
        features.append(extractor.extract_real_features(split.load_pixels, split.members))
        extractor.write_cache()
    assert not torch.allclose(*features)
