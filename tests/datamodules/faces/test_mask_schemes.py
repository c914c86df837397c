import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import assert_same_batches

from datamodules import MakeupTransfer
from datamodules.utils.errors import DataError

# skin, brows, eyes, nose, upper lip, inner mouth, lower lip, hair, neck
MT_LABELS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 13]
OTHER_SCHEMES = {
    "scgan": [4, 7, 2, 6, 1, 8, 9, 11, 13, 12, 10],
    "bisenet": [1, 2, 3, 4, 5, 10, 12, 11, 13, 17, 14],
    "celebamask-hq": [1, 6, 7, 4, 5, 2, 11, 10, 12, 13, 17],
}


@pytest.fixture
def source(synthetic_root):
    return synthetic_root / "mt"


def create_data_module(root, **options):
    return MakeupTransfer(str(root), image_size=32, **options)


def copy_with_labels(source, labels, pattern="segs/*/*", transform=lambda mask: mask):
    """Copy the data set, and replace MT_LABELS by `labels` in the masks that match `pattern`."""
    lookup_table = np.zeros(256, np.uint8)
    lookup_table[MT_LABELS] = labels
    root = Path(shutil.copytree(source, "data"))
    for file in root.glob(pattern):
        mask = Image.fromarray(lookup_table[np.asarray(Image.open(file))])
        transform(mask).save(file)
    return root


@pytest.mark.parametrize("pattern", ["segs/*/*", "segs/makeup/*"], ids=["all", "mixed"])
@pytest.mark.parametrize("scheme", OTHER_SCHEMES)
def test_mask_scheme_is_inferred_and_converted(scheme, pattern, source):
    root = copy_with_labels(source, OTHER_SCHEMES[scheme], pattern)
    assert_same_batches(create_data_module(root), create_data_module(source))


def test_read_mask_accepts_larger_palette_masks(source):
    def convert_to_large_palette_mask(mask):
        mask.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
        return mask.resize((mask.width * 3, mask.height * 3), Image.Resampling.NEAREST)

    root = copy_with_labels(source, MT_LABELS, transform=convert_to_large_palette_mask)
    assert_same_batches(create_data_module(root), create_data_module(source))


def test_choose_scheme_rejects_wrong_configured_scheme_and_names_the_matching_one(source):
    root = copy_with_labels(source, OTHER_SCHEMES["scgan"])
    with pytest.raises(DataError, match=r"data\.mask_scheme is mt.*matches scgan"):
        create_data_module(root, mask_scheme="mt")


def test_choose_scheme_rejects_unknown_scheme(source):
    root = copy_with_labels(source, [label * 10 for label in MT_LABELS], "segs/makeup/*")
    with pytest.raises(DataError, match=r"(?s)\(0, 10, 20, .*match none.*--data\.mask_scheme"):
        create_data_module(root)


@pytest.mark.parametrize("eye_labels", [(4, 4), (5, 5), (5, 4)])
def test_eye_labels_are_assigned_by_position(eye_labels, source):
    data = create_data_module(copy_with_labels(source, [*MT_LABELS[:3], *eye_labels, *MT_LABELS[5:]]))
    expected = create_data_module(source)
    assert_same_batches(data, expected)
    assert data.framing == expected.framing
