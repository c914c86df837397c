"""The options of adversarial training, through the command line."""

import re
import sys
from pathlib import Path

import pytest
import timm
import torch
from papers import build_paper_command, build_two_domain_command
from PIL import Image
from support import PROJECT, assert_same_run, load_checkpoint, read_logged_rows, run_cli
from torch.nn.utils.parametrizations import _SpectralNorm

from lightning_modules import FUNIT, CycleGAN
from lightning_modules.training.acceleration.compilation import Compiled
from lightning_modules.training.adversarial import augmentation
from lightning_modules.training.objective import Objective
from lightning_modules.training.seeding import SeededBatch
from lightning_modules.training.updater import NetworkUpdater

BACKBONE = "test_resnet.r160_in1k"
ADA_INTERVAL_IMAGES = 8
REQUESTS = {"stgan": ["--add=Bangs"], "funit": ["--reference=input.png"], "cyclegan": []}
REQUESTS["beautygan"] = ["--reference=input.png", "--align=false"]


@pytest.fixture
def build_command(synthetic_root):
    """build_command(name, directory, steps, *options): a tiny `fit` with every option on."""
    torch.save(timm.create_model(BACKBONE).state_dict(), "backbone.pth")
    all_options = [
        "--model.adversarial_loss=relativistic",
        "--model.gradient_penalty=r1_r2",
        "--model.penalty_interval=2",
        "--model.discriminator_augmentation=ada",
        "--model.augmentation_probability=0.5",
        "--model.ada_ramp_images=400",
        f"--model.feature_discriminator={BACKBONE}",
        "--model.feature_discriminator_size=32",
        "--model.feature_discriminator_weights=backbone.pth",
        "--data.batch_size=4",
        "--trainer.log_every_n_steps=1",
    ]
    cheaper_options = {
        "stgan": ["--model.discriminator_updates=3", "--model.micro_batch_size=2"],  # BatchNorm sees 2, as on a rank
        "funit": ["--model.width=4"],
        "beautygan": ["--model.perceptual_weight=0"],
        "cyclegan": ["--model.width=4"],
    }

    def build_arguments(name, directory, steps, *options):
        build_base = build_two_domain_command if name == "cyclegan" else build_paper_command
        return build_base(synthetic_root, name, directory, steps, *all_options, *cheaper_options[name], *options)

    return build_arguments


def run_with_frequent_adaptation(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(augmentation, "ADA_INTERVAL_IMAGES", ADA_INTERVAL_IMAGES)
        if "--model.micro_batch_size=2" in arguments:  # each micro-batch would run its own power iteration
            patch.setattr(_SpectralNorm, "_power_method", lambda *_: None)
        return run_cli(*arguments)


def load_state_without_batch_norm_statistics(directory):
    state = load_checkpoint(directory)["state_dict"]
    return {key: tensor for key, tensor in state.items() if "running" not in key and "tracked" not in key}


@pytest.mark.parametrize("model_name", REQUESTS)
def test_fit_with_all_options_resumes_exactly_agrees_on_two_ranks_and_predicts(model_name, build_command, jobs, cli):
    def build_fp64_command(directory, steps):
        return build_command(model_name, directory, steps, "--trainer.precision=64-true")

    for directory, steps in (("uninterrupted", 3), ("resumed", 1), ("resumed", 3)):
        assert run_with_frequent_adaptation(*build_fp64_command(directory, steps)) == 0
    assert_same_run("uninterrupted", "resumed")
    rows = read_logged_rows("uninterrupted")
    assert read_logged_rows("resumed") == rows
    assert len({row["augmentation/probability"] for row in rows}) > 1
    assert all(-1 <= float(row["discriminator/real_sign"]) <= 1 for row in rows)

    jobs.run([*build_fp64_command("ranks", 3), "--trainer.devices=2"], ranks=2, function=run_with_frequent_adaptation)
    expected = load_state_without_batch_norm_statistics("uninterrupted")
    torch.testing.assert_close(load_state_without_batch_norm_statistics("ranks"), expected, rtol=1e-6, atol=1e-6)
    assert "adversary.augmentation.probability" in expected

    Path("backbone.pth").unlink()  # inference needs no backbone
    Image.effect_noise((32, 32), 40).save("input.png")
    cli("export", "--ckpt_path=ranks/checkpoints/last.ckpt", "--output=slim.ckpt")
    assert b"backbone.pth" not in Path("slim.ckpt").read_bytes()
    cli("predict", "--ckpt_path=slim.ckpt", "--input=input.png", "--output=outputs", *REQUESTS[model_name])
    assert Image.open("outputs/input.png").size == (32, 32)


def test_fit_applies_a_lazy_penalty_at_its_interval_and_trains_the_feature_heads(build_command, cli):
    cli(*build_command("funit", "run", 4, "--model.penalty_interval=3"))
    assert [float(row["discriminator/r1"]) > 0 for row in read_logged_rows("run")] == [True, False, False, True]
    checkpoint = load_checkpoint("run")
    head_names = [name for name in checkpoint["state_dict"] if name.startswith("adversary.feature_discriminator.")]
    assert head_names
    assert all(".heads." in name for name in head_names)
    *_, last_head_state = checkpoint["optimizer_states"][0]["state"].values()
    assert last_head_state["square_avg"].shape == checkpoint["state_dict"][head_names[-1]].shape
    assert last_head_state["square_avg"].any()


@pytest.mark.parametrize("option", ["judge", "backbone"])
def test_test_refuses_the_backbone_of_the_feature_discriminator(option, build_command, cli):
    cli(*build_command("cyclegan", "run", 1))
    options = ["--evaluation.judge=small", "--evaluation.backbone=null"]
    options += [f"--evaluation.{option}={BACKBONE}", f"--evaluation.{option}_weights=backbone.pth"]
    output = cli("test", "--ckpt_path=run/checkpoints/last.ckpt", *options, code=1)
    assert f"trained against model.feature_discriminator={BACKBONE}" in output
    assert f"Choose another --evaluation.{option}" in output


def test_fit_rejects_options_that_an_overridden_loss_ignores(paper, cli, monkeypatch):
    monkeypatch.setattr(FUNIT, "generator_losses", lambda self, _: {"size": next(self.parameters()).sum()})
    assert "would have no effect" in cli(*paper("funit", "run", 1, "--model.adversarial_loss=logistic"), code=1)


def test_fit_resumes_exactly_with_torch_rand_in_a_loss(synthetic_root, cli, monkeypatch):
    def compute_fake_losses(self, batch, source, fake):
        return {"noise": (fake * torch.rand_like(fake)).mean(), "draw": torch.rand(())}

    monkeypatch.setattr(CycleGAN, "compute_fake_losses", compute_fake_losses)
    for directory, steps in (("uninterrupted", 3), ("resumed", 1), ("resumed", 3)):
        cli(*build_two_domain_command(synthetic_root, "cyclegan", directory, steps, "--trainer.log_every_n_steps=1"))
    assert_same_run("uninterrupted", "resumed")
    assert len({row["generator/draw"] for row in read_logged_rows("resumed")}) == 3


def test_compiled_updater_draws_the_random_numbers_of_eager_mode():
    layer = torch.nn.Linear(1, 1, bias=False)
    objective = Objective(layer, layer, lambda _: {"noise": (layer.weight * torch.rand(8)).sum()}, {})
    updater = NetworkUpdater("generator", objective, torch.optim.SGD(layer.parameters()))

    def compute_gradient(random_seed):
        updater.random_seed = random_seed
        updater.backward(SeededBatch(torch.zeros(1)))
        return layer.weight.grad.item()

    expected = [compute_gradient(1), compute_gradient(2)]
    updater.compiled_objective = Compiled(objective)
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):  # probing for vector instructions takes seconds
        assert [compute_gradient(1), compute_gradient(2)] == pytest.approx(expected)
    assert expected[0] != expected[1]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (PROJECT / "docs" / page).read_text(), re.DOTALL)


def run_how_to_examples(synthetic_root):
    Path("colouriser.py").write_text(read_code_blocks("own-paper.md", "python")[0])
    Path("colouriser.yaml").write_text(read_code_blocks("own-paper.md", "yaml")[0])
    Path("my_models.py").write_text("\n\n".join(read_code_blocks("how-to.md", "python")))
    sys.path.insert(0, str(Path.cwd()))
    for directory, line in zip(("loss", "network"), read_code_blocks("how-to.md", "sh"), strict=True):
        _, _, *tiny_options = build_two_domain_command(synthetic_root, "cyclegan", directory, 1)
        assert run_cli(*line.split()[3:], *tiny_options) == 0
    options = ["--model=my_models.ConfigurableColouriser", "--model.gradient_penalty=r1", "--trainer.max_steps=1"]
    options += [f"--data.root={synthetic_root}/celeba", "--trainer.limit_val_batches=0"]
    assert run_cli("fit", "--config=colouriser.yaml", *options) == 0


def test_how_to_examples_train(jobs, synthetic_root):
    jobs.run([synthetic_root], function=run_how_to_examples)
    assert float(read_logged_rows("loss")[0]["generator/luminance"]) > 0
    assert "discriminator.a.0.parametrizations.weight.original" in load_checkpoint("network")["state_dict"]
    assert float(read_logged_rows("runs/colour")[0]["discriminator/r1"]) > 0


def test_small_data_overlay_trains_a_wasserstein_model(paper, cli, random_efficientnet):
    options = [f"--model.feature_discriminator_weights={random_efficientnet}", "--model.feature_discriminator_size=32"]
    options += ["--config=configs/overlays/small-data.yaml", "--model.discriminator_updates=1"]
    cli(*paper("stgan", "run", 1, *options))
    assert float(read_logged_rows("run")[0]["discriminator/feature_real"]) > 0
