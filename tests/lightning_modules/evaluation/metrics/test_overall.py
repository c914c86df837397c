import math
import os

import pytest
import torch
from torchvision.transforms.v2.functional import gaussian_blur

from datamodules import AnimalFaces, CelebA, MakeupTransfer, TwoDomains
from lightning_modules import FUNIT, STGAN, BeautyGAN, CycleGAN
from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator
from lightning_modules.evaluation.metrics.overall import add_gains, compute_responsiveness
from lightning_modules.evaluation.options import DINOV2, Evaluation

DEGRADATIONS = {
    "flat": lambda image: 0.02 * image,
    "inverted": lambda image: -image,
    "noisy": lambda image: (image + 0.3 * torch.randn_like(image)).clamp(-1, 1),
    "blurred": lambda image: gaussian_blur(image, [9, 9], [2.0, 2.0]),
}
MODEL_OPTIONS = {"image_size": 32, "width": 2, "discriminator_width": 2}


def create_model_and_data(task, synthetic_root):
    if task == "attributes":
        data = CelebA(str(synthetic_root / "celeba"), ["Bangs", "Black_Hair", "Eyeglasses"], image_size=32)
        return STGAN(data.attributes, depth=2, head_width=2, **MODEL_OPTIONS), data
    if task == "few_shot":
        data = AnimalFaces(str(synthetic_root / "animal_faces"), image_size=32)
        return FUNIT(data.classes, **MODEL_OPTIONS), data
    if task == "makeup":
        return BeautyGAN(**MODEL_OPTIONS), MakeupTransfer(str(synthetic_root / "mt"), image_size=32)
    data = TwoDomains(str(synthetic_root / "celeba"), ["Black_Hair", "Blond_Hair"], image_size=32)
    return CycleGAN(domain_names=data.domain_names, blocks=1, **MODEL_OPTIONS), data


@pytest.mark.parametrize("classifier", ["small", DINOV2])
@pytest.mark.parametrize("task", ["attributes", "few_shot", "makeup", "two_domain"])
def test_overall_is_zero_for_degraded_copies(task, classifier, synthetic_root):
    torch.manual_seed(0)
    model, data = create_model_and_data(task, synthetic_root)
    data.setup("test")
    model.evaluation = Evaluation(
        samples=24, shots=[1], judge=classifier, judge_steps=60, judge_examples=6, judge_size=28, backbone=None
    )
    evaluator = model.create_evaluator(data, "test")
    if classifier == DINOV2 and evaluator.classifiers.extractor is None:
        if os.environ.get("CI"):
            pytest.fail("DINOv2's weights could not be downloaded")
        pytest.skip("DINOv2's weights cannot be downloaded here")
    scores = {}
    for name, degrade in DEGRADATIONS.items():
        model.forward = lambda image, *_, degrade=degrade, **__: degrade(image)
        scores[name] = evaluator.run().scores["overall"].value
    assert scores == dict.fromkeys(DEGRADATIONS, 0)


def test_responsiveness_is_the_lower_bound_of_the_gain_over_the_control():
    value, control, copy = torch.rand(3, 50, generator=torch.Generator().manual_seed(0)) + torch.tensor([[2], [1], [0]])
    tally = MetricAccumulator()
    add_gains(tally, value, control, copy)
    gain = value - control
    expected = (gain.mean() - 2 * gain.std() / math.sqrt(50)) / (value - copy).mean()
    assert compute_responsiveness(tally) == pytest.approx(float(expected), rel=1e-5)
