"""The entry point, and `--help`."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import load_checkpoint, run_cli

from lightning_modules.experiments.config.validation import UNSUPPORTED_TRAINER_OPTIONS


def test_help_does_not_import_torch():
    arguments = [sys.executable, "-X", "importtime", "-m", "lightning_modules", "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "fit" in process.stdout
    assert "torch" not in process.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_option"),
    [
        ("fit --help", "--trainer.max_steps"),
        ("test --help", "--evaluation.samples"),
        ("predict --help", "--remove_makeup"),
        ("fit --model.help FUNIT", "--model.r1_weight"),
    ],
)
def test_help_is_short_and_lists_no_unsupported_option(arguments, expected_option, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    with pytest.raises(SystemExit, match="0"):
        sys.exit(run_cli(*arguments.split()))  # a parser exits by itself, and a stored page returns
    output = capsys.readouterr().out
    assert expected_option in output
    assert len(output.splitlines()) < 60
    assert [name for name in UNSUPPORTED_TRAINER_OPTIONS if name in output] == []


def test_commands_ignore_same_named_modules_in_the_working_directory(command):
    for name in ("networks", "losses", "datamodules"):
        Path(f"{name}.py").write_text("raise SystemExit('shadowed')")
    arguments = command("stgan", "run", 1, "--trainer.limit_val_batches=0")
    subprocess.run([sys.executable, "-m", "lightning_modules", *arguments], check=True)
    assert load_checkpoint("run")["global_step"] == 1


def test_command_enables_garbage_collection_and_exits_without_a_leak_report():
    script = "import gc; from lightning_modules.cli.main import main; main(['compare', 'none']); print(gc.isenabled())"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["True"]
    assert "leaked" not in process.stderr
