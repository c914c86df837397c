"""configs/slurm.sbatch, with stand-ins for srun and scontrol."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import PROJECT

SAVED_ON_USR1, SAVED_ON_TERM = 128 + signal.SIGUSR1, 128 + signal.SIGTERM
PREEMPTED = "2026-03-01T12:00:00"


def run_batch_script(status, state="RUNNING", preempt_time="None", **variables):
    """The calls that slurm.sbatch makes. `scontrol show job` answers as SLURM 22.05 does, with fewer fields."""
    job = f"JobId=7 JobName=gan JobState={state} Reason=None PreemptEligibleTime={PREEMPTED} PreemptTime={preempt_time}"
    for name, rest in {"srun": f"exit {status}", "scontrol": f"echo '{job} SuspendTime=None'"}.items():
        Path(name).write_text(f'#!/bin/sh\necho {name} "$@" >> calls\n{rest}\n')
        Path(name).chmod(0o755)
    variables |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_NTASKS_PER_NODE": "8"}
    variables |= {"SLURM_CPUS_PER_TASK": "5", "PATH": f"{Path.cwd()}{os.pathsep}{os.defpath}"}
    assert subprocess.run(["bash", PROJECT / "configs/slurm.sbatch"], env=variables).returncode == status
    return Path("calls").read_text().splitlines()


@pytest.mark.parametrize(
    ("status", "state", "preempt_time", "requeued"),
    [
        pytest.param(SAVED_ON_USR1, "RUNNING", "None", True, id="time limit"),
        pytest.param(SAVED_ON_TERM, "RUNNING", PREEMPTED, True, id="grace time"),
        pytest.param(128 + signal.SIGKILL, "RUNNING", PREEMPTED, True, id="grace time while starting"),
        pytest.param(0, "RUNNING", PREEMPTED, False, id="finished in its grace time"),
        pytest.param(SAVED_ON_TERM, "COMPLETING", PREEMPTED, False, id="requeued by SLURM"),
        pytest.param(SAVED_ON_TERM, "COMPLETING", "None", False, id="cancelled"),
        pytest.param(1, "RUNNING", "None", False, id="failed"),
    ],
)
def test_batch_script_requeues_on_time_limit_or_preemption(status, state, preempt_time, requeued):
    assert ("scontrol requeue 7" in run_batch_script(status, state, preempt_time)) == requeued


def test_batch_script_requeues_only_its_own_array_task():
    assert run_batch_script(SAVED_ON_USR1, SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="3")[-1].endswith("requeue 7_3")


def test_batch_script_passes_cpus_per_task_to_srun():
    assert "--cpus-per-task 5 " in run_batch_script(0)[0]
