"""The micro-batch size follows GPU memory, but never changes a resumed run's result without being requested."""

import os
import time
from unittest.mock import Mock

import pytest
import torch
from support import assert_same_run, load_checkpoint, run_cli

from lightning_modules.training.acceleration import micro_batches
from lightning_modules.training.objective import Objective

ORIGINAL_FORWARD = Objective.forward
FLOAT64 = "--trainer.precision=64-true"


def simulate_gpu_memory(monkeypatch, max_samples):
    """Make the CPU run out of memory, as a GPU would, above `max_samples` in one pass."""

    def forward(self, batch):
        if len(batch[0]) > max_samples:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return ORIGINAL_FORWARD(self, batch)

    monkeypatch.setattr(Objective, "forward", forward)
    monkeypatch.setattr(micro_batches, "get_gpu_memory_bytes", lambda device: 1000)


def test_largest_micro_batch_that_fits_gives_the_full_batch_update(paper, cli, monkeypatch):
    assert "micro-batches" not in cli(*paper("funit", "full", 2, FLOAT64))
    simulate_gpu_memory(monkeypatch, 3)
    assert "batch of 4 into micro-batches of 2, to fit GPU memory" in cli(*paper("funit", "split", 1, FLOAT64))
    simulate_gpu_memory(monkeypatch, 1)
    assert "batch of 4 into micro-batches of 1, to fit GPU memory" in cli(*paper("funit", "split", 2, FLOAT64))
    assert_same_run("full", "split", tolerance=1e-7)


def test_batch_norm_run_keeps_its_micro_batch_size_on_a_larger_gpu(paper, cli, monkeypatch):
    cli(*paper("stgan", "configured", 2, "--model.micro_batch_size=2"))
    simulate_gpu_memory(monkeypatch, 2)
    assert "BatchNorm statistics come from 2 samples, not 4" in cli(*paper("stgan", "run", 1))
    simulate_gpu_memory(monkeypatch, 4)
    assert "as earlier in this run" in cli(*paper("stgan", "run", 2))
    assert_same_run("configured", "run")


def test_batch_norm_run_resumes_without_headroom(paper, cli, monkeypatch):
    cli(*paper("stgan", "run", 1))
    simulate_gpu_memory(monkeypatch, 4)
    monkeypatch.setattr(micro_batches, "reserve_memory", Mock(side_effect=torch.OutOfMemoryError))
    assert "micro-batches" not in cli(*paper("stgan", "run", 2))


@pytest.mark.parametrize("is_size_stored", [True, False], ids=["stored", "older checkpoint"])
def test_batch_norm_run_reduces_its_micro_batch_size_only_on_request(is_size_stored, paper, cli, monkeypatch):
    cli(*paper("stgan", "run", 1))
    if not is_size_stored:
        entries = {key: value for key, value in load_checkpoint("run").items() if key != "micro_batch_size"}
        torch.save(entries, "run/checkpoints/last.ckpt")
    simulate_gpu_memory(monkeypatch, 2)
    assert "accept the change with --model.micro_batch_size 2" in cli(*paper("stgan", "run", 2), code=1)
    assert load_checkpoint("run")["global_step"] == 1
    assert "come from 2 samples, not 4" in cli(*paper("stgan", "run", 2, "--model.micro_batch_size=2"))


def test_fit_reports_a_gpu_that_is_too_small(paper, cli, monkeypatch):
    simulate_gpu_memory(monkeypatch, 0)
    assert "Out of GPU memory at micro_batch_size=1" in cli(*paper("funit", "run", 1), code=1)
    assert "ran out of memory" in cli(*paper("funit", "run", 1, "--model.micro_batch_size=4"), code=1)


def run_with_less_memory_on_rank_1(*arguments):
    simulate_gpu_memory(pytest.MonkeyPatch(), 2 - int(os.environ["RANK"]))
    return run_cli(*arguments)


def test_ranks_use_the_micro_batch_size_of_the_smallest_gpu(paper, jobs):
    output = jobs.run(paper("stgan", "run", 1, "--trainer.devices=2"), 2, function=run_with_less_memory_on_rank_1)
    assert "batch of 2 into micro-batches of 1" in output


def run_with_blocking_shutdown(*arguments):
    torch.distributed.destroy_process_group = lambda: time.sleep(10_000)  # as NCCL's does while another rank waits
    return run_with_less_memory_on_rank_1(*arguments)


def test_out_of_memory_on_one_rank_ends_the_job(paper, jobs):
    arguments = paper("funit", "run", 2, "--trainer.devices=2", "--model.micro_batch_size=2")
    job = jobs.start(arguments, 2, function=run_with_blocking_shutdown)
    assert job.wait() == [1, 1]
    assert "ran out of memory" in job.log.read_text()
