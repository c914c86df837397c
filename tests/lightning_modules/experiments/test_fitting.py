"""Starting, stopping and resuming a run from Python."""

import json
import signal
from pathlib import Path

from lightning import Callback
from support import assert_same_run, read_logged_rows

from lightning_modules.experiments import fit, load_config

CONFIG_FILE = "configs/small/funit.yaml"


class PressCtrlC(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            signal.raise_signal(signal.SIGINT)


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def test_fit_starts_stops_and_resumes_in_the_run_directory_of_the_command(synthetic_root, cli, tmp_path, monkeypatch):
    overrides = {
        "data.root": synthetic_root / "animal_faces",
        "data.batch_size": 2,
        "trainer.max_steps": 4,
        "trainer.log_every_n_steps": 1,
        "trainer.limit_val_batches": 0,
    }
    arguments = ["fit", f"--config={CONFIG_FILE}", *(f"--{name}={value}" for name, value in overrides.items())]
    config = load_config(CONFIG_FILE, overrides)

    stopped = fit(load_config(CONFIG_FILE, overrides | {"trainer.callbacks": [f"{__name__}.PressCtrlC"]}))
    assert (stopped.step, stopped.interrupted, stopped.exit_code) == (2, True, 128 + signal.SIGINT)
    resumed = fit(config)
    assert (resumed.step, resumed.interrupted, resumed.exit_code) == (4, False, 0)
    assert list(Path("runs").iterdir()) == [stopped.directory.path] == [resumed.directory.path]
    assert fit(config).step == 4
    assert "already at step 4" in cli(*arguments)

    Path("command").mkdir()
    monkeypatch.chdir("command")
    cli(*arguments)
    (expected,) = Path("runs").iterdir()
    assert resumed.directory.path == expected
    actual = tmp_path / resumed.directory.path
    assert_same_run(actual, expected)
    assert read_logged_rows(actual) == read_logged_rows(expected)
    assert (actual / "config.yaml").read_text() == (expected / "config.yaml").read_text()
    actual_recipe, expected_recipe = (
        json.loads((run / "run.json").read_text())["recipe"] for run in (actual, expected)
    )
    assert actual_recipe == expected_recipe
    assert list_files(actual) == list_files(expected) | {"checkpoints/step-00000002.ckpt", "samples/step-00000002.png"}


def test_fit_resumes_from_a_checkpoint_alone(command, cli, trained):
    cli(*command("funit", "run", 2))
    overrides = {"ckpt_path": Path("run/checkpoints/last.ckpt"), "trainer.max_steps": 4, "trainer.accelerator": "cpu"}
    assert fit(load_config(overrides=overrides)).directory.path == Path("run").resolve()
    assert_same_run("run", trained("funit"))
