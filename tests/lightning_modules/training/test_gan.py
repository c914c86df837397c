"""The training step."""

import pytest
import torch
from support import load_checkpoint, read_logged_rows

from lightning_modules import FUNIT


def test_training_step_counts_all_updates_of_both_networks_as_one(command, cli):
    cli(*command("stgan", "run", 3, "--model.discriminator_updates=5", "--model.decay_step=2"))
    checkpoint = load_checkpoint("run")
    assert [int(optimizer["state"][0]["step"]) for optimizer in checkpoint["optimizer_states"]] == [15, 3]
    assert checkpoint["global_step"] == 3
    initial_rate, decayed_rate = (float(row["learning_rate"]) for row in read_logged_rows("run"))
    assert decayed_rate == pytest.approx(initial_rate / 10)


def test_ema_includes_the_generator_update_of_the_saved_step(command, cli):
    cli(*command("funit", "run", 2, "--model.ema_decay=0.05"))
    cli(*command("funit", "run", 3, "--model.ema_decay=0.05"))
    previous_state = load_checkpoint("run", "step-00000002")["state_dict"]
    state = load_checkpoint("run")["state_dict"]
    for key in [key for key in state if key.startswith("generator.")]:
        expected = 0.05 * previous_state[f"averaged_{key}"] + 0.95 * state[key]
        torch.testing.assert_close(state[f"averaged_{key}"], expected)


@pytest.mark.parametrize("method", ["discriminator_losses", "generator_losses"])
def test_training_step_rejects_a_loss_term_that_is_not_a_scalar(method, paper, cli, monkeypatch):
    compute_losses = getattr(FUNIT, method)
    monkeypatch.setattr(FUNIT, method, lambda self, batch: compute_losses(self, batch) | {"unreduced": batch.mix})
    assert "unreduced of FUNIT is not a scalar" in cli(*paper("funit", "run", 1), code=1)
