"""However a run is asked to stop, it saves at the end of a step."""

import os
import signal
import sys
from functools import partial

import pytest
from support import assert_same_run, load_checkpoint, read_logged_rows, run_cli, wait_until

from lightning_modules.callbacks.progress import StepProgressBar

OPTIONS = ["--data.num_workers=1", "--trainer.log_every_n_steps=3"]


def run_with_sighup_handler(handler, *arguments):
    signal.signal(signal.SIGHUP, handler)
    return run_cli(*arguments)


def test_sigterm_to_all_ranks_saves_a_run_that_resumes_exactly(paper, jobs):
    job = jobs.start(paper("stgan", "run", 10_000, *OPTIONS), ranks=2)
    wait_until(lambda: read_logged_rows("run"))
    job.send_signal(signal.SIGTERM)
    assert "Repeat the command" in job.finish(128 + signal.SIGTERM)

    steps = load_checkpoint("run")["global_step"] + 2
    jobs.run(paper("stgan", "run", steps, *OPTIONS), ranks=2)
    jobs.run(paper("stgan", "uninterrupted", steps, *OPTIONS), ranks=2)
    assert_same_run("uninterrupted", "run")
    assert read_logged_rows("run") == read_logged_rows("uninterrupted")


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
def test_stop_signal_saves_a_checkpoint(number, paper, jobs):
    job = jobs.start(paper("stgan", "run", 10_000, *OPTIONS), function=partial(run_with_sighup_handler, signal.SIG_DFL))
    wait_until(lambda: read_logged_rows("run"))
    job.send_signal(number)
    output = job.finish(128 + number)
    assert f"Stopped at step {load_checkpoint('run')['global_step']}." in output


def test_sighup_is_ignored_under_nohup(paper, jobs):
    job = jobs.start(paper("stgan", "run", 12, *OPTIONS), function=partial(run_with_sighup_handler, signal.SIG_IGN))
    wait_until(lambda: read_logged_rows("run"))
    job.send_signal(signal.SIGHUP)
    assert "Finished at step 12" in job.finish()


def run_with_pipe_closed_at_step_2(descriptor, *arguments):
    def print_progress(self, trainer, *_):
        if trainer.global_step == 2:
            reader, writer = os.pipe()
            os.close(reader)
            os.dup2(writer, descriptor)
        print("A line of progress", file=sys.stdout if descriptor == 1 else sys.stderr, flush=True)

    StepProgressBar.on_train_batch_end = print_progress
    return run_cli(*arguments)


@pytest.mark.parametrize("descriptor", [1, 2], ids=["stdout", "stderr"])
def test_closed_pipe_saves_a_checkpoint(descriptor, paper, jobs):
    arguments = [descriptor, *paper("stgan", "run", 10_000)]
    jobs.run(arguments, function=run_with_pipe_closed_at_step_2, code=128 + signal.SIGPIPE)
    assert load_checkpoint("run")["global_step"] == 3
