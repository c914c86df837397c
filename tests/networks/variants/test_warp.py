import cmath

import pytest
import torch

from networks.variants.warp import apply_warps, fit_warps, score_warps

GRID_SIZE = 16
CELL_COUNT = GRID_SIZE**2
AXIS = torch.linspace(-15 / 16, 15 / 16, GRID_SIZE)
POSITIONS = torch.complex(AXIS[None], AXIS[:, None]).flatten()
IDENTITY_WARP = torch.view_as_real(POSITIONS)
CELL_WEIGHTS = (POSITIONS.abs() < 0.7).float()[:, None]


def build_cosines(targets):
    """Return similarities that peak where each cell's complex position in `targets` is."""
    return torch.exp(-(targets[:, None] - POSITIONS).abs().square() / 0.05)


@pytest.mark.parametrize(("angle", "translation"), [(0, 0), (0, 0.25 - 0.125j), (0.3, 0), (-0.25, 0.1 + 0.15j)])
def test_fit_warps_recovers_a_rigid_motion_within_half_a_cell(angle, translation):
    expected = POSITIONS * cmath.exp(1j * angle) + translation
    warp = fit_warps(build_cosines(expected), CELL_WEIGHTS)
    assert ((warp - torch.view_as_real(expected)) * CELL_WEIGHTS).abs().max() < 1 / GRID_SIZE


def test_fit_warps_does_not_fold_on_random_similarities():
    cosines = torch.rand(20, CELL_COUNT, CELL_COUNT, generator=torch.Generator().manual_seed(0))
    warps = fit_warps(cosines, CELL_WEIGHTS).unflatten(1, (GRID_SIZE, GRID_SIZE))
    jacobians = torch.stack(torch.gradient(warps, dim=(2, 1)), -1)
    assert jacobians.det().min() > 0


def test_fit_warps_is_finite_without_foreground():
    cosines = torch.zeros(CELL_COUNT, CELL_COUNT)
    cell_weights = torch.zeros(CELL_COUNT, 1)
    warp = fit_warps(cosines, cell_weights)
    assert warp.abs().max() < 1
    assert score_warps(warp, cosines, cell_weights) == 0


def test_score_warps_subtracts_the_squared_displacement_from_the_similarity():
    warp = IDENTITY_WARP + torch.tensor([0.25, 0])
    score = score_warps(warp, torch.full((CELL_COUNT, CELL_COUNT), 0.6), CELL_WEIGHTS)
    assert score.item() == pytest.approx(0.6 - 0.2 * 0.25**2, abs=1e-3)


def test_score_warps_prefers_the_warp_that_aligns_similar_cells():
    warps = torch.stack([IDENTITY_WARP, torch.view_as_real(POSITIONS + 0.25j)])
    assert score_warps(warps, build_cosines(POSITIONS + 0.25j), CELL_WEIGHTS).argmax() == 1


def test_apply_warps_translates_by_whole_pixels():
    images = torch.rand(1, 3, 32, 32)
    warped = apply_warps(images, IDENTITY_WARP[None] + torch.tensor([0.25, 0.125]), "zeros")
    expected = torch.nn.functional.pad(images[..., 2:, 4:], (0, 4, 0, 2))
    torch.testing.assert_close(warped, expected)
