import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import assert_same_batches, copy_rearranged

from datamodules import AnimalFaces
from datamodules.utils.errors import DataError

SPECIES = [f"species_{index:02d}" for index in range(50)]
LISTS = ["animals_list_train.txt", "animals_list_test.txt"]
FUNIT_LAYOUT = {name: f"datasets/animals/{name}" for name in SPECIES} | {name: f"datasets/{name}" for name in LISTS}
DIRECTORY_LAYOUT = {name: f"{'train' if index < 40 else 'Test'}/{name}" for index, name in enumerate(SPECIES)}


@pytest.fixture
def source(synthetic_root):
    return synthetic_root / "animal_faces"


def create_data_module(root, **options):
    return AnimalFaces(str(root), image_size=32, **options)


@pytest.mark.parametrize(
    ("layout", "subdirectory"),
    [(FUNIT_LAYOUT, ""), (FUNIT_LAYOUT, "datasets"), (FUNIT_LAYOUT, "datasets/animals"), (DIRECTORY_LAYOUT, "")],
)
def test_animal_faces_batches_do_not_depend_on_layout(layout, subdirectory, source):
    root = copy_rearranged(source, layout) / subdirectory
    assert_same_batches(create_data_module(root), create_data_module(source))


def test_animal_faces_crops_listed_boxes_from_partial_imagenet(source):
    for list_name in LISTS:
        lines = []
        for name in (source / list_name).read_text().split():
            crop = Image.open(source / name)
            full_image = Image.new("RGB", (300, 200))
            full_image.paste(crop, (30, 20))
            imagenet_path = Path("imagenet/ILSVRC/Data/CLS-LOC/train", name).with_suffix(".JPEG")
            imagenet_path.parent.mkdir(parents=True, exist_ok=True)
            full_image.save(imagenet_path, "png")

            crop_name = f"{name.removesuffix('.jpg')}.JPEG_30_20_{30 + crop.width}_{20 + crop.height}.jpg"
            crop_path = Path("crops", crop_name)
            crop_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, crop_path)
            lines.append(crop_name)
        Path("crops", list_name).write_text("\r\n".join([*lines[::-1], "n000/absent.JPEG_1_2_3_4.jpg"]))
    assert_same_batches(create_data_module("imagenet", lists="crops"), create_data_module("crops"))


def test_animal_faces_holds_out_a_fifth_of_classes_and_ignores_hidden_directories(source):
    layout = {name: f"dogs/{name}" for name in SPECIES[:10]} | {SPECIES[10]: "dogs/.ipynb_checkpoints"}
    data = create_data_module(copy_rearranged(source, layout))
    assert len(data.classes) == 8
    assert len(data.unseen_classes) == 2
    assert set(data.get_fixed_batch("test", 8).reference_class.tolist()) == {8, 9}
    assert data.get_fixed_batch("train", 64).reference_class.max() == 7


def test_animal_faces_keeps_unseen_classes_out_of_train_and_val(source):
    data = create_data_module(source)
    assert len(data.classes) == 40
    assert len(data.unseen_classes) == 10
    for split in ("train", "val"):
        batch = data.get_fixed_batch(split, 200)
        assert max(batch.content_class.max(), batch.reference_class.max()) < 40
    assert data.get_fixed_batch("test", 50).reference_class.min() >= 40


def test_content_root_provides_only_content_images(source):
    root = copy_rearranged(source, {name: f"classes/{name}" for name in SPECIES[:5]} | {SPECIES[9]: "pets"})
    data = create_data_module(root / "classes", content_root=str(root / "pets"))
    for split in ("train", "test"):
        batch = data.get_fixed_batch(split, 16)
        assert set(batch.content_class.tolist()) == {data.classes.index("pets")}
        assert data.classes.index("pets") not in batch.reference_class


def test_animal_faces_rejects_class_smaller_than_shots(source):
    with pytest.raises(DataError, match=r"species_00 has 4 .*data\.shots is 5"):
        create_data_module(source, shots=5)
