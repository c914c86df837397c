"""Jobs under SLURM and torchrun."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support import TIMEOUT_SECONDS, find_free_port, load_checkpoint, read_logged_rows, wait_until

SCORING_OPTIONS = ["--evaluation={judge: small, backbone: null}", "--output=scores"]


def build_slurm_env(task_count, **variables):
    """Return the environment variables of a job's first task."""
    job = {"JOB_ID": 7, "JOB_NAME": "gan", "NTASKS": task_count, "NNODES": 1}
    first_task = {"PROCID": 0, "LOCALID": 0, "NODEID": 0}
    return {f"SLURM_{name}": str(value) for name, value in (job | first_task | variables).items()}


def test_fit_in_a_single_slurm_task_starts_a_rank_for_each_device(command):
    arguments = command("beautygan", "run", 1, "--trainer.devices=2", "--trainer.limit_val_batches=0")
    environment = os.environ | build_slurm_env(1) | {"MASTER_PORT": str(find_free_port())}
    job = subprocess.run(
        [sys.executable, "-m", "lightning_modules", *arguments], env=environment, capture_output=True, text=True
    )
    assert job.returncode == 0, job.stderr
    assert "Starting with 2 processes" in job.stderr


@pytest.mark.parametrize(
    ("variables", "option", "expected"),
    [
        (build_slurm_env(2, STEP_NUM_TASKS=2, NTASKS_PER_NODE=2), "devices=1", "SLURM started 2 processes"),
        (build_slurm_env(2, STEP_NUM_TASKS=2, NTASKS_PER_NODE=2), "devices=4", "trainer.devices is 4"),
        (build_slurm_env(2, STEP_NUM_TASKS=2, NTASKS_PER_NODE=1, NNODES=2), "devices=2", "trainer.num_nodes is 1"),
        (build_slurm_env(2, STEP_NUM_TASKS=2), "devices=2", "--ntasks-per-node, not --ntasks"),
        (build_slurm_env(2, NTASKS_PER_NODE=1, NNODES=2), "num_nodes=2", "SLURM started 1 process,"),
        ({"TORCHELASTIC_RUN_ID": "7", "WORLD_SIZE": "2", "RANK": "0"}, "devices=1", "torchrun started 2 processes"),
    ],
)
def test_fit_rejects_a_process_count_that_does_not_match_the_devices(variables, option, expected, command, cli):
    os.environ.update(variables)
    assert expected in cli(*command("beautygan", "run", 1, f"--trainer.{option}"), code=2)


def test_torchrun_watchdog_saves_and_stops_when_sigusr1_kills_torchrun(command):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={find_free_port()}", "-m", "lightning_modules"]
    with Path("log").open("w") as log:
        job = subprocess.Popen([*torchrun, *command("beautygan", "run", 10_000)], stderr=log)
    wait_until(lambda: read_logged_rows("run") or job.poll() is not None)
    rank_pid = int(subprocess.check_output(["pgrep", "-P", str(job.pid)]))
    try:
        job.send_signal(signal.SIGUSR1)
        assert job.wait() == -signal.SIGUSR1
        wait_until(lambda: "Stopped at step" in Path("log").read_text())
        assert load_checkpoint("run")["global_step"] >= 2
    finally:
        with suppress(ProcessLookupError):
            os.killpg(rank_pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "variables", [build_slurm_env(4), build_slurm_env(2, NTASKS_PER_NODE=2)], ids=["ntasks", "ntasks-per-node"]
)
def test_scoring_under_sbatch_without_srun_starts_its_own_ranks(variables, trained):
    arguments = ["validate", f"--ckpt_path={trained('beautygan')}/checkpoints/last.ckpt", "--trainer.devices=2"]
    environment = os.environ | variables | {"MASTER_PORT": str(find_free_port())}
    command = [sys.executable, "-m", "lightning_modules", *arguments, *SCORING_OPTIONS]
    job = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert job.returncode == 0, job.stderr
    assert Path("scores/validation.json").exists()


def test_scoring_rejects_more_tasks_than_devices(trained, cli):
    path = trained("beautygan") / "checkpoints/last.ckpt"
    os.environ.update(build_slurm_env(2, STEP_NUM_TASKS=2, NTASKS_PER_NODE=2))
    assert "SLURM started 2 processes" in cli("test", f"--ckpt_path={path}", *SCORING_OPTIONS, code=2)


def test_fit_joins_the_ranks_of_srun_under_salloc(command, jobs):
    arguments = command("beautygan", "run", 1, "--trainer.devices=2", "--trainer.limit_val_batches=0")
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": find_free_port()}
    job_step = {"JOB_NAME": "interactive", "STEP_NUM_TASKS": 2, "NTASKS_PER_NODE": 2}
    tasks = [
        jobs.start(arguments, **build_slurm_env(2, PROCID=rank, LOCALID=rank, **job_step), **address)
        for rank in range(2)
    ]
    outputs = [task.finish() for task in tasks]
    assert "".join(outputs).count("Finished at step 1") == 1


def test_fit_in_an_interactive_srun_shell_is_one_process(command, cli):
    os.environ.update(build_slurm_env(4, JOB_NAME="bash", STEP_NUM_TASKS=4, PTY_PORT=1234))
    assert "Finished at step 1" in cli(*command("beautygan", "run", 1, "--trainer.limit_val_batches=0"))
