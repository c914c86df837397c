"""The `prepare` command."""

import re
import shlex
import shutil
from pathlib import Path

from PIL import Image
from support import assert_same_run, load_checkpoint

NO_DOWNLOADS = "--evaluation={judge: small, backbone: null}"


def test_prepare_prints_sample_counts_and_writes_a_preview(name, command, cli, data_root):
    output = cli("prepare", *command(name, "run", 1, NO_DOWNLOADS)[1:])
    expected_rows = {"stgan": "all 48 6 6", "funit": "species_49 0 0 4", "beautygan": "made up 17 1 2"}
    assert expected_rows[name] in " ".join(output.split())
    assert len(Image.open(f"run/preview-{data_root.name}.png").getcolors(10**6)) > 100
    cli(*command(name, "run", 1))


def test_prepare_lists_unreadable_images_and_duplicates_across_splits(command, cli, synthetic_root):
    image_directory = Path(shutil.copytree(synthetic_root / "celeba", "data")) / "img_align_celeba"
    (image_directory / "000002.jpg").write_text("")
    shutil.copy(image_directory / "000001.jpg", image_directory / "000060.jpg")
    output = cli("prepare", *command("stgan", "run", 1, "--data.root=data", NO_DOWNLOADS)[1:])
    assert "(is not a JPEG, PNG or other image that can be read): img_align_celeba/000002.jpg" in output
    assert "(a copy of a held-out image): img_align_celeba/000001.jpg" in output


def test_prepare_and_fit_outputs_inside_the_data_root_are_not_read_as_classes(command, cli, synthetic_root):
    for index in range(3):
        shutil.copytree(synthetic_root / f"animal_faces/species_0{index}", f"species_0{index}")
    for run_directory in (None, "outputs/first"):
        cli("prepare", *command("funit", run_directory, 1, "--data.root=.", NO_DOWNLOADS)[1:])
    for steps in (1, 2):
        output = cli(*command("funit", "outputs/second", steps, "--data.root=.", "--trainer.limit_val_batches=0"))
        assert "Read . as one directory per class: 6 train, 2 val, 4 test images.\n3 labels: species" in output
        assert "runs/ (contains training runs)" in output


def test_prepare_writes_a_manifest_that_trains_to_the_same_bits(name, command, cli, trained):
    prepare_arguments = ["prepare", *command(name, "prepared", 1, NO_DOWNLOADS, "--write_manifest=rows.csv")[1:]]
    assert "--data.manifest rows.csv" in cli(*prepare_arguments)
    assert "as listed in" in cli(*command(name, "run", 4, "--data.manifest=rows.csv"))
    assert_same_run("run", trained(name))
    assert "rows.csv already exists" in cli(*prepare_arguments, code=1)


def test_prepare_accepts_the_options_that_a_refusal_prints(command, cli, synthetic_root):
    root = Path(shutil.copytree(synthetic_root / "celeba", "data"))
    shutil.copytree(synthetic_root / "animal_faces/species_00", root / "old photos")
    table = root / "list_attr_celeba.txt"
    table.write_text(
        table.read_text().replace("000007.jpg -1", "000007.jpg 7").replace("000007.jpg  1", "000007.jpg 7")
    )
    arguments = ["prepare", *command("stgan", "run", 1, "--data.root=data", NO_DOWNLOADS)[1:]]
    for option in ("--data.ignore", "--data.unknown_values"):
        printed_option = re.search(rf"{option} '[^']*'", cli(*arguments, code=1))[0]
        arguments += shlex.split(printed_option)
    assert "Excluded 1 (a label is unknown): list_attr_celeba.txt, line 9" in cli(*arguments)


def test_run_on_a_manifest_with_named_columns_resumes_from_its_checkpoint_alone(command, cli, synthetic_root):
    root = synthetic_root / "animal_faces"
    rows = [f"{file.parent.name},{file.relative_to(root)},1" for file in root.glob("species_0*/*")]
    Path("rows.csv").write_text("\n".join(["breed,file,box", *rows]))
    options = ["--data.manifest=rows.csv", "--data.columns.class=breed", "--data.columns.box=null"]
    cli(*command("funit", "run", 1, *options, "--data.unknown_values=[species_00,-1]", "--trainer.limit_val_batches=0"))
    output = cli("fit", "--ckpt_path=run/checkpoints/last.ckpt", "--trainer.max_steps=2")
    assert "9 labels" in output
    assert load_checkpoint("run")["global_step"] == 2


def test_run_resumes_after_a_glob_replaces_detection(command, cli, synthetic_root):
    for index in range(3):
        shutil.copytree(synthetic_root / f"animal_faces/species_0{index}", f"data/species_0{index}")
    options = ["--data.root=data", "--trainer.limit_val_batches=0"]
    cli(*command("funit", "run", 1, *options))
    shutil.copytree("data/species_00", "data/species_00/thumbnails")
    assert "species_00/thumbnails/: a level below" in cli(*command("funit", "run", 2, *options), code=1)
    assert "from step 1" in cli(*command("funit", "run", 2, *options, "--data.glob", "{class}/*"))
