"""Matching the processes that SLURM or torchrun started to `trainer.devices`."""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from lightning_modules.errors import UsageError

PARENT_POLL_SECONDS = 0.2


def add_cluster_environment(plugins: list[Any]) -> list[Any]:
    """Return `plugins` with the right ClusterEnvironment for a SLURM job, unless they include one.

    Lightning assumes that srun started the ranks of any SLURM job, but a single task must start them itself.

    Raises:
        UsageError: If srun started several tasks without --ntasks-per-node.
    """
    if not _is_slurm_job() or any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        return plugins
    task_count = _count_slurm_tasks()
    if task_count == 1:
        return [*plugins, LightningEnvironment()]
    if "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise UsageError(f"srun started {task_count} tasks. Request them with --ntasks-per-node, not --ntasks.")
    return [*plugins, SLURMEnvironment(auto_requeue=False)]  # Lightning does not detect it under salloc


def check_process_count(strategy: object, node_count: int) -> None:
    """Raise UsageError unless torchrun or srun started one process for each device of `strategy` on each node.

    With too few processes, training hangs or leaves devices idle. With too many, each trains alone.
    """
    device_count = getattr(strategy, "num_processes", 1)
    if TorchElasticEnvironment.detect():
        launcher = "torchrun"
        launcher_option = "torchrun --nproc-per-node"
        process_count = int(os.environ["WORLD_SIZE"])
        processes_per_node = device_count
    elif _is_slurm_job() and not _can_launch_own_ranks(strategy, node_count):
        launcher = "SLURM"
        launcher_option = "srun --ntasks-per-node"
        process_count = _count_slurm_tasks()
        processes_per_node = int(os.environ.get("SLURM_NTASKS_PER_NODE", device_count))
    else:
        return
    if process_count != device_count * node_count or processes_per_node != device_count:
        noun = "processes" if process_count > 1 else "process"
        raise UsageError(
            f"{launcher} started {process_count} {noun}, but trainer.devices is {device_count} and trainer.num_nodes "
            f"is {node_count}.\nStart one for each device: set {launcher_option} and --trainer.devices to the same "
            "number, and --trainer.num_nodes to the number of nodes."
        )


class TorchrunWatchdog(Callback):
    """Saves and stops when torchrun dies. By default SIGUSR1 kills torchrun, and its ranks would keep training."""

    def __init__(self) -> None:
        self._parent_pid = os.getppid()
        self._cancel_watch = threading.Event()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if TorchElasticEnvironment.detect():
            self._cancel_watch = watch_parent_process(self._parent_pid, lambda: os.kill(os.getpid(), signal.SIGTERM))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._cancel_watch.set()  # SIGTERM will soon be fatal again, and W&B has yet to close


def watch_parent_process(parent_pid: int, on_exit: Callable[[], None]) -> threading.Event:
    """Call `on_exit` from a thread once the parent process has died.

    Returns:
        An event that cancels the watch when it is set.
    """
    canceled = threading.Event()

    def poll_parent() -> None:
        while not canceled.wait(PARENT_POLL_SECONDS):
            if os.getppid() != parent_pid:
                on_exit()
                return

    threading.Thread(target=poll_parent, daemon=True).start()
    return canceled


def _is_slurm_job() -> bool:
    has_slurm_variables = "SLURM_NTASKS" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ
    return has_slurm_variables and not TorchElasticEnvironment.detect()


def _count_slurm_tasks() -> int:
    """Return the number of tasks that srun started. SLURM_NTASKS is only the number that the job requested."""
    is_interactive_shell = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_JOB_NAME") == "bash"
    return 1 if is_interactive_shell else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def _can_launch_own_ranks(strategy: object, node_count: int) -> bool:
    """A single process can start the ranks of its own node. With several nodes, the user must set NODE_RANK."""
    environment = getattr(strategy, "cluster_environment", None)
    return isinstance(environment, LightningEnvironment) and (node_count == 1 or "NODE_RANK" in os.environ)
