"""Configured optimizers and learning-rate schedules."""

import pytest
from papers import build_two_domain_command
from support import load_checkpoint


def test_fit_rejects_a_negative_optimizer_rate(command, cli):
    option = "--model.generator_optimizer={class_path: SGD, init_args: {lr: -1}}"
    assert "Invalid learning rate" in cli(*command("stgan", "run", 1, option), code=1)


def test_fit_rejects_steps_at_a_learning_rate_of_zero(synthetic_root, cli):
    cli(*build_two_domain_command(synthetic_root, "cyclegan", "run", 2, "--model.decay_step=1"))
    output = cli(*build_two_domain_command(synthetic_root, "cyclegan", "run", 4, "--model.decay_step=1"), code=1)
    assert "trainer.max_steps=4" in output
    assert load_checkpoint("run")["global_step"] == 2
    branch_options = ["--model.decay_step=2", "--trainer.max_steps=4", "--trainer.default_root_dir=longer"]
    cli("fit", "--ckpt_path=run/checkpoints/last.ckpt", *branch_options)
    assert load_checkpoint("longer")["optimizer_states"][1]["param_groups"][0]["lr"] == pytest.approx(1e-4)


def test_fit_rejects_a_configured_schedule_that_ends_at_zero(command, cli):
    schedule = "{class_path: torch.optim.lr_scheduler.LinearLR, init_args: {end_factor: 0, total_iters: 2}}"
    options = [f"--model.{network}_schedule={schedule}" for network in ("generator", "discriminator")]
    assert "learning rate is 0 at step 5" in cli(*command("stgan", "run", 5, *options), code=1)
