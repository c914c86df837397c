"""Parsing config files and overrides into a RunConfig."""

import dataclasses
import warnings
from pathlib import Path

import pytest
from papers import build_projected_command

from lightning_modules.cli.commands.fit import parse_arguments
from lightning_modules.errors import UsageError
from lightning_modules.experiments import load_config


def test_load_config_equals_the_command_line():
    overrides = {
        "data.root": Path("images"),
        "data.attributes": ["Bangs"],
        "model.learning_rate": 1e-05,
        "model.tuned": False,
        "evaluation.backbone": None,
        "trainer.precision": "bf16",
    }
    arguments = "--config configs/small/stgan.yaml --data.root images --data.attributes [Bangs] --model.tuned false"
    arguments += " --model.learning_rate 0.00001 --evaluation.backbone null --trainer.precision bf16-mixed"
    assert load_config("configs/small/stgan.yaml", overrides).to_yaml() == parse_arguments(arguments.split()).to_yaml()


def test_load_config_rejects_an_unknown_override():
    with pytest.raises(UsageError, match=r"trainer\.max_step\. Did you mean trainer\.max_steps"):
        load_config("configs/small/funit.yaml", {"trainer.max_step": 2})


def test_run_config_is_immutable():
    config = load_config("configs/small/funit.yaml", {"trainer.max_steps": 2})
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.init_from = "other.ckpt"
    for options in (config.trainer, config.model.init_args):
        with pytest.raises(TypeError):
            options["max_steps"] = 3
    assert config.with_trainer_options(max_steps=3).trainer["max_steps"] == 3
    assert config.trainer["max_steps"] == 2


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("model: {init_args: {widht: 4}}", "there is no option model.widht. Did you mean model.width?"),
        ("trainer: {max_step: 4}", "there is no option trainer.max_step. Did you mean trainer.max_steps?"),
        ("seed_everythin: 4", "there is no option seed_everythin. Did you mean seed_everything?"),
    ],
)
def test_parser_suggests_the_nearest_name_for_a_key_in_a_file(contents, expected, command, cli):
    Path("custom.yaml").write_text(contents)
    assert cli(*command("funit", "run", 1, "--config=custom.yaml"), code=2) == f"Error: {expected}\n"


def test_parser_suggests_only_options_of_the_selected_model(command, cli):
    assert "Did you mean model.edit_weight?" in cli(*command("stgan", "run", 1, "--model.edit_wieght=1"), code=2)
    assert "model.lips_weight" not in cli(*command("stgan", "run", 1, "--model.lip_weight=1"), code=2)


def test_parser_rejects_a_linked_option_in_a_file(command, cli):
    Path("custom.yaml").write_text("model: {init_args: {image_size: 64}}")
    output = cli(*command("stgan", "run", 1, "--config=custom.yaml"), code=2)
    assert "model.image_size is derived from the data" in output


@pytest.mark.parametrize(
    "selection",
    [
        "--config=configs/overlays/cyclegan-projected.yaml",
        "--model=ProjectedCycleGAN",
        "--model={class_path: lightning_modules.cyclegan.CycleGAN}",
    ],
)
def test_class_selection_keeps_the_options_that_the_new_class_accepts(selection):
    options = parse_arguments(["--config=configs/small/cyclegan.yaml", "--model.width=5", selection]).model.init_args
    assert (options["blocks"], options["decay_step"], options["width"]) == (2, 4000, 5)


def test_fit_emits_no_parser_warning_for_augmentations(synthetic_root, random_efficientnet, cli):
    with warnings.catch_warnings(record=True, action="always") as caught:
        cli(*build_projected_command(synthetic_root, random_efficientnet, "beautygan", "run", 1))
    assert [warning.message for warning in caught if "Jsonargparse" in warning.category.__name__] == []
