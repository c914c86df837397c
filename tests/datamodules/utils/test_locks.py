"""Locks on file systems whose flock is unsupported, or local to each node."""

import errno
import fcntl
import os
import signal
import socket
import time
from pathlib import Path

import pytest
from support import run_cli, wait_until

from datamodules.utils import locks

LOCK_PATH = Path("run/.lock")
# Marker files that synchronize a test with the job that holds the lock
ACQUIRED = Path("acquired")
RELEASE_REQUESTED = Path("release-requested")
FINISHED = Path("finished")


def disable_flock(set_attribute, error_number=errno.ENOSYS, lease_seconds=60.0):
    def raise_unsupported(*_):
        raise OSError(error_number, os.strerror(error_number))

    set_attribute(fcntl, "flock", raise_unsupported)
    set_attribute(locks, "LEASE_SECONDS", lease_seconds)
    set_attribute(locks, "HEARTBEAT_SECONDS", 0.05)


def run_holder_without_flock(lease_seconds):
    disable_flock(setattr, lease_seconds=lease_seconds)
    socket.gethostname = lambda: "another-node"
    with locks.acquire_lock(LOCK_PATH):
        ACQUIRED.touch()
        wait_until(RELEASE_REQUESTED.exists)
        time.sleep(0.2)
        FINISHED.touch()


def run_holder_with_node_local_flock():
    fcntl.flock = lambda *_: None
    socket.gethostname = lambda: "another-node"
    locks.HEARTBEAT_SECONDS = 0.05
    with locks.acquire_lock(LOCK_PATH):
        ACQUIRED.touch()
        wait_until(RELEASE_REQUESTED.exists)


@pytest.fixture
def start_holder(jobs, monkeypatch):
    """start_holder(lease_seconds) returns a job that holds the lock, as if on another node and without flock."""

    def start_job(lease_seconds=60.0):
        disable_flock(monkeypatch.setattr, lease_seconds=lease_seconds)
        job = jobs.start([lease_seconds], function=run_holder_without_flock)
        wait_until(ACQUIRED.exists)
        return job

    return start_job


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_lock_is_exclusive_without_flock(error_number, monkeypatch):
    disable_flock(monkeypatch.setattr, error_number)
    for _ in range(2):
        with (
            locks.acquire_lock(LOCK_PATH),
            pytest.raises(locks.LockHeldError),
            locks.acquire_lock(LOCK_PATH, wait=False),
        ):
            pass


def test_lock_of_running_job_rejects_fit_and_blocks_waiter(start_holder, command, cli):
    job = start_holder()
    assert "Another job is running" in cli(*command("beautygan", "run", 1), code=1)
    RELEASE_REQUESTED.touch()
    with locks.acquire_lock(LOCK_PATH):
        assert FINISHED.exists()
    job.finish()


def test_lock_of_dead_job_on_another_node_expires(start_holder, command):
    job = start_holder(lease_seconds=0.5)
    job.send_signal(signal.SIGKILL)
    job.wait()
    assert run_cli(*command("beautygan", "run", 1, "--trainer.limit_val_batches=0")) == 0


def test_lock_holder_exits_if_its_lease_is_taken_while_it_is_suspended(start_holder):
    job = start_holder(lease_seconds=0.5)
    job.send_signal(signal.SIGSTOP)
    with locks.acquire_lock(LOCK_PATH, wait=False):
        job.send_signal(signal.SIGCONT)
        assert "lost its lock" in job.finish(code=1)


def test_lock_error_names_path_and_cause():
    LOCK_PATH.parent.touch()
    with pytest.raises(locks.LockError, match=r"run/\.lock: File exists"), locks.acquire_lock(LOCK_PATH):
        pass


def test_lock_excludes_another_node_on_a_nolock_mount(jobs):
    job = jobs.start([], function=run_holder_with_node_local_flock)
    wait_until(ACQUIRED.exists)
    with pytest.raises(locks.LockHeldError), locks.acquire_lock(LOCK_PATH, wait=False):
        pass
    RELEASE_REQUESTED.touch()
    job.finish()
