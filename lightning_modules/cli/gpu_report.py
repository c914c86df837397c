"""The benchmarks of `make gpu-report`: the papers' configs and the fast ones, as a Markdown table for docs/speed.md."""

import logging
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from lightning_modules.cli.commands import benchmark
from lightning_modules.cli.messages import run_with_error_reporting
from lightning_modules.experiments.benchmarking import BenchmarkResult, run_benchmark

log = logging.getLogger(__package__)  # its own name is __main__

CONFIGS = {
    "STGAN": "configs/stgan.yaml",
    "FUNIT": "configs/funit.yaml",
    "BeautyGAN": "configs/beautygan.yaml",
    "CycleGAN": "configs/cyclegan.yaml",
    "UNIT": "configs/unit.yaml",
    "MUNIT": "configs/munit.yaml",
    "BrushGAN": "configs/fast/stgan.yaml",
    "CollageGAN": "configs/fast/funit.yaml",
    "GlazeGAN": "configs/fast/beautygan.yaml",
}
COLUMNS = ("Step time", "Images per second", "Peak memory", "Total training time")
BENCHMARK_SECONDS = 10
# With less GPU memory each, parallel runs would compete for it, and so compile for the wrong micro-batch size.
BYTES_PER_PARALLEL_RUN = 12 * 2**30
MIN_PARALLEL_RUNS = 3  # FUNIT alone needs the memory of two
COMPILE_SCRIPT = "import sys; from lightning_modules.cli import gpu_report; gpu_report.fill_compile_cache(sys.argv[1:])"


def print_gpu_report(arguments: list[str]) -> None:
    """Benchmark each of CONFIGS with the additional `arguments`, and print the table and each profile."""
    arguments_by_model = {
        name: [f"--config={path}", f"--seconds={BENCHMARK_SECONDS}", *arguments] for name, path in CONFIGS.items()
    }
    gpu_bytes = torch.cuda.get_device_properties().total_memory if torch.cuda.is_available() else 0
    parallel_run_count = gpu_bytes // BYTES_PER_PARALLEL_RUN
    if parallel_run_count >= MIN_PARALLEL_RUNS:
        log.info(f"Compiling {parallel_run_count} models at a time, which takes minutes.")
        with ThreadPoolExecutor(parallel_run_count) as executor:
            for model_arguments in arguments_by_model.values():  # what fails here fails again below, and is reported
                executor.submit(subprocess.run, [sys.executable, "-c", COMPILE_SCRIPT, *model_arguments])
    results = {}
    for name, model_arguments in arguments_by_model.items():
        log.info(f"{name}:")
        results[name] = run_benchmark(*benchmark.parse_arguments(["--profile=true", *model_arguments]))
    print(_format_table(results))
    for name, result in results.items():
        if result.configured.profile:
            print(f"\n### {name}")
            benchmark.print_profile(result.configured.profile)


def fill_compile_cache(arguments: list[str]) -> None:
    """Run the configured half of a benchmark, only for the graphs that it compiles."""
    run_benchmark(*benchmark.parse_arguments(arguments), include_eager_fp32=False)


def _format_table(results: dict[str, BenchmarkResult]) -> str:
    device_name = next(iter(results.values())).configured.device_name
    header = [f"{device_name}, torch {torch.__version__}", *COLUMNS, "Speedup over eager fp32"]
    lines = [_format_row(header), "|---" * len(header) + "|"]
    for name, result in results.items():
        cells = benchmark.format_timings(result.configured)
        speedup = f"{result.speedup:.1f}×" if result.speedup else benchmark.MISSING_VALUE
        lines.append(_format_row([name, *(cells[column] for column in COLUMNS), speedup]))
    notes = [f"- {name}: {result.configured.execution_mode}" for name, result in results.items()]
    return "\n".join([*lines, "", *notes])


def _format_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(run_with_error_reporting(lambda: print_gpu_report(sys.argv[1:])))
