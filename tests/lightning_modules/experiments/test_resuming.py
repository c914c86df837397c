"""A resumed run equals an uninterrupted one, and a run that cannot resume is rejected with the cause."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
import yaml
from support import BASELINES, assert_same_run, load_checkpoint, read_logged_rows, wait_until

CKPT_OPTION = "--ckpt_path=run/checkpoints/last.ckpt"


@pytest.mark.parametrize(
    ("system", "ranks", "workers"),
    [("stgan", 2, 0), ("funit", 1, 2), ("beautygan", 2, 2), *((baseline, 1, 0) for baseline in BASELINES)],
)
def test_resumed_run_equals_an_uninterrupted_one(system, ranks, workers, paper, jobs):
    jobs.run(paper(system, "uninterrupted", 4), ranks)
    jobs.run(paper(system, "resumed", 2, f"--data.num_workers={workers}"), ranks)
    assert "from step 2" in jobs.run(paper(system, "resumed", 4, f"--data.num_workers={workers}"), ranks)
    assert_same_run("uninterrupted", "resumed")
    assert read_logged_rows("resumed") == read_logged_rows("uninterrupted")


def test_fit_resumes_after_sigkill_without_a_stale_lock_or_duplicate_rows(command, jobs, cli):
    job = jobs.start(command("funit", "run", 10_000, "--checkpoints.every_minutes=0.002"))
    wait_until(Path("run/checkpoints/last.ckpt").exists)
    assert "Another job is running in run" in cli(*command("funit", "run", 10_000), code=1)
    job.send_signal(signal.SIGKILL)
    job.wait()

    steps = int(read_logged_rows("run")[-1]["step"]) + 4
    cli(*command("funit", "run", steps))
    cli(*command("funit", "uninterrupted", steps))
    assert_same_run("uninterrupted", "run")
    assert read_logged_rows("run") == read_logged_rows("uninterrupted")


def test_fit_resumes_after_the_data_has_moved(name, command, cli, data_root, trained):
    cli(*command(name, None, 2))
    (directory,) = Path("runs").iterdir()
    wandb_id = json.loads((directory / "run.json").read_text())["wandb_id"]
    shutil.copytree(data_root, "moved", copy_function=shutil.copy)
    cli(*command(name, None, 4, "--data.root=moved"))
    assert_same_run(directory, trained(name))
    assert json.loads((directory / "run.json").read_text())["wandb_id"] == wandb_id


def test_fit_rejects_a_changed_option_but_applies_it_in_a_branch(command, cli):
    cli(*command("stgan", "run", 2))
    changed_option = "--model.learning_rate=0.0005"
    assert "model.learning_rate is 0.0005" in cli(*command("stgan", "run", 4, changed_option), code=1)
    cli(*command("stgan", "branch", 4, changed_option, CKPT_OPTION))
    assert load_checkpoint("branch")["optimizer_states"][0]["param_groups"][0]["lr"] == 0.0005
    assert load_checkpoint("run")["global_step"] == 2


def test_fit_suggests_ckpt_path_for_a_changed_option_only_if_it_is_not_given(trained, command, cli):
    shutil.copytree(trained("stgan"), "run")
    arguments = command("stgan", "run", 6, "--model.edit_weight=1")
    assert "add --ckpt_path" in cli(*arguments, code=1)
    assert "--ckpt_path" not in cli(*arguments, CKPT_OPTION, code=1)


def test_ckpt_path_alone_resumes_its_run(command, cli, trained):
    cli(*command("beautygan", "run", 2))
    cli("fit", CKPT_OPTION, "--trainer.max_steps=4", "--trainer.accelerator=cpu")
    assert_same_run("run", trained("beautygan"))


def test_ckpt_path_alone_keeps_the_settings_of_its_run(command, cli):
    settings = [
        "--checkpoints.keep=9",
        "--checkpoints.every_minutes=0",
        "--wandb.project=custom",
        "--data.cache_dir=cache",
        "--trainer.max_time=01:00:00:00",
        "--trainer.deterministic=true",
    ]
    cli(*command("funit", "run", 6, *settings))
    original_config = yaml.safe_load(Path("run/config.yaml").read_text())
    original_checkpoints = set(Path("run/checkpoints").iterdir())
    cli("fit", CKPT_OPTION, "--trainer.max_steps=7")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert original_checkpoints < set(Path("run/checkpoints").iterdir())
    assert config["checkpoints"] == original_config["checkpoints"]
    assert config["wandb"] == original_config["wandb"]
    assert config["data"]["init_args"] == original_config["data"]["init_args"]
    assert config["trainer"]["max_time"] == "01:00:00:00"
    assert config["trainer"]["deterministic"] is True


def test_resumed_run_keeps_its_precision_and_rejects_another(command, cli):
    cli(*command("funit", "run", 1, "--trainer.precision=64-true"))
    assert "trainer.precision is 32-true and was 64-true" in cli(*command("funit", "run", 2), code=1)
    cli(*command("funit", "run", 2, "--trainer.precision=null"))
    assert load_checkpoint("run")["state_dict"]["generator.mlp.0.weight"].dtype == torch.float64


def test_fit_resumes_from_the_best_checkpoint_and_backs_up_the_later_rows(command, cli, trained):
    cli(*command("funit", "run", 2))
    best_checkpoint = Path("run/checkpoints/best.ckpt").read_bytes()
    cli(*command("funit", "run", 6))
    metrics = Path("run/metrics.csv").read_text()
    shutil.rmtree("run/checkpoints")
    assert "no checkpoint to resume from" in cli(*command("funit", "run", 4), code=1)
    Path("run/checkpoints").mkdir()
    Path("run/checkpoints/best.ckpt").write_bytes(best_checkpoint)
    assert "from step 2" in cli(*command("funit", "run", 4))
    assert_same_run("run", trained("funit"))
    assert Path("run/metrics-to-step-6.csv").read_text() == metrics


def test_fit_does_not_overwrite_other_files_in_the_run_directory(command, cli):
    Path("run").mkdir()
    Path("run/metrics.csv").write_text("other data")
    assert "would overwrite" in cli(*command("funit", "run", 2), code=1)
    assert Path("run/metrics.csv").read_text() == "other data"
