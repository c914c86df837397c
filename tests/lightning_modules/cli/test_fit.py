"""The `fit` command, end to end."""

from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image
from support import PROJECT, load_checkpoint, read_logged_rows

from lightning_modules import FUNIT

CONFIGS = sorted(path.relative_to(PROJECT).as_posix() for path in (PROJECT / "configs").rglob("*.yaml"))
DIRECTORIES_BY_DATA_CLASS = {
    "CelebA": "celeba",
    "AnimalFaces": "animal_faces",
    "MakeupTransfer": "mt",
    "TwoDomains": "celeba",
}


def get_base_config(config):
    """An overlay is named after the config that it follows. unfair.yaml and small-data.yaml follow several."""
    if "overlays" not in config:
        return config
    paper_name = Path(config).stem.replace("small-data", "cyclegan").replace("unfair", "unit").partition("-")[0]
    return f"configs/{paper_name}.yaml"


@pytest.mark.parametrize("config", [config for config in CONFIGS if "sweep" not in config])
def test_fit_trains_with_each_shipped_config(config, cli, synthetic_root, random_efficientnet):
    base_config = get_base_config(config)
    data_class = yaml.safe_load((PROJECT / base_config).read_text())["data"]["class_path"].rpartition(".")[2]
    if "unfair" in config:
        data_class = "AnimalFaces"
    options = [
        f"--data.root={synthetic_root / DIRECTORIES_BY_DATA_CLASS[data_class]}",
        "--data.batch_size=2",
        "--data.num_workers=0",
        "--trainer.max_steps=2",
        "--trainer.devices=1",
        "--trainer.accelerator=cpu",
        "--trainer.limit_val_batches=0",
    ]
    if data_class == "TwoDomains":
        options.append("--data.domains=[Bangs]")
    if "small/" not in config or "fewshot" in config:
        options += ["--data.image_size=64", "--model.width=4", "--model.discriminator_width=4"]
        if "fast" in config or "projected" in config:
            options.append(f"--model.feature_weights={random_efficientnet}")
        elif "beauty" in base_config or "fewshot" in base_config:
            options.append(f"--model.vgg_weights={synthetic_root}/random-vgg.pth")
        if "384" in config:
            options.append("--model.unit_width=8")
    cli("fit", f"--config={base_config}", f"--config={config}", *options)
    (directory,) = Path("runs").iterdir()
    assert load_checkpoint(directory)["global_step"] == 2


def test_fit_writes_the_config_metrics_and_samples(name, trained):
    directory = trained(name)
    assert yaml.safe_load((directory / "config.yaml").read_text())["trainer"]["max_steps"] == 4
    rows = read_logged_rows(directory)
    assert [row["step"] for row in rows] == ["2", "4"]
    assert {"generator/adversarial", "discriminator/gradient_norm", "learning_rate"} <= rows[0].keys()
    with Image.open(directory / "samples/step-00000004.png") as grid:
        assert len(grid.getcolors(10**6)) > 100


@pytest.mark.parametrize(
    ("option", "exit_code", "expected"),
    [
        ("--data.root=nowhere", 1, "--download celeba"),
        ("--data.attributes=[Eyeglases]", 1, "Did you mean Eyeglasses?"),
        ("--data.batchsize=2", 2, "Did you mean data.batch_size?"),
        ("--trainer.max_step=2", 2, "Did you mean trainer.max_steps?"),
        ("--model.image_size=64", 2, "model.image_size is derived from the data"),
        ("--data.image_size=50", 1, "data.image_size must be a multiple of"),
        (
            "--trainer.precision=16-mixed",
            1,
            "trainer.precision=16-mixed is not supported: gradient penalties underflow",
        ),
        ("--trainer.accumulate_grad_batches=2", 2, "model.micro_batch_size"),
        ("--config=configs/stgna.yaml", 2, "Did you mean configs/stgan.yaml?"),
    ],
)
def test_fit_reports_a_mistake_in_a_few_lines(option, exit_code, expected, command, cli):
    output = cli(*command("stgan", "run", 1, option), code=exit_code)
    assert expected in output
    assert len(output.splitlines()) <= 5


def test_fit_names_the_option_type_and_value_of_a_type_error(command, cli):
    output = cli(*command("stgan", "run", 1, "--model.width=wide"), code=2)
    assert output == "Error: model.width: Expected type: int. Got value: wide\n"
    Path("wide.yaml").write_text("model: {init_args: {width: wide}}")
    assert cli(*command("stgan", "run", 1, "--config=wide.yaml"), code=2).endswith("type: int. Got value: wide\n")


def test_fit_rejects_an_attribute_data_set_of_two_images(command, cli):
    for color in ("red", "blue"):
        Path("tiny", color).mkdir(parents=True)
        Image.new("RGB", (40, 40), color).save(f"tiny/{color}/{color}.png")
    assert "split of tiny has no usable images" in cli(*command("stgan", "run", 1, "--data.root=tiny"), code=1)


def test_fit_suggests_micro_batch_size_when_out_of_memory(command, cli, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(FUNIT, "generator_losses", raise_out_of_memory)
    assert "--model.micro_batch_size" in cli(*command("funit", "run", 1), code=1)
