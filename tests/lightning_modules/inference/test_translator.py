"""The Python interface of inference: requests, framing, compositing and batch sizes."""

import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from lightning import Trainer
from papers import build_projected_command, build_two_domain_command
from PIL import Image
from portraits import draw_portrait
from real_faces import load_astronaut
from support import load_checkpoint

from datamodules import AnimalFaces, TwoDomains
from datamodules.faces.detection import find_faces
from datamodules.faces.landmarks import MT_FRAMING
from lightning_modules import CycleGAN
from lightning_modules.inference import Translator
from lightning_modules.inference.controls import select_visible_values
from lightning_modules.inference.formats.reading import read_input
from lightning_modules.tasks.few_shot import CrossFadingTask
from lightning_modules.training.gan import GAN


def to_array(image):
    return np.asarray(image, int)


def record_input_shapes(network):
    shapes = []
    network.register_forward_pre_hook(lambda _, inputs: shapes.append(tuple(inputs[0].shape)))
    return shapes


@pytest.fixture
def create_translator(trained):
    """create_translator(name, align=False): a Translator of that model's shared run."""
    return lambda name, align=False: Translator(trained(name) / "checkpoints/last.ckpt", align=align)


@pytest.fixture
def red_tint_translator(trained, face_finder):
    """A makeup translator that aligns faces, and whose model adds 20 levels to the red channel."""
    checkpoint = load_checkpoint(trained("beautygan"))
    checkpoint["preprocessing"]["framing"] = MT_FRAMING
    torch.save(checkpoint, "faces.ckpt")
    translator = Translator("faces.ckpt")
    translator.model.forward = lambda source, _: source + torch.tensor([20 / 127.5, 0, 0])[:, None, None]
    return translator


def test_translator_frames_an_animal_as_in_validation(create_translator, synthetic_root):
    data = AnimalFaces(str(synthetic_root / "animal_faces"), image_size=32)
    framed = create_translator("funit", align=True).load_framed_input(data.root / data.images.samples[0][0])
    assert np.array_equal(to_array(framed), data.splits["val"].load_crops([0])[0])


def test_translator_resizes_to_the_scale_that_the_model_trained_at(synthetic_root, cli):
    cli(*build_two_domain_command(synthetic_root, "cyclegan", "run", 1, "--data.zoom=4", "--data.squash=false"))
    translator = Translator("run/checkpoints/last.ckpt")
    shapes = record_input_shapes(translator.model.averaged_generator["AtoB"])
    assert translator(Image.new("RGB", (512, 256))).size == (512, 256)
    assert shapes == [(1, 3, 128, 256)]


def test_translator_call_overrides_align_for_that_call_only(red_tint_translator):
    image = draw_portrait((90, 60), (40, 30, 20))
    image.save("image.png")
    assert red_tint_translator(image, reference=image, align=False).size == (32, 32)
    assert [output.size for (output,) in red_tint_translator.many("image.png", reference=image)] == [(90, 60)]


def test_attribute_task_clears_predicted_attributes_that_conflict_with_an_addition(create_translator, monkeypatch):
    translator = create_translator("stgan")
    changes = []
    monkeypatch.setattr(translator.model, "predict_attributes", lambda _: torch.tensor([[1.0, 0, 0, 1, 1, 0, 0]]))
    translator.model.averaged_generator.register_forward_pre_hook(lambda _, inputs: changes.append(inputs[1].tolist()))
    translator(Image.new("RGB", (9, 9)), add="Blond_Hair", remove=["Eyeglasses"], strength=0.5)
    assert changes[0] == [[-0.5, 0.75, 0, 0, -0.75, 0, 0]]


@pytest.mark.parametrize("name", ["funit", "beautygan"])
def test_blend_interpolates_between_the_two_references(name, create_translator):
    translator = create_translator(name)
    image, first, second = (
        Image.effect_noise((32, 32), 40).point(lambda level, gain=gain: level * gain) for gain in (1, 0.3, 1.9)
    )
    blends = [translator(image, reference=first, second_reference=second, blend=blend) for blend in (0, 1)]
    for blended, reference in zip(blends, (first, second), strict=True):
        assert np.abs(to_array(blended) - to_array(translator(image, reference=reference))).max() <= 1
    start, end = translator.sweep(image, [0, 1], reference=first, second_reference=second)
    assert start == translator(image, reference=first)
    assert start != end
    assert end == blends[1]


def test_strength_is_continuous_and_returns_the_input_at_zero(name, create_translator):
    image = draw_portrait((32, 32), (16, 16, 9))
    request = {"add": "Bangs"} if name == "stgan" else {"reference": draw_portrait((32, 32))}
    outputs = create_translator(name).sweep(image, [0, 0.001, 0.999, 1], **request)
    at_zero, near_zero, near_one, at_one = map(to_array, outputs)
    assert np.array_equal(at_zero, image)
    assert np.abs(near_zero - at_zero).max() <= 1
    assert np.abs(near_one - at_one).max() <= 1
    assert np.abs(at_one - at_zero).max() > 1


def test_cross_fading_task_blends_outputs_instead_of_codes(create_translator):
    translator = create_translator("funit")
    translator.model.class_code = lambda references: references
    translator.model.translate = lambda _, references: references.amax(1)
    translator.task = CrossFadingTask(translator.model, translator.task.preprocessing)
    black, *grays = (Image.new("RGB", (32, 32), (level,) * 3) for level in range(0, 201, 10))
    output = translator(black, reference=grays, second_reference=grays[:4], blend=0.25, strength=0.5)
    assert np.unique(output).tolist() == [0.5 * (0.75 * 200 + 0.25 * 40)]


def test_makeup_task_changes_only_the_lips_for_a_lips_reference(red_tint_translator):
    image = draw_portrait((400, 400), (200, 200, 120))
    red_change = (to_array(red_tint_translator(image, lips=image)) - to_array(image))[..., 0]
    assert red_change[200 + 84, 200] > 5
    assert not red_change[:220].any()


def test_makeup_task_changes_only_the_lips_of_a_real_face(create_translator, real_face_finder):
    image = load_astronaut()
    reference = Image.fromarray(np.asarray(image)[..., ::-1])
    output = create_translator("beautygan", align=True)(image, lips=reference, strength=20)
    rows, columns = np.nonzero(np.abs(to_array(output) - to_array(image)).max(2) > 1)
    lip_landmarks = find_faces(image)[0][48:60]
    np.testing.assert_allclose([columns.min(), rows.min()], lip_landmarks.min(0), atol=12)
    np.testing.assert_allclose([columns.max(), rows.max()], lip_landmarks.max(0), atol=12)


def test_makeup_task_removes_makeup_without_a_reference(create_translator, synthetic_root):
    translator = create_translator("beautygan")
    path = synthetic_root / "mt/images/makeup/0000.png"
    at_zero, at_one = translator.sweep(path, [0, 1], remove_makeup=True)
    assert at_zero.tobytes() == translator.load_framed_input(path).tobytes()
    assert at_one.tobytes() != at_zero.tobytes()


def test_makeup_task_adapts_its_controls_to_a_missing_detector_and_bare_face(create_translator, monkeypatch):
    monkeypatch.setitem(sys.modules, "face_alignment", None)
    task = create_translator("beautygan").task
    del task.preprocessing["bare_face"]  # as in a converted checkpoint
    controls = task.create_controls()
    assert "lips" not in controls
    options = task.read_controls(select_visible_values(controls, {name: name for name in controls}))
    assert options == {"remove_makeup": "remove_makeup", "strength": "strength", "reference": "bare_reference"}


def test_compositing_edits_each_face_in_place_and_preserves_the_rest(red_tint_translator):
    image = draw_portrait((900, 500), (150, 200, 90), (880, 330, 50))
    output = red_tint_translator(image, reference=draw_portrait((200, 200), (100, 100, 60)))
    change = to_array(output) - to_array(image)
    assert change[200, 150].tolist() == [20, 0, 0]
    assert change[330, 872].tolist() == [20, 0, 0]
    assert not change[:, 320:760].any()
    assert np.abs(change[..., 1:]).mean() < 0.05, "noise above the model's resolution must be preserved"


def test_compositing_in_strips_matches_a_single_pass(red_tint_translator, monkeypatch):
    image = draw_portrait((300, 300), (150, 150, 90))
    expected = red_tint_translator(image, reference=image)
    monkeypatch.setattr("lightning_modules.inference.compositing.MAX_STRIP_PIXELS", 5000)
    assert np.abs(to_array(red_tint_translator(image, reference=image)) - to_array(expected)).max() <= 1


def test_translator_loads_large_images_one_at_a_time(create_translator, monkeypatch):
    translator = create_translator("stgan")
    loaded_images = []

    def record_image(image, value_range):
        loaded_images.append(image)
        return read_input(image, value_range)

    monkeypatch.setattr("lightning_modules.inference.batching.MAX_DECODED_PIXELS", 3000)
    monkeypatch.setattr("lightning_modules.inference.translator.read_input", record_image)
    images = [Image.new("RGB", (size, size)) for size in (50, 50, 30, 30, 30)]
    assert [len(loaded_images) for _ in translator.many(images, add="Bangs")] == [1, 2, 5, 5, 5]


def test_translator_uses_smaller_batches_for_more_references(synthetic_root, random_efficientnet, cli):
    cli(*build_projected_command(synthetic_root, random_efficientnet, "funit", "run", 1))
    translator = Translator("run/checkpoints/last.ckpt")
    paths = sorted((synthetic_root / "animal_faces").rglob("*.jpg"))[:32]
    max_batch_sizes = {}
    for reference_count in (1, 32):
        shapes = record_input_shapes(translator.model.averaged_generator.unet)
        assert len(list(translator.many(paths[:12], reference=paths[:reference_count]))) == 12
        max_batch_sizes[reference_count] = max(shape[0] for shape in shapes)
    assert max_batch_sizes[32] <= 4 < max_batch_sizes[1]


@pytest.mark.parametrize("averaged", [True, False])
def test_translator_copies_a_live_model_and_leaves_it_unchanged(name, averaged, trained, face_finder):
    checkpoint = trained(name) / "checkpoints/last.ckpt"
    model = GAN.load_from_checkpoint(checkpoint).train()
    state = deepcopy(model.state_dict())
    translator = Translator(model, averaged=averaged)
    assert model.training
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    for parameter in model.parameters():
        parameter.detach().zero_()
    image = draw_portrait((90, 60), (40, 30, 20))
    request = {"add": "Bangs"} if name == "stgan" else {"reference": image}
    assert translator(image, **request) == Translator(checkpoint, averaged=averaged)(image, **request)


def test_translator_frames_images_like_the_data_of_a_fitted_model(synthetic_root):
    roots = [str(synthetic_root / "mt/images" / directory) for directory in ("makeup", "non-makeup")]
    data = TwoDomains(roots[0], root_b=roots[1], image_size=32, zoom=2, num_workers=0)
    model = CycleGAN(image_size=32, width=2, blocks=1, discriminator_width=2, domain_names=data.domain_names)
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
    Trainer(accelerator="cpu", max_steps=1, **options).fit(model, data)
    assert Translator(model)(Image.new("RGB", (512, 256)), resolution="model").size == (128, 64)
