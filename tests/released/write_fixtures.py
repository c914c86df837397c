"""Write the fixtures of a checkpoint format version, with the release that introduced it on PYTHONPATH.

    cd EMPTY_DIRECTORY && PYTHONPATH=RELEASE_CHECKOUT python tests/released/write_fixtures.py tests/released/version-N

Each model's archive holds its config, its run directory at step 2, a slim checkpoint, their predictions, and the
batch digests and losses of steps 3 and 4.
"""

import csv
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path
from unittest.mock import patch

import torch
import yaml
from lightning import Trainer
from periodic_weights import write_weights

from datamodules.synthetic import layouts
from lightning_modules.cli.main import main
from lightning_modules.inference import Translator

ATTRIBUTES = {
    "class_path": "datamodules.CelebA",
    "init_args": {"root": "data/celeba", "attributes": ["Bangs", "Eyeglasses"]},
}
CLASSES = {"class_path": "datamodules.AnimalFaces", "init_args": {"root": "data/animals", "shots": 2}}
MAKEUP = {"class_path": "datamodules.MakeupTransfer", "init_args": {"root": "data/mt", "flip": True}}
DOMAINS = {"class_path": "datamodules.TwoDomains", "init_args": {"root": "data/celeba", "domains": ["Bangs"]}}
COLOR_JITTER = {"class_path": "albumentations.ColorJitter", "init_args": {"p": 0.8}}
LINEAR_DECAY = {"class_path": "torch.optim.lr_scheduler.LinearLR", "init_args": {"start_factor": 1, "end_factor": 0.3}}

VGG = {"vgg_weights": "weights/vgg16.safetensors"}
PROJECTED = {"discriminator_width": 1, "discriminator_size": 32, "feature_weights": "weights/efficientnet.safetensors"}
STGAN = {"depth": 3, "head_width": 4, "discriminator_updates": 2, "decay_step": 3}
STARGAN = {"blocks": 1, "discriminator_depth": 2, "discriminator_updates": 2, "decay_step": 2}
FUNIT = {"depth": 2, "blocks": 1, "code_size": 4, "mlp_width": 4, "discriminator_stages": 2}
PATCH_GAN = {"blocks": 1, "discriminator_depth": 2}
# The model's class → its options, its data module, and that module's extra options
MODELS = {
    "STGAN": (STGAN, ATTRIBUTES, {}),
    "AttGAN": (STGAN, ATTRIBUTES, {"flip": True}),
    "RetouchGAN": (STGAN, ATTRIBUTES, {}),
    "StarGAN": (STARGAN, ATTRIBUTES, {}),
    "BrushGAN": (PROJECTED | {"depth": 2, "generator_schedule": LINEAR_DECAY}, ATTRIBUTES, {"balanced": True}),
    "FUNIT": (FUNIT, CLASSES, {}),
    "ClassGuidedGAN": (FUNIT, CLASSES, {}),
    "FewShotStarGAN": (STARGAN | VGG, CLASSES, {"shots": 1}),
    "CollageGAN": (PROJECTED | {"depth": 2}, CLASSES, {}),
    "BeautyGAN": (PATCH_GAN | VGG, MAKEUP, {}),
    "PaletteGAN": (PATCH_GAN | {"perceptual_weight": 0}, MAKEUP, {}),
    "GlazeGAN": (PROJECTED | {"region_size": 32}, MAKEUP, {"augmentations": [COLOR_JITTER]}),
    "CycleGAN": (PATCH_GAN | {"pool_size": 3, "decay_step": 2}, DOMAINS, {"zoom": 1.125, "squash": True}),
    "ProjectedCycleGAN": (PROJECTED | {"blocks": 1, "pool_size": 0}, DOMAINS, {}),
    "UNIT": (PATCH_GAN | {"discriminator_scales": 2}, DOMAINS, {}),
    "MUNIT": (PATCH_GAN | {"discriminator_scales": 2, "mlp_width": 4}, DOMAINS, {}),
}


def write_data():
    layouts.write_celeba(Path("data/celeba"), count=40)
    layouts.write_mt(Path("data/mt"), image_count=5)
    layouts.write_animal_faces(Path("species"), image_count=4)
    for index in range(5):
        shutil.copytree(f"species/species_0{index}", f"data/animals/species_0{index}")


def get_request(data):
    """Return the input image and the keyword arguments of a prediction."""

    def get_first(directory):
        return str(min(Path(directory).iterdir()))

    if data is CLASSES:
        return get_first("data/animals/species_00"), {"reference": "data/animals/species_01"}
    if data is MAKEUP:
        return get_first("data/mt/images/non-makeup"), {"reference": get_first("data/mt/images/makeup")}
    return get_first("data/celeba/img_align_celeba"), {"add": "Bangs"} if data is ATTRIBUTES else {"direction": "BtoA"}


def save_truncated(trainer, *args, save=Trainer.save_checkpoint, **kwargs):
    """Save with 3 mantissa bits in each weight and optimizer moment, which makes the archive a third of the size."""
    moments = [x for optimizer in trainer.optimizers for state in optimizer.state.values() for x in state.values()]
    for tensor in [*trainer.lightning_module.parameters(), *moments]:
        tensor.data.view(torch.int32).bitwise_and_(-(2**20))
    save(trainer, *args, **kwargs)


def run_cli(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def write_archive(path, names):
    with tarfile.open(path, "w:xz", preset=9) as archive:
        for name in names:
            archive.add(name)


def write_fixture(name, output_directory):
    options, data, data_options = MODELS[name]
    options = {"width": 2} | ({} if "feature_weights" in options else {"discriminator_width": 2}) | options
    data_options = data["init_args"] | {"image_size": 32, "batch_size": 2, "num_workers": 0} | data_options
    config = {
        "seed_everything": 7,
        "model": {"class_path": f"lightning_modules.{name}", "init_args": options},
        "data": data | {"init_args": data_options},
        "trainer": {"accelerator": "cpu", "devices": 1, "precision": "32-true", "log_every_n_steps": 1},
        "evaluation": {"samples": 4, "shots": [2], "judge": "small", "judge_steps": 2, "backbone": None},
    }
    Path("model.yaml").write_text(yaml.safe_dump(config))
    with patch.object(Trainer, "save_checkpoint", save_truncated):
        run_cli("fit", "--config=model.yaml", "--trainer.max_steps=2")
    (directory,) = Path("runs").iterdir()
    for figure in directory.rglob("*.png"):  # nothing reads them, and they would be most of the archive
        figure.unlink()
    checkpoint = directory / "checkpoints/last.ckpt"
    run_cli("export", f"--ckpt_path={checkpoint}", "--output=slim.ckpt")
    image, request = get_request(data)
    for path in (checkpoint, Path("slim.ckpt")):  # a slim FewShotStarGAN takes VGG16 from the hub
        Translator(path, align=False)(image, **request).save(f"{path.stem}.png")

    shutil.copytree("runs", "saved")
    run_cli(
        "fit", "--config=model.yaml", "--trainer.max_steps=4", "--trainer.callbacks+=batch_digests.RecordBatchDigests"
    )
    rows = list(csv.DictReader((directory / "metrics.csv").read_text().splitlines()))[2:]
    trained = ("discriminator/", "generator/", "learning_rate")
    losses = [{key: float(value) for key, value in row.items() if key.startswith(trained)} for row in rows]
    expected = {"directory": str(directory), "image": image, "request": request, "losses": losses}
    Path("expected.json").write_text(json.dumps(expected | {"digests": json.loads(Path("digests.json").read_text())}))
    shutil.rmtree("runs")
    Path("saved").rename("runs")

    write_archive(
        output_directory / f"{name}.tar.xz",
        ["model.yaml", "runs", "slim.ckpt", "last.png", "slim.png", "expected.json"],
    )
    shutil.rmtree("runs")
    Path("slim.ckpt").unlink()


if __name__ == "__main__":
    os.environ["WANDB_MODE"] = "disabled"
    torch.set_num_threads(1)
    write_data()
    write_weights(Path("weights"))
    write_archive(Path(sys.argv[1], "data.tar.xz"), ["data"])
    for model_name in MODELS:
        write_fixture(model_name, Path(sys.argv[1]))
