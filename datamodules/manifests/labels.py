"""Converting a manifest's label columns to binary attributes or to two domains."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.manifests.columns import Column
from datamodules.manifests.inventory import DUPLICATE_LINE, FileInventory
from datamodules.manifests.manifest import Manifest, encode_classes
from datamodules.manifests.options import TableOptions
from datamodules.manifests.tables import normalize_attribute_name
from datamodules.utils.errors import DataError, OptionError, format_option, format_suggestion

NO = 0
YES = 1
UNKNOWN = -1  # the row is excluded
UNEXPLAINED = -2  # the data set is refused
DEFAULT_LABELS = {"1": YES, "true": YES, "yes": YES, "0": NO, "-1": NO, "false": NO, "no": NO}
MISSING_VALUES = ("", "na", "n/a", "nan", "null")
# Limits on the distinct values of a categorical column. A column with more has free text or measurements.
MAX_TEXT_CATEGORIES = 200
MAX_NUMERIC_CATEGORIES = 12
MAX_VALUES_SHOWN = 20


class LabeledImages(NamedTuple):
    """The rows of a manifest that have a value for each selected attribute."""

    manifest: Manifest
    attributes: list[str]
    labels: NDArray[np.bool_]  # (rows, attributes)


class _Attribute(NamedTuple):
    column_name: str
    labels: NDArray[np.int8]  # for each distinct value of the column: YES, NO, UNKNOWN or UNEXPLAINED
    is_category: bool = False


def normalize_value(value: object) -> str:
    """Return the key by which label values are compared, so that "Yes" equals "yes" and "1.0" equals "1"."""
    text = normalize_attribute_name(unicodedata.normalize("NFKC", str(value)))
    number = _parse_number(text)
    return f"{number + 0:.15g}" if math.isfinite(number) else text


def _parse_number(text: str) -> float:
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        return math.nan


def get_configured_labels(options: TableOptions) -> dict[str, int]:
    """Return YES, NO or UNKNOWN for each normalized value that the options list."""
    labels: dict[str, int] = {}
    for label, values in ((YES, options.true_values), (NO, options.false_values), (UNKNOWN, options.unknown_values)):
        for value in values:
            # YAML parses both `yes` and `true` as True.
            keys = (("no", "false"), ("yes", "true"))[value] if isinstance(value, bool) else (normalize_value(value),)
            if any(labels.setdefault(key, label) != label for key in keys):
                raise OptionError(f"{value!r} is in two of data.true_values, false_values and unknown_values.")
    return labels


def select_attributes(
    manifest: Manifest,
    inventory: FileInventory,
    options: TableOptions,
    requested: Sequence[str] | None,
    preferred: Sequence[str] = (),
) -> LabeledImages:
    """Read binary attributes. A categorical column gives one attribute per value, named column_value.

    Args:
        manifest: The images. Its classes, if it has any, are the attributes.
        inventory: Records the excluded rows and columns.
        options: The values that mean yes, no and unknown.
        requested: Attributes, or categorical columns to expand. None selects the default: `preferred` if all are
            present; or else the binary columns that vary; or, if there are none, all categorical values.
        preferred: See `requested`.

    Raises:
        DataError: If an attribute is missing or duplicated, a selected column has an unexplained value, or two rows
            give one image different labels.
    """
    columns = encode_classes(manifest.classes) if manifest.classes else manifest.attributes
    configured_labels = {} if manifest.classes else get_configured_labels(options)
    by_column = {name: _interpret_column(name, column, configured_labels) for name, column in columns.items()}
    available = [item for attributes in by_column.values() for item in attributes.items()]
    categories = [name for name, attribute in available if attribute.is_category]
    varying = [
        name
        for name, attribute in available
        if not attribute.is_category and (UNEXPLAINED in attribute.labels or {YES, NO} <= set(attribute.labels))
    ]
    if requested:
        expansions = {
            normalize_attribute_name(name): list(items) for name, items in by_column.items() if name not in items
        }
        requested = [item for name in requested for item in expansions.get(normalize_attribute_name(name)) or [name]]
    origin = manifest.tables[0] if manifest.tables else inventory.root
    names = _choose_attributes([name for name, _ in available], requested, preferred, varying or categories, origin)

    attribute_by_key = {normalize_attribute_name(name): attribute for name, attribute in available}
    selected = [attribute_by_key[normalize_attribute_name(name)] for name in names]
    labels = np.stack([_read_labels(manifest, columns[item.column_name], item) for item in selected], 1)
    selected_columns = {attribute.column_name for attribute in selected}
    for name, attributes in by_column.items():
        if manifest.tables and name not in selected_columns and name not in varying:
            reason = "constant" if name in attributes else "categorical; --data.attributes can select it"
            inventory.exclude_column(origin, name, reason if attributes else "neither binary nor categorical")

    is_unknown = (labels == UNKNOWN).any(1)
    inventory.exclude_rows(manifest, np.flatnonzero(is_unknown).tolist(), "a label is unknown")
    rows = drop_duplicate_rows(manifest, np.flatnonzero(~is_unknown).tolist(), labels, inventory)
    return LabeledImages(
        manifest if len(rows) == len(manifest) else manifest.select_rows(rows), names, labels[rows] == YES
    )


def select_domains(
    manifest: Manifest, inventory: FileInventory, options: TableOptions, requested: Sequence[str] | None
) -> LabeledImages:
    """Read two domains, as two attributes of which each image has exactly one. Other images are excluded.

    Args:
        manifest: The images, with domains or attributes.
        inventory: Records the excluded images.
        options: The values that mean yes, no and unknown.
        requested: The value of `data.domains`: A and B; or only B, whose absence is A; or None for all labels.

    Raises:
        DataError: If there are more than two labels, or a domain has no image of its own.
    """
    manifest, names, labels = select_attributes(manifest, inventory, options, requested)
    if len(names) > 2:
        raise DataError(
            f"{inventory.root} has {len(names)} labels: {', '.join(names)}.\n"
            f"Choose A and B among them, as in {format_option('domains', names[:2])}."
        )
    if len(names) == 1:
        names = [f"no {names[0]}", names[0]]
        labels = np.hstack([~labels, labels])
    domain_counts = labels.sum(1)
    rows = np.flatnonzero(domain_counts == 1)
    for name, has_images in zip(names, labels[rows].any(0), strict=True):
        if not has_images:
            raise DataError(
                f"No image in {inventory.root} is only in the domain {name}. Choose others in --data.domains."
            )
    for count, reason in ((0, "in neither domain"), (2, "in both domains")):
        inventory.exclude_files((manifest.paths[row] for row in np.flatnonzero(domain_counts == count)), reason)
    return LabeledImages(manifest.select_rows(rows), names, labels[rows])


def drop_duplicate_rows(
    manifest: Manifest, rows: Iterable[int], labels: NDArray[np.generic], inventory: FileInventory
) -> list[int]:
    """Return those of `rows` that do not repeat an earlier row's image, box and split.

    Raises:
        DataError: If two rows have the same image and box, and differ in `labels`, which is indexed by row.
    """
    first_rows: dict[object, int] = {}
    kept_rows = []
    for row in rows:
        path = manifest.paths[row]
        first_row = first_rows.setdefault((path, manifest.boxes[row]) if manifest.boxes else path, row)
        if first_row != row and np.any(labels[first_row] != labels[row]):
            raise DataError(
                f"{manifest.format_location(row)}: {path} is already listed with different labels, at "
                f"{manifest.format_location(first_row)}."
            )
        if first_row != row and manifest.splits[first_row] == manifest.splits[row]:
            inventory.exclude_rows(manifest, [row], DUPLICATE_LINE)
        else:
            kept_rows.append(row)
    return kept_rows


def _interpret_column(name: str, column: Column, configured_labels: dict[str, int]) -> dict[str, _Attribute]:
    """Return the column's attributes by name: one if it is binary, several if it is categorical, or else none."""
    texts = list(map(normalize_value, column.values))
    counts: Counter[str] = Counter()
    for text, count in zip(texts, column.count_values().tolist(), strict=True):
        if configured_labels.get(text) != UNKNOWN and (text not in MISSING_VALUES or text in configured_labels):
            counts[text] += count
    label_by_text = DEFAULT_LABELS | configured_labels
    if {"0", "-1"} <= counts.keys() and configured_labels.keys().isdisjoint(("0", "-1")):
        label_by_text["-1"] = UNEXPLAINED  # next to 0, it often means uncertain

    is_numeric = all(math.isfinite(_parse_number(text)) for text in counts)
    categories = sorted(text for text, count in counts.items() if count > 1)
    has_class_numbers = is_numeric and len(categories) > 2 and not counts.keys() <= label_by_text.keys()
    is_categorical = (
        2 <= len(categories) <= (MAX_NUMERIC_CATEGORIES if is_numeric else MAX_TEXT_CATEGORIES)
        and 2 * sum(counts[text] for text in categories) > len(column.codes)
        and not any(text.startswith(("[", "{")) for text in categories)
    )
    binary_count = sum(counts[text] for text in label_by_text)
    if counts and 2 * binary_count >= counts.total() and not (has_class_numbers and is_categorical):
        return {name: _Attribute(name, np.array([label_by_text.get(text, UNEXPLAINED) for text in texts], np.int8))}
    if not is_categorical:
        return {}
    # A value that occurs only once may be a typo.
    other_labels = np.array([{0: UNKNOWN, 1: UNEXPLAINED}.get(counts[text], NO) for text in texts], np.int8)
    text_array = np.array(texts, object)
    return {
        f"{name}_{category}": _Attribute(name, np.where(text_array == category, np.int8(YES), other_labels), True)
        for category in categories
    }


def _read_labels(manifest: Manifest, column: Column, attribute: _Attribute) -> NDArray[np.int8]:
    """Return each row's label, or raise DataError with the options that would explain the remaining values."""
    labels = attribute.labels[column.codes]
    if UNEXPLAINED not in attribute.labels:
        return labels
    row = int((labels == UNEXPLAINED).argmax())
    values = [value for value, label in zip(column.values, attribute.labels, strict=True) if label == UNEXPLAINED]
    value = column.values[column.codes[row]]
    problem = f"{manifest.format_location(row)}: {attribute.column_name} is {value!r}"
    exclusion = f"exclude such rows with {format_option('unknown_values', values[:MAX_VALUES_SHOWN])}."
    if attribute.is_category:
        raise DataError(f"{problem}, which no other row has.\nCorrect it, or {exclusion}")
    cause = "and other rows have 0" if normalize_value(value) == "-1" else "not yes (1) or no (0 or -1)"
    raise DataError(
        f"{problem}, {cause}.\nDefine it with {format_option('false_values', [value])} or --data.true_values, or "
        f"{exclusion}"
    )


def _choose_attributes(
    available: list[str], requested: Sequence[str] | None, preferred: Sequence[str], default: list[str], origin: object
) -> list[str]:
    """Return `requested`; or `preferred` if all are available; or `default`, sorted by name."""
    available_counts = Counter(map(normalize_attribute_name, available))
    if requested is not None:
        selected = list(requested)
    elif preferred and all(normalize_attribute_name(name) in available_counts for name in preferred):
        selected = list(preferred)
    else:
        selected = sorted(default, key=normalize_attribute_name)
    if not selected:
        raise DataError(f"data.attributes is empty, or {origin} has no binary or categorical column that varies.")
    selected_counts = Counter(map(normalize_attribute_name, selected))
    for name in selected:
        key = normalize_attribute_name(name)
        if key not in available_counts:
            raise DataError(
                f"{origin} has no attribute {name}.{format_suggestion(name, available)}\n"
                f"It has: {', '.join(available)}."
            )
        if available_counts[key] > 1 or selected_counts[key] > 1:
            raise DataError(f"The attribute {name} appears twice, in data.attributes or in {origin}.")
    return selected
