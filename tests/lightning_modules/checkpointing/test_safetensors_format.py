"""`export --format safetensors`, and loading its directory."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from papers import build_projected_command, build_two_domain_command
from PIL import Image
from support import run_cli

import lightning_modules
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.safetensors_format import write_safetensors_directory
from lightning_modules.errors import RunError
from lightning_modules.inference import Translator

# By model: the name of its config
SHARED_RUNS = {"RetouchGAN": "stgan", "ClassGuidedGAN": "funit", "PaletteGAN": "beautygan"}
PAPER_CONFIGS = {"STGAN": "stgan", "FUNIT": "funit", "BeautyGAN": "beautygan"}
BASELINE_CONFIGS = {"StarGAN": "stargan", "FewShotStarGAN": "fewshot_stargan"}
PROJECTED_CONFIGS = {
    "BrushGAN": "stgan",
    "CollageGAN": "funit",
    "GlazeGAN": "beautygan",
    "ProjectedCycleGAN": "cyclegan",
}
IMAGE, REFERENCE = map(Image.fromarray, np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8))
MINIMAL_CHECKPOINT = {
    "format_version": 3,
    "model": "FUNIT",
    "module": None,
    "labels": [],
    "hyper_parameters": {},
    "accepted_options": [],
    "global_step": 0,
    "trained_on": None,
    "state_dict": {},
}


@pytest.fixture
def train_model(trained, paper, synthetic_root, random_efficientnet, cli):
    """train_model(model_name): the last checkpoint of a tiny run of that class."""

    def get_checkpoint(model_name):
        if model_name in SHARED_RUNS:
            return trained(SHARED_RUNS[model_name]) / "checkpoints/last.ckpt"
        if model_name in PROJECTED_CONFIGS:
            cli(*build_projected_command(synthetic_root, random_efficientnet, PROJECTED_CONFIGS[model_name], "run", 1))
        elif config_name := (PAPER_CONFIGS | BASELINE_CONFIGS).get(model_name):
            cli(*paper(config_name, "run", 1, "--trainer.limit_val_batches=0"))
        elif model_name == "AttGAN":
            cli(*(argument.replace("stgan.yaml", "attgan.yaml") for argument in paper("stgan", "run", 1)))
        else:
            cli(*build_two_domain_command(synthetic_root, model_name.lower(), "run", 1))
        return Path("run/checkpoints/last.ckpt")

    return get_checkpoint


@pytest.fixture(scope="module")
def shared_export(trained, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    checkpoint = trained("funit") / "checkpoints/last.ckpt"
    assert run_cli("export", f"--ckpt_path={checkpoint}", "--format=safetensors", f"--output={directory}") == 0
    return directory


@pytest.fixture
def export_directory(shared_export):
    return Path(shutil.copytree(shared_export, "model"))


def update_config(directory, **entries):
    file = directory / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


def list_requests(translator):
    options = translator.task.request.__dataclass_fields__
    if "add" in options:
        return [{"add": translator.model.labels[0]}]
    if "direction" in options:
        return [{"direction": "AtoB"}, {"direction": "BtoA"}]
    return [{"reference": REFERENCE}, *([{"remove_makeup": True}] if "remove_makeup" in options else [])]


@pytest.mark.parametrize("model_name", lightning_modules.__all__)
def test_export_gives_the_same_pixels_as_the_checkpoint(model_name, train_model, cli, synthetic_root):
    # Some generators start as the identity, which would hide a lost tensor, so the weights are perturbed.
    checkpoint = torch.load(train_model(model_name), weights_only=True)
    torch.manual_seed(0)
    for key, tensor in checkpoint["state_dict"].items():
        if key.startswith("averaged_generator.") and tensor.is_floating_point():
            tensor += 0.05 * torch.rand_like(tensor)
    torch.save(checkpoint, "source.ckpt")
    cli("export", "--ckpt_path=source.ckpt", "--format=safetensors", "--output=model")

    source = Translator("source.ckpt", align=False)
    exported = Translator("model", align=False)
    assert type(exported.model).__name__ == model_name
    for request in list_requests(source):
        expected = source(IMAGE, **request).tobytes()
        assert exported(IMAGE, **request).tobytes() == expected != IMAGE.tobytes()
    assert sorted(os.listdir("model")) == ["README.md", "config.json", "model.safetensors"]  # noqa: PTH208
    assert not any(os.fsencode(synthetic_root.parent) in file.read_bytes() for file in Path("model").iterdir())


def test_export_directory_works_wherever_a_checkpoint_does(export_directory, trained, command, cli, synthetic_root):
    data_option = f"--data.root={synthetic_root}/animal_faces"
    scoring_options = [data_option, "--evaluation.backbone=null", "--evaluation.shots=[1]"]
    cli("test", "--ckpt_path=model", *scoring_options)
    cli("test", f"--ckpt_path={trained('funit')}/checkpoints/last.ckpt", *scoring_options, "--output=expected")
    report, expected = (json.loads(Path(name, "report.json").read_text()) for name in ("model-scores", "expected"))
    assert report == expected | {"checkpoint": "model"}

    IMAGE.save("in.png")
    cli("predict", "--ckpt_path=model", "--input=in.png", "--reference=in.png", "--output=out")
    assert Image.open("out/in.png").tobytes() == Translator("model")(IMAGE, reference=IMAGE).tobytes()
    printed = cli(*command("funit", "run", 1, "--init_from=model", "--trainer.limit_val_batches=0"))
    assert "Reinitialized: the discriminator." in printed
    assert "--init_from" in cli("fit", "--ckpt_path=model", data_option, code=1)
    assert lightning_modules.ClassGuidedGAN.load_from_checkpoint("model").labels == read_checkpoint("model")["labels"]


def test_model_card_has_the_checkpoints_own_scores_and_the_data_terms(trained, cli):
    shutil.copytree(trained("beautygan"), "run", ignore=shutil.ignore_patterns("report*", "validation*"))
    export = ["export", "--ckpt_path=run/checkpoints/last.ckpt", "--format=safetensors"]
    assert "no scores" in cli(*export, "--output=unscored")
    card = ModelCard(Path("unscored/README.md").read_text())
    assert card.data.pipeline_tag == "image-to-image"
    assert "without scores" in card.text
    assert "was not named" in card.text

    cli("test", "--ckpt_path=run/checkpoints/last.ckpt", "--evaluation.backbone=null")
    report = json.loads(Path("run/report.json").read_text())
    cli(*export, "--output=scored", "--dataset=mt", "--data_terms=<b>Ours</b>\n# only")
    text = Path("scored/README.md").read_text()
    assert f"| lips ↓ | {report['scores']['lips']['value']:.2f}" in text
    assert "**ΔE:**" in text
    assert "Non-commercial research only" in text
    assert r"\<b>Ours\</b> # only" in text

    Path("run/report.json").write_text(json.dumps(report | {"step": 3}))
    assert "no scores" in cli(*export, "--output=outdated")
    assert "at step 3" in cli(*export, "--output=rejected", "--report=run/report.json", code=1)
    assert not Path("rejected").exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--output=new"], "add --format safetensors"),
        (["--output=new.safetensors", "--format=safetensors"], "writes a directory"),
        (["--output=new.ckpt", "--format=onnx"], "must end in .onnx"),
        (["--output=new.ckpt", "--dataset=pets"], "--dataset is for the model card"),
        (["--output=new", "--format=safetensors", "--dataset=other"], "use --data_terms"),
        (["--output=new", "--format=safetensors", "--direction=BtoA"], "only to ONNX"),
    ],
)
def test_export_rejects_inconsistent_options(options, expected, shared_export, cli):
    assert expected in cli("export", f"--ckpt_path={shared_export}", *options, code=2)
    assert list(Path().iterdir()) == []


def test_export_replaces_no_file(shared_export, cli):
    Path("README.md").write_text("unrelated")
    assert "README.md" in cli("export", f"--ckpt_path={shared_export}", "--format=safetensors", "--output=.", code=1)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("README.md", "unrelated")]


@pytest.mark.parametrize(
    ("file_name", "modify", "expected"),
    [
        ("model.safetensors", lambda content: content[:-1], "SHA-256 differs"),
        ("model.safetensors", lambda content: content[:-4] + b"1234", "SHA-256 differs"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", None, "model.safetensors is missing"),
        ("config.json", lambda content: content[:-9], "not valid JSON"),
        ("config.json", lambda _: b'{"model_type": "bert"}', "not a checkpoint of this project"),
        ("config.json", lambda _: b"[]", "not a checkpoint of this project"),
        ("config.json", lambda content: content.replace(b'"global_step"', b'"step"'), "lacks the key global_step"),
        ("config.json", lambda content: content.replace(b"on/checksums", b"on/other"), "lacks the tensor"),
        ("config.json", lambda content: content.replace(b'"format_version": 3', b'"format_version": 9'), "Upgrade"),
        ("config.json", None, "directory with a config.json"),
    ],
)
def test_read_checkpoint_names_the_fault_of_a_directory(file_name, modify, expected, export_directory):
    file = export_directory / file_name
    if modify:
        file.write_bytes(modify(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(RunError, match=expected):
        read_checkpoint(export_directory)


def test_read_checkpoint_accepts_a_config_that_an_editor_saved(export_directory):
    file = export_directory / "config.json"
    config = json.loads(file.read_text())
    del config["weights_sha256"]
    file.write_text(json.dumps(config, indent=4), encoding="utf-8-sig", newline="\r\n")
    assert read_checkpoint("model/")["labels"] == config["labels"]
    with pytest.raises(RunError, match="Give its directory"):
        read_checkpoint("model/model.safetensors")
    Path("model/model.safetensors").write_bytes(b"truncated")
    with pytest.raises(RunError, match="is corrupt"):
        read_checkpoint("model")


def test_translator_imports_no_code_from_the_directory(export_directory, monkeypatch):
    (export_directory / "bundled.py").write_text("class Bundled: pass")
    monkeypatch.syspath_prepend(export_directory)
    update_config(export_directory, model="Bundled", module="bundled")
    with pytest.raises(RunError, match="add --import bundled"):
        Translator(export_directory)
    assert "bundled" not in sys.modules


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda items: st.lists(items) | st.tuples(items, items) | st.dictionaries(st.text("abc"), items),
    max_leaves=8,
)


@given(value=JSON_VALUES)
def test_write_safetensors_directory_preserves_options(value, tmp_path_factory):
    directory = tmp_path_factory.mktemp("options")
    write_safetensors_directory(MINIMAL_CHECKPOINT | {"hyper_parameters": {"option": value}}, directory)
    assert repr(read_checkpoint(directory)["hyper_parameters"]) == repr({"option": value})


def test_write_safetensors_directory_stores_tied_and_channels_last_weights():
    weight = torch.rand(2, 3, 4, 4).to(memory_format=torch.channels_last)
    write_safetensors_directory(MINIMAL_CHECKPOINT | {"state_dict": {"a": weight, "b": weight}}, Path("model"))
    torch.testing.assert_close(safetensors.torch.load_file("model/model.safetensors"), {"a": weight, "b": weight})


@pytest.mark.parametrize("value", [{1: 0.5}, float("inf")])
def test_write_safetensors_directory_rejects_what_json_would_change(value):
    with pytest.raises(RunError, match="hyper_parameters/option"):
        write_safetensors_directory(MINIMAL_CHECKPOINT | {"hyper_parameters": {"option": value}}, Path("model"))
    assert not Path("model").exists()
