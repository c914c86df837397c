"""The `demo` command."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from datamodules.synthetic import layouts
from datamodules.utils.extras import get_install_command
from lightning_modules.checkpointing.loading import load_model
from lightning_modules.cli.parser import parse_function_arguments
from lightning_modules.demo import ground_truth
from lightning_modules.demo.poster import TITLES, draw_poster
from lightning_modules.errors import RunError
from lightning_modules.experiments.config.sources import PROJECT_ROOT
from lightning_modules.experiments.run_directory import RunDirectory
from lightning_modules.loggers.metrics_csv import read_rows

log = logging.getLogger(__name__)


class DemoRun(NamedTuple):
    """One of the demo's three runs.

    Attributes:
        data_name: Its directory under data/.
        write_data: Writes its synthetic data set to a directory.
        default_steps: Enough steps for good results.
        evaluate_model: Compares the trained model's outputs with the ground truth.
        extra_arguments: More arguments for `fit`.
    """

    data_name: str
    write_data: Callable[[Path], None]
    default_steps: int
    evaluate_model: Callable[[Any], ground_truth.DemoResult]
    extra_arguments: tuple[str, ...] = ()


# Synthetic species are so easy to tell apart that the classifier which real images need would only add noise.
FUNIT_ARGUMENTS = ("--model.class_weight=0", "--model.reconstruction_weight=30", "--model.feature_weight=4")
# By the name of their config in configs/small/
DEMO_RUNS = {
    "stgan": DemoRun("celeba", layouts.write_celeba, 2200, ground_truth.edit_attributes),
    "funit": DemoRun("animal_faces", layouts.write_animal_faces, 3000, ground_truth.translate_species, FUNIT_ARGUMENTS),
    "beautygan": DemoRun("mt", layouts.write_mt, 1200, ground_truth.transfer_makeup, ("--data.faces=false",)),
}


def run_command(arguments: list[str]) -> None:
    """Parse the options of `run_demo`, and call it."""
    run_demo(**parse_function_arguments("demo", run_demo, arguments))


def run_demo(output: str = "runs/demo", steps: int | None = None) -> None:
    """Generate synthetic data, train three small models on it, and compare them with the ground truth.

    Args:
        output: The directory for the synthetic data, the three runs and demo.png.
        steps: Train each model for this many steps, instead of enough for good results.
    """
    directory = Path(output).expanduser()
    data_directory = directory / "data"
    log.info(f"Generating synthetic faces and animals in {data_directory}.")
    for run in DEMO_RUNS.values():
        _ensure_data(run.write_data, data_directory / run.data_name)
    _train_in_parallel(directory, {name: steps or run.default_steps for name, run in DEMO_RUNS.items()})

    checkpoints = {name: RunDirectory(directory / name).checkpoints.last for name in DEMO_RUNS}
    results = {name: run.evaluate_model(load_model(checkpoints[name])) for name, run in DEMO_RUNS.items()}
    _print_errors(results)
    poster_file = directory / "demo.png"
    draw_poster(results).save(poster_file)
    print(f"See {poster_file}. To try a model in your browser, on the images in {data_directory}:")
    print(f"  {sys.executable} -m {get_install_command('serve')}")
    print(f"  {sys.executable} -m lightning_modules serve --ckpt_path {checkpoints['stgan']}")


def _ensure_data(write_data: Callable[[Path], None], root: Path) -> None:
    """Write a data set atomically, unless it exists."""
    if not root.exists():
        partial_directory = root.with_name(f".{root.name}.partial")
        shutil.rmtree(partial_directory, ignore_errors=True)
        write_data(partial_directory)
        partial_directory.rename(root)


def _train_in_parallel(directory: Path, steps_by_run: dict[str, int]) -> None:
    """Networks this narrow gain little from a second thread, so each run gets a process instead."""
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    log.info("Training all three models.")
    with ThreadPoolExecutor(len(steps_by_run)) as pool, Progress(*columns, console=Console(stderr=True)) as progress:
        futures = {
            name: pool.submit(_fit_in_subprocess, directory, name, steps) for name, steps in steps_by_run.items()
        }
        task_ids = {name: progress.add_task(name, total=steps) for name, steps in steps_by_run.items()}
        while wait(futures.values(), timeout=2).not_done:
            for name, task_id in task_ids.items():
                if rows := read_rows(RunDirectory(directory / name).metrics_file):
                    progress.update(task_id, completed=int(rows[-1]["step"]))
        for name, future in futures.items():
            future.result()
            progress.update(task_ids[name], completed=steps_by_run[name])


def _fit_in_subprocess(directory: Path, name: str, steps: int) -> None:
    options = {
        "config": PROJECT_ROOT / "configs" / "small" / f"{name}.yaml",
        "data.root": directory / "data" / DEMO_RUNS[name].data_name,
        "trainer.default_root_dir": directory / name,
        "trainer.max_steps": steps,
        "trainer.enable_progress_bar": "false",
        "evaluation.judge": "small",  # so that `test` needs no download either
    }
    arguments = [*(f"--{option}={value}" for option, value in options.items()), *DEMO_RUNS[name].extra_arguments]
    thread_count = max(1, torch.get_num_threads() // len(DEMO_RUNS))
    process = subprocess.run(
        [sys.executable, "-m", "lightning_modules", "fit", *arguments],
        env=os.environ | {"OMP_NUM_THREADS": str(thread_count), "WANDB_MODE": "offline"},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RunError(f"Training {name} did not finish.\n{process.stderr.strip()}")


def _print_errors(results: dict[str, ground_truth.DemoResult]) -> None:
    table = Table("Model", "Error", "Copying the input", "Ratio", title="Error on new images, in 8-bit levels")
    for name, result in results.items():
        error = result.compute_error(result.outputs)
        copy_error = result.compute_error(result.inputs)
        table.add_row(TITLES[name].partition(":")[0], f"{error:.1f}", f"{copy_error:.1f}", f"{error / copy_error:.2f}")
    Console().print(table)
