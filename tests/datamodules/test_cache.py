import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import assert_same_batches

from datamodules import CelebA
from datamodules.cache import ImageStore
from datamodules.celeba import FaceCrop
from datamodules.sources import Folder
from datamodules.utils import cache_directory
from datamodules.utils.errors import DataError


@pytest.fixture
def root(synthetic_root):
    return Path(shutil.copytree(synthetic_root / "celeba", "data"))


def load_data_module(root, cache_dir="cache", image_size=32):
    data = CelebA(str(root), image_size=image_size, cache_dir=cache_dir)
    data.setup("fit")
    return data


def list_cache_entries():
    return set(Path("cache").rglob("*.pixels"))


def test_cache_is_shared_between_locations_until_a_file_changes(root, synthetic_root, monkeypatch):
    original_paths = sorted(root.rglob("*"))
    data = load_data_module(root)
    with monkeypatch.context() as patch:
        patch.delattr(FaceCrop, "frame")  # so that decoding again would fail
        assert_same_batches(load_data_module(synthetic_root / "celeba"), data)
    assert len(list_cache_entries()) == 1
    Image.new("RGB", (50, 50)).save(root / "img_align_celeba/000001.jpg")
    assert load_data_module(root).images[0].max() == 0
    assert sorted(root.rglob("*")) == original_paths


def test_cache_reports_unusable_file_at_its_current_path(root):
    (root / "img_align_celeba/000002.jpg").write_text("<html>")
    load_data_module(root)
    data = load_data_module(root.rename("moved"))
    assert data.images.unusable[1].startswith("moved/img_align_celeba/000002.jpg")


def test_cache_keeps_active_entry_and_limits_idle_entries(root):
    load_data_module(root)
    (active_entry,) = list_cache_entries()
    (root / "img_align_celeba/000001.jpg").unlink()
    for size in range(8, 16):
        for idle_entry in list_cache_entries() - {active_entry}:
            os.utime(idle_entry, (size, size))
        load_data_module(root, image_size=size)
    assert active_entry in list_cache_entries()
    expected_count = cache_directory.MAX_IDLE_ENTRIES + 2  # plus the active entry and the newest
    assert len(list_cache_entries()) == len(list(Path("cache").rglob("*.npz"))) == expected_count


@pytest.mark.parametrize("suffix", ["npz", "pixels", "npy"])
@pytest.mark.parametrize("corrupt", [Path.unlink, lambda path: os.truncate(path, 99)], ids=["deleted", "truncated"])
def test_cache_rebuilds_missing_or_corrupt_file(suffix, corrupt, root):
    load_data_module(root)
    (cache_file,) = Path("cache").rglob(f"*.{suffix}")
    original_size = cache_file.stat().st_size
    corrupt(cache_file)
    assert_same_batches(load_data_module(root), load_data_module(root, "other"))
    assert cache_file.stat().st_size == original_size


def test_cache_rebuilds_after_interrupted_build(root, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    data = CelebA(str(root), image_size=32, cache_dir="cache")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            data.setup("fit")
    assert_same_batches(load_data_module(root), load_data_module(root, "other"))


def test_cache_falls_back_to_decoding_if_disk_is_full(root, monkeypatch):
    cached_data = load_data_module(root, "other")
    monkeypatch.setattr(cache_directory, "MIN_FREE_BYTES", 2**62)
    assert_same_batches(load_data_module(root), cached_data)
    assert not list_cache_entries()


def test_image_store_rejects_empty_sample_list():
    with pytest.raises(DataError, match="photos has no images"):
        ImageStore(Folder(Path("photos")), [], FaceCrop(8), Path("cache"))
