"""Translation between two domains of unpaired images."""

from lightning_modules.tasks.two_domain.model import DIRECTIONS, Direction
from lightning_modules.tasks.two_domain.task import StyledTask, TwoDomainTask

__all__ = ["DIRECTIONS", "Direction", "StyledTask", "TwoDomainTask"]
