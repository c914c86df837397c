"""Saving checkpoints during `fit`, and recovering when one is corrupt or cannot be written."""

import resource
import signal
from pathlib import Path

import pytest
from support import assert_same_run, load_checkpoint, run_cli


def list_checkpoint_names():
    return sorted(path.name for path in Path("run/checkpoints").iterdir())


def test_checkpoint_callback_saves_by_time_and_keeps_only_the_latest(command, cli):
    cli(*command("funit", "run", 9, "--checkpoints.every_minutes=0", "--checkpoints.keep=2"))
    assert list_checkpoint_names() == ["best.ckpt", "last.ckpt", "step-00000008.ckpt"]
    assert load_checkpoint("run")["global_step"] == 9


@pytest.mark.parametrize("corruption", ["truncated", "empty", "bit_flips"])
def test_fit_resumes_from_the_previous_checkpoint_if_the_last_is_corrupt(corruption, command, cli, trained):
    cli(*command("funit", "run", 2))
    cli(*command("funit", "run", 3))
    path = Path("run/checkpoints/last.ckpt")
    contents = path.read_bytes()
    middle = len(contents) // 2
    flipped = bytes(byte ^ 1 for byte in contents[middle : middle + 999])
    corrupt_contents = {
        "truncated": contents[:middle],
        "empty": b"",
        "bit_flips": contents[:middle] + flipped + contents[middle + 999 :],
    }
    path.write_bytes(corrupt_contents[corruption])
    output = cli(*command("funit", "run", 4))
    assert f"{path} is corrupt" in output
    assert "from step 2" in output
    assert_same_run("run", trained("funit"))


def run_with_full_disk(*arguments):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    max_file_size = Path("run/checkpoints/last.ckpt").stat().st_size // 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    return run_cli(*arguments)


def test_save_checkpoint_keeps_the_previous_file_on_a_full_disk(command, jobs):
    jobs.run(command("funit", "run", 2), ranks=2)
    output = jobs.run(command("funit", "run", 4, "--trainer.devices=2"), 2, code=1, function=run_with_full_disk)
    assert ".ckpt cannot be written" in output
    assert "Traceback" not in output
    assert list_checkpoint_names() == ["best.ckpt", "last.ckpt"]
    assert load_checkpoint("run")["global_step"] == 2
