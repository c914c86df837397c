"""An invalid value is rejected with a line that names its option."""

from pathlib import Path

import pytest

from lightning_modules import FUNIT
from lightning_modules.cli.commands.fit import parse_arguments
from lightning_modules.errors import UsageError
from lightning_modules.experiments.config import parser
from lightning_modules.experiments.config.validation import check_ranges
from lightning_modules.experiments.experiment import build_experiment


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--model.learning_rate=-1e-4", "model.learning_rate must be 0 or more, not -0.0001."),
        ("--model.learning_rate=.nan", "model.learning_rate must be a finite number, not nan."),
        ("--model.r1_weight=.inf", "model.r1_weight must be a finite number, not inf."),
        ("--model.ema_decay=-0.5", "model.ema_decay must be 0 or more, not -0.5."),
        ("--data.num_workers=-1", "data.num_workers must be 0 or more, not -1."),
        ("--seed_everything=-1", "seed_everything must be from 0 to 4294967295, not -1."),
        ("--seed_everything=4294967296", "seed_everything must be from 0 to 4294967295, not 4294967296."),
        ("--evaluation.shots=[1,-5]", "evaluation.shots must be 0 or more, not -5."),
        ("--trainer.max_steps=-2", "trainer.max_steps must be 0 or more, not -2."),
    ],
)
def test_check_ranges_rejects_a_number_before_anything_is_written(option, expected, command, cli):
    assert cli(*command("funit", "run", 1, option), code=2) == f"Error: {expected}\n"
    assert not Path("run").exists()


def test_check_ranges_covers_every_number_of_the_model_and_data_module(system, command, monkeypatch):
    calls = []
    monkeypatch.setattr(parser, "check_ranges", lambda *arguments: calls.append(arguments))
    parse_arguments(command(system, "run", 1)[1:])
    values, option_names = calls[0]
    numeric_keys = [key for key, value in values.items() if type(value) in (int, float)]
    assert "model.init_args.learning_rate" in numeric_keys
    for key in numeric_keys:
        invalid_values = values.clone()
        invalid_values[key] = -2
        with pytest.raises(UsageError, match=f"^{key.replace('init_args.', '')} must be"):
            check_ranges(invalid_values, option_names)


class WithMargin(FUNIT):
    def __init__(self, classes: list[str], margin: float = 0.0, **options):
        super().__init__(classes, **options)
        self.margin = margin


def test_check_ranges_accepts_options_that_may_be_negative(command):
    options = [f"--model={__name__}.WithMargin", "--model.margin=-1", "--trainer.callbacks=ModelSummary"]
    config = parse_arguments(command("funit", "run", -1, *options, "--trainer.callbacks.max_depth=-1")[1:])
    assert config.trainer["max_steps"] == -1
    assert build_experiment(config).model.margin == -1


@pytest.mark.parametrize("option", ["trainer.default_root_dir", "data.cache_dir", "init_from", "ckpt_path"])
def test_fit_rejects_a_url(option, command, cli):
    output = cli(*command("stgan", "run", 1, f"--{option}=memory://bucket/run"), code=2)
    assert f"{option} is the URL memory://bucket/run" in output
    assert list(Path().iterdir()) == []


def test_export_rejects_a_url(trained, cli):
    path = trained("stgan") / "checkpoints/last.ckpt"
    assert "output is the URL" in cli("export", f"--ckpt_path={path}", "--output=s3://bucket/slim.ckpt", code=2)


def test_check_trainer_options_rejects_one_validation_batch(command, cli):
    assert "trainer.limit_val_batches=1 " in cli(*command("stgan", "run", 1, "--trainer.limit_val_batches=1"), code=2)
