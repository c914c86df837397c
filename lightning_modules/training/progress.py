"""A transient progress bar for work outside the training loop."""

import threading
from collections.abc import Iterable

from rich.console import Console
from rich.progress import track

from lightning_modules.training.distributed.collectives import is_rank_zero

training_bar_visible = threading.Event()  # set by the callback that draws the training loop's bar
console = Console(stderr=True)  # shared, so that nested bars are drawn below each other


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Iterate over `items`, with a transient bar if stderr is a terminal that does not show the training bar.

    `total` is the number of items, for an iterable that has no length.
    """
    if console.is_terminal and is_rank_zero() and not training_bar_visible.is_set():
        return track(items, description, total, console=console, transient=True)
    return items
