import torch

from networks.variants.glaze import apply_color_transfer


def test_apply_color_transfer_matches_the_mean_color_and_changes_only_the_region():
    face = torch.rand(1, 3, 8, 8, dtype=torch.float64) / 4
    reference = torch.rand_like(face) / 4 + torch.tensor([0.4, -0.5, 0.0])[:, None, None]
    mask = torch.zeros(1, 1, 8, 8, dtype=torch.float64)
    reference_mask = torch.zeros_like(mask)
    mask[..., :3, :] = 1
    reference_mask[..., 4:] = 1
    result = apply_color_transfer(face, mask, reference, reference_mask)
    torch.testing.assert_close(result[:, :, :3].mean((2, 3)), reference[..., 4:].mean((2, 3)), rtol=0, atol=3e-3)
    torch.testing.assert_close(result[:, :, 3:], face[:, :, 3:])
