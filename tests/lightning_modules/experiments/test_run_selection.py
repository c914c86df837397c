"""Which run directory a command selects."""

import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image
from support import assert_same_run


def list_run_directories():
    return sorted(Path("runs").iterdir())


def test_default_directory_name_has_only_options_that_change_the_result(command, cli):
    cli(*command("funit", None, 1))
    cli(*command("funit", None, 1, "--data.num_workers=1"))
    cli(*command("funit", None, 1, "--seed_everything=7"))
    assert sorted("seed=7" in path.name for path in list_run_directories()) == [False, True]


@pytest.mark.parametrize("is_moved", [False, True])
def test_fit_rejects_a_deleted_image_but_starts_a_new_run_on_other_data(is_moved, command, cli, synthetic_root):
    root = Path(shutil.copytree(synthetic_root / "celeba", "data"))
    cli(*command("stgan", None, 1, "--data.root=data"))
    (root / "img_align_celeba/000001.jpg").unlink()
    if is_moved:
        root = root.rename("moved")
    assert "images and labels differ" in cli(*command("stgan", None, 2, f"--data.root={root}"), code=1)
    assert len(list_run_directories()) == 1
    for path in root.glob("*/*.jpg"):
        Image.open(path).rotate(int(path.stem)).save(path)
    assert "Starting a run" in cli(*command("stgan", None, 1, f"--data.root={root}"))
    assert len(list_run_directories()) == 2


@pytest.mark.parametrize("requested_directory", [None, "run"])
def test_saved_config_resumes_its_run_from_any_directory(requested_directory, command, cli, trained, monkeypatch):
    cli(*command("funit", requested_directory, 2, "--evaluation.backbone=null"))
    directory = Path(requested_directory or list_run_directories()[0]).resolve()
    assert yaml.safe_load((directory / "config.yaml").read_text())["evaluation"]["backbone"] is None
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    cli("fit", f"--config={directory}/config.yaml", "--trainer.max_steps=4")
    assert_same_run(directory, trained("funit"))
    assert not list(Path().iterdir())


@pytest.mark.parametrize("has_config", [True, False])
def test_branch_resumes_after_its_source_checkpoint_is_deleted(has_config, command, cli):
    cli(*command("funit", "run", 1))
    cli(*command("funit", "run", 2))
    source = Path("run/checkpoints/step-00000001.ckpt")
    arguments = command("funit", None, 0) if has_config else ["fit"]
    arguments += [f"--ckpt_path={source}", "--model.learning_rate=0.01"]
    cli(*arguments, "--trainer.max_steps=2")
    source.unlink()
    assert "from step 2" in cli(*arguments, "--trainer.max_steps=3")
    assert f"{source} is not a file" in cli(*arguments, "--trainer.max_steps=3", "--model.learning_rate=0.02", code=1)


def test_sweep_trials_with_equal_options_get_separate_directories(command, jobs):
    trials = [
        jobs.start(command("funit", None, 2), WANDB_SWEEP_ID="sweep", WANDB_RUN_ID=run_id) for run_id in ("a", "b")
    ]
    for trial in trials:
        trial.finish()
    assert len(list(Path("runs").glob("*/checkpoints/last.ckpt"))) == 2
