"""Synthetic data has a ground truth, which must score at the ceiling, while a copy must score at the floor."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import avg_pool2d, normalize

from datamodules import AnimalFaces, CelebA, MakeupTransfer
from datamodules.batches import to_model_range
from datamodules.synthetic import layouts
from datamodules.synthetic.creatures import sample_pose
from datamodules.synthetic.faces import Face, Makeup
from lightning_modules import FUNIT, STGAN, BeautyGAN
from lightning_modules.evaluation.classifiers import features
from lightning_modules.evaluation.metrics import distribution
from lightning_modules.evaluation.options import Evaluation

OPTIONS = Evaluation(samples=40, shots=[1, 2], judge="small", judge_steps=150, backbone=None)
MODEL_OPTIONS = {"width": 2, "discriminator_width": 2}


class PixelFeatures(torch.nn.Linear):
    """Replaces the pretrained network by downsampled pixels. The unused parameters give it a device."""

    image_size = 8

    def __init__(self, *_):
        super().__init__(1, 1)

    def forward(self, images):
        return avg_pool2d(images, 4).flatten(1)


@pytest.fixture
def pixel_probe_options(monkeypatch):
    """Options for a linear probe on PixelFeatures."""
    monkeypatch.setattr(features, "TimmFeatures", PixelFeatures)
    return replace(OPTIONS, judge="pixels")


def compute_pixel_features(images):
    return normalize(PixelFeatures()(images)).double().numpy()


def compute_scores(model, data, translate, options=OPTIONS):
    """Evaluate `model` with `translate` as its forward function."""
    model.forward = translate
    return model.task.evaluator(model, data, "test", options).run().scores


def create_index_lookup(data):
    """Return a function from a batch of the data set's images to their indices."""
    data.setup("test")
    size = data.image_size
    margin = (data.images[0].shape[0] - size) // 2
    crops = np.stack([data.images[index][margin:, margin:][:size, :size, :3] for index in range(len(data.images))])
    vectors = to_model_range(torch.from_numpy(crops)).flatten(1)
    return lambda images: torch.cdist(images.flatten(1), vectors).argmin(1).tolist()


def render_images(data, canvases):
    size = data.image_size
    frames = [data.images.decoder.frame(canvas.render_image())[:size, :size] for canvas in canvases]
    return to_model_range(torch.from_numpy(np.stack(frames)))


def create_few_shot_evaluator(root, split, options, quick=False):
    data = AnimalFaces(str(root), image_size=32)
    data.setup("test")
    model = FUNIT(data.classes, image_size=32, **MODEL_OPTIONS)
    model.evaluation = options
    return model.create_evaluator(data, split, quick)


def assert_scores_at_floor(scores, names):
    assert [scores[name].value for name in names] == pytest.approx([scores[name].floor for name in names])
    assert scores["overall"].value == 0


def test_attribute_evaluator_scores_the_ground_truth_and_a_copy(tmp_path):
    layouts.write_celeba(tmp_path, count=200)
    data = CelebA(tmp_path, ["Bangs", "Eyeglasses", "Mustache"], image_size=32)
    model = STGAN(data.attributes, 32, **MODEL_OPTIONS)
    find_indices = create_index_lookup(data)
    rng = np.random.default_rng(1)  # the seed of write_celeba
    faces = [Face.sample_random(rng) for _ in range(200)]

    def render_ground_truth(images, changes, _source):
        canvases = []
        for index, change in zip(find_indices(images), changes, strict=True):
            flipped = {data.attributes[column] for column in change.nonzero().flatten()}
            canvases.append(replace(faces[index], attributes=faces[index].attributes ^ flipped).draw())
        return render_images(data, canvases)

    scores = compute_scores(model, data, render_ground_truth)
    assert scores["accuracy"].value == pytest.approx(scores["accuracy"].ceiling, abs=0.06)
    assert scores["accuracy"].floor < 0.1
    assert scores["accuracy"].value > 0.9
    assert scores["damage"].value < 0.1
    assert scores["overall"].value > 0.6
    assert scores["seen"].floor < 0.1
    assert min(scores["seen"].value, scores["seen"].ceiling) > 0.85
    assert scores["psnr"].value > 40
    assert scores["leakage"].value < 0.5
    copy_scores = compute_scores(model, data, lambda images, *_: images)
    assert_scores_at_floor(copy_scores, ["seen", "accuracy", "damage", "leakage", "ssim"])


def test_attribute_evaluator_matches_the_definitions_of_seen_and_distance(tmp_path, pixel_probe_options):
    layouts.write_celeba(tmp_path, count=200)
    data = CelebA(tmp_path, ["Bangs"], image_size=32)
    data.setup("test")
    model = STGAN(data.attributes, 32, **MODEL_OPTIONS)
    options = replace(pixel_probe_options, judge_examples=200)
    scores = compute_scores(model, data, lambda images, *_: images.flip(-1), options)

    train = data.splits["train"]
    test = data.splits["test"]
    real = compute_pixel_features(to_model_range(train.load_pixels(train.members)))
    has_bangs = data.labels[train.members, 0]
    edited_indices = test.members[~data.labels[test.members, 0]]
    edits = compute_pixel_features(to_model_range(test.load_pixels(edited_indices)).flip(-1))
    # Ridge regression, as least squares with one extra row per weight
    design_matrix = np.vstack([real - real.mean(0), np.eye(192)])
    weight = np.linalg.lstsq(design_matrix, np.r_[2 * has_bangs - 1, np.zeros(192)], rcond=None)[0]
    threshold = (real[has_bangs].mean(0) + real[~has_bangs].mean(0)) @ weight / 2
    is_seen = edits @ weight > threshold
    assert scores["seen"].value == pytest.approx(is_seen.mean())
    assert scores["seen"].margin == pytest.approx(1.96 * is_seen.std(ddof=1) / len(is_seen) ** 0.5)
    correction = sum(
        samples.var(0, ddof=1).sum() * (1 / standard_count - 1 / len(samples))
        for samples, standard_count in ((edits, 40), (real[has_bangs], 100))
    )
    expected_distance = np.square(edits.mean(0) - real[has_bangs].mean(0)).sum() + correction
    assert scores["distance"].value == pytest.approx(expected_distance, 1e-3)


def test_few_shot_evaluator_scores_the_ground_truth_and_a_copy(tmp_path):
    layouts.write_animal_faces(tmp_path, image_count=10)
    data = AnimalFaces(tmp_path, image_size=32)
    model = FUNIT(data.classes, 32, **MODEL_OPTIONS)
    find_indices = create_index_lookup(data)
    rng = np.random.default_rng(3)  # the seed of write_animal_faces
    creatures = [(species, sample_pose(rng)) for species in layouts.get_all_species() for _ in range(10)]
    file_names = [files[0] for files in data.images.samples]
    creatures = [creatures[sorted(file_names).index(file_name)] for file_name in file_names]

    def render_ground_truth(contents, references, _label):
        canvases = []
        for content_index, reference_index in zip(find_indices(contents), find_indices(references[:, 0]), strict=True):
            species, _ = creatures[reference_index]
            _, pose = creatures[content_index]
            canvases.append(species.draw(pose))
        return render_images(data, canvases)

    scores = compute_scores(model, data, render_ground_truth)
    assert scores["top1"].value == pytest.approx(scores["top1"].ceiling, abs=0.15)
    assert scores["top1"].floor == pytest.approx(1 / 10)
    assert scores["top1_k1"].value > 0.8
    assert scores["inception_score"].value > 5
    copy_scores = compute_scores(model, data, lambda contents, *_: contents)
    assert_scores_at_floor(copy_scores, ["top1", "top5", "top1_all", "structure"])


def test_few_shot_evaluator_scores_a_reference_noise_and_a_darkened_copy(tmp_path, pixel_probe_options):
    layouts.write_animal_faces(tmp_path, image_count=5)
    data = AnimalFaces(tmp_path, image_size=32)
    data.setup("test")
    model = FUNIT(data.classes, 32, **MODEL_OPTIONS)

    scores = compute_scores(model, data, lambda _content, references, _label: references[:, 0], pixel_probe_options)
    for name in ("top1", "likeness"):
        assert scores[name].value > scores[name].floor + 0.1
    scores = compute_scores(model, data, lambda contents, *_: torch.rand_like(contents) * 2 - 1, pixel_probe_options)
    assert scores["realism"].value < min(scores["realism"].floor, scores["realism"].ceiling) - 0.1
    scores = compute_scores(model, data, lambda contents, *_: contents - 10 / 127.5, pixel_probe_options)
    assert scores["background"].value == pytest.approx(10, abs=0.05)
    assert scores["structure"].value == pytest.approx(1, abs=0.05)


def test_few_shot_validation_uses_one_reference_and_a_different_content_in_each_case(synthetic_root):
    options = Evaluation(samples=8, judge_steps=2)
    evaluator = create_few_shot_evaluator(synthetic_root / "animal_faces", "val", options, quick=True)
    calls = []
    evaluator.model.register_forward_pre_hook(lambda _, inputs: calls.append(inputs))
    evaluator.run()
    assert evaluator.case_count > 8
    contents = torch.cat([content for content, _, _ in calls])[: evaluator.case_count]
    assert len(contents.unique(dim=0)) == evaluator.case_count
    assert {references.shape[1] for _, references, _ in calls} == {1}


def test_mfid_names_the_classes_that_it_excludes(monkeypatch):
    root = Path("animals")
    layouts.write_animal_faces(root, image_count=8)
    small_class, large_class = AnimalFaces(str(root)).unseen_classes[:2]
    list_file = root / "animals_list_test.txt"
    lines = list_file.read_text().splitlines()
    kept_lines = [line for line in lines if large_class in line] + [line for line in lines if small_class in line][:4]
    list_file.write_text("\n".join(kept_lines))
    monkeypatch.setattr(distribution, "MIN_FID_SAMPLES", 3)
    save_file(timm.create_model("test_resnet").state_dict(), "backbone.safetensors")
    backbone_options = {"backbone": "test_resnet", "backbone_weights": "backbone.safetensors", "backbone_size": 32}
    options = Evaluation(samples=8, shots=[1], judge="small", judge_steps=2, **backbone_options)
    report = create_few_shot_evaluator(root, "test", options).run()
    (warning,) = (warning for warning in report.warnings if warning.startswith("mfid"))
    assert "1 of 2" in warning
    assert small_class in warning
    assert large_class not in warning


def test_makeup_evaluator_scores_the_ground_truth_and_a_copy(tmp_path):
    layouts.write_mt(tmp_path, image_count=40)
    data = MakeupTransfer(tmp_path, image_size=128)
    model = BeautyGAN(128, **MODEL_OPTIONS)
    find_indices = create_index_lookup(data)
    rng = np.random.default_rng(4)  # the seed of write_mt
    faces = [layouts.sample_bare_face(rng) for _ in range(40)]
    faces += [replace(layouts.sample_bare_face(rng), makeup=Makeup.sample_random(rng)) for _ in range(40)]

    def render_ground_truth(sources, references):
        canvases = []
        for source_index, reference_index in zip(find_indices(sources), find_indices(references), strict=True):
            reference = faces[reference_index]
            canvases.append(replace(faces[source_index], makeup=reference.makeup, skin=reference.skin).draw())
        return render_images(data, canvases)

    scores = compute_scores(model, data, render_ground_truth)
    for region in ("lips", "shadow", "skin"):
        assert scores[region].value < scores[region].floor / 4
    assert scores["lips"].second_floor < scores["lips"].floor / 4
    assert scores["background"].value < 2
    copy_scores = compute_scores(model, data, lambda sources, _: sources)
    assert_scores_at_floor(copy_scores, ["lips", "shadow", "skin", "background"])


def test_makeup_evaluator_detects_painted_teeth_and_transferred_eyes(tmp_path, pixel_probe_options):
    layouts.write_mt(tmp_path, image_count=40)
    for path in tmp_path.glob("segs/*/*.png"):  # open each mouth: MT's labels 7 and 9 are the lips, and 8 the teeth
        mask = np.array(Image.open(path))
        is_inner_lip = np.isin(np.roll(mask, 3, 0), (7, 9)) & np.isin(np.roll(mask, -3, 0), (7, 9))
        Image.fromarray(np.where(is_inner_lip, 8, mask).astype(np.uint8)).save(path)
    data = MakeupTransfer(tmp_path, image_size=128)
    data.setup("test")
    model = BeautyGAN(128, **MODEL_OPTIONS)
    find_indices = create_index_lookup(data)

    def paint_teeth(sources, _):
        is_teeth = torch.from_numpy(np.stack([data.images[index][..., 3] == 8 for index in find_indices(sources)]))
        return torch.where(is_teeth[:, None], torch.tensor([-1.0, 1, -1])[:, None, None], sources)

    painted = compute_scores(model, data, paint_teeth, pixel_probe_options)
    assert painted["teeth"].value > 50
    assert painted["teeth"].floor == 0
    assert painted["eye_retrieval"].value == pytest.approx(1 / 12)
    transferred = compute_scores(model, data, lambda _, references: references, pixel_probe_options)
    assert transferred["eye_retrieval"].value > 3 / 12
