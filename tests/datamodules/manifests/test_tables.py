import csv
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from datamodules.layouts.detection import detect_manifest
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.labels import select_attributes
from datamodules.manifests.options import TableOptions
from datamodules.utils.errors import DataError

ATTRIBUTES = ["Bangs", "Has hat", "Äpfel"]


def read_attributes(image_stems, requested=None, inventory=None, **table_options):
    """Create empty images next to labels.csv, and return the attribute names and each image's labels."""
    shutil.rmtree("images", ignore_errors=True)
    Path("images").mkdir()
    for stem in image_stems:
        Path(f"images/{stem}.jpg").touch()
    inventory = inventory or FileInventory(Path())
    options = TableOptions("attributes", **table_options)
    manifest, names, labels = select_attributes(detect_manifest(inventory, options), inventory, options, requested)
    return names, dict(zip(manifest.keys, labels.tolist(), strict=True))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    labels=st.dictionaries(
        st.from_regex(r"[a-z0-9_]{1,8}", fullmatch=True), st.lists(st.booleans(), min_size=3, max_size=3), min_size=3
    ),
    delimiter=st.sampled_from(",;\t|"),
    words=st.sampled_from([("0", "1"), ("-1", "1"), ("FALSE", "TRUE"), ("no", "Yes"), ("0.0", "1.0")]),
    preamble=st.sampled_from([[], [["My labels"], []], [["202599"]]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_read_table_accepts_any_csv_dialect(labels, delimiter, words, preamble, quoting, encoding):
    rows = [[f"{stem}.JPG", "a note, or two", *(words[value] for value in values)] for stem, values in labels.items()]
    with Path("labels.csv").open("w", newline="", encoding=encoding) as stream:
        writer = csv.writer(stream, delimiter=delimiter, quoting=quoting)
        writer.writerows([*preamble, ["file", "notes", *ATTRIBUTES], *rows, [""] * 5])
    assert read_attributes(labels, ATTRIBUTES) == (ATTRIBUTES, labels)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,a\n1.jpg,1\n2.jpg,maybe\n3.jpg,0", "line 3: a is 'maybe'"),
        ("file,a\n1.jpg,1\n1.jpg,0\n2.jpg,0", r"line 3: images/1\.jpg is already listed"),
        ("file,a,b\n1.jpg,1,0\n2.jpg,1", "line 3: 2 values"),
        ("1.jpg,1\n2.jpg,0", r"labels\.csv needs a header"),
        ("Bangs Has hat\n1.jpg 1 0", r"labels\.csv needs a header"),
        ("file,a,A\n1.jpg,1,0", "A appears twice"),
        ("a,1,0\n1.jpg,1,0", r"labels\.csv needs a header"),
        ('file,a,notes\n1.jpg,1,\n2.jpg,0,"6 tall\n3.jpg,1,\n4.jpg,0,', "line 3: a quotation mark"),
        ('file,a,notes\n1.jpg,1,"odd\n2.jpg,0,\n3.jpg,1,6"\n4.jpg,0,', "line 2: a quotation mark"),
        ("file,a,set\n1.jpg,1,train\n2.jpg,0,train\n3.jpg,0,unseen", "line 4: the split is 'unseen'"),
        ("file,a,set\n1.jpg,1,train\n2.jpg,0,test\n3.jpg,0,tset", "line 4: the split is 'tset'"),
        ("file,a\n1.jpg,1\n2.jpg,0\n3.jpg,-1", "line 4: a is '-1', and other rows have 0"),
        ("file,a,b\n1.jpg,,1\n2.jpg,,0\n3.jpg,1,0", "line 2: a is ''"),
        ("file,a\n1.jpg,red\n2.jpg,red\n3.jpg,tan\n3.jpg,tan\n4.jpg,tna", "line 6: a is 'tna', which no other row"),
        ("before,after,a\n1.jpg,2.jpg,1", "several columns of images: before, after"),
    ],
)
def test_select_attributes_rejects_ambiguous_table(text, expected_message):
    Path("labels.csv").write_text(text)
    with pytest.raises(DataError, match=expected_message):
        read_attributes(range(1, 5))


def test_read_table_skips_row_of_units_below_header():
    Path("labels.csv").write_text("file,a\n-,yes/no\n1.jpg,1\n2.jpg,0\n3.jpg,1")
    assert read_attributes(range(1, 4)) == (["a"], {"1": [True], "2": [False], "3": [True]})


def test_read_table_accepts_multiline_cell():
    Path("labels.csv").write_text('file,a,notes\n1.jpg,1,"like\n2.jpg"\n2.jpg,0,\n3.jpg,1,')
    assert read_attributes(range(1, 4)) == (["a"], {"1": [True], "2": [False], "3": [True]})


@pytest.mark.parametrize("categories", [("gray", "red", "tan"), ("0", "1", "2")])
def test_select_attributes_expands_categorical_column_and_drops_constant_column(categories):
    cells = [categories[0], *(categories[index % 3].title() for index in range(1, 6))]
    cells += ["", "9"]  # a blank and an unknown category, whose rows are excluded
    rows = "".join(f"{index}.jpg,{cell},1\n" for index, cell in enumerate(cells))
    Path("labels.csv").write_text(f"file,coat,annotator\n{rows}")
    expected = {str(index): [index % 3 == category_index for category_index in range(3)] for index in range(6)}
    assert read_attributes(range(8), unknown_values=[9]) == ([f"coat_{category}" for category in categories], expected)


def test_select_attributes_adds_categories_to_binary_columns_only_on_request():
    Path("labels.csv").write_text("file,hat,coat\n1.jpg,1,red\n2.jpg,0,red\n3.jpg,1,tan\n4.jpg,0,tan")
    attributes, _ = read_attributes(range(1, 5))
    assert attributes == ["hat"]
    _, labels = read_attributes(range(1, 5), ["hat", "coat"])
    assert labels["3"] == [True, False, True]
    _, labels = read_attributes(range(1, 5), ["coat_tan"])
    assert labels["2"] == [False]


def test_select_attributes_applies_configured_values():
    Path("labels.csv").write_text("file,a\n1.jpg,x\n2.jpg,\n3.jpg,-1\n4.jpg,0\n5.jpg,X")
    result = read_attributes(range(1, 6), true_values=["x"], false_values=[""], unknown_values=[-1])
    assert result == (["a"], {"1": [True], "2": [False], "4": [False], "5": [True]})


def test_select_attributes_reports_constant_columns_in_table_order():
    names = [f"constant{index}" for index in range(12, 0, -1)]
    rows = "".join(f"{index}.jpg,{index % 2}{',1' * len(names)}\n" for index in range(3))
    Path("labels.csv").write_text(f"file,a,{','.join(names)}\n{rows}")
    inventory = FileInventory(Path())
    read_attributes(range(3), inventory=inventory)
    assert list(inventory.get_exclusions()) == [f"labels.csv, column {name}" for name in names]
