import pytest
import torch

from losses.smoothness import seam_loss


def test_seam_loss_counts_only_edges_that_the_original_lacks():
    flat = torch.zeros(1, 3, 4, 5)
    edge = (torch.arange(5) > 1).float().expand(1, 3, 4, 5)
    assert seam_loss(flat + 0.2 * edge, flat) == pytest.approx(0.2 / 4)
    assert seam_loss(1.2 * edge, edge) < 1e-8
    assert seam_loss(edge + 0.25, edge) == 0
