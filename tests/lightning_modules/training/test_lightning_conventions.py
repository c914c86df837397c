"""The models work with a stock Trainer, Lightning's callbacks, and configured optimizers and augmentations."""

import copy
import math
from pathlib import Path

import albumentations as A
import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from support import assert_same_run, load_checkpoint, read_logged_rows

from datamodules import AnimalFaces, CelebA, MakeupTransfer
from datamodules.augmentation import AugmentedSplit
from datamodules.stream import Draw
from lightning_modules import STGAN
from lightning_modules.errors import RunError
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.training import evaluation_loop


@pytest.fixture
def data(synthetic_root):
    return CelebA(synthetic_root / "celeba", ["Bangs"], batch_size=4, image_size=16, num_workers=0)


@pytest.fixture
def model(data):
    torch.manual_seed(0)
    model = STGAN(data.attributes, 16, 2, 2, discriminator_width=2, head_width=4, discriminator_updates=1)
    model.evaluation = Evaluation(samples=5, batch_size=2, judge="small", judge_steps=2, backbone=None)
    return model


def create_trainer(**options):
    return lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, **options)


def flatten_parameters(network):
    return torch.cat([parameter.flatten() for parameter in network.parameters()])


def test_early_stopping_and_model_checkpoint_follow_validation(model, data):
    early_stopping = EarlyStopping("val/psnr", min_delta=99, patience=2, mode="max")
    model_checkpoint = ModelCheckpoint("saved", monitor="val/psnr", mode="max")
    trainer = create_trainer(max_steps=99, val_check_interval=2, callbacks=[early_stopping, model_checkpoint])
    trainer.fit(model, data)
    assert trainer.global_step == 6
    assert STGAN.load_from_checkpoint(model_checkpoint.best_model_path).labels == ["Bangs"]


def test_fit_command_accepts_lightning_callbacks(command, cli):
    early_stopping = "{class_path: EarlyStopping, init_args: {monitor: val/overall, min_delta: 9, patience: 1}}"
    options = [f"--trainer.callbacks+={spec}" for spec in (early_stopping, "ModelCheckpoint", "TQDMProgressBar")]
    output = cli(*command("beautygan", "run", 99, "--trainer.val_check_interval=2", *options))
    assert "Finished at step 4" in output
    assert "best=" in output
    assert list(Path("run/checkpoints").glob("*step=4.ckpt"))


def test_stock_trainer_saves_at_each_validation_and_resumes_exactly(model, data, monkeypatch):
    resumed_model = copy.deepcopy(model)
    monkeypatch.setattr(evaluation_loop, "DEFAULT_VALIDATION_INTERVAL", 2)
    create_trainer(max_steps=3).fit(model, data)
    assert [path.name for path in Path("checkpoints").iterdir()] == ["epoch=0-step=2.ckpt"]
    create_trainer(max_steps=3).fit(resumed_model, data, ckpt_path="checkpoints/epoch=0-step=2.ckpt")
    torch.testing.assert_close(resumed_model.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_validate_test_and_predict_return_their_results(precision, model, data):
    trainer = create_trainer(max_steps=1, precision=precision)
    trainer.fit(model, data)
    (validation_scores,) = trainer.validate(model, data)
    (test_scores,) = trainer.test(model, data)
    assert {"val/accuracy", "val_floor/accuracy"} <= validation_scores.keys()
    assert test_scores["test/psnr"] == pytest.approx(model.create_evaluator(data, "test").run().scores["psnr"].value)
    assert torch.cat(trainer.predict(model, data)).shape == (6, 3, 16, 16)


def test_training_leaves_a_frozen_parameter_unchanged(model, data):
    frozen = model.generator.encoder[0][0].weight.requires_grad_(False)
    trainable = model.generator.encoder[1][0].weight
    initial_frozen = frozen.clone()
    initial_trainable = trainable.clone()
    create_trainer(max_steps=2, limit_val_batches=0).fit(model, data)
    assert torch.equal(frozen, initial_frozen)
    assert not torch.equal(trainable, initial_trainable)


def test_training_rejects_a_misspelled_loss_weight(model, data):
    model.weights["reconstructoin"] = model.weights.pop("reconstruction")
    with pytest.raises(RunError, match="Did you mean reconstruction"):
        create_trainer(max_steps=1, limit_val_batches=0).fit(model, data)


@pytest.mark.parametrize(("algorithm", "norm_order"), [("norm", 2), ("value", math.inf)])
def test_gradient_clipping_limits_the_update(algorithm, norm_order, data):
    def create_sgd(parameters):
        return torch.optim.SGD(parameters, lr=1)

    model = STGAN(data.attributes, 16, 2, 2, discriminator_width=2, head_width=4, generator_optimizer=create_sgd)
    model.double()
    initial_parameters = flatten_parameters(model.generator)
    trainer = create_trainer(
        max_steps=1, limit_val_batches=0, gradient_clip_val=0.01, gradient_clip_algorithm=algorithm
    )
    trainer.fit(model, data)
    update = flatten_parameters(model.generator) - initial_parameters
    assert update.norm(norm_order).item() == pytest.approx(0.01, rel=1e-4)


def test_configured_optimizers_schedules_and_augmentations_resume_exactly(command, cli):
    options = [
        "--model.discriminator_optimizer={class_path: SGD, init_args: {lr: 0.003, momentum: 0.5}}",
        "--model.generator_schedule={class_path: ExponentialLR, init_args: {gamma: 0.5}}",
        "--data.augmentations=[{class_path: albumentations.Rotate, init_args: {p: 1}}]",
        "--trainer.gradient_clip_val=0.5",
    ]
    cli(*command("beautygan", "uninterrupted", 4, *options))
    cli(*command("beautygan", "run", 2, *options))
    assert "gamma" in cli(*command("beautygan", "run", 4, *options, "--model.generator_schedule.gamma=0.9"), code=1)
    assert "add --config" in cli("fit", "--ckpt_path=run/checkpoints/last.ckpt", code=2)
    cli("fit", "--config=run/config.yaml", "--trainer.max_steps=4", "--data.num_workers=1")
    assert_same_run("run", "uninterrupted")
    assert [float(row["learning_rate"]) for row in read_logged_rows("run")] == pytest.approx([1e-3 / 2, 1e-3 / 8])
    assert load_checkpoint("run")["optimizer_states"][0]["param_groups"][0]["momentum"] == 0.5
    cli("test", "--ckpt_path=run/checkpoints/last.ckpt", "--evaluation.backbone=null")


@pytest.mark.parametrize(
    ("data_class", "directory"), [(CelebA, "celeba"), (AnimalFaces, "animal_faces"), (MakeupTransfer, "mt")]
)
def test_augmentations_apply_to_images_and_masks_by_stream_position(data_class, directory, synthetic_root):
    split = data_class(synthetic_root / directory, image_size=16).splits["train"]
    original_batch = split.batch(Draw(0, 5, 3))
    flipped_batch = AugmentedSplit(split, [A.VerticalFlip(p=1)], data_class.followers).batch(Draw(0, 5, 3))
    for original, flipped in zip(original_batch, flipped_batch, strict=True):
        height_dims = {torch.uint8: [-3], torch.bool: [-2]}.get(original.dtype, [])
        assert torch.equal(flipped, original.flip(height_dims))
    augmented = AugmentedSplit(split, [A.Rotate(p=1), A.ColorJitter(p=1)], data_class.followers)
    last_sample = [tensor[2:] for tensor in augmented.batch(Draw(0, 5, 3))]
    torch.testing.assert_close(last_sample, list(augmented.batch(Draw(0, 7, 1))))


def test_fit_rejects_an_augmentation_that_changes_the_image_size(command, cli):
    option = "--data.augmentations=[{class_path: RandomCrop, init_args: {height: 8, width: 8}}]"
    assert "End a crop with a Resize" in cli(*command("stgan", "run", 1, option), code=1)
