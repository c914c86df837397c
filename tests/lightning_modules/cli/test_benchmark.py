"""The `benchmark` command, and `make gpu-report`."""

import re
import sys
from pathlib import Path

import pytest

from lightning_modules.callbacks.step_timer import StepTimings
from lightning_modules.cli import gpu_report
from lightning_modules.cli.messages import OUT_OF_MEMORY_MESSAGE
from lightning_modules.errors import RunError
from lightning_modules.experiments import benchmarking
from lightning_modules.training.acceleration import profiling


def parse_row(output, title):
    cells = output.partition(title)[2].splitlines()[0]
    return [float(number.replace(",", "")) for number in re.findall(r"[\d,.]+", cells)]


def test_benchmark_reports_both_modes_and_a_profile_and_leaves_no_files(cli, synthetic_root):
    options = [f"--data.root={synthetic_root}/mt", "--data.image_size=32", "--seconds", "0.3", "--profile=true"]
    output = cli("benchmark", "--config=configs/small/beautygan.yaml", *options)
    assert len(parse_row(output, "Peak memory")) == len(parse_row(output, "Waiting for data")) == 2
    expected_throughput = [2 * steps for steps in parse_row(output, "Steps per second")]
    assert parse_row(output, "Images per second") == pytest.approx(expected_throughput, rel=0.05)
    shares = [parse_row(output, f"| {kind} ")[1] for kind in profiling.KINDS]
    assert sum(shares) == pytest.approx(100, abs=0.5)
    assert parse_row(output, "| Convolution")[0] > 0
    assert parse_row(output, "| Optimizer")[0] > 0
    assert output.count(" * ") == 1 + profiling.SLOWEST_CONVOLUTION_COUNT
    assert not list(Path().iterdir())


@pytest.fixture
def timed_arguments(monkeypatch):
    """The arguments of each mocked `fit`. A step takes 0.25 s, or 1 s in eager fp32, where FUNIT runs out of memory."""
    calls = []

    def time_fit(_description, arguments, _directory, _seconds, profile=False):
        calls.append(arguments)
        is_eager = "--model.tuned=false" in arguments
        if is_eager and any(argument.endswith("configs/funit.yaml") for argument in arguments):
            raise RunError(OUT_OF_MEMORY_MESSAGE)
        return StepTimings(
            device_name="A GPU",
            execution_mode="Execution mode: compiled.",
            step_seconds=1 if is_eager else 0.25,
            images_per_step=64,
            data_wait_fraction=0,
            peak_memory_bytes=2**31,
            startup_seconds=5,
            max_steps=400,
            profile=profiling.StepProfile({profiling.CONVOLUTION: 0.25}, 1234, []) if profile else None,
        )

    monkeypatch.setattr(benchmarking, "_time_fit", time_fit)
    return calls


def test_benchmark_reports_the_configured_mode_if_eager_fp32_runs_out_of_memory(timed_arguments, cli):
    output = cli("benchmark", "--config=configs/funit.yaml", "--data.root=.")
    assert re.search(r"Step time +250.0 ms +–", output)
    assert "ran out of memory" in output


def test_benchmark_uses_synthetic_data_despite_root_in_another_argument(timed_arguments, cli, monkeypatch):
    monkeypatch.setattr(benchmarking, "WRITERS", {"CelebA": Path.mkdir})
    cli("benchmark", "--config=configs/small/stgan.yaml", "--trainer.default_root_dir=run")
    assert any(argument.startswith("--data.root=") for argument in timed_arguments[0])


def test_gpu_report_prints_a_markdown_table_and_the_profiles(timed_arguments, capsys, monkeypatch):
    monkeypatch.setattr(gpu_report, "BYTES_PER_PARALLEL_RUN", 2**60)
    gpu_report.print_gpu_report(["--data.root=."])
    rows = capsys.readouterr().out.splitlines()
    assert rows[2] == "| STGAN | 250.0 ms | 256.0 | 2.0 GiB | 0:01:40 | 4.0× |"
    assert rows[3] == "| FUNIT | 250.0 ms | 256.0 | 2.0 GiB | 0:01:40 | – |"
    assert rows[10].startswith("| GlazeGAN")
    assert sum("1,234 kernels" in row for row in rows) == 9


def test_gpu_report_compile_script_runs_only_the_configured_mode(timed_arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["-c", "--config=configs/stgan.yaml", "--data.root=."])
    exec(gpu_report.COMPILE_SCRIPT, {})
    (arguments,) = timed_arguments
    assert "--model.tuned=false" not in arguments
