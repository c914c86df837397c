"""Several ranks train one model."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import lightning
import pytest
import torch
from support import (
    TIMEOUT_SECONDS,
    assert_same_run,
    find_free_port,
    load_checkpoint,
    read_logged_rows,
    run_cli,
    wait_until,
)

from datamodules.cache import ImageStore
from lightning_modules import FUNIT
from lightning_modules.cli.commands.fit import parse_arguments
from lightning_modules.errors import RunError
from lightning_modules.experiments.experiment import build_experiment
from lightning_modules.experiments.run_directory import RunDirectory
from lightning_modules.loggers.metrics_csv import read_rows
from lightning_modules.training.distributed import collectives

FLOAT64 = "--trainer.precision=64-true"


def load_state_without_batch_norm_statistics(directory):
    state = load_checkpoint(directory)["state_dict"]
    return {key: tensor for key, tensor in state.items() if "running" not in key and "tracked" not in key}


def read_rows_by_step(directory):
    return {row["step"]: row for row in read_rows(Path(directory, "metrics.csv"))}


def test_fit_on_two_ranks_equals_one_rank_at_the_same_total_batch_size(name, paper, jobs):
    has_batch_norm = name == "stgan"
    # BatchNorm sees one rank's part of the batch, as it does in a micro-batch of that size.
    options = ["--model.micro_batch_size=2"] if has_batch_norm else []
    jobs.run(paper(name, "one", 2, FLOAT64, *options))
    jobs.run(paper(name, "two", 2, FLOAT64), ranks=2)
    if not has_batch_norm:
        assert_same_run("one", "two", tolerance=1e-7)
    expected = load_state_without_batch_norm_statistics("one")
    torch.testing.assert_close(load_state_without_batch_norm_statistics("two"), expected, rtol=1e-7, atol=1e-7)


def test_fit_resumes_with_another_world_size(command, jobs):
    options = [FLOAT64, "--trainer.val_check_interval=2"]
    jobs.run(command("funit", "uninterrupted", 4, *options))
    jobs.run(command("funit", "run", 3, *options), ranks=2)
    jobs.run(command("funit", "run", 4, *options))
    assert_same_run("uninterrupted", "run", tolerance=1e-7)
    expected = read_rows_by_step("uninterrupted")
    actual = read_rows_by_step("run")
    assert list(actual) == ["2", "3", "4"]
    assert float(actual["2"]["val/structure"]) == pytest.approx(float(expected["2"]["val/structure"]), abs=1e-4)


def test_fit_rejects_an_indivisible_batch_size_and_suggests_others(command, cli):
    assert "--data.batch_size 3 or 6" in cli(*command("funit", "run", 2, "--trainer.devices=3"), code=1)


def test_killed_rank_ends_the_job(paper, jobs):
    job = jobs.start(paper("funit", "run", 10_000), ranks=2)
    wait_until(lambda: read_logged_rows("run"))
    job.processes[1].kill()
    assert job.wait()[0] != 0


def has_process_group_exited(group_id):
    listing = subprocess.run(["ps", "-o", "stat=", "-g", str(group_id)], capture_output=True, text=True).stdout
    return all(state.startswith("Z") for state in listing.split())


def test_sigterm_stops_all_ranks_that_lightning_launched(command):
    arguments = command("beautygan", "run", 10_000, "--trainer.devices=2", "--data.num_workers=1")
    process = subprocess.Popen([sys.executable, "-m", "lightning_modules", *arguments], start_new_session=True)
    try:
        wait_until(lambda: read_logged_rows("run") or process.poll() is not None)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM
        assert load_checkpoint("run")["global_step"] >= 2
        wait_until(lambda: has_process_group_exited(process.pid))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_fit_on_two_torchrun_nodes_equals_two_local_ranks(paper, jobs):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    arguments = ["-m", "lightning_modules", *paper("stgan", "nodes", 2, "--trainer.num_nodes=2")]
    nodes = [subprocess.Popen([*torchrun, f"--node-rank={node_rank}", *arguments]) for node_rank in (0, 1)]
    try:
        assert [node.wait(TIMEOUT_SECONDS) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    jobs.run(paper("stgan", "ranks", 2), ranks=2)
    assert_same_run("nodes", "ranks")


def fit_with_stock_trainer(_command, *arguments):
    experiment = build_experiment(parse_arguments(list(arguments)))
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_steps=2, logger=False)
    trainer.fit(experiment.model, experiment.data)
    trainer.save_checkpoint("stock/checkpoints/last.ckpt")


def test_stock_ddp_trainer_equals_the_fit_command(paper, jobs):
    jobs.run(paper("stgan", None, 2), ranks=2, function=fit_with_stock_trainer)
    jobs.run(paper("stgan", "command", 2), ranks=2)
    assert_same_run("stock", "command")


def check_collectives_on_rank():
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    layer = torch.nn.BatchNorm2d(2)
    layer.running_mean.fill_(rank)
    collectives.average_batch_norm_statistics(layer)
    assert layer.running_mean.tolist() == [0.5, 0.5]
    collectives.check_replicas(layer.named_parameters(), step=7)
    layer.bias.data[0] = rank * 1e-30
    with pytest.raises(RunError, match="Rank 1 differs from rank 0 in bias at step 7"):
        collectives.check_replicas(layer.named_parameters(), step=7)


def test_collectives_average_statistics_and_name_a_diverged_replica(jobs):
    jobs.run([], ranks=2, function=check_collectives_on_rank)


def run_with_nan_on_rank_1(*arguments):
    compute_losses = FUNIT.generator_losses

    def compute_losses_with_nan(self, batch):
        losses = compute_losses(self, batch)
        if self.global_step == 3 and self.global_rank == 1:
            losses["features"] = losses["features"] * torch.nan
        return losses

    FUNIT.generator_losses = compute_losses_with_nan
    return run_cli(*arguments)


def test_nan_on_one_rank_stops_all_and_reaches_no_checkpoint(command, jobs):
    arguments = command("funit", "run", 9, "--trainer.devices=2", "--checkpoints.every_minutes=0")
    assert "generator/features is nan at step 4" in jobs.run(arguments, 2, code=1, function=run_with_nan_on_rank_1)
    assert load_checkpoint("run")["global_step"] < 4
    assert all(tensor.isfinite().all() for tensor in load_checkpoint("run")["state_dict"].values())


def run_with_slow_cache_on_rank_0(*arguments):
    build_cache = ImageStore._build_cache

    def build_cache_slowly(*args):
        if os.environ["RANK"] == "0":
            time.sleep(12)
        return build_cache(*args)

    ImageStore._build_cache = build_cache_slowly
    strategy = ["--trainer.strategy=DDPStrategy", "--trainer.strategy.timeout=0:00:08"]
    return run_cli(*arguments, *strategy, f"--data.cache_dir=node-{os.environ['RANK']}")


def test_cache_build_may_exceed_the_process_group_timeout(command, jobs):
    jobs.run(command("beautygan", "run", 1, "--trainer.devices=2"), ranks=2, function=run_with_slow_cache_on_rank_0)
    assert load_checkpoint("run")["global_step"] == 1


def run_with_delayed_rank_1(*arguments):
    """Rank 1 finds no run.json, and continues only once rank 0 has written config.yaml."""
    read_record = RunDirectory.read_record
    marker = Path("rank-1-has-read")

    def read_record_and_wait(directory):
        record = read_record(directory)
        marker.touch()
        wait_until(directory.config_file.exists)
        return record

    if os.environ["RANK"] == "1":
        RunDirectory.read_record = read_record_and_wait
    else:
        wait_until(marker.exists)
    return run_cli(*arguments)


def test_delayed_rank_accepts_the_first_files_of_rank_0(command, jobs):
    jobs.run(command("beautygan", "run", 1, "--trainer.devices=2"), ranks=2, function=run_with_delayed_rank_1)
    assert load_checkpoint("run")["global_step"] == 1
