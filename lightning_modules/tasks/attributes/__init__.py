"""Editing binary attributes."""

from lightning_modules.tasks.attributes.conventions import EDIT_INTENSITY
from lightning_modules.tasks.attributes.task import AttributeTask

__all__ = ["EDIT_INTENSITY", "AttributeTask"]
