"""Timing the training step of a config, as configured and in eager fp32."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from datamodules.synthetic.layouts import WRITERS
from lightning_modules.callbacks.step_timer import TIMINGS_JSON, StepTimer, StepTimings
from lightning_modules.errors import RunError
from lightning_modules.experiments.config.run_config import RunConfig

log = logging.getLogger(__name__)

EAGER_FP32_ARGUMENTS = ["--model.tuned=false", "--trainer.precision=32-true"]


class BenchmarkResult(NamedTuple):
    """The timings as configured, and those of eager fp32 if it ran: it needs more memory."""

    configured: StepTimings
    eager_fp32: StepTimings | None

    @property
    def speedup(self) -> float | None:
        """How many times as fast as eager fp32 the configured run is."""
        return self.eager_fp32.step_seconds / self.configured.step_seconds if self.eager_fp32 else None


def run_benchmark(
    config: RunConfig, seconds: float, profile: bool = False, include_eager_fp32: bool = True
) -> BenchmarkResult:
    """Time `fit` in temporary run directories, in a new process for each execution mode.

    Args:
        config: The run to time. If its files name a `data.root` that does not exist, synthetic data replaces it.
        seconds: How long to measure each mode.
        profile: Also profile the configured mode.
        include_eager_fp32: Also time eager fp32.

    Raises:
        RunError: If the configured run fails.
    """
    arguments = config.sources.to_arguments(exclude=["seconds", "profile"])
    with tempfile.TemporaryDirectory() as temporary_name:
        temporary_directory = Path(temporary_name)
        root = Path(config.data.init_args["root"])
        write_data = WRITERS.get(config.data.class_path.rpartition(".")[2])
        has_own_data = config.sources.overrides.has_option("data.root") or config.data.init_args.get("manifest")
        if write_data and not root.expanduser().exists() and not has_own_data:
            log.info(f"{root} does not exist, so the benchmark uses synthetic data.")
            write_data(temporary_directory / "data")
            arguments.append(f"--data.root={temporary_directory / 'data'}")
            arguments.append(f"--data.cache_dir={temporary_directory / 'cache'}")
        configured = _time_fit("as configured", arguments, temporary_directory / "configured", seconds, profile)
        eager_fp32 = None
        if include_eager_fp32:
            try:
                eager_arguments = arguments + EAGER_FP32_ARGUMENTS
                eager_fp32 = _time_fit("eager fp32", eager_arguments, temporary_directory / "eager", seconds)
            except RunError as error:
                log.info(f"Eager fp32 was not timed. {error}")
    return BenchmarkResult(configured, eager_fp32)


def _time_fit(
    description: str, arguments: list[str], run_directory: Path, seconds: float, profile: bool = False
) -> StepTimings:
    log.info(f"Timing: {description}.")
    timings_file = run_directory / "timings.json"
    timer = {
        "class_path": f"{StepTimer.__module__}.{StepTimer.__name__}",
        "init_args": {
            "output_path": str(timings_file),
            "seconds": seconds,
            "launch_time": time.time(),
            "profile": profile,
        },
    }
    benchmark_arguments = [
        f"--trainer.callbacks+={json.dumps(timer)}",
        f"--trainer.default_root_dir={run_directory}",
        "--trainer.enable_checkpointing=false",
        "--trainer.limit_val_batches=0",
    ]
    command = [sys.executable, "-m", "lightning_modules", "fit", *arguments, *benchmark_arguments]
    process = subprocess.run(command, env=os.environ | {"WANDB_MODE": "offline"}, capture_output=True, text=True)
    if not timings_file.exists():
        raise RunError(f"The run ended before a step was timed.\n{process.stderr.strip()}")
    timings = TIMINGS_JSON.validate_json(timings_file.read_bytes())
    if profile and timings.profile is None:
        raise RunError("The run ended before a step was profiled. Raise --trainer.max_steps, or reduce --seconds.")
    return timings
