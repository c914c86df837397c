"""A run tries each faster execution mode on a real batch, and keeps only those that match eager mode."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
import torch
from support import assert_same_run, load_checkpoint, run_cli, wait_until

from lightning_modules import STGAN
from lightning_modules.training.acceleration import compilation, cuda_graphs, mode_selection

TUNED = "--model.tuned=true"


def mock_acceleration(monkeypatch, compile_objective=lambda objective: objective, corrupt=lambda updater: None):
    """Let a CPU pass both stages at no cost: compiling returns the eager code, and a replay runs it, then `corrupt`."""

    def capture_graphs(updaters, _batch):
        for updater in updaters:

            def replay_graph(batch, updater=updater):
                output = updater.accumulate_gradients(batch)
                corrupt(updater)
                return output

            updater.replay_graph = replay_graph

    monkeypatch.setattr(compilation, "Compiled", compile_objective)
    monkeypatch.setattr(cuda_graphs, "capture_graphs", capture_graphs)
    monkeypatch.setattr(cuda_graphs, "has_cuda_graphs", lambda device: True)
    monkeypatch.setattr(mode_selection, "has_native_bf16", lambda device: True)


@pytest.fixture(scope="module")
def eager_run(paper, tmp_path_factory):
    directory = tmp_path_factory.mktemp("eager")
    assert run_cli(*paper("stgan", directory, 2)) == 0
    return directory


@pytest.mark.parametrize("name", ["stgan", "beautygan"], ids=["batch norm", "spectral norm"])
def test_select_mode_leaves_the_run_unchanged(name, paper, cli, monkeypatch):
    assert "Execution mode: eager (32-true)" in cli(*paper(name, "eager", 2))
    mock_acceleration(monkeypatch)
    output = cli(*paper(name, "compiled", 2, TUNED))
    assert "Execution mode: compiled with CUDA graphs (32-true); its gradients match" in output
    assert_same_run("eager", "compiled")


def negate_largest_generator_gradient(updater):
    if updater.name == "generator":
        max(updater.gradients, key=torch.norm).neg_()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda updater: updater.gradient_buffer.zero_(),
        lambda updater: updater.gradient_buffer[:1].fill_(torch.nan),
        negate_largest_generator_gradient,
    ],
    ids=["zero", "nan", "one tensor"],
)
def test_select_mode_drops_cuda_graphs_with_wrong_gradients(corrupt, paper, eager_run, cli, monkeypatch):
    mock_acceleration(monkeypatch, corrupt=corrupt)
    output = cli(*paper("stgan", "run", 2, TUNED))
    assert "Execution mode: compiled (32-true); CUDA graphs failed (the " in output
    assert_same_run(eager_run, "run")


def compile_with_doubled_gradients(objective):
    def call_objective(batch):
        output = objective(batch)
        return output._replace(gradients=[2 * gradient for gradient in output.gradients])

    return call_objective


def test_select_mode_drops_compilation_with_wrong_gradients(paper, eager_run, cli, monkeypatch):
    mock_acceleration(monkeypatch, compile_objective=compile_with_doubled_gradients)
    output = cli(*paper("stgan", "run", 2, TUNED))
    assert (
        "eager with CUDA graphs (32-true); compilation failed (the discriminator's gradients differ by 100%)" in output
    )
    assert_same_run(eager_run, "run")


def test_select_mode_calibrates_bf16_against_fp32(paper, cli, monkeypatch):
    def compile_with_gradients_50_percent_off(objective):
        def call_objective(batch):
            output = objective(batch)
            return output._replace(gradients=[1.5 * gradient for gradient in output.gradients])

        return call_objective

    bf16 = "--trainer.precision=bf16-mixed"
    cli(*paper("funit", "eager", 1, bf16))
    mock_acceleration(monkeypatch)
    assert "compiled with CUDA graphs (bf16-mixed)" in cli(*paper("funit", "correct", 1, TUNED, bf16))
    assert_same_run("eager", "correct")
    mock_acceleration(monkeypatch, compile_objective=compile_with_gradients_50_percent_off)
    output = cli(*paper("funit", "wrong", 1, TUNED, bf16))
    assert re.search(r"compilation failed .*differ by [45]\d% from fp32, and eager bf16's by 1?\d%", output)


def test_select_mode_stays_eager_if_the_losses_cannot_be_traced(paper, eager_run, cli, monkeypatch):
    compute_losses = STGAN.discriminator_losses

    def compute_losses_with_branch(self, batch):
        return compute_losses(self, batch) if batch.mix.sum() >= 0 else None

    monkeypatch.setattr(STGAN, "discriminator_losses", compute_losses_with_branch)
    assert "Execution mode: eager (32-true); compilation failed" in cli(*paper("stgan", "run", 2, TUNED))
    assert_same_run(eager_run, "run")


def run_without_compiler_on_rank_1(*arguments):
    def compile_objective(objective):
        if os.environ["RANK"] == "1":
            raise RuntimeError("No C compiler")
        return objective

    mock_acceleration(pytest.MonkeyPatch(), compile_objective)
    return run_cli(*arguments)


def test_select_mode_drops_a_stage_on_all_ranks_if_it_fails_on_one(paper, jobs):
    arguments = paper("funit", "run", 1, TUNED, "--trainer.devices=2")
    output = jobs.run(arguments, 2, function=run_without_compiler_on_rank_1)
    assert output.count("eager with CUDA graphs (32-true); compilation failed on rank 1 (No C compiler).") == 1


def test_select_mode_compiles_by_the_total_length_of_the_run(paper, cli, monkeypatch):
    mock_acceleration(monkeypatch)
    update_seconds = mode_selection.MIN_RUN_SECONDS_TO_COMPILE / 5  # a step has two updates
    monkeypatch.setattr(mode_selection.ExecutionModeSelector, "_time_update", lambda *_: update_seconds)
    assert "too short" in cli(*paper("funit", "run", 2))
    assert "compiled with CUDA graphs" in cli(*paper("funit", "run", 3))
    assert "too short" in cli(*paper("funit", "run", 4, "--trainer.max_time=00:00:10:00"))


def run_with_endless_compilation(*arguments):
    mode_selection.LOG_INTERVAL_SECONDS = 0.05
    mock_acceleration(pytest.MonkeyPatch(), compile_objective=lambda objective: lambda batch: time.sleep(10_000))
    return run_cli(*arguments)


def test_compilation_logs_progress_and_stops_on_a_signal(paper, jobs, cli):
    cli(*paper("funit", "run", 1))
    job = jobs.start(paper("funit", "run", 2, TUNED, "--trainer.devices=2"), 2, function=run_with_endless_compilation)
    wait_until(lambda: job.log.exists() and " elapsed." in job.log.read_text())
    job.send_signal(signal.SIGUSR1)
    assert "Stopped at step 1. Repeat the command" in job.finish(128 + signal.SIGUSR1)
    assert load_checkpoint("run")["global_step"] == 1
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["last.ckpt"]
