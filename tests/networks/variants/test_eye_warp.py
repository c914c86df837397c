from typing import NamedTuple

import pytest
import torch

from networks.variants.eye_warp import fit_eye_shapes, transfer_eye_makeup

IMAGE_SIZE = 256
ROWS = torch.arange(IMAGE_SIZE)[:, None]
COLUMNS = torch.arange(IMAGE_SIZE)
SKIN_INTENSITY = 0.4
EYELINER_INTENSITY = -0.8


class Eye(NamedTuple):
    """The area between two parabolas, in pixels."""

    center_x: float
    center_y: float
    half_width: float
    half_height: float
    slope: float = 0.0

    def draw_band(self, start, end, max_offset=0.7):
        """Return the pixels that are from `start` to `end` pixels above the upper lid."""
        offset = (COLUMNS - self.center_x) / self.half_width
        lid = self.center_y + self.slope * (COLUMNS - self.center_x) - self.half_height * (1 - offset**2)
        return (lid - ROWS >= start) & (lid - ROWS < end) & (offset.abs() < max_offset)

    def draw_mask(self):
        dx = COLUMNS - self.center_x
        return (ROWS - self.center_y - self.slope * dx).abs() < self.half_height * (1 - (dx / self.half_width) ** 2)


NARROW_EYES = [Eye(96, 90, 16, 4.5), Eye(158, 90, 16, 4.5)]
ROUND_EYES = [Eye(90, 110, 18, 10, 0.2), Eye(165, 104, 18, 10, -0.2)]


def draw_face(eyes, eyeliner_eyes=(), eyeball_intensity=1.0):
    """Return a (1, 3, H, W) face, and its masks of the skin, the lips and the eyes."""
    eye_mask = torch.zeros(IMAGE_SIZE, IMAGE_SIZE, dtype=torch.bool)
    for eye in eyes:
        eye_mask |= eye.draw_mask()
    lips = Eye(128, 170, 24, 10).draw_mask()
    face = torch.where(eye_mask, eyeball_intensity, SKIN_INTENSITY)
    for eye in eyeliner_eyes:
        face[eye.draw_band(0, 5, max_offset=1)] = EYELINER_INTENSITY
    return face.repeat(1, 3, 1, 1), torch.stack([~eye_mask & ~lips, lips, eye_mask])[None].float()


def test_fit_eye_shapes_recovers_the_drawn_eyes_despite_a_distant_outlier():
    _, masks = draw_face(ROUND_EYES)
    masks[0, 2, 200:204, 20:24] = 1
    shapes = fit_eye_shapes(masks[:, 2:], masks[:, 1:2])
    scale = (IMAGE_SIZE - 1) / 2
    lengths = torch.stack([shapes.center_x + 1, shapes.center_y + 1, shapes.half_width, shapes.half_height], -1)
    expected = torch.tensor(ROUND_EYES)
    torch.testing.assert_close(scale * lengths.view(2, 4), expected[:, :4], rtol=0, atol=0.4)
    torch.testing.assert_close(shapes.slope.flatten(), expected[:, 4], rtol=0, atol=0.02)
    assert shapes.visibility.flatten().tolist() == [1, 1]


@pytest.mark.parametrize(("eyes", "reference_eyes"), [(NARROW_EYES, ROUND_EYES), (ROUND_EYES, NARROW_EYES)])
def test_transfer_eye_makeup_draws_eyeliner_along_a_lid_of_another_shape(eyes, reference_eyes):
    face, masks = draw_face(eyes)
    reference = draw_face(reference_eyes, eyeliner_eyes=reference_eyes[:1], eyeball_intensity=-1.0)
    result = transfer_eye_makeup(face, masks, *reference)[0, 0]
    left_eye, right_eye = eyes
    assert result[left_eye.draw_band(1.5, 3.5)].max() < EYELINER_INTENSITY + 0.1
    unchanged = left_eye.draw_band(20, 100) | right_eye.draw_band(2, 100) | (ROWS > 140)
    for eye in eyes:
        unchanged |= eye._replace(half_width=eye.half_width - 4, half_height=eye.half_height - 2).draw_mask()
    torch.testing.assert_close(result[unchanged], face[0, 0][unchanged], rtol=0, atol=0.02)


def test_transfer_eye_makeup_copies_color_but_no_texture_far_from_the_lids():
    face, masks = draw_face(NARROW_EYES)
    stripes = 0.2 * (COLUMNS % 2 * 2 - 1)
    change = (transfer_eye_makeup(face, masks, face - 0.3 + stripes, masks) - face)[0, 0]
    on_lid = change[83, 92:100]
    on_cheek = change[107, 92:100]
    torch.testing.assert_close(on_lid, stripes[92:100] - 0.3, rtol=0, atol=0.01)
    assert on_cheek.max() < -0.15
    assert on_cheek.diff().abs().max() < 0.01


def test_transfer_eye_makeup_neither_copies_nor_covers_hair():
    face, masks = draw_face(NARROW_EYES)
    reference, reference_masks = draw_face(NARROW_EYES, eyeliner_eyes=NARROW_EYES)
    masks[0, 0, :, :128] = 0
    reference_masks[0, 0, :, 128:] = 0
    result = transfer_eye_makeup(face, masks, reference, reference_masks)
    outside_eyes = masks[0, 2] == 0
    torch.testing.assert_close(result[..., outside_eyes], face[..., outside_eyes], rtol=0, atol=1e-3)


@pytest.mark.parametrize("far_eyes", [[], [Eye(150, 104, 9, 8)]], ids=["occluded", "foreshortened"])
def test_transfer_eye_makeup_mirrors_the_near_eye_of_a_turned_reference(far_eyes):
    face, masks = draw_face(NARROW_EYES)
    reference, reference_masks = draw_face([ROUND_EYES[0], *far_eyes], eyeliner_eyes=ROUND_EYES[:1])
    reference[..., ROUND_EYES[0].center_x :] = SKIN_INTENSITY  # only the outer half keeps its eyeliner
    result = transfer_eye_makeup(face, masks, reference, reference_masks)[0, 0]
    assert result[NARROW_EYES[1].draw_band(1.5, 3.5) & (COLUMNS > 160)].max() < EYELINER_INTENSITY + 0.1
    torch.testing.assert_close(result[:, 128:200], result[:, 55:127].flip(1), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("eyes", "reference_eyes"), [([], ROUND_EYES), (NARROW_EYES, []), ([], [])])
def test_transfer_eye_makeup_changes_nothing_if_an_image_has_no_eyes(eyes, reference_eyes):
    face, masks = draw_face(eyes)
    reference, reference_masks = draw_face(reference_eyes)
    assert torch.equal(transfer_eye_makeup(face, masks, -reference, reference_masks), face)


def test_transfer_eye_makeup_broadcasts_a_single_reference():
    samples = [draw_face(NARROW_EYES), draw_face(ROUND_EYES)]
    reference = draw_face(ROUND_EYES, eyeliner_eyes=ROUND_EYES)
    expected = torch.cat([transfer_eye_makeup(*sample, *reference) for sample in samples])
    faces, masks = map(torch.cat, zip(*samples, strict=True))
    torch.testing.assert_close(transfer_eye_makeup(faces, masks, *reference), expected, rtol=0, atol=1e-3)
