"""DIPD and diversity in a report, against a NumPy computation from torchvision's VGG16 and the saved cases."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.models import vgg
from torchvision.transforms.v2 import functional as transforms

from datamodules import AnimalFaces, TwoDomains
from datamodules.synthetic import layouts
from lightning_modules import FUNIT, MUNIT
from lightning_modules.evaluation.cases import CaseWriter
from lightning_modules.evaluation.options import Evaluation

IMAGE_SIZE = 32
DIPD_IMAGE_SIZE = 48
MODEL_OPTIONS = {"image_size": IMAGE_SIZE, "width": 2, "discriminator_width": 2}


@pytest.fixture(scope="module")
def vgg_layers():
    """VGG16's convolutional layers, with random weights that preserve the variance of the activations."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = vgg.make_layers(vgg.cfgs["D"]).requires_grad_(False)
        for layer in layers:
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
    return layers


@pytest.fixture(scope="module")
def options(vgg_layers, tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    save_file(vgg_layers.state_dict(prefix="features."), directory / "vgg.safetensors")
    save_file(timm.create_model("test_resnet").state_dict(), directory / "backbone.safetensors")
    return Evaluation(
        samples=3,
        shots=[1],
        batch_size=2,
        judge="small",
        judge_steps=1,
        backbone="test_resnet",
        backbone_weights=str(directory / "backbone.safetensors"),
        backbone_size=DIPD_IMAGE_SIZE,
        vgg_weights=str(directory / "vgg.safetensors"),
    )


def evaluate_and_save_cases(model, data, options):
    """Return the scores and the rows of cases.csv."""
    data.setup("test")
    model.evaluation = options
    report = model.create_evaluator(data, "test").run(CaseWriter(Path("cases")))
    return report.scores, list(csv.DictReader(Path("cases/cases.csv").read_text().splitlines()))


def extract_activations(vgg_layers, file_name, image_size):
    """Return the (channels, H, W) output of each of the 13 convolutions for a saved image, before its ReLU."""
    image = transforms.pil_to_tensor(Image.open(Path("cases", file_name))) / 255
    image = transforms.resize(image, [image_size, image_size])
    features = transforms.normalize(image, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    activations = []
    for layer in vgg_layers:
        features = layer(features)
        if isinstance(layer, torch.nn.Conv2d):
            activations.append(features.double().numpy())
    return activations


def test_dipd_is_the_distance_between_instance_normalized_conv5_3_features(vgg_layers, options, synthetic_root):
    def extract_normalized_features(file_name):
        features = extract_activations(vgg_layers, file_name, DIPD_IMAGE_SIZE)[-1]
        return (features - features.mean((1, 2), keepdims=True)) / np.sqrt(features.var((1, 2), keepdims=True) + 1e-5)

    data = AnimalFaces(str(synthetic_root / "animal_faces"), image_size=IMAGE_SIZE)
    model = FUNIT(data.classes, **MODEL_OPTIONS)
    model.forward = lambda content, references, _label: (content + references[:, 0]) / 2
    scores, cases = evaluate_and_save_cases(model, data, options)

    distances = [
        np.square(extract_normalized_features(case["output"]) - extract_normalized_features(case["input"])).mean()
        for case in cases
    ]
    assert min(distances) > 0.01
    assert scores["dipd"].value == pytest.approx(np.mean(distances), rel=1e-4)
    assert scores["dipd"].floor == 0
    assert scores["dipd"].higher_is_better is False


def test_diversity_is_unweighted_lpips_between_two_styles(vgg_layers, options):
    def extract_unit_features(file_name):
        activations = extract_activations(vgg_layers, file_name, IMAGE_SIZE)
        relu_outputs = [activations[index].clip(min=0) for index in (1, 3, 6, 9, 12)]  # relu1_2 to relu5_3
        return [features / np.linalg.norm(features, axis=0) for features in relu_outputs]

    def compute_lpips(first_file, second_file):
        pairs = zip(extract_unit_features(first_file), extract_unit_features(second_file), strict=True)
        return sum(np.square(first - second).sum(0).mean() for first, second in pairs)

    layouts.write_two_domains(Path("data"), image_count=15)
    data = TwoDomains("data", image_size=IMAGE_SIZE)
    model = MUNIT(domain_names=data.domain_names, blocks=1, discriminator_depth=2, **MODEL_OPTIONS)
    model.forward = lambda image, style, direction: (image + 0.3 * style[:, :3, None, None]).clamp(-1, 1)
    scores, cases = evaluate_and_save_cases(model, data, options)

    outputs = {(case["case"], case["request"]): case["output"] for case in cases}
    distances_by_request = defaultdict(list)
    for (index, request), output in outputs.items():
        if second_output := outputs.get((index, f"{request}, again")):
            distances_by_request[request].append(compute_lpips(output, second_output))
    assert distances_by_request.keys() == {"A to B", "B to A"}
    expected = np.mean([np.mean(distances) for distances in distances_by_request.values()])
    assert expected > 0.01
    assert scores["diversity_vgg16"].value == pytest.approx(expected, rel=1e-4)
    assert scores["diversity_vgg16"].floor == 0
    assert scores["diversity_vgg16"].ceiling > 0
    assert scores["diversity_vgg16"].higher_is_better is True
