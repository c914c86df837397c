"""What the tests share: tiny command lines, and jobs in real processes."""

import hashlib
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from lightning.pytorch.utilities import rank_zero_only

from lightning_modules.callbacks import validation
from lightning_modules.cli.main import main
from lightning_modules.loggers.metrics_csv import read_rows

PROJECT = Path(__file__).parents[1]
MODELS = ["stgan", "funit", "beautygan"]
DATA_DIRECTORIES = {"stgan": "celeba", "funit": "animal_faces", "beautygan": "mt"}
BASELINES = ["attgan", "stargan", "fewshot_stargan"]
DATA_DIRECTORIES |= {"attgan": "celeba", "stargan": "celeba", "fewshot_stargan": "animal_faces"}
TIMEOUT_SECONDS = 180  # seconds; only a hang takes this long

validation.plot_curves = lambda _: b""  # the charts take half of a tiny run's time, so only their own test draws them

# Forking from a process that has imported everything saves seconds for each rank.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "lightning_modules.cli.commands.test",
        "lightning_modules.variants.retouch_gan",
        "torch._dynamo",
        "wandb",
        "pytest",
        "timm",
    ]
)


def build_fit_command(synthetic_root, name, directory, steps, *options):
    return [
        "fit",
        f"--config=configs/small/{name}.yaml",
        f"--data.root={synthetic_root / DATA_DIRECTORIES[name]}",
        "--data.image_size=32",
        "--data.batch_size=4",
        "--trainer.log_every_n_steps=2",
        f"--trainer.max_steps={steps}",
        "--evaluation.samples=8",
        "--evaluation.judge=small",
        "--evaluation.judge_steps=2",
        *([f"--trainer.default_root_dir={directory}"] if directory else []),
        *([f"--model.vgg_weights={synthetic_root}/random-vgg.pth"] if name == "fewshot_stargan" else []),
        *options,
    ]


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def load_checkpoint(directory, name="last"):
    return torch.load(Path(directory) / "checkpoints" / f"{name}.ckpt", weights_only=True)


def read_logged_rows(directory):
    """metrics.csv without the speed, which differs from run to run, or the scores that any run ends with."""
    rows = read_rows(Path(directory) / "metrics.csv")
    return [{key: value for key, value in row.items() if not key.startswith(("images_per", "val"))} for row in rows]


def assert_same_run(first, second, tolerance=0):
    first = load_checkpoint(first)
    second = load_checkpoint(second)
    assert first["global_step"] == second["global_step"]
    for state in (lambda saved: saved["state_dict"], lambda saved: [o["state"] for o in saved["optimizer_states"]]):
        torch.testing.assert_close(state(first), state(second), rtol=tolerance, atol=tolerance)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _run_rank(function, arguments, environment, directory, log):
    os.setpgid(0, 0)
    os.chdir(directory)
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    rank_zero_only.rank = int(environment.get("RANK", 0))
    torch.set_num_threads(1)
    sys.exit(function(*arguments))


@dataclass
class Job:
    processes: list
    log: Path

    def send_signal(self, number):
        """Signal every rank and its loader workers, as a scheduler does."""
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)

    def wait(self):
        wait_until(lambda: not any(process.is_alive() for process in self.processes))
        return [process.exitcode for process in self.processes]

    def finish(self, code=0):
        assert self.wait() == [code] + [0] * (len(self.processes) - 1), self.log.read_text()
        return self.log.read_text()


class Jobs:
    """Starts each rank as a process of its own, with the environment that torchrun gives it."""

    def __init__(self, directory):
        self.directory = directory
        self.started = []

    def start(self, arguments, ranks=1, function=run_cli, **environment):
        job = Job([], self.directory / f"job-{len(self.started)}.log")
        port = find_free_port()
        if ranks > 1 and function is run_cli:
            arguments = [*arguments, f"--trainer.devices={ranks}"]
        for rank in range(ranks):
            rank_variables = {
                "RANK": rank,
                "LOCAL_RANK": rank,
                "GROUP_RANK": 0,
                "WORLD_SIZE": ranks,
                "LOCAL_WORLD_SIZE": ranks,
            }
            rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "test"}
            variables = {**os.environ, **environment, **(rank_variables | rendezvous if ranks > 1 else {})}
            variables = {key: str(value) for key, value in variables.items()}
            job.processes.append(
                FORKS.Process(target=_run_rank, args=(function, arguments, variables, self.directory, job.log))
            )
            job.processes[-1].start()
        self.started.append(job)
        return job

    def run(self, arguments, ranks=1, code=0, **options):
        return self.start(arguments, ranks, **options).finish(code)

    def kill_all(self):
        for job in self.started:
            job.send_signal(signal.SIGKILL)


def assert_same_batches(first, second):
    for data in (first, second):
        data.setup("test")
    assert first.get_label_masks().keys() == second.get_label_masks().keys()
    for split in ("train", "val", "test"):
        torch.testing.assert_close(first.get_fixed_batch(split, 12), second.get_fixed_batch(split, 12), rtol=0, atol=0)


def copy_rearranged(source, moves):
    """Copy parts of the directory `source` to the paths under ./mine that `moves` gives."""
    for old, new in moves.items():
        target = Path("mine", new)
        target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (source / old).is_dir() else shutil.copy)(source / old, target)
    return Path("mine")


def save_legacy(state, path):
    """Save in the format from before PyTorch 1.6, which most published weight files have."""
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
