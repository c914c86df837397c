import torch

from networks.unit import LayerNormUpsampler


def test_layer_norm_divides_by_the_unbiased_standard_deviation():
    upsampler = LayerNormUpsampler(2, 3).double()
    x = torch.randn(2, 3, 4, 4, dtype=torch.float64)
    normalized = torch.stack([(sample - sample.mean()) / (sample.std() + 1e-5) for sample in x])
    torch.testing.assert_close(upsampler.normalize_features(x, None), normalized * upsampler.scale[:, None, None])
