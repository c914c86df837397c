"""Makeup transfer from a reference face."""

from lightning_modules.tasks.makeup.task import MakeupTask

__all__ = ["MakeupTask"]
