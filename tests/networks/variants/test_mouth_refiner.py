import pytest
import torch

from networks.variants.mouth_refiner import MouthRefiner


@pytest.mark.parametrize("image_size", [64, 256, 512])
def test_mouth_refiner_pastes_its_output_where_it_cropped_the_input(image_size):
    refiner = MouthRefiner(width=2, region_count=3, lips_index=1)
    refiner.unet.register_forward_hook(lambda _module, inputs, _output: inputs[0][:, :3])  # returns the face's crop
    axis = (torch.arange(image_size) + 0.5) / image_size
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    faces = torch.stack([y, x, y - x]).expand(2, -1, -1, -1)  # interpolation preserves a linear function
    logits = torch.full((2, 3, 32, 32), -5.0)
    mouth_corners = [(20, 10), (14, 18)]
    for sample_logits, (top, left) in zip(logits, mouth_corners, strict=True):
        sample_logits[1, top : top + 2, left : left + 4] = 5

    for correction, face, (top, left) in zip(refiner(faces, logits), faces, mouth_corners, strict=True):
        row_distance = 256 * (y - (top + 1) / 32).abs()
        column_distance = 256 * (x - (left + 2) / 32).abs()
        inside = (row_distance < 18) & (column_distance < 30)
        torch.testing.assert_close(correction[:, inside], face[:, inside], rtol=0, atol=1e-4)
        assert not correction[:, (row_distance > 30) | (column_distance > 42)].any()
