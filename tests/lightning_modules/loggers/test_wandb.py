"""Logging to W&B, offline and against a local mock server, and to TensorBoard."""

import atexit
import json
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
import yaml
from support import PROJECT, TIMEOUT_SECONDS, find_free_port, load_checkpoint, read_logged_rows, run_cli, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record
from wandb_server import WandbServer

from lightning_modules.loggers import wandb as wandb_logger

# A .wandb file is a LevelDB log.
BLOCK_SIZE = 32768
HEADER_SIZE = 7
FINAL_FRAGMENT_TYPES = (1, 4)  # FULL and LAST


def read_records(directory):
    contents = next(directory.glob("*.wandb")).read_bytes()
    offset = HEADER_SIZE
    payload = b""
    while offset + HEADER_SIZE <= len(contents):
        bytes_left_in_block = BLOCK_SIZE - offset % BLOCK_SIZE
        if bytes_left_in_block < HEADER_SIZE:
            offset += bytes_left_in_block
            continue
        _, size, fragment_type = struct.unpack_from("<IHB", contents, offset)
        offset += HEADER_SIZE
        payload += contents[offset : offset + size]
        offset += size
        if fragment_type in FINAL_FRAGMENT_TYPES:
            yield Record.FromString(payload)
            payload = b""


def decode_items(items):
    return {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}


def decode_history(records):
    return [decode_items(record.history.item) for record in records if record.HasField("history")]


def list_offline_directories():
    return sorted(Path("run/wandb").glob("offline-run-*"))


@pytest.fixture
def server():
    with WandbServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def short_command(command):
    """short_command(steps, *options): a `fit` without validation."""
    return lambda steps, *options: command("beautygan", "run", steps, "--trainer.limit_val_batches=0", *options)


def test_offline_run_has_the_charts_images_tables_and_config(command, jobs):
    options = ["--trainer.val_check_interval=2", "--wandb.upload_checkpoints=true"]
    for steps in (2, 4):
        assert "W&B is offline" in jobs.run(command("stgan", "run", steps, *options), WANDB_MODE="online")
    directories = list_offline_directories()
    records = [record for directory in directories for record in read_records(directory)]

    runs = [record.run for record in records if record.HasField("run")]
    assert len({run.run_id for run in runs}) == 1
    config = decode_items(runs[-1].config.update)
    assert config["model"]["init_args"]["width"] == 8
    assert config["trainer"]["max_steps"] == 4

    rows = decode_history(records)
    assert [row["_step"] for row in rows] == [2, 4]
    charts = {"generator/attribute", "discriminator/penalty", "learning_rate", "images_per_second", "val/accuracy"}
    assert charts <= rows[-1].keys()
    assert "Eyeglasses" in rows[-1]["samples/captions"][0]
    assert (directories[-1] / "files" / rows[-1]["samples/filenames"][0]).is_file()
    table = json.loads((directories[-1] / "files" / rows[-1]["val/by_attribute/path"]).read_text())
    assert [row[0] for row in table["data"]] == load_checkpoint("run")["labels"]
    assert any(record.artifact.type == "model" for record in records)


def run_with_short_init_timeout(*arguments):
    wandb_logger.INIT_TIMEOUT_SECONDS = 1
    return run_cli(*arguments)


def test_logger_goes_offline_if_the_server_is_unreachable(command, jobs):
    environment = {
        "WANDB_BASE_URL": f"http://127.0.0.1:{find_free_port()}",
        "WANDB_API_KEY": "0" * 40,
        "WANDB_MODE": "online",
        "WANDB_ERROR_REPORTING": "false",
    }
    output = jobs.run(command("beautygan", "run", 2), function=run_with_short_init_timeout, **environment)
    assert "cannot be reached" in output
    assert decode_history(read_records(list_offline_directories()[0]))


def run_with_failing_log(*arguments):
    def raise_broken_pipe(*_, **__):
        raise BrokenPipeError

    wandb.Run.log = raise_broken_pipe
    return run_cli(*arguments)


def test_logger_failure_does_not_stop_training(command, jobs):
    output = jobs.run(command("beautygan", "run", 4), function=run_with_failing_log, WANDB_MODE="offline")
    assert "W&B has stopped" in output
    assert load_checkpoint("run")["global_step"] == 4


def run_with_exit_handlers(*arguments):
    """A forked job would skip them, and with them any traceback from W&B's."""
    atexit._clear()
    try:
        return run_cli(*arguments)
    finally:
        atexit._run_exitfuncs()


def run_and_preempt(jobs, arguments, **environment):
    """Return the logged steps. SLURM signals every process of a job, even W&B's service in its own session."""
    job = jobs.start([*arguments, "--trainer.log_every_n_steps=1"], function=run_with_exit_handlers, **environment)
    wait_until(lambda: len(read_logged_rows("run")) > 1 or not job.processes[0].is_alive())
    service_pid = subprocess.check_output(["pgrep", "-P", str(job.processes[0].pid), "wandb-core"])
    os.kill(int(service_pid), signal.SIGTERM)
    job.send_signal(signal.SIGTERM)
    output = job.finish(128 + signal.SIGTERM)
    assert "Traceback" not in output
    assert "Tried to log to step" not in output
    steps = [int(row["step"]) for row in read_logged_rows("run")]
    assert load_checkpoint("run")["global_step"] == steps[-1]
    return steps


def test_sigterm_to_the_service_loses_no_offline_row(short_command, jobs):
    steps = run_and_preempt(jobs, short_command(10_000), WANDB_MODE="offline")
    (directory,) = list_offline_directories()
    rows = decode_history(read_records(directory))
    assert [row["_step"] for row in rows] == steps
    assert (directory / "files" / rows[-1]["samples/filenames"][0]).is_file()
    assert any(record.HasField("preempting") for record in read_records(directory))


def test_sigterm_to_the_service_loses_no_online_row_and_marks_the_run_preempted(short_command, jobs, server):
    steps = run_and_preempt(jobs, short_command(10_000), **server.environment)
    assert [row["_step"] for row in server.rows()] == steps
    assert any(message.get("preempting") for message in server.streamed)
    assert server.streamed[-1]["exitcode"] == 128 + signal.SIGTERM
    assert len(set(server.run_ids)) == 1


def run_with_short_finish_timeout(*arguments):
    wandb_logger.FINISH_TIMEOUT_SECONDS = 0.5
    wandb_logger.UPLOAD_TIMEOUT_SECONDS = 0.5
    return run_cli(*arguments)


def test_finish_run_times_out_if_the_server_stops_accepting_rows(short_command, jobs, server):
    server.takes_rows = False
    output = jobs.run(short_command(2), function=run_with_short_finish_timeout, **server.environment)
    assert "timed out" in output.lower()


def test_rejected_table_or_checkpoint_loses_no_row(command, jobs, server):
    options = ["--trainer.val_check_interval=2", "--wandb.upload_checkpoints=true"]  # the server has no artifacts
    assert "last.ckpt was not uploaded" in jobs.run(command("beautygan", "run", 4, *options), **server.environment)
    assert [row["_step"] for row in server.rows()] == [2, 4]
    assert server.streamed[-1]["exitcode"] == 0


def test_shared_mode_logs_each_step_once(short_command, jobs, server):
    for steps in (2, 4):
        jobs.run(short_command(steps), **server.environment | {"WANDB_MODE": "shared"})
    assert [row["trainer/global_step"] for row in server.rows() if "learning_rate" in row] == [2, 4]


def test_adapter_keeps_the_run_id_and_the_checkpoint_with_a_user_logger(short_command, jobs, server):
    options = ["--trainer.logger=WandbLogger", "--trainer.logger.project=custom"]
    steps = run_and_preempt(jobs, short_command(10_000, *options), **server.environment)
    jobs.run(short_command(steps[-1] + 1, *options), **server.environment)
    assert set(server.run_ids) == {json.loads(Path("run/run.json").read_text())["wandb_id"]}
    jobs.run(short_command(steps[-1] + 2, *options, "--trainer.logger.id=chosen"), **server.environment)
    assert server.run_ids[-1] == "chosen"


def test_tensorboard_gets_scalars_and_grids(command, cli):
    cli(*command("beautygan", "run", 2, "--trainer.logger=TensorBoardLogger", "--trainer.logger.save_dir=board"))
    tags = EventAccumulator("board/lightning_logs/version_0").Reload().Tags()
    assert {"generator/lips", "val/lips"} <= set(tags["scalars"])
    assert tags["images"] == ["samples"]


def test_sweep_config_names_real_options_and_a_logged_score(command, cli):
    sweep = yaml.safe_load((PROJECT / "configs/sweep.yaml").read_text())
    options = [f"--{name}={spec.get('min') or spec['values'][0]}" for name, spec in sweep["parameters"].items()]
    cli(*command("funit", "run", 1, *options))
    assert sweep["metric"]["name"] in Path("run/metrics.csv").read_text()


@pytest.mark.parametrize("project", [None, "faces"])
def test_online_run_sends_images_and_paths_only_to_a_named_project(project, command, synthetic_root, jobs, server):
    options = [f"--wandb.project={project}"] if project else []
    output = jobs.run(command("beautygan", "run", 2, *options), **server.environment)
    sent_bytes = b"".join(server.bodies)
    assert "generator/lips" in server.rows()[-1]
    assert (b"\x89PNG" in sent_bytes) == bool(project)
    assert (bytes(synthetic_root) in sent_bytes) == bool(project)
    assert project or bytes(Path.cwd()) not in sent_bytes
    assert ("--wandb.project" in output) == (project is None)


def test_sync_appends_a_resumed_offline_run(short_command, jobs, server):
    for steps in (2, 4):
        jobs.run(short_command(steps), WANDB_MODE="offline")
    for directory in list_offline_directories():
        arguments = [sys.executable, "-m", "wandb", "sync", str(directory)]
        environment = os.environ | server.environment
        subprocess.run(arguments, env=environment, check=True, capture_output=True, timeout=TIMEOUT_SECONDS)
    streamed_files = [message.get("files", {}) for message in server.streamed]
    offsets = [files["wandb-history.jsonl"]["offset"] for files in streamed_files if "wandb-history.jsonl" in files]
    assert offsets == [0, 1]
