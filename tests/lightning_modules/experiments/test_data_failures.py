"""A run loses no steps to a dead loader worker or to an image that becomes unreadable."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
from lightning import Callback
from support import assert_same_run, load_checkpoint, run_cli

from datamodules.celeba import AttributeSplit
from datamodules.utils.errors import UnusableImage

NO_VALIDATION = "--trainer.limit_val_batches=0"


class KillWorker(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 2:
            multiprocessing.active_children()[0].kill()


class RemoveImages(Callback):
    def on_validation_start(self, trainer, _model):
        if trainer.global_step == 4:
            shutil.rmtree("celeba/img_align_celeba")


class TerminateDuringStartup(Callback):
    def on_fit_start(self, trainer, _model):
        data = trainer.datamodule
        create_loader = data.train_dataloader

        def terminate_and_create_loader():
            os.kill(os.getpid(), signal.SIGTERM)
            return create_loader()

        data.train_dataloader = terminate_and_create_loader


def run_with_unreadable_image(position, *arguments):
    load_batch = AttributeSplit.batch

    def load_or_fail(split, draw):
        if draw.start <= position < draw.start + draw.size:
            raise UnusableImage("000007.jpg cannot be read.")
        return load_batch(split, draw)

    AttributeSplit.batch = load_or_fail
    return run_cli(*arguments)


def test_fit_survives_a_killed_loader_worker(command, jobs):
    options = [NO_VALIDATION, "--data.num_workers=2"]
    output = jobs.run(command("stgan", "run", 16, *options, f"--trainer.callbacks+={__name__}.KillWorker"))
    assert "Restarting the loader's workers" in output
    jobs.run(command("stgan", "expected", 16, NO_VALIDATION))
    assert_same_run("run", "expected")


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (1, 1), (2, 0)])
def test_fit_saves_on_all_ranks_before_an_unreadable_image(ranks, workers, command, jobs):
    arguments = command(
        "stgan", "run", 20, NO_VALIDATION, f"--data.num_workers={workers}", f"--trainer.devices={ranks}"
    )
    position = 10 * 8 + 3  # in step 10, and in the last rank's part of its first batch
    output = jobs.run([position, *arguments], ranks, code=1, function=run_with_unreadable_image)
    assert "000007.jpg cannot be read" in output
    assert "Traceback" not in output
    assert 7 <= load_checkpoint("run")["global_step"] <= 10


def test_fit_saves_after_an_unreadable_image_in_validation(command, synthetic_root, cli):
    shutil.copytree(synthetic_root / "celeba", "celeba")
    Path("file").touch()  # so that no cache can be created below it
    options = ["--data.root=celeba", "--data.cache_dir=file/cache", "--trainer.val_check_interval=2"]
    output = cli(*command("stgan", "run", 9, *options, f"--trainer.callbacks+={__name__}.RemoveImages"), code=1)
    assert "cannot be read" in output
    assert load_checkpoint("run")["global_step"] == 4


def test_fit_fails_on_sigterm_during_startup(command, jobs):
    job = jobs.start(command("stgan", "run", 4, f"--trainer.callbacks+={__name__}.TerminateDuringStartup"))
    assert job.wait() == [-signal.SIGTERM]
