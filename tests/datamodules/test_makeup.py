import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from portraits import SKIN, draw_portrait
from support import assert_same_batches, copy_rearranged

from datamodules import MakeupTransfer
from datamodules.faces import detection
from datamodules.utils.errors import DataError

RENAMED_LAYOUT = {
    "images/makeup": "images/Makeup",
    "images/non-makeup": "images/no_makeup",
    "segs/makeup": "parsing/makeup",
    "segs/non-makeup": "parsing/non_makeup",
}


@pytest.fixture
def source(synthetic_root):
    return synthetic_root / "mt"


@pytest.fixture
def root_without_masks():
    root = Path("portraits")
    for domain in ("makeup", "non-makeup"):
        (root / domain).mkdir(parents=True)
        for index in range(8):
            draw_portrait((300, 200), (80 + 15 * index, 100, 40 + 5 * index)).save(root / domain / f"{index}.png")
    return root


def create_data_module(root, **options):
    return MakeupTransfer(str(root), image_size=32, **options)


@pytest.mark.parametrize("layout", [{".": "all"}, {".": "MT-Dataset/all"}, RENAMED_LAYOUT])
def test_makeup_transfer_batches_do_not_depend_on_layout(layout, source):
    root = copy_rearranged(source, layout)
    Image.new("RGB", (8, 8)).save(next(root.rglob("images/[Mm]akeup")) / "without_mask.png")
    assert_same_batches(create_data_module(root), create_data_module(source))


def test_makeup_transfer_takes_test_split_from_mt_lists(source):
    root = copy_rearranged(source, {".": "all"})
    for name, domain in (("SYMIX", "non-makeup"), ("MAKEMIX", "makeup")):
        (root / f"test_{name}.txt").write_text(f"all/images/{domain}/0003.png all/segs/{domain}/0003.png\r\n")
    data = create_data_module(root)
    test_files = [data.images.samples[index][0] for index in data.members("test")]
    assert test_files == ["all/images/non-makeup/0003.png", "all/images/makeup/0003.png"]


def test_makeup_transfer_takes_splits_from_directories(source):
    paths = sorted(path.relative_to(source) for path in source.glob("*/*/*"))
    layout = {path: f"{'test' if path.stem < '0005' else 'train'}/{path}" for path in paths}
    data = create_data_module(copy_rearranged(source, layout))
    assert [files[0].startswith("test/") for files in data.images.samples] == (data.split_names == "test").tolist()
    assert (data.split_names == "test").sum() == 10


def test_makeup_transfer_accepts_one_similarly_named_mask_directory_and_rejects_two(source):
    root = copy_rearranged(source, {"images": "images", "segs": "seg1"})
    assert_same_batches(create_data_module(root), create_data_module(source))
    with pytest.raises(DataError, match=r"(?s)does not explain:.*seg2/makeup/"):
        create_data_module(copy_rearranged(source, {"segs": "seg2"}))


def test_makeup_transfer_aligns_faces_and_generates_missing_masks(root_without_masks, face_finder):
    draw_portrait((300, 200)).save(root_without_masks / "makeup/wall.png")
    draw_portrait((300, 200), (70, 100, 50), (220, 100, 45)).save(root_without_masks / "makeup/pair.png")
    data = create_data_module(root_without_masks)
    data.setup("prepare")
    pair_reason, wall_reason = data.images.unusable.values()
    assert "pair.png shows 2 faces" in pair_reason
    assert "wall.png shows no face" in wall_reason
    batch = data.get_fixed_batch("train", 4)
    lips = batch.source_regions[:, 0]
    assert np.abs(batch.source[lips].numpy() - np.array(SKIN)).max() < 5
    assert np.argwhere(lips.numpy())[:, 1:].mean(0) / 32 == pytest.approx([0.62, 0.45], abs=0.05)


def test_makeup_transfer_prints_install_command_without_face_alignment(root_without_masks, monkeypatch):
    monkeypatch.setitem(sys.modules, "face_alignment", None)
    detection.load_face_detector.cache_clear()
    with pytest.raises(detection.FaceDetectorError, match=r"pip install.*face-alignment"):
        create_data_module(root_without_masks).setup("prepare")


def test_get_preprocessing_blurs_average_of_a_single_bare_face(source):
    root = Path(shutil.copytree(source, "data"))
    for file in root.glob("*/non-makeup/*"):
        if int(file.stem) > 2:
            file.unlink()
    data = MakeupTransfer("data", image_size=64)
    data.setup("fit")
    (index,) = data.splits["train"].bare
    training_face = data.images[index][..., :3].astype(int)
    stored_face = data.get_preprocessing()["bare_face"].numpy().astype(int)
    assert stored_face.mean((0, 1)) == pytest.approx(training_face.mean((0, 1)), abs=3)
    assert np.abs(np.diff(stored_face, axis=1)).max() < np.abs(np.diff(training_face, axis=1)).max() / 3
