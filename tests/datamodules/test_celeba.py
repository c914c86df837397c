import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from support import assert_same_batches, copy_rearranged

from datamodules import CelebA
from datamodules.utils.errors import DataError

IMAGES = "img_align_celeba"
LABELS = "list_attr_celeba.txt"
PARTITION = "list_eval_partition.txt"
LAYOUTS = {
    "official": {IMAGES: f"Img/{IMAGES}", LABELS: f"Anno/{LABELS}", PARTITION: f"Eval/{PARTITION}"},
    "torchvision": {name: f"celeba/{name}" for name in (IMAGES, LABELS, PARTITION)},
    "nested twice": {IMAGES: f"{IMAGES}/{IMAGES}", LABELS: LABELS, PARTITION: PARTITION},
    "stargan": {IMAGES: "images", LABELS: LABELS, PARTITION: PARTITION},
    "pytorch port in a subdirectory": {
        IMAGES: "CelebA/image",
        LABELS: f"CelebA/anno/{LABELS}",
        PARTITION: f"CelebA/anno/{PARTITION}",
    },
}


@pytest.fixture
def source(synthetic_root):
    return synthetic_root / "celeba"


@pytest.fixture
def writable_root(source):
    return Path(shutil.copytree(source, "data"))


def create_data_module(root, **options):
    return CelebA(str(root), image_size=32, **options)


def read_label_table(root):
    """Return the attribute names, and the rows as [file name, *values]."""
    _, header, *rows = (line.split() for line in (root / LABELS).read_text().splitlines())
    return header, rows


def write_rows(path, rows, delimiter=","):
    path.write_text("".join(delimiter.join(row) + "\r\n" for row in rows))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_celeba_batches_and_fingerprint_do_not_depend_on_layout(layout, source):
    data = create_data_module(copy_rearranged(source, LAYOUTS[layout]))
    assert_same_batches(data, create_data_module(source))
    assert data.fingerprint == create_data_module(source).fingerprint


def test_celeba_reads_images_from_zip_archive(source):
    root = copy_rearranged(source, {LABELS: f"Anno/{LABELS}", PARTITION: f"Eval/{PARTITION}"})
    (root / "Img").mkdir()
    with zipfile.ZipFile(root / f"Img/{IMAGES}.zip", "w") as archive:
        archive.writestr(f"__MACOSX/{IMAGES}/._000001.jpg", "system file")
        for file in sorted((source / IMAGES).iterdir(), reverse=True):
            archive.write(file, f"{IMAGES}/{file.name}")
    assert_same_batches(create_data_module(root), create_data_module(source))


@pytest.mark.parametrize(("content", "cause"), [("<!DOCTYPE html><p>Quota", "HTML"), ("PK\3\4cut", "truncated")])
def test_celeba_rejects_invalid_zip_archive(content, cause, source):
    root = copy_rearranged(source, {LABELS: LABELS})
    (root / f"{IMAGES}.zip").write_text(content)
    with pytest.raises(DataError, match=rf"{IMAGES}\.zip.*{cause}"):
        create_data_module(root)


def test_celeba_matches_png_files_to_jpg_labels_and_ignores_system_files(source):
    root = copy_rearranged(source, {LABELS: LABELS, PARTITION: PARTITION})
    image_directory = root / f"{IMAGES}_png"
    image_directory.mkdir()
    for file in (source / IMAGES).iterdir():
        Image.open(file).save(image_directory / f"{file.stem}.PNG")
    for name in ("._000001.png", ".DS_Store", "Thumbs.db"):
        (image_directory / name).write_text("system file")
    assert_same_batches(create_data_module(root), create_data_module(source))


def test_celeba_reads_kaggle_csv_with_zeros_in_any_row_order(source, writable_root):
    header, rows = read_label_table(source)
    (writable_root / LABELS).unlink()
    csv_rows = [[cell.replace("-1", "0") for cell in row] for row in rows[::-1]]
    write_rows(writable_root / "list_attr_celeba.csv", [["image_id", *header], *csv_rows])
    assert_same_batches(create_data_module(writable_root), create_data_module(source))


def test_celeba_reads_custom_table_with_pandas_index_and_split_column(source):
    header, rows = read_label_table(source)
    partition = map(str.split, (source / PARTITION).read_text().splitlines())
    split_by_name = {name: ("train", "Validation", "test")[int(number)] for name, number in partition}
    root = copy_rearranged(source, {IMAGES: "photos/2026"})
    csv_rows = [
        [str(index), *(str(value == "1") for value in values), f"photos\\2026\\{name}", split_by_name[name]]
        for index, (name, *values) in enumerate(rows)
    ]
    write_rows(root / "My labels.csv", [["Faces of 2026"], [], ["", *header, "file", "split"], *csv_rows], ";")
    assert_same_batches(create_data_module(root), create_data_module(source))


def test_celeba_distinguishes_equal_file_names_by_directory(source):
    root = copy_rearranged(source, {IMAGES: "a", f"./{IMAGES}": "b"})
    _, rows = read_label_table(source)
    csv_rows = [[f"{directory}/{row[0]}", value] for row in rows for directory, value in (("a", "1"), ("b", "0"))]
    write_rows(root / "labels.csv", [["file", "in_a"], *csv_rows])
    data = create_data_module(root)
    assert [files[0].startswith("a/") for files in data.images.samples] == data.labels[:, 0].tolist()
    assert len(data.labels) == 120


def test_celeba_subset_is_split_by_image_number(source):
    header, rows = read_label_table(source)
    numbers = [*range(7, 48 * 3000, 3000), *range(162_771, 162_777), *range(182_638, 182_644)]
    new_names = {row[0]: f"{number:06d}.jpg" for row, number in zip(rows, numbers, strict=True)}
    root = copy_rearranged(source, {f"{IMAGES}/{old}": f"{IMAGES}/{new}" for old, new in new_names.items()})
    renamed_rows = [[new_names[name], *values] for name, *values in rows]
    write_rows(root / LABELS, [["202599"], header, ["000001.jpg", *rows[0][1:]], *renamed_rows], "  ")
    assert_same_batches(create_data_module(root), create_data_module(source))


def test_celebamask_hq_takes_splits_from_mapping_file(source):
    header, rows = read_label_table(source)
    hq_rows = list(enumerate(rows[::-1]))
    layout = {f"{IMAGES}/{row[0]}": f"CelebA-HQ-img/{index}.jpg" for index, row in hq_rows}
    root = copy_rearranged(source, {PARTITION: PARTITION} | layout)
    label_rows = [[f"{index}.jpg", *row[1:]] for index, row in hq_rows]
    write_rows(root / "CelebAMask-HQ-attribute-anno.txt", [["60"], header, *label_rows], " ")
    mapping_rows = [[str(index), str(int(row[0][:6]) - 1), row[0]] for index, row in hq_rows]
    write_rows(root / "CelebA-HQ-to-CelebA-mapping.txt", [["idx", "orig_idx", "orig_file"], *mapping_rows], "    ")

    def list_samples(data):
        return sorted(
            (split, data.images[index].tobytes(), data.labels[index].tobytes())
            for index, split in enumerate(data.split_names)
        )

    data = create_data_module(root)
    assert list_samples(data) == list_samples(create_data_module(source))
    assert data.framing is not None


def test_celeba_reads_one_directory_per_attribute(source, writable_root):
    header, rows = read_label_table(source)
    (writable_root / PARTITION).unlink()
    for name, *values in rows:
        for attribute, value in zip(header, values, strict=True):
            if value == "1":
                Path("by_attribute", attribute).mkdir(parents=True, exist_ok=True)
                shutil.copy(source / IMAGES / name, Path("by_attribute", attribute))
    assert_same_batches(create_data_module("by_attribute"), create_data_module(writable_root))
    assert create_data_module("by_attribute", attributes=header[:3]).exclusive


def test_preferred_attributes_apply_only_if_all_are_present(source):
    header, _ = read_label_table(source)
    assert create_data_module(source, preferred_attributes=["Bangs"]).attributes == ["Bangs"]
    assert create_data_module(source, preferred_attributes=["Bangs", "Young"]).attributes == sorted(header)


def test_celeba_excludes_constant_attribute_and_rejects_it_if_requested(source, writable_root):
    header, rows = read_label_table(source)
    write_rows(writable_root / LABELS, [[*header, "Alive"], *([*row, "1"] for row in rows)], " ")
    assert_same_batches(create_data_module(writable_root), create_data_module(source))
    with pytest.raises(DataError, match=r"(?s)Every .* Alive.*--data\.attributes"):
        create_data_module(writable_root, attributes=["Alive"])


def test_setup_skips_unreadable_files_up_to_the_limit(writable_root):
    files = sorted((writable_root / IMAGES).iterdir())
    files[3].write_bytes(files[3].read_bytes()[:900])
    data = create_data_module(writable_root)
    data.setup("fit")
    assert len(data.splits["train"]) == 47
    assert "000004.jpg" in data.images.unusable[3]
    assert data.get_fixed_batch("train", 47).image.shape == (47, 32, 32, 3)
    for file in files[:8]:
        file.write_text("<html>")
    with pytest.raises(DataError, match=r"(?s)60 images .*limit is 3.*000001\.jpg"):
        create_data_module(writable_root).setup("fit")


def test_balanced_sampling_adds_and_removes_each_attribute_equally_often(source):
    data = CelebA(source, image_size=16, balanced=True)
    data.setup("fit")
    attribute_count = len(data.attributes)
    batch = data.get_fixed_batch("train", 6 * attribute_count)
    difference = batch.target - batch.source
    assert difference.abs().sum(1).tolist() == [1] * 6 * attribute_count
    assert (difference > 0).sum(0).tolist() == (difference < 0).sum(0).tolist() == [3] * attribute_count
    assert data.get_fixed_batch("train", 5, start=7).image.equal(batch.image[7:12])
    assert not data.splits["test"].balanced
