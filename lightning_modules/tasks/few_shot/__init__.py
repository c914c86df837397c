"""Few-shot translation into a class that a few reference images define."""

from lightning_modules.tasks.few_shot.task import CrossFadingTask, FewShotTask

__all__ = ["CrossFadingTask", "FewShotTask"]
