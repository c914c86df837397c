"""Directories and tables in published layouts: what is read from each, and that every file and row is accounted for."""

import re
import shlex
import tempfile
import unicodedata
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from datamodules import AnimalFaces, CelebA, MakeupTransfer, TwoDomains
from datamodules.layouts.detection import detect_manifest
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.labels import select_attributes
from datamodules.manifests.options import TableOptions
from datamodules.utils.errors import DataError

# Six images, of which the odd ones have the attribute "hat"
SPLITS = ["train", "train", "val", "val", "test", "test"]
EXPECTED_SAMPLES = [("hat" if index % 2 else "", split) for index, split in enumerate(SPLITS)]


def write_dataset(image_names, text_files=None, root="data"):
    """Write a distinct image for each name, and `text_files`, which maps names to contents. Return the root."""
    text_files = text_files or {}
    for name in [*image_names, *text_files]:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in text_files:
            path.write_text(text_files[name])
        else:
            Image.new("RGB", (8, 8), zlib.crc32(name.encode())).save(path, "png")
    return Path(root)


def format_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def format_hat_table(indices):
    return format_csv("file,hat", [(f"{index}.jpg", index % 2) for index in indices])


def read_as_attributes(root):
    """Return each image's attributes, joined by spaces, and its split, by path."""
    inventory = FileInventory(root)
    options = TableOptions("attributes")
    manifest, names, labels = select_attributes(detect_manifest(inventory, options), inventory, options, None)
    return {
        path: (" ".join(name for name, is_present in zip(names, row, strict=True) if is_present), split)
        for path, row, split in zip(manifest.paths, labels, manifest.splits, strict=True)
    }


def read_as_classes(root, label_type="class"):
    """Return each image's class and split, by path."""
    manifest = detect_manifest(FileInventory(root), TableOptions(label_type))
    return dict(zip(manifest.paths, zip(manifest.classes, manifest.splits, strict=True), strict=True))


def list_images(*directories, count=4, name="{}.jpg"):
    return [f"{directory}/{name.format(index)}" for directory in directories for index in range(count)]


def parse_printed_options(message, name):
    """Return the values that a refusal prints for the option `name`, as the command line would parse them."""
    values = [shlex.split(text)[0] for text in re.findall(rf"--data\.{name} (.*)", message)]
    return [yaml.safe_load(value) if value.startswith("[") else value for value in values]


@pytest.mark.parametrize("read_samples", [read_as_classes, read_as_attributes])
@pytest.mark.parametrize(
    "pattern",
    ["{split}{label}", "{label}_{split}", "{label}/{split}", "{split}/{label}", "seg_{split}/seg_{split}/{label}"],
)
def test_directory_layout_gives_labels_and_splits(pattern, read_samples):
    expected = {
        f"{pattern.format(split=split, label=label)}/{index}.jpg": (label, split)
        for split in ("train", "val", "test")
        for label in "AB"
        for index in range(2)
    }
    assert read_samples(write_dataset(expected)) == expected


@pytest.mark.parametrize("data_class", [AnimalFaces, CelebA])
def test_cyclegan_layout_tests_on_exactly_its_test_directories(data_class):
    root = write_dataset(
        f"horse2zebra/{split}{label}/{index}.jpg" for split in ("train", "test") for label in "AB" for index in range(4)
    )
    data = data_class(str(root), image_size=8)
    assert list(data.get_label_masks()) == ["A", "B"]
    assert ["/test" in file for (file,) in data.images.samples] == (data.split_names == "test").tolist()


@pytest.mark.parametrize(("prefix", "extra_labels"), [("", []), ("train/", ["train"])])
def test_class_name_may_contain_a_split_word(prefix, extra_labels):
    labels = ["bullet_train", "test_tube", "Val_Kilmer", *extra_labels]
    expected = {f"{prefix}{label}/1.jpg": (label, "train") for label in labels}
    assert read_as_classes(write_dataset(expected)) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("meta/test.txt", "cat/1\ndog/0\n"),
        ("test_list.txt", "images/cat/1.jpg 0\r\nimages/dog/0.jpg 1\r\n"),
        ("photos.csv", "path,data set\ncat/1.jpg,test\ndog/0.jpg,test\ndog/1.jpg,train"),
    ],
)
def test_list_file_holds_out_images_of_class_directories(name, text):
    image_names = [f"images/{label}/{index}.jpg" for label in ("cat", "dog") for index in range(2)]
    samples = read_as_classes(write_dataset(image_names, {name: text}))
    test_files = [file for file, (_, split) in samples.items() if split == "test"]
    assert sorted(test_files) == ["images/cat/1.jpg", "images/dog/0.jpg"]


@pytest.mark.parametrize("read_samples", [read_as_classes, read_as_attributes])
@pytest.mark.parametrize(
    ("image_directory", "mask_directory"), [("images", "annotations/trimaps"), ("photos", "masks")]
)
def test_directory_layout_rejects_file_types_as_labels(image_directory, mask_directory, read_samples):
    image_names = [f"{image_directory}/heron_{index}.jpg" for index in range(3)]
    mask_names = [f"{mask_directory}/heron_{index}.png" for index in range(3)]
    with pytest.raises(DataError, match=rf"(?s)does not explain:.*{mask_directory}/: "):
        read_samples(write_dataset(image_names + mask_names))


def test_detect_layout_rejects_directory_with_two_layouts():
    text_files = {
        "annotations/trainval.txt": "",
        "annotations/xmls/a_1.xml": "",
        "animals_list_train.txt": "images/a_1.jpg",
    }
    with pytest.raises(DataError, match=r"(?s)Pet.*does not explain:.*animals_list_train"):
        read_as_classes(write_dataset(["images/a_1.jpg"], text_files))


@pytest.mark.parametrize(
    ("column_name", "cells"),
    [("set", SPLITS), ("Usage", ["Training"] * 2 + ["validation"] * 2 + ["PublicTest"] * 2), ("split", "001122")],
)
def test_split_column_may_have_any_name(column_name, cells):
    rows = [(f"{index}.jpg", index % 2, cell) for index, cell in enumerate(cells)]
    table = format_csv(f"file,hat,{column_name}", rows)
    root = write_dataset([f"images/{index}.jpg" for index in range(6)], {"labels.csv": table})
    assert list(read_as_attributes(root).values()) == EXPECTED_SAMPLES


def test_split_flag_column_is_not_an_attribute():
    table = format_csv("file,hat,is_valid", [(f"{index}.jpg", index % 2, index > 1) for index in range(4)])
    root = write_dataset([f"{index}.jpg" for index in range(4)], {"labels.csv": table})
    assert list(read_as_attributes(root).values()) == EXPECTED_SAMPLES[:4]


def test_table_layout_takes_splits_from_directories():
    image_names = [f"{split}/{index}.jpg" for index, split in enumerate(SPLITS)]
    root = write_dataset(image_names, {"labels.csv": format_hat_table(range(6))})
    assert list(read_as_attributes(root).values()) == EXPECTED_SAMPLES


@pytest.mark.parametrize("table_pattern", ["{}/_classes.csv", "{}/metadata.csv", "{}.csv"])
def test_table_layout_merges_per_split_tables_with_repeated_file_names(table_pattern):
    tables = {}
    expected = {}
    for offset, (directory, split) in enumerate({"train": "train", "valid": "val", "test": "test"}.items()):
        rows = [(f"{index}.jpg", (index + offset) % 2) for index in range(2)]
        tables[table_pattern.format(directory)] = format_csv("filename, hat", rows)
        expected |= {f"{directory}/{name}": ("hat" if has_hat else "", split) for name, has_hat in rows}
    assert read_as_attributes(write_dataset(expected, tables)) == expected


def test_table_layout_excludes_unlabeled_test_table():
    tables = {"train.csv": format_hat_table(range(3)), "test.csv": "file\n3.jpg"}
    inventory = FileInventory(write_dataset([f"images/{index}.jpg" for index in range(4)], tables))
    assert detect_manifest(inventory, TableOptions("attributes")).paths == list_images("images", count=3)
    assert inventory.get_exclusions() == {"images/3.jpg": "has no labels", "test.csv, line 2": "has no labels"}


@pytest.mark.parametrize(
    ("table_name", "directory"), [("list_attr_celeba_binary.csv", "images"), ("labels.csv", "img_align_celeba")]
)
def test_table_layout_splits_celeba_by_image_number_under_any_table_name(table_name, directory):
    file_names = [f"{number:06d}.jpg" for number in (1, 162_770, 162_771, 182_637, 182_638, 202_599)]
    table = format_csv("image_id,hat", [(name, index % 2) for index, name in enumerate(file_names)])
    root = write_dataset([f"{directory}/{name}" for name in file_names], {table_name: table})
    assert list(read_as_attributes(root).values()) == EXPECTED_SAMPLES


@pytest.mark.parametrize("other_directory", ["images/more", "more"])
def test_match_rows_finds_images_in_every_directory(other_directory):
    expected = {
        f"{'images' if index < 3 else other_directory}/{index}.jpg": ("hat" if index % 2 else "", "train")
        for index in range(8)
    }
    root = write_dataset(expected, {"labels.csv": format_hat_table(range(8))})
    assert read_as_attributes(root) == expected


@pytest.mark.parametrize("directory", ["images", "photos"])
def test_match_rows_does_not_substitute_mask_for_missing_image(directory):
    image_names = list_images(directory, count=3) + list_images("masks", name="{}.png")
    root = write_dataset(image_names, {"data_split.csv": format_hat_table(range(4))})
    with pytest.raises(DataError, match=r"does not explain:\n  masks/: "):
        read_as_attributes(root)


def test_match_rows_rejects_row_that_matches_two_files():
    image_names = [*(f"a/{index}.jpg" for index in range(4)), "b/2.jpg"]
    root = write_dataset(image_names, {"labels.csv": format_hat_table(range(4))})
    with pytest.raises(DataError, match=r"line 4: 2\.jpg may be a/2\.jpg or b/2\.jpg"):
        read_as_attributes(root)


def test_table_layout_matches_names_under_unicode_normalization():
    names = [f"caf\u00e9/cr\u00e8me{index}.jpg" for index in range(4)]
    stored_names = [unicodedata.normalize("NFD", name) for name in names]
    table = format_csv("file,hat", [(name, index % 2) for index, name in enumerate(names)])
    root = write_dataset(stored_names, {"labels.csv": table, "test.txt": names[1]})
    samples = read_as_attributes(root)
    assert [samples[name] for name in stored_names[:2]] == [("", "train"), ("hat", "test")]
    assert len(samples) == 4


@pytest.mark.parametrize(("read_samples", "cells"), [(read_as_attributes, "hat"), (read_as_classes, "label")])
def test_table_layout_reads_hugging_face_metadata_of_each_split(read_samples, cells):
    values = {"hat": ["false", "true"], "label": ['"cap"', '"hat"']}[cells]
    text = "".join(f'{{"file_name": "{index}.jpg", "{cells}": {values[index % 2]}}}\n' for index in range(4))
    root = write_dataset(list_images("train", "test"), {"train/metadata.jsonl": text, "test/metadata.jsonl": text})
    samples = read_samples(root)
    assert (samples["train/1.jpg"], samples["test/3.jpg"]) == (("hat", "train"), ("hat", "test"))
    assert samples["train/0.jpg"][0] != "hat"
    assert len(samples) == 8


@pytest.mark.parametrize(
    ("directories", "expected_directories"),
    [
        (["trainA", "trainB/north", "trainB/south"], {"trainA": "A", "trainB/north": "B", "trainB/south": "B"}),
        (["train", "test", "trainA", "trainB"], {"trainA": "A", "trainB": "B"}),
    ],
    ids=["subdirectories in one domain", "side-by-side pairs next to the domains"],
)
def test_domain_layout_trains_on_exactly_the_two_training_directories(directories, expected_directories):
    samples = read_as_classes(write_dataset(list_images(*directories, "testA", "testB")), "domain")
    training = {path.rpartition("/")[0]: label for path, (label, split) in samples.items() if split == "train"}
    assert training == expected_directories


def test_munit_lists_are_relative_to_their_directories():
    directories = ["trainA", "trainB", "testA", "testB"]
    lists = {f"list_{name}.txt": "".join(f"./{index}.jpg\n" for index in range(4)) for name in directories}
    data = TwoDomains(str(write_dataset(list_images(*directories), lists)))
    assert data.get_exclusions() == {}
    assert (data.split_names == "test").sum() == 8


CLASS_IMAGES = list_images("cat", "dog", "fox")


@pytest.mark.parametrize(
    ("data_class", "image_names", "text_files", "unexplained"),
    [
        (
            AnimalFaces,
            [f"flowers/{name}" for name in CLASS_IMAGES],
            {"flowers_list_train.txt": "cat/0.jpg\ndog/0.jpg", "flowers_list_test.txt": "fox/0.jpg"},
            "flowers_list_test.txt",
        ),
        (AnimalFaces, CLASS_IMAGES, {"unseen.txt": "fox\n"}, "unseen.txt"),
        (AnimalFaces, CLASS_IMAGES, {"test.txt": "fox\n"}, "test.txt"),
        (AnimalFaces, CLASS_IMAGES, {"train.txt": "cat/0.jpg\ndog/0.jpg"}, "train.txt"),
        (AnimalFaces, CLASS_IMAGES, {"folds/a.json": '{"held": ["cat/0.jpg"]}'}, "folds/a.json"),
        (AnimalFaces, [*CLASS_IMAGES, "teaser.png"], {}, "./"),
        (AnimalFaces, CLASS_IMAGES + list_images("gt", name="{}.png"), {}, "gt/"),
        (
            CelebA,
            list_images("trainYoung", "trainOld", "testYoung", "testOld", "trainOld/parsings"),
            {},
            "trainOld/parsings/",
        ),
        (TwoDomains, list_images("trainA", "trainB", "trainB/depth"), {}, "trainB/depth/"),
        (TwoDomains, list_images("trainA", "trainB/photos", "trainB/masks"), {}, "trainB/masks/"),
        (TwoDomains, list_images("train/a", "train/b", "extra/a"), {}, "extra/a/"),
        (TwoDomains, list_images("train/a", "train/b", "test_depth/a"), {}, "test_depth/a/"),
        (CelebA, list_images("images", "more"), {"labels.csv": format_hat_table(range(4))}, "more/"),
        (MakeupTransfer, list_images("makeup", "non-makeup", "makeup/2026"), {}, "makeup/2026/"),
    ],
)
def test_detection_names_what_is_unexplained_and_prints_an_ignore_option_that_settles_it(
    data_class, image_names, text_files, unexplained
):
    root = str(write_dataset(image_names, text_files))
    with pytest.raises(DataError, match=rf"\n  {re.escape(unexplained)}: ") as refusal:
        data_class(root)
    (ignore,) = parse_printed_options(str(refusal.value), "ignore")
    assert data_class(root, ignore=ignore).images.samples


@pytest.mark.parametrize(
    ("data_class", "directory_pattern", "labels"),
    [
        (TwoDomains, "{split}{label}", ["0", "1"]),
        (TwoDomains, "{split}/{other}/{label}", ["A", "B"]),
        (AnimalFaces, "{split}{other}/{label}", ["cat", "dog"]),
        (AnimalFaces, "{split}/images_{other}/{label}", ["cat", "dog"]),
    ],
)
def test_refusal_prints_a_glob_that_reads_the_tree(data_class, directory_pattern, labels):
    expected = {
        path: (label, split)
        for split in ("train", "test")
        for other in "XY"
        for label in labels
        for path in list_images(directory_pattern.format(split=split, other=other, label=label))
    }
    root = str(write_dataset(expected))
    with pytest.raises(DataError) as refusal:
        data_class(root)
    (line,) = [line for line in str(refusal.value).splitlines() if line.startswith(f"For the labels {labels[0]},")]
    manifest = data_class(root, glob=parse_printed_options(line, "glob")[0]).manifest
    assert dict(zip(manifest.paths, zip(manifest.classes, manifest.splits, strict=True), strict=True)) == expected


def test_globs_name_two_domains_and_keep_held_out_directories_out_of_training():
    image_names = list_images("day/2025", "day/test", "x/night") + list_images("x/night", name="{}_mask.png")
    data = TwoDomains(str(write_dataset(image_names)), glob_a="day/**", glob_b=["x/n[h-j]ght/?.{jpg,jpeg}"])
    paths = [path for (path,) in data.images.samples]
    assert sorted(paths) == image_names[:12]
    assert data.domain.tolist() == [path.startswith("x/") for path in paths]
    assert {split for path, split in zip(paths, data.split_names, strict=True) if "/test/" in path} == {"test"}


def test_glob_gives_the_same_data_as_the_layout_that_it_describes():
    root = str(write_dataset(CLASS_IMAGES))
    for data_class in (AnimalFaces, CelebA):
        assert data_class(root, glob="{class}/*").fingerprint == data_class(root).fingerprint


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"glob": "*/*.jpg"}, r"needs \{class\}"),
        ({"glob": "{breed}/*"}, r"has \{breed\}"),
        ({"glob": "{class}/*.png"}, r"matches no image in data\. One is dog/"),
        ({"glob": ["{class}/*", "*/{class}.jpg"]}, "matches patterns for both"),
        ({"glob": "{class}/*", "lists": "."}, r"data\.glob and data\.lists"),
        ({"unknown_values": ["?"]}, r"data\.unknown_values has no effect"),
        ({"columns": {"clas": "breed"}}, "Did you mean class"),
    ],
)
def test_load_manifest_rejects_invalid_options(options, expected_message):
    with pytest.raises(DataError, match=expected_message):
        AnimalFaces(str(write_dataset(CLASS_IMAGES)), **options)


@pytest.mark.parametrize(
    ("text_files", "expected_message"),
    [
        ({"a/1.dcm": "", "b/1.dcm": ""}, "no images, and 2 DICOM files"),
        ({"labels.csv": "<!DOCTYPE html>\n<img src=1.jpg>", "1.jpg": ""}, r"labels\.csv .* HTML page"),
        (
            {"labels.csv": format_hat_table(range(2)), "0.jpg": "", "1.jpg": ""},
            "contains 2 of the images .* at least 3",
        ),
        ({"test/a/1.jpg": "", "test/b/1.jpg": ""}, "Its images are: 1 in test/a/, 1 in test/b/"),
    ],
)
def test_refusal_says_what_was_found(text_files, expected_message):
    with pytest.raises(DataError, match=expected_message):
        TwoDomains(str(write_dataset([], text_files)))


def test_refusal_recognizes_side_by_side_pairs():
    Path("data/train").mkdir(parents=True)
    Image.new("RGB", (16, 8)).save("data/train/1.png")
    with pytest.raises(DataError, match="16 × 8, like pix2pix's side-by-side pairs"):
        TwoDomains("data")


# Valid layouts: the label type, the images, and the tables and lists
VALID_LAYOUTS = [
    ("class", list_images("train/cat", "train/dog", "test/fox"), {}),
    ("class", CLASS_IMAGES, {"test.txt": "cat/0.jpg"}),
    ("class", CLASS_IMAGES, {"animals_list_train.txt": "cat/0.jpg\ndog/1.jpg", "animals_list_test.txt": "fox/0.jpg"}),
    ("domain", list_images("trainA", "trainB", "testA", "testB"), {}),
    ("attributes", list_images("images"), {"labels.csv": format_hat_table(range(4))}),
    ("attributes", list_images("img_align_celeba"), {"list_attr_celeba.csv": format_hat_table(range(4))}),
    ("makeup", list_images("images/makeup", "images/non-makeup", "segs/makeup", "segs/non-makeup"), {}),
]
EXTRA_DIRECTORIES = ["extra", "masks", "parsings", "images", "train2", "test_depth", "2026/raw", ".hidden"]
EXTRA_TEXT_FILES = ["holdout_b.txt", "my_list_test.txt", "notes.txt", "meta/fold1.txt", "info.csv", "more.jsonl"]


def describe_samples(label_type, files):
    # Listing decodes no image, so any distinct content will do.
    inventory = FileInventory(write_dataset([], files, tempfile.mkdtemp(dir=".")))
    manifest = detect_manifest(inventory, TableOptions(label_type))
    attributes = {name: column.to_list() for name, column in manifest.attributes.items()}
    return (manifest.paths, manifest.keys, manifest.splits, manifest.classes, manifest.masks, attributes), inventory


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(layout=st.sampled_from(VALID_LAYOUTS), data=st.data())
def test_added_directory_list_or_table_gives_the_same_data_or_a_refusal(layout, data):
    label_type, image_names, text_files = layout
    files = {name: name for name in image_names} | text_files
    expected, _ = describe_samples(label_type, files)

    directories = sorted({f"{parent}/".removeprefix("./") for name in image_names for parent in Path(name).parents})
    parent = data.draw(st.sampled_from(directories))
    listed_names = data.draw(st.lists(st.sampled_from(image_names), min_size=1, unique=True))
    if data.draw(st.booleans()):
        # Next to class directories, a directory of new images is by definition another class. Masks are not.
        is_next_to_classes = label_type == "class" and (f"{parent}cat/" in directories or parent == "test/")
        name_patterns = ["{}.png"] if is_next_to_classes else ["{}.png", "{}.jpg", "new{}.jpg"]
        directory = parent + data.draw(st.sampled_from(EXTRA_DIRECTORIES))
        added = {name: name for name in list_images(directory, name=data.draw(st.sampled_from(name_patterns)))}
    else:
        name = parent + data.draw(st.sampled_from(EXTRA_TEXT_FILES))
        rows = [(listed_name, index % 2) for index, listed_name in enumerate(listed_names)]
        added = {name: "\n".join(listed_names) if name.endswith(".txt") else format_csv("file,blurry", rows)}

    added = {name: text for name, text in added.items() if name not in files}
    with suppress(DataError):
        actual, inventory = describe_samples(label_type, files | added)
        assert actual == expected
        exclusions = inventory.get_exclusions()
        assert all(any(name.startswith(path) for path in exclusions) for name in added)
