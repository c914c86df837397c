"""Manifests as files, and data sets in archives and shards."""

import csv
import io
import json
import shutil
import tarfile
import tempfile
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support import assert_same_batches, copy_rearranged

from datamodules import AnimalFaces, CelebA, MakeupTransfer, TwoDomains
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.options import TableOptions
from datamodules.manifests.reading import read_manifest
from datamodules.manifests.writing import MANIFEST_SUFFIXES, write_manifest
from datamodules.utils.archives import ParquetArchive
from datamodules.utils.errors import DataError

CLASSES = ["ant", "bee", "cat", "dog"]


@pytest.fixture
def root():
    """Four classes of six distinct images, whose left half is darker than their right half."""
    for class_index, name in enumerate(CLASSES):
        Path("data", name).mkdir(parents=True)
        for index in range(6):
            image = Image.new("RGB", (16, 8), (class_index, index, 200))
            image.paste((class_index, index, 100), (0, 0, 8, 8))
            image.save(f"data/{name}/{name}{index}.png")
    return Path("data")


def create_data_module(data_class, root, **options):
    # Each has its own cache, so that each decodes its own files.
    return data_class(str(root), image_size=8, cache_dir=tempfile.mkdtemp(dir="."), **options)


def write_parquet(path, columns, class_names=None):
    table = pa.table(columns)
    if class_names:
        features = {"label": {"_type": "ClassLabel", "names": class_names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=4)


def embed_images(files):
    return [{"bytes": file.read_bytes(), "path": file.name} for file in files]


def write_tar(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def write_class_shards(files, shard_format, stem):
    if shard_format == "parquet":
        labels = [CLASSES.index(file.parent.name) for file in files]
        write_parquet(f"shards/data/{stem}.parquet", {"image": embed_images(files), "label": labels}, CLASSES)
        return
    members = {file.name: file.read_bytes() for file in files}
    members |= {f"{file.stem}.cls": file.parent.name.encode() for file in files}
    write_tar(f"shards/{stem}.tar", members)


@pytest.mark.parametrize("suffix", MANIFEST_SUFFIXES)
@pytest.mark.parametrize(
    ("data_class", "directory", "options"),
    [
        (CelebA, "data", {}),
        (AnimalFaces, "data", {}),
        (TwoDomains, "data", {"domains": ["dog", "bee"]}),
        (TwoDomains, "data/ant", {"root_b": "data/bee"}),
    ],
)
def test_written_manifest_gives_the_same_data(data_class, directory, options, suffix, root):
    (root / "ant/ant1.png").rename(root / "ant/Zebra.png")  # whose key sorts unlike its name
    detected = create_data_module(data_class, directory, **options)
    write_manifest(detected.manifest, detected.table_options.label_type, Path(f"rows{suffix}"))
    options = {name: value for name, value in options.items() if name != "root_b"}
    restored = create_data_module(data_class, directory, manifest=f"rows{suffix}", **options)
    assert restored.fingerprint == detected.fingerprint
    assert restored.get_label_masks().keys() == detected.get_label_masks().keys()


def test_written_manifest_keeps_the_order_of_makeup_split_directories(synthetic_root):
    source = synthetic_root / "mt"
    paths = sorted(path.relative_to(source) for path in source.glob("*/*/*"))
    root = copy_rearranged(source, {path: f"{'test' if path.stem > '0015' else 'train'}/{path}" for path in paths})
    detected = create_data_module(MakeupTransfer, root)
    write_manifest(detected.manifest, "makeup", Path("rows.csv"))
    assert_same_batches(create_data_module(MakeupTransfer, root, manifest="rows.csv"), detected)


NAMES = st.text("ab1 ,;\"'=#-@|é", min_size=1, max_size=5).map(lambda text: f"{text}x")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(stems=st.lists(NAMES, min_size=1, unique=True), label=NAMES, suffix=st.sampled_from(MANIFEST_SUFFIXES))
def test_write_manifest_round_trips_any_name_and_writes_no_formula(stems, label, suffix):
    root = Path(tempfile.mkdtemp(dir="."))
    paths = [f"{stem}.jpg" for stem in stems]
    for path in paths:
        (root / path).touch()
    boxes = [(index, 2, index + 5, 9) if index % 2 == 0 else None for index in range(len(paths))]
    manifest = Manifest(paths, stems, ["val"] * len(paths), [label] * len(paths), boxes=boxes)
    file = root / f"rows{suffix}"
    write_manifest(manifest, "class", file)
    restored = read_manifest({file: ""}, FileInventory(root), TableOptions("class"))
    for name in ("paths", "keys", "splits", "classes", "boxes"):
        assert getattr(restored, name) == getattr(manifest, name)
    if suffix == ".csv":
        assert not [
            cell for row in csv.reader(file.read_text().splitlines()) for cell in row if cell.startswith(tuple("=+-@"))
        ]


def test_read_manifest_applies_named_columns_and_boxes_relative_to_its_own_directory(root):
    rows = [
        f"{file.parent.name}/{file.stem},{file.parent.name},{'TEST' if file.stem.endswith('0') else 'train'},8,0,16,8"
        for file in root.glob("*/*")
    ]
    (root / "rows.csv").write_text("\n".join(["id,species,usage,x0,y0,x1,y1", *rows]))
    columns = {"path": "id", "class": "species", "split": "usage", "box": ["x0", "y0", "x1", "y1"]}
    data = create_data_module(AnimalFaces, "absent", manifest="data/rows.csv", columns=columns)
    assert data.classes == CLASSES
    assert [data.images.samples[index][0] for index in data.members("test")] == [
        f"{name}/{name}0.png" for name in CLASSES
    ]
    assert data.get_fixed_batch("train", 8).content[..., 2].unique().tolist() == [200]


def test_read_manifest_matches_names_under_unicode_normalization():
    name = "caf\u00e9/cr\u00e8me.jpg"
    stored_path = Path(unicodedata.normalize("NFD", name))
    stored_path.parent.mkdir()
    stored_path.touch()
    Path("rows.jsonl").write_text(json.dumps({"path": name, "class": "a"}))
    manifest = read_manifest({Path("rows.jsonl"): ""}, FileInventory(Path()), TableOptions("class"))
    assert manifest.paths == [str(stored_path)]


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.csv", "path,class\nant/ant0.png,a\nant/absent.png,a", r"line 3: 'ant/absent\.png' is not a file in data"),
        ("a.csv", "path,breed\nant/ant0.png,a", r"(?s)no column named class.*--data\.columns\.class"),
        ("a.csv", "path,class\nant/ant0.png,a\nant/ant0.png,b", r"line 3: ant/ant0\.png is already listed"),
        ("a.csv", "path,class\nant/ant0.png,pug\nant/ant1.png,Pug", "line 3: the label 'Pug' is also spelled 'pug'"),
        ("a.csv", "path,class,split\nant/ant0.png,a,", "line 2: the split is ''"),
        ("a.csv", "path,class,box\nant/ant0.png,a,0.1 0.1 0.9 0.9", "line 2: the box is"),
        ("a.jsonl", '{"path": "ant/ant0.png", "class": "a"}\n{"path":', "line 2: invalid JSON"),
        ("a.jsonl", "", "has no rows"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_read_manifest_rejects_invalid_file(name, text, expected_message, root):
    Path(name).write_text(text)
    with pytest.raises(DataError, match=expected_message):
        create_data_module(AnimalFaces, root, manifest=name)


@pytest.mark.parametrize("archive_root", ["archives/pets.zip", "archives", "archives/pets.tar"])
def test_archive_of_class_directories_gives_the_same_batches(archive_root, root):
    shutil.make_archive("archives/pets", "tar" if archive_root.endswith("tar") else "zip", ".", root)
    data = create_data_module(AnimalFaces, archive_root)
    assert_same_batches(data, create_data_module(AnimalFaces, root))
    write_manifest(data.manifest, "class", Path("rows.csv"))
    assert create_data_module(AnimalFaces, archive_root, manifest="rows.csv").fingerprint == data.fingerprint


def test_archive_next_to_its_extracted_files_is_not_read(root):
    expected_fingerprint = create_data_module(AnimalFaces, root).fingerprint
    shutil.move(shutil.make_archive("archive", "zip", root), root)
    assert create_data_module(AnimalFaces, root).fingerprint == expected_fingerprint


@pytest.mark.parametrize("shard_format", ["parquet", "tar"])
def test_shards_give_the_same_batches_as_directories(shard_format, root):
    (root / "test").mkdir()
    (root / "dog").rename(root / "test/dog")
    files = sorted(root.glob("*/*.png"), key=lambda file: file.stem[::-1])
    write_class_shards(files[:10], shard_format, "train-00000-of-00002")
    write_class_shards(files[10:], shard_format, "train-00001-of-00002")
    write_class_shards(sorted(root.glob("test/dog/*")), shard_format, "test-00000-of-00001")
    data = create_data_module(AnimalFaces, "shards")
    assert data.unseen_classes == ["dog"]
    assert_same_batches(data, create_data_module(AnimalFaces, root))
    write_manifest(data.manifest, "class", Path("rows.csv"))
    assert create_data_module(AnimalFaces, "shards", manifest="rows.csv").fingerprint == data.fingerprint

    write_class_shards(files[:2], shard_format, "unsupervised-00000-of-00001")
    with pytest.raises(DataError, match=r"unsupervised-00000-of-00001\.\w+: named unlike"):
        create_data_module(AnimalFaces, "shards")


def test_image_store_reads_parquet_row_groups_in_storage_order(root, monkeypatch):
    write_class_shards(sorted(root.glob("*/*"), key=lambda file: file.stem[::-1]), "parquet", "train")
    groups = []
    read_row_group = ParquetArchive.read_row_group
    monkeypatch.setattr("datamodules.utils.archives.ROW_GROUP_CACHE_BYTES", 0)
    monkeypatch.setattr(ParquetArchive, "read_row_group", lambda *args: groups.append(args[2]) or read_row_group(*args))
    create_data_module(AnimalFaces, "shards/data/train.parquet")
    assert groups == list(range(6))


@pytest.mark.parametrize("shard_format", ["parquet", "tar"])
def test_makeup_transfer_reads_masks_from_shards(shard_format, synthetic_root):
    source = synthetic_root / "mt"
    images = sorted(source.glob("images/*/*"))
    masks = sorted(source.glob("segs/*/*"))
    rows = [{"domain": file.parent.name, "sample_key": file.stem} for file in images]
    if shard_format == "parquet":
        columns = {"mask": embed_images(masks), "image": embed_images(images)}
        write_parquet("shards/mt.parquet", columns | {name: [row[name] for row in rows] for name in rows[0]})
    else:
        members = {}
        for index, (image, mask, row) in enumerate(zip(images, masks, rows, strict=True)):
            members |= {f"{index}.png": image.read_bytes(), f"{index}.mask.png": mask.read_bytes()}
            members[f"{index}.json"] = json.dumps(row).encode()
        write_tar("shards/mt.tar", members)
    assert_same_batches(create_data_module(MakeupTransfer, "shards"), create_data_module(MakeupTransfer, source))


@pytest.mark.parametrize("size", [1024, 1100, 1536])
def test_truncated_tar_shard_is_rejected(size, root):
    write_class_shards(sorted(root.glob("*/*")), "tar", "train")
    path = Path("shards/train.tar")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(DataError, match=r"train\.tar .* truncated"):
        create_data_module(AnimalFaces, "shards")
