"""Validation during `fit`."""

import resource
import signal
from pathlib import Path

import pytest
from support import load_checkpoint, read_logged_rows, run_cli

from lightning_modules.evaluation.classifiers import cnn
from lightning_modules.tasks.few_shot.evaluator import FewShotEvaluator


def test_validation_survives_a_full_cache_disk(command, cli, monkeypatch):
    write_checkpoint = cnn.write_checkpoint

    def write_with_size_limit(*arguments):
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        original_handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, original_limits[1]))
        try:
            write_checkpoint(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
            signal.signal(signal.SIGXFSZ, original_handler)

    monkeypatch.setattr(cnn, "write_checkpoint", write_with_size_limit)
    cli(*command("funit", "run", 2, "--data.cache_dir=cache"))
    assert not list(Path("cache/judges").glob("*.pt"))
    assert load_checkpoint("run", "best")["global_step"] == 2


def test_validation_starts_only_after_the_first_checkpoint(command, monkeypatch):
    monkeypatch.setattr(FewShotEvaluator, "summarise", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_cli(*command("funit", "run", 9, "--trainer.val_check_interval=2"))
    assert load_checkpoint("run")["global_step"] == 2


@pytest.mark.parametrize("stop_step", [2, 3])
def test_validation_keeps_its_steps_across_a_resume(stop_step, command, cli):
    options = ["--trainer.val_check_interval=2", "--trainer.log_every_n_steps=1"]
    cli(*command("funit", "run", stop_step, *options))
    cli(*command("funit", "run", 7, *options))
    cli(*command("funit", "uninterrupted", 7, *options))
    sample_steps = sorted(int(path.stem.removeprefix("step-")) for path in Path("run/samples").iterdir())
    assert sample_steps == sorted({2, 4, 6, 7, stop_step})
    assert read_logged_rows("run") == read_logged_rows("uninterrupted")
