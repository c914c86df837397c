"""Images are identified by their content, so that none leaks from training into evaluation."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from datamodules import AnimalFaces, CelebA, MakeupTransfer
from datamodules.utils.errors import DataError

LABELS = ["Ant", "Bee", "Cat", "Dog", "Eel"]


def write_image(path, image_id):
    """Write an image whose red channel is `image_id`, so that the ID can be read from any crop."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (9, 9), (image_id, 0, 0)).save(path)


def write_label_directories(root, labels=LABELS, images_per_label=8, first_id=0, suffix="png"):
    for index in range(len(labels) * images_per_label):
        image_id = first_id + index
        write_image(Path(root, labels[index // images_per_label], f"{image_id}.{suffix}"), image_id)


def load_data_module(data_class, root, **options):
    data = data_class(str(root), image_size=8, cache_dir="cache", **options)
    data.setup("test")
    return data


def collect_image_ids(data, split):
    """Return the IDs of all images that occur in the split's batches."""
    batch = data.get_fixed_batch(split, 100)
    return {int(value) for field in batch if field.ndim >= 4 for value in field[..., 0, 0, 0].flatten()}


def apply_file_changes(root, changes):
    for change_index, (operation, file_index, label, new_stem) in enumerate(changes):
        files = sorted(root.glob("*/*"))
        file = files[file_index % len(files)]
        directory = next(path for path in root.iterdir() if path.name.lower() == label.lower())
        target = directory / f"{new_stem}.png"
        if operation == "lowercase":
            directory.rename(root / label.lower())
        elif operation == "remove":
            file.unlink()
        elif operation == "add":
            write_image(target, 200 + change_index)
        elif operation == "convert":
            Image.open(file).save(file.with_name(f"converted-{change_index}.bmp"))
            file.unlink()
        elif operation == "copy" and file != target:
            shutil.copy(file, target)
        elif operation == "rename":
            file.replace(target)


def is_test_split_exhausted(data, trained_ids):
    """Predict from the pixels alone whether excluding `trained_ids` leaves nothing to evaluate on."""

    def find_trained(indices):
        return np.array([data.images[index][0, 0, 0] in trained_ids for index in indices])

    split = data.splits["test"]
    if isinstance(data, CelebA):
        return find_trained(split.members).all()
    are_all_classes_known = all(find_trained(members).mean() > 0.5 for members in split.by_class.values())
    return are_all_classes_known or find_trained(split.contents).all()


FILE_CHANGES = st.tuples(
    st.sampled_from(["rename", "copy", "convert", "remove", "add", "lowercase"]),
    st.integers(0, 999),
    st.sampled_from(LABELS),
    st.integers(0, 45),
)


@pytest.mark.parametrize("data_class", [CelebA, AnimalFaces])
@given(changes=st.lists(FILE_CHANGES, min_size=1, max_size=12), split_seed=st.integers(0, 1))
@example(changes=[("convert", 0, "Ant", 0)], split_seed=0)  # leaves samples to evaluate on
def test_exclude_trained_removes_trained_images_after_any_file_changes(data_class, changes, split_seed):
    root = Path(tempfile.mkdtemp(dir="."))
    write_label_directories(root)
    original = load_data_module(data_class, root)
    trained_ids = collect_image_ids(original, "train")
    checksums = original.get_training_checksums()

    apply_file_changes(root, changes)
    changed = load_data_module(data_class, root, split_seed=split_seed)
    test_ids = collect_image_ids(changed, "test")
    assert not collect_image_ids(changed, "train") & (collect_image_ids(changed, "val") | test_ids)

    if is_test_split_exhausted(changed, trained_ids):
        with pytest.raises(DataError, match=r"(?s)trained on all.*--data\.split_seed"):
            changed.exclude_trained("test", checksums, labels=[])
    else:
        filtered, _ = changed.exclude_trained("test", checksums, labels=[])
        assert collect_image_ids(filtered, "test") == test_ids - trained_ids


@pytest.mark.parametrize("data_class", [CelebA, AnimalFaces])
def test_seeded_split_keeps_copies_of_an_image_together(data_class):
    write_label_directories("data")
    for file in list(Path("data").glob("*/*")):
        for copy_index in range(4):
            shutil.copy(file, file.with_stem(f"{file.stem} ({copy_index})"))
    data = load_data_module(data_class, "data")
    assert not data.is_leaked_duplicate.any()
    assert np.count_nonzero(data.split_names == "train") >= 140
    assert not collect_image_ids(data, "train") & (collect_image_ids(data, "val") | collect_image_ids(data, "test"))


def test_makeup_split_keeps_copies_of_a_face_together(synthetic_root):
    root = Path(shutil.copytree(synthetic_root / "mt", "data"))
    for file in list(root.glob("*/*/*")):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    data = load_data_module(MakeupTransfer, root)
    assert np.count_nonzero(data.split_names == "test") == 8
    assert not data.images.match_checksums(data.get_training_checksums())[data.split_names != "train"].any()


def test_animal_faces_never_validates_on_test_directory():
    write_label_directories("data/train")
    write_label_directories("data/test", images_per_label=2, first_id=100)
    data = load_data_module(AnimalFaces, "data")
    assert collect_image_ids(data, "test") == set(range(100, 110))
    assert max(collect_image_ids(data, "val") | collect_image_ids(data, "train")) < 100


def test_fingerprint_differs_for_data_sets_with_equal_file_sizes():
    write_label_directories("first", suffix="bmp")
    for file in Path(shutil.copytree("first", "second")).glob("*/*"):
        write_image(file, 100 + int(file.stem))
    assert load_data_module(AnimalFaces, "first").fingerprint != load_data_module(AnimalFaces, "second").fingerprint


def test_exclude_trained_removes_classes_known_by_name_or_by_most_images():
    write_label_directories("data/train")
    write_label_directories("data/test", ["Fox", "Gnu", "Hen"], first_id=100)
    data = load_data_module(AnimalFaces, "data")
    gnu_checksums = data.images.get_checksums(np.flatnonzero(data.get_label_masks()["Gnu"])[:5])
    filtered, excluded_count = data.exclude_trained("test", gnu_checksums, ["FOX"])
    assert excluded_count == 16
    assert [filtered.all_classes[label] for label in filtered.splits["test"].by_class] == ["Hen"]
    assert len(data.splits["test"].by_class) == 3
