"""The options that say how a table's columns and values are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from datamodules.manifests.manifest import LabelType
from datamodules.utils.errors import OptionError, format_suggestion

Scalar = str | int | float | bool  # a list of values on the command line is parsed as YAML
ColumnNames = dict[str, str | list[str] | None]

KEY_COLUMN = "sample_key"
ORDER_COLUMN = "sample_order"
# The default names of the column for each role, in order of priority
ROLE_COLUMNS = {
    "path": ("path", "file_name", "file", "filename", "image"),
    "split": ("split", "partition"),
    "class": ("class", "label", "cls"),
    "domain": ("domain",),
    "mask": ("mask",),
    "box": ("box",),
}
LABEL_ROLES = {"attributes": (), "class": ("class",), "domain": ("domain",), "makeup": ("domain", "mask")}


@dataclass(frozen=True)
class TableOptions:
    """The data module's options of the same names, and the type of labels that it needs."""

    label_type: LabelType
    columns: Mapping[str, str | list[str] | None] = field(default_factory=dict)
    true_values: Sequence[Scalar] = ()
    false_values: Sequence[Scalar] = ()
    unknown_values: Sequence[Scalar] = ()

    def __post_init__(self) -> None:
        for role, name in self.columns.items():
            if role not in self.roles:
                raise OptionError(
                    f"data.columns has the key {role}.{format_suggestion(role, self.roles)} "
                    f"This data module reads: {', '.join(self.roles)}."
                )
            if isinstance(name, list) and (role != "box" or len(name) != 4):
                raise OptionError(f"data.columns.{role} is {name}. Give one column, or four for the box.")

    @property
    def roles(self) -> tuple[str, ...]:
        """The keys that `columns` may have."""
        return ("path", "split", *LABEL_ROLES[self.label_type], "box")

    @property
    def path_column(self) -> str | None:
        """The configured name of the column of image paths."""
        name = self.columns.get("path")
        return name if isinstance(name, str) else None
