"""The web page's controls, described without Gradio, which is optional. A request's field is `Annotated` with one."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Control:
    """An input widget. A control counts as set if it is visible and its value is truthy.

    Attributes:
        label: The text next to it.
        group: The label of a checkbox that shows or hides all controls of this group.
        needs: The name of an earlier control. This one is visible only while that one is set.
        unless: The name of an earlier control. This one is hidden while that one is set.
    """

    label: str
    _: KW_ONLY
    group: str | None = None
    needs: str | None = None
    unless: str | None = None


@dataclass(frozen=True)
class Slider(Control):
    """A number in a range. `hint` is help text below the label."""

    minimum: float = 0
    maximum: float = 1
    step: float = 0.05
    hint: str | None = None


@dataclass(frozen=True)
class Checkbox(Control):
    """A boolean."""


@dataclass(frozen=True)
class Choice(Control):
    """One of `choices`, each of which is a value or a (label, value) pair."""

    choices: tuple[str | tuple[str, str], ...]


@dataclass(frozen=True)
class Upload(Control):
    """One image, or several if `many` is true."""

    many: bool = False


Controls = dict[str, tuple[Control, Any]]  # by name, each with its initial value


def insert_group_checkboxes(controls: Controls) -> Controls:
    """Return `controls` with a checkbox before each group. It has the `unless` of the group's first control."""
    checkbox_names: dict[str, str] = {}
    result: Controls = {}
    for name, (control, initial_value) in controls.items():
        if control.group:
            checkbox_name = checkbox_names.setdefault(control.group, f"group-{len(checkbox_names)}")
            result.setdefault(checkbox_name, (Checkbox(control.group, unless=control.unless), False))
            control = replace(control, needs=control.needs or checkbox_name)
        result[name] = (control, initial_value)
    return result


def select_visible_values(controls: Controls, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of the visible controls. A hidden control keeps its value, but has no effect."""
    visible_values: dict[str, Any] = {}
    for name, (control, _) in controls.items():
        is_enabled = not control.needs or visible_values.get(control.needs)
        is_suppressed = control.unless and visible_values.get(control.unless)
        if is_enabled and not is_suppressed:
            visible_values[name] = values[name]
    return visible_values
