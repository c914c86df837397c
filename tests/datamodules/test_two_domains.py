from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules import TwoDomains, UnfairK
from datamodules.utils.errors import DataError


def write_images(image_counts):
    """Write distinct, non-square images: blue in a directory whose name ends in B, and red in any other."""
    for directory_index, (directory, image_count) in enumerate(image_counts.items()):
        Path(directory).mkdir(parents=True)
        for index in range(image_count):
            color = (index, directory_index, 255) if directory.endswith("B") else (255, directory_index, index)
            Image.new("RGB", (20 + index, 18), color).save(f"{directory}/{index}.png")


@pytest.mark.parametrize(
    ("image_counts", "options", "expected_test_counts"),
    [
        ({"data/trainA": 30, "data/trainB": 3, "data/testA": 2, "data/testB": 4}, {"squash": True}, [2, 4]),
        ({"data/zA": 30, "data/yB": 3, "data/other": 2}, {"domains": ["zA", "yB"], "zoom": 1.5}, [3, 1]),
        ({"data": 30, "elsewhere/B": 3}, {"root_b": "elsewhere/B"}, [3, 1]),
    ],
)
def test_domain_splits_each_contain_both_domains(image_counts, options, expected_test_counts):
    write_images(image_counts)
    data = TwoDomains("data", image_size=16, **options)
    data.setup("fit")
    assert [len(members) for members in data.splits["test"].members] == expected_test_counts
    for split in data.splits:
        batch = data.get_fixed_batch(split, 5)
        assert batch.a.shape == batch.b.shape == (5, 16, 16, 3)
        assert batch.a[..., 0].min() == 255
        assert batch.b[..., 2].min() == 255
        last_samples = data.get_fixed_batch(split, 2, start=3)
        assert all(field[3:].equal(last_field) for field, last_field in zip(batch, last_samples, strict=True))


def test_select_domains_accepts_two_attributes_or_one_and_its_absence(synthetic_root):
    root = str(synthetic_root / "celeba")
    hair = TwoDomains(root, ["Black_Hair", "Blond_Hair"])
    glasses = TwoDomains(root, ["Eyeglasses"])
    excluded_count = list(hair.get_exclusions().values()).count("in neither domain")
    assert len(hair.images) + excluded_count == len(glasses.images) == 60
    assert glasses.domain_names == ["no Eyeglasses", "Eyeglasses"]
    with pytest.raises(DataError, match=r"(?s)7 labels.*--data\.domains"):
        TwoDomains(root)


def test_unfair_k_trains_and_validates_on_only_k_target_images(synthetic_root):
    data = UnfairK(str(synthetic_root / "animal_faces"), "species_43", shots=2, image_size=32)
    train_sources, train_targets = data.splits["train"].members
    val_sources, val_targets = data.splits["val"].members
    assert not data.class_data.is_unseen[[*train_sources, *val_sources]].any()
    assert [Path(data.images.samples[index][0]).parent.name for index in train_targets] == ["species_43"] * 2
    assert np.array_equal(train_targets, val_targets)


def test_unfair_k_passes_split_version_and_listing_options_to_its_class_data():
    write_images({f"data/{split}/{name}/2026": 4 for split in ("train", "test") for name in ("ant", "bee")})
    write_images({"data/test/cat/2026": 4})
    data = UnfairK("data", shots=2, image_size=16, split_version=1, glob="{split}/{class}/**")
    assert data.class_data.split_version == 1
    # Version 1 validates on the test images of source classes.
    assert data.images.samples[data.members("val")[0]][0].startswith("test/")


def test_members_states_image_count_of_a_domain_that_is_too_small():
    write_images({"data/trainA": 9, "data/trainB": 2})
    with pytest.raises(DataError, match=r"images of trainB.* at least one, and the data set has 2"):
        TwoDomains("data")
