"""The `benchmark` command."""

from datetime import timedelta

from rich import box
from rich.console import Console
from rich.table import Column, Table

from lightning_modules.callbacks.step_timer import StepTimings
from lightning_modules.cli.help import MAX_LINE_WIDTH
from lightning_modules.cli.parser import prepare_config_parser
from lightning_modules.experiments.benchmarking import run_benchmark
from lightning_modules.experiments.config.loading import parse_training_config
from lightning_modules.experiments.config.run_config import RunConfig
from lightning_modules.training.acceleration.profiling import StepProfile

MISSING_VALUE = "–"


def run_command(arguments: list[str]) -> None:
    """Time a config, and print the results beside those of eager fp32."""
    result = run_benchmark(*parse_arguments(arguments))
    eager_cells = format_timings(result.eager_fp32) if result.eager_fp32 else {}
    table = Table(result.configured.device_name, "As configured", "Eager fp32", box=None)
    for title, cell in format_timings(result.configured).items():
        table.add_row(title, cell, eager_cells.get(title, MISSING_VALUE))
    Console(highlight=False).print(table)
    print(result.configured.execution_mode)
    if result.speedup:
        print(f"It runs at {result.speedup:.2f}× the speed of eager fp32.")
    if result.configured.profile:
        print_profile(result.configured.profile)


def parse_arguments(arguments: list[str]) -> tuple[RunConfig, float, bool]:
    """Return the config to time, `--seconds` and `--profile`."""
    parser, sources = prepare_config_parser("benchmark", arguments)
    parser.add_argument("--seconds", type=float, default=20, help="How long to time each execution mode.")
    parser.add_argument("--profile", type=bool, default=False, help="Also print where the time of a step goes.")
    config, options = parse_training_config(parser, sources)
    return config, options.seconds, options.profile


def format_timings(timings: StepTimings) -> dict[str, str]:
    """Return the table cells of one run, by title."""
    peak_bytes = timings.peak_memory_bytes
    return {
        "Step time": f"{timings.step_seconds * 1000:,.1f} ms",
        "Steps per second": f"{1 / timings.step_seconds:.3g}",
        "Images per second": f"{timings.images_per_step / timings.step_seconds:,.1f}",
        "Peak memory": f"{peak_bytes / 2**30:.1f} GiB" if peak_bytes else MISSING_VALUE,
        "Time to the first step": f"{timings.startup_seconds:.0f} s",
        "Waiting for data": f"{timings.data_wait_fraction:.1%}",
        "Total training time": str(timedelta(seconds=round(max(0, timings.max_steps) * timings.step_seconds))),
    }


def print_profile(profile: StepProfile) -> None:
    """Print the time by kind, the kernel count and the slowest convolutions, as Markdown."""
    step_seconds = sum(profile.seconds_by_kind.values())
    kinds = _create_table(["Kind"], ["ms", "Share"])
    for kind, seconds in profile.seconds_by_kind.items():
        kinds.add_row(kind, f"{seconds * 1000:,.2f}", f"{seconds / step_seconds:.1%}")
    convolutions = _create_table(["Input * weight, stride", "Pass"], ["Calls", "ms", "GFLOP", "GFLOP/s"])
    for convolution in profile.convolutions:
        gigaflop = convolution.flop / 1e9
        rate = f"{gigaflop / convolution.seconds:,.0f}" if convolution.seconds else MISSING_VALUE
        figures = [f"{convolution.call_count:.3g}", f"{convolution.seconds * 1000:,.2f}", f"{gigaflop:,.2f}", rate]
        convolutions.add_row(convolution.shape, convolution.direction, *figures)
    console = Console(highlight=False, width=MAX_LINE_WIDTH)
    console.print(f"\nA profiled step takes {step_seconds * 1000:,.1f} ms, in {profile.kernel_count:,} kernels.")
    console.print(kinds, "The slowest convolutions, with all their calls in a step:", convolutions)


def _create_table(text_titles: list[str], number_titles: list[str]) -> Table:
    return Table(*text_titles, *(Column(title, justify="right") for title in number_titles), box=box.MARKDOWN)
