"""File locks that exclude other jobs on any node of a cluster.

Each lock is a lease, because a cluster file system may not support flock, or may keep it local to each node (NFS's
`nolock`, Lustre's `localflock`). Where flock exists it is acquired first, because it fails or unblocks immediately.
"""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease, Timeout

from datamodules.utils.errors import DataError

log = logging.getLogger(__name__)

ENOTSUPP = 524  # internal to the Linux kernel, so the errno module lacks it
FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, ENOTSUPP)
LEASE_SECONDS = 60.0  # without a heartbeat for this long, a job on another node is considered dead
HEARTBEAT_SECONDS = 1.0


class LockError(DataError):
    """A lock that cannot be acquired."""


class LockHeldError(LockError):
    """A lock that a running job holds."""


@contextmanager
def acquire_lock(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock for the duration of the block.

    Args:
        path: The lock file. Missing parent directories are created.
        wait: Whether to block while a running job holds the lock.

    Raises:
        LockHeldError: If a running job holds the lock and `wait` is false.
        LockError: If the lock file cannot be created.
    """
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if flock := _acquire_flock(path, wait):
                stack.callback(_release_lock, flock)
            lease = _acquire_lease(path.with_name(f"{path.name}.lease"), wait)
            stack.callback(_release_lock, lease)
        except Timeout:
            raise LockHeldError(f"Another job holds the lock {path}.") from None
        except OSError as error:
            raise LockError(f"Cannot lock {path}: {error.strerror or error}. Choose a writable directory.") from error
        yield


def _release_lock(lock: BaseFileLock) -> None:
    with suppress(OSError):  # the lock ends with this process in any case
        lock.release()


def _acquire_flock(path: Path, wait: bool) -> BaseFileLock | None:
    """Acquire the operating system's lock, which is released if its holder dies. Return None if it is unsupported."""
    lock = FileLock(path, fallback_to_soft=False)  # filelock's fallback never expires for a job on another node
    try:
        lock.acquire(blocking=wait)
    except OSError as error:
        if error.errno in FLOCK_UNSUPPORTED_ERRNOS:
            return None
        raise
    return lock


def _acquire_lease(lease_path: Path, wait: bool) -> BaseFileLock:
    """Acquire a lease: a file whose holder updates its modification time as a heartbeat."""
    lease = SoftFileLease(
        lease_path,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=HEARTBEAT_SECONDS,
        on_compromise=_exit_on_lost_lease,
    )
    with suppress(Timeout):
        lease.acquire(blocking=False)
        return lease
    log.info(f"Another job has locked {lease_path.parent}. If it has died, its lock expires in {LEASE_SECONDS:.0f} s.")
    if wait:
        lease.acquire()
        return lease

    # Only a new heartbeat distinguishes a running holder from a dead one, so this too must poll.
    first_heartbeat = _read_heartbeat(lease_path)

    def has_new_heartbeat() -> bool:
        return _read_heartbeat(lease_path) not in (first_heartbeat, None)

    lease.acquire(timeout=2 * LEASE_SECONDS, cancel_check=has_new_heartbeat)
    return lease


def _read_heartbeat(lease_path: Path) -> int | None:
    """Return the lease's modification time in nanoseconds, or None if it has been released."""
    with suppress(FileNotFoundError), lease_path.open() as file:  # opening bypasses NFS's attribute cache
        return os.fstat(file.fileno()).st_mtime_ns
    return None


def _exit_on_lost_lease(compromise: LeaseCompromise) -> None:
    """Exit without writing anything, even a checkpoint: while this job was suspended, another may have taken over."""
    log.error(
        f"Error: this job has lost its lock, {compromise.lock_file}. If no other job took over, repeat the command."
    )
    os._exit(1)
