"""The `predict` command: its outputs, its files and its errors."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from portraits import draw_portrait
from support import load_checkpoint

from datamodules import AnimalFaces, CelebA, MakeupTransfer
from datamodules.batches import to_model_range, to_pixels
from datamodules.faces.landmarks import MT_FRAMING
from lightning_modules.attribute_editor import AttributeEditor
from lightning_modules.checkpointing.loading import load_model
from lightning_modules.inference import Translator
from lightning_modules.training.image_grid import CAPTION_HEIGHT, GAP, MIN_CELL

DATAMODULE_CLASSES = {"stgan": CelebA, "funit": AnimalFaces, "beautygan": MakeupTransfer}


def get_last_checkpoint(run_directory):
    return run_directory / "checkpoints/last.ckpt"


def read_pixels(path):
    return np.asarray(Image.open(path), int)


@pytest.fixture
def predict(trained, cli, synthetic_root):
    """predict(*options, code=0): run the command with the attribute model. The fixture also writes in/a.jpg."""
    Path("in").mkdir()
    shutil.copy(synthetic_root / "celeba/img_align_celeba/000001.jpg", "in/a.jpg")
    checkpoint = get_last_checkpoint(trained("stgan"))
    return lambda *options, code=0: cli("predict", f"--ckpt_path={checkpoint}", *options, code=code)


@pytest.fixture
def predict_few_shot(cli):
    """predict_few_shot(checkpoint, *options): return the pixels of content.png translated by reference.png."""
    draw_portrait((32, 32), (16, 16, 9)).save("content.png")
    draw_portrait((32, 32), (10, 12, 14), seed=1).save("reference.png")

    def run_predict(checkpoint, *options):
        inputs = ["--input=content.png", "--reference=reference.png", "--align=false"]
        cli("predict", f"--ckpt_path={checkpoint}", *inputs, "--output=out", *options)
        return read_pixels("out/content.png")

    return run_predict


@torch.no_grad()
def compute_few_shot_output(model):
    """Return the pixels of the model's direct output for the files of `predict_few_shot`."""
    content, reference = (to_model_range(torch.tensor(read_pixels(file))) for file in ("content.png", "reference.png"))
    return to_pixels(model(content[None], reference[None, None]).float())[0].numpy().astype(int)


@pytest.mark.parametrize("name", DATAMODULE_CLASSES)
def test_predict_matches_the_validation_sample_in_any_batch(name, trained, data_root, cli, monkeypatch):
    checkpoint = get_last_checkpoint(trained(name))
    model = load_model(checkpoint)
    batch = DATAMODULE_CLASSES[name](str(data_root), image_size=32).get_fixed_batch("val", 5)
    Path("in").mkdir()
    for index, image in enumerate(batch[0]):
        Image.fromarray(image.numpy()).save(f"in/{index}.png")
    with torch.no_grad():
        grid = to_pixels(model.preview(model.prepare_batch(batch)).images).numpy()
    if name == "stgan":
        monkeypatch.setattr(
            AttributeEditor, "predict_attributes", lambda _, images: batch.source[:1].repeat(len(images), 1)
        )
        expected = grid[0, 2 + 1]  # after the input and the reconstruction, the flip of attribute 1
        request = ["--remove" if batch.source[0, 1] else "--add", model.labels[1].lower()]
    else:
        Image.fromarray(grid[0, 1]).save("reference.png")
        expected = grid[1, 1]
        request = ["--reference", "reference.png"]
    for source, output in (("in", "all"), ("in/0.png", "one")):
        cli("predict", f"--ckpt_path={checkpoint}", "--input", source, "--output", output, "--align=false", *request)
        difference = np.abs(read_pixels(f"{output}/0.png") - expected)
        assert difference.max() <= 1
        assert difference.mean() < 0.01


def test_predict_bf16_runs_the_convolutions_in_bfloat16(trained, predict_few_shot):
    checkpoint = get_last_checkpoint(trained("funit"))
    dtypes = set()

    def record_dtype(module, _inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            dtypes.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(record_dtype):
        fp32_pixels = predict_few_shot(checkpoint)
        assert dtypes == {torch.float32}
        dtypes.clear()
        bf16_pixels = predict_few_shot(checkpoint, "--bf16=true")
        assert torch.bfloat16 in dtypes
    assert 0 < np.abs(bf16_pixels - fp32_pixels).mean() < 3


def test_predict_averaged_false_uses_the_last_steps_generator(trained, predict_few_shot):
    checkpoint = load_checkpoint(trained("funit"))
    state = checkpoint["state_dict"]
    rng = torch.Generator().manual_seed(0)
    for key, tensor in state.items():  # after four steps, the two generators would be almost equal
        if key.startswith("generator."):
            tensor += 0.05 * torch.randn(tensor.shape, generator=rng)
    torch.save(checkpoint, "model.ckpt")
    model = load_model(Path("model.ckpt"))
    ema_pixels = compute_few_shot_output(model)
    generator_state = {key.removeprefix("generator."): state[key] for key in state if key.startswith("generator.")}
    model.averaged_generator.load_state_dict(generator_state)
    last_step_pixels = compute_few_shot_output(model)

    assert np.abs(last_step_pixels - ema_pixels).mean() > 5
    np.testing.assert_allclose(predict_few_shot("model.ckpt"), ema_pixels, atol=1)
    np.testing.assert_allclose(predict_few_shot("model.ckpt", "--averaged=false"), last_step_pixels, atol=1)


def test_predict_grid_has_a_row_per_input_and_a_column_per_request(name, trained, cli):
    checkpoint = get_last_checkpoint(trained(name))
    for index, path in enumerate(map(Path, ["in/0.png", "in/1.png", "refs/a.png", "refs/b.png", "c.png"])):
        path.parent.mkdir(exist_ok=True)
        Image.effect_noise((32, 32), 40).point(lambda level, index=index: level * (0.3 + index / 3)).save(path)
    options, requests = {
        "stgan": (["--add", "Bangs", "--remove", "Eyeglasses"], [{"add": "Bangs"}, {"remove": "Eyeglasses"}]),
        "funit": (["--reference", "refs", "c.png"], [{"reference": "refs"}, {"reference": "c.png"}]),
        "beautygan": (["--reference", "refs"], [{"reference": "refs/a.png"}, {"reference": "refs/b.png"}]),
    }[name]
    options += ["--input=in", "--output=in", "--grid=true", "--align=false"]
    for _ in range(2):  # the second run must not take the first one's grid as an input
        cli("predict", f"--ckpt_path={checkpoint}", *options)
    grid = read_pixels("in/in-grid.png")[CAPTION_HEIGHT:]
    stride = MIN_CELL + GAP
    row_count = 2 if name == "stgan" else 3
    assert grid.shape[:2] == (row_count * stride - GAP, 3 * stride - GAP)
    translator = Translator(checkpoint, align=False)
    for column, request in enumerate(requests, 1):
        expected = (
            translator("in/1.png", **request).convert("RGB").resize((MIN_CELL, MIN_CELL), Image.Resampling.LANCZOS)
        )
        assert np.abs(grid[-MIN_CELL:, column * stride :][:, :MIN_CELL] - np.asarray(expected)).max() <= 2


def test_predict_sweep_writes_a_strip_or_a_gif(predict):
    request = ["--add", "Bangs", "--add", "Mustache", "--strength=9"]
    for sweep in ("strip", "gif"):
        predict("--input=in", "--output=out", *request, "--sweep", sweep)
    assert Image.open("out/a.png").size == (5 * 32, 32)
    assert Image.open("out/a.gif").n_frames > 10
    predict("--input=in", "--output=single", *request)
    assert np.array_equal(read_pixels("out/a.png")[:, -32:], read_pixels("single/a.png"))


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_predict_keeps_the_color_profile(mode, predict):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new(mode, (40, 40), "red").save("tagged.png", icc_profile=profile)
    predict("--input=tagged.png", "--output=out", "--add=Bangs", "--align=false")
    assert Image.open("out/tagged.png").info["icc_profile"] == profile


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--add=Bang"], "Did you mean Bangs?"),
        (["--add=Bangs", "--device=gpu"], "device gpu cannot be used"),
        ([], "--add or --remove"),
        (["--reference=in"], "RetouchGAN has no option reference"),
    ],
)
def test_predict_rejects_an_invalid_request(options, expected, predict):
    assert expected in predict("--input=in", "--output=out", *options, code=1)


@pytest.mark.parametrize("size", [(300, 200), (8, 8)])
def test_predict_names_an_input_without_a_face(size, trained, face_finder, cli):
    checkpoint = load_checkpoint(trained("beautygan"))
    checkpoint["preprocessing"]["framing"] = MT_FRAMING
    torch.save(checkpoint, "faces.ckpt")
    draw_portrait(size).save("wall.png")
    draw_portrait((200, 200), (100, 100, 60)).save("face.png")
    options = ["--input=wall.png", "--output=out", "--reference=face.png"]
    assert "No face was found in wall.png" in cli("predict", "--ckpt_path=faces.ckpt", *options, code=1)


def test_predict_skips_an_input_without_a_face_for_a_lips_reference(trained, face_finder, cli):
    Path("in").mkdir()
    draw_portrait((64, 64)).save("in/a_wall.png")
    draw_portrait((64, 64), (32, 32, 24)).save("in/face.png")
    options = ["--input=in", "--output=out", "--lips=in/face.png", "--align=false"]
    printed = cli("predict", f"--ckpt_path={get_last_checkpoint(trained('beautygan'))}", *options, code=1)
    assert "No face was found in in/a_wall.png" in printed
    assert [path.name for path in Path("out").iterdir()] == ["face.png"]


def test_predict_names_an_unreadable_reference_once_for_a_directory(trained, synthetic_root, cli):
    Path("bad.jpg").write_text("no image")
    input_directory = shutil.copytree(synthetic_root / "animal_faces/species_00", "inputs")
    options = [f"--input={input_directory}", "--output=out", "--reference=bad.jpg"]
    printed = cli("predict", f"--ckpt_path={get_last_checkpoint(trained('funit'))}", *options, code=1)
    assert printed.count("bad.jpg") == 1


def test_predict_skips_a_corrupt_input_and_separates_equal_stems(predict):
    Image.new("L", (50, 20)).save("in/a.png")
    Path("in/broken.jpg").write_text("")
    for _ in range(2):
        assert "broken.jpg is not a JPEG" in predict("--input=in", "--output=in/out", "--add=Bangs", code=1)
        assert sorted(path.name for path in Path("in/out").iterdir()) == ["a.jpg.png", "a.png.png"]


def test_predict_names_each_skipped_path_and_translates_the_rest(predict):
    shutil.copy("in/a.jpg", f"in/{'L' * 250}.jpg")
    shutil.copy("in/a.jpg", "in/z.jfif")
    Path("in/notes.txt").touch()
    for link, target in {"self.jpg": "self.jpg", "loop": "loop", "x/up": "..", "x/y": "../y", "y/x": "../x"}.items():
        Path("in", link).parent.mkdir(exist_ok=True)
        Path("in", link).symlink_to(target)
    printed = predict("--input=in", "--output=out", "--add=Bangs", code=1)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "z.png"]
    for phrase in ("LLL.jpg cannot be written", "self.jpg cannot be read", "notes.txt (not an image)", "x/up/ (a link"):
        assert phrase in printed


@pytest.mark.parametrize("source", ["in/a.jpg", "in/a.png"])
def test_predict_does_not_overwrite_a_file_that_it_did_not_write(source, predict):
    Image.new("L", (50, 20)).save("in/a.png")
    assert "not replaced" in predict("--input", source, "--output=in", "--add=Bangs", code=1)
    assert Image.open("in/a.png").size == (50, 20)


def test_predict_replaces_only_an_output_of_the_same_input(predict):
    Path("other").mkdir()
    Image.new("RGB", (9, 9), "red").save("other/a.jpg")
    predict("--input=in", "--output=out", "--add=Bangs")
    first_output = Path("out/a.png").read_bytes()
    assert "a.png is the output for another image" in predict("--input=other", "--output=out", "--add=Bangs", code=1)
    assert Path("out/a.png").read_bytes() == first_output

    Path("in").rename("moved")  # the same content at another path
    predict("--input=moved/a.jpg", "--output=out", "--add=Bangs", "--sweep=strip")
    assert Image.open("out/a.png").width == 5 * 32
    Image.new("RGB", (9, 9)).save("moved/a.jpg")  # other content at the same path
    predict("--input=moved", "--output=out", "--add=Bangs")
    assert Image.open("out/a.png").width == 32


def test_predict_ignores_its_own_outputs_in_the_input_directory(predict):
    snapshots = []
    for options in (["--sweep=gif"], [], []):
        predict("--input=in", "--output=in", "--add=Bangs", *options)
        snapshots.append({path.name: path.read_bytes() for path in Path("in").iterdir()})
    assert snapshots[1] == snapshots[2]
    assert snapshots[2].keys() == {"a.jpg", "a.gif", "a.png"}
    predict("--input=in/a.png", "--output=again", "--add=Bangs")
